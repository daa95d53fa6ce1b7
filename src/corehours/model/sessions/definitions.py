"""Sets of named durations and activities: the built-in ones in `sets/`, and users' YAML files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from corehours.common import config_files
from corehours.errors import InputError, UsageError, format_unknown_name, require_known
from corehours.model import event_points
from corehours.model.event_points import Condition, Point
from corehours.model.sessions.lifecycle import SETS_DIRECTORY

DEFAULT_BUSY_ACTIVITY = "exec_cmd"  # the default of the section `busy`
RELEASED = "released"  # the last activity, which only marks the end of the one before it

_SECTIONS = ("milestones", "types", "states", "durations", "activities", "busy")

# The name of a built-in set, the path of a YAML file, or the parsed content of such a file.
DefinitionsSpec = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Definitions:
    name: str
    types: tuple[str, ...]  # the entity types that the durations apply to; empty for all
    states: tuple[str, ...]  # in life cycle order
    durations: dict[str, tuple[Point, Point]]  # the start and end of each
    activities: dict[str, Point]  # the start of each, in order
    busy: tuple[str, ...]  # the activities that count as the users' work


def load_definitions(spec: DefinitionsSpec) -> Definitions:
    """Load and validate the set that `spec` names or holds."""
    if isinstance(spec, Mapping):
        return _parse_definitions("the set", spec)
    built_in_names = sorted(path.stem for path in SETS_DIRECTORY.glob("*.yaml"))
    if spec in built_in_names:
        return _load_built_in(str(spec))
    path = Path(spec).expanduser()
    if not path.exists():
        raise UsageError(format_unknown_name("file or set", str(spec), built_in_names))
    return _parse_definitions(str(path), config_files.read_yaml(path))


@cache
def _load_built_in(name: str) -> Definitions:
    return _parse_definitions(name, config_files.read_yaml(SETS_DIRECTORY / f"{name}.yaml"))


def _parse_definitions(name: str, document: Any) -> Definitions:
    if not isinstance(document, Mapping) or not document:
        raise InputError(f"{name}: expected a mapping of durations, such as `run: [exec_start, exec_stop]`")
    if "durations" not in document and "activities" not in document:
        document = {"durations": document}
    uses_milestones = document.get("milestones") in (True, "true")
    durations = {}
    activities = {}
    with _locate_errors(name):
        require_known("section", document, _SECTIONS)
        for label, spec in _get_section(document, "durations").items():
            with _locate_errors(f"{name}, duration {label}"):
                durations[label] = _parse_duration(spec, uses_milestones)
        for label, spec in _get_section(document, "activities").items():
            with _locate_errors(f"{name}, activity {label}"):
                activities[label] = _parse_point(spec, uses_milestones)
        types = _parse_name_list(document, "types")
        states = _parse_name_list(document, "states")
        busy = _parse_name_list(document, "busy") if "busy" in document else None
        if activities:
            _validate_activities(list(activities), busy)
    return Definitions(
        name, types, states, durations, activities, busy=(DEFAULT_BUSY_ACTIVITY,) if busy is None else busy
    )


@contextmanager
def _locate_errors(location: str) -> Iterator[None]:
    """Convert a UsageError into an InputError that starts with `location`."""
    try:
        yield
    except UsageError as error:
        raise InputError(f"{location}: {error}") from error


def _get_section(document: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    section = document.get(key, {})
    if not isinstance(section, Mapping):
        raise UsageError(f"`{key}` must be a mapping, with one line `NAME: ...` for each entry")
    return section


def _parse_duration(spec: Any, uses_milestones: bool) -> tuple[Point, Point]:
    if isinstance(spec, Mapping) and len(spec) == 2:
        spec = [spec.get("from"), spec.get("to")]
    if not isinstance(spec, list | tuple) or len(spec) != 2 or not all(spec):
        raise UsageError("expected two points, as `[FROM, TO]` or `{from: FROM, to: TO}`")
    start, end = spec
    return _parse_point(start, uses_milestones), _parse_point(end, uses_milestones)


def _parse_point(spec: Any, uses_milestones: bool) -> Point:
    if isinstance(spec, list) and any(isinstance(alternative, list) for alternative in spec):
        raise UsageError("a list of alternatives must not contain another list")
    point = event_points.parse_point(spec)
    if not point:
        raise UsageError("a point is empty")
    return tuple(map(_convert_to_milestone, point)) if uses_milestones else point


def _convert_to_milestone(condition: Condition) -> Condition:
    if condition.state:
        return Condition(milestone=f"state:{condition.state}")
    return Condition(milestone=condition.event or condition.milestone)


def _parse_name_list(document: Mapping[str, Any], key: str) -> tuple[str, ...]:
    """Return the section `key`, which is a list of names or one string of names separated by spaces."""
    names = document.get(key, ())
    if isinstance(names, str):
        return tuple(names.split())
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"`{key}` must be a name or a list of names")
    return tuple(names)


def _validate_activities(activities: list[str], busy: tuple[str, ...] | None) -> None:
    if activities[-1] != RELEASED:
        raise UsageError(f"the last activity must be `{RELEASED}`, with the point at which the cores are freed")
    if busy is None and DEFAULT_BUSY_ACTIVITY not in activities:
        raise UsageError(
            f"no activity is marked as the users' work; add `busy: NAME`, or name one {DEFAULT_BUSY_ACTIVITY}"
        )
    require_known("activity", busy or (), activities[:-1])
