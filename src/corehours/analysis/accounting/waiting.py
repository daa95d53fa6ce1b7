"""The time during which eligible jobs waited, and the capacity that was idle meanwhile.

Idle capacity is what was provided minus what was held or down. So its integral over the waiting time is a signed sum
over the intervals, each measured on a time axis that advances only while a job waits. A first pass over the partitions
finds that time for each pool.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from corehours.analysis.accounting.queue_pools import QueuePools
from corehours.analysis.accounting.resource_intervals import IS_USED, ROLE, SECONDS, has_work, split_work
from corehours.analysis.accounting.resource_scope import ResourceScope
from corehours.analysis.accounting.window import Window
from corehours.model import intervals
from corehours.model.chunks.source import get_partition_rows
from corehours.model.intervals import END, LENGTH, START
from corehours.model.partitions import split_selection
from corehours.model.selection import Selection

IDLE_WHILE_WAITING = "idle_while_waiting"  # a column of results, and the role of the signed rows that sum to it

_SIGN = (ROLE == "provided").cast(pl.Int8) - ROLE.is_in(["busy", "overhead", "other", "down"]).cast(pl.Int8)
_HAS_STARTED = pl.col("started").ne_missing(False)


@dataclass(frozen=True)
class Waits:
    """The methods take intervals with a `pool`, and return rows with the role IDLE_WHILE_WAITING."""

    pools: QueuePools
    # For each pool, the sorted and disjoint waits: their `start`, `length`, and the `earlier_total` of the lengths.
    by_pool: dict[int, pl.DataFrame]

    def iter_seconds(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield `rows` with the signed part of their `seconds` that lies in the waits."""
        for pool_rows, waits in self._iter_pools(rows.filter(LENGTH > 0)):
            start, end = (_accumulate_waits(waits, pool_rows[name]) for name in ("start", "end"))
            yield _apply_signs(pool_rows.with_columns(SECONDS * (end - start) / LENGTH), "seconds")

    def iter_bin_totals(self, rows: pl.DataFrame, edges: pl.Series) -> Iterator[pl.DataFrame]:
        """Yield the signed `total` of the `amount` of `rows` during the waits in each `bin`."""
        for pool_rows, waits in self._iter_pools(rows.select(START, END, pl.col("amount") * _SIGN, "pool")):
            bounds = (_accumulate_waits(waits, pool_rows[name]).alias(name) for name in ("start", "end"))
            waiting_rows = pool_rows.with_columns(bounds).filter(START < END)
            totals = intervals.spread_over_bins(waiting_rows, _accumulate_waits(waits, edges))
            yield totals.select("bin", role=pl.lit(IDLE_WHILE_WAITING), total="total")

    def iter_amounts(self, rows: pl.DataFrame, time: float) -> Iterator[pl.DataFrame]:
        """Yield, with a signed `amount`, the `rows` of the pools for which a job waits at `time`."""
        for pool_rows, waits in self._iter_pools(rows):
            if not waits.filter(START <= time, START + pl.col("length") > time).is_empty():
                yield _apply_signs(pool_rows, "amount")

    def _iter_pools(self, rows: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        for pool in rows["pool"].drop_nulls().unique().sort():
            if pool in self.by_pool:
                yield rows.filter(pool=pool), self.by_pool[pool]


def find_waits(selection: Selection, scope: ResourceScope) -> Waits | None:
    """Return the time in which the jobs of the selected clusters and queues waited for the resource of `scope`.

    Return None if the idle time is unknown, or if a job waited in the window from an unrecorded eligible time.
    """
    tables = selection.tables
    if scope.capacity.origin not in ("user", "cluster") or scope.window is None or not tables.has_jobs:
        return None
    if not tables.job_source.count_values("eligible_time"):
        return None
    pools = _build_pools(selection, scope, scope.window)
    pending: dict[int, list[pl.DataFrame]] = {}
    partitioning = split_selection(selection, job_filter=selection.machine_filter)
    for waits_by_pool in partitioning.map_cached_step(_merge_partition_waits, scope, scope.window, pools):
        if waits_by_pool is None:
            return None
        for pool, waits in waits_by_pool.items():
            parts = pending.setdefault(pool, [])
            parts.append(waits)
            if sum(map(len, parts)) > max(2 * len(parts[0]), get_partition_rows()):
                pending[pool] = [intervals.merge_intervals(pl.concat(parts))]
    columns = {"start": START, "length": LENGTH, "earlier_total": LENGTH.cum_sum().shift(fill_value=0)}
    return Waits(
        pools, {pool: intervals.merge_intervals(pl.concat(pending.pop(pool))).select(**columns) for pool in [*pending]}
    )


def _build_pools(selection: Selection, scope: ResourceScope, window: Window) -> QueuePools:
    capacity = scope.capacity
    if capacity.rows is None:
        return QueuePools.from_clusters(pl.Series("cluster", [None], pl.String))
    nodes = capacity.rows.filter(intervals.overlaps_window(*window), pl.col("amount") > 0, role="provided")
    pools = QueuePools.from_clusters(capacity.clusters, nodes)
    has_no_nodes = pl.col("node_list").is_null()
    if pools.has_nodes and has_work(
        split_work(selection, scope, has_no_nodes, _HAS_STARTED), scope, IS_USED & has_no_nodes
    ):
        return QueuePools.from_clusters(capacity.clusters)  # The pool of such work is unknown.
    return pools


def _merge_partition_waits(
    partition: Selection, scope: ResourceScope, window: Window, pools: QueuePools
) -> dict[int, pl.DataFrame] | None:
    tables = partition.tables
    eligible, submit = (tables.clock.to_offset_column(name) for name in ("eligible_time", "submit_time"))
    left_queue = (
        pl.when(pl.col("state") == "pending").then(math.inf).otherwise(tables.clock.to_offset_column("end_time"))
    )
    jobs = tables.jobs
    if partition.queues is not None:
        jobs = jobs.filter(pl.col("queue").str.split(",").list.set_intersection(list(partition.queues)).list.len() > 0)
    if scope.resource == "gpu":
        jobs = jobs.filter(pl.coalesce("gpus", "requested_gpus") > 0)
    is_known = pl.col("eligible_time").is_not_null()
    waits = (
        jobs.select(
            *pools.list_wait_keys(tables.cluster_name),
            start=pl.coalesce(eligible, submit, -math.inf),
            # The other jobs without an eligible time were held, or waited for a dependency.
            end=pl.when(_HAS_STARTED).then(START).when(is_known).then(left_queue),
            is_known=is_known,
        )
        .collect(engine="in-memory")
        .filter(START < END, START < window.end, END > window.start)
    )
    if not waits["is_known"].all():
        return None
    # At the window's end, `at` still shows whether a job waits.
    return pools.merge_waits(waits.drop("is_known").with_columns(END.clip(upper_bound=window.end + 1)))


def _apply_signs(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.with_columns(pl.col(column) * _SIGN, role=pl.lit(IDLE_WHILE_WAITING))


def _accumulate_waits(waits: pl.DataFrame, times: pl.Series) -> pl.Series:
    """Return the total length of the `waits` up to each of the `times`."""
    last_waits = waits[(waits["start"].search_sorted(times, "right").cast(pl.Int64) - 1).clip(0)]
    return last_waits.select(pl.col("earlier_total") + (times - START).clip(0, "length")).to_series()
