"""The commands that analyze the events of jobs, pilots and tasks."""

from collections.abc import Callable
from typing import Any

import click

from corehours.cli.options import group_by_option
from corehours.cli.table_command import Rows, TableResult, table_command
from corehours.cli.trace_loader import load_selected_jobs
lazy from corehours.trace import Trace

_POINT_SYNTAX = "an event name, state:NAME or EVENT:MESSAGE, or several separated by commas"


def _build_range_options(default_start: str | None = None, default_end: str | None = None) -> Callable[[Any], Any]:
    """Return a decorator that adds --from and --to."""
    settings: dict[str, Any] = {"metavar": "POINT", "show_default": True}
    add_start = click.option(
        "--from", "start", default=default_start, help=f"Start event: {_POINT_SYNTAX}.", **settings
    )
    add_end = click.option("--to", "end", default=default_end, help="End event, in the same forms.", **settings)
    return lambda function: add_start(add_end(function))


@table_command(load=load_selected_jobs, has_plot=True)
def entities(trace: Trace) -> TableResult:
    """List jobs, pilots, tasks and other entities.

    \b
    corehours entities sacct.txt --state running
    """
    return TableResult(trace.stream("entities"), lambda: trace.plot.states(), has_trace_offsets=True)


@table_command(load=load_selected_jobs)
@click.option("--name", "points", multiple=True, metavar="POINTS", help=f"Events to list: {_POINT_SYNTAX}.")
def events(trace: Trace, points: tuple[str, ...]) -> Rows:
    """List events in chronological order.

    \b
    corehours events sacct.txt --name state:failed
    """
    return trace.stream("events", list(points))


@table_command(load=load_selected_jobs, has_plot=True)
@_build_range_options()
@click.option("--set", metavar="SET", help="Measure a set of named durations: pilot, task or a YAML file.")
@click.option("--union", is_flag=True, help="Show one total, in which overlapping intervals count once.")
@click.option("--stats", is_flag=True, help="Show statistics, and how many entities lack each duration.")
@group_by_option
def durations(trace: Trace, start: str | None, end: str | None, set: str | None, **options: Any) -> TableResult:
    """Measure the time between two events of each job or task.

    \b
    corehours durations sacct.txt --from submit --to start
    corehours durations rp.session.0001 --set task --stats
    """
    table = trace.stream("durations", start, end, set=set, **options)
    return TableResult(table, lambda: trace.plot.durations(start, end, set=set), has_trace_offsets=True)


@table_command(load=load_selected_jobs, has_plot=True)
@_build_range_options("start", "end")
@click.option(
    "--count", default="entities", metavar="WHAT", help="Count entities (the default), or their cores, gpus or nodes."
)
@click.option("--peak", is_flag=True, help="Show only the highest count.")
@click.option("--every", metavar="DURATION", help="Sampling interval, such as 10m.")
def concurrency(trace: Trace, start: str, end: str, count: str, **options: Any) -> TableResult:
    """Count concurrent jobs or tasks over time.

    \b
    corehours concurrency sacct.txt --from submit --to start --peak
    corehours concurrency kronos-run/ --count nodes
    """
    table = trace.stream("concurrency", start, end, count=count, **options)
    return TableResult(table, lambda: trace.plot.concurrency(start, end, count=count), has_trace_offsets=True)


@table_command(load=load_selected_jobs, has_plot=True)
@click.option("--name", "point", required=True, metavar="POINT", help=f"Event to count: {_POINT_SYNTAX}.")
@click.option("--every", required=True, metavar="DURATION", help="Bin width, such as 1h.")
def rate(trace: Trace, point: str, every: str) -> TableResult:
    """Show the rate of an event over time, in events per second.

    \b
    corehours rate sacct.txt --name submit --every 1h
    """
    table = trace.rate(point, every)
    return TableResult(table, lambda: trace.plot.rate(point, every), units={"rate": "events/s"}, has_trace_offsets=True)


COMMANDS = [entities, events, durations, concurrency, rate]
