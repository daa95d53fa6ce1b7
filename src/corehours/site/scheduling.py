"""Parse the section `scheduling`, which describes the scheduler for `simulate`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from corehours.common.config_files import build_input_error, parse_choice, parse_integer, require_mapping, require_text
from corehours.common.units import parse_duration
from corehours.model.scheduling import LIMIT_COLUMNS, POLICIES, PRIORITIES, RunningLimit, Scheduling
from corehours.site.entries import Entry, parse_names, parse_number
from corehours.site.prices import parse_selector


def _parse_period(node: Any, key: str, allows_zero: bool = False) -> float:
    text = require_text(node, key).strip()
    seconds = parse_duration(text)
    # A bare number would be seconds, where the user probably means days.
    if not (allows_zero and seconds == 0) and not (seconds and 0 < seconds < math.inf and text[-1].isalpha()):
        raise build_input_error(node, f"{key} must be a duration with a unit, such as 7d, not {node!r}")
    return seconds or 0.0


def _parse_numbers_by_name(node: Any, key: str, minimum: float = -math.inf) -> dict[str, float]:
    items = require_mapping(node, key).items()
    return {str(name): parse_number(value, f"{key} of {name}", minimum) for name, value in items}


def _parse_columns(node: Any, key: str) -> tuple[str, ...]:
    return tuple({parse_choice(name, key, LIMIT_COLUMNS): None for name in parse_names(node, key)})


_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "policy": partial(parse_choice, choices=POLICIES),
    "reservation_depth": parse_integer,
    "priority": partial(parse_choice, choices=PRIORITIES),
    "age_weight": parse_number,
    "max_age": _parse_period,
    "size_weight": partial(parse_number, minimum=-math.inf),
    "fair_share_weight": parse_number,
    "fair_share_by": partial(parse_choice, choices=("user", "account")),
    "half_life": partial(_parse_period, allows_zero=True),
    "shares": partial(_parse_numbers_by_name, minimum=0),
    "queue_priorities": _parse_numbers_by_name,
    "qos_priorities": _parse_numbers_by_name,
}


def parse_scheduling(parent: Entry, defaults: Scheduling) -> Scheduling:
    """Return `defaults` with the settings that the section `scheduling` of `parent` states."""
    if not parent.has_value("scheduling"):
        return defaults
    section = Entry(
        parent.values["scheduling"], "the section scheduling", parent.get_location("scheduling"), parent.problems
    )
    settings = {key: section.parse_value(key, parse) for key, parse in _PARSERS.items()}
    if "limits" in section.values:
        limits = map(_parse_limit, section.iter_entries("limits", "a limit"))
        settings["limits"] = tuple(filter(None, limits))
    return defaults._replace(**{key: value for key, value in settings.items() if value is not None})


def _parse_limit(entry: Entry) -> RunningLimit | None:
    selectors = {key: tuple(filter(None, parse_selector(entry, key, "limit"))) for key in LIMIT_COLUMNS}
    limit = RunningLimit(
        selectors={key: names for key, names in selectors.items() if names},
        per=entry.parse_value("per", _parse_columns) or (),
        max_cores=entry.parse_value("max_cores", parse_integer),
        max_jobs=entry.parse_value("max_jobs", parse_integer),
    )
    if entry.is_valid and limit.max_cores is None and limit.max_jobs is None:
        entry.problems.add_problem(entry.location, "a limit needs max_cores, max_jobs or both")
    return limit if entry.is_valid else None
