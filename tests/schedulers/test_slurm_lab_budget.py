"""`budget` without a site file agrees with the sshare of the real Slurm of lab/."""

import re
import subprocess
from dataclasses import replace

import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours.model.selection import Selection
from support.labs import CLUSTER_MARKS, wait_until
from support.slurm_user import SLURM, copy_interpreter, hide_jobs, run_as_ada

pytestmark = CLUSTER_MARKS

UNITS = {"cpu": "core_hours", "gres/gpu": "gpu_hours", "billing": "billing_hours", "node": "node_hours"}
LIMIT_MINUTES = 60_000_000
# With this factor, a second of a job is charged as ten minutes.
USAGE_FACTOR = 600


def run_sacctmgr(arguments):
    SLURM.run_command("sacctmgr", "-iQ", *arguments.split())


def is_controller_up():
    return subprocess.run(["scontrol", "ping"], capture_output=True).returncode == 0


def read_counts(field):
    """Return the hours in sshare's `field` for each account and unit."""
    lines = SLURM.run_command("sshare", "-nP", "-o", f"Account,User,{field}").splitlines()
    return {
        (account.strip(), UNITS[tres]): int(minutes) / 60
        for account, user, counts in (line.split("|") for line in lines)
        for tres, minutes in re.findall(r"([^,=]+)=(\d+)", counts)
        if not user and tres in UNITS
    }


def get_values(rows, column):
    return {(row["account"], row["unit"]): row[column] for row in rows}


def submit_job(user, *options):
    SLURM.run_command("-u", user, "sbatch", "--qos=dear", "--output=/dev/null", "--time=9", *options)


def list_states():
    return SLURM.run_command("sacct", "-anPX", "-o", "State").split()


@pytest.fixture(scope="module", autouse=True)
def expected_used():
    """Start a cluster with limits on two levels of accounts, run jobs, and return sshare's count for each limit."""
    with SLURM.start_cluster():
        copy_interpreter()
        SLURM.run_command("scontrol", "shutdown", "slurmctld")
        wait_until(lambda: not is_controller_up())
        with (SLURM.directory / "etc" / "slurm.conf").open("a") as configuration:
            configuration.write("PriorityType=priority/multifactor\nPriorityDecayHalfLife=7-0\n")
            configuration.write("PriorityUsageResetPeriod=MONTHLY\nPriorityCalcPeriod=30\n")
        run_sacctmgr("add account science")
        run_sacctmgr("modify account climate,materials set parent=science")
        run_sacctmgr(f"modify account science set GrpTRESMins={','.join(f'{tres}={LIMIT_MINUTES}' for tres in UNITS)}")
        run_sacctmgr(f"modify account climate set GrpTRESMins=cpu={LIMIT_MINUTES}")
        run_sacctmgr(f"add qos dear UsageFactor={USAGE_FACTOR}")
        run_sacctmgr("modify user ada,grace set QOS+=dear")
        SLURM.run_command("slurmctld")
        wait_until(is_controller_up)
        submit_job("ada", "--account=climate", "--nodes=2", "--ntasks=6", "--wrap=sleep 3")
        submit_job("grace", "--account=materials", "--partition=gpu", "--gpus=2", "--wrap=sleep 3")
        wait_until(lambda: list_states() == ["COMPLETED"] * 2 and not SLURM.run_command("squeue", "-h"))
        counts = read_counts("GrpTRESRaw")
        expected = {key: counts[key] for key in read_counts("GrpTRESMins")}
        assert len(expected) == 5
        assert min(expected.values()) >= 0.5
        yield expected


def test_limits_and_usage_equal_sshare(expected_used):
    rows = corehours.load().budget().rows(named=True)
    assert get_values(rows, "amount") == read_counts("GrpTRESMins")
    assert get_values(rows, "used") == pytest.approx(expected_used, rel=1e-3)
    assert {(row["until"] - row["since"]).days for row in rows} <= {27, 28, 29, 30, 31}


def test_sum_of_the_jobs_equals_sshare(expected_used):
    tables = corehours.load()._selection.tables
    recorded = {name: rows for name, rows in tables.recorded.items() if name != "account_usage"}
    rows = corehours.Trace(Selection(replace(tables, recorded=recorded))).budget().rows(named=True)
    assert get_values(rows, "used") == pytest.approx(expected_used, abs=1.01 / 60)  # sshare truncates to minutes


def test_store_equals_the_scheduler(tmp_path):
    corehours.import_into(tmp_path / "store", since="32d")
    stored, live = (corehours.load(*sources).budget().drop("exhaustion_time") for sources in ([tmp_path / "store"], []))
    assert_frame_equal(stored, live, rel_tol=1e-2)


def test_committed_equals_sshare_for_an_ordinary_user(expected_used):
    submit_job("grace", "--account=climate", "--cpus-per-task=3", "--wrap=sleep 500")
    wait_until(lambda: "RUNNING" in list_states())
    rows = run_as_ada("budget")
    assert get_values(rows, "used") == pytest.approx(expected_used, abs=5)
    # sshare subtracts the elapsed time only every PriorityCalcPeriod.
    running_hours = read_counts("TRESRunMins")
    assert running_hours["climate", "core_hours"] == 3 * 9 * USAGE_FACTOR / 60
    assert get_values(rows, "committed") == pytest.approx({key: running_hours[key] for key in expected_used}, rel=0.1)


def test_ordinary_user_gets_the_usage_of_hidden_jobs(expected_used):
    hide_jobs()
    rows = run_as_ada("budget")
    counts = read_counts("GrpTRESRaw")
    assert get_values(rows, "used") == pytest.approx({key: counts[key] for key in expected_used}, rel=1e-3)
    assert {row["burn_rate"] for row in rows} == {None}
