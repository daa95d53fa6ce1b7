"""The interval algebra, on frames with numeric `start` and `end` columns.

An interval includes its start and excludes its end. An empty interval is a point: it adds nothing to a total, but it
has a position. Time and memory grow with the number of input and output rows, never with their product.

`by` names the columns that partition the rows into independent groups. `edges` are sorted bin boundaries: bin `i`
extends from `edges[i]` to `edges[i + 1]`.
"""

from collections.abc import Sequence

import polars as pl

START = pl.col("start")
END = pl.col("end")
LENGTH = END - START
_AMOUNT = pl.col("amount")


def overlaps_window(window_start: float, window_end: float) -> pl.Expr:
    """Return whether an interval overlaps the window, or is a point inside it."""
    return (START < window_end) & ((END > window_start) | (START >= window_start))


def contains_time(time: float) -> pl.Expr:
    return (START <= time) & (END > time)


def compute_overlap_fraction(window_start: float, window_end: float) -> pl.Expr:
    """Return the fraction of an overlapping interval that is inside the window. For a point it is 1."""
    overlap = END.clip(window_start, window_end) - START.clip(window_start, window_end)
    return pl.when(LENGTH > 0).then(overlap / LENGTH).otherwise(1.0)


def clip_intervals(frame: pl.DataFrame, window_start: float, window_end: float) -> pl.DataFrame:
    """Drop the intervals outside the window, and trim the others to it."""
    return frame.filter(overlaps_window(window_start, window_end)).with_columns(
        START.clip(window_start, window_end), END.clip(window_start, window_end)
    )


def merge_intervals(frame: pl.DataFrame, by: Sequence[str] = ()) -> pl.DataFrame:
    """Merge the intervals of each group that overlap or touch."""
    # With starts and ends sorted independently, a gap is a start that is greater than the end in the previous row.
    ends = frame.select(*by, END).sort(*by, "end")["end"]
    bounds = frame.select(*by, START).sort(*by, "start").with_columns(ends)
    group_changes = [pl.col(column).ne_missing(pl.col(column).shift()) for column in by]
    follows_gap = (START > END.shift()).fill_null(True)
    is_first = bounds.select(pl.any_horizontal(*group_changes, follows_gap)).to_series()
    is_last = is_first.shift(-1, fill_value=True)
    return bounds.filter(is_first).with_columns(bounds["end"].filter(is_last))


def sweep_amounts(frame: pl.DataFrame, by: Sequence[str] = ()) -> pl.DataFrame:
    """Sum `amount` over time. Return one row for each interval between two consecutive bounds, gaps included."""

    def apply_per_group(expression: pl.Expr) -> pl.Expr:
        return expression.over(by) if by else expression

    amount = _AMOUNT.cast(pl.Float64)
    increments = frame.select(*by, START, amount, depth_change=1)
    decrements = frame.select(*by, END.alias("start"), -amount, depth_change=-1)
    # In a gap the sum is exactly 0, whatever rounding error the cumulative sum carries.
    running_total = pl.when(pl.col("depth_change").cum_sum() > 0).then(amount.cum_sum()).otherwise(0.0)
    return (
        pl.concat([increments, decrements])
        .sort("start")
        .select(*by, START, end=apply_per_group(START.shift(-1)), amount=apply_per_group(running_total))
        .filter(START < END)
    )


def split_intervals(frame: pl.DataFrame, edges: pl.Series) -> pl.DataFrame:
    """Split the intervals at `edges`. Return one row for each piece, with its index in the column `bin`."""
    clipped = clip_intervals(frame, edges[0], edges[-1])
    first_bin, end_bin = find_bin_ranges(clipped, edges)
    pieces = clipped.with_columns(bin=pl.int_ranges(first_bin, pl.max_horizontal(end_bin, first_bin + 1)))
    pieces = pieces.explode("bin")
    bins = pieces["bin"]
    return pieces.with_columns(
        START.clip(lower_bound=pl.lit(edges.gather(bins))), END.clip(upper_bound=pl.lit(edges.gather(bins + 1)))
    )


def spread_over_bins(frame: pl.DataFrame, edges: pl.Series, by: Sequence[str] = ()) -> pl.DataFrame:
    """Integrate `amount` over each `bin`, into the column `total`. A bin whose total is 0 has no row."""
    clipped = clip_intervals(frame.select(*by, START, END, _AMOUNT), edges[0], edges[-1])
    # An interval has a head in its first bin and a tail in its last. A sweep over bin indices sums the bins between.
    next_bin = edges.search_sorted(clipped["start"], side="right")
    binned = clipped.with_columns(next_bin=next_bin, head_end=edges.gather(next_bin))
    head_total = _AMOUNT * (END.clip(upper_bound="head_end") - START)
    heads = binned.lazy().select(*by, bin=pl.col("next_bin") - 1, total=head_total)
    crossing = binned.select(*by, END, _AMOUNT, "next_bin").filter(binned["end"] > binned["head_end"])
    last_bin = edges.search_sorted(crossing["end"], side="left") - 1
    multi_bin = crossing.lazy().with_columns(last_bin=last_bin, tail_start=edges.gather(last_bin))
    tails = multi_bin.select(*by, bin="last_bin", total=_AMOUNT * (END - pl.col("tail_start")))
    inner_ranges = multi_bin.select(*by, _AMOUNT, start="next_bin", end="last_bin").filter(START < END)
    inner_sums = inner_ranges.group_by(*by, START, END).agg(_AMOUNT.sum()).collect()
    inner_amounts = sweep_amounts(inner_sums, by).filter(_AMOUNT != 0)
    inner_bins = inner_amounts.with_columns(bin=pl.int_ranges(START, END)).explode("bin")
    middles = inner_bins.select(*by, "bin", total=_AMOUNT * edges.diff().gather(inner_bins["bin"] + 1))
    totals = pl.concat([heads, tails, middles.lazy()], how="vertical_relaxed").group_by("bin", *by).agg(pl.sum("total"))
    return totals.filter(pl.col("total") != 0).cast({"bin": pl.Int64}).collect()


def find_bin_ranges(frame: pl.DataFrame, edges: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return, for each interval, the index of the bin that contains its start and of the first bin after its end."""
    first_bin = edges.search_sorted(frame["start"], side="right").cast(pl.Int64) - 1
    end_bin = edges.search_sorted(frame["end"], side="left").cast(pl.Int64)
    return first_bin, end_bin
