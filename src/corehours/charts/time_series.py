"""The time axis, and layers of stacked areas or lines on it.

Input rows have a `series`, and a `value` that is constant from `start` to `end`, in seconds from the trace's origin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_number
from corehours.charts.layers import add_tooltips, build_layer
from corehours.charts.panel import Spec
from corehours.common import units
from corehours.model.intervals import END, START
from corehours.model.time_axis import Clock
from corehours.output import downsampling

MAX_BINS = 360
_ROUND_BIN_WIDTHS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_MAX_RELATIVE_AXIS_SECONDS = 6 * 3600  # A longer axis shows dates.
_DATE_FORMATS = {
    "hours": "%a %H:%M",
    "minutes": "%H:%M",
    "date": "%d %b",
    "day": "%d %b",
    "week": "%d %b",
    "month": "%b",
    "quarter": "%b",
}
_STEP_LINE = {"type": "line", "interpolate": "step-after", "strokeWidth": 1.5}


def choose_bin_width(duration: float, max_bins: int = MAX_BINS) -> float:
    """Return a width in seconds that divides `duration` into at most `max_bins` bins, a round one if possible."""
    if duration > max_bins:
        for width in _ROUND_BIN_WIDTHS:
            if width * max_bins >= duration:
                return width
    return max(duration, 1e-3) / max_bins


@dataclass(frozen=True)
class TimeAxis:
    """An x axis from `start` to `end`, in seconds from the origin of `clock`."""

    clock: Clock
    start: float
    end: float

    @classmethod
    def from_rows(cls, clock: Clock, rows: pl.DataFrame) -> Self:
        return cls(clock, *rows.select(START.min(), END.max()).row(0))

    @property
    def _shows_dates(self) -> bool:
        return self.end - self.start > _MAX_RELATIVE_AXIS_SECONDS and not self.clock.is_relative

    @property
    def _unit(self) -> tuple[str, int]:
        """The name and the length in seconds of the unit of an axis without dates."""
        duration = self.end - self.start
        if duration > 4 * 3600:
            return "hours", 3600
        if duration > 600:
            return "minutes", 60
        return "seconds", 1

    @property
    def encoding(self) -> Spec:
        """The x channel, with its axis and scale."""
        bounds = pl.Series("bounds", [self.start, self.end], pl.Float64).to_frame()
        scale = {"domain": bounds.select(self._to_coordinates(pl.col("bounds"))).to_series().to_list(), "nice": False}
        if not self._shows_dates:
            unit_name, _ = self._unit
            return encode_number("x", f"{unit_name} from the start", zero=False, **scale)
        title = f"time ({self.clock.timezone}), from {self.clock.format_offset(self.start)[:10]}"
        return {
            "field": "x",
            "type": "temporal",
            "scale": scale | {"type": "utc"},
            "axis": {"title": title, "format": _DATE_FORMATS, "tickCount": {"expr": "ceil(width / 120)"}},
        }

    @property
    def shared_encoding(self) -> Spec:
        """The x channel for a layer that uses the axis and scale of an earlier layer."""
        return {"field": "x", "type": "temporal" if self._shows_dates else "quantitative"}

    def add_coordinates(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add `x` and `x2`, the positions of `start` and `end` on this axis."""
        return rows.with_columns(x=self._to_coordinates(START), x2=self._to_coordinates(END))

    def format_time(self, seconds: float) -> str:
        return self.clock.format_offset(seconds) if self._shows_dates else units.format_duration(seconds)

    def _to_coordinates(self, seconds: pl.Expr) -> pl.Expr:
        if not self._shows_dates:
            _, unit_seconds = self._unit
            return (seconds / unit_seconds).round_sig_figs(9)
        # Local time is plotted as if it were UTC, so that the chart does not depend on the browser's time zone.
        local_time = self.clock.to_timestamp_column(seconds).dt.convert_time_zone(self.clock.timezone)
        return local_time.dt.replace_time_zone(None).dt.epoch("ms")


def build_stacked_layers(
    axis: TimeAxis, rows: pl.DataFrame, series_order: list[str], y_title: str, line_series: str | None = None
) -> list[Spec]:
    """Stack the mean of each series per bin, from the bottom in `series_order`. `line_series` is a line instead."""
    bins = downsampling.compute_bin_means(rows, downsampling.choose_bin_edges(rows, MAX_BINS))
    stacked_series = pl.DataFrame({"series": [name for name in series_order if name != line_series]})
    grid = bins.select("start", "end").unique().join(stacked_series.with_row_index("rank"), how="cross")
    stack = grid.join(bins, ["start", "end", "series"], "left").with_columns(pl.col("value").fill_null(0))
    y = encode_number("value", y_title)
    color = encode_color(series_order)
    layers = [
        build_layer(
            _build_step_points(axis, stack),
            {"type": "area", "interpolate": "step-after"},
            x=axis.encoding,
            y=y | {"stack": "zero"},
            color=color,
            order={"field": "rank", "type": "quantitative"},
        )
    ]
    if line_series in series_order:
        line_points = _build_step_points(axis, bins.filter(series=line_series))
        layers.append(build_layer(line_points, _STEP_LINE, x=axis.encoding, y=y, color=color))
    return [*layers, _build_tooltip_layer(axis, bins, series_order)]


def build_line_layers(
    axis: TimeAxis, rows: pl.DataFrame, y_title: str, downsample: Callable[[pl.DataFrame, pl.Series], pl.DataFrame]
) -> list[Spec]:
    """Return a step line for each series. `downsample` reduces the rows to one value per bin."""
    series_order = rows["series"].unique(maintain_order=True).to_list()
    bins = downsample(rows, downsampling.choose_bin_edges(rows, MAX_BINS))
    lines = build_layer(
        _build_step_points(axis, bins),
        _STEP_LINE,
        x=axis.encoding,
        y=encode_number("value", y_title),
        color=encode_color(series_order, show_legend=len(series_order) > 1),
    )
    return [lines, _build_tooltip_layer(axis, bins, series_order)]


def _build_step_points(axis: TimeAxis, bins: pl.DataFrame) -> pl.DataFrame:
    """Return a point at the start of each bin, and one at its end unless the next bin of its series starts there."""
    bins = bins.sort("start", maintain_order=True)
    closing_points = bins.filter(END.ne_missing(START.shift(-1).over("series"))).with_columns(start=END)
    return axis.add_coordinates(pl.concat([bins, closing_points]))


def _build_tooltip_layer(axis: TimeAxis, bins: pl.DataFrame, series_order: list[str]) -> Spec:
    """Return an invisible rectangle for each bin, whose tooltip lists the nonzero values of all series."""

    def format_tooltip(row: dict[str, Any]) -> str:
        values = dict(zip(row["series"], row["value"], strict=True))
        lines = (f"{name}: {units.format_number(values[name])}" for name in series_order if values.get(name))
        return "\n".join([f"{axis.format_time(row['start'])} to {axis.format_time(row['end'])}", *lines])

    rows = add_tooltips(bins.group_by("start", "end").agg("series", "value").sort("start"), format_tooltip)
    return build_layer(axis.add_coordinates(rows), {"type": "rect", "opacity": 0}, x=axis.shared_encoding, x2="x2")
