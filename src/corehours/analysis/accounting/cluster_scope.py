"""Match work to the capacity of its own cluster, and find the time in which that capacity is unknown."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import polars as pl

from corehours.analysis.accounting.capacity import Capacity
from corehours.analysis.accounting.window import Window
from corehours.errors import format_count
from corehours.model import intervals, timelines
from corehours.model.intervals import END, LENGTH, START
from corehours.model.selection import Selection, compute_node_share
from corehours.model.time_axis import Clock

_CLUSTER = pl.col("cluster")


def clip_to_coverage(rows: pl.LazyFrame, coverage: pl.DataFrame) -> pl.LazyFrame:
    """Clip `rows` to the time from the first to the last import of their cluster, if it has any in `coverage`."""
    bounds = coverage.group_by("cluster").agg(lower_bound=START.min(), upper_bound=END.max())
    lower_bound, upper_bound = pl.col("lower_bound").fill_null(-math.inf), pl.col("upper_bound").fill_null(math.inf)
    rows = rows.join(bounds.lazy(), "cluster", "left", nulls_equal=True, maintain_order="left")
    return _clip_rows(rows, lower_bound, upper_bound, "seconds").drop("lower_bound", "upper_bound")


def add_queue_shares(selection: Selection, holds: pl.LazyFrame, capacity: Capacity) -> pl.LazyFrame:
    """Add each hold's `node_share` on the nodes that were in the selected queues at the time.

    Queues can share nodes, so the jobs of other queues also occupy the selected capacity. On a cluster without known
    members, the holds with `is_in_queues` remain, so that they show that its capacity is unknown.
    """
    parts, described_clusters = [], set()
    for cluster, start, end, nodes in iter_memberships(capacity):
        cluster_holds = _clip_rows(holds.filter(_CLUSTER.eq_missing(cluster)), pl.lit(start), pl.lit(end), "duration")
        parts.append(cluster_holds.with_columns(node_share=compute_node_share(nodes)))
        described_clusters.add(cluster)
    for cluster in set(capacity.clusters) - described_clusters:
        cluster_holds = holds.filter(_CLUSTER.eq_missing(cluster), "is_in_queues")
        parts.append(cluster_holds.with_columns(node_share=selection.node_share))
    return pl.concat(parts)


def iter_memberships(capacity: Capacity) -> Iterator[tuple[str | None, float, float, frozenset[str]]]:
    """Yield a cluster, an interval and the nodes of `capacity` in it, for each cluster that has any."""
    assert capacity.rows is not None
    assert capacity.excluded_rows is not None
    for cluster in capacity.clusters:
        is_node_row = _CLUSTER.eq_missing(cluster) & (pl.col("role") == "provided") & pl.col("node").is_not_null()
        members = frozenset(capacity.rows.filter(is_node_row)["node"])
        non_members = capacity.excluded_rows.filter(is_node_row)
        if not members:
            continue
        # A node runs no job while it does not exist, so only its time in other queues splits the holds.
        absences = non_members.filter(pl.col("node").is_in(list(members)))
        absences = intervals.merge_intervals(absences, ["node"])
        for start, end in pairwise(sorted({-math.inf, *absences["start"], *absences["end"], math.inf})):
            yield cluster, start, end, members.difference(absences.filter(intervals.contains_time(start))["node"])


def _clip_rows(rows: pl.LazyFrame, start: pl.Expr, end: pl.Expr, length_column: str) -> pl.LazyFrame:
    """Clip `rows` to the interval, and scale `length_column` with them. Rows without timestamps are unchanged."""
    fraction = pl.when(LENGTH > 0).then((END.clip(start, end) - START.clip(start, end)) / LENGTH).otherwise(1.0)
    overlaps = (START < end) & ((END > start) | (START >= start))
    return rows.filter(overlaps.fill_null(True)).with_columns(
        pl.col(length_column) * fraction, START.clip(start, end), END.clip(start, end)
    )


def find_unknown_capacity(
    provided: pl.DataFrame, has_work: Callable[[str | None, float, float], bool], clusters: pl.Series, window: Window
) -> pl.DataFrame:
    """Return the intervals of each `cluster` in which a node has no size, or it `has_work` but no node."""
    cluster_windows = clusters.to_frame().with_columns(
        start=pl.lit(window.start, pl.Float64), end=pl.lit(window.end, pl.Float64)
    )
    gaps = timelines.subtract_timeline(cluster_windows, provided, ["cluster"])
    is_used = [has_work(*gap) for gap in gaps.select("cluster", START, END).rows()]
    unsized = intervals.clip_intervals(provided.filter(pl.col("amount").is_null()), *window)
    unknown = pl.concat([gaps.filter(pl.Series(is_used, dtype=pl.Boolean)), unsized.select(gaps.columns)])
    return intervals.merge_intervals(unknown, ["cluster"])


def find_import_gaps(coverage: pl.DataFrame, window: Window) -> pl.DataFrame:
    """Return the intervals between the imports of each `cluster`, whose jobs the store lacks."""
    gaps = coverage.select("cluster", start=END.shift().over("cluster"), end=START).drop_nulls("start")
    return intervals.clip_intervals(gaps, *window).filter(START < END)


def describe_intervals(clock: Clock, rows: pl.DataFrame) -> str:
    """Format the first of `rows` for a message, and count the others."""
    cluster, start, end = rows.select("cluster", START, END).row(0)
    text = f"from {clock.format_offset(start)} to {clock.format_offset(end)}"
    text = text if cluster is None else f"of cluster {cluster!r} {text}"
    return text if rows.height == 1 else f"{text}, and in {format_count(rows.height - 1, 'more interval')}"
