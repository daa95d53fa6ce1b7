"""Access to the model's tables by name and through SQL."""

from datetime import UTC, date, datetime, timedelta

import pytest

import corehours
from corehours import UsageError
from corehours.model.schema import TIMESTAMP
from corehours.model.table_registry import TABLES
from support.samples import MONTH_END


@pytest.fixture(scope="module")
def trace():
    return corehours.load(MONTH_END, timezone="UTC")


@pytest.mark.parametrize("name", [name for name, spec in TABLES.items() if spec.is_public])
def test_each_public_table_has_its_registered_columns(trace, name):
    assert trace.table(name).columns == list(TABLES[name].columns)
    assert set(trace.sql(f"SELECT * FROM {name}").columns) >= set(TABLES[name].columns)


def test_internal_table_is_not_offered(trace):
    with pytest.raises(UsageError, match="no table 'tracks'"):
        trace.table("tracks")
    with pytest.raises(UsageError, match="no table 'tracks'"):
        trace.sql("SELECT * FROM tracks")


def test_filters_apply_to_queries_but_not_to_whole_tables(trace):
    one_job = trace.filter(job=2)
    assert one_job.sql("SELECT DISTINCT uid FROM events").rows() == [("2",)]
    assert one_job.table("jobs").equals(trace.table("jobs"))


@pytest.mark.parametrize(
    "condition", ["start_time >= '2024-01-02'", "start_time BETWEEN DATE '2024-01-02' AND '2024-01-02 01:00'"]
)
def test_dates_in_sql_are_in_the_timezone_of_the_trace(load_lines, condition):
    trace = load_lines("JobID|Start", "1|2024-01-01T23:30:00", "2|2024-01-02T00:30:00", timezone="Asia/Tokyo")
    assert trace.filter(where=condition).jobs()["job_id"].to_list() == ["2"]
    assert trace.sql(f"SELECT job_id FROM jobs WHERE {condition}").rows() == [("2",)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("EXTRACT(hour FROM start_time)", "0"),
        ("date_part('day', start_time)", "2"),
        ("strftime(start_time, '%H:%M:%S')", "'00:30:00'"),
        ("start_time::date", "DATE '2024-01-02'"),
        ("CAST(start_time AS date)", "DATE '2024-01-02'"),
        ("EXTRACT(epoch FROM start_time)", "1704123000"),
    ],
)
def test_calendar_fields_are_in_the_timezone_of_the_trace(load_lines, expression, expected):
    trace = load_lines("JobID|Start", "1|2024-01-01T23:45:00", "2|2024-01-02T00:30:00", timezone="Asia/Tokyo")
    condition = f"{expression} = {expected}"
    assert trace.filter(where=condition).jobs()["job_id"].to_list() == ["2"]
    assert trace.sql(f"SELECT job_id FROM jobs WHERE {condition}").rows() == [("2",)]


def test_query_returns_utc_timestamps_and_elapsed_time_across_daylight_saving(load_lines):
    trace = load_lines("JobID|Start|End", "1|2024-03-31T01:00:00|2024-03-31T04:00:00", timezone="Europe/Berlin")
    result = trace.sql("SELECT date_trunc('day', start_time) AS day, end_time - start_time AS elapsed FROM jobs")
    assert result.schema["day"] == TIMESTAMP
    assert trace.sql("SELECT date_trunc('day', start_time)::date FROM jobs").item() == date(2024, 3, 31)
    assert trace.sql("SELECT strftime(end_time, '%H:%M:%S%z') FROM jobs").item() == "04:00:00+0200"
    assert result.row(0) == (datetime(2024, 3, 30, 23, tzinfo=UTC), timedelta(hours=2))


@pytest.mark.parametrize(
    ("filters", "share"), [({}, 1), ({"since": 3600}, 0.75), ({"until": 3600, "node": "cn1"}, 0.125)]
)
def test_hours_count_only_the_selected_time_and_nodes(load_lines, filters, share):
    trace = load_lines(
        "JobID|State|Start|End|NodeList|AllocTRES",
        "1|COMPLETED|2024-01-01T00:00:00|2024-01-01T04:00:00|cn[1-2]|cpu=8,gres/gpu=2,billing=20",
    ).filter(**filters)
    expected_hours = [(32 * share, 8 * share, 80 * share)]
    assert trace.sql("SELECT core_hours, gpu_hours, billing_hours FROM jobs").rows() == expected_hours
