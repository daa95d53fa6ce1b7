"""Sum the frames of one metric in time bins."""

from collections.abc import Iterator

import polars as pl

from corehours.analysis.counters.bins import CLOCK_RESOLUTION, extend_bins, find_overrun
from corehours.analysis.counters.frames import (
    ELAPSED,
    RANK_COLUMNS,
    VALUE,
    FrameGroups,
    build_rate_column,
    clip_frames,
    is_gauge,
    select_frames,
)
from corehours.analysis.counters.partitioning import split_tracks
from corehours.analysis.counters.spreading import FIRST_BIN, SPREAD_STRATEGIES, STOP_BIN, build_index_edges
from corehours.errors import UsageError, require_known
from corehours.model import intervals, time_axis
from corehours.model.expressions import round_total
from corehours.model.intervals import END, LENGTH, START
from corehours.model.partitions import fold_frames
from corehours.model.selection import Selection

_TOTALS = pl.col("value", "elapsed", "processes")


def bin_metric(selection: Selection, metric: str, bins: pl.DataFrame, spread: str, by: list[str]) -> pl.DataFrame:
    """Return a row for each of the `bins` and each group. A gauge's `value` is its mean over the bin."""
    require_known("spread", [spread], SPREAD_STRATEGIES)
    partitioning = split_tracks(selection, metric)
    groups = FrameGroups.from_names(selection.tables, by)
    keys = groups.columns
    overruns = []

    def iter_totals(bins: pl.DataFrame, *, is_repeated: bool) -> Iterator[pl.DataFrame]:
        for totals, overrun in partitioning.map_step(_bin_frames, metric, bins, spread, by, is_repeated=is_repeated):
            if overrun is not None:
                overruns.append(overrun)
            yield totals

    def merge_totals(totals: pl.DataFrame) -> pl.DataFrame:
        return totals.group_by("bin", *keys).agg(_TOTALS.sum())

    totals = fold_frames(iter_totals(bins, is_repeated=False), merge_totals)
    if overruns:  # This is rare, and finding the last frame beforehand would take another pass every time.
        bins = extend_bins(bins, max(overruns))
        totals = fold_frames(iter_totals(bins, is_repeated=True), merge_totals)
    result = _build_result_rows(bins, totals, keys)
    result = result.join(totals, ["bin", *keys], "left", nulls_equal=True, maintain_order="left")
    result = result.with_columns(round_total(pl.col(name).fill_null(0)) for name in ("value", "elapsed", "processes"))
    if is_gauge(metric):
        result = result.with_columns(VALUE / LENGTH)
    throughput = pl.when(not is_gauge(metric)).then(VALUE / LENGTH).alias("throughput")
    rate, processes = build_rate_column(metric), pl.col("processes").round()
    return groups.restore_names(result.select("time", *keys, VALUE, ELAPSED, rate, processes, throughput, START, END))


def _bin_frames(
    partition: Selection, metric: str, bins: pl.DataFrame, spread: str, by: list[str], *, is_repeated: bool
) -> tuple[pl.DataFrame, float | None]:
    """Return parts of the totals of each `bin` and group, and the result of `find_overrun`, which invalidates them.

    A group has a row for its first and its last bin. A pass that `is_repeated` does not report untimed frames again.
    """
    strategy = SPREAD_STRATEGIES[spread]
    columns = dict.fromkeys(["entity", *strategy.frame_columns, *(RANK_COLUMNS if by else ())])
    frames = select_frames(partition, metric, *columns)
    frames = frames.drop_nulls(["start", "end"]) if is_repeated else partition.drop_untimed_rows(frames)
    groups = FrameGroups.from_names(partition.tables, by)
    frames = groups.add_key_columns(clip_frames(partition, metric, strategy.adjust_frames(frames)))
    if (overrun := find_overrun(bins, frames)) is not None:
        frames = frames.clear()
    time_edges = time_axis.get_bin_edges(bins)
    frames = _assign_bins(frames, time_edges, strategy.min_frame_length)

    keys, layout = groups.columns, strategy.build_layout(time_edges)
    parts: list[pl.DataFrame] = []
    if keys:
        bin_ranges = frames.group_by(keys).agg(FIRST_BIN.min(), STOP_BIN.max())
        _check_row_count(bin_ranges)
        parts += (bin_ranges.select(*keys, bin=index) for index in (FIRST_BIN, STOP_BIN - 1))
    value = VALUE * ELAPSED if is_gauge(metric) else VALUE
    amounts = _sum_equal_intervals(frames, keys, layout.start, layout.end, value=value, elapsed=ELAPSED)
    counts = _sum_equal_intervals(frames, keys, layout.first_counted_bin, STOP_BIN, processes=pl.lit(1.0))
    parts += (_integrate_over_bins(amounts, keys, layout.edges, amount / LENGTH) for amount in (VALUE, ELAPSED))
    parts.append(_integrate_over_bins(counts, keys, build_index_edges(time_edges), pl.col("processes")))
    return pl.concat(parts, how="diagonal_relaxed"), overrun


def _assign_bins(frames: pl.DataFrame, edges: pl.Series, min_frame_length: float) -> pl.DataFrame:
    """Add `first_bin` and `stop_bin`, such that each frame touches at least one bin."""
    # A job's start is rounded to the clock resolution, so a frame can cross an edge by that much.
    end = END.clip(edges[0] + CLOCK_RESOLUTION, edges[-1])
    frames = frames.with_columns(START.clip(edges[0], end - min_frame_length), end=end)
    tolerance = CLOCK_RESOLUTION / 2
    first_bins, stop_bins = intervals.find_bin_ranges(frames.select(START + tolerance, END - tolerance), edges)
    frames = frames.with_columns(first_bin=first_bins.clip(upper_bound=len(edges) - 2), stop_bin=stop_bins)
    return frames.with_columns(stop_bin=pl.max_horizontal(STOP_BIN, FIRST_BIN + 1))


def _sum_equal_intervals(
    frames: pl.DataFrame, keys: list[str], start: pl.Expr, end: pl.Expr, **amounts: pl.Expr
) -> pl.DataFrame:
    """Sum `amounts` over the frames of a group that have the same `start` and `end`."""
    rows = frames.lazy().select(*keys, start=start.cast(pl.Float64), end=end.cast(pl.Float64), **amounts)
    return rows.filter(START < END).group_by(*keys, START, END).sum().collect()


def _integrate_over_bins(rows: pl.DataFrame, keys: list[str], edges: pl.Series, density: pl.Expr) -> pl.DataFrame:
    """Integrate `density` over the intervals in `rows`, and return each bin's total under the same name."""
    totals = intervals.spread_over_bins(rows.select(*keys, START, END, amount=density), edges, keys)
    return totals.rename({"total": density.meta.output_name()})


def _build_result_rows(bins: pl.DataFrame, totals: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return all `bins` or, for each group, the bins from its first frame to its last."""
    if not keys:
        return bins
    bin_ranges = totals.group_by(keys).agg(first_bin=pl.min("bin"), stop_bin=pl.max("bin") + 1)
    _check_row_count(bin_ranges)
    rows = bin_ranges.select(*keys, bin=pl.int_ranges(FIRST_BIN, STOP_BIN)).explode("bin")
    return rows.join(bins, "bin").sort("bin", *keys, nulls_last=True)


def _check_row_count(bin_ranges: pl.DataFrame) -> None:
    if (row_count := bin_ranges.select((STOP_BIN - FIRST_BIN).sum()).item()) > time_axis.MAX_BINS:
        raise UsageError(f"these groups and bins make {row_count:,} rows; the limit is {time_axis.MAX_BINS:,}")
