"""The interval from `since` to `until` in which an entry or a table row applies."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple
lazy import difflib

import polars as pl

from corehours.site import cell_values
from corehours.site.problems import ProblemList
from corehours.site.spreadsheets import Sheet

BOUND_KEYS = ("since", "until")
# The bounds of a row as numbers, which are infinite if they are open.
_LOWER_BOUND = pl.col("start_time").dt.epoch("us").cast(pl.Float64).fill_null(-math.inf)
_UPPER_BOUND = pl.col("end_time").dt.epoch("us").cast(pl.Float64).fill_null(math.inf)

# A bound beyond these is open. The margin covers the UTC offset and the time of day of a clipped date.
OPEN_SINCE = datetime.combine(cell_values.FIRST_DATE + timedelta(days=2), time(), UTC)
OPEN_UNTIL = datetime.combine(cell_values.LAST_DATE - timedelta(days=2), time(), UTC)

_MIN_TYPO_SIMILARITY = 0.85


class Validity(NamedTuple):
    """The bounds are in UTC, and None if they are open."""

    since: datetime | None = None
    until: datetime | None = None


def describe_inverted_bounds(since: str, until: str) -> str:
    return f"since ({since}) must be before until ({until}), which is exclusive"


def parse_validities(sheet: Sheet, timezone: str, problems: ProblemList) -> pl.DataFrame:
    """Return `start_time`, `end_time`, `location` and `is_valid` for each row of `sheet`."""
    for column in sheet.rows.columns:
        for key in {*difflib.get_close_matches(column, BOUND_KEYS, cutoff=_MIN_TYPO_SIMILARITY)} - {column}:
            problems.add_problem(sheet.header_location, f"there is a column {column!r}; did you mean {key}?")
    since, until = map(sheet.get_column, BOUND_KEYS)
    start_times, end_times = cell_values.parse_times(sheet, BOUND_KEYS, timezone, problems)
    is_inverted = (start_times >= end_times).fill_null(False)
    sheet.report_rows(is_inverted, lambda index: describe_inverted_bounds(since[index], until[index]), problems)
    is_valid = (since.is_null() == start_times.is_null()) & (until.is_null() == end_times.is_null()) & ~is_inverted
    rows = pl.DataFrame(
        {"start_time": start_times, "end_time": end_times, "location": sheet.locations, "is_valid": is_valid}
    )
    return rows.with_columns(
        pl.when(pl.col("start_time") > OPEN_SINCE).then("start_time"),
        pl.when(pl.col("end_time") < OPEN_UNTIL).then("end_time"),
    )


def find_overlaps(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Return the `rows` that overlap one with equal `by` that starts no later. Its columns have the suffix `_other`."""
    if by:
        rows = rows.filter(pl.struct(by).is_duplicated())
    rows = rows.sort(_LOWER_BOUND, maintain_order=True).with_row_index("row_index")
    # Of the rows before it, a row can only overlap one if it overlaps the one that ends last.
    last_index = pl.when(_UPPER_BOUND == _UPPER_BOUND.cum_max()).then("row_index").forward_fill().shift()
    has_overlap = _LOWER_BOUND < _UPPER_BOUND.cum_max().shift()
    other_index = pl.when(has_overlap).then(last_index)
    overlaps = rows.with_columns(other_index=other_index.over(by) if by else other_index).drop_nulls("other_index")
    return overlaps.hstack(rows[overlaps["other_index"]].select(pl.all().name.suffix("_other")))
