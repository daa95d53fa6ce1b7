"""The commands that analyze performance counters."""

from typing import Any

import click

from corehours.cli.options import convert_empty_to_none
from corehours.cli.table_command import TableResult, table_command
from corehours.cli.trace_loader import load_selected_jobs
lazy from corehours.output.column_units import get_series_units
lazy from corehours.trace import Trace


@table_command(load=load_selected_jobs, has_plot=True)
@click.option(
    "--metric", required=True, metavar="NAME", help="Counter to show, such as flops or cpu_time; `info` lists them."
)
@click.option("--bins", metavar="END,END,...", help="Sum in bins that end at these times from the start of the run.")
@click.option("--every", metavar="DURATION", help="Sum in bins of this width, such as 10s.")
@click.option("--nbins", type=int, metavar="N", help="Sum in N bins of equal width.")
@click.option(
    "--spread",
    type=click.Choice(["overlap", "kronos"]),
    default="overlap",
    help="Divide a frame among bins in proportion to its overlap (the default), or as Kronos does.",
)
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMNS",
    callback=convert_empty_to_none,
    help="Sum by job, rank, node or other job columns.",
)
def series(trace: Trace, **options: Any) -> TableResult:
    """Show a performance counter over time, or by rank.

    \b
    corehours series kronos-run/ --metric kb_write --every 10s
    corehours series solver.measured --metric cpu_time --by rank
    """
    units = get_series_units(options["metric"])
    return TableResult(trace.stream("series", **options), lambda: trace.plot.series(**options), units=units)


@table_command(load=load_selected_jobs, has_plot=True)
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME=REGEX",
    help="Define a class of the jobs whose label matches REGEX. Default: one class for each label.",
)
@click.option("--jobs", is_flag=True, help="List the jobs with their classes instead.")
def classes(trace: Trace, classes: tuple[str, ...], jobs: bool) -> TableResult:
    """Compare Kronos runs by job class and kind of operation.

    \b
    corehours classes before/ after/ --class 'parallel=.*/parallel'
    """
    return TableResult(trace.stream("classes", classes, jobs=jobs), lambda: trace.plot.classes(classes))


COMMANDS = [series, classes]
