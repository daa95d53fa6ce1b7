"""A section for each benchmark: its results, and how later runs compare with the reference."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from corehours import charts
from corehours.analysis.benchmarks.directions import resolve_directions
from corehours.analysis.sql import get_table
from corehours.model.selection import Selection
from corehours.report.notes import BenchmarkContext, BenchmarkSession, Notes
from corehours.report.section import Section, format_percentage
lazy from corehours.analysis.benchmarks.comparison import ComparisonOptions, compare_results

_VERDICT_ORDER = ("worse", "missing", "better", "same", "unclear")
_HIDDEN_COMPARISON_COLUMNS = ("benchmark", "history", "better", "repeats_needed", "runs_needed")
_NUMBER_PATTERN = r"[-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?"
_VALUE = pl.col("value")
_HAS_FAILED = pl.col("state") != "completed"

# The results of each run by its label, in chronological order or in the order of the notes' sessions.
type _Runs = dict[str, pl.DataFrame]


def build_benchmark_sections(selection: Selection, notes: Notes, *, anonymize: bool) -> Iterator[Section]:
    timezone = selection.tables.timezone
    results = get_table(selection, "results").drop_nulls("case")
    results = resolve_directions(results.sort("submit_time", nulls_last=True, maintain_order=True))
    for number, rows in enumerate(results.partition_by("name"), 1):
        benchmark = str(rows["name"][0])
        context = notes.parse_context(benchmark)
        comments = notes.format_session_comments(benchmark)
        if anonymize:  # Only now, because the notes refer to the real name.
            benchmark = f"benchmark{number}"
            rows = rows.with_columns(name=pl.lit(benchmark), parameters=_anonymize_parameters(rows["parameters"]))
        if context.metrics:
            rows = rows.filter(pl.col("metric").is_in(context.metrics))
        runs = _split_by_session(rows, notes.sessions, timezone) if notes.sessions else _split_by_run(rows)
        if not runs:
            continue
        section = Section("benchmarks", f"Benchmark {benchmark}")
        for comment in comments:
            section.add_text(comment)
        if len(runs) > 1:
            comparison = _compare_runs(runs, context, has_sessions=bool(notes.sessions))
            section.findings.append(_describe_comparison(benchmark, comparison))
            section.add_text(context.comment)
            _add_comparison(section, comparison)
        section.findings.append(_describe_failures(benchmark, runs))
        _add_results(section, runs)
        yield section


def _anonymize_parameters(json_objects: pl.Series) -> pl.Series:
    """Replace each parameter value that is not a number, and so may be a path or a name, by a pseudonym."""
    pseudonyms: dict[str, str] = {}

    def anonymize_value(value: object) -> object:
        if value is None or isinstance(value, int | float) or re.fullmatch(_NUMBER_PATTERN, str(value)):
            return value
        return pseudonyms.setdefault(str(value), f"value{len(pseudonyms) + 1}")

    replacements = {
        text: json.dumps({name: anonymize_value(value) for name, value in json.loads(text).items()})
        for text in json_objects.drop_nulls().unique(maintain_order=True)
    }
    return json_objects.replace(replacements)


def _split_by_run(rows: pl.DataFrame) -> _Runs:
    """Label the runs by the name of their source, or else of its directory, or else by number: whichever is unique."""
    runs = rows.partition_by("run")
    paths = [Path(run["source"][0]) for run in runs]
    for labels in ([path.name for path in paths], [path.parent.name for path in paths]):
        if len(set(labels)) == len(runs):
            return dict(zip(labels, runs, strict=True))
    return {f"run {number}": run for number, run in enumerate(runs, 1)}


def _split_by_session(rows: pl.DataFrame, sessions: list[BenchmarkSession], timezone: str) -> _Runs:
    """Treat the results of each session as one run. A session without results is omitted."""
    timestamp = pl.coalesce("submit_time", "start_time")
    runs = {}
    for session in sessions:
        sources = [source for source in rows["source"].unique() if session.contains_source(source)]
        session_rows = rows.filter(pl.col("source").is_in(sources), session.contains_timestamp(timestamp, timezone))
        if not session_rows.is_empty():
            runs[session.name] = session_rows
    return runs


def _compare_runs(runs: _Runs, context: BenchmarkContext, *, has_sessions: bool) -> pl.DataFrame:
    """Compare each later session with the first, as UncleBench does.

    Without sessions, compare the last run with all earlier ones, which together measure the drift between runs.
    """
    labels = list(runs)
    reference_count = 1 if has_sessions else len(labels) - 1
    reference = pl.concat(runs[label] for label in labels[:reference_count])
    options = ComparisonOptions(context=context.parameters)
    if context.threshold:
        options = replace(options, threshold=context.threshold)
    return compare_results([reference], {label: runs[label] for label in labels[reference_count:]}, options)


def _add_comparison(section: Section, comparison: pl.DataFrame) -> None:
    section.add_chart(lambda: charts.comparison(comparison))
    parameter_columns = comparison.columns[: comparison.columns.index("metric")]
    section.add_table("Comparison", comparison.drop(_HIDDEN_COMPARISON_COLUMNS, strict=False), parameter_columns)


def _add_results(section: Section, runs: _Runs) -> None:
    results = pl.concat(rows.with_columns(run=pl.lit(label)) for label, rows in runs.items())
    section.add_chart(lambda: charts.scaling(results, are_runs_named=True))
    # An empty column is not displayed.
    section.add_table("Results", _summarize_repeats(results if len(runs) > 1 else results.with_columns(run=None)))


def _summarize_repeats(results: pl.DataFrame) -> pl.DataFrame:
    summary = results.group_by("run", "parameters", "metric", "unit", maintain_order=True).agg(
        _VALUE.mean(),
        lowest=_VALUE.min(),
        highest=_VALUE.max(),
        repeats=pl.len(),
        failed=_HAS_FAILED.sum(),
        reason=pl.col("reason").drop_nulls().first(),
    )
    return summary.with_columns(parameters=pl.Series(map(_format_parameters, summary["parameters"]), dtype=pl.String))


def _format_parameters(json_object: str | None) -> str | None:
    return ", ".join(f"{name}={value}" for name, value in json.loads(json_object or "{}").items()) or None


def _describe_failures(benchmark: str, runs: _Runs) -> str:
    *earlier_runs, last_run = runs.values()
    repeats = last_run.group_by("run", "case", "repeat").agg(pl.first("state"))
    prefix = f"In the last run of {benchmark}" if earlier_runs else f"In the run of {benchmark}"
    if failure_count := repeats.filter(_HAS_FAILED).height:
        return f"{prefix}, {failure_count:,} of {repeats.height:,} cases failed, counting each repeat."
    return f"{prefix}, {repeats.height:,} of {repeats.height:,} cases completed, counting each repeat."


def _describe_comparison(benchmark: str, comparison: pl.DataFrame) -> str:
    counts = dict(comparison["verdict"].value_counts().iter_rows())
    verdicts = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in _VERDICT_ORDER if verdict in counts)
    finding = f"{benchmark}, compared with the reference: {verdicts}."
    regressions = comparison.filter(verdict="worse")
    if not regressions.is_empty():
        metric, change = regressions.top_k(1, by=pl.col("change").abs()).select("metric", "change").row(0)
        direction = "up" if change > 0 else "down"
        finding += f" The largest regression is {metric}, {direction} by {format_percentage(abs(change))}."
    return finding
