"""Users' sets of durations and activities."""

import pytest

from corehours import InputError
from corehours.model.sessions import definitions
from support.sessions import build_two_task_session


def test_durations_of_a_user_defined_set(tmp_path, write_file, run_cli):
    directory = (
        build_two_task_session(tmp_path / "run")
        .add_task("task.2", 20, 30, (2,), missing_events=["exec_stop"])
        .write_files()
    )
    set_file = write_file(
        "run: [exec_start, exec_stop]",
        "held: {from: state:AGENT_EXECUTING, to: [state:DONE, state:FAILED]}",
        "life:",
        "  - {state: PMGR_ACTIVE}",
        "  - {event: cmd, message: cancel}",
    )
    rows = run_cli("durations", directory, "--set", set_file, "--stats", "--output=json").rows
    assert [(row["name"], row["count"], row["missing"], row["total"]) for row in rows] == [
        ("run", 2, 1, 30),
        ("held", 3, 0, 61),
        ("life", 1, 0, 80),
    ]
    assert "run is missing for 1 of 3" in run_cli("durations", directory, "--set", set_file).stderr


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a: [x, y", "b: 1"], "line 2: .*YAML"),
        (["a: [x, y]", "a: [y, z]"], "line 2: .*(twice|duplicate)"),
        (["a: [x]"], "duration a: expected two points"),
        (["a: [{evnt: x}, y]"], "duration a: .*did you mean event"),
        (["activities: {work: [[x]], released: y}"], "activity work: .*another list"),
        (["activities: {work: exec_start, end: exec_stop}"], "must be `released`"),
        (["activities: {work: exec_start, released: exec_stop}"], "add `busy: NAME`"),
    ],
)
def test_invalid_set_is_rejected_with_file_and_cause(write_file, lines, message):
    with pytest.raises(InputError, match=f"log1.txt.*{message}"):
        definitions.load_definitions(write_file(*lines))
