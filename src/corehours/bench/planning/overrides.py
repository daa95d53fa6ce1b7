"""The parameter values that the options `set` and `custom` override in a definition."""

import re
from collections.abc import Collection, Iterable, Mapping

from corehours.bench.planning.options import Assignments, RunOptions
from corehours.errors import UsageError, format_unknown_name, log_note

# A list of values (from `set`), or text in the syntax of the definition (from `custom`).
type Override = str | list[str]


class Overrides:
    """The overrides of one or several benchmarks. It tracks which names each benchmark accepts."""

    def __init__(self, options: RunOptions) -> None:
        assignments = _parse_assignments(options.get("set") or ())
        self.values: dict[str, Override] = {**assignments, **(options.get("custom") or {})}
        self._names_by_benchmark: dict[str, set[str]] = {}

    def select_applicable(self, benchmark: str, names: Collection[str]) -> dict[str, Override]:
        """Record that `benchmark` accepts `names`, and return the overrides for those names."""
        self._names_by_benchmark.setdefault(benchmark, set()).update(names)
        return {name: override for name, override in self.values.items() if name in names}

    def require_all_applied(self) -> None:
        """Raise UsageError for an override that applies to no benchmark. Call it after all are compiled."""
        for name in self.values:
            unaffected = [benchmark for benchmark, names in self._names_by_benchmark.items() if name not in names]
            if len(unaffected) == len(self._names_by_benchmark):
                valid_names = {*names for names in self._names_by_benchmark.values()}
                raise UsageError(f"{', '.join(unaffected)}: {format_unknown_name('parameter', name, valid_names)}")
            if unaffected:
                log_note(f"{name} does not apply to {', '.join(unaffected)}")


def _parse_assignments(assignments: Assignments) -> dict[str, list[str]]:
    """Parse strings of the form `NAME=VALUE,VALUE`, or a mapping from each name to a value or a list of values."""
    values_by_name: dict[str, list[str]] = {}
    if isinstance(assignments, Mapping):
        for name, value in assignments.items():
            values = value if isinstance(value, list | tuple | range) else [value]
            values_by_name[name] = list(map(str, values))
        return values_by_name
    for assignment in [assignments] if isinstance(assignments, str) else assignments:
        name, separator, text = assignment.partition("=")
        if not separator or name in values_by_name:
            raise UsageError(f"`set=` takes NAME=VALUE or NAME=VALUE,VALUE, once for each name, not {assignment!r}")
        values_by_name[name] = split_values(text)
    return values_by_name


def split_values(override: Override) -> list[str]:
    r"""Return the values of `override`. Text is split at commas; `\,` is a literal comma."""
    if not isinstance(override, str):
        return override
    return [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", override)]


def log_override(name: str, old_values: Iterable[str], new_values: Iterable[object]) -> None:
    log_note(f"{name}: {', '.join(old_values) or '(not set)'} -> {', '.join(map(str, new_values))}")
