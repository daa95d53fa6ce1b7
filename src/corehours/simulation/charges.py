"""The cost and the energy of a schedule."""

from collections.abc import Sequence

import polars as pl

from corehours.errors import format_count, warn
from corehours.model.energy import JOULES_PER_KWH
from corehours.model.expressions import round_total
from corehours.model.intervals import END, LENGTH, START
from corehours.model.selection import Selection
from corehours.model.tables import Tables
from corehours.simulation.conversion import fetch_jobs
from corehours.simulation.experiment import Experiment, Outcome
from corehours.simulation.summary import aggregate_jobs
lazy from corehours.model.energy.idle_power import compute_idle_power
lazy from corehours.simulation.schedule_tables import build_schedule_selection

_AMOUNTS = ("cost", "energy_kwh")
_IS_RESIZED = pl.col("is_resized")


def list_input_columns(tables: Tables) -> list[str]:
    """Return the job columns that `sum_charges` needs besides those of `fetch_jobs`."""
    price_columns = [] if tables.site.prices.is_empty() else ["billing", "cost"]
    return [*price_columns, "energy_kwh"] if tables.energy.is_available else price_columns


def sum_charges(experiment: Experiment, outcome: Outcome, keys: Sequence[str]) -> pl.DataFrame:
    """Return the `cost` and the `energy_kwh` of the selected jobs. A job of unchanged size keeps its energy."""
    jobs, tables = outcome.jobs, experiment.scope.tables
    unknown = pl.lit(None, pl.Float64)
    known_columns = list_input_columns(tables)
    jobs = jobs.with_columns(unknown.alias(name) for name in _AMOUNTS if name not in known_columns)
    jobs = jobs.with_columns(new_cost=unknown, new_energy_kwh="energy_kwh")
    if "cost" in known_columns:
        # The weights from which the scheduler computed `billing` are unknown.
        billing = pl.when(~_IS_RESIZED).then("billing")
        priced_jobs = tables.pricing.add_cost(jobs.lazy().with_columns(billing, end=START + pl.col("duration")))
        jobs = jobs.with_columns(new_cost=priced_jobs.select("cost").collect(engine="in-memory").to_series())
    if "energy_kwh" in known_columns and jobs["is_resized"].any():
        # The work needs its energy anyway, so a smaller job saves only the idle power of what it releases.
        sizes = pl.concat(model.jobs.select("entity", "cores", "nodes", "gpus") for model in experiment.models)
        before, after = (
            _estimate_idle_share(experiment, outcome, rows) for rows in (jobs.update(sizes, "entity"), jobs)
        )
        saving = pl.when(_IS_RESIZED).then(before - after).otherwise(0)
        jobs = jobs.with_columns(new_energy_kwh=(pl.col("energy_kwh") - saving).clip(0))
    return aggregate_jobs(jobs, keys, **{name: _sum_amount(jobs, name) for name in _AMOUNTS})


def _sum_amount(jobs: pl.DataFrame, name: str) -> pl.Expr:
    """Sum over the jobs that have a recorded figure, so that all rows cover the same jobs."""
    if 0 < jobs[name].null_count() < jobs.height and jobs["start"].equals(jobs["recorded_start"]):
        warn(f"`{name}` excludes {format_count(jobs[name].null_count(), 'job')} without a figure; see `usage`")
    amounts = pl.col(f"new_{name}").filter(pl.col(name).is_not_null())
    return pl.when(amounts.null_count() == 0, amounts.len() > 0).then(round_total(amounts.sum()))


def _estimate_idle_share(experiment: Experiment, outcome: Outcome, jobs: pl.DataFrame) -> pl.Series:
    """Return the kWh that each of `jobs` would use without any load."""
    overrides = {"used_cpu_time": pl.lit(0.0), "gpu_efficiency": pl.lit(0.0), "state": pl.lit("completed")}
    schedule = build_schedule_selection(experiment, outcome._replace(jobs=jobs), overrides)
    return fetch_jobs(Selection(schedule.tables), columns=["energy_kwh"]).to_series()


def compute_idle_energy(experiment: Experiment, outcome: Outcome) -> float | None:
    """Return the kWh of the idle nodes of `outcome`, or None unless all nodes have power settings."""
    has_power = experiment.scope.tables.site.capacity["idle_watts"].count() > 0
    if not has_power or any(machine.node_names is None for machine in outcome.machines):
        return None
    joules = 0.0
    tables = build_schedule_selection(experiment, outcome).tables
    clock_shift = (experiment.scope.tables.clock.origin - tables.clock.origin).total_seconds()
    window = [time + clock_shift for time in experiment.window]
    for cluster in tables.energy.clusters:
        first_start, last_end = cluster.jobs.select(START.min().clip(*window), END.max().clip(*window)).row(0)
        steps = compute_idle_power(cluster, None).with_columns(
            pl.col("start", "end").clip(first_start or 0, last_end or 0)
        )
        if steps.select((pl.col("unrated_cores") + pl.col("unrated_gpus")).filter(LENGTH > 0).sum()).item() > 0:
            return None
        joules += steps.select((pl.col("watts") * LENGTH).sum()).item()
    return joules / JOULES_PER_KWH
