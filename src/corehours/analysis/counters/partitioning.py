"""Partitions of only those jobs that have counters. Their size is a number of frames, as one job may have millions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from corehours.errors import UsageError, require_known
from corehours.model.chunks.source import get_partition_rows
from corehours.model.intervals import END, START
from corehours.model.jobs.lookup import JobFilter
from corehours.model.partitions import Partitioning
from corehours.model.selection import Selection

_FRAMES_PER_JOB_ROW = 2.5  # A partition has this many frames for each job of an ordinary partition.
_TIME_TOLERANCE = 1  # seconds, between the bounds of a job and those of its frames


@dataclass(frozen=True)
class _OwnerPartitioning(Partitioning):
    entity_groups: Sequence[pl.Series]

    def open_partition(self, index: int) -> Selection:
        return _narrow_to_jobs(self.selection, self.entity_groups[index])


def split_tracks(selection: Selection, metric: str) -> Partitioning:
    """Divide the selected jobs that may have frames of `metric` in the selected time, in the order of the jobs."""
    tables = selection.tables
    if not tables.metrics:
        raise UsageError("the source has no counters; they come from `corehours measure` or from Kronos results")
    require_known("metric", [metric], tables.metrics)
    tracks = (
        tables.recorded_tracks.filter(metric=metric)
        .group_by("fingerprint")
        .agg(size=pl.sum("length") / _FRAMES_PER_JOB_ROW, has_ranks=pl.col("rank").null_count() == 0)
        .collect()
    )
    # The frames of a rank lie within its job's run. Those of an observed workload need not.
    jobs = (
        _select_owners(selection)
        .join(tracks, "fingerprint")
        .with_columns(is_bounded=pl.col("has_ranks") & START.is_not_null() & END.is_not_null())
        .group_by("entity")
        .agg(pl.sum("size"), START.min(), END.max(), pl.col("is_bounded").all())
    )
    is_outside = (END < selection.window_start - _TIME_TOLERANCE) | (START > selection.until + _TIME_TOLERANCE)
    return _split_jobs(selection, jobs.remove(pl.col("is_bounded") & is_outside))


def split_operations(selection: Selection) -> Partitioning:
    """Divide the selected jobs that may have operation totals."""
    return _split_jobs(selection, _select_owners(selection).select(pl.col("entity").unique(), size=1))


def _select_owners(selection: Selection) -> pl.DataFrame:
    """Return the rows of `counter_owners` whose job satisfies the conditions."""
    owners = selection.tables.counter_owners
    return owners.filter(_narrow_to_jobs(selection, owners["entity"]).is_selected) if selection.conditions else owners


def _split_jobs(selection: Selection, jobs: pl.DataFrame) -> Partitioning:
    """Return at least one partition of `jobs`, which have an `entity` and a `size`."""
    jobs = jobs.sort("entity").with_columns(partition=pl.col("size").cum_sum() // get_partition_rows())
    groups = [rows["entity"] for rows in jobs.partition_by("partition") or [jobs]]
    return _OwnerPartitioning(selection, JobFilter(), list(map(selection.tables.find_job_chunks, groups)), groups)


def _narrow_to_jobs(selection: Selection, entities: pl.Series) -> Selection:
    return replace(selection, tables=selection.tables.select_job_entities(entities))
