"""What each job needed, as far as that was measured, and the request that would suit all jobs of its group."""

from datetime import timedelta

import polars as pl

from corehours.model.expressions import divide_or_null
from corehours.model.jobs.gpu_peaks import mask_unreliable_peaks
from corehours.model.jobs.node_usage import expand_node_usage
from corehours.model.tables import Tables

HEADROOM = 1.2  # the smallest factor between a measured and a suggested memory size or time limit
MIN_CHANGE = 0.1  # the smallest relative difference between a request and a suggestion
GIB, MIB = 1 << 30, 1 << 20
IS_COMPLETED = pl.col("state") == "completed"

# Memory and GPU load are sampled every 30 seconds by default, so the peak of a shorter job is unreliable.
_MIN_SAMPLED_DURATION = 60
# `benchmarks/backtest.py` measures the effect of the values in this block on later jobs.
_SPREAD_FACTOR = 2  # the number of standard deviations in the headroom
# The longest of 150 independent jobs is above the 98th percentile with 95% confidence, because 0.98 ** 150 < 0.05.
_LARGE_GROUP_JOB_COUNT, _LARGE_GROUP_MAX_USED_SHARE = 150, 0.25
_SMALL_GROUP_JOB_COUNT, _SMALL_GROUP_MAX_USED_SHARE = 5, 0.1
_MIN_UNNAMED_SUBMIT_INTERVAL = timedelta(days=1)  # a single burst of short jobs is often a test
_MIN_PREDICTABLE_JOB_COUNT = 10
_MIN_PREDICTABLE_DURATION = 60  # shorter jobs are often tests, or exit before they do any work
_MAX_PREDICTABLE_VARIATION = 0.25  # standard deviation divided by mean
_MAX_UNPREDICTABLE_REDUCTION = 0.25

_USAGE_MAXIMA = ("duration", "peak_memory", "busy_cores", "needed_gpus", "used_nodes", "filled_nodes")
_MEASUREMENTS = ("duration", "peak_memory")
_TIME_LIMIT_STEP = 600
_MIN_TIME_SAVING = 3600


def add_job_needs(tables: Tables, jobs: pl.DataFrame) -> pl.DataFrame:
    """Add each job's usage, and the GPUs and nodes that it needed. `jobs` needs the columns of `add_node_hardware`.

    `peak_memory` and `gpu_load` are null unless they are reliable. `gpu_load` is summed over the job's GPUs.
    """
    is_sampled = pl.col("duration") >= _MIN_SAMPLED_DURATION
    gpus, nodes = pl.col("gpus"), pl.col("nodes")
    mean_load = pl.col("gpu_efficiency") * gpus
    return (
        _scale_to_fullest_node(mask_unreliable_peaks(jobs, tables.job_source.get_statistics))
        .with_columns(
            busy_cores=divide_or_null(pl.col("used_cpu_time"), pl.col("duration")),
            peak_memory=pl.when(IS_COMPLETED, is_sampled, memory_basis="job").then("max_used_memory"),
            gpu_load=pl.when(is_sampled).then(pl.coalesce(mean_load, "peak_gpus")),
            # A mean does not show how many GPUs were busy at the same time.
            needed_gpus=pl.when(mean_load.is_not_null())
            .then(gpus - pl.col("unused_gpus").fill_null(0))
            .otherwise(pl.col("peak_gpus").ceil().cast(pl.Int64)),
            used_nodes=nodes - pl.col("unused_nodes"),
        )
        .with_columns(filled_nodes=_count_filled_nodes())
    )


def summarize_groups(jobs: pl.LazyFrame) -> pl.LazyFrame:
    """Return the usage of each job group's part of `jobs`, in a form that `compute_group_needs` can merge."""
    duration, state = pl.col("duration"), pl.col("state")
    samples = jobs.with_columns(
        pl.when(IS_COMPLETED).then(pl.col(_USAGE_MAXIMA)),
        # A job that was stopped needed at least this much.
        any_duration=duration,
        exceeded_memory=pl.when(state == "out_of_memory").then("requested_memory"),
        completed_nodes=pl.when(IS_COMPLETED, pl.col("node_list").is_not_null()).then(pl.col("node_list").hash()),
    )
    measurements = pl.col(_MEASUREMENTS).cast(pl.Float64)
    return samples.group_by("job_group").agg(
        pl.max(*_USAGE_MAXIMA, "any_duration", "exceeded_memory", "is_named"),
        measurements.count().cast(pl.Int64).name.suffix("_count"),
        measurements.mean().name.suffix("_mean"),
        measurements.var(0).name.suffix("_variance"),
        min_time_limit=pl.min("requested_walltime"),
        first_submit_time=pl.min("submit_time"),
        last_submit_time=pl.max("submit_time"),
        # Together, these show whether a job completed on other nodes than the given ones.
        group_min_node_hash=pl.min("completed_nodes"),
        group_max_node_hash=pl.max("completed_nodes"),
    )


def may_have_oversized_time_limit() -> pl.Expr:
    """Return whether a row of `summarize_groups` permits it. Further jobs can only raise the used share."""
    used_share = pl.col("any_duration") / pl.col("min_time_limit")
    return (used_share <= max(_LARGE_GROUP_MAX_USED_SHARE, _SMALL_GROUP_MAX_USED_SHARE)).fill_null(False)


def compute_group_needs(summaries: pl.LazyFrame) -> pl.LazyFrame:
    """Return the largest usage among each job group's completed jobs, and the memory and time that later jobs need.

    Each column has the prefix `group_`. `group_needed_time` is null unless the group's time limits are oversized.
    """
    statistics = summaries.group_by("job_group").agg(
        pl.max(
            *_USAGE_MAXIMA, "any_duration", "exceeded_memory", "is_named", "last_submit_time", "group_max_node_hash"
        ),
        pl.min("min_time_limit", "first_submit_time", "group_min_node_hash"),
        *(moment for name in _MEASUREMENTS for moment in _merge_moments(name)),
    )
    memory = _predict_need("peak_memory", pl.max_horizontal("peak_memory", "exceeded_memory"))
    return statistics.select(
        *("job_group", "group_min_node_hash", "group_max_node_hash"),
        pl.col(*_USAGE_MAXIMA, "any_duration", "duration_count", "exceeded_memory").name.prefix("group_"),
        group_needed_memory=round_up_memory(memory),
        group_needed_time=pl.when(_has_oversized_time_limit()).then(_predict_need("duration", pl.col("any_duration"))),
        group_is_predictable=_has_predictable_duration(),
    )


def _merge_moments(name: str) -> list[pl.Expr]:
    """Return the `_count`, `_mean` and `_spread` (standard deviation) of the measurement `name` from its parts."""
    counts, means, variances = (pl.col(f"{name}_{moment}") for moment in ("count", "mean", "variance"))
    mean = divide_or_null((counts * means).sum(), counts.sum())
    variance = divide_or_null((counts * (variances + (means - mean) ** 2)).sum(), counts.sum() - 1)
    # Rounding gives equal measurements a spread of exactly 0, however they were partitioned.
    return [counts.sum(), mean.round(6).alias(f"{name}_mean"), variance.sqrt().round(3).alias(f"{name}_spread")]


def compute_shorter_time_limit(limit: pl.Expr) -> pl.Expr:
    """Return a job's suggested time limit if its own `limit` is oversized, or null. It reads the `group_` columns."""
    needed_time = pl.col("group_needed_time")
    lower_bound = pl.when(~pl.col("group_is_predictable")).then(limit * (1 - _MAX_UNPREDICTABLE_REDUCTION))
    shorter_limit = (pl.max_horizontal(needed_time, lower_bound) / _TIME_LIMIT_STEP).ceil() * _TIME_LIMIT_STEP
    return pl.when(needed_time.is_not_null(), limit - shorter_limit >= _MIN_TIME_SAVING).then(shorter_limit)


def round_up_memory(memory: pl.Expr) -> pl.Expr:
    """Round `memory` up to a multiple of 1 GiB, or of 100 MiB up to 1 GiB."""
    step = pl.when(memory > GIB).then(GIB).otherwise(100 * MIB)
    return ((memory / step).ceil() * step).cast(pl.Int64)


def _has_oversized_time_limit() -> pl.Expr:
    """Return whether a group has enough completed jobs, and none that came near the group's smallest time limit."""
    count, used_share = pl.col("duration_count"), pl.col("any_duration") / pl.col("min_time_limit")
    is_large_sample = (count >= _LARGE_GROUP_JOB_COUNT) & (used_share <= _LARGE_GROUP_MAX_USED_SHARE)
    is_small_sample = (count >= _SMALL_GROUP_JOB_COUNT) & (used_share <= _SMALL_GROUP_MAX_USED_SHARE)
    submit_interval = pl.col("last_submit_time") - pl.col("first_submit_time")
    return (
        pl.when("is_named")
        .then(is_large_sample | is_small_sample)
        .otherwise(is_large_sample & (submit_interval >= _MIN_UNNAMED_SUBMIT_INTERVAL))
    )


def _has_predictable_duration() -> pl.Expr:
    """Return whether a group's completed jobs are numerous and similar enough for a time limit near their duration."""
    mean = pl.col("duration_mean")
    return pl.all_horizontal(
        "is_named",
        pl.col("duration_count") >= _MIN_PREDICTABLE_JOB_COUNT,
        mean >= _MIN_PREDICTABLE_DURATION,
        pl.col("duration_spread") <= mean * _MAX_PREDICTABLE_VARIATION,
    )


def _predict_need(column: str, largest_value: pl.Expr) -> pl.Expr:
    """Add a headroom that shrinks with the number of measurements of `column`, and grows with their spread."""
    count, spread = pl.col(f"{column}_count"), pl.col(f"{column}_spread").fill_null(0)
    return pl.when(count > 0).then(largest_value * (HEADROOM + 1 / count) + _SPREAD_FACTOR * spread)


def _scale_to_fullest_node(jobs: pl.DataFrame) -> pl.DataFrame:
    """Set `max_used_memory` as if each node had the peak of the fullest one, because memory is requested per node."""
    if jobs["node_usage"].count() == 0:
        return jobs
    peaks = expand_node_usage(jobs).group_by("job_index").agg(peak=pl.max("max_used_memory") * pl.len())
    scaled_peak = pl.int_range(pl.len()).replace_strict(peaks["job_index"], peaks["peak"], default=None)
    return jobs.with_columns(pl.max_horizontal("max_used_memory", scaled_peak))


def _count_filled_nodes() -> pl.Expr:
    """Return the smallest number of its nodes that has room for a job's cores, GPUs and memory."""
    memory = pl.coalesce("requested_memory", pl.col("peak_memory") * HEADROOM)
    # A job that was given whole nodes may use more cores than it requested.
    cores = pl.max_horizontal("request_cores", "busy_cores").clip(upper_bound="cores")
    fits_gpus = pl.col("gpus").fill_null(0).eq(0) | (pl.col("node_gpus") > 0)
    fits_memory = memory.is_null() | (pl.col("node_memory") > 0)
    node_count = pl.max_horizontal(
        cores / pl.col("node_cores"), (pl.col("gpus") / pl.col("node_gpus")).fill_nan(0), memory / pl.col("node_memory")
    )
    return pl.when(pl.col("node_cores") > 0, fits_gpus, fits_memory).then(
        node_count.ceil().cast(pl.Int64, strict=False)
    )
