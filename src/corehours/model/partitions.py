"""Run an analysis as a step for each partition of the selected jobs, so that its memory is bounded.

A step is a pure function of a `Selection` whose tables have only one partition's jobs. Their `entity` numbers, clock,
capacity and site are those of the whole trace. It may run in another thread or process, so it neither warns nor logs,
and returns small values. The caller merges these, and its result must not depend on the partitioning.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Concatenate

import polars as pl

from corehours.common.progress import track_progress
from corehours.model.chunks.source import get_partition_rows
from corehours.model.jobs.lookup import JobFilter
from corehours.model.selection import RowCounts, Selection
from corehours.model.tables import Tables
lazy from corehours.model.partial_cache import cache_task

# Polars runs each step on all cores. A second thread fills the time that the first spends in Python.
_THREAD_COUNT = 2
_MIN_CACHED_PARTITIONS = 3


@dataclass(frozen=True)
class Partitioning:
    """The partitions of the jobs that `selection` may select."""

    selection: Selection
    job_filter: JobFilter
    # The chunks of each partition. None stands for the sessions and the batch jobs that their pilots ran in.
    chunk_groups: Sequence[Sequence[int] | None]

    def map_step[**P, T](
        self, step: Callable[Concatenate[Selection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[T]:
        """Yield `step(partition, *args, **kwargs)` for each partition in order, and then report the untimed rows."""
        return self._map_task(_Task(self, step, args, kwargs), is_cached=False)

    def map_cached_step[**P, T](
        self, step: Callable[Concatenate[Selection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[T]:
        """Like `map_step`, but for a large store, reuse the results of the same query; see `model.partial_cache`."""
        is_cached = len(self.chunk_groups) >= _MIN_CACHED_PARTITIONS and not self.selection.tables.executor
        return self._map_task(_Task(self, step, args, kwargs), is_cached=is_cached)

    def _map_task(self, task: _Task, *, is_cached: bool) -> Iterator[Any]:
        if self.selection.row_counts is not None:  # A step has called an analysis on its own partition.
            yield task.step(self.selection, *task.args, **task.kwargs)
            return
        run_task = cache_task(task, self.selection.tables) if is_cached else task
        map_task = self.selection.tables.executor or map_in_threads
        timed_count = untimed_count = 0
        row_counts = self.selection.tables.job_source.row_counts
        sizes = [sum(row_counts[chunk] for chunk in chunks or ()) for chunks in self.chunk_groups]
        with track_progress("querying", sum(sizes), "jobs") as progress:
            for (result, counts), size in zip(map_task(run_task, range(len(sizes))), sizes, strict=True):
                timed_count += counts.timed
                untimed_count += counts.untimed
                progress.advance(size)
                yield result
        self.selection.report_untimed_rows(RowCounts(timed_count, untimed_count))

    def open_partition(self, index: int) -> Selection:
        """Return the selection on one partition. It reads no job until it is used."""
        tables, chunks = self.selection.tables, self.chunk_groups[index]
        if chunks is None:
            return replace(self.selection, tables=tables.select_sessions())
        job_filter = self.job_filter
        if self.chunk_groups[0] is None:
            job_filter = job_filter.add_condition(~tables.is_host_job)
        if len(self.chunk_groups) == 1:
            return replace(self.selection, tables=_select_single_partition(tables, job_filter, chunks))
        return replace(self.selection, tables=tables.select_jobs(job_filter, chunks))


@dataclass(frozen=True)
class _TimePartitioning(Partitioning):
    edges: Sequence[float]

    def open_partition(self, index: int) -> Selection:
        selection = replace(self.selection, since=self.edges[index], until=self.edges[index + 1])
        if len(self.chunk_groups) == 1:
            return replace(selection, tables=_select_single_partition(selection.tables, selection.machine_filter))
        return selection.narrow_jobs(selection.machine_filter)


@dataclass(frozen=True)
class _FilterPartitioning(Partitioning):
    job_filters: Sequence[JobFilter]

    def open_partition(self, index: int) -> Selection:
        return self.selection.narrow_jobs(self.job_filters[index])


@dataclass(frozen=True)
class _Task:
    partitioning: Partitioning
    step: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self, index: int) -> tuple[Any, RowCounts]:
        counts = RowCounts()
        partition = replace(self.partitioning.open_partition(index), row_counts=counts)
        return self.step(partition, *self.args, **self.kwargs), counts


def _select_single_partition(tables: Tables, job_filter: JobFilter, chunks: Sequence[int] | None = None) -> Tables:
    """Return all jobs that match `job_filter`, which `chunks` include, as an earlier analysis left them if one did."""
    for earlier_filter, partition in list(tables.recent_partitions):
        if earlier_filter.is_equivalent(job_filter):
            return partition
    partition = tables.select_jobs(job_filter, chunks)
    tables.recent_partitions.append((job_filter, partition))
    return partition


def map_in_threads[T](task: Callable[[int], T], indices: range) -> Iterator[T]:
    """The default executor. It holds only a few results that the caller has not consumed yet."""
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        yield from pool.map(task, indices, buffersize=_THREAD_COUNT)


def split_selection(
    selection: Selection,
    *,
    job_filter: JobFilter | None = None,
    includes_sessions: bool = False,
    relative_size: float = 1,
) -> Partitioning:
    """Divide the jobs that match `job_filter` into at least one partition.

    The default filter is `selection.job_filter`, which omits jobs that are not selected or outside the selected time.
    A step that needs the unselected jobs too takes `selection.machine_filter`. A step must still apply the selection.
    With `includes_sessions`, the first partition has the sessions, if there are any; no other partition has them.
    A step that holds many columns passes a `relative_size` below 1.
    """
    tables = selection.tables
    job_filter = job_filter or selection.job_filter
    row_limit = int(get_partition_rows() * relative_size)
    groups = list(tables.job_source.group_chunks(tables.job_source.find_chunks(job_filter), row_limit))
    tables.link_jobs(includes_sessions=includes_sessions)
    if includes_sessions and tables.has_session_tables:
        return Partitioning(selection, job_filter, [None, *filter(None, groups)])
    return Partitioning(selection, job_filter, groups)


def split_time(selection: Selection, *, relative_size: float = 1) -> Partitioning:
    """Divide the selected time into intervals, for a step that needs all jobs that ran at the same time.

    A partition selects one interval, and has all jobs of the selected clusters in it. A job may be in several.
    """
    tables, source = selection.tables, selection.tables.job_source
    chunks = source.find_chunks(selection.machine_filter)
    groups = list(source.group_chunks(chunks, int(get_partition_rows() * relative_size)))
    first, last = map(tables.clock.to_offset_column, ("first_run_start", "last_run_start"))
    # The jobs of a chunk are taken to start at its middle. An error affects only the size of the partitions.
    starts = (
        source.get_statistics("first_run_start", "last_run_start", "run_start_count")
        .filter(pl.col("chunk").is_in(chunks))
        .select("run_start_count", time=((first + last) / 2).round())
        .filter(pl.col("time").is_between(selection.since, selection.until, "none"))
        .sort("time")
    )
    job_counts = pl.col("run_start_count").cast(pl.Int64)
    index = job_counts.cum_sum() * len(groups) // (job_counts.sum() + 1)
    cuts = starts.filter(index != index.shift())["time"].unique(maintain_order=True).to_list()
    edges = [selection.since, *cuts, selection.until]
    return _TimePartitioning(selection, selection.machine_filter, groups[: len(cuts) + 1], edges)


def split_by_filters(selection: Selection, job_filters: Sequence[JobFilter]) -> Partitioning:
    """Return a partition for each of `job_filters`. The caller must see to it that each matches few enough jobs."""
    tables = selection.tables
    tables.link_jobs(includes_sessions=False)
    chunk_groups = list(map(tables.job_source.find_chunks, job_filters))
    return _FilterPartitioning(selection, JobFilter(), chunk_groups, job_filters)


def map_partitions[**P, T](
    selection: Selection, step: Callable[Concatenate[Selection, P], T], *args: P.args, **kwargs: P.kwargs
) -> Iterator[T]:
    """Yield `step(partition, *args, **kwargs)` for each partition of the selected jobs, in order."""
    return split_selection(selection).map_step(step, *args, **kwargs)


def collect_jobs(selection: Selection, *columns: pl.Expr | str, **named_columns: pl.Expr) -> pl.DataFrame:
    """Return columns of at least the selected jobs in the selected time, for an analysis that needs all at once."""
    return pl.concat(map_partitions(selection, _collect_columns, columns, named_columns))


def _collect_columns(
    partition: Selection, columns: Sequence[pl.Expr | str], named_columns: dict[str, pl.Expr]
) -> pl.DataFrame:
    return partition.jobs.select(*columns, **named_columns).collect()


def fold_frames(frames: Iterator[pl.DataFrame], merge: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Return `merge` of the concatenated `frames`, in memory proportional to that result.

    `merge` must accept its own results too, as a grouped sum does. There must be at least one frame.
    """
    pending: list[pl.DataFrame] = []
    row_limit = get_partition_rows()
    for frame in frames:
        pending.append(frame)
        if sum(map(len, pending)) > row_limit:
            pending = [merge(pl.concat(pending, how="vertical_relaxed"))]
            row_limit = max(row_limit, 2 * pending[0].height)
    return merge(pl.concat(pending, how="vertical_relaxed"))
