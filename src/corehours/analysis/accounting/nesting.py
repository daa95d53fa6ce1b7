"""Count each core once, although a task runs inside a pilot and a pilot inside a batch job.

The inner allocation is subtracted from the outer one by adding a correction: a hold with a negative amount.
"""

import polars as pl

from corehours.model.intervals import END, LENGTH, START
from corehours.model.sessions.pilots import IDLE
from corehours.model.tables import Tables

_HOST_JOB_ACTIVITY = "batch_job"  # what a batch job held outside its pilot
_HOLD_COLUMNS = ("entity", "role", "activity", "node_list", "amount", "duration", "start", "end")
_AMOUNT = pl.col("amount")
_CLIP_TO_BOUNDS = pl.col("start", "end").clip("lower_bound", "upper_bound")


def subtract_nested_holds(tables: Tables, resource: str, holds: pl.LazyFrame, *, split_idle: bool) -> pl.LazyFrame:
    """Return `holds` with their corrections. The holds of a batch job that hosts a pilot become overhead.

    `split_idle` adds holds with the role `idle`, which classify the time in which a pilot's cores ran no task.
    """
    pilots, has_resource = tables.pilots, pl.col("resource") == resource
    allocations = pilots.task_allocations.filter(has_resource)
    job_corrections = _subtract_pilots_from_jobs(tables, pilots.capacity.filter(has_resource), holds)
    hosts_pilot = pl.col("entity").is_in(job_corrections["entity"].implode())
    host_labels = {"role": pl.lit("overhead"), "activity": pl.lit(_HOST_JOB_ACTIVITY)}
    holds = holds.with_columns(
        pl.when(hosts_pilot).then(label).otherwise(column).alias(column) for column, label in host_labels.items()
    )
    additions = [job_corrections.with_columns(**host_labels), _subtract_tasks_from_phases(pilots.phases, allocations)]
    if split_idle:
        additions.append(_classify_idle_time(pilots.phases, allocations))
    added_holds = (rows.lazy().with_columns(duration=LENGTH) for rows in additions)
    return pl.concat(rows.select(_HOLD_COLUMNS) for rows in (holds, *added_holds))


def is_host_job(tables: Tables) -> pl.Expr:
    """Match the rows of `subtract_nested_holds` that belong to a batch job that hosts a pilot."""
    return tables.is_job & pl.col("activity").eq_missing(_HOST_JOB_ACTIVITY)


def is_outside_pilots(tables: Tables) -> pl.Expr:
    """Match the rows of `subtract_nested_holds` that belong to any other batch job."""
    return tables.is_job & ~is_host_job(tables)


def _subtract_pilots_from_jobs(tables: Tables, pilot_capacity: pl.DataFrame, holds: pl.LazyFrame) -> pl.DataFrame:
    """Return the corrections that remove each pilot's capacity from its batch job.

    A pilot counts whole nodes, so it can appear larger than its job. It is then scaled down to the job's amount.
    """
    host_jobs = tables.session_entities.drop_nulls("job").select("entity", "job")
    job_holds = holds.filter(tables.is_job).select(
        job="entity", job_amount="amount", lower_bound="start", upper_bound="end"
    )
    rows = pilot_capacity.drop_nulls("amount").lazy().join(host_jobs, "entity").join(job_holds.drop_nulls(), "job")
    scale = (pl.col("job_amount") / _AMOUNT.sum().over("entity")).fill_nan(0).clip(upper_bound=1)
    return rows.select(_CLIP_TO_BOUNDS, entity="job", node_list="node", amount=-(_AMOUNT * scale)).collect()


def _subtract_tasks_from_phases(phases: pl.DataFrame, allocations: pl.DataFrame) -> pl.DataFrame:
    """Return the corrections for tasks that hold cores during a pilot's overhead phases, such as its shutdown."""
    overhead_phases = phases.filter(pl.col("activity") != IDLE).select(
        "role", "activity", host="entity", lower_bound="start", upper_bound="end"
    )
    overlaps = allocations.join(overhead_phases, "host").with_columns(_CLIP_TO_BOUNDS).filter(START < END)
    return overlaps.with_columns(entity="host", node_list="node", amount=-_AMOUNT).drop_nulls("amount")


def _classify_idle_time(phases: pl.DataFrame, allocations: pl.DataFrame) -> pl.DataFrame:
    """Return holds for each core's idle time: `warm` before its first task, `gaps` between tasks, `drain` after."""
    idle_phases = phases.filter(pl.col("activity") == IDLE).select(
        host="entity", lower_bound="start", upper_bound="end"
    )
    allocations = allocations.drop_nulls(["slots", "start"]).join(idle_phases, "host").with_columns(_CLIP_TO_BOUNDS)
    cores = (
        allocations.explode("slots")
        .group_by("host", "node", "slots", "lower_bound", "upper_bound")
        .agg(first_start=START.min(), last_end=END.max())
    )
    bounds_by_activity = {
        "warm": ("lower_bound", "first_start"),
        "gaps": ("first_start", "last_end"),
        "drain": ("last_end", "upper_bound"),
    }
    idle_holds = [
        cores.group_by("host", "node", start=start, end=end)
        .agg(amount=pl.len().cast(pl.Float64))
        .with_columns(activity=pl.lit(activity))
        for activity, (start, end) in bounds_by_activity.items()
    ]
    # So far `gaps` includes the tasks themselves.
    idle_holds.append(allocations.select("host", "node", "start", "end", -_AMOUNT, activity=pl.lit("gaps")))
    return pl.concat(idle_holds).with_columns(entity="host", node_list="node", role=pl.lit("idle"))
