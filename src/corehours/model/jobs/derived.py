"""Derive entities, events and holds from jobs, so that analyses treat a job like any other entity."""

import polars as pl

from corehours.model.expressions import divide_or_null
from corehours.model.time_axis import Clock

# Each resource, and the column of jobs and entities that holds its amount.
RESOURCE_COLUMNS = {"cpu": "cores", "gpu": "gpus"}
# Each event of a job, and the state that it leads to. The event's timestamp is in the column `NAME_time`.
JOB_EVENTS = {"submit": pl.lit("pending"), "start": pl.lit("running"), "end": pl.col("state")}

_DURATION = pl.col("duration")
_WAIT = (pl.col("start_time") - pl.col("submit_time")).dt.total_microseconds() / 1e6
_QUEUE_WAIT = (pl.col("start_time") - pl.col("eligible_time")).dt.total_microseconds() / 1e6
_CORE_SECONDS = pl.col("cores") * _DURATION
# A job that never started is known to have used nothing.
USED_CORE_SECONDS = pl.when(pl.col("started").not_()).then(0).otherwise(_CORE_SECONDS)
# The class with index i has the jobs with more than 2^(i-1) and at most 2^i cores.
SIZE_CLASSES = pl.Series(["1 core", "2 cores", *(f"{2**i + 1}-{2 ** (i + 1)} cores" for i in range(1, 63))])
_SIZE_CLASS_INDEX = pl.when(pl.col("cores") > 0).then(64 - (pl.col("cores") - 1).bitwise_leading_zeros())
DERIVED_JOB_COLUMNS = {
    "wait": pl.coalesce(pl.when(_WAIT >= 0).then(_WAIT), "^recorded_wait$"),
    "core_hours": _CORE_SECONDS / 3600,
    # A running job's CPU time covers only its finished steps.
    "cpu_efficiency": pl.when(pl.col("state").ne_missing("running")).then(
        divide_or_null(pl.col("used_cpu_time"), _CORE_SECONDS)
    ),
    "memory_efficiency": pl.when(~pl.col("memory_basis").is_in(["task", "virtual"])).then(
        divide_or_null(pl.col("max_used_memory"), pl.coalesce("allocated_memory", "requested_memory"))
    ),
    "time_efficiency": divide_or_null(_DURATION, pl.col("requested_walltime")),
    "queue_wait": pl.when(_QUEUE_WAIT >= 0).then(_QUEUE_WAIT),
    "size_class": pl.lit(SIZE_CLASSES).gather(_SIZE_CLASS_INDEX),
}


def build_size_order(column: str) -> pl.Expr:
    """Return a key that sorts the size classes in `column` by size."""
    return pl.col(column).cast(pl.String).cast(pl.Enum(SIZE_CLASSES), strict=False)


def derive_job_entities(jobs: pl.LazyFrame, clock: Clock, snapshot_time: float | None) -> pl.LazyFrame:
    """Add the entity columns and DERIVED_JOB_COLUMNS to `jobs`. Those still running end at `snapshot_time`.

    `jobs` needs the offsets `start` and `end`. In the result they are the interval in which the job held its cores,
    completed from `duration` where a timestamp is missing. A job that never started is a point at its submit time.
    """
    start = pl.col("start")
    end = pl.col("end")
    submit = clock.to_offset_column("submit_time")
    is_running = pl.col("state") == "running"
    never_started = pl.col("started").not_()
    return jobs.with_columns(
        uid="job_id",
        type=pl.lit("job"),
        parent="array_id",
        start=pl.when(never_started).then(pl.coalesce(submit, end)).otherwise(start.fill_null(end - _DURATION)),
        **DERIVED_JOB_COLUMNS,
    ).with_columns(
        end=pl.when(never_started)
        .then(start)
        .when((end > start) | start.is_null())
        .then(end)
        .otherwise(pl.coalesce(start + _DURATION, pl.when(is_running).then(pl.lit(snapshot_time, pl.Float64))))
    )


def derive_job_events(jobs: pl.LazyFrame) -> list[pl.LazyFrame]:
    """Return one table for each of JOB_EVENTS, with a row for each job that has the event's timestamp."""
    return [
        jobs.select("entity", timestamp=f"{name}_time", name=pl.lit(name), state=state, transition=True)
        .drop_nulls("timestamp")
        .cast({"name": pl.Categorical, "state": pl.Categorical})
        for name, state in JOB_EVENTS.items()
    ]


def derive_job_holds(jobs: pl.LazyFrame) -> list[pl.LazyFrame]:
    """Return one table of holds for each resource."""
    return [derive_resource_holds(jobs, resource) for resource in RESOURCE_COLUMNS]


def derive_resource_holds(jobs: pl.LazyFrame, resource: str, /, **job_columns: pl.Expr) -> pl.LazyFrame:
    """Return the holds of `resource`, with the additional `job_columns`.

    Every job that started holds cores, even if their number is unknown. It holds GPUs only if it records a count.
    """
    amount = pl.col(RESOURCE_COLUMNS[resource])
    return jobs.filter(pl.col("started").ne_missing(False), amount.is_not_null() | (resource == "cpu")).select(
        "source",
        "entity",
        "node_list",
        "start",
        "end",
        resource=pl.lit(resource),
        role=pl.lit("busy"),
        activity=pl.col("state").fill_null("unknown"),
        amount=amount.cast(pl.Float64),
        duration=_DURATION.fill_null(pl.col("end") - pl.col("start")),
        **job_columns,
    )
