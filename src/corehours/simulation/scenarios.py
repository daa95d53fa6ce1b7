"""Scenarios, from options and from a file: what differs from the baseline."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from corehours.common import config_files
from corehours.errors import UsageError
from corehours.model.scheduling import POLICIES, PRIORITIES

type Scales = float | str | Iterable[float | str]
type AddedNodes = str | Iterable[str] | Mapping[str, int | Iterable[int]]

MAX_SCENARIOS = 200
_MAX_SCALE = 100
_MAX_ADDED_NODES = 100_000
_RESERVED_NAMES = ("recorded", "baseline")


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str = "baseline"
    capacity_scale: float = 1.0
    add_nodes: Mapping[str, int] = frozendict()  # by queue
    load_scale: float = 1.0
    limit_scale: float = 1.0  # of the limits on what a user or a queue may run
    right_size: bool = False
    accurate_limits: bool = False
    policy: str | None = None
    priority: str | None = None


def build_scenarios(
    *,
    capacity_scale: Scales | None = None,
    add_nodes: AddedNodes | None = None,
    load_scale: Scales | None = None,
    right_size: bool = False,
    accurate_limits: bool = False,
    scenario_file: str | os.PathLike[str] | None = None,
) -> list[Scenario]:
    """Return a scenario for each combination of the options' values, and then those of `scenario_file`."""
    scales = {"capacity_scale": capacity_scale, "load_scale": load_scale}
    settings: dict[str, Any] = {
        key: [_parse_scale(value, f"`{key}=`") for value in _split_values(values)]
        for key, values in scales.items()
        if values is not None
    }
    if add_nodes:
        settings["add_nodes"] = _parse_added_nodes(add_nodes, "`add_nodes=`")
    settings |= {
        key: [True] for key, is_set in (("right_size", right_size), ("accurate_limits", accurate_limits)) if is_set
    }
    scenarios = _expand_sweep(settings)
    if scenario_file is not None:
        scenarios += _read_scenarios(Path(scenario_file).expanduser(), [scenario.name for scenario in scenarios])
    return scenarios


def _expand_sweep(settings: Mapping[str, list[Any]], name: str | None = None) -> list[Scenario]:
    """Return each combination of `settings`. A scenario with a `name` appends only the settings that vary."""
    settings = {key: list(dict.fromkeys(values)) for key, values in settings.items()}
    _limit_count(math.prod(map(len, settings.values())))
    scenarios = []
    for values in product(*settings.values()) if settings else ():
        changes = dict(zip(settings, values, strict=True))
        labels = [_format_setting(key, value) for key, value in changes.items() if not name or len(settings[key]) > 1]
        scenarios.append(replace(Scenario(), name=" ".join([name, *labels] if name else labels), **changes))
    return scenarios


def _limit_count(scenario_count: int) -> None:
    if scenario_count > MAX_SCENARIOS:
        raise UsageError(f"{scenario_count:,} scenarios exceed the limit of {MAX_SCENARIOS}")


def _format_setting(key: str, value: Any) -> str:
    if key == "add_nodes":
        return " ".join(f"{queue}{node_count:+}" for queue, node_count in value.items())
    return key if value is True else f"{key}={value:.10g}" if isinstance(value, float) else f"{key}={value}".lower()


def _split_values(values: Any) -> list[Any]:
    """Return the items of a list, of text with commas, or of a list of such texts."""
    if isinstance(values, str):
        parts = [part.strip() for part in values.split(",") if part.strip()] or [""]
        location = getattr(values, "location", None)
        return [config_files.attach_location(part, location) for part in parts] if location else parts
    return [*_split_values(item) for item in values] if isinstance(values, Iterable) else [values]


def _build_error(value: object, message: str) -> Exception:
    return config_files.build_input_error(value, message) if hasattr(value, "location") else UsageError(message)


def _parse_scale(value: Any, subject: str) -> float:
    try:
        scale = float(value)
    except ValueError:
        scale = math.nan
    if not 0 < scale <= _MAX_SCALE:
        raise _build_error(value, f"{subject} takes factors above 0 and up to {_MAX_SCALE}, such as 1.2, not {value!r}")
    return scale


def _parse_added_nodes(values: AddedNodes, subject: str) -> list[Mapping[str, int]]:
    """Return each combination of the node counts in `values`. In `cpu=8,16,gpu=2`, `cpu` has two counts."""
    counts: dict[str, list[int]] = {}
    if isinstance(values, Mapping):
        items = [(queue, count, count) for queue in values for count in _split_values(values[queue])]
    else:
        items = [(item.rpartition("=")[0], item.rpartition("=")[2], item) for item in _split_values(values)]
    queue = ""
    for item_queue, count, item in items:
        queue = item_queue.strip() or queue
        digits = str(count).strip().removeprefix("+").removeprefix("-")
        if not (queue and digits.isdecimal() and len(digits) < 10 and int(digits) <= _MAX_ADDED_NODES):
            raise _build_error(
                item, f"{subject} takes a queue and up to {_MAX_ADDED_NODES:,} nodes, such as gpu=4, not {item!r}"
            )
        counts.setdefault(queue, []).append(int(count))
    _limit_count(math.prod(map(len, counts.values())))
    return [frozendict(zip(counts, combination, strict=True)) for combination in product(*counts.values()) if counts]


# For each key of a scenario file that takes one value or a list, the parser of one value.
_VALUE_PARSERS: Mapping[str, Callable[[Any, str], Any]] = {
    "capacity_scale": _parse_scale,
    "load_scale": _parse_scale,
    "limit_scale": _parse_scale,
    "right_size": config_files.parse_boolean,
    "accurate_limits": config_files.parse_boolean,
    "policy": lambda value, key: config_files.parse_choice(value, key, POLICIES),
    "priority": lambda value, key: config_files.parse_choice(value, key, PRIORITIES),
}


def _read_scenarios(path: Path, other_names: list[str]) -> list[Scenario]:
    """Read one scenario or a list of them, which may be under the key `scenarios`."""
    document = config_files.read_yaml(path)
    if isinstance(document, dict) and "scenarios" in document:
        document = config_files.require_mapping(document, "a scenario file", ["scenarios"])["scenarios"]
    scenarios: list[Scenario] = []
    for entry in document if isinstance(document, list) and document else [document]:
        fields = config_files.require_mapping(entry, "a scenario", ["name", "add_nodes", *_VALUE_PARSERS])
        settings: dict[str, Any] = {
            key: _parse_added_nodes(values, key)
            if key == "add_nodes"
            else [
                _VALUE_PARSERS[key](value, key) for value in _split_values(config_files.require_text_list(values, key))
            ]
            for key, values in fields.items()
            if key != "name"
        }
        if not settings or not all(settings.values()):
            location = entry if hasattr(entry, "location") else config_files.attach_location("", str(path))
            raise _build_error(location, "a scenario needs a change, such as `capacity_scale: 1.2`")
        for scenario in _expand_sweep(settings, config_files.require_text(fields.get("name", ""), "name")):
            if scenario.name in (*_RESERVED_NAMES, *other_names, *(other.name for other in scenarios)):
                raise _build_error(entry, f"another row is already named {scenario.name!r}")
            scenarios.append(scenario)
        _limit_count(len(scenarios))
    return scenarios
