"""Convert the arguments of radical.analytics to those of corehours."""

import math
from collections.abc import Mapping
from typing import Any

from corehours.errors import UsageError
from corehours.model.event_points import Condition, Point
from corehours.radical.constants import COMP, EVENT, MILESTONE, MSG, STATE, TID

_CONDITION_FIELDS = {EVENT: "event", STATE: "state", MSG: "message", COMP: "component", TID: "thread"}


def to_list(value: Any) -> list[Any]:
    """Return a collection as a list, a single value as a list of one, and None as an empty list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


def parse_point(states: Any = None, events: Any = None) -> Point:
    """Return the point that matches any of the `states` or `events`."""
    return (*(Condition(state=state) for state in to_list(states)), *map(_parse_condition, to_list(events)))


def parse_point_pair(state: Any, event: Any) -> tuple[Point, Point]:
    """Return the start and the end point from `state=[FROM, TO]`, `event=[FROM, TO]`, or both."""
    pairs = [pair for pair in (state, event) if pair]
    if not pairs or any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise UsageError("expected state=[FROM, TO] or event=[FROM, TO]")
    start_states, end_states = state or (None, None)
    start_events, end_events = event or (None, None)
    return parse_point(start_states, start_events), parse_point(end_states, end_events)


def parse_windows(time: Any) -> list[list[float]]:
    """Return `time`, which is `[start, end]` or a list of those, as a list. No `time` means an unlimited window."""
    if not time:
        return [[-math.inf, math.inf]]
    return [list(time)] if isinstance(time[0], int | float) else [list(window) for window in time]


def _parse_condition(event: str | Mapping[Any, Any]) -> Condition:
    """Convert an event name, or a mapping from field indexes to values in which None matches anything."""
    if isinstance(event, str):
        event = {EVENT: event}
    if MILESTONE in event:
        return Condition(milestone=event[MILESTONE])
    if unknown_keys := [key for key, value in event.items() if value is not None and key not in _CONDITION_FIELDS]:
        raise UsageError(f"a condition takes EVENT, STATE, MSG, COMP and TID, not {unknown_keys[0]!r}")
    fields = {_CONDITION_FIELDS[key]: value for key, value in event.items() if value is not None}
    # The event that radical.analytics calls `state` is `advance` in the profiles.
    if fields.get("event") == "state":
        fields["event"] = None if "state" in fields else "advance"
    return Condition(**fields)
