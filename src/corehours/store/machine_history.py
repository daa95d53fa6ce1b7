"""Extend the stored history of a machine by what its scheduler reports now.

A row that is still true has no `end_time`, so an unchanged machine changes no file.
"""

import math
from collections.abc import Collection
from datetime import datetime

import polars as pl

from corehours.model import timelines
from corehours.model.capacity import HAS_NODE, IS_UNKNOWN_MARKER, NODE_KEY
from corehours.model.intervals import END, START
from corehours.model.table_registry import TABLES
from corehours.store import coverage, keyed_tables
from corehours.store.transactions import Transaction

_ROLE_KEY = (*NODE_KEY, "role")
_IS_NODE_LIST = HAS_NODE & (pl.col("role") == "provided")
_IS_OPEN = END == math.inf


def record_capacity(transaction: Transaction, reported_rows: pl.DataFrame, start: float, end: float) -> None:
    """Merge `reported_rows`, which came with the jobs from `start` to `end`, into the table `capacity`.

    Call this before the import is added to the coverage. The bounds are in seconds since the epoch.
    """
    stored_rows = keyed_tables.read_table(transaction, "capacity")
    stored = timelines.convert_to_timeline(stored_rows)
    covered = coverage.get_coverage(transaction.state)
    for (cluster,), reported in timelines.convert_to_timeline(reported_rows).group_by("cluster"):
        is_on_cluster = pl.col("cluster").eq_missing(cluster)
        has_history = is_on_cluster & pl.col("entity").is_null()
        history, cluster_coverage = stored.filter(has_history), covered.filter(is_on_cluster).drop("cluster")
        last_import = cluster_coverage.select(END.max().fill_null(-math.inf)).item()
        parts = [
            *_merge_amounts(history.remove(IS_UNKNOWN_MARKER), reported.remove(IS_UNKNOWN_MARKER), last_import),
            _merge_markers(history, reported, cluster_coverage, start, end),
        ]
        stored = pl.concat([stored.remove(has_history), timelines.merge_equal_rows(pl.concat(parts))])
    _replace_if_changed(transaction, "capacity", stored_rows, stored)


def _merge_amounts(stored: pl.DataFrame, reported: pl.DataFrame, last_import: float) -> list[pl.DataFrame]:
    """Return the nodes, and the events of the cluster: its downtime and its total sizes.

    A scheduler describes past nodes as they are today, so the stored ones take precedence. Its events take precedence
    over the stored ones, which remain where it has purged them.
    """
    reported_nodes, reported_events = reported.filter(_IS_NODE_LIST), reported.remove(_IS_NODE_LIST)
    if reported_nodes.is_empty():
        return [stored]
    # The nodes changed no earlier than the first reported change. That of a snapshot is the time of the snapshot.
    changes = reported.filter(pl.col("role") != "down", START > last_import)
    node_end = changes.select(START.min().fill_null(last_import)).item() if math.isfinite(last_import) else last_import
    event_end = max(last_import, reported_nodes.select(START.min()).item())
    stored_nodes = _close_rows(stored.filter(_IS_NODE_LIST), node_end)
    stored_events = _close_rows(stored.remove(_IS_NODE_LIST), event_end)
    return [
        stored_nodes,
        timelines.subtract_timeline(reported_nodes, stored_nodes, ["cluster"]),
        reported_events,
        timelines.subtract_timeline(stored_events, reported_events, _ROLE_KEY),
    ]


def _merge_markers(
    stored: pl.DataFrame, reported: pl.DataFrame, covered: pl.DataFrame, start: float, end: float
) -> pl.DataFrame:
    """Return the markers of unknown amounts, without the time for which any import knew those amounts."""
    key = ["resource", "role"]
    stored_markers, reported_markers = stored.filter(IS_UNKNOWN_MARKER), reported.filter(IS_UNKNOWN_MARKER)
    kinds = pl.concat([stored_markers, reported_markers]).select(key).unique()
    known_before = timelines.subtract_timeline(kinds.join(covered, how="cross"), stored_markers, key)
    known_now = timelines.subtract_timeline(kinds.with_columns(start=start, end=end), reported_markers, key)
    # That jobs are hidden now says nothing about those that other imports or logs supply.
    are_jobs_hidden = pl.col("role") == "provided"
    reported_markers = reported_markers.with_columns(
        pl.when(are_jobs_hidden).then(pl.col(bound).clip(start, end)).otherwise(bound) for bound in ("start", "end")
    )
    markers = pl.concat([stored_markers, reported_markers])
    return timelines.subtract_timeline(markers, pl.concat([known_before, known_now]), key)


def record_settings(
    transaction: Transaction, table: str, current_rows: pl.DataFrame, clusters: Collection[str | None], now: datetime
) -> None:
    """Record that `current_rows` are all the rows of `table` for `clusters`, from `now` on.

    The first rows of a cluster have no start, like those of a live query. A table without intervals holds readings.
    """
    stored_rows = keyed_tables.read_table(transaction, table)
    if "start_time" not in TABLES[table].key:
        keyed_tables.upsert_rows(transaction, table, _drop_repeated_readings(table, stored_rows, current_rows))
        return
    stored, current = timelines.convert_to_timeline(stored_rows), timelines.convert_to_timeline(current_rows)
    is_reported = pl.col("cluster").is_in([*clusters, *current["cluster"].unique()], nulls_equal=True)
    has_history = pl.col("cluster").is_in(stored["cluster"].implode(), nulls_equal=True)
    parts = [
        stored.remove(is_reported),
        _close_rows(stored.filter(is_reported), now.timestamp()),
        current.with_columns(start=pl.when(has_history).then(now.timestamp()).otherwise(START)),
    ]
    _replace_if_changed(transaction, table, stored_rows, timelines.merge_equal_rows(pl.concat(parts)))


def _drop_repeated_readings(table: str, stored_rows: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    """Drop the `readings` that differ from the newest stored one only in their timestamps."""
    value_columns = stored_rows.drop(pl.selectors.datetime()).columns
    identity = [name for name in TABLES[table].key if name in value_columns]
    newest_rows = stored_rows.sort(TABLES[table].key).unique(identity, keep="last")
    return readings.join(newest_rows, value_columns, "anti", nulls_equal=True)


def _close_rows(timeline: pl.DataFrame, end: float) -> pl.DataFrame:
    return timeline.with_columns(end=pl.when(_IS_OPEN).then(end).otherwise(END)).filter(START < END)


def _replace_if_changed(transaction: Transaction, table: str, stored_rows: pl.DataFrame, merged: pl.DataFrame) -> None:
    rows = timelines.convert_to_dated_rows(merged).select(stored_rows.columns)
    if not rows.hash_rows().sort().equals(stored_rows.hash_rows().sort()):
        keyed_tables.replace_table(transaction, table, rows)
