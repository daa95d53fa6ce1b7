"""Budgets from Slurm's limits, against small scripts, for the time spans that the lab cannot reach."""

import math
import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours import CorehoursWarning, UsageError
from corehours.model.anonymization import anonymize_selection
from support.samples import select_rows

pytestmark = pytest.mark.slow

HOUR = 3600
DAY = 24 * HOUR
NOW = int(time.time())
# Each job has an account, a QOS, a start and an end in days before now, and 10 cores.
JOBS = (("climate", "normal", 10, 9), ("ocean", "urgent", 5, 4), ("qcd", "normal", 3, 2), ("ocean", "free", 2, 1))
SHARES = (
    "lab|root||cpu=1|cpu=99999",
    "lab| earth||cpu=120000,mem=6000|cpu=60000,mem=600,node=5",
    "lab|  climate|||cpu=14400",
    "lab|   climate|ada|cpu=1|cpu=14400",
    "lab|  ocean||cpu=30000|cpu=43200",
    "lab| qcd|||cpu=14400",
)


def print_lines(lines):
    return "; ".join(f"echo '{line}'" for line in lines)


@pytest.fixture
def install_cluster(install_command, tmp_path, monkeypatch):
    """Return a function that fakes a cluster with the given settings, and returns the path of sacct's call log."""
    monkeypatch.setenv("TZ", "UTC")

    def install_cluster(half_life="00:00:00", reset_period="NONE", private_data="none"):
        monkeypatch.setattr("os.geteuid", lambda: 1)
        records = (
            f"{number}|lab|ada|{account}|{qos}|COMPLETED|{NOW - start * DAY}|{NOW - start * DAY}|{NOW - end * DAY}|"
            f"{(start - end) * DAY}|cpu=10"
            for number, (account, qos, start, end) in enumerate(JOBS, 1)
        )
        log = print_lines(["JobID|Cluster|User|Account|QOS|State|Submit|Start|End|ElapsedRaw|AllocTRES", *records])
        settings = [f"PriorityDecayHalfLife = {half_life}", f"PriorityUsageResetPeriod = {reset_period}"]
        factors = print_lines(["normal|1.000000", "urgent|3.000000", "free|0.000000"])
        commands = {
            "sacct": f'echo "$*" >> {tmp_path / "calls"}; case "$*" in *--noheader*) ;; *) {log};; esac',
            "sshare": print_lines(SHARES),
            "scontrol": print_lines(["ClusterName = lab", *settings]),
            "sacctmgr": f'case "$*" in *config*) echo "PrivateData = {private_data}";; *qos*) {factors};; esac',
            "sinfo": "echo 'n1|p|64|1|1000|(null)'",
            "squeue": "",
        }
        for name, body in commands.items():
            install_command(name, body)
        return tmp_path / "calls"

    return install_cluster


def get_days_ago(days):
    return datetime.fromtimestamp(NOW - days * DAY, UTC)


def test_used_is_slurms_count_and_burn_rate_has_children_and_usage_factors(install_cluster):
    install_cluster()
    assert select_rows(corehours.load().budget(), "account unit amount used burn_rate status") == [
        ("earth", "core_hours", 2000, 1000, (240 + 3 * 240) / 30, "at_risk"),
        ("earth", "mem_hours", 100, 10, None, None),
        ("ocean", "core_hours", 500, 720, 3 * 240 / 30, "exhausted"),
    ]


def test_past_budget_and_exhaustion_time_count_back_from_the_reading(install_cluster):
    install_cluster()
    trace = corehours.load().filter(account="ocean")
    assert trace.budget(at=get_days_ago(4.5))["used"].to_list() == [1000 - 360, None, 360]
    assert trace.budget()["exhaustion_time"][-1] == get_days_ago(5) + timedelta(hours=500 / 30)


def test_past_usage_decays_and_the_limit_may_never_be_reached(install_cluster):
    install_cluster(half_life="2-12:00:00")
    [earth, _, _] = corehours.load().budget(at=get_days_ago(3)).rows(named=True)
    decay_rate = math.log(2) / 2.5
    expected = sum(
        daily_charge * (math.exp(-decay_rate * (age - 1)) - math.exp(-decay_rate * age)) / decay_rate
        for daily_charge, age in ((240, 7), (720, 2))
    )
    assert earth["used"] == pytest.approx(expected, rel=2e-4)
    assert (earth["exhaustion_time"], earth["status"]) == (None, "ok")


@pytest.mark.parametrize(
    ("period", "expected_since", "expected_until"),
    [
        ("DAILY", "2026-03-29T00:00", "2026-03-30T00:00"),
        ("WEEKLY", "2026-03-29T00:00", "2026-04-05T00:00"),
        ("MONTHLY", "2026-03-01T00:00", "2026-04-01T00:00"),
        ("QUARTERLY", "2026-01-01T00:00", "2026-04-01T00:00"),
    ],
)
def test_reset_period_bounds_the_limit_and_the_query(period, expected_since, expected_until, install_cluster):
    calls = install_cluster(reset_period=period)
    row = corehours.load(timezone="Asia/Tokyo").budget(at="2026-03-29T12:00Z").row(0, named=True)
    assert [f"{row[name]:%FT%R}" for name in ("since", "until")] == [expected_since, expected_until]
    assert row["used"] == 0  # Today's reading belongs to another period.
    assert f"--starttime={expected_since}" in calls.read_text()


def test_hidden_jobs_leave_only_slurms_count_known(install_cluster):
    install_cluster(private_data="jobs")
    with pytest.warns(CorehoursWarning, match="hides other users' jobs"):
        budget = corehours.load().budget().filter(unit="core_hours")
    expected = [(1000, None, None, None), (720, None, None, "exhausted")]
    assert select_rows(budget, "used burn_rate committed status") == expected


def test_site_allocation_is_queried_for_all_users_and_its_entire_time(install_cluster, write_file):
    calls = install_cluster()
    since = get_days_ago(60)
    write_file("account,since,amount,unit", f"ocean,{since:%F},9000,core_hours", name="allocations.csv")
    budget = corehours.load(site=write_file("allocations: allocations.csv", name="site.yaml"), user="ada").budget()
    assert select_rows(budget, "account used") == [("ocean", 480)]  # without usage factors
    assert re.search(f"--allusers.*--starttime={since:%F}T00:00:00", calls.read_text())


def test_store_equals_the_scheduler_and_knows_what_it_lacks(install_cluster, write_file, tmp_path):
    install_cluster(half_life="7-00:00:00")
    store = tmp_path / "store"
    corehours.import_into(store)
    assert_frame_equal(corehours.load(store).budget(), corehours.load().budget(), rel_tol=1e-4)

    write_file("account,since,amount,unit", f"ocean,{get_days_ago(60):%F},9000,core_hours", name="allocations.csv")
    with pytest.warns(CorehoursWarning, match="the store lacks the jobs before"):
        budget = corehours.load(store, site=write_file("allocations: allocations.csv", name="site.yaml")).budget()
    assert select_rows(budget, "used burn_rate status") == [(None, 16, None)]


def test_anonymized_limits_keep_their_hierarchy(install_cluster):
    install_cluster()
    trace = corehours.Trace(anonymize_selection(corehours.load()._selection))
    budget = trace.budget().filter(unit="core_hours").sort("amount")
    assert select_rows(budget, "used burn_rate") == [(720, 24), (1000, 32)]
    for table in ("accounts", "account_limits", "account_usage"):
        assert not re.search("earth|ocean|climate", trace.table(table).write_csv())


def test_store_has_the_limit_of_its_last_import(install_cluster, install_command, tmp_path):
    install_cluster()
    corehours.import_into(tmp_path / "store")
    install_command("sshare", f"/bin/sleep 1.1; {print_lines(['lab|ocean||cpu=60|cpu=30'])}")
    corehours.import_into(tmp_path / "store")
    assert select_rows(corehours.load(tmp_path / "store").budget(), "account amount used") == [("ocean", 1, 0.5)]


def test_usage_before_a_reset_is_unknown(install_cluster, install_command):
    install_cluster()
    install_command("sshare", print_lines(["lab|ocean||cpu=60000|cpu=0"]))
    with pytest.warns(CorehoursWarning, match="reset later"):
        assert select_rows(corehours.load().budget(at=get_days_ago(6)), "used status") == [(None, None)]


def test_limits_that_the_basic_priority_plug_in_ignores_are_not_listed(install_cluster, install_command):
    install_cluster()
    install_command("scontrol", "echo 'PriorityType = priority/basic'")
    with pytest.raises(UsageError, match="priority/multifactor"):
        corehours.load().budget()


def test_statement_omits_a_limit_that_counts_sub_accounts(install_cluster, tmp_path):
    install_cluster()
    (tmp_path / "projects.csv").write_text("account,department\nearth,Science\nocean,Science\nclimate,Other\n")
    (tmp_path / "site.yaml").write_text("attributes: [projects.csv]\n")
    corehours.load(site=tmp_path / "site.yaml").report(tmp_path / "statements", split_by="department")
    allocations = (tmp_path / "statements" / "Science.html").read_text().partition("<h3>Allocations")[2]
    assert re.findall(r"<tr><td>(\w+)", allocations.partition("</table>")[0]) == ["ocean"]
