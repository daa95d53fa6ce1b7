"""Sum the resource intervals of a utilization view: those of each partition's work, and those of the capacity."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting import resource_intervals
from corehours.analysis.accounting.resource_intervals import IS_USED, ROLE, SECONDS
from corehours.analysis.accounting.resource_scope import ResourceScope
from corehours.analysis.accounting.waiting import Waits
from corehours.errors import format_count, log_note, warn
from corehours.model.jobs.derived import RESOURCE_COLUMNS
from corehours.model.partitions import fold_frames
from corehours.model.selection import Selection

_MERGE_ROWS = 250_000


@dataclass(frozen=True, kw_only=True)
class Aggregation:
    """How a view reduces intervals. `reduce` must be linear in their `seconds`, and picklable."""

    # Receives the intervals with `start`, `end`, `seconds` and the `labels`. Returns `seconds` and its group columns.
    reduce: Callable[[pl.DataFrame], pl.DataFrame]
    labels: Sequence[str]
    waits: Waits | None = None  # if given, the intervals also have their `pool`
    requires_timestamps: bool = False


class _WorkCounts(NamedTuple):
    used: int = 0  # intervals that are busy, or that belong to unselected work
    used_with_seconds: int = 0
    with_seconds: int = 0  # intervals of any role
    entities_without_seconds: int = 0


def sum_intervals(
    selection: Selection, scope: ResourceScope, aggregation: Aggregation
) -> tuple[pl.DataFrame, ResourceScope]:
    """Return the sums of `aggregation`, and `scope` with its `is_work_known`.

    Work without timestamps counts, unless the view requires them or there is a capacity or a time filter.
    """
    if scope.is_capacity_known or scope.capacity.origin == "user" or selection.has_time_limits:
        aggregation = replace(aggregation, requires_timestamps=True)
    unknown = resource_intervals.find_unknown_intervals(selection, scope) if scope.is_capacity_known else pl.DataFrame()
    counts = _WorkCounts()

    def iter_sums() -> Iterator[pl.DataFrame]:
        nonlocal counts
        partitioning = resource_intervals.split_work(selection, scope)
        for sums, partition_counts in partitioning.map_cached_step(_sum_work, scope, aggregation, unknown):
            counts = _WorkCounts(*map(sum, zip(counts, partition_counts, strict=True)))
            yield sums
        if scope.is_capacity_known:
            rows = resource_intervals.build_capacity_intervals(selection, scope)
            # Only the groups with their own capacity have a key in these rows.
            rows = pl.concat([sums.select(*scope.group_keys).clear(), rows], how="diagonal")
            yield _reduce_intervals(rows, scope, aggregation, unknown).select(sums.columns)

    sums = fold_frames(iter_sums(), _merge_sums)
    is_work_known = _is_work_known(selection, scope, counts)
    _report_unknown_amounts(selection, scope, counts, is_work_known=is_work_known)
    return sums, replace(scope, is_work_known=is_work_known)


def sum_seconds(sums: pl.DataFrame) -> pl.DataFrame:
    """Sum `seconds` by all other columns."""
    return sums.group_by(pl.exclude("seconds")).agg(SECONDS.sum())


def _merge_sums(sums: pl.DataFrame) -> pl.DataFrame:
    """Apply `sum_seconds` to some bins at a time, because grouping takes several times the memory of its rows."""
    if "bin" not in sums or sums.height <= _MERGE_ROWS:
        return sum_seconds(sums)
    batch_count = sums.height // _MERGE_ROWS + 1
    return pl.concat(sum_seconds(sums.filter(pl.col("bin") % batch_count == index)) for index in range(batch_count))


def _sum_work(
    partition: Selection, scope: ResourceScope, aggregation: Aggregation, unknown: pl.DataFrame
) -> tuple[pl.DataFrame, _WorkCounts]:
    columns = ["entity", "start", "end", "seconds", *aggregation.labels]
    if scope.capacity.origin == "cluster":
        columns.append("cluster")
    if aggregation.waits and aggregation.waits.pools.has_nodes:
        columns.append("node_list")
    rows = resource_intervals.scan_work(partition, scope).select(columns).collect(engine="in-memory").rechunk()
    used_count = rows.select(IS_USED.sum()).item()
    unsized_rows = rows.filter(SECONDS.is_null())
    rows = rows.drop("entity").drop_nulls("seconds")
    if aggregation.requires_timestamps:
        rows = partition.drop_untimed_rows(rows)
    counts = _WorkCounts(
        used=used_count,
        used_with_seconds=used_count - unsized_rows.filter(IS_USED).height,
        with_seconds=rows.height,
        entities_without_seconds=unsized_rows.filter(ROLE != "overhead")["entity"].n_unique(),
    )
    return _reduce_intervals(rows, scope, aggregation, unknown if scope.capacity_keys else pl.DataFrame()), counts


def _reduce_intervals(
    rows: pl.DataFrame, scope: ResourceScope, aggregation: Aggregation, unknown: pl.DataFrame
) -> pl.DataFrame:
    if not unknown.is_empty():
        rows = pl.concat([rows, resource_intervals.assign_unknown_intervals(unknown, rows, scope)], how="diagonal")
    pool = [aggregation.waits.pools.find_resource_pools(rows)] if aggregation.waits else []
    sums = aggregation.reduce(rows.select("start", "end", "seconds", *aggregation.labels, *pool))
    return scope.split_by_node(sums, "seconds").select(sums.columns)


def _is_work_known(selection: Selection, scope: ResourceScope, counts: _WorkCounts) -> bool:
    """Return whether the busy time is known. Without GPU holds it is 0 only if the source records GPUs."""
    tables, resource, capacity = selection.tables, scope.resource, scope.capacity
    if counts.used_with_seconds:
        return True
    if counts.used:
        # A task that is known to have no GPU has no holds.
        is_pilot_gpus = resource == "gpu" and capacity.origin == "pilots"
        return is_pilot_gpus and tables.pilots.task_allocations["amount"].count() > 0
    if selection.has_time_limits and capacity.origin != "pilots":
        # The jobs outside the selected time show whether the source records the amount.
        count_name = f"{RESOURCE_COLUMNS[resource]}_count"
        statistics = tables.job_source.get_statistics("started_count", count_name)
        statistics = statistics.filter(pl.col("started_count") > 0, *selection.cluster_conditions)
        if selection.queues is not None:
            statistics = statistics.filter(pl.col("queue").is_in(list(selection.queues)))
        if (is_recorded := bool(statistics[count_name].sum())) or (resource == "cpu" and statistics.height):
            return is_recorded
    if resource == "gpu" and capacity.origin == "cluster" and not tables.window and tables.coverage.is_empty():
        return not tables.has_jobs or tables.job_source.count_values("gpus") > 0  # A saved log may lack the field.
    return resource == "cpu" or capacity.rows is not None


def _report_unknown_amounts(
    selection: Selection, scope: ResourceScope, counts: _WorkCounts, *, is_work_known: bool
) -> None:
    tables, column = selection.tables, RESOURCE_COLUMNS[scope.resource]
    if counts.entities_without_seconds:
        entities = format_count(counts.entities_without_seconds, "task" if tables.has_sessions else "job")
        warn(f"the totals exclude {entities} whose {column} or duration the source does not record")
    elif not is_work_known:
        warn(tables.append_column_hint(column, f"no job has a {'GPU' if column == 'gpus' else 'core'} count"))
    if scope.is_capacity_known or not scope.are_other_jobs_visible or not counts.with_seconds:
        return
    if scope.resource == "gpu":
        log_note("the number of GPUs is unknown; pass it to `utilization` as `capacity=`, with `resource='gpu'`")
    else:
        log_note("the capacity is unknown, and therefore so is the idle time; pass `capacity=`")
