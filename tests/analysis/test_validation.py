"""The problems that `validate` reports."""

import json

from support.job_records import JOB_HEADER, format_job
from support.samples import select_rows
from support.sessions import build_two_task_session, format_event


def test_validate_reports_oversubscription_and_events_out_of_order(tmp_path, run_cli):
    session = build_two_task_session(tmp_path)
    assert run_cli("validate", session.write_files()).exit_status == 0
    session.add_task("task.2", 20, 40, (0, 1, 2, 3))
    session.add_events(
        "t.prof",
        format_event(70, "NEW", "task.0"),
        format_event(5, "x_stop", "task.1"),
        format_event(6, "x_start", "task.1"),
    )
    result = run_cli("validate", session.write_files(), "--output=json")
    assert result.exit_status == 1
    assert {(row["uid"], row["problem"]) for row in json.loads(result.stdout)} == {
        ("pilot.0000", "over_capacity"),
        ("task.0", "states_out_of_order"),
        ("task.1", "end_before_start"),
    }


def test_validate_reports_inconsistent_job_times_and_exceeded_capacity(load_lines):
    trace = load_lines(JOB_HEADER, format_job(1, 0, 100, cores=8), format_job(2, 200, 210, elapsed=500))
    assert select_rows(trace.filter(until=150).validate(capacity=4), "problem message") == [
        ("over_capacity", "jobs held up to 8.0 of 4 cores, for 100.0 s")
    ]
    assert select_rows(trace.validate(), "uid problem") == [("2", "duration_too_long")]
