"""Calendar periods as users type them, and their names in results."""

from datetime import UTC, date, datetime

import pytest

from corehours import UsageError
from corehours.model.periods import parse_period
from corehours.model.time_axis import parse_timestamp

HEADER = "JobID|Start|End|NCPUS"


@pytest.mark.parametrize(
    ("text", "first_day", "end_day"),
    [
        ("2026", "2026-01-01", "2027-01-01"),
        ("2026Q4", "2026-10-01", "2027-01-01"),
        (" 2026-q1 ", "2026-01-01", "2026-04-01"),
        ("2026-07", "2026-07-01", "2026-08-01"),
        ("2026-W01", "2025-12-29", "2026-01-05"),
        ("2026W53", "2026-12-28", "2027-01-04"),
        ("2024-02-29", "2024-02-29", "2024-03-01"),
        ("last-quarter", "2026-10-01", "2027-01-01"),
        ("last month", "2026-12-01", "2027-01-01"),
        ("this-week", "2027-01-04", "2027-01-11"),
    ],
)
def test_period_bounds(text, first_day, end_day):
    assert tuple(map(str, parse_period(text, date(2027, 1, 8)))) == (first_day, end_day)


@pytest.mark.parametrize("text", ["2026Q5", "2026Q0", "2026-13", "2026-00", "2025-W53", "9999", "0000", "Q4", "7d", ""])
def test_invalid_period_is_rejected(text):
    with pytest.raises(UsageError, match="is not a period"):
        parse_period(text, date(2027, 1, 8))


def test_period_as_a_time_is_its_local_start():
    assert parse_timestamp("2026Q4", "Europe/Berlin") == datetime(2026, 9, 30, 22, tzinfo=UTC)


@pytest.mark.parametrize(("text", "months"), [("1y", 12), ("2 y", 24), ("18mo", 18)])
def test_years_and_months_before_now_are_calendar_durations(text, months):
    now, timestamp = datetime.now(UTC), parse_timestamp(text, "UTC")
    assert (now.year - timestamp.year) * 12 + now.month - timestamp.month == months
    assert timestamp.day == now.day or now.day > 28


@pytest.mark.parametrize(
    ("every", "names"),
    [
        ("year", ["2026", "2027"]),
        ("1y", ["2026", "2027"]),
        ("quarter", ["2026-Q4", "2027-Q1"]),
        ("month", ["2026-12", "2027-01"]),
        ("week", ["2026-W53"]),
        ("day", ["2026-12-31", "2027-01-01"]),
        ("1h", ["2026-12-31 23:00", "2027-01-01 00:00"]),
    ],
)
def test_period_names_are_local(load_lines, every, names):
    trace = load_lines(HEADER, "1|2026-12-31T23:00:00|2027-01-01T01:00:00|1", timezone="Asia/Tokyo")
    assert trace.usage(total=True, every=every)["period_name"].to_list() == names


def test_ambiguous_hours_have_distinct_names(load_lines):
    trace = load_lines(HEADER, "1|2026-10-25T01:00:00|2026-10-25T04:00:00|1", timezone="Europe/Berlin")
    names = trace.usage(total=True, every="1h")["period_name"].str.slice(11).to_list()
    assert names == ["01:00", "02:00+02:00", "02:00+01:00", "03:00"]


def test_period_selects_both_bounds(load_lines):
    lines = [HEADER, "1|2026-09-30T00:00:00|2027-01-02T00:00:00|1"]
    assert load_lines(*lines, period="2026Q4").usage(total=True)["core_hours"].item() == pytest.approx(92 * 24)
    assert load_lines(*lines).filter(period=2027).usage(total=True)["core_hours"].item() == pytest.approx(24)
    assert load_lines(*lines).filter(until="7200").usage(total=True)["core_hours"].item() == pytest.approx(2)
    with pytest.raises(UsageError, match="cannot be combined"):
        load_lines(*lines, period="2026", since="2026Q4")
