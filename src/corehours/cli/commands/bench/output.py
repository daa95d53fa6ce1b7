"""The presentation of benchmark results, screenings, comparisons and job output."""

import sys
from pathlib import Path

import click
lazy import polars as pl

import corehours
from corehours.cli.table_command import Table, TableResult
from corehours.errors import format_count, log_note
lazy from corehours import charts
lazy from corehours.analysis.benchmarks.comparison import BAD_VERDICTS
lazy from corehours.bench.results import verdicts
lazy from corehours.bench.run_handle import Run
lazy from corehours.common.escaping import escape_control_characters
lazy from corehours.common.units import format_number
lazy from corehours.journal.plan import DETAIL_COLUMNS, RESERVED_COLUMNS
lazy from corehours.output.terminal_table import MAX_ROWS

_MAX_HISTORY_VALUES = 6


def build_run_result(cases: Table, run: Run) -> TableResult:
    metrics = run.engine.state.header.plan.metrics
    units = {name: metric.unit for name, metric in metrics.items() if metric.unit}
    return build_case_result(cases, run.directory)._replace(units=units)


def build_case_result(cases: Table, run_directory: Path) -> TableResult:
    return TableResult(
        cases,
        build_chart=lambda: corehours.load(run_directory, site="none").plot.scaling(),
        has_failed=verdicts.has_failed_cases(cases),
        user_columns=set(cases.columns) - RESERVED_COLUMNS,
        hidden_columns=DETAIL_COLUMNS,
        is_table_first=True,
    )


def build_replay_result(totals: Table, run: Run) -> TableResult:
    failures = run.results().filter(pl.col("state") != "completed")
    if not failures.is_empty():
        log_note(
            f"{format_count(failures.height, 'job')} did not complete; see `corehours bench results`. "
            f"The first reason: {failures['reason'][0]}"
        )
    return TableResult(totals, has_failed=not failures.is_empty())


def build_screening_result(nodes: Table) -> TableResult:
    return TableResult(
        nodes,
        build_chart=lambda: charts.screening(nodes),
        has_failed=verdicts.has_screening_failed(nodes),
        is_table_first=True,
    )


def build_comparison_result(comparison: Table, *, fail_on_unclear: bool = False) -> TableResult:
    parameter_columns = comparison.columns[: comparison.columns.index("metric")]
    return TableResult(
        comparison,
        build_chart=lambda: charts.comparison(comparison),
        has_failed=verdicts.has_regressions(comparison, include_unclear=fail_on_unclear),
        user_columns=parameter_columns,
        terminal_table=_format_comparison(comparison),
        hidden_columns=_list_redundant_columns(comparison),
        is_table_first=True,
    )


def _format_comparison(comparison: Table) -> Table:
    """Abbreviate the histories, and move regressions to the top if the terminal would truncate the table."""
    if comparison.height > MAX_ROWS:
        comparison = comparison.sort(~pl.col("verdict").is_in(BAD_VERDICTS), maintain_order=True)
    if "history" in comparison:
        comparison = comparison.with_columns(history=pl.Series(map(_format_history, comparison["history"].to_list())))
    return comparison


def _format_history(values: list[float | None]) -> str:
    text = " ".join("-" if value is None else format_number(value) for value in values[-_MAX_HISTORY_VALUES:])
    return f"… {text}" if len(values) > _MAX_HISTORY_VALUES else text


def _list_redundant_columns(comparison: Table) -> list[str]:
    """Return the columns that are empty or constant, or whose content the notes and `reason` already report."""
    empty_columns = [name for name in ("unit", "reason") if comparison[name].count() == 0]
    columns = ["better", "repeats_needed", "runs_needed", "differences", *empty_columns]
    if comparison["benchmark"].n_unique() == 1:
        columns.append("benchmark")
    return columns


def print_job_text(text: str) -> None:
    """Print a job's script or output. On a terminal, escape control characters other than newlines and tabs."""
    if sys.stdout.isatty():
        lines = text.replace("\r\n", "\n").split("\n")
        text = "\n".join("\t".join(map(escape_control_characters, line.split("\t"))) for line in lines)
    click.echo(text.encode(errors="replace"), nl=False)
