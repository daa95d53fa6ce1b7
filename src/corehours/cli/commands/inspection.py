"""The commands that summarize, describe, validate and query the records of any source."""

from typing import Any

import click

from corehours.cli.base_command import BaseCommand, get_input_paths
from corehours.cli.options import OUTPUT_OPTIONS, all_columns_option, capacity_option
from corehours.cli.table_command import Rows, TableResult, table_command
from corehours.cli.trace_loader import TRACE_OPTIONS, load_all_jobs, load_selected_jobs
from corehours.output.target import OutputTarget
lazy from corehours.output.display import Display
lazy from corehours.output.summary_page import write_summary
lazy from corehours.trace import Trace


@click.command(cls=BaseCommand, params=[*TRACE_OPTIONS, *OUTPUT_OPTIONS])
@capacity_option
def summary(capacity: float | None, output_format: str | None, file: str | None, **options: Any) -> None:
    """Summarize job states, usage, utilization and waste.

    \b
    corehours summary sacct.txt --capacity 4096
    corehours summary --since 7d -o week.md
    """
    target = OutputTarget.from_options(output_format, file, get_input_paths())
    trace = load_all_jobs(options)
    write_summary(trace.stream_summary(capacity=capacity), target, Display(trace.timezone, trace.currency))


@table_command(load=load_selected_jobs)
@click.option("--damaged", is_flag=True, help="List the records that could not be parsed instead.")
def info(trace: Trace, damaged: bool) -> Rows:
    """Show the format, time range and contents of each source.

    \b
    corehours info logs/
    """
    return trace.info(damaged=damaged)


@table_command(load=load_all_jobs)
@capacity_option
def validate(trace: Trace, capacity: float | None) -> TableResult:
    """List inconsistent records.

    The exit status is 1 if there are any.

    \b
    corehours validate rp.session.0001
    """
    problems = trace.validate(capacity=capacity)
    return TableResult(problems, has_failed=not problems.is_empty())


@table_command(load=load_selected_jobs)
@click.argument("query")
@all_columns_option
def sql(trace: Trace, query: str, all_columns: bool) -> Rows:
    """Run an SQL query on the sources.

    The tables are jobs, entities, events, placements, holds, capacity, frames, operations and results.

    \b
    corehours sql "SELECT queue, avg(wait) FROM jobs GROUP BY queue" /data/jobs
    """
    return trace.stream("sql", query)  # `all_columns` took effect when the trace was loaded.


COMMANDS = [summary, info, validate, sql]
