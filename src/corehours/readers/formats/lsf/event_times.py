"""Parse the timestamps in the output of LSF's commands, such as `Mon Jan  1 12:30`, which often have no year."""

from datetime import UTC, datetime

import polars as pl

_WEEKDAY_INDICES = {"Mon": 0, "Tue": 1, "Wed": 2, "Thu": 3, "Fri": 4, "Sat": 5, "Sun": 6}
_CANDIDATE_YEAR_COUNT = 5


def to_iso_format(timestamp: pl.Expr, infer_year: bool) -> pl.Expr:
    """Convert `timestamp` to ISO 8601. If it has no year, the result is null, unless `infer_year` is set.

    The inferred year is the latest in which the date falls on the given weekday.
    """
    year_suffixes = [""]
    if infer_year:
        current_year = datetime.now(UTC).year
        year_suffixes += (f" {current_year - age}" for age in range(_CANDIDATE_YEAR_COUNT))
    candidates = (_parse_timestamp(timestamp + suffix, "%a %b %d %H:%M:%S %Y") for suffix in year_suffixes)
    return pl.coalesce(candidates).dt.to_string("%Y-%m-%dT%H:%M:%S")


def compute_duration(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """Return the seconds between two timestamps without a year, or null if their weekdays are inconsistent.

    Both are parsed in a leap year. Their weekdays then show whether a 29 February really lies between them.
    """
    start_time, end_time = (_parse_timestamp(text.str.slice(4) + " 2000", "%b %d %H:%M:%S %Y") for text in (start, end))
    start_day, end_day = (text.str.head(3).replace_strict(_WEEKDAY_INDICES, default=None) for text in (start, end))
    day_count = (end_time.dt.ordinal_day() - start_time.dt.ordinal_day()) % 366
    extra_days = (day_count - (end_day - start_day)) % 7
    seconds = (end_time - start_time).dt.total_seconds() % (366 * 86_400)
    return pl.when(extra_days <= 1).then(seconds - extra_days * 86_400)


def _parse_timestamp(timestamp: pl.Expr, time_format: str) -> pl.Expr:
    with_seconds = timestamp.str.replace("( [0-9]+:[0-9]{2})( |$)", "$1:00$2")
    return with_seconds.str.to_datetime(time_format, strict=False, cache=False)
