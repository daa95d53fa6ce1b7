"""Assemble a result table that a JUBE definition declares, from the rows in the run journal."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import polars as pl

from corehours.bench.planning import quantities
from corehours.errors import UsageError, log_note, require_known
from corehours.journal.plan import Plan
from corehours.journal.result_tables import Row, Table
from corehours.journal.state import RunState


def build_defined_table(state: RunState, name: str | None) -> pl.DataFrame:
    """Return the table `name`, by default the first, with every cell as text.

    In a run of several benchmarks, `name` is `BENCHMARK/TABLE`, or `BENCHMARK` for its first table.
    """
    plan = state.header.plan
    # Each step has its own version of a table, with the units and types of only its own parameters and patterns.
    versions_by_name: dict[str, list[Table]] = defaultdict(list)
    for step_name, step in plan.steps.items():
        for table in step.report.tables if step.report else ():
            versions_by_name[_get_qualified_name(plan, step_name, table.name)].append(table)
    if not versions_by_name:
        raise UsageError(f"{plan.name} defines no result table for any step that runs")
    name = _select_table(name, list(versions_by_name))
    versions = versions_by_name[name]

    rows = [
        row
        for task_index, result in sorted(state.results.items())
        for row in result.rows
        if _get_qualified_name(plan, state.tasks[task_index].step, row.table) == name
    ]
    # The longest version of a title is the one with a unit.
    column_versions = zip(*(version.columns for version in versions), strict=True)
    titles = [max((column.title for column in columns), key=len) for columns in column_versions]
    lines: list[Sequence[str | None]] = [titles, *(row.cells for row in _sort_rows(rows, versions))]
    return build_frame(list(zip(*lines, strict=True)) if versions[0].transpose else lines)


def build_frame(lines: Sequence[Sequence[str | None]]) -> pl.DataFrame:
    """Return a frame of text whose column names are the first of `lines`. A repeated name gets a suffix."""
    titles, *rows = lines
    title_counts = Counter[str | None]()
    column_names = []
    for title in titles:
        title_counts[title] += 1
        suffix = f" ({title_counts[title]})" if title_counts[title] > 1 else ""
        column_names.append((title or "") + suffix)
    return pl.DataFrame(rows, dict.fromkeys(column_names, pl.String), orient="row")


def _get_qualified_name(plan: Plan, step_name: str, table_name: str) -> str:
    benchmark = plan.steps[step_name].benchmark
    return f"{benchmark}/{table_name}" if benchmark else table_name


def _select_table(requested_name: str | None, names: list[str]) -> str:
    if requested_name is None:
        if len(names) > 1:
            log_note(f"showing the table {names[0]}; `table=` selects one of {', '.join(names)}")
        return names[0]
    prefix = f"{requested_name}/".lower()
    name = next((name for name in names if f"{name}/".lower().startswith(prefix)), requested_name)
    require_known("table", [name], names)
    return name


def _sort_rows(rows: list[Row], versions: list[Table]) -> list[Row]:
    """Sort by the table's `sort` keys, with missing values last, and then by analyser."""
    table = versions[0]
    numeric_flags = [any(version.sort[key] for version in versions) for key in table.sort]

    def build_sort_key(row: Row) -> list[object]:
        keys = zip(row.sort_keys, numeric_flags, strict=True)
        values = (quantities.parse_number(text or "") if is_numeric else text for text, is_numeric in keys)
        return [*((value is None, value) for value in values), table.analysers.index(row.analyser)]

    return sorted(rows, key=build_sort_key)
