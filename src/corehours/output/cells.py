"""Format the values of a result for people, each with its unit and in the precision of its column's kind."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from corehours.common import units
from corehours.common.escaping import escape_control_characters
from corehours.model.schema import COLUMNS, Kind
from corehours.model.time_axis import EPOCH, FIRST_CALENDAR_TIME, Clock
from corehours.output.display import Display, list_visible_columns

# The columns that contain sentences or lists, which are wrapped instead of truncated.
WRAPPED_COLUMNS = ("suggestion", "cause", "message", "event_names", "reason")

type _Formatter = Callable[[Any], str]

# The name of a column of hours, energy or emissions contains its unit.
_FORMATTERS: dict[Kind, _Formatter] = {
    Kind.COUNT: "{:,}".format,
    Kind.BYTES: units.format_bytes,
    Kind.SIZE: units.format_bytes,
    Kind.SECONDS: units.format_duration,
    Kind.OFFSET: units.format_duration,
    Kind.SHARE: "{:.1%}".format,
    Kind.CHANGE: "{:+,.1%}".format,
    Kind.JOULES: partial(units.format_with_prefix, unit="J"),
    Kind.POWER: partial(units.format_with_prefix, unit="W"),
}
_UNIT_FORMATTERS: dict[str, _Formatter] = {
    "s": units.format_duration,
    "B": units.format_bytes,
    "KiB": lambda size: units.format_bytes(size * 1024),
    "KiB/s": lambda rate: f"{units.format_bytes(rate * 1024)}/s",
    "flop": partial(units.format_with_prefix, unit="flop"),
    "flop/s": partial(units.format_with_prefix, unit="flop/s"),
}
_DEFAULT_KIND_BY_DTYPE = {kind.dtype: kind for kind in (Kind.NUMBER, Kind.TIMESTAMP)}
# These are in the unit that the column `unit` gives for their row.
_ROW_UNIT_COLUMNS = (
    "value", "median_value", "rate", "before", "after", "amount", "used", "remaining", "committed", "burn_rate",
    "planned", "replayed",
)  # fmt: skip
# These show only the date if all their values are at midnight.
_BOUNDARY_COLUMNS = ("period", "timestamp", "since", "until", "time", "start", "end")
_RESOURCE_SECONDS = {"core-s": "core_hours", "GPU-s": "gpu_hours"}
_MIN_SECONDS_SHOWN_AS_HOURS = 36_000
_SECONDS_PER_DAY = 86_400


class ColumnFormat(NamedTuple):
    name: str
    heading: str
    is_numeric: bool
    format_value: Callable[..., str]
    uses_row_unit: bool = False  # `format_value` then also takes the row's `unit`

    def format_cells(self, rows: pl.DataFrame, null_text: str = "-") -> list[str]:
        """Return the text of this column in each of `rows`, with control characters escaped."""
        arguments = zip(rows[self.name], *([rows["unit"]] if self.uses_row_unit else []), strict=True)
        return [
            null_text if values[0] is None else escape_control_characters(self.format_value(*values))
            for values in arguments
        ]


def build_column_formats(result: pl.DataFrame, display: Display, *, show_zone: bool = False) -> list[ColumnFormat]:
    """Return the format of each visible column of `result`. `show_zone` appends the time zone to times of day."""
    names = list_visible_columns(result, display)
    return [_FormatChooser(result, display, names, show_zone).choose_format(result[name]) for name in names]


class _FormatChooser(NamedTuple):
    result: pl.DataFrame
    display: Display
    visible_names: Sequence[str]
    show_zone: bool

    def choose_format(self, column: pl.Series) -> ColumnFormat:
        name = column.name
        build_format = partial(ColumnFormat, name, name, column.dtype.is_numeric())
        kind = self._infer_kind(column)
        unit = self.display.units.get(name)
        if kind is Kind.TIMESTAMP:
            return build_format(self._choose_timestamp_formatter(column))
        if kind is Kind.OFFSET and (origin := self._find_dated_origin()):
            timestamps = Clock(origin, self.display.timezone).to_timestamp_column(pl.col(name))
            format_timestamp = self._choose_timestamp_formatter(self.result.select(timestamps).to_series())
            return ColumnFormat(name, name, False, lambda offset: format_timestamp(origin + timedelta(seconds=offset)))
        if column.dtype == pl.List:
            format_item: _Formatter = units.format_number if column.dtype == Kind.NUMBERS.dtype else str
            return build_format(lambda items: ", ".join("-" if item is None else format_item(item) for item in items))
        if kind is Kind.TEXT or not column.dtype.is_float():
            return build_format(_FORMATTERS.get(kind, str))
        if name in self.display.user_columns:
            return build_format(partial(_format_quantity, unit=unit))
        if unit in _RESOURCE_SECONDS and self._find_maximum(unit) >= _MIN_SECONDS_SHOWN_AS_HOURS:
            if name == "seconds":
                return ColumnFormat(name, _RESOURCE_SECONDS[unit], True, lambda time: units.format_number(time / 3600))
            return build_format(lambda time: _format_quantity(time / 3600, f"{unit[:-1]}h"))
        if unit == "events/s":
            period, seconds = _choose_rate_period(self._find_maximum(unit))
            return build_format(lambda rate: f"{units.format_number(rate * seconds)}/{period}")
        if unit is not None:
            return build_format(_UNIT_FORMATTERS.get(unit, partial(_format_quantity, unit=unit)))
        if name in _ROW_UNIT_COLUMNS and self.result.schema.get("unit") == pl.String:
            return build_format(partial(self._format_in_row_unit, kind), uses_row_unit=True)
        if kind is Kind.MONEY:
            return build_format(partial(units.format_money, currency=self.display.currency))
        return build_format(_FORMATTERS.get(kind, units.format_number))

    def _infer_kind(self, column: pl.Series) -> Kind:
        # Polars would read a name such as `^a$` as a pattern.
        if column.dtype.is_float() and not column.alias("values").is_finite().all():
            return Kind.TEXT
        # An SQL query can assign any name to any column, so the data type must match too.
        declaration = None if column.name in self.display.user_columns else COLUMNS.get(column.name)
        if declaration and declaration.kind.dtype == column.dtype:
            return declaration.kind
        return _DEFAULT_KIND_BY_DTYPE.get(column.dtype, Kind.TEXT)

    def _find_maximum(self, unit: str) -> float:
        """Return the largest value in `unit`. All its columns get the same scale, so that they can be compared."""
        names = [name for name in self.result.columns if self.display.units.get(name) == unit]
        return self.result.select(pl.max_horizontal(pl.col(names).abs().max())).item() or 0

    def _find_dated_origin(self) -> datetime | None:
        """Return the origin if the offsets reach days, where a duration such as `53d 22h` no longer locates them."""
        origin = self.display.origin
        if origin is None:
            return None
        names = [name for name in ("time", "start", "end") if name in self.result]
        last_offset = self.result.select(pl.max_horizontal(pl.col(names).abs().max())).item() or 0
        return origin if last_offset >= _SECONDS_PER_DAY else None

    def _choose_timestamp_formatter(self, column: pl.Series) -> _Formatter:
        timezone = ZoneInfo(self.display.timezone)
        pattern = "%Y-%m-%d %H:%M:%S %Z" if self.show_zone else "%Y-%m-%d %H:%M:%S"
        if column.name == "exhaustion_time" or (
            column.name in _BOUNDARY_COLUMNS
            and (column.dt.convert_time_zone(timezone.key).dt.time().to_physical() == 0).all()
        ):
            pattern = "%Y-%m-%d"

        def format_timestamp(timestamp: datetime) -> str:
            if EPOCH <= timestamp < FIRST_CALENDAR_TIME:  # the source counts from its own start, and has no dates
                return f"+{units.format_duration((timestamp - EPOCH).total_seconds())}"
            return timestamp.astimezone(timezone).strftime(pattern)

        return format_timestamp

    def _format_in_row_unit(self, kind: Kind, number: float, unit: str | None) -> str:
        """Format `number`, followed by `unit` unless that has a visible column of its own."""
        if unit == "cost":
            text = units.format_money(number, self.display.currency)
        else:
            text = _format_quantity(number, None if "unit" in self.visible_names else unit)
        return f"{text}/d" if kind is Kind.ALLOCATED_PER_DAY else text


def _format_quantity(number: float, unit: str | None) -> str:
    text = units.format_number(number)
    if not unit:
        return text
    return f"{text}{unit.removeprefix('1')}" if unit.startswith(("/", "1/")) else f"{text} {unit}"


def _choose_rate_period(max_rate: float) -> tuple[str, int]:
    """Return the symbol and the seconds of the shortest unit of time in which `max_rate` is at least 1."""
    periods = (("s", 1), ("min", 60), ("h", 3600))
    return next((period for period in periods if max_rate * period[1] >= 1), ("d", _SECONDS_PER_DAY))
