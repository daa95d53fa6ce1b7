"""Parse columns of numbers and dates in any locale's notation.

A value such as `1,234` or `03/01/2026` has one reading for each of two conventions. The other values of its column
decide which convention applies. If they do not, the value is an error.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

import polars as pl

from corehours.errors import UsageError
from corehours.model import time_axis
from corehours.model.schema import TIMESTAMP
from corehours.site.problems import ProblemList
from corehours.site.spreadsheets import Sheet

EXPECTED_TIME = "a date such as 2026-03-01 or 2026-03-01 14:30"
# Databases write an open bound as a date such as 9999-12-31. Dates are clipped to these, which then mean open.
FIRST_DATE, LAST_DATE = date(1900, 1, 1), date(2200, 1, 1)

_POINT, _COMMA = "a decimal point", "a decimal comma"
_NEUTRAL_SEPARATORS = " '\u2019\u202f\u2009_"  # these separate groups of digits under both conventions

_DAY_FIRST, _MONTH_FIRST = "the day first", "the month first"
_COMMON_DATE_FORMATS = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y",
    "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y",
)  # fmt: skip
_DATE_FORMATS = {
    _DAY_FIRST: (*_COMMON_DATE_FORMATS, "%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"),
    _MONTH_FIRST: (*_COMMON_DATE_FORMATS, "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"),
}
_PERIOD_PATTERN = re.compile(r"\d{4}(?:-\d\d|-?[Qq]\d)?")
_DATE_END_PATTERN = r"(?:T|,? +)[0-9]{1,2}:.*$"
_TIME_OF_DAY_PATTERN = (
    r"(?i)^(?:(?:T|,? +)(?<hour>[01]?[0-9]|2[0-4]):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r" *(?<half>[ap]m)? *(?<zone>Z|UTC|GMT|(?<sign>[-+])(?<zone_hour>[01][0-9]):?(?<zone_minute>[0-5][0-9])?)?)?$"
)


def parse_numbers(sheet: Sheet, column: str, problems: ProblemList) -> pl.Series:
    """Return the numbers in `column`, which must not be negative. An empty or invalid cell gives null."""
    texts = sheet.get_column(column).str.strip_chars("€$£¥ ")
    point_numbers = _read_numbers(texts, decimal_mark=".", separator=",")
    comma_numbers = _read_numbers(texts, decimal_mark=",", separator=".")
    if sheet.is_number is not None:
        comma_numbers = point_numbers.zip_with(sheet.is_number[column], comma_numbers)
    elif sheet.delimiter == "," and not texts.str.contains(r",|\..*\.").any():
        comma_numbers = point_numbers  # The standard form of CSV, as programs write it.
    readings = pl.DataFrame({_POINT: point_numbers, _COMMA: comma_numbers})
    [numbers] = _choose_readings(sheet, {column: readings}, "a number such as 1234.5", problems)
    sheet.report_rows(numbers < 0, lambda index: f"{column} must be 0 or more, not {texts[index]}", problems)
    return numbers


def _read_numbers(texts: pl.Series, decimal_mark: str, separator: str) -> pl.Series:
    separators = f"[{separator}{_NEUTRAL_SEPARATORS}]"
    grouped_digits = f"[1-9][0-9]{{0,2}}(?:{separators}[0-9]{{2,3}})*{separators}[0-9]{{3}}"
    pattern = f"^[-+]?(?:{grouped_digits}|[0-9]*)(?:[{decimal_mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"
    numbers = texts.str.replace_all(separators, "").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~(texts.str.contains(pattern) & numbers.is_finite()).fill_null(False), None)


def parse_times(
    sheet: Sheet, columns: Sequence[str], timezone: str, problems: ProblemList, *, is_series: bool = False
) -> list[pl.Series]:
    """Return the timestamps in each of `columns`. Those without a UTC offset are in `timezone`.

    With `is_series`, the ambiguous hour at the end of daylight saving time may occur twice, in chronological order.
    """
    readings = {column: _read_times(sheet.get_column(column), timezone, is_series=is_series) for column in columns}
    return _choose_readings(sheet, readings, EXPECTED_TIME, problems)


def _read_times(texts: pl.Series, timezone: str, *, is_series: bool) -> pl.DataFrame:
    if not texts.count():  # Polars cannot localize an empty column.
        return pl.DataFrame(dict.fromkeys(_DATE_FORMATS, texts.cast(TIMESTAMP)))
    date_texts = texts.str.replace(_DATE_END_PATTERN, "")
    dates = {text: read_date(text) for text in date_texts.drop_nulls().unique()}
    date_indexes = date_texts.cast(pl.Enum(list(dates))).to_physical()
    time_texts = texts.str.strip_prefix(date_texts)
    times = (
        time_texts.drop_nulls()
        .unique()
        .to_frame("text")
        .select("text", pl.col("text").str.extract_groups(_TIME_OF_DAY_PATTERN).struct.unnest())
    )

    def get_number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    hour, half = get_number("hour"), pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    offset = (get_number("zone_hour") * 3600 + get_number("zone_minute") * 60) * (
        1 - 2 * pl.col("sign").eq_missing("-")
    )
    seconds = hour * 3600 + get_number("minute") * 60 + get_number("second") - offset
    times = times.filter(pl.col("text").str.contains(_TIME_OF_DAY_PATTERN)).select(
        "text", time=pl.duration(microseconds=(seconds * 1e6).round()), is_utc=pl.col("zone").is_not_null()
    )
    rows = time_texts.to_frame("text").join(times, "text", "left", maintain_order="left")
    readings = {}
    for convention in _DATE_FORMATS:
        days = pl.Series([text_dates.get(convention) for text_dates in dates.values()], dtype=pl.Date)
        local_times = days.cast(pl.Datetime("us")).gather(date_indexes) + rows["time"]
        readings[convention] = _convert_to_utc(local_times, rows["is_utc"], timezone, is_series=is_series)
    return pl.DataFrame(readings)


def _convert_to_utc(times: pl.Series, is_utc: pl.Series, timezone: str, *, is_series: bool) -> pl.Series:
    is_repeated = pl.repeat(False, len(times), eager=True)
    if is_series and times.count():
        is_descending = times.drop_nulls()[0] > times.drop_nulls()[-1]
        is_repeated = ~(times.is_last_distinct() if is_descending else times.is_first_distinct())
    time, ambiguous = pl.lit(times), pl.when(is_repeated).then(pl.lit("latest")).otherwise(pl.lit("earliest"))
    # A time that the start of daylight saving time skips is read as the next hour.
    local_time = pl.coalesce(
        (time + pl.duration(hours=hours)).dt.replace_time_zone(timezone, ambiguous=ambiguous, non_existent="null")
        for hours in (0, 1)
    )
    utc_time = pl.when(is_utc).then(time.dt.replace_time_zone("UTC")).otherwise(local_time.dt.convert_time_zone("UTC"))
    return pl.select(utc_time).to_series()


def read_date(text: str) -> dict[str, date]:
    """Return the date under each convention that accepts `text`. A year, quarter or month gives its first day."""
    dates = {}
    with suppress(ValueError, UsageError):
        is_period = _PERIOD_PATTERN.fullmatch(text)
        day = time_axis.parse_timestamp(text, "UTC").date() if is_period else date.fromisoformat(text)
        dates = dict.fromkeys(_DATE_FORMATS, day)
    for convention, date_formats in _DATE_FORMATS.items():
        for date_format in date_formats:
            if convention in dates:
                break
            with suppress(ValueError):
                dates[convention] = datetime.strptime(text, date_format).date()
    return {convention: clip_date(day) for convention, day in dates.items()}


def clip_date(day: date) -> date:
    return min(max(day, FIRST_DATE), LAST_DATE)


def _choose_readings(
    sheet: Sheet, readings: dict[str, pl.DataFrame], expected: str, problems: ProblemList
) -> list[pl.Series]:
    """Return the values of each column of `readings`, whose frame has the column's values under each convention."""
    first, second = pl.nth(0), pl.nth(1)
    all_readings = pl.concat(readings.values())
    needs_first, needs_second = all_readings.select(
        needs_first=(first.is_not_null() & second.is_null()).any(),
        needs_second=(second.is_not_null() & first.is_null()).any(),
    ).row(0)
    value = pl.coalesce(second, first) if needs_second else pl.coalesce(first, second)
    if needs_first == needs_second:
        value = pl.when((first == second).fill_null(True)).then(value)
    columns = []
    for column, column_readings in readings.items():
        texts, values = sheet.get_column(column), column_readings.select(value).to_series()
        for index in (texts.is_not_null() & values.is_null()).arg_true():
            message = _describe_invalid_value(column, texts[index], column_readings.row(index, named=True), expected)
            problems.add_problem(sheet.locations[index], message)
        columns.append(values)
    return columns


def _describe_invalid_value(column: str, text: str, readings: dict[str, object], expected: str) -> str:
    if None in readings.values():
        return f"{column} must be {expected}, not {text!r}"
    if _POINT in readings:
        alternatives = " or ".join(f"{number:.15g}" for number in readings.values())
    else:
        alternatives = "read with the day or the month first"
    return f"{column} is ambiguous: {text!r} may be {alternatives}; write {expected}"
