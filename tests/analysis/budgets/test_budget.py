"""Budgets of the site file's allocations: which rows appear, and what incomplete sources do to their figures."""

import re
from datetime import UTC, datetime

import pytest

import corehours
from corehours import CorehoursWarning, UsageError
from support.samples import select_rows

HEADER = "JobID|User|Account|State|Submit|Start|End|ElapsedRaw|TimelimitRaw|AllocTRES"
# 240 and 48 core hours for the account climate, and 24 for ocean.
JOBS = (
    "1|ada|climate|COMPLETED|2026-03-01T00:00:00|2026-03-01T00:00:00|2026-03-02T00:00:00|86400|1440|cpu=10",
    "2|grace|climate|COMPLETED|2026-03-02T00:00:00|2026-03-02T00:00:00|2026-03-03T00:00:00|86400|2880|cpu=2",
    "3|lin|ocean|COMPLETED|2026-03-02T00:00:00|2026-03-02T00:00:00|2026-03-03T00:00:00|86400|1440|cpu=1",
)
ALLOCATIONS = (
    "climate,2026-03-01,2026-04-01,1000,core_hours",
    "climate,2026-04-01,2026-05-01,500,core_hours",
    "ocean,2026-03-01,2026-04-01,12,core_hours",
    "idle,2026-03-01,2026-04-01,5,core_hours",
)
AT = "2026-03-03"


@pytest.fixture
def write_site(write_file):
    def write_site(allocations=ALLOCATIONS, *settings):
        write_file("account,since,until,amount,unit", *allocations, name="allocations.csv")
        return write_file("timezone: UTC", "allocations: allocations.csv", *settings, name="site.yaml")

    return write_site


def test_current_future_and_unused_allocations(load_lines, write_site):
    budget = load_lines(HEADER, *JOBS, site=write_site()).budget(AT)
    assert select_rows(budget, "account used remaining burn_rate status") == [
        ("climate", 288, 712, 144, "at_risk"),
        ("climate", 0, 500, None, "ok"),
        ("idle", 0, 5, 0, "ok"),
        ("ocean", 24, -12, 12, "exhausted"),
    ]
    expected_times = [datetime(2026, 3, 7, 22, 40, tzinfo=UTC), None, None, datetime(2026, 3, 2, 12, tzinfo=UTC)]
    assert budget["exhaustion_time"].to_list() == expected_times


@pytest.mark.filterwarnings("ignore:the source has no account")
@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"user": "grace", "until": "2026-03-02"}, [("climate", 288)]),
        ({"account": "idle,ocean"}, [("idle", 0), ("ocean", 24)]),
        ({"since": "2026-04-01"}, [("climate", 0)]),
        ({"where": "cores > 99"}, []),
    ],
)
def test_filters_choose_rows_but_do_not_change_used(filters, expected, load_lines, write_site):
    budget = load_lines(HEADER, *JOBS, site=write_site()).filter(**filters).budget(AT)
    assert select_rows(budget, "account used") == expected


@pytest.mark.parametrize(("limit_minutes", "expected"), [("2880", 4 * 36), ("60", 0), ("UNLIMITED", None)])
def test_running_job_is_committed_until_its_time_limit(limit_minutes, expected, load_lines, write_site):
    job = f"4|ada|climate|RUNNING|2026-03-02T12:00:00|2026-03-02T12:00:00|Unknown|43200|{limit_minutes}|cpu=4"
    budget = load_lines(HEADER, *JOBS, job, site=write_site()).budget(AT)
    assert select_rows(budget, "used committed")[0] == (288 + 48, expected)


@pytest.mark.parametrize(
    ("since", "at", "expected_warning"),
    [
        ("2026-01-01", AT, "begins at 2026-03-01.*began at 2026-01-01"),
        ("2026-03-01", "2026-03-20", "ends at 2026-03-03"),
    ],
)
def test_log_that_is_much_shorter_than_the_allocation_is_reported(since, at, expected_warning, load_lines, write_site):
    trace = load_lines(HEADER, *JOBS, site=write_site([f"climate,{since},2026-04-01,1000,core_hours"]))
    with pytest.warns(CorehoursWarning, match=expected_warning):
        trace.budget(at)


def test_unknown_amounts_are_null_or_reported(load_lines, write_site):
    allocations = [f"{account},2026-03-01,,100,cost" for account in ("climate", "ocean")]
    site = write_site(allocations, "clusters: {orion: {prices: [{account: climate, core_hour: 1, since: 2026-03-02}]}}")
    with pytest.warns(CorehoursWarning, match="exclude 2 jobs without a price"):
        budget = load_lines(HEADER, *JOBS, site=site).budget(AT)
    assert select_rows(budget, "used status") == [(48, "at_risk"), (None, None)]


def test_source_without_jobs_has_unknown_usage(load_lines, write_site):
    with pytest.warns(CorehoursWarning, match="no jobs"):
        budget = load_lines(HEADER, site=write_site()).budget(AT)
    assert budget["used"].to_list() == [None, 0, None, None]


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        (["JobID|Start|End|NCPUS", "1|2026-03-01T00:00:00|2026-03-03T00:00:00|1"], "does not record the account"),
        (["JobID|Account|Elapsed|NCPUS", "1|climate|01:00:00|1"], "requires dates"),
    ],
)
def test_source_without_accounts_or_dates_is_an_error(lines, expected_message, load_lines, write_site):
    with pytest.raises(UsageError, match=expected_message):
        load_lines(*lines, site=write_site()).budget(AT)


def test_missing_allocations_name_the_setting(load_lines):
    with pytest.raises(UsageError, match="set `allocations` in the site file"):
        load_lines(HEADER, *JOBS).budget()


def test_terminal_shows_each_figure_in_the_unit_of_its_row(run_cli, write_file, write_site):
    allocations = [ALLOCATIONS[0], "ocean,2026-03-01,,5000,cost"]
    site = write_site(allocations, "currency: EUR", "clusters: {orion: {prices: [{core_hour: 50}]}}")
    columns = "--columns=account,used,burn_rate"
    table = run_cli("budget", write_file(HEADER, *JOBS), "--site", site, "--at", AT, columns).stdout
    assert [re.split("  +", line) for line in table.splitlines()[1:]] == [
        ["climate", "288 core_hours", "144 core_hours/d"],
        ["ocean", "1,200.00 EUR", "600.00 EUR/d"],
    ]


def test_chart_has_the_history_and_the_projection(write_file, write_site):
    trace = corehours.load(write_file(HEADER, *JOBS), site=write_site())
    panels = trace.plot.budget(AT).panels
    assert [panel.title for panel in panels] == ["Budget of ocean", "Budget of climate", "Budget of idle"]
    history, projection = ([(row["x"], row["remaining"]) for row in layer["data"]["values"]]
                           for layer in panels[1].layers[:2])  # fmt: skip
    first_time = datetime(2026, 3, 1, tzinfo=UTC).timestamp() * 1000
    for time, remaining in history:
        hours = (time - first_time) / 3.6e6
        assert remaining == pytest.approx(1000 - 10 * min(hours, 24) - 2 * max(hours - 24, 0))
    assert history[-1] == projection[0] == (first_time + 48 * 3.6e6, 712)
    assert projection[-1] == pytest.approx((first_time + (48 + 712 / 6) * 3.6e6, 0), abs=1e-6)


def test_command_warns_only_about_an_account_without_an_allocation(run_cli, write_file, write_site):
    result = run_cli("budget", write_file(HEADER, *JOBS), "--site", write_site(), "--at", AT, "--account=idle,oceen")
    assert re.fullmatch("warning: the allocations have no account 'oceen'; did you mean ocean.\n", result.stderr)
