"""The command that converts sources to the formats of other tools."""

from typing import Any

import click

from corehours.cli.base_command import OUTPUT_PATH, BaseCommand
from corehours.cli.trace_loader import TRACE_OPTIONS, load_selected_jobs
from corehours.export import writers
from corehours.output.target import OutputTarget


@click.command(cls=BaseCommand, params=[*TRACE_OPTIONS])
@click.option(
    "--to",
    required=True,
    type=click.Choice(writers.FORMATS),
    help="Export format: the Standard Workload Format, a Kronos workload, a Perfetto trace, or UncleBench results.",
)
@click.option(
    "-o",
    "file",
    default="-",
    type=OUTPUT_PATH,
    metavar="FILE",
    help="Output file, or a directory for ubench. Default: standard output.",
)
def export(to: str, file: str, **options: Any) -> None:
    """Export jobs or benchmark results for another tool.

    \b
    corehours export sacct.txt --to swf -o workload.swf
    """
    if to in writers.STREAM_WRITERS:
        OutputTarget.from_options(to, file, options["sources"])  # Reject a bad output file before loading.
    load_selected_jobs(options).export(file, to=to)


COMMANDS = [export]
