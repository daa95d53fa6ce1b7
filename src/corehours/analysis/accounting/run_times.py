"""The first and last times of the jobs on the selected clusters. Only the chunks that can have them are read."""

from typing import Literal

import polars as pl

from corehours.model.intervals import END, START
from corehours.model.jobs.lookup import JobFilter
from corehours.model.selection import Selection

HAS_RUN_INTERVAL = pl.col("started").ne_missing(False) & START.is_not_null() & END.is_not_null()

# A job that never started is a point at one of its other times.
_LOWER_BOUNDS = ("first_run_start", "first_submit_time", "first_end_time")
_UPPER_BOUNDS = ("last_run_end", "last_submit_time", "last_end_time")


def list_first_times(
    selection: Selection, time: Literal["start", "end"], count: int, condition: pl.Expr | bool = True
) -> pl.Series:
    """Return the `count` earliest values of `time` among the jobs that satisfy `condition`, in ascending order."""
    first_time = pl.min_horizontal(map(selection.tables.clock.to_offset_column, _LOWER_BOUNDS))
    return _list_smallest(selection, pl.when(condition).then(time), first_time, count)


def list_last_ends(selection: Selection, count: int, condition: pl.Expr | bool = True) -> pl.Series:
    """Return the `count` latest ends among the jobs that satisfy `condition`, in ascending order."""
    tables = selection.tables
    open_end = pl.when(pl.col("open_run_count") > 0).then(pl.lit(tables.snapshot_time, pl.Float64))
    last_end = pl.max_horizontal(open_end, *map(tables.clock.to_offset_column, _UPPER_BOUNDS))
    return -_list_smallest(selection, pl.when(condition).then(-END), -last_end, count).reverse()


def _list_smallest(selection: Selection, value: pl.Expr, lower_bound: pl.Expr, count: int) -> pl.Series:
    """Return the `count` smallest of `value`, for which `lower_bound` is an expression on the statistics."""
    tables, conditions = selection.tables, selection.cluster_conditions
    statistics = tables.job_source.get_statistics(*_LOWER_BOUNDS, *_UPPER_BOUNDS, "open_run_count")
    bounds = statistics.filter(True, *conditions).group_by("chunk").agg(bound=lower_bound.min())
    values = pl.Series(dtype=pl.Float64)
    for chunk, bound in bounds.drop_nulls().sort("bound", "chunk").rows():
        if len(values) == count and values[-1] <= bound:
            break
        candidates = tables.select_jobs(JobFilter(conditions), [chunk]).jobs.select(value).drop_nulls().collect()
        values = pl.concat([values, candidates.to_series()]).bottom_k(count).sort()
    return values
