"""Decide the time window that utilization is measured over."""

import math
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting.capacity import Capacity
from corehours.errors import log_note
from corehours.model import intervals
from corehours.model.intervals import END, START
from corehours.model.job_extent import JobExtent
from corehours.model.selection import Selection


class Window(NamedTuple):
    """A time interval, in seconds from the origin of the trace."""

    start: float
    end: float


def resolve_window(selection: Selection, capacity: Capacity) -> Window | None:
    """Return the window, or None if the source has no timestamps.

    Each bound is the first that applies: `since` or `until`; the date of a live query, or of a store's imports; with a
    capacity, the inferred date of the export; the first start or the last end.
    """
    if query_dates := selection.tables.window:
        query_window = Window(*map(selection.tables.clock.to_offset, query_dates))
        return _clip_query_window(selection, query_window, capacity)
    coverage = select_coverage(selection, capacity)
    if not coverage.is_empty() and coverage["cluster"].n_unique() == len(capacity.clusters):
        return _clip_query_window(selection, Window(*coverage.select(START.min(), END.max()).row(0)), capacity)
    jobs = JobExtent(selection.tables, selection.cluster_conditions)
    extent = _compute_recorded_extent(selection, capacity, jobs)
    if extent is None:
        return None
    has_since, has_until = math.isfinite(selection.since), math.isfinite(selection.until)
    is_inferred = capacity.origin in ("user", "cluster") and not (has_since and has_until)
    default = Window(*bounds) if is_inferred and (bounds := jobs.infer_export_interval()) else extent
    start = selection.since if has_since else min([default.start, *coverage["start"]])
    end = selection.until if has_until else max([default.end, *coverage["end"]])
    if start < end:
        return Window(start, end)
    # The user's bound lies beyond the default for the other one. Extend that to the records, so that start <= end.
    return Window(start if has_since else min(extent.start, start, end), end if has_until else max(extent.end, start))


def select_coverage(selection: Selection, capacity: Capacity) -> pl.DataFrame:
    """Return the `start` and `end` of the intervals for which a store has all jobs of each selected `cluster`."""
    tables = selection.tables
    coverage = tables.coverage.select(
        tables.cluster_name,
        start=tables.clock.to_offset_column("start_time"),
        end=tables.clock.to_offset_column("end_time"),
    )
    if tables.has_sessions and capacity.origin != "cluster":
        return coverage.clear()  # A session does not depend on the imports from a scheduler.
    coverage = coverage.join(capacity.clusters.to_frame(), "cluster", "semi", nulls_equal=True)
    return intervals.merge_intervals(coverage, ["cluster"])


def _clip_query_window(selection: Selection, query_window: Window, capacity: Capacity) -> Window:
    """Return the selected part of `query_window`, outside of which jobs are missing."""
    tables = selection.tables
    start, end = max(query_window.start, selection.since), min(query_window.end, selection.until)
    if math.isfinite(selection.since):
        if selection.since < query_window.start and not tables.window:
            log_note(f"the store lacks the jobs before {tables.clock.format_offset(start)}; import them with `since=`")
    elif capacity.rows is not None:
        # The cluster was installed, or its nodes were first recorded, after the start of the query.
        first_start = capacity.rows.drop_nulls("amount").select(START.min()).item()
        if start < first_start < end:
            start = first_start
            if not tables.window:
                log_note(f"the window starts at {tables.clock.format_offset(start)}: no earlier capacity is recorded")
    if tables.history_start and start < (history_start := tables.clock.to_offset(tables.history_start)):
        start = history_start
        log_note(
            f"the window starts at {tables.clock.format_offset(start)}: the scheduler has no job that ended earlier"
        )
    return Window(min(start, end), end)


def _compute_recorded_extent(selection: Selection, capacity: Capacity, jobs: JobExtent) -> Window | None:
    """Return the first start and the last end of the pilots' capacity, or else of all holds and all such capacity."""
    tables = selection.tables
    if capacity.origin == "pilots" and capacity.rows is not None:
        interval_tables = [capacity.rows.lazy()]
    else:
        # The dates of a cluster's nodes do not show for which time the source has its jobs.
        other_capacity = tables.capacity.drop_nulls("entity") if tables.has_jobs else tables.capacity
        job_bounds = pl.LazyFrame([jobs.find_run_bounds()], dict.fromkeys(Window._fields, pl.Float64), orient="row")
        interval_tables = [job_bounds, other_capacity]
        if tables.has_session_tables:
            sessions = replace(selection, tables=tables.select_sessions())
            interval_tables.append(sessions.tables.holds.filter(sessions.is_on_selected_cluster))
    bounds = pl.concat(table.select(START, END) for table in interval_tables)
    first_start, last_end = bounds.select(START.min(), END.max()).collect().row(0)
    return None if first_start is None or last_end is None else Window(first_start, last_end)
