"""Validate UncleBench's work packages, and split them into trials.

UncleBench concatenates the values of a package's context fields (its parameters) into a key, and assigns to the package
every row of the result table that has the same key. So a package may hold the values of other repeats or of other
cases, or several rows of its own.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from corehours.common import config_files
from corehours.errors import InputError
from corehours.readers.diagnostics import ParseDiagnostics

type Package = dict[str, Any]
type TableRow = dict[str, str]  # cells by header
type Parameters = tuple[tuple[str, str], ...]

MIXED_REASON = (
    "UncleBench mixed its results with those of another case; "
    "load the run directory, whose ubench_results.dat distinguishes them"
)

_NESTED_KEYS = ("context_fields", "results_bench", "job_nodelist", "corehours")
_NON_PARAMETER_KEYS = r"jube_|job_|id$|results_bench$|context_fields$"


@dataclass
class Trial:
    """One repeat of one case."""

    parameters: dict[str, str]
    cells: TableRow | None  # None if its results cannot be separated from those of another case
    package_id: str | None  # None if it could be any of several packages


def validate_text_mapping(value: Any, description: str) -> None:
    """Raise InputError unless `value` is absent or a mapping of scalars. The message calls it `description`."""
    for key, item in config_files.require_mapping(value, description).items():
        config_files.require_text(item, key)


def add_value_error(diagnostics: ParseDiagnostics, file_name: str, value: object, cause: str) -> None:
    """Add a parse error at the line of the YAML `value`."""
    line = re.search("[0-9]+$", value.location) if isinstance(value, config_files.LocatedText) else None
    diagnostics.add_file_error(file_name, int(line[0]) if line else None, cause, "line")


def validate_packages(file_name: str, packages: dict[str, Any], diagnostics: ParseDiagnostics) -> dict[str, Package]:
    """Return the valid `packages` in the numeric order of their IDs, and report the others."""
    valid_packages = {}
    for package_id in sorted(packages, key=lambda package_id: (len(package_id), package_id)):
        try:
            valid_packages[package_id] = _validate_package(packages[package_id])
        except InputError as error:
            cause = str(error).removeprefix(f"{file_name}, ")
            add_value_error(diagnostics, file_name, package_id, f"run {package_id}: {cause}")
    return valid_packages


def _validate_package(value: Any) -> Package:
    """Return the package without nested values that are not read, or raise InputError."""
    package = config_files.require_mapping(value, "a run")
    for key in ("context_fields", "results_bench"):
        if key not in package:
            raise InputError(f"it has no {key}")
    for name in config_files.require_text_list(package["context_fields"], "context_fields"):
        if not isinstance(package.get(name), str):
            raise InputError(f"it has no value for its context field {name}")
    validate_text_mapping(package.get("corehours"), "corehours")
    _get_result_rows(package)
    return {key: item for key, item in package.items() if isinstance(item, str) or key in _NESTED_KEYS}


def _get_result_rows(package: Package) -> list[TableRow]:
    """Transpose the columns in `results_bench` to rows."""
    if package["results_bench"] == "failed":
        return []
    columns = {
        header: config_files.require_text_list(cells, header)
        for header, cells in config_files.require_mapping(package["results_bench"], "results_bench").items()
    }
    row_count = max(map(len, columns.values()), default=0)
    if any(any(cells) and len(cells) != row_count for cells in columns.values()):
        raise InputError("the lists of its results_bench differ in length")
    return [
        {header: cells[index] for header, cells in columns.items() if index < len(cells)} for index in range(row_count)
    ]


def iter_trials(
    file_name: str, packages: dict[str, Package], table_text: str | None, diagnostics: ParseDiagnostics
) -> Iterator[Trial]:
    """Yield the trials of `packages`. `table_text` is the run's result table, which can separate mixed cases."""
    groups: dict[tuple[Parameters, str], list[str]] = defaultdict(list)
    cases_by_key: dict[tuple[str, str], set[Parameters]] = defaultdict(set)
    for package_id, package in packages.items():
        parameters = tuple(
            (name, package[name]) for name in config_files.require_text_list(package["context_fields"], "")
        )
        results_text = repr(package["results_bench"])
        groups[parameters, results_text].append(package_id)
        cases_by_key[_get_collision_key(parameters), results_text].add(parameters)
    for (parameters, results_text), package_ids in groups.items():
        first_id = package_ids[0]
        rows = _get_result_rows(packages[first_id])
        is_exported = "corehours" in packages[first_id]
        is_mixed = len(rows) > 1 and len(cases_by_key[_get_collision_key(parameters), results_text]) > 1
        if is_mixed and not is_exported:
            rows = list(_iter_table_rows(table_text or "", dict(parameters), rows[0]))
            if not rows:
                add_value_error(diagnostics, file_name, first_id, f"run {first_id}: {MIXED_REASON}")
                yield Trial(dict(parameters), None, first_id)
                continue
        hidden_names = [] if is_exported else _find_hidden_parameters([packages[id] for id in package_ids])
        if hidden_names:
            names = ", ".join(hidden_names[:5])
            diagnostics.add_warning(f"{file_name}: UncleBench merged cases that differ only in {names}")
        yield from _assign_rows(dict(parameters), rows, package_ids, is_exported, are_repeats=not hidden_names)


def _assign_rows(
    parameters: dict[str, str], rows: list[TableRow], package_ids: list[str], is_exported: bool, are_repeats: bool
) -> list[Trial]:
    """Return the trials of packages that have the same `parameters` and the same `rows`."""
    if not rows:
        return [Trial(parameters, {}, package_id) for package_id in package_ids]
    has_row_per_package = len(rows) == len(package_ids)
    if is_exported and has_row_per_package:
        return [Trial(parameters, row, package_id) for row, package_id in zip(rows, package_ids, strict=True)]
    package_id = package_ids[0] if len(package_ids) == 1 else None
    # A single row for several packages is their mean, so it is one trial and not several equal ones.
    if len(rows) == 1 or (has_row_per_package and are_repeats):
        return [Trial(parameters, row, package_id) for row in rows]
    # The rows are not repeats, but separate measurements, such as one per message size.
    return [Trial(parameters | {"table_row": str(number)}, row, package_id) for number, row in enumerate(rows, 1)]


def _find_hidden_parameters(packages: list[Package]) -> list[str]:
    """Return the parameters outside the context fields in which `packages` differ, unless they are repeats."""
    if len({str(package.get("jube_wp_iteration")) for package in packages}) == len(packages):
        return []
    names = (name for name in packages[0] if not re.match(_NON_PARAMETER_KEYS, name))
    return sorted(name for name in names if any(package.get(name) != packages[0][name] for package in packages))


def _get_collision_key(parameters: Parameters) -> str:
    """Return a key that is equal for all cases that UncleBench may confuse, whatever their order of fields."""
    return "".join(sorted("".join(value for _, value in parameters)))


def _iter_table_rows(table_text: str, parameters: dict[str, str], headers: Collection[str]) -> Iterator[TableRow]:
    """Yield the cells under `headers` for each row of the result table that has `parameters`.

    The table is not quoted, so a row with a comma in a value is skipped.
    """
    table_headers, *lines = (line.split(",") for line in table_text.splitlines() or [""])
    if not set(headers) <= set(table_headers):
        return
    for cells in lines:
        row = dict(zip(table_headers, cells, strict=False))
        if len(cells) == len(table_headers) and parameters.items() <= row.items():
            yield {header: row[header] for header in headers}
