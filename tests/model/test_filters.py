"""Filter arguments: what they select, and how invalid ones are reported."""

import pytest

from corehours import CorehoursWarning, UsageError, load
from support.sessions import build_two_task_session


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return load(build_two_task_session(tmp_path_factory.mktemp("run")).write_files(), timezone="UTC")


@pytest.mark.parametrize(
    ("arguments", "expected_uids"),
    [
        ({"name": "sim*"}, ["task.0"]),
        ({"state": "done"}, ["task.0", "task.1"]),
        ({"state": "canceled"}, []),
        ({"event": "cmd:cancel"}, ["pilot.0000"]),
        ({"event": ["exec_strat", "bootstrap_0_ok"]}, ["pilot.0000"]),
        ({"pilot": "pilot.0000", "type": "task", "since": 50}, ["task.1"]),
        ({"type": "task", "where": "cores > 1"}, ["task.0"]),
        ({"type": "task", "where": "cores > 1.5"}, ["task.0"]),
    ],
)
def test_filter_selects_matching_entities(trace, arguments, expected_uids):
    assert trace.filter(**arguments).entities()["uid"].to_list() == expected_uids


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"user": "ada"}, "`user=`"),
        ({"state": "dome"}, "did you mean DONE"),
        ({"type": "tasks"}, "did you mean task"),
        ({"event": "exec_strat,bootstrap_0_ok"}, "did you mean exec_start"),
        ({"where": "cores >"}, "`where=`"),
        ({"since": 20, "until": "10"}, "`since=`.* before `until=`"),
    ],
)
def test_invalid_filter_argument_is_rejected(trace, arguments, message):
    with pytest.raises(UsageError, match=message):
        trace.filter(**arguments)


def test_unknown_name_selects_nothing_with_a_warning(trace):
    with pytest.warns(CorehoursWarning, match="did you mean sim.1"):
        assert trace.filter(name="sim.2").entities().is_empty()


def test_misspelled_event_is_an_error_instead_of_a_zero_duration(trace):
    with pytest.raises(UsageError, match="did you mean exec_stop"):
        trace.durations("exec_start", "exec_stpo", union=True)
