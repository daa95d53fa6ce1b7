"""The `bench` commands that take a definition, and start or prepare a run."""

from pathlib import Path
from typing import Any, cast

import click

import corehours
from corehours.cli.base_command import INPUT_PATH, SOURCE_PATH
from corehours.cli.commands.bench.options import (
    CREATION_OPTIONS,
    MAX_WAIT_OPTION,
    VariadicCommand,
    VariadicOption,
    detach_option,
    parse_percentage,
)
from corehours.cli.commands.bench.output import build_comparison_result, build_screening_result, print_job_text
from corehours.cli.commands.bench.progress import execute_run, format_benchmark_lines, show_progress
from corehours.cli.table_command import Table, TableResult, table_command
from corehours.errors import UsageError, log_note
lazy from corehours.bench.results import verdicts
lazy from corehours.common import config_files

_DEFINITION_PARAMETERS = (
    click.Argument(["definition"], type=INPUT_PATH, required=False),
    VariadicOption(
        ["-b", "--benchmark", "benchmark_names"],
        multiple=True,
        metavar="NAME...",
        help="Name of an installed UncleBench benchmark.",
    ),
)
_RUN_OPTIONS = (
    *CREATION_OPTIONS,
    click.Option(["--jobs"], type=int, metavar="N", help="Maximum number of concurrent cases. Default: 1 if local."),
    click.Option(["--measure"], is_flag=True, help="Record the performance counters of each case over time."),
    MAX_WAIT_OPTION,
)
_set_option = click.option(
    "--set", multiple=True, metavar="NAME=VALUE,...", help="Override the values of a parameter, or a setting."
)


@table_command(*_DEFINITION_PARAMETERS, *_RUN_OPTIONS, cls=VariadicCommand, has_plot=True)
@_set_option
@click.option(
    "-w",
    "nodes",
    cls=VariadicOption,
    multiple=True,
    metavar="SPEC...",
    help="Nodes to run on: counts (2,4), a list (cn[10,13-17]), counts from a list (2,4,cn[200-205]), "
    "or all idle nodes in slices (all4).",
)
@click.option("--pack", is_flag=True, help="Run the cases sequentially in one job, or in --jobs jobs.")
@detach_option
@click.option("--foreground", is_flag=True, expose_value=False, help="Wait for the run to finish (the default).")
@click.option("--dry-run", is_flag=True, help="Show the job scripts and their maximum cost, and submit nothing.")
@click.option("--evaluate", is_flag=True, help="With --dry-run: also run JUBE scripts that may have side effects.")
@click.option(
    "-c",
    "--custom-params",
    "custom",
    cls=VariadicOption,
    multiple=True,
    metavar="NAME:TEXT...",
    help="Replace the text of a parameter, in the syntax of the definition.",
)
@click.option("-f", "--file-params", metavar="FILE", help="Read the values for -c from a YAML file.")
@click.option("-e", "--execute", "execute_only", is_flag=True, help="JUBE only: start at the step named execute.")
@click.option("--tag", "tags", cls=VariadicOption, multiple=True, metavar="TAG...", help="JUBE only: set a tag.")
@click.option("--include-path", multiple=True, metavar="DIR", help="JUBE only: search DIR for included files.")
def run(
    definition: str | None,
    benchmark_names: tuple[str, ...],
    *,
    detach: bool,
    dry_run: bool,
    evaluate: bool,
    **options: Any,
) -> TableResult | Table | None:
    """Run a benchmark, and show a row for each case and repeat.

    DEFINITION is a corehours, JUBE or UncleBench definition file.

    \b
    corehours bench run examples/stream.yaml --set threads=1,2
    corehours bench run hpl.yaml --platform orion -w all4 --detach
    corehours bench run -p orion -b hpl -w 2 4 -c comp_v:0,1
    """
    definitions = _list_definitions(definition, benchmark_names)
    options["custom"] = _read_parameter_file(options.pop("file_params")) | _parse_custom_parameters(options["custom"])
    if evaluate and not dry_run:
        raise UsageError("--evaluate requires --dry-run")
    if not dry_run:
        return execute_run(corehours.bench.start(definitions, **options), detach=detach)
    job_arrays = corehours.bench.dry_run(definitions, evaluate=evaluate, **options)
    command_options = click.get_current_context().params
    if command_options["output_format"] or command_options["file"]:
        return job_arrays
    _print_job_scripts(job_arrays)
    return None


def _list_definitions(definition_file: str | None, benchmark_names: tuple[str, ...]) -> list[str | Path]:
    if definition_file:
        return [Path(definition_file), *benchmark_names]
    if not benchmark_names:
        raise UsageError("specify a definition file, or the name of an installed benchmark with -b")
    return [*benchmark_names]


def _read_parameter_file(file: str | None) -> dict[str, str]:
    if not file:
        return {}
    parameters = config_files.require_mapping(config_files.read_yaml(Path(file)), "a file of parameters")
    return {name: ",".join(config_files.require_text_list(values, name)) for name, values in parameters.items()}


def _parse_custom_parameters(assignments: tuple[str, ...]) -> dict[str, str]:
    for assignment in assignments:
        if ":" not in assignment:
            raise UsageError(f"-c takes NAME:VALUE, not {assignment!r}")
    return dict(assignment.split(":", 1) for assignment in assignments)


def _print_job_scripts(job_arrays: Table) -> None:
    for script, tasks in job_arrays.select("script", "tasks").rows():
        print_job_text(f"{script}\n# Its tasks:\n{tasks}\n")
    print_job_text(job_arrays["steps"][0])


@table_command(click.Argument(["definition"], type=INPUT_PATH), *_RUN_OPTIONS, has_plot=True)
@_set_option
@click.option("--slice", default=1, metavar="N", help="Number of nodes per job. Default: 1.")
@click.option("--nodes", metavar="LIST", help="Nodes to test. Default: the whole partition.")
@click.option(
    "--threshold",
    default="5%",
    callback=parse_percentage,
    metavar="PERCENT",
    help="A node is slow if it is worse than the median by more than this. Default: 5%.",
)
def screen(definition: str, **options: Any) -> TableResult:
    """Run a benchmark on every node to find slow or failing ones.

    \b
    corehours bench screen examples/stream.yaml --slice 2
    """
    with show_progress() as progress:
        return build_screening_result(corehours.bench.screen(definition, progress=progress, **options))


@table_command(click.Argument(["definition"], type=INPUT_PATH, metavar="FILE"), *_RUN_OPTIONS, has_plot=True)
@click.option("-f", is_flag=True, expose_value=False, help="Ignored. It may precede FILE, as in UncleBench.")
@click.option(
    "-r",
    "--reference",
    type=SOURCE_PATH,
    metavar="RUN|REVISION",
    help="Compare the results with this reference, and show the comparison.",
)
@click.option("--pack", is_flag=True, help="Run cases that request the same resources sequentially in one job.")
@detach_option
def campaign(definition: str, reference: str | None, detach: bool, **options: Any) -> TableResult | None:
    """Run several benchmarks, with one pass or fail verdict.

    \b
    corehours bench campaign examples/campaign.yaml --reference runs/before
    """
    campaign_run, default_reference = corehours.bench.start_campaign(definition, **options)
    result = execute_run(campaign_run, detach=detach)
    if result is None:
        return None
    for line in format_benchmark_lines(campaign_run):
        log_note(line)
    cases = cast("Table", result.table)
    verdict = verdicts.evaluate_campaign(campaign_run.directory, cases, reference or default_reference)
    if verdict.comparison is not None:
        result = build_comparison_result(verdict.comparison)
    log_note(f"the campaign has {'FAILED' if verdict.has_failed else 'passed'}")
    return result._replace(has_failed=verdict.has_failed)


@table_command(*_DEFINITION_PARAMETERS, cls=VariadicCommand)
def fetch(definition: str | None, benchmark_names: tuple[str, ...]) -> Table:
    """Download or copy the source files of a benchmark.

    \b
    corehours bench fetch -b hpl
    """
    return corehours.bench.fetch(_list_definitions(definition, benchmark_names))


COMMANDS = [run, screen, campaign, fetch]
