"""Parse timestamps, as schedulers and spreadsheets write them, into UTC."""

from collections.abc import Callable

import polars as pl

from corehours.errors import InputError
from corehours.model.schema import TIMESTAMP

# Unix time 0 in any time zone, which means that a time is not set.
EPOCH_ZERO = "^0$|^19(?:69|70)-|19(?:69|70)$"
# Without a year or a time of day: `12:30:05`, `Ystday 12:30`, `5 Jan 12:30`, `01/05-12:30:05` or `5 Jan 2024`.
INCOMPLETE = (
    r"^(?:(?:[A-Za-z]{3,6} +)?(?:[0-9]{1,2} +(?:[A-Za-z]{3} +)?|[0-9]{2}[-/][0-9]{2}[-T ])?[0-9]{1,2}(?::[0-9]{2}){1,2}"
    r"|[0-9]{1,2} [A-Za-z]{3} [0-9]{4})$"
)

_NUMERIC_TIMESTAMP = (
    r"^(?<first>[0-9]{1,4})(?<separator>[-/.])(?<middle>[0-9]{1,2})[-/.](?<last>[0-9]{1,4})"
    r"(?:(?:T|,? +)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,][0-9]+)?)?"
    r" ?(?<am_pm>[AaPp][Mm])?"
    r" ?(?<offset>Z|UTC|(?<sign>[-+])(?<offset_hours>[0-9]{2}):?(?<offset_minutes>[0-9]{2})?)?)?$"
)
_INTEGER_GROUPS = ("first", "middle", "last", "hour", "minute", "second", "offset_hours", "offset_minutes")
_MONTH_NAME_FORMATS = ("%d %b %Y %H:%M:%S", "%b %d %Y %H:%M:%S", "%a %b %d %H:%M:%S %Y")
_SECONDS_PER_DAY = 86_400
# A spreadsheet's serial date counts days from the end of 1899. The range is 1982 to 2173; larger numbers are Unix time.
_MIN_SERIAL_DATE = 30_000
_MAX_SERIAL_DATE = 100_000
_SERIAL_DATE_OF_1970 = 25_569
_MAX_EPOCH_SECONDS = 1 << 32

# The earlier and the later UTC time that each local time can mean. They differ only in the ambiguous hour at the end of
# daylight saving time. If no value is ambiguous, both are the same object.
type Candidates = tuple[pl.Series, pl.Series]


class AmbiguousDateError(InputError):
    """The order of day, month and year cannot be inferred. `args` are the text and its row index."""


def is_day_first(texts: pl.Series) -> bool | None:
    """Infer the order in dates such as 01/02/2024 from a day above 12. Return None if `texts` do not decide it."""
    components = texts.str.extract_groups(r"^([0-9]{1,2})[-/]([0-9]{1,2})[-/][0-9]{2}").struct.unnest()
    first_is_day, second_is_day = (bool((component.cast(pl.Int32) > 12).any()) for component in components)
    return first_is_day if first_is_day != second_is_day else None


def parse_timestamps(texts: pl.Series, timezone: str, get_day_first: Callable[[], bool | None]) -> Candidates:
    """Parse `texts`, in `timezone` unless they have an offset. Invalid and unset timestamps give null.

    `get_day_first` is called only if some text is neither Unix time nor plain ISO 8601.
    """
    numbers = texts.cast(pl.Float64, strict=False)
    epoch_seconds = numbers.set(~numbers.is_between(_MAX_SERIAL_DATE, _MAX_EPOCH_SECONDS), None)
    utc_times = (epoch_seconds.cast(pl.Int64) * 10**6).cast(TIMESTAMP)
    if utc_times.null_count() == texts.null_count():
        return utc_times, utc_times
    local_times = texts.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="us", strict=False, cache=False)
    if local_times.has_nulls():
        is_unparsed = local_times.is_null() & epoch_seconds.is_null() & texts.str.contains("[1-9]")
        if is_unparsed.any():
            unparsed = texts.set(~is_unparsed, None)
            numeric_local_times, numeric_utc_times = _parse_numeric_dates(unparsed, get_day_first())
            utc_times = utc_times.fill_null(numeric_utc_times)
            for fallback in (numeric_local_times, _parse_month_names(unparsed), _parse_serial_dates(unparsed)):
                local_times = local_times.fill_null(fallback)
    earlier, later = localize_times(local_times, timezone)
    is_unambiguous = later is earlier
    earlier = mask_epoch_zero(earlier.fill_null(utc_times))
    return earlier, earlier if is_unambiguous else mask_epoch_zero(later.fill_null(utc_times))


def resolve_interval(
    start: Candidates, end: Candidates, elapsed: pl.Series | None, submit_time: pl.Series | None = None
) -> tuple[pl.Series, pl.Series]:
    """Choose the start and end that are `elapsed` seconds apart, and the earliest in order after `submit_time`."""
    earlier_start, later_start = start
    earlier_end, later_end = end
    if earlier_start is later_start and earlier_end is later_end:
        return earlier_start, earlier_end
    preferred_start = earlier_start
    if submit_time is not None:
        preferred_start = later_start.zip_with((earlier_start < submit_time).fill_null(False), earlier_start)
    chosen_start = preferred_start
    previous_time = preferred_start if submit_time is None else preferred_start.fill_null(submit_time)
    chosen_end = later_end.zip_with((earlier_end < previous_time).fill_null(False), earlier_end)
    if elapsed is not None:
        # The last match wins, so the preferred start and the earlier end are tried last.
        for start_time in (earlier_start, later_start, preferred_start):
            for end_time in (later_end, earlier_end):
                matches = ((end_time - start_time).dt.total_seconds() == elapsed).fill_null(False)
                chosen_start = start_time.zip_with(matches, chosen_start)
                chosen_end = end_time.zip_with(matches, chosen_end)
    return chosen_start, chosen_end


def mask_epoch_zero(times: pl.Series) -> pl.Series:
    """Replace times before 2 January 1970 by null: they are Unix time 0, possibly written in another time zone."""
    return times.set(times.to_physical() < _SECONDS_PER_DAY * 10**6, None)


def localize_times(local_times: pl.Series, timezone: str) -> Candidates:
    """Return the UTC times that `local_times` can mean in `timezone`."""

    def convert_to_utc(times: pl.Series, ambiguous: str) -> pl.Series:
        aware_times = times.dt.replace_time_zone(timezone, ambiguous=pl.Series([ambiguous]), non_existent="null")
        return aware_times.dt.convert_time_zone("UTC")

    utc_times = convert_to_utc(local_times, "null")
    if utc_times.null_count() == local_times.null_count():
        return utc_times, utc_times
    # A time in the gap at the start of daylight saving time gets the UTC offset from before the gap.
    gap_times = convert_to_utc(local_times.dt.offset_by("-2h"), "earliest").dt.offset_by("2h")
    earlier = convert_to_utc(local_times, "earliest").fill_null(gap_times)
    later = convert_to_utc(local_times, "latest").fill_null(gap_times)
    return earlier, later


def _parse_numeric_dates(texts: pl.Series, day_first: bool | None) -> tuple[pl.Series, pl.Series]:
    """Parse timestamps such as `31/01/2024 1:00 PM`. Return those without an offset, and those with one in UTC."""
    groups = texts.str.extract_groups(_NUMERIC_TIMESTAMP).struct.unnest()
    groups = groups.with_columns(
        pl.col(_INTEGER_GROUPS).cast(pl.Int64).fill_null(0), is_match=pl.col("first").is_not_null()
    )
    first, middle, last, hour, minute, second, offset_hours, offset_minutes = map(pl.col, _INTEGER_GROUPS)
    is_year_first = first > 31
    # A date with dots always has the day first.
    has_locale_order = ~is_year_first & (pl.col("separator") != ".")
    # With dashes, a two-digit year is as likely to be first as last.
    is_undecided = ((first != middle) & (day_first is None)) | ((pl.col("separator") == "-") & (last < 100))
    is_ambiguous = groups.select(pl.col("is_match") & has_locale_order & is_undecided).to_series()
    if is_ambiguous.any():
        raise AmbiguousDateError(texts.filter(is_ambiguous)[0], is_ambiguous.arg_true()[0])
    is_month_first = has_locale_order & (not day_first)
    am_pm = pl.col("am_pm").str.to_lowercase()
    normalized = pl.format(
        "{}-{}-{} {}:{}:{}",
        pl.when(is_year_first).then(first).when(last < 100).then(last + 2000).otherwise(last),
        pl.when(is_month_first).then(first).otherwise(middle),
        pl.when(is_year_first).then(last).when(is_month_first).then(middle).otherwise(first),
        pl.when(am_pm.is_null()).then(hour).otherwise(hour % 12 + (am_pm == "pm") * 12),
        minute,
        second,
    )
    time = pl.when("is_match").then(normalized).str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False)
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset = pl.duration(minutes=sign * (offset_hours * 60 + offset_minutes))
    has_offset = pl.col("offset").is_not_null()
    local_times, utc_times = groups.select(
        local=pl.when(~has_offset).then(time), utc=pl.when(has_offset).then(time - offset).dt.replace_time_zone("UTC")
    )
    return local_times, utc_times.cast(TIMESTAMP)


def _parse_month_names(texts: pl.Series) -> pl.Series:
    normalized = texts.str.replace_all("[, ]+", " ")
    attempts = (normalized.str.to_datetime(pattern, time_unit="us", strict=False) for pattern in _MONTH_NAME_FORMATS)
    return pl.select(pl.coalesce(attempts)).to_series()


def _parse_serial_dates(texts: pl.Series) -> pl.Series:
    days = texts.str.replace(",", ".").cast(pl.Float64, strict=False)
    days = days.set(~days.is_between(_MIN_SERIAL_DATE, _MAX_SERIAL_DATE), None)
    seconds = ((days - _SERIAL_DATE_OF_1970) * _SECONDS_PER_DAY).round().cast(pl.Int64)
    return (seconds * 10**6).cast(pl.Datetime("us"))
