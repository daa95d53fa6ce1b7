"""Count events per second."""

import math
from collections.abc import Iterable, Iterator

import polars as pl

from corehours.analysis.events.partitioning import keep_sampled_rows, map_in_time_order, prune_jobs
from corehours.analysis.result_types import cast_to_schema
from corehours.common.units import parse_positive_duration
from corehours.model.batches import collect_batches
from corehours.model.event_points import PointSpec
from corehours.model.filters import match_events
from corehours.model.intervals import END, LENGTH, START
from corehours.model.selection import Selection
from corehours.model.time_axis import Clock

_TIME, _COUNT = pl.col("time"), pl.col("count")


def iter_rate(
    selection: Selection, name: PointSpec, every: str | float | None = None, *, first: bool = False, trim: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield the result of `Trace.rate`, which documents the parameters, in batches."""
    is_counted = match_events(selection.tables, name)
    partial_times = map_in_time_order(prune_jobs(selection, [is_counted]), _list_times, is_counted, first=first)
    counts = _iter_cumulative_counts(partial_times)
    if every is None:
        bins = _iter_bins_between_events(counts)
    else:
        width = parse_positive_duration(every)
        bins = iter([_count_in_even_bins(selection.tables.clock, keep_sampled_rows(counts, width), width, trim=trim)])
    rate = _COUNT / LENGTH.round(6)
    return (cast_to_schema(rows.select(time="end", rate=rate, start="start", end="end")) for rows in bins)


compute_rate = collect_batches(iter_rate)


def _list_times(partition: Selection, is_counted: pl.Expr, *, first: bool) -> pl.DataFrame:
    events = partition.tables.compact_events.filter(partition.is_selected, is_counted)
    events = events.filter(_TIME >= partition.window_start, _TIME < partition.until)
    if first:
        events = events.group_by("entity").agg(_TIME.min())
    return events.select(_TIME).collect()


def _iter_cumulative_counts(partial_times: Iterable[tuple[pl.DataFrame, float]]) -> Iterator[pl.DataFrame]:
    """Yield each distinct `time` in order, with the `count` of events up to and including it."""
    pending: list[pl.DataFrame] = []
    event_count = 0
    for new_times, watermark in partial_times:
        times = pl.concat([*pending, new_times])
        pending = [times.filter(_TIME >= watermark)]
        times = times.filter(_TIME < watermark).sort("time")
        counts = times.with_columns(count=pl.int_range(pl.len()) + event_count + 1)
        yield counts.filter(_TIME.ne_missing(_TIME.shift(-1)))
        event_count += times.height


def _iter_bins_between_events(cumulative_counts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A bin includes its end. The first one also includes its start."""
    previous_edge = None
    for edges in cumulative_counts:
        if previous_edge is None or previous_edge.is_empty():
            previous_edge, edges = edges.head(1).with_columns(_COUNT * 0), edges.slice(1)
        edges = pl.concat([previous_edge, edges])
        previous_edge = edges.tail(1)
        yield edges.select(_COUNT.diff(), start=_TIME.shift(), end=_TIME).slice(1)


def _count_in_even_bins(clock: Clock, cumulative_counts: pl.DataFrame, width: float, *, trim: bool) -> pl.DataFrame:
    """Cover the events with bins of `width` seconds.

    Unless `trim` ends it at the last event, the last bin has the full width: a short one would show a false spike.
    """
    times = cumulative_counts["time"]
    if times.is_empty():
        return cumulative_counts.select(_COUNT, start=_TIME, end=_TIME)
    first_time, last_time = times[0], times[-1]
    bin_count = max(math.ceil(round((last_time - first_time) / width, 9)), 1)
    end = last_time if trim else round(first_time + bin_count * width, 6)
    bins = clock.build_bins(width, first_time, end).filter(START < END).head(bin_count)
    counts = cumulative_counts["count"].gather(times.search_sorted(bins["end"], side="right") - 1)
    return bins.with_columns(counts - counts.shift(fill_value=0))
