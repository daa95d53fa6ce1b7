"""The command that explains one job."""

import warnings
from typing import Any

import click

from corehours.cli.base_command import BaseCommand, get_input_paths
from corehours.cli.options import OUTPUT_OPTIONS, SELECTION_OPTIONS, SOURCE_OPTIONS
from corehours.cli.trace_loader import load_selected_jobs
from corehours.errors import CorehoursWarning
from corehours.output.target import OutputTarget
lazy from corehours.model.jobs.output_names import parse_job_argument
lazy from corehours.output.display import Display
lazy from corehours.output.explanation_page import render_explanation

# These tell apart the jobs that have the same id.
_FILTERS = [option for option in SELECTION_OPTIONS if option.name in ("user", "where", "since", "until")]


@click.command(cls=BaseCommand, params=[click.Argument(["job"]), *SOURCE_OPTIONS, *_FILTERS, *OUTPUT_OPTIONS])
@click.option(
    "--threads-per-core", type=int, metavar="N", help="Hardware threads per core, for a source that counts threads."
)
def explain(
    job: str, threads_per_core: int | None, output_format: str | None, file: str | None, **options: Any
) -> None:
    """Explain one job: its outcome, wait, efficiency and cost.

    JOB is the id of a job or an array, or the name of its output file. The page ends with the directives for next time.

    \b
    corehours explain 4817260
    corehours explain slurm-4817260_3.out sacct.txt --output json
    """
    target = OutputTarget.from_options(output_format, file, get_input_paths())
    cluster = options["cluster"]
    # A scheduler is queried for this job alone.
    query = {} if options["sources"] else {"job": parse_job_argument(job)[0]}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the (source has no job|scheduler knows of no such jobs)", CorehoursWarning)
        trace = load_selected_jobs({str(option.name): None for option in SELECTION_OPTIONS} | options | query)
    findings = trace.explain(job, cluster=cluster, threads_per_core=threads_per_core)
    if target.output_format != "table":
        target.write_result(findings, Display(trace.timezone))
        return
    with target.open_stream() as stream:
        stream.write(render_explanation(findings).encode())


COMMANDS = [explain]
