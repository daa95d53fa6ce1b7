"""The field indexes of an event, the state names, and the named durations, which come from the built-in sets."""

from itertools import pairwise
from typing import Any

from corehours.model.event_points import Point
from corehours.model.sessions import definitions

TIME, EVENT, COMP, TID, UID, STATE, MSG, ENTITY = range(8)
# A condition key that radical.analytics does not have. It lets the named durations match sessions of every version.
MILESTONE = "milestone"

NEW = "NEW"
DONE = "DONE"
FAILED = "FAILED"
CANCELED = "CANCELED"
INITIAL = [NEW]
FINAL = [DONE, FAILED, CANCELED]
# Each state is a constant that holds its own name. Older versions have UMGR_ in place of TMGR_.
_STATES = (*definitions.load_definitions("pilot").states, *definitions.load_definitions("task").states)
globals().update({name: name for state in _STATES for name in (state, state.replace("TMGR_", "UMGR_"))})


def _convert_point(point: Point) -> dict[Any, Any] | list[dict[Any, Any]]:
    """Return `point` as a notebook's condition, or as a list of them if it has alternatives."""
    conditions: list[dict[Any, Any]] = []
    for condition in point:
        milestone = condition.milestone or ""
        if ":" in milestone:
            conditions.append({EVENT: "state", STATE: milestone.removeprefix("state:"), MILESTONE: milestone})
        else:
            conditions.append({EVENT: milestone, STATE: None, MILESTONE: milestone})
    return conditions if len(conditions) > 1 else conditions[0]


def _load_durations(set_name: str) -> dict[str, Any]:
    durations = definitions.load_definitions(set_name).durations
    return {name: [_convert_point(start), _convert_point(end)] for name, (start, end) in durations.items()}


def _load_activities(set_name: str) -> dict[str, Any]:
    """Return each activity as a duration, which ends where the next activity starts."""
    starts = definitions.load_definitions(set_name).activities.items()
    return {name: [_convert_point(start), _convert_point(end)] for (name, start), (_, end) in pairwise(starts)}


PILOT_DURATIONS_DEBUG = {
    name: points for name, points in _load_durations("pilot").items() if name.startswith(("p_pmgr", "p_agent"))
}
TASK_DURATIONS_DEBUG = _load_durations("task")
PILOT_DURATIONS = {
    "provide": {"total": _load_durations("pilot")["p_total"]},
    "consume": _load_activities("pilot"),
    "agent": {"total": _load_durations("pilot")["p_total"]},
}
TASK_DURATIONS_DEFAULT = {"consume": _load_activities("task")}
TASK_DURATIONS_APP = {"consume": _load_activities("task-app")}
