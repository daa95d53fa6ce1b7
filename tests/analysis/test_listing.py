"""Listings of the selected jobs, entities, events and holds."""

import pytest

import corehours
from corehours import UsageError
from support.samples import MONTH_END, select_rows
from support.sessions import SessionBuilder


@pytest.fixture(scope="module")
def trace():
    return corehours.load(MONTH_END, timezone="UTC")


def test_jobs_are_entities_with_events(trace):
    assert select_rows(trace.filter(uid="1,5").entities(), "uid type state start end") == [
        ("1", "job", "completed", 0, 8 * 3600),
        ("5", "job", "cancelled", None, None),
    ]
    assert select_rows(trace.filter(uid=2).events(), "time name state") == [
        (7200, "submit", "pending"),
        (7200, "start", "running"),
        (14400, "end", "failed"),
    ]
    assert trace.events("state:timeout")["uid"].to_list() == ["3"]


def test_holds_list_the_slots_of_a_task(tmp_path):
    holds = corehours.load(SessionBuilder(tmp_path).add_pilot().add_task("task.0", 20, 40, (0, 2)).write_files()).holds(
        "cpu"
    )
    busy_holds = select_rows(holds.filter(role="busy"), "uid node_list slots start end")
    assert busy_holds == [("task.0", "cn1", [0, 2], 20, 40)]


def test_listed_jobs_match_all_filters(trace):
    assert trace.filter(state="FAILED,timeout", account=["climate"]).jobs()["job_id"].to_list() == ["2"]


@pytest.mark.parametrize(
    ("filters", "message"), [({"where": "cores > 1 cores"}, "a valid example is"), ({"user": "ada"}, "any user")]
)
def test_invalid_filter_is_rejected(filters, message, load_lines):
    with pytest.raises(UsageError, match=message):
        load_lines("JobID|NCPUS", "1|4").filter(**filters)
