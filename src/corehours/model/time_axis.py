"""Time zones, times as users type them, offsets from a trace's origin, and time bins."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

import polars as pl
lazy import tzlocal

from corehours.common.units import parse_duration, parse_positive_duration
from corehours.errors import UsageError, format_unknown_name
from corehours.model.periods import UNIT_STEPS, Period, add_months, match_period, parse_period
from corehours.model.schema import TIMESTAMP

TimeSpec = str | date | datetime

PERIODS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_PERIOD_ALIASES = {"1y": "year", "3mo": "quarter", "1mo": "month"}
MAX_BINS = 10_000_000

EPOCH = datetime.fromtimestamp(0, UTC)
# Some sources count time from their own start and record no date. Readers and store format 1 encode such a relative
# time as that many seconds after EPOCH, so only the timestamps from this one on are calendar times.
FIRST_CALENDAR_TIME = datetime(1971, 1, 1, tzinfo=UTC)


def resolve_timezone(timezone: str | None) -> str:
    """Return the validated name of `timezone`, or of the local time zone if it is None."""
    try:
        if timezone is None:
            return tzlocal.get_localzone_name() or "UTC"
        return ZoneInfo("UTC" if timezone.upper() in ("UTC", "Z") else timezone).key
    except (KeyError, ValueError, OSError) as error:
        if timezone is None:
            raise UsageError(f"cannot determine the local time zone ({error}); specify `timezone=`") from error
        raise UsageError(format_unknown_name("time zone", timezone, available_timezones())) from error


def parse_timestamp(value: TimeSpec, timezone: str) -> datetime:
    """Convert `value` to a UTC timestamp. A value without a UTC offset is local time in `timezone`.

    A string is an ISO 8601 date or time, the start of a period such as `2026Q4` or `last-month`, `now`, `today`,
    `yesterday`, or a duration before now, such as `7d`, `6mo` or `1y`.
    """
    try:
        if isinstance(value, str):
            value = _parse_time_string(value.strip(), timezone)
        if not isinstance(value, datetime):
            value = datetime.combine(value, time())
        return (value if value.tzinfo else value.replace(tzinfo=ZoneInfo(timezone))).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise UsageError(
            f"{value!r} is not a valid time; use a form like 2024-03-01, 2024-03-01T14:30, 2024Q4, 7d or 1y"
        ) from error


def _parse_time_string(text: str, timezone: str) -> date:
    now = datetime.now(UTC)
    local_now = now.astimezone(ZoneInfo(timezone))
    today = local_now.date()
    if text == "now":
        return now
    if text in ("today", "yesterday"):
        return today if text == "today" else today - timedelta(days=1)
    if text[-1:].isalpha() and (seconds := parse_duration(text)) is not None:
        return now.replace(microsecond=0) - timedelta(seconds=seconds)
    if match := re.fullmatch(r"(?P<count>\d+) *(?P<unit>y|mo)", text):
        months = int(match["count"]) * (12 if match["unit"] == "y" else 1)
        return datetime.combine(add_months(today, -months), local_now.time().replace(microsecond=0))
    if period := match_period(text, today):
        return period.first_day
    return datetime.fromisoformat(text)


def resolve_period[Bound](
    period: str | int | None, since: Bound, until: Bound, timezone: str
) -> tuple[Bound | date, Bound | date]:
    """Return the bounds of `period`, or `since` and `until` if it is None."""
    if period is None:
        return since, until
    if since is not None or until is not None:
        raise UsageError("`period=` sets both bounds, so it cannot be combined with `since=` or `until=`")
    return parse_period(str(period), datetime.now(ZoneInfo(timezone)).date())


def normalize_bin_size(every: str | float) -> str | float:
    """Return the key of PERIODS for a calendar duration such as `1y`, and any other `every` unchanged."""
    return _PERIOD_ALIASES.get(str(every), every)


@dataclass(frozen=True)
class Clock:
    """Converts between timestamps and offsets, which are seconds from a trace's `origin`."""

    origin: datetime
    timezone: str

    @property
    def is_relative(self) -> bool:
        """Whether the origin has no calendar date, so that only offsets are meaningful."""
        return self.origin < FIRST_CALENDAR_TIME

    def to_offset(self, timestamp: datetime) -> float:
        return (timestamp - self.origin).total_seconds()

    def to_timestamp(self, offset: float) -> datetime:
        return self.origin + timedelta(seconds=offset)

    def to_offset_column(self, column: str) -> pl.Expr:
        return (pl.col(column) - self.origin).dt.total_microseconds().truediv(1e6).round(6)

    def to_timestamp_column(self, offsets: pl.Expr) -> pl.Expr:
        origin_microseconds = (self.origin - EPOCH) // timedelta(microseconds=1)
        return ((offsets * 1e6).round().cast(pl.Int64) + origin_microseconds).cast(TIMESTAMP)

    def to_local_time(self, offset: float) -> datetime:
        return self.to_timestamp(offset).astimezone(ZoneInfo(self.timezone))

    def find_day_start(self, day: date) -> float:
        """Return the offset at which the local `day` starts. Some time zones skip midnight when the clocks change."""
        return self.to_offset(datetime.combine(day, time(), ZoneInfo(self.timezone)))

    def find_period(self, start: float, end: float) -> Period | None:
        """Return the calendar period that extends exactly from `start` to `end`, if there is one."""
        if self.is_relative or not math.isfinite(end - start):
            return None
        candidates = (Period.from_day(unit, self.to_local_time(start).date()) for unit in UNIT_STEPS)
        return next((period for period in candidates if self.find_bounds(period) == (start, end)), None)

    def find_bounds(self, period: Period) -> tuple[float, float]:
        return self.find_day_start(period.first_day), self.find_day_start(period.end_day)

    def name_bins(self, every: str | float, bin_starts: pl.Series) -> pl.Series:
        """Return the names of the bins of `every` that begin at `bin_starts`. They are null without calendar dates."""
        if self.is_relative:
            return bin_starts.clear(len(bin_starts)).cast(pl.String)
        if (every := normalize_bin_size(every)) in PERIODS:
            days = (self.to_local_time(start).date() for start in bin_starts)
            return pl.Series([Period.from_day(str(every), day).name for day in days], dtype=pl.String)
        times = pl.select(self.to_timestamp_column(pl.lit(bin_starts)).dt.convert_time_zone(self.timezone)).to_series()
        time_format = "%F %R" if (times == times.dt.truncate("1m")).all() else "%F %T%.f"
        # The UTC offset distinguishes the two occurrences of the ambiguous hour at the end of daylight saving time.
        is_ambiguous = times.dt.replace_time_zone(self.timezone, ambiguous="null").is_null()
        return times.dt.to_string(f"{time_format}%:z").zip_with(is_ambiguous, times.dt.to_string(time_format))

    def format_offset(self, offset: float) -> str:
        """Format `offset` as a local time, such as `2024-03-01 14:30:00 CET`, or in seconds if it has no date."""
        if self.is_relative and self.to_timestamp(offset) < FIRST_CALENDAR_TIME:
            return f"{offset:.10g} s"
        return f"{self.to_local_time(offset):%Y-%m-%d %H:%M:%S %Z}"

    def build_bins(self, every: str | float, window_start: float, window_end: float) -> pl.DataFrame:
        """Cover the window with calendar periods, or with bins of the duration `every` from `window_start` on.

        Each row has the index `bin` and the `time` at which the bin begins. `start` and `end` are its part inside
        the window.
        """
        if (every := normalize_bin_size(every)) in PERIODS:
            bin_starts = self._list_period_starts(PERIODS[str(every)], window_start, window_end)
        else:
            bin_width = parse_positive_duration(every)
            bin_count = max(math.ceil(round((window_end - window_start) / bin_width, 9)), 1)
            if bin_count > MAX_BINS:
                raise UsageError(f"`every={every}` results in {bin_count:,} bins; the limit is {MAX_BINS:,}")
            bin_starts = (pl.int_range(bin_count, eager=True) * float(bin_width) + window_start).round(6)
        start = pl.col("time").clip(lower_bound=window_start)
        return pl.DataFrame({"time": bin_starts}).with_columns(
            bin=pl.int_range(pl.len()), start=start, end=start.shift(-1, fill_value=window_end)
        )

    def _list_period_starts(self, period: str, window_start: float, window_end: float) -> pl.Series:
        first_day = self.to_local_time(window_start).date()
        last_day = self.to_local_time(max(window_start, window_end - 1e-6)).date()
        days = pl.date_range(pl.Series([first_day]).dt.truncate(period)[0], last_day, period, eager=True)
        return pl.Series([self.find_day_start(day) for day in days])


def get_bin_edges(bins: pl.DataFrame) -> pl.Series:
    """Return the n + 1 boundaries of n consecutive `bins`."""
    return pl.concat([bins["start"], bins["end"].tail(1)])
