"""The input of every utilization view: the intervals in which one resource was provided or held.

Each row has `seconds` of the resource, spread evenly from `start` to `end`, a `role`, an `activity` and the group keys.
The roles are `provided` and its parts: `busy`, `overhead`, `other` and `down`. The remainder is idle; rows with the
role `idle` classify some of it. A total that includes a row with the role `unknown` has no known capacity. `cluster` is
null unless the origin of the capacity is `cluster`.
"""

from dataclasses import replace

import polars as pl

from corehours.analysis.accounting import cluster_scope
from corehours.analysis.accounting.hold_selection import select_holds
from corehours.analysis.accounting.resource_scope import ResourceScope
from corehours.errors import log_note
from corehours.model import intervals
from corehours.model.expressions import has_rows
from corehours.model.intervals import END, LENGTH, START
from corehours.model.jobs.derived import RESOURCE_COLUMNS
from corehours.model.partitions import Partitioning, split_selection
from corehours.model.selection import Selection

ROLE, SECONDS = pl.col("role"), pl.col("seconds")
IS_USED = ROLE.is_in(["busy", "other"])


def split_work(selection: Selection, scope: ResourceScope, *conditions: pl.Expr) -> Partitioning:
    """Return the partitions with all work in `scope` and in the selected time. `conditions` restrict its jobs."""
    job_filter = replace(selection.machine_filter, conditions=(*selection.cluster_conditions, *conditions))
    if scope.capacity.origin == "pilots":
        return Partitioning(selection, job_filter, [None])
    if scope.resource != "cpu":
        job_filter = replace(job_filter, required_column=RESOURCE_COLUMNS[scope.resource])
    return split_selection(selection, job_filter=job_filter, includes_sessions=True)


def scan_work(partition: Selection, scope: ResourceScope) -> pl.LazyFrame:
    """Return the intervals of the holds in `partition`. `seconds` is null where the amount or duration is unknown.

    An unselected hold gets the role and activity `other`, and null in all keys except the `capacity_keys`. When
    grouping by other columns only, each activity is reduced to its role.
    """
    is_selected = pl.col("is_selected") | (ROLE == "idle")
    rows = select_holds(partition, scope).select(
        "entity", "cluster", "node_list", "start", "end",
        *(key if key in scope.capacity_keys else pl.when(is_selected).then(key) for key in scope.group_keys),
        *(pl.when(is_selected).then(column).otherwise(pl.lit("other")) for column in ("role", "activity")),
        seconds=pl.col("amount") * pl.col("duration") * pl.col("node_share"),
    )  # fmt: skip
    if scope.by and "activity" not in scope.by:
        rows = rows.with_columns(activity=pl.when(ROLE == "idle").then("activity").otherwise(ROLE))
    return _clip_to_imports(rows, scope)


def has_work(partitioning: Partitioning, scope: ResourceScope, predicate: pl.Expr) -> bool:
    """Return whether an interval of work satisfies `predicate`. No partition after the first with one is read."""
    return any(partitioning.map_cached_step(_has_partition_work, scope, predicate & (SECONDS > 0)))


def _has_partition_work(partition: Selection, scope: ResourceScope, predicate: pl.Expr) -> bool:
    return has_rows(scan_work(partition, scope).drop_nulls(["start", "end"]).filter(predicate).select("start"))


def build_capacity_intervals(selection: Selection, scope: ResourceScope) -> pl.DataFrame:
    """Return the intervals with the roles `provided` and `down`. The capacity must be known."""
    capacity, window = scope.capacity, scope.window
    assert window is not None
    no_name = pl.lit(None, pl.String)
    own_keys = {key: name for key, name in scope.capacity_keys.items() if name in ("cluster", "node")}
    if capacity.rows is None:
        rows = pl.LazyFrame({"start": window.start, "end": window.end, "amount": capacity.amount, "role": "provided"})
        rows = rows.with_columns(cluster=no_name, node_list=no_name)
    elif capacity.origin == "cluster":
        # An open interval is infinite, and sums over very long ones would lose precision.
        rows = intervals.clip_intervals(capacity.rows.drop_nulls("amount"), *window).lazy()
    else:
        rows = capacity.rows.lazy().with_columns(cluster=no_name)
        if entity_keys := {key: name for key, name in scope.capacity_keys.items() if key not in own_keys}:
            rows = rows.join(selection.tables.select_sessions().entities.select("entity", **entity_keys), "entity")
    rows = rows.with_columns(**{key: "node_list" if name == "node" else name for key, name in own_keys.items()}).select(
        "cluster", "node_list", "start", "end", *scope.capacity_keys, "role",
        activity="role", seconds=pl.col("amount") * LENGTH,
    )  # fmt: skip
    return _clip_to_imports(rows, scope).collect()


def _clip_to_imports(rows: pl.LazyFrame, scope: ResourceScope) -> pl.LazyFrame:
    if scope.capacity.origin == "cluster" and len(scope.capacity.clusters) > 1 and not scope.coverage.is_empty():
        return cluster_scope.clip_to_coverage(rows, scope.coverage)
    return rows


def find_unknown_intervals(selection: Selection, scope: ResourceScope) -> pl.DataFrame:
    """Return the intervals of each `cluster` in which its capacity or its jobs are unknown, and log them."""
    tables, capacity, window = selection.tables, scope.capacity, scope.window
    assert window is not None

    def has_cluster_work(cluster: str | None, start: float, end: float) -> bool:
        interval = replace(selection, since=start, until=end)
        partitioning = split_work(interval, scope, tables.cluster_name.eq_missing(cluster))
        return has_work(partitioning, scope, pl.col("cluster").eq_missing(cluster) & (START < end) & (END > start))

    unknown = cluster_scope.find_import_gaps(scope.coverage, window)
    if not unknown.is_empty():
        missing_time = cluster_scope.describe_intervals(tables.clock, unknown)
        log_note(f"the idle time is unknown, because the store lacks the jobs {missing_time}")
    if capacity.origin == "cluster" and capacity.rows is not None:
        provided = capacity.rows.filter(role="provided")
        unsized = cluster_scope.find_unknown_capacity(provided, has_cluster_work, capacity.clusters, window)
        if not unsized.is_empty():
            missing_time = cluster_scope.describe_intervals(tables.clock, unsized)
            log_note(f"the capacity {missing_time} is unknown; add `node_groups` to the site file, or pass `capacity=`")
        unknown = pl.concat([unknown, unsized])
    return unknown.with_columns(role=pl.lit("unknown"), activity=pl.lit("unknown"), seconds=LENGTH)


def assign_unknown_intervals(unknown: pl.DataFrame, rows: pl.DataFrame, scope: ResourceScope) -> pl.DataFrame:
    """Return a copy of the `unknown` intervals for each group with its own capacity in `rows` of that cluster."""
    if not scope.capacity_keys:
        return unknown
    return unknown.join(rows.select("cluster", *scope.capacity_keys).unique(), "cluster", nulls_equal=True)
