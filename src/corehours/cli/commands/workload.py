"""The command that samples a workload for `bench replay`."""

from typing import Any

import click

from corehours.cli.base_command import OUTPUT_PATH, BaseCommand
from corehours.cli.trace_loader import TRACE_OPTIONS, load_selected_jobs
from corehours.output.target import OutputTarget
lazy from corehours.output.display import Display

_SAMPLING_OPTIONS = (
    click.Option(["--jobs"], default=1000, metavar="N", help="Number of jobs to sample. Default: 1000."),
    click.Option(
        ["--duration"], metavar="SPAN", help="Scale all times so that, without waits, the last job ends after SPAN."
    ),
    click.Option(
        ["--capacity"],
        type=int,
        metavar="N",
        help="Cores of the recorded machine. Default: the source's or the site's.",
    ),
    click.Option(["--target-capacity"], type=int, metavar="N", help="Scale the jobs to a machine with N cores."),
    click.Option(["--seed"], default=0, metavar="N", help="Seed of the random sample. Default: 0."),
)


@click.command(cls=BaseCommand, params=[*_SAMPLING_OPTIONS, *TRACE_OPTIONS])
@click.option(
    "-o", "file", required=True, type=OUTPUT_PATH, metavar="FILE", help="Write the workload to this YAML file."
)
@click.option(
    "--output",
    "output_format",
    type=click.Choice(["table", "csv", "json", "markdown"]),
    help="Format of the comparison with the recorded jobs, on standard output. Default: table.",
)
def workload(file: str, output_format: str | None, **options: Any) -> None:
    """Sample a workload for `bench replay`, and show how close it is.

    \b
    corehours workload sacct.txt -o mix.yaml --jobs 200 --duration 2h --capacity 4096 --target-capacity 512
    """
    OutputTarget.from_options("yaml", file, options["sources"])  # Reject a bad output file before loading.
    trace = load_selected_jobs(options)
    shares = trace.workload(file, **options)
    if file != "-":
        OutputTarget.from_options(output_format, None).write_result(shares, Display(trace.timezone), show_all_rows=True)


COMMANDS = [workload]
