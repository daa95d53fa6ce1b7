"""Points in an entity's life cycle: an event, a state transition, a message, or any of several alternatives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import polars as pl

from corehours.errors import UsageError, format_unknown_name, require_known

# A point as a user writes it: `exec_start`, `state:DONE`, `cmd:cancel_pilot`, several of these separated by commas,
# a mapping of the fields of Condition, or a list of alternatives.
PointSpec = str | Mapping[str, Any] | Sequence[Any]


@dataclass(frozen=True)
class Condition:
    """A test on one event. A field that is None matches any value.

    `message` matches as a substring, and `state` ignores case. A `state` without an `event` matches only the
    transition into that state.
    """

    event: str | None = None
    state: str | None = None
    message: str | None = None
    component: str | None = None
    thread: str | None = None
    milestone: str | None = None

    def to_predicate(self, known_states: Collection[str]) -> pl.Expr:
        """Return an expression that is true for the matching rows of an events table."""
        exact = {"name": self.event, "component": self.component, "thread": self.thread, "milestone": self.milestone}
        predicates = [pl.col(column) == value for column, value in exact.items() if value is not None]
        if self.state is not None:
            predicates.append(pl.col("state").is_in([self.state, *find_state_spellings(self.state, known_states)]))
            if self.event is None:
                predicates.append(pl.col("transition"))
        if self.message is not None:
            predicates.append(pl.col("message").cast(pl.String).str.contains(self.message, literal=True))
        return pl.all_horizontal(predicates or [pl.col("entity").is_not_null()]).fill_null(False)


# An event is at a point if it satisfies any of the conditions.
Point = tuple[Condition, ...]


def find_state_spellings(state: str, known_states: Collection[str]) -> list[str]:
    """Return the `known_states` that equal `state`, ignoring case."""
    return [known_state for known_state in known_states if known_state.lower() == state.lower()]


def parse_point(spec: PointSpec | Condition, event_names: Collection[str] = ()) -> Point:
    """Parse `spec` into its conditions. A name in `event_names` is an event even if it contains a colon."""
    if isinstance(spec, Condition):
        return (spec,)
    if isinstance(spec, Mapping):
        return (_parse_fields(spec),)
    if isinstance(spec, str):
        return tuple(_parse_term(term, event_names) for term in spec.split(",") if term.strip())
    return tuple(condition for alternative in spec for condition in parse_point(alternative, event_names))


def _parse_fields(values: Mapping[str, Any]) -> Condition:
    require_known("field of a point", map(str, values), (field.name for field in fields(Condition)))
    if not values or not all(value is None or isinstance(value, str) for value in values.values()):
        raise UsageError(f"{dict(values)} is not a valid point: expected one or more fields, each with one string")
    return Condition(**values)


def _parse_term(term: str, event_names: Collection[str]) -> Condition:
    """Parse `EVENT`, `EVENT:MESSAGE` or `FIELD:VALUE`."""
    prefix, colon, value = (part.strip() for part in term.partition(":"))
    if not colon or term in event_names:
        return Condition(event=term.strip())
    if prefix in ("state", "message", "milestone"):
        return Condition(**{prefix: value})
    return Condition(event=prefix, message=value)


def describe_unknown_point(point: Point, event_names: Collection[str], known_states: Collection[str]) -> str | None:
    """Return an error message if each condition of `point` names an unknown event or state, and otherwise None."""
    messages = []
    for condition in point:
        if condition.event is not None and condition.event not in event_names:
            messages.append(format_unknown_name("event", condition.event, event_names))
        elif condition.state is not None and not find_state_spellings(condition.state, known_states):
            messages.append(format_unknown_name("state", condition.state, known_states))
        else:
            return None
    return messages[0] if messages else "a point is empty; specify an event name or state:NAME"
