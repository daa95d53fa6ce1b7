"""`usage(compare=)`: which earlier period applies, and what is unknown."""

import logging
from datetime import datetime, timedelta

import pytest

import corehours
from corehours import UsageError
from support.fake_scheduler import write_script
from support.samples import select_rows

HEADER = "JobID|User|State|Start|End|NCPUS"


def format_daily_jobs(first_day, end_day, user="ada", cores=1):
    """Return a job for each day, from midnight to midnight."""
    first_time = datetime.fromisoformat(first_day)
    days = [first_time + timedelta(days=index) for index in range((datetime.fromisoformat(end_day) - first_time).days)]
    return [f"{day:%Y%m%d}{cores}|{user}|COMPLETED|{day:%FT%T}|{day + timedelta(days=1):%FT%T}|{cores}" for day in days]


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """One core is busy from 2023 to March 11, 2026, so the core hours are the length of a period."""
    path = tmp_path_factory.mktemp("comparison") / "sacct.txt"
    path.write_text("\n".join([HEADER, *format_daily_jobs("2023-01-01", "2026-03-11")]) + "\n")
    return corehours.load(path, timezone="Europe/Berlin")


@pytest.mark.parametrize(
    ("bounds", "compare", "name", "hours"),
    [
        ({"period": "2024-03"}, "previous", "2024-02", 29 * 24),
        ({"period": "2024Q2"}, "previous", "2024-Q1", 91 * 24 - 1),
        ({"period": "2025-02"}, "year", "2024-02", 29 * 24),
        ({"period": "2025-02-28"}, "year", "2024-02-28", 24),
        ({"period": "2025-W13"}, "year", "2024-W13", 7 * 24 - 1),
        ({"period": "2024-02-29"}, "year", None, None),
        ({"since": "2024-03", "until": "2024-05"}, "previous", None, 60 * 24),
        ({"since": "2024-04-01", "until": "2024-04-03"}, "previous", None, 47),
        ({"since": "2024-04-01T01:00", "until": "2024-04-03"}, "previous", None, 47),
        ({"period": "2026-03"}, "previous", "2026-02", 10 * 24),
        ({"period": "2026Q1"}, "year", "2025-Q1", 69 * 24),
        ({"since": "2026-03-04"}, "previous", None, 7 * 24),
        ({"period": "2023"}, "previous", None, None),
        ({"since": "2023-11", "until": "2024-03"}, "year", None, None),
        ({"period": "2026-04"}, "previous", None, None),
    ],
)
def test_earlier_period(trace, bounds, compare, name, hours):
    usage = trace.filter(**bounds).usage(total=True, compare=compare)
    assert select_rows(usage, "previous_period_name previous_core_hours") == [(name, pytest.approx(hours))]


def test_incomplete_period_is_compared_with_the_same_part(trace, caplog):
    caplog.set_level(logging.INFO, "corehours")
    usage = trace.filter(since="2026-02").usage(total=True, every="month", compare="previous")
    assert usage["core_hours_change"].to_list() == pytest.approx([28 / 31 - 1, 0])
    assert "the records end at 2026-03-11 00:00:00 CET" in caplog.text


def test_periods_before_the_source_are_unknown(trace):
    usage = trace.usage(total=True, every="year", compare="year")
    assert usage["previous_core_hours"].to_list() == pytest.approx([None, 365 * 24, 366 * 24, 69 * 24])


def test_bins_of_a_duration_are_compared_with_the_bin_before(trace):
    usage = trace.filter(since="2024-03-31", until="2024-03-31T09:00").usage(every="5h", compare="previous")
    assert select_rows(usage, "previous_period_name previous_core_hours") == [
        ("2024-03-30 19:00", pytest.approx(5)),
        ("2024-03-31 00:00", pytest.approx(3)),
    ]


def test_group_in_only_one_period_has_zero_in_the_other(load_lines):
    jobs = format_daily_jobs("2024-01-01", "2024-02-01") + format_daily_jobs("2024-02-01", "2024-03-01", "grace")
    usage = load_lines(HEADER, *jobs, period="2024-02").usage(compare="previous")
    assert select_rows(usage, "user jobs previous_jobs core_hours core_hours_change previous_cost") == [
        ("grace", 29, 0, 29 * 24, None, None),
        ("ada", 0, 31, 0, -1, None),
    ]


def test_long_job_before_the_exported_dates_does_not_cover_its_month(load_lines):
    long_job = "7|ada|COMPLETED|2024-01-01T00:00:00|2024-02-03T00:00:00|1"
    trace = load_lines(HEADER, long_job, *format_daily_jobs("2024-02-01", "2024-04-01"))
    assert trace.usage(every="month", compare="previous")["previous_jobs"].to_list() == [None, None, 30]


def test_gap_between_two_exports_is_unknown(load_lines):
    jobs = format_daily_jobs("2024-01-01", "2024-02-01") + format_daily_jobs("2025-01-01", "2025-02-01")
    trace = load_lines(HEADER, *jobs, period="2025-01")
    assert trace.usage(compare="previous")["previous_jobs"].item() is None
    assert trace.usage(compare="year")["previous_jobs"].item() == 31


def test_comparison_needs_a_period_and_a_known_kind(trace):
    with pytest.raises(UsageError, match="needs a period"):
        trace.usage(compare="previous")
    with pytest.raises(UsageError, match="did you mean year"):
        trace.usage(every="month", compare="years")
    with pytest.raises(UsageError, match="outside the calendar"):
        trace.filter(since="1971", until="9000-01-01").usage(compare="previous")


def test_live_scheduler_is_queried_for_the_earlier_period(tmp_path, monkeypatch, write_file):
    earlier_jobs = write_file(HEADER, *format_daily_jobs("2024-01-01", "2024-02-01", "ada1", cores=2))
    later_jobs = write_file(HEADER, *format_daily_jobs("2025-01-01", "2025-02-01", "ada2"))
    script = f'case "$*" in *2024-01-01*) /bin/cat {earlier_jobs};; *) /bin/cat {later_jobs};; esac'
    write_script(tmp_path / "sacct", script)
    write_script(tmp_path / "squeue", "")
    monkeypatch.setenv("PATH", str(tmp_path))
    trace = corehours.load(period="2025-01", timezone="UTC").filter(user="ada*")
    assert select_rows(trace.usage(total=True, compare="year"), "core_hours previous_core_hours") == [(744, 1488)]
