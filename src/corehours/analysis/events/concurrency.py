"""Count the entities that are between two points at each time, or their cores, GPUs or nodes."""

import math
from collections.abc import Iterable, Iterator

import polars as pl

from corehours.analysis.events.partitioning import keep_sampled_rows, map_in_time_order, prune_jobs
from corehours.analysis.events.ranges import build_ranges
from corehours.analysis.options import require_at_most_one
from corehours.analysis.result_types import cast_to_schema
from corehours.common.units import parse_positive_duration
from corehours.errors import UsageError, format_count, require_known, warn
from corehours.model import event_points, intervals
from corehours.model.batches import collect_batches
from corehours.model.event_points import PointSpec
from corehours.model.filters import match_events
from corehours.model.intervals import END, START
from corehours.model.nodelists import node_ranges
from corehours.model.schema import UNFINISHED_STATES
from corehours.model.selection import Selection
from corehours.model.tables import Tables
from corehours.model.time_axis import Clock

_COUNT_OPTIONS = ("entities", "jobs", "cores", "gpus", "nodes")
_CHANGE_SCHEMA = pl.Schema({"time": pl.Float64(), "count": pl.Int64()})
_TIME, _COUNT = pl.col("time"), pl.col("count")

type _PartialRanges = Iterable[tuple[pl.DataFrame, float]]  # each partition's ranges, and its watermark


def iter_concurrency(
    selection: Selection,
    start: PointSpec = "start",
    end: PointSpec = "end",
    *,
    peak: bool = False,
    every: str | float | None = None,
    count: str = "entities",
) -> Iterator[pl.DataFrame]:
    """Yield the result of `Trace.concurrency`, which documents the parameters, in batches."""
    require_at_most_one(peak=peak, every=every)
    tables = selection.tables
    is_start, is_end = match_events(tables, start), match_events(tables, end)
    require_known("count", [count], _COUNT_OPTIONS)
    open_states = ["pending"] if end in ("start", "state:running") else list(UNFINISHED_STATES)
    open_end = pl.when(pl.col("state").is_in(open_states)).then(pl.lit(_find_last_job_end(tables), pl.Float64))
    counts_pending = selection.nodes is None and event_points.parse_point(start) == event_points.parse_point("submit")
    selection = prune_jobs(selection, [is_start])
    ranges = map_in_time_order(selection, _find_ranges, is_start, is_end, open_end, count, counts_pending)
    changes = _iter_changes(selection, _report_unknown_amounts(ranges, count), counts_nodes=count == "nodes")
    if peak:
        changes = iter([_find_peak(pl.concat(map(_find_peak, changes)))])
    elif every is not None:
        period = parse_positive_duration(every)
        changes = iter([_sample_counts(tables.clock, keep_sampled_rows(changes, period), period)])
    return map(cast_to_schema, changes)


compute_concurrency = collect_batches(iter_concurrency)


def _find_last_job_end(tables: Tables) -> float | None:
    """Return the latest `end` of all jobs. That of a job that never started is its submit time."""
    statistics = tables.job_source.get_statistics("last_run_end", "last_submit_time", "last_end_time", "open_run_count")
    last_times = statistics.select(
        time=pl.max_horizontal("last_run_end", pl.coalesce("last_submit_time", "last_end_time")).max()
    )
    last_end: float | None = last_times.select(tables.clock.to_offset_column("time")).item()
    return max(last_end or 0, tables.snapshot_time or 0) if statistics["open_run_count"].sum() else last_end


def _find_ranges(
    partition: Selection, is_start: pl.Expr, is_end: pl.Expr, open_end: pl.Expr, count: str, counts_pending: bool
) -> pl.DataFrame:
    """Return the ranges with the `amount` that each contributes, and with their `node_list` if nodes are counted.

    The open range of a job ends at `open_end`, if that is not null. All other open ranges are dropped.
    """
    tables = partition.tables
    ranges = build_ranges(tables.compact_events.filter(partition.is_selected), is_start, is_end)
    if ranges["end"].has_nulls() and tables.has_jobs:
        ranges = ranges.join(tables.jobs.select("entity", open_end=open_end).drop_nulls().collect(), "entity", "left")
        ranges = ranges.select("entity", START, END.fill_null(pl.col("open_end")))
    ranges = intervals.clip_intervals(ranges.drop_nulls("end"), partition.window_start, partition.until)
    if count in ("entities", "jobs"):
        return ranges.select(START, END, amount=1)
    sizes = tables.entities.select("entity", "cluster", "node_list", amount=pl.col(count).cast(pl.Float64))
    if count != "nodes":
        sizes = sizes.select("entity", "amount")
    elif counts_pending:
        # Pending jobs share no nodes, wherever they run later. Use their node counts where those are known.
        sizes = sizes.with_columns(node_list=pl.when(pl.col("amount").is_null()).then("node_list"))
    return ranges.join(sizes.collect(), "entity").drop("entity")


def _report_unknown_amounts(partial_ranges: _PartialRanges, count: str) -> _PartialRanges:
    range_count = unknown_count = 0
    for ranges, watermark in partial_ranges:
        range_count += ranges.height
        unknown_count += ranges.select(pl.all_horizontal(pl.col("^(amount|node_list)$").is_null()).sum()).item()
        yield ranges, watermark
    if unknown_count and unknown_count == range_count:
        raise UsageError(f"cannot count {count}: the source does not record the number of {count}")
    if unknown_count:
        warn(f"excluded {format_count(unknown_count, 'record')} whose number of {count} is unknown")


def _iter_changes(
    selection: Selection, partial_ranges: _PartialRanges, *, counts_nodes: bool
) -> Iterator[pl.DataFrame]:
    """Yield a `count` of 0 at the first start, and the count from each later bound on, up to 0 at the last end."""
    pending: list[pl.DataFrame] = []
    previous_watermark = last_end = -math.inf
    last_change = _CHANGE_SCHEMA.to_frame()
    for new_ranges, watermark in partial_ranges:
        ranges = pl.concat([*pending, new_ranges])
        pending = [ranges.filter(END >= watermark)]
        ranges = ranges.filter(START < watermark)
        if ranges.is_empty():
            continue
        if last_change.is_empty():
            last_change = ranges.select(time=START.min(), count=0).cast(_CHANGE_SCHEMA)
            yield last_change
        last_end = max(last_end, ranges.select(END.max()).item())
        changes = _sweep_ranges(_count_nodes(selection, ranges) if counts_nodes else ranges.drop_nulls("amount"))
        changes = changes.filter(_TIME >= previous_watermark, _TIME < watermark)
        if counts_nodes:  # The other rows depend on how the nodes are indexed.
            changes = changes.filter(_COUNT != _COUNT.shift(fill_value=last_change["count"][0]))
        yield changes
        last_change = pl.concat([last_change, changes]).tail(1)
        previous_watermark = watermark
    yield last_change.filter(_TIME < last_end).with_columns(time=pl.lit(last_end), count=_COUNT * 0)


def _sweep_ranges(ranges: pl.DataFrame) -> pl.DataFrame:
    steps = intervals.sweep_amounts(ranges).select(time=START, count="amount")
    last_step = ranges.select(time=END.max(), count=0).drop_nulls()
    return pl.concat(rows.cast(_CHANGE_SCHEMA) for rows in (steps, last_step))


def _count_nodes(selection: Selection, ranges: pl.DataFrame) -> pl.DataFrame:
    """Return intervals whose `amount`s sum to the number of nodes. A node that several entities share counts once."""
    # Different clusters can use the same node names.
    has_several_clusters = selection.tables.job_source.list_values("cluster").count() > 1
    clusters = ranges.partition_by("cluster") if has_several_clusters else [ranges]
    node_intervals = (node_ranges.count_occupied_nodes(cluster_ranges, selection.nodes) for cluster_ranges in clusters)
    unnamed_nodes = ranges.filter(pl.col("node_list").is_null()).select(START, END, "amount").drop_nulls()
    return pl.concat([*node_intervals, unnamed_nodes], how="vertical_relaxed")


def _find_peak(changes: pl.DataFrame) -> pl.DataFrame:
    return changes.filter(_COUNT == _COUNT.max()).head(1)


def _sample_counts(clock: Clock, changes: pl.DataFrame, period: float) -> pl.DataFrame:
    """Return the count just before each sample time. The last sample lies after the last change."""
    if changes.is_empty():
        return changes
    first_time, last_time = changes["time"][0], changes["time"][-1]
    sample_count = math.floor((last_time - first_time) / period) + 2
    bins = clock.build_bins(period, first_time, first_time + sample_count * period)
    previous_changes = (changes["time"].search_sorted(bins["time"], side="left").cast(pl.Int64) - 1).clip(0)
    return bins.select("time", changes["count"].gather(previous_changes), "start", "end")
