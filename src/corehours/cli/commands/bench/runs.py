"""The `bench` commands that inspect and control existing runs."""

from typing import Any

import click

import corehours
from corehours.cli.base_command import INPUT_PATH, SOURCE_PATH, BaseCommand
from corehours.cli.commands.bench.options import detach_option
from corehours.cli.commands.bench.output import build_case_result, build_run_result, print_job_text
from corehours.cli.commands.bench.progress import (
    execute_run,
    format_benchmark_lines,
    format_case_counts,
    show_progress,
    wait_for_result,
)
from corehours.cli.options import SITE_OPTIONS
from corehours.cli.table_command import Table, TableResult, table_command
from corehours.errors import UsageError, log_note
lazy from corehours.bench import frontends, run_index
lazy from corehours.bench.runner import logs

_RUN_ARGUMENT = click.Argument(["run"], type=INPUT_PATH, required=False)
_PLATFORM_OPTION = click.Option(["-p", "--platform"], metavar="NAME", help="With -b: the UncleBench platform.")
_BENCHMARK_OPTION = click.Option(["-b", "--benchmark"], metavar="NAME", help="Select by UncleBench benchmark name.")
_ID_OPTION = click.Option(["-i", "--id"], type=int, metavar="N", help="With -b: the run number. Default: the latest.")
_NAMED_RUN_OPTIONS = (_PLATFORM_OPTION, _BENCHMARK_OPTION, _ID_OPTION)


@table_command(_RUN_ARGUMENT, *_NAMED_RUN_OPTIONS)
def status(**run_selector: Any) -> Table:
    """Show the state of each case of a run.

    \b
    corehours bench status
    """
    run = corehours.bench.find(run_index.select_run_directory(**run_selector))
    cases = run.status()
    for line in format_benchmark_lines(run) or [format_case_counts(run.engine.count_cases())]:
        log_note(line)
    if run.engine.is_stalled:
        log_note(
            "no job is pending or running; unless a command is about to submit the rest, use `corehours bench resume`"
        )
    return cases


@table_command(click.Argument(["run"], type=SOURCE_PATH, required=False), *_NAMED_RUN_OPTIONS, has_plot=True)
@click.option("--as-defined", is_flag=True, help="Show the result table that a JUBE definition specifies.")
@click.option("--table", metavar="NAME", help="Name of the JUBE result table to show. Default: the first.")
def results(as_defined: bool, table: str | None, **run_selector: Any) -> TableResult:
    """Show the results of a run, even if it is unfinished.

    \b
    corehours bench results runs/stream -o results.csv
    """
    directory = run_index.select_run_directory(**run_selector)
    use_defined_table = as_defined or bool(table)
    if foreign_run := frontends.find_foreign_run(directory):
        if use_defined_table:
            defined_table = foreign_run.read_table(table)
            return TableResult(defined_table, user_columns=defined_table.columns)
        return build_case_result(foreign_run.read_results(), directory)._replace(user_columns=(), hidden_columns=())
    run = corehours.bench.find(directory)
    result = build_run_result(run.results(), run)
    if not run.engine.state.is_finished:
        log_note(f"the run has not finished: {format_case_counts(run.engine.count_cases())}")
    if use_defined_table:
        defined_table = run.as_defined(table)
        return result._replace(table=defined_table, user_columns=defined_table.columns, units={}, hidden_columns=())
    return result


@table_command(_RUN_ARGUMENT, has_plot=True)
def wait(run: str | None) -> TableResult:
    """Wait for a run to finish, and show its results.

    \b
    corehours bench wait runs/stream
    """
    return wait_for_result(corehours.bench.find(run), cancel_on_interrupt=False)


@table_command(_RUN_ARGUMENT, has_plot=True)
@click.option("--failed", is_flag=True, help="Also rerun the failed cases.")
@detach_option
def resume(run: str | None, failed: bool, detach: bool) -> TableResult | None:
    """Run the interrupted, cancelled and unstarted cases of a run.

    \b
    corehours bench resume runs/stream --failed
    """
    resumed_run = corehours.bench.find(run)
    resumed_run.engine.reset_tasks(include_failed=failed)
    return execute_run(resumed_run, detach=detach)


@table_command(_RUN_ARGUMENT)
def cancel(run: str | None) -> Table:
    """Cancel the pending and running cases of a run.

    \b
    corehours bench cancel runs/stream
    """
    with show_progress() as progress:
        return corehours.bench.find(run).cancel(progress)


@click.command(cls=BaseCommand, params=[_RUN_ARGUMENT, *_NAMED_RUN_OPTIONS])
@click.option("--case", type=int, metavar="N", help="Show only this case and the builds that it depends on.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new output until the cases finish.")
def log(case: int | None, follow: bool, **run_selector: Any) -> None:
    """Show the output of a run's builds and cases.

    \b
    corehours bench log --case 2 --follow
    """
    directory = run_index.select_run_directory(**run_selector)
    if foreign_run := frontends.find_foreign_run(directory):
        if case is not None:
            raise UsageError(
                f"{directory} was created by {foreign_run.creator}, which does not number its cases; omit --case"
            )
        tail = logs.Tail(directory.resolve())
        for file in foreign_run.iter_output_files():
            for text in tail.iter_new_text(file):
                print_job_text(text)
        return
    for text in corehours.bench.find(directory).log(case, follow=follow):
        print_job_text(text)


@table_command(_PLATFORM_OPTION, _BENCHMARK_OPTION, name="list")
def list_(platform: str | None, benchmark: str | None) -> Table:
    """List your benchmark runs.

    \b
    corehours bench list
    """
    if platform and not benchmark:
        raise UsageError("-p needs -b")
    return corehours.bench.runs(frontends.list_named_runs(platform, benchmark) if benchmark else None)


@table_command(
    click.Argument(["definition_or_run"], type=INPUT_PATH, required=False, metavar="[DEFINITION|RUN]"),
    *SITE_OPTIONS,
    _BENCHMARK_OPTION,
    _ID_OPTION,
)
def params(definition_or_run: str | None, benchmark: str | None, id: int | None, **site: Any) -> Table:
    """List the parameters and settings of a definition or run.

    \b
    corehours bench params examples/stream.yaml
    """
    if id is not None:
        directory = run_index.select_run_directory(definition_or_run, site["platform"], benchmark, id)
        return corehours.bench.params(directory)
    return corehours.bench.params(definition_or_run or benchmark, is_a_definition=not definition_or_run, **site)


COMMANDS = [status, results, wait, resume, cancel, log, list_, params]
