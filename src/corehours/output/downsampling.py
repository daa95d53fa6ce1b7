"""Reduce time series to the resolution of a chart.

Each input and output row has a `series`, and a `value` that is constant from `start` to `end`.
"""

import polars as pl

from corehours.model import intervals
from corehours.model.intervals import END, START


def choose_bin_edges(rows: pl.DataFrame, max_bins: int) -> pl.Series:
    """Return the boundaries of `rows`, or evenly spaced edges if those would make more than `max_bins` bins."""
    boundaries = pl.concat([rows["start"], rows["end"]]).unique().sort()
    if len(boundaries) <= max_bins + 1:
        return boundaries
    return pl.linear_space(boundaries[0], boundaries[-1], max_bins + 1, eager=True)


def compute_bin_means(rows: pl.DataFrame, edges: pl.Series) -> pl.DataFrame:
    """Return the time-weighted mean of each series in each bin, which preserves its integral. An empty bin is 0."""
    totals = intervals.spread_over_bins(rows.drop_nulls("value").with_columns(amount="value"), edges, ["series"])
    series = rows.select(pl.col("series").unique(maintain_order=True))
    grid = series.join(pl.select(bin=pl.int_range(len(edges) - 1)), how="cross")
    bins = grid.join(totals, ["series", "bin"], "left", maintain_order="left")
    bins = _add_bin_bounds(bins.with_columns(value=pl.col("total").fill_null(0)), edges)
    return bins.with_columns(pl.col("value") / (END - START))


def compute_bin_peaks(rows: pl.DataFrame, edges: pl.Series) -> pl.DataFrame:
    """Return the maximum of each series in each bin. An empty bin has no row."""
    pieces = intervals.split_intervals(rows, edges).filter(START < END)
    peaks = pieces.group_by("series", "bin").agg(pl.max("value").cast(pl.Float64)).sort("bin")
    return _add_bin_bounds(peaks, edges)


def _add_bin_bounds(bins: pl.DataFrame, edges: pl.Series) -> pl.DataFrame:
    return bins.select("series", "value", start=edges.gather(bins["bin"]), end=edges.gather(bins["bin"] + 1))
