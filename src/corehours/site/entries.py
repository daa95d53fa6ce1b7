"""Read typed values from one mapping of the site file. Each mistake is recorded, and gives None."""

import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from corehours.common import config_files
from corehours.common.config_files import build_input_error, require_text
from corehours.errors import format_unknown_name
from corehours.model import time_axis
from corehours.model.scheduling import LIMIT_COLUMNS, Scheduling
from corehours.site import cell_values
from corehours.site.problems import ProblemList
from corehours.site.spreadsheets import split_sheet_name
from corehours.site.validity import BOUND_KEYS, OPEN_SINCE, OPEN_UNTIL, Validity, describe_inverted_bounds
lazy from corehours import nodes

SECTION_KEYS = frozendict(
    {
        "the site file": (
            "version", "timezone", "store", "currency", "attributes", "allocations", "clusters", "notify", "scheduling",
        ),
        "the section notify": (
            "threshold", "gpu_threshold", "interval", "template", "state_file", "sender", "domain",
            "address_attribute", "smtp_server", "smtp_user", "starttls",
        ),
        "a cluster": ("pue", "carbon_intensity", "node_groups", "outages", "prices", "scheduling"),
        "a node group": (
            "nodes", "queues", "cores", "threads_per_core", "memory", "gpus", "idle_watts", "peak_watts",
            "gpu_idle_watts", "gpu_peak_watts", *BOUND_KEYS,
        ),
        "an outage": ("nodes", "reason", *BOUND_KEYS),
        "a price": ("queue", "qos", "account", "core_hour", "gpu_hour", "node_hour", "billing_hour", *BOUND_KEYS),
        "the section scheduling": Scheduling._fields,
        "a limit": (*LIMIT_COLUMNS, "per", "max_cores", "max_jobs"),
    }
)  # fmt: skip

_NULL_TEXTS = ("", "~", "null")
_NUMBER_PATTERN = r"[-+]?(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


class Entry:
    """A mapping of the kind `section`, which is a key of SECTION_KEYS."""

    def __init__(self, node: Any, section: str, location: str, problems: ProblemList) -> None:
        self.location: str = getattr(node, "location", location)
        self.problems = problems
        self.values: dict[str, Any] = {}
        self._first_problem_index = len(problems.problems)
        with problems.capture_error(self.location):
            self.values = config_files.require_mapping(None if node in _NULL_TEXTS else node, section)
        for key, value in self.values.items():
            if key not in SECTION_KEYS[section]:
                problems.add_problem(getattr(key, "location", location), _describe_unknown_key(section, key, value))

    @property
    def is_valid(self) -> bool:
        """Whether no problem has been recorded since this entry was created."""
        return len(self.problems.problems) == self._first_problem_index

    def has_value(self, key: str) -> bool:
        return self.values.get(key, "") not in _NULL_TEXTS

    def get_location(self, key: str) -> str:
        return next((name.location for name in self.values if name == key and hasattr(name, "location")), self.location)

    def parse_value[T](self, key: str, parse: Callable[[Any, str], T]) -> T | None:
        """Return `parse(value, key)`, or None if `key` has no valid value."""
        if self.has_value(key):
            with self.problems.capture_error(self.get_location(key)):
                return parse(self.values[key], key)
        return None

    def parse_required_value[T](self, key: str, parse: Callable[[Any, str], T]) -> T | None:
        # A missing key beside an unknown one is the same mistake.
        if not self.has_value(key) and self.is_valid:
            self.problems.add_problem(self.location, f"the entry has no {key}")
        return self.parse_value(key, parse)

    def parse_validity(self, timezone: str) -> Validity:
        since, until = (self.parse_value(key, lambda node, key: _parse_time(node, key, timezone)) for key in BOUND_KEYS)
        if since and until and since >= until:
            message = describe_inverted_bounds(self.values["since"], self.values["until"])
            self.problems.add_problem(self.get_location("since"), message)
        return Validity(
            since if since and since > OPEN_SINCE else None, until if until and until < OPEN_UNTIL else None
        )

    def parse_table_paths(self, key: str, directory: Path) -> list[Path]:
        """Return the existing files among those that `key` names, relative to `directory`."""
        paths = []
        for name in self.parse_value(key, config_files.require_text_list) or []:
            path = resolve_path(name, directory)
            if (file := split_sheet_name(path)[0]).is_file():
                paths.append(path)
            else:
                self.problems.add_problem(getattr(name, "location", self.location), f"{key}: there is no file {file}")
        return paths

    def iter_entries(self, key: str, section: str) -> Iterator[Entry]:
        """Yield an entry for each item of the list `key`. A single mapping is a list of one."""
        if self.has_value(key):
            node = self.values[key]
            for item in node if isinstance(node, list) else [node]:
                yield Entry(item, section, self.get_location(key), self.problems)


def _describe_unknown_key(section: str, key: str, value: Any) -> str:
    message = f"{section} has {format_unknown_name('key', key, SECTION_KEYS[section])}"
    if sections := [name for name, keys in SECTION_KEYS.items() if key in keys and "did you mean" not in message]:
        return f"{section} has no key {key!r}; it belongs to {' or '.join(sections)}"
    if value == "" and "did you mean" not in message:
        return (
            f"{section} has no key {key!r}; between braces a comma ends a value, "
            "so write a number like 1234.5, and put a list in brackets"
        )
    return message


def resolve_path(name: str, directory: Path) -> Path:
    return directory / Path(name).expanduser()


def is_number(node: Any) -> bool:
    return isinstance(node, str) and bool(re.fullmatch(_NUMBER_PATTERN, node.strip()))


def parse_number(node: Any, key: str, minimum: float = 0) -> float:
    text = require_text(node, key)
    if not is_number(text) or not math.isfinite(float(text)):
        raise build_input_error(node, f"{key} must be a number such as 1234.5, without a unit or a comma, not {node!r}")
    if float(text) < minimum:
        raise build_input_error(node, f"{key} must be {minimum:g} or more, not {text}")
    return float(text)


def parse_names(node: Any, key: str) -> list[str]:
    """Parse a name, a list of names, or names separated by commas."""
    items = config_files.require_text_list(node, key)
    names = list(dict.fromkeys(name.strip() for item in items for name in item.split(",") if name.strip()))
    if not names:
        raise build_input_error(node, f"{key} has no name; give one, or remove the key")
    return names


def parse_node_names(node: Any, key: str) -> list[str]:
    names = nodes.expand(",".join(config_files.require_text_list(node, key)))
    if not names:
        raise build_input_error(node, f"{key} has no node name")
    return names


def _parse_time(node: Any, key: str, timezone: str) -> datetime:
    text = require_text(node, key).strip()
    dates = set(cell_values.read_date(text).values())
    if len(dates) == 1:
        return time_axis.parse_timestamp(dates.pop(), timezone)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise build_input_error(node, f"{key} must be {cell_values.EXPECTED_TIME}, not {node!r}") from None
    return time_axis.parse_timestamp(datetime.combine(cell_values.clip_date(time.date()), time.timetz()), timezone)
