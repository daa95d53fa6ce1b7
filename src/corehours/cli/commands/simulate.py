"""The command `simulate`: what a change of the machine, the load or the requests would do to the waits."""

from typing import Any

import click

from corehours.cli.base_command import INPUT_PATH
from corehours.cli.options import convert_empty_to_none, group_by_option
from corehours.cli.table_command import TableResult, table_command
from corehours.cli.trace_loader import load_all_jobs
from corehours.model.scheduling import POLICIES, PRIORITIES
lazy from corehours.analysis.listing import DETAIL_JOB_COLUMNS
lazy from corehours.analysis.options import require_at_most_one
lazy from corehours.charts.simulation import plot_simulation
lazy from corehours.trace import Trace

# These follow `mean_wait` in the terminal, which may be too narrow for the last columns.
_COMPARISON_COLUMNS = ("mean_wait_change", "change_low", "change_high", "p90_wait", "capacity")


def _build_sweep_option(name: str, metavar: str, help: str) -> click.Option:
    return click.Option([name], multiple=True, metavar=metavar, callback=convert_empty_to_none, help=help)


@table_command(
    _build_sweep_option("--capacity-scale", "X,X", "Scenarios with X times the nodes or cores."),
    _build_sweep_option("--add-nodes", "QUEUE=N,N", "Scenarios with N more nodes in a queue, or fewer if negative."),
    _build_sweep_option("--load-scale", "X,X", "Scenarios with X times the jobs."),
    load=load_all_jobs,
    has_plot=True,
)
@click.option("--right-size", is_flag=True, help="Scenario in which users follow the advice of `waste`.")
@click.option("--accurate-limits", is_flag=True, help="Scenario in which each time limit equals the job's duration.")
@click.option("--scenario", "scenario_file", type=INPUT_PATH, metavar="FILE", help="YAML file of named scenarios.")
@click.option("--target", metavar="BOUND", help="Find the least capacity that meets a bound such as 'p90_wait<=4h'.")
@click.option("--capacity", type=float, metavar="N", help="One pool of N cores. Default: the known nodes and queues.")
@click.option("--policy", type=click.Choice(POLICIES), help="Backfilling. Default: the site file's, or easy.")
@click.option("--priority", type=click.Choice(PRIORITIES), help="Queue order. Default: the site file's, or fifo.")
@click.option(
    "--calibrate/--no-calibrate",
    default=True,
    help="Infer outages, effective capacity and limits from the recorded waits. Default: calibrate.",
)
@group_by_option
@click.option("--per-job", is_flag=True, help="Show each job's wait in the baseline, or in the one scenario.")
@click.option("--schedule", is_flag=True, help="Show that schedule as `jobs` would. With -o, the file is a source.")
@click.option("--parameters", is_flag=True, help="Show the calibrated parameters.")
def simulate(
    trace: Trace, by: tuple[str, ...] | None, per_job: bool, parameters: bool, schedule: bool, **options: Any
) -> TableResult:
    """Simulate the scheduler on recorded jobs, and compare scenarios.

    The rows are the record, the simulated baseline with its error, and each scenario with its change of the mean wait.
    Scenario options combine, and each combination of their values is a row.

    \b
    corehours simulate sacct.txt --capacity 4096 --capacity-scale 1.1,1.2
    corehours simulate --add-nodes gpu=4 --right-size --by queue
    corehours simulate --target 'p90_wait<=4h'
    """
    require_at_most_one(by=by, per_job=per_job, parameters=parameters, schedule=schedule)
    if schedule:
        return TableResult(trace.simulate_schedule(**options).jobs(), hidden_columns=DETAIL_JOB_COLUMNS)
    table = trace.simulate(by, per_job=per_job, parameters=parameters, **options)
    if per_job or parameters:
        return TableResult(table)
    hidden_columns = [name for name in ("capacity", "core_hours") if by or table[name].n_unique() == 1]
    terminal_table = table
    if not table["scenario"].is_in(["recorded", "baseline"]).all():
        hidden_columns += ["median_wait", "mean_bounded_slowdown"]
        leading_columns = [*table.columns[: table.columns.index("median_wait")], *_COMPARISON_COLUMNS]
        terminal_table = table.select(*dict.fromkeys([*leading_columns, *table.columns]))
    return TableResult(
        table, lambda: plot_simulation(table), terminal_table=terminal_table, hidden_columns=hidden_columns
    )


COMMANDS = [simulate]
