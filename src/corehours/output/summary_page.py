"""Write the several tables of `corehours summary` as one output."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import IO, NamedTuple

import polars as pl

from corehours.model.batches import RowStream
from corehours.output import serializers
from corehours.output.column_units import get_utilization_units
from corehours.output.display import Display
from corehours.output.markdown import write_markdown
from corehours.output.target import OutputTarget
from corehours.output.terminal_table import render_table
lazy from corehours.output import workbook

_TOP_ROWS = 8


class _Section(NamedTuple):
    title: str
    command: str  # The subcommand that prints the complete result.
    columns: list[str]
    max_rows: int | None = None


_SECTIONS = {
    "jobs": _Section(
        "Jobs by state", "jobs", ["state", "jobs", "core_hours", "gpu_hours", "cost", "cpu_efficiency", "median_wait"]
    ),
    "entities": _Section("Entities by state", "entities", ["type", "state", "entities"]),
    "usage": _Section(
        "Usage by user",
        "usage",
        ["user", "jobs", "core_hours", "gpu_hours", "cost", "cpu_efficiency", "failed_core_hours"],
        _TOP_ROWS,
    ),
    "utilization": _Section("Utilization", "utilization", ["activity", "seconds", "share", "share_of_work"]),
    "waste": _Section("Waste", "waste", ["user", "name", "jobs", "cause", "lost_core_hours", "suggestion"], _TOP_ROWS),
    "durations": _Section("Pilot durations", "durations --set pilot", ["name", "count", "mean", "max"], _TOP_ROWS),
}


def write_summary(summary: Mapping[str, RowStream], target: OutputTarget, display: Display) -> None:
    """Write the results of `Trace.summary`: their main rows and columns for people, and all of them as data.

    JSON has a key for each result, and xlsx a sheet. CSV and Parquet stack them, with the key in the column `table`.
    """
    with target.open_stream() as stream:
        if target.is_for_people:
            _write_sections(summary, stream, target, display)
        elif target.output_format == "json":
            for index, (name, result) in enumerate(summary.items()):
                stream.write(f'{"," if index else "{"}"{name}":'.encode())
                serializers.write_json_array(result, stream)
            stream.write(b"}\n")
        elif target.output_format == "xlsx":
            sheets = [workbook.Sheet(_SECTIONS[name].title, result.collect()) for name, result in summary.items()]
            workbook.write_workbook(sheets, stream, display.timezone, display.currency)
        else:
            serializers.SERIALIZERS[target.output_format](_stack_results(summary), stream)


def _stack_results(summary: Mapping[str, RowStream]) -> Iterator[pl.DataFrame]:
    all_columns = pl.concat((result.limit_rows(0).collect() for result in summary.values()), how="diagonal_relaxed")
    for name, result in summary.items():
        for batch in result:
            yield pl.concat([all_columns, batch], how="diagonal_relaxed").select(pl.lit(name).alias("table"), pl.all())


def _write_sections(
    summary: Mapping[str, RowStream], stream: IO[bytes], target: OutputTarget, display: Display
) -> None:
    for index, (name, result) in enumerate(summary.items()):
        section = _SECTIONS[name]
        shown = result.select_columns([column for column in section.columns if column in result.columns])
        rows = (shown.limit_rows(section.max_rows) if section.max_rows else shown).collect()
        display = replace(display, units=get_utilization_units(rows) if name == "utilization" else {})
        separator = "\n" if index else ""
        if target.output_format == "markdown":
            stream.write(f"{separator}## {section.title}\n\n".encode())
            write_markdown(rows, stream, display)
            separator = "\n"  # A line that directly follows a Markdown table would be one of its rows.
        else:
            table = render_table(rows, display, fit_terminal=target.path is None)
            stream.write(f"{separator}== {section.title} ==\n{table}".encode())
            separator = ""
        if omitted_count := result.count_rows() - rows.height:
            stream.write(f"{separator}… {omitted_count:,} more in `corehours {section.command}`\n".encode())
