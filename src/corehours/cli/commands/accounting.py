"""The job accounting commands: who used the cluster, how full it was, and what was wasted."""

import warnings
from typing import Any

import click

from corehours.cli.options import all_columns_option, capacity_option, group_by_option
from corehours.cli.table_command import Chart, TableResult, table_command
from corehours.cli.trace_loader import load_all_jobs, load_selected_jobs
from corehours.errors import CorehoursWarning
lazy from corehours.analysis.listing import DETAIL_JOB_COLUMNS
lazy from corehours.cli import usage_columns
lazy from corehours.output.column_units import get_utilization_units
lazy from corehours.trace import Trace

# The text of a suggestion states these, where they matter.
_WASTE_DETAIL_COLUMNS = ("requested_memory", "requested_walltime")
_period_option = click.option(
    "--every", metavar="PERIOD", help="Group by period: day, week, month, quarter, year, or a duration such as 1h."
)


@table_command(load=load_selected_jobs, has_plot=True)
@all_columns_option
@click.option("--chart", type=click.Choice(["efficiency", "waits"]), help="Chart for --plot. Default: efficiency.")
def jobs(trace: Trace, all_columns: bool, chart: str | None) -> TableResult:
    """List jobs with their CPU, memory and walltime efficiency.

    \b
    corehours jobs --user ada --since 7d --sort=-core_hours
    """

    def build_chart() -> Chart:
        return trace.plot.waits() if chart == "waits" else trace.plot.efficiency()

    hidden_columns = () if all_columns else DETAIL_JOB_COLUMNS
    return TableResult(trace.stream("jobs", all_columns=all_columns), build_chart, hidden_columns=hidden_columns)


@table_command(load=load_selected_jobs, has_plot=True)
@group_by_option
@click.option("--total", is_flag=True, help="Show one total instead of a row for each user.")
@_period_option
@click.option(
    "--compare",
    type=click.Choice(["previous", "year"]),
    help="Add the previous period, or the same period a year before, and the change.",
)
@click.option(
    "--chart",
    type=click.Choice(["core_hours", "gpu_hours", "node_hours", "billing_hours", "cost", "energy_kwh", "emissions_kg"]),
    metavar="COLUMN",
    help="Column for --plot: core_hours (the default), gpu_hours, node_hours, billing_hours, cost, energy_kwh or "
    "emissions_kg.",
)
def usage(trace: Trace, chart: str | None, **options: Any) -> TableResult:
    """Sum hours, cost and energy by user, account, department or period.

    \b
    corehours usage --by account --every month --since 2026-01-01
    corehours usage --by department --period 2026Q4 --compare year
    """
    table = trace.usage(**options)
    parameters = click.get_current_context().params
    usage_columns.explain_null_columns(table, [*(parameters["columns"] or ()), *(parameters["sort"] or ())])
    return TableResult(
        table,
        lambda: trace.plot.usage(**options, column=chart or "core_hours"),
        hidden_columns=usage_columns.list_hidden_columns(table),
    )


@table_command(load=load_all_jobs, has_plot=True)
@click.option("--resource", type=click.Choice(["cpu", "gpu"]), default="cpu", help="Resource to count. Default: cpu.")
@capacity_option
@group_by_option
@click.option("--summary", is_flag=True, help="Show one row of totals: provided, consumed, busy and idle.")
@click.option("--at", metavar="TIME", help="Show the allocation at one time, in the same forms as --since.")
@_period_option
@click.option("--split-idle", is_flag=True, help="Split a pilot's idle time into warm, gaps, drain and never used.")
@click.option(
    "--activities", metavar="SET", help="Definitions of the activities of tasks: task, task-app or a YAML file."
)
@click.option("--chart", type=click.Choice(["time", "shares", "map"]), help="Chart for --plot. Default: time.")
def utilization(trace: Trace, chart: str | None, **options: Any) -> TableResult:
    """Show core or GPU utilization, by activity or over time.

    \b
    corehours utilization sacct.txt --capacity 4096 --every day
    """
    table = trace.utilization(**options)
    units = get_utilization_units(table, options["resource"])
    return TableResult(table, lambda: _build_utilization_chart(trace, chart, **options), units=units)


def _build_utilization_chart(
    trace: Trace, chart: str | None, summary: bool, at: str | None, every: str | None, **options: Any
) -> Chart:
    if chart == "map":
        return trace.plot.map(options["resource"], activities=options["activities"])
    # With --summary or --at, the result has no time axis.
    if chart == "shares" or summary or at:
        return trace.plot.shares(summary=summary, at=at, **options)
    return trace.plot.utilization(every=every, **options)


@table_command(load=load_selected_jobs, has_plot=True)
@group_by_option
@click.option(
    "--threads-per-core", type=int, metavar="N", help="Hardware threads per core, for a source that counts threads."
)
def waste(trace: Trace, **options: Any) -> TableResult:
    """Rank job groups by wasted core hours, and suggest fixes.

    With --by, show totals instead: by cause, or by any job column or attribute.

    \b
    corehours waste --account climate --since 14d
    corehours waste --by department,cause --period 2026Q3
    """
    hidden_columns = () if options["by"] else _WASTE_DETAIL_COLUMNS
    return TableResult(
        trace.stream("waste", **options), lambda: trace.plot.waste(**options), hidden_columns=hidden_columns
    )


@table_command(load=load_all_jobs, has_plot=True)
@group_by_option
@_period_option
@click.option(
    "--chart", type=click.Choice(["energy_kwh", "emissions_kg"]), help="Column for --plot. Default: energy_kwh."
)
def energy(trace: Trace, chart: str | None, **options: Any) -> TableResult:
    """Show the energy and emissions of jobs and of idle nodes.

    The rows add up to the machine's energy. Each is measured by the scheduler or estimated from the site file.

    \b
    corehours energy --by department --every quarter --since 2026-01-01
    """
    return TableResult(trace.energy(**options), lambda: trace.plot.energy(**options, column=chart or "energy_kwh"))


def _load_budget_trace(options: dict[str, Any]) -> Trace:
    # An account with an allocation need not have jobs, and `budget` reports the accounts that have no allocation.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the source has no account", CorehoursWarning)
        return load_all_jobs(options)


@table_command(load=_load_budget_trace, has_plot=True)
@click.option("--at", metavar="TIME", help="Time of the figures, in the same forms as --since. Default: now.")
def budget(trace: Trace, at: str | None) -> TableResult:
    """Show how much of each allocation is used, and when it runs out.

    The allocations are those of the site file, or else Slurm's GrpTRESMins limits. The selection options choose which
    to show; each always counts all its jobs.

    \b
    corehours budget --account climate --plot burn-down.png
    """
    return TableResult(trace.budget(at), lambda: trace.plot.budget(at))


COMMANDS = [jobs, usage, utilization, waste, energy, budget]
