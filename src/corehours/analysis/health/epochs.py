"""Divide a long log into epochs, which are tested separately.

That bounds the memory, and a fault that lasted a week would vanish among ten years of jobs. The epochs depend only on
when the jobs ended, not on how they are stored.
"""

import math
from datetime import datetime

import polars as pl

from corehours.model.jobs import lookup
from corehours.model.jobs.lookup import JobFilter, TimeRange
from corehours.model.partitions import fold_frames, split_selection
from corehours.model.selection import Selection

EPOCH_JOBS = 300_000  # A log with up to this many jobs is one epoch.

_END = lookup.RUN_END
_HOUR = _END.dt.truncate("1h").alias("hour")


def list_epochs(selection: Selection, for_jobs: Selection | None = None) -> tuple[list[JobFilter], int]:
    """Return a filter for each epoch in which one of `for_jobs` ended, by default for all, and the number of all."""
    machine, source = selection.machine_filter, selection.tables.job_source
    needed_hours = None if for_jobs is None else _count_by_hour(for_jobs, for_jobs.job_filter)["hour"]
    if needed_hours is not None and needed_hours.is_empty():
        return [], 1
    cuts: list[datetime] = []
    if sum(source.row_counts[chunk] for chunk in source.find_chunks(machine)) > EPOCH_JOBS:
        hours = _count_by_hour(Selection(selection.tables), machine).drop_nulls().sort("hour")
        job_count = int(hours["jobs"].sum())
        epoch = (pl.col("jobs").cum_sum() - pl.col("jobs")) * math.ceil(job_count / EPOCH_JOBS) // max(job_count, 1)
        cuts = hours.filter(epoch != epoch.shift())["hour"].to_list()
    indices = list(range(len(cuts) + 1))
    if needed_hours is not None and cuts:
        needed = pl.Series(cuts).search_sorted(needed_hours, "right").set(needed_hours.is_null(), 0)
        indices = sorted(needed.unique())
    bounds = [None, *cuts, None]
    return [_build_filter(machine, bounds[index], bounds[index + 1]) for index in indices], len(cuts) + 1


def _count_by_hour(selection: Selection, job_filter: JobFilter) -> pl.DataFrame:
    counts = split_selection(selection, job_filter=job_filter).map_step(_count_partition)
    return fold_frames(counts, lambda rows: rows.group_by("hour").sum())


def _count_partition(partition: Selection) -> pl.DataFrame:
    return partition.jobs.group_by(_HOUR).agg(jobs=pl.len().cast(pl.Int64)).collect()


def _build_filter(machine: JobFilter, since: datetime | None, until: datetime | None) -> JobFilter:
    """Keep the jobs that ended from `since` to before `until`. Those without an end are in the first epoch."""
    if since is None and until is None:
        return machine
    has_ended_inside = pl.all_horizontal(
        True if since is None else _END >= since, True if until is None else _END < until
    )
    time_range = TimeRange(since or machine.time_range.since, until or machine.time_range.until)
    return JobFilter((*machine.conditions, has_ended_inside.fill_null(since is None)), time_range)
