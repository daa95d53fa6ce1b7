"""Operations on dated rows, such as those of `capacity`, in which a null `start_time` or `end_time` is an open bound.

A timeline is a frame of such rows whose bounds are `start` and `end` instead: seconds since the epoch, and infinite
where open. So the functions of `intervals` apply to it. In the `by` columns, null is a value like any other.
"""

import math
from collections.abc import Sequence

import polars as pl

from corehours.model import intervals
from corehours.model.intervals import END, START
from corehours.model.schema import TIMESTAMP

CLOSE_OPEN_BOUNDS = (START.fill_null(-math.inf), END.fill_null(math.inf))


def convert_to_timeline(rows: pl.DataFrame) -> pl.DataFrame:
    seconds = {bound: pl.col(f"{bound}_time").dt.epoch("us") / 1e6 for bound in ("start", "end")}
    return rows.with_columns(**seconds).with_columns(CLOSE_OPEN_BOUNDS).drop("start_time", "end_time")


def convert_to_dated_rows(timeline: pl.DataFrame) -> pl.DataFrame:
    timestamps = {
        f"{bound}_time": (pl.col(bound) * 1e6).round().cast(pl.Int64, strict=False).cast(TIMESTAMP)
        for bound in ("start", "end")
    }
    return timeline.with_columns(**timestamps).drop("start", "end")


def intersect_timelines(rows: pl.DataFrame, other: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Return the overlap of each pair of rows with equal `by`. A column that both have gets the suffix `_right`."""
    pairs = rows.join(other, by, nulls_equal=True) if by else rows.join(other, how="cross")
    return (
        pairs.with_columns(pl.max_horizontal(START, "start_right"), pl.min_horizontal(END, "end_right"))
        .drop("start_right", "end_right")
        .filter(START < END)
    )


def subtract_timeline(rows: pl.DataFrame, other: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Return the parts of `rows` that no row of `other` with equal `by` overlaps."""
    merged = intervals.merge_intervals(other.filter(START < END), by)
    previous_end = END.shift(fill_value=-math.inf).over(by or pl.lit(0))
    last_ends = pl.concat([rows.select(*by, end=pl.lit(-math.inf)), merged.select(*by, END)])
    last_ends = last_ends.group_by(by).agg(END.max()) if by else last_ends.max()
    gaps = [merged.select(*by, start=previous_end, end=START), last_ends.select(*by, start=END, end=math.inf)]
    return intersect_timelines(rows, pl.concat(gaps), by)


def remove_overlaps(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Make the rows with equal `by` disjoint. Where two overlap, the one that starts first takes precedence."""
    previous_end = END.cum_max().shift(fill_value=-math.inf).over(by)
    return rows.sort("start", "end").with_columns(pl.max_horizontal(START, previous_end)).filter(START < END)


def merge_equal_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows that overlap or touch and are equal in all other columns. The order of the result is canonical."""
    value_columns = [name for name in rows.columns if name not in ("start", "end")]
    return intervals.merge_intervals(rows.filter(START < END), value_columns).select(rows.columns)
