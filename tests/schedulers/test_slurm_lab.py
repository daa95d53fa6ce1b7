"""Live accounting and capacity queries against the real Slurm of lab/."""

import time
from datetime import timedelta

import polars as pl
import pytest

import corehours
from support.labs import CLUSTER_MARKS, USE_ONE_CPU_SECOND, Lab, wait_until
from support.samples import select_rows

pytestmark = CLUSTER_MARKS

SLURM = Lab("slurm")
NAME_WITH_DELIMITERS = "a|b\x1fc\nd, 'é' $(e)"


def submit_job(script, *options, user="ada"):
    sbatch = ["sbatch", "--parsable", "--output=/dev/null", "--time=5"]
    return SLURM.run_command("-u", user, *sbatch, *options, f"--wrap={script}")


def wait_for_state(job_id, state):
    wait_until(lambda: state in SLURM.run_command("sacct", "-nPX", "--duplicates", "-j", job_id, "-o", "State"))


@pytest.fixture(scope="module")
def job_ids():
    with SLURM.start_cluster() as monkeypatch:
        # A user's settings must not affect the responses.
        monkeypatch.setenv("SACCT_FORMAT", "JobID")
        monkeypatch.setenv("SQUEUE_USERS", "grace")
        monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
        yield run_workload()


def run_workload():
    """Run one job of each kind, set one node down, and return the job ids by name."""
    step = f"srun -n1 {USE_ONE_CPU_SECOND}"
    job_ids = {
        "ok": submit_job(f"{step}; sleep 4; {step}", "-n2", f"--job-name={NAME_WITH_DELIMITERS}"),
        "failed": submit_job("sleep 1; exit 3", user="grace"),
        "cancelled": submit_job("sleep 200"),
        "never_started": submit_job("true", "--hold"),
        "held": submit_job("true", "--hold", "--array=1-5:2"),
        "requeued": submit_job('[ -n "$SLURM_RESTART_COUNT" ] || sleep 200; sleep 1'),
        "array": submit_job("sleep 1; exit $SLURM_ARRAY_TASK_ID", "--array=0-1"),
        "gpu": submit_job("sleep 2", "--partition=gpu", "--nodes=2", "--gres=gpu:2"),
        "running": submit_job("sleep 280", "-c3"),
    }
    for name in ("cancelled", "requeued", "running"):
        wait_for_state(job_ids[name], "RUNNING")
    time.sleep(2)  # so that the interrupted attempts have a duration
    SLURM.run_command("scancel", job_ids["cancelled"], job_ids["never_started"])
    SLURM.run_command("scontrol", "requeue", job_ids["requeued"])
    SLURM.run_command("scontrol", "update", "NodeName=node0030", "State=DOWN", "Reason=test")
    wait_for_state(job_ids["requeued"], "PENDING")
    SLURM.run_command("scontrol", "update", f"JobId={job_ids['requeued']}", "StartTime=now")
    for name in ("ok", "requeued", "gpu"):
        wait_for_state(job_ids[name], "COMPLETED")
    for name in ("failed", "array"):
        wait_for_state(job_ids[name], "FAILED")
    return job_ids


def test_each_kind_of_job_is_reported_correctly(job_ids):
    trace = corehours.load()

    def get_rows(name, columns):
        return sorted(select_rows(trace.filter(job=job_ids[name]).jobs(), columns))

    assert get_rows("ok", "name user state exit_code cores") == [(NAME_WITH_DELIMITERS, "ada", "completed", 0, 2)]
    assert get_rows("ok", "used_cpu_time") == [(pytest.approx(2.1, abs=0.2),)]
    assert get_rows("failed", "user state exit_code") == [("grace", "failed", 3)]
    assert get_rows("cancelled", "state") == [("cancelled",)]
    assert get_rows("never_started", "state start_time duration") == [("cancelled", None, None)]
    assert get_rows("held", "job_id state") == [(f"{job_ids['held']}_{index}", "pending") for index in (1, 3, 5)]
    assert get_rows("requeued", "state") == [("completed",), ("requeued",)]
    assert get_rows("array", "job_id exit_code") == [(f"{job_ids['array']}_0", 0), (f"{job_ids['array']}_1", 1)]
    assert get_rows("gpu", "gpus node_list") == [(4, "gpu[01-02]")]
    assert get_rows("running", "state end_time cpu_efficiency") == [("running", None, None)]
    assert trace.jobs().height == 13


def test_core_seconds_match_sacct(job_ids):
    output = SLURM.run_command("sacct", "-anPX", "--duplicates", "--starttime=now-1hour", "-o", "State,CPUTimeRAW")
    expected = sum(int(line.split("|")[1]) for line in output.splitlines() if not line.startswith("RUNNING"))
    trace = corehours.load().filter(where="state != 'running'")
    assert expected > 0
    assert trace.usage(total=True)["core_hours"].item() * 3600 == pytest.approx(expected)
    assert trace.utilization(summary=True)["busy"].item() == pytest.approx(expected)


def test_capacity_and_downtime_are_queried(job_ids):
    trace = corehours.load()
    assert select_rows(trace.utilization(at="now"), "provided busy down idle") == [(32, 3, 4, 25)]
    assert select_rows(trace.filter(queue="gpu").utilization(at="now"), "provided busy idle") == [(8, 0, 8)]
    assert select_rows(trace.filter(node="gpu01").utilization(at="now", resource="gpu"), "provided") == [(2,)]
    [(provided, busy, start, end)] = select_rows(trace.utilization(summary=True), "provided busy start_time end_time")
    assert provided == pytest.approx(32 * (end - start).total_seconds())
    assert trace.utilization()["seconds"].sum() == pytest.approx(provided)
    assert trace.usage(total=True)["core_hours"].item() * 3600 == pytest.approx(busy)


def test_job_that_started_before_since_keeps_all_steps(job_ids):
    expected = corehours.load(job=job_ids["ok"]).jobs()
    between_steps = expected["end_time"].item() - timedelta(seconds=3)
    job = corehours.load(since=between_steps).jobs().filter(pl.col("job_id") == job_ids["ok"])
    assert job["used_cpu_time"].item() == expected["used_cpu_time"].item()


def test_saved_output_matches_live_query(job_ids, write_file):
    selected_ids = ",".join(job_ids[name] for name in ("failed", "gpu", "array", "never_started"))
    columns = "job_id user state submit_time start_time duration cores node_list"
    expected = sorted(select_rows(corehours.load(job=selected_ids).jobs(), columns))
    sacct = ["sacct", "-j", selected_ids]
    for command in [
        [*sacct, "-o", "JobID,User,State,Submit,Start,End,Elapsed,NCPUS,NodeList"],
        [*sacct, "-p", "-o", "ALL"],
        [*sacct, "--json"],
        ["scontrol", "-o", "show", "job"],
        ["cat", SLURM.directory / "log/jobcomp.log"],
    ]:
        path = write_file(SLURM.run_command("env", "-u", "SLURM_TIME_FORMAT", "TZ=UTC", *command))
        assert sorted(select_rows(corehours.load(path, timezone="UTC", job=selected_ids).jobs(), columns)) == expected


def test_query_for_one_user_leaves_idle_time_unknown(job_ids):
    assert select_rows(corehours.load(user="grace").utilization(summary=True), "provided idle") == [(None, None)]


def test_command_reports_usage_and_sacct_failure(job_ids, run_cli):
    assert [row["user"] for row in run_cli("usage", "--output=json").rows] == ["ada", "grace"]
    result = run_cli("usage", "--user=no-such-user")
    assert (result.exit_status, result.stdout) == (2, "")
    assert "sacct failed" in result.stderr
