"""Operations on time ranges in the form that notebooks use: lists of `[start, end]`."""

from typing import Any

import polars as pl

from corehours.errors import UsageError
from corehours.model import intervals
from corehours.radical.arguments import parse_windows
from corehours.radical.cache import Rows


class NoDurationError(UsageError, ValueError):
    """No entity was ever between the two points. Notebooks expect a ValueError for this."""


def clip_ranges(ranges: Rows, time: Any, *, collapse: bool) -> Rows:
    """Return a sorted copy of `ranges`, clipped to the windows `time`. `collapse` merges ranges that overlap."""
    if not time and len(ranges) < 2:
        return [list(bounds) for bounds in ranges]
    table = pl.DataFrame(ranges, {"start": pl.Float64, "end": pl.Float64}, orient="row")
    table = pl.concat(intervals.clip_intervals(table, start, end) for start, end in parse_windows(time))
    table = intervals.merge_intervals(table) if collapse else table.sort("start", "end")
    return [list(bounds) for bounds in table.rows()]


def sum_ranges(ranges: Rows) -> float:
    """Return the total length of `ranges`, or raise `NoDurationError` if there are none."""
    if not ranges:
        raise NoDurationError("no duration: no entity was between these two points")
    return float(round(sum(end - start for start, end in ranges), 6))
