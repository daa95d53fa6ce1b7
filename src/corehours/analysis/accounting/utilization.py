"""Utilization of cores or GPUs: by activity or group, as a summary, at an instant, and over time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from corehours.analysis.accounting.capacity import list_selected_clusters
from corehours.analysis.accounting.interval_sums import Aggregation, sum_intervals, sum_seconds
from corehours.analysis.accounting.resource_intervals import ROLE, SECONDS
from corehours.analysis.accounting.resource_scope import ResourceScope, resolve_scope
from corehours.analysis.accounting.role_totals import IS_CAPACITY, divide_capacity, sum_by_role
from corehours.analysis.accounting.waiting import IDLE_WHILE_WAITING, Waits, find_waits
from corehours.analysis.accounting.window import Window
from corehours.analysis.activities import override_activities
from corehours.analysis.groups import restore_group_names
from corehours.analysis.options import require_at_most_one
from corehours.analysis.result_types import cast_to_schema
from corehours.errors import UsageError, log_note, warn
from corehours.model import intervals, time_axis
from corehours.model.expressions import divide_or_null
from corehours.model.filters import parse_offset
from corehours.model.intervals import END, LENGTH, START
from corehours.model.names import Names, parse_names
from corehours.model.selection import Selection
from corehours.model.sessions.definitions import DefinitionsSpec
from corehours.model.time_axis import Clock, TimeSpec


def compute_utilization(
    selection: Selection,
    *,
    resource: str = "cpu",
    capacity: float | None = None,
    by: Names | None = None,
    summary: bool = False,
    at: TimeSpec | float | None = None,
    every: str | float | None = None,
    split_idle: bool = False,
    activities: DefinitionsSpec | None = None,
) -> pl.DataFrame:
    """Return the result of `Trace.utilization`, which documents the parameters."""
    require_at_most_one(summary=summary, at=at, every=every)
    require_at_most_one(summary=summary, split_idle=split_idle)
    selection = override_activities(selection, activities)
    is_time_series = at is not None or every is not None
    groups = parse_names(by or [])
    if split_idle and is_time_series and not groups:
        groups = ["activity"]  # An ungrouped time series has a single column for idle time.
    if summary and "queue" in groups and capacity is None and (queues := _list_queues(selection, resource)):
        return _summarize_queues(selection, resource, queues, groups)
    instant = None if at is None else parse_offset(selection.tables, at)
    scope = resolve_scope(selection, resource, capacity, groups, split_idle=split_idle, instant=instant)
    if summary:
        result = _compute_summary(selection, scope)
    elif instant is not None:
        result = _compute_at_instant(selection, scope, instant, is_now=at == "now")
    elif every is not None:
        result = _compute_over_time(selection, scope, every)
    else:
        result = _compute_breakdown(selection, scope)
    return cast_to_schema(restore_group_names(result, scope.group_keys))


def _list_queues(selection: Selection, resource: str) -> list[str]:
    """Return the selected queues that have nodes with `resource` on the selected clusters."""
    rows = selection.tables.capacity.filter(pl.col("amount") > 0, resource=resource)
    rows = rows.join(list_selected_clusters(selection).to_frame().lazy(), "cluster", "semi", nulls_equal=True)
    queues = set(rows.select(pl.col("queues").explode().drop_nulls().unique()).collect().to_series())
    return sorted(queues if selection.queues is None else queues & selection.queues)


def _summarize_queues(selection: Selection, resource: str, queues: list[str], by: list[str]) -> pl.DataFrame:
    """Return the summary of each of the `queues` in turn, because a node may belong to several."""
    other_groups = [name for name in by if name != "queue"]
    summaries = []
    for queue in queues:
        queue_selection = replace(selection.add_condition(pl.col("queue") == queue), queues=frozenset([queue]))
        summary = compute_utilization(queue_selection, resource=resource, by=other_groups, summary=True)
        summaries.append(summary.with_columns(queue=pl.lit(queue)))
    return pl.concat(summaries).select(*by, pl.exclude(by))


def _compute_summary(selection: Selection, scope: ResourceScope) -> pl.DataFrame:
    """Return the totals of the window, or those of each group over the time in which it was provided."""
    clock, capacity_keys = selection.tables.clock, list(scope.capacity_keys)
    for name in scope.by:
        if name not in scope.capacity_keys.values():
            raise UsageError(
                f"`summary=True` requires a capacity for each {name}, and the source records none; "
                f"omit it to see what each {name} held"
            )
    waits = find_waits(selection, scope)
    reduce = partial(_sum_with_lifetimes, window=scope.window, waits=waits)
    aggregation = Aggregation(reduce=reduce, labels=[*scope.group_keys, "role"], waits=waits)
    rows, scope = sum_intervals(selection, scope, aggregation)
    _log_window(clock, scope)
    totals = sum_by_role(rows, scope, has_waits=waits is not None)
    if scope.by:
        lifetimes = rows.group_by(capacity_keys).agg(START.min(), END.max())
        totals = totals.join(lifetimes, capacity_keys, "left", nulls_equal=True)
        totals = totals.sort("start", *capacity_keys, nulls_last=True)
    else:
        start, end = scope.window or (None, None)
        totals = totals.with_columns(start=pl.lit(start, pl.Float64), end=pl.lit(end, pl.Float64))
    return totals.select(
        *scope.group_keys,
        "provided",
        (pl.col("busy") + pl.col("overhead")).alias("consumed"),
        pl.col("busy", "idle", "utilization", "overhead", "other", "down"),
        start_time=clock.to_timestamp_column(START),
        end_time=clock.to_timestamp_column(END),
        idle_while_waiting=IDLE_WHILE_WAITING,
    )


def _sum_with_lifetimes(rows: pl.DataFrame, window: Window | None, waits: Waits | None) -> pl.DataFrame:
    """Sum `seconds` by the labels. The `provided` sums keep their first `start` and last `end`."""
    rows = _clip_to_window(rows, window)
    rows = pl.concat([rows, *(waits.iter_seconds(rows) if waits else [])])
    sums = rows.group_by(pl.exclude("start", "end", "seconds", "pool")).agg(START.min(), END.max(), SECONDS.sum())
    return sums.with_columns(pl.when(ROLE == "provided").then(pl.col("start", "end")).name.keep())


def _compute_breakdown(selection: Selection, scope: ResourceScope) -> pl.DataFrame:
    """Return a row for each activity or group, treating the whole window as one bin."""
    reduce = partial(_sum_in_window, window=scope.window)
    aggregation = Aggregation(reduce=reduce, labels=[*scope.group_keys, "role", "activity"])
    rows, scope = sum_intervals(selection, scope, aggregation)
    _log_window(selection.tables.clock, scope)
    parts = divide_capacity(rows.with_columns(bin=0), scope, pl.DataFrame({"bin": [0]}, {"bin": pl.Int32}))
    held_seconds = pl.when(ROLE.is_in(["busy", "overhead", "other"])).then(SECONDS)
    share_of_work = divide_or_null(held_seconds, held_seconds.sum().over("bin", *scope.capacity_keys))
    return parts.select(*scope.group_keys, "activity", "seconds", "share", share_of_work=share_of_work)


def _sum_in_window(rows: pl.DataFrame, window: Window | None) -> pl.DataFrame:
    return sum_seconds(_clip_to_window(rows, window).drop("start", "end"))


def _compute_at_instant(selection: Selection, scope: ResourceScope, time: float, *, is_now: bool) -> pl.DataFrame:
    clock = selection.tables.clock
    window_start, window_end = scope.window or (time, time)
    if selection.tables.window and is_now:
        time = window_end - 1e-3  # the last instant that the live query covers
    selection = replace(selection, since=time, until=time)  # No other jobs need to be read.
    waits = None if scope.by else find_waits(selection, scope)
    reduce = partial(_sum_at_instant, time=time, window=Window(window_start, window_end), waits=waits)
    amounts, scope = sum_intervals(selection, scope, _build_series_aggregation(scope, reduce, waits))
    result = _build_time_series(clock, scope, amounts, pl.DataFrame({"bin": [0], "time": [time]}), waits)
    if window_start <= time <= window_end:
        return result
    warn(
        f"{clock.format_offset(time)} is outside the recorded window, "
        f"{clock.format_offset(window_start)} to {clock.format_offset(window_end)}"
    )
    return result.with_columns(pl.when(False).then(pl.col(pl.Float64).exclude("time")))


def _sum_at_instant(rows: pl.DataFrame, time: float, window: Window, waits: Waits | None) -> pl.DataFrame:
    """Return the amounts at `time` in the column `seconds`, as for a bin of one second."""
    # Intervals exclude their end, but at the window's end the capacity counts: it shows that nothing runs any more.
    is_final_capacity = IS_CAPACITY & (END == time) & (time == window.end)
    rows = rows.filter(window.start <= time <= window.end, intervals.contains_time(time) | is_final_capacity)
    rows = _add_amounts(rows)
    rows = pl.concat([rows, *(waits.iter_amounts(rows, time) if waits else [])])
    return sum_seconds(rows.select(pl.exclude("start", "end", "amount", "pool"), bin=0, seconds="amount"))


def _compute_over_time(selection: Selection, scope: ResourceScope, every: str | float) -> pl.DataFrame:
    """Return the mean amounts in bins of length `every`."""
    clock = selection.tables.clock
    bins = clock.build_bins(every, *(scope.window or (0.0, 0.0)))
    waits = None if scope.by else find_waits(selection, scope)
    reduce = partial(_sum_over_bins, edges=time_axis.get_bin_edges(bins), waits=waits)
    totals, scope = sum_intervals(selection, scope, _build_series_aggregation(scope, reduce, waits))
    _log_window(clock, scope)
    means = totals.with_columns(SECONDS / bins.select(LENGTH).to_series().gather(totals["bin"]))
    series = _build_time_series(clock, scope, means, bins.filter(LENGTH > 0), waits)
    if time_axis.normalize_bin_size(every) not in time_axis.PERIODS:
        return series
    names = bins.select("time", period_name=clock.name_bins(every, bins["time"]))
    return series.join(names, "time", "left", maintain_order="left")


def _sum_over_bins(rows: pl.DataFrame, edges: pl.Series, waits: Waits | None) -> pl.DataFrame:
    rows = _add_amounts(rows)
    labels = [name for name in rows.columns if name not in ("start", "end", "amount", "pool")]
    totals = [intervals.spread_over_bins(rows, edges, labels), *(waits.iter_bin_totals(rows, edges) if waits else [])]
    return pl.concat(totals).rename({"total": "seconds"})


def _build_series_aggregation(
    scope: ResourceScope, reduce: Callable[[pl.DataFrame], pl.DataFrame], waits: Waits | None
) -> Aggregation:
    labels = [*scope.group_keys, "role", "activity"] if scope.by else ["role"]
    return Aggregation(reduce=reduce, labels=labels, waits=waits, requires_timestamps=True)


def _build_time_series(
    clock: Clock, scope: ResourceScope, amounts: pl.DataFrame, bins: pl.DataFrame, waits: Waits | None
) -> pl.DataFrame:
    """Return a row for each of the `bins` or, with groups, for each bin and group. `amounts` are in `seconds`."""
    bound_columns = [name for name in ("start", "end") if name in bins]
    timestamp = clock.to_timestamp_column(pl.col("time"))
    calendar_time = pl.when(timestamp >= time_axis.FIRST_CALENDAR_TIME).then(timestamp)
    bins = bins.with_columns(pl.col("bin").cast(pl.Int64), timestamp=calendar_time)
    amounts = amounts.cast({"bin": pl.Int64})
    if not scope.by:
        totals = sum_by_role(amounts, scope, bins, has_waits=waits is not None)
        parts = ("provided", "busy", "overhead", "idle", "other", "down", "utilization")
        return totals.select("time", "timestamp", *parts, *bound_columns, IDLE_WHILE_WAITING)
    return divide_capacity(amounts, scope, bins).select(
        "time", "timestamp", *scope.group_keys, "activity", SECONDS.alias("amount"), "share", *bound_columns
    )


def _log_window(clock: Clock, scope: ResourceScope) -> None:
    if scope.window:
        log_note(f"window: {clock.format_offset(scope.window.start)} to {clock.format_offset(scope.window.end)}")


def _clip_to_window(rows: pl.DataFrame, window: Window | None) -> pl.DataFrame:
    """Return the rows clipped to the window. Rows without timestamps are kept unchanged."""
    if window is None:
        return rows
    return rows.filter(intervals.overlaps_window(*window).fill_null(True)).with_columns(
        SECONDS * intervals.compute_overlap_fraction(*window), START.clip(*window), END.clip(*window)
    )


def _add_amounts(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace `seconds` with each interval's mean `amount` of cores or GPUs, and drop the intervals of length 0."""
    return rows.filter(LENGTH > 0).with_columns(amount=SECONDS / LENGTH).drop("seconds")
