"""Charts of `usage`: hours, cost, energy or emissions by group and period."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from corehours.charts import colors
from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_category, encode_number
from corehours.charts.layers import (
    MAX_BARS,
    MAX_COLORED_SERIES,
    add_tooltips,
    build_bar_layer,
    build_layer,
    label_series,
    limit_series,
    rank_series,
    require_rows,
)
from corehours.charts.panel import Panel, compute_panel_height
from corehours.common.escaping import escape_control_characters
from corehours.common.units import format_number
from corehours.errors import format_count, require_known
from corehours.model.expressions import sum_or_null

_MAX_PERIOD_BARS = 120
_MAX_FILLED_PERIODS = 100_000
_VALUE = pl.col("value")
_PREVIOUS_MARK = {"type": "tick", "color": colors.DARK_GRAY, "thickness": 2, "opacity": 1}


class _Quantity(NamedTuple):
    title: str
    unit: str
    empty_reason: str


QUANTITIES = {
    "core_hours": _Quantity("Core hours", "core hours", "no core hours"),
    "gpu_hours": _Quantity("GPU hours", "GPU hours", "no GPU hours"),
    "node_hours": _Quantity("Node hours", "node hours", "no node hours"),
    "billing_hours": _Quantity("Billing hours", "billing hours", "no billing hours"),
    "cost": _Quantity("Cost", "cost", "no job has a cost; set `prices` in the site file"),
    "energy_kwh": _Quantity(
        "Energy", "kWh", "no job has an energy; set `idle_watts` and `peak_watts` in the site file"
    ),
    "emissions_kg": _Quantity(
        "Emissions", "kg CO2e", "no job has emissions; set the watts, `pue` and `carbon_intensity` in the site file"
    ),
}


def plot_usage(
    result: pl.DataFrame,
    timezone: str,
    group_columns: Sequence[str],
    column: str = "core_hours",
    currency: str | None = None,
) -> Chart:
    """Plot `column` of a result of `compute_usage`: a bar for each group, or a stacked bar for each period."""
    require_known("column", [column], QUANTITIES)
    title, unit, empty_reason = QUANTITIES[column]
    if column == "cost" and currency:
        unit = escape_control_characters(currency)
    previous = pl.col(f"previous_{column}") if f"previous_{column}" in result else pl.lit(None, pl.Float64)
    rows = result.select(
        label_series(result, group_columns), pl.col("^period$"), "jobs", value=pl.col(column), previous=previous
    )
    rows = require_rows(rows.filter((_VALUE > 0) | (pl.col("previous") > 0)), empty_reason)
    if group_columns:
        title += f" by {' and '.join(group_columns)}"
    remarks = _list_remarks(result, column)
    if rows["previous"].is_not_null().any():
        remarks.append("a line marks the earlier period")
    if "period" in rows:
        rows, series_order = limit_series(rows, MAX_COLORED_SERIES)
        title += " over time"
        return plot_by_period(rows, series_order, timezone, title, unit, remarks, show_legend=bool(group_columns))
    return _plot_by_group(rows, title, unit, remarks, keep_order="size_class" in group_columns)


def _list_remarks(result: pl.DataFrame, column: str) -> list[str]:
    """Return what the total of `column` omits, or how much of it is an estimate."""
    if column == "cost" and (hours := float(result["unpriced_core_hours"].sum())):
        return [f"{format_number(hours)} core hours have no price"]
    if column in ("energy_kwh", "emissions_kg") and (energy := float(result["energy_kwh"].sum())):
        share = float((result["energy_kwh"] * result["measured_energy_share"]).sum()) / energy
        return [f"{share:.0%} of the energy is measured and {1 - share:.0%} is estimated"]
    return []


def _plot_by_group(rows: pl.DataFrame, title: str, unit: str, remarks: list[str], *, keep_order: bool) -> Chart:
    def format_tooltip(row: dict[str, Any]) -> str:
        text = f"{row['series']}\n{format_number(row['value'])} {unit}, {format_count(row['jobs'], 'job')}"
        return text if row["previous"] is None else f"{text}\n{format_number(row['previous'])} in the earlier period"

    rows, series_order = limit_series(rows, MAX_BARS)
    if keep_order:
        series_order = sorted(rows["series"].unique(maintain_order=True), key=lambda name: name == "others")
    rows = rows.group_by("series").agg(pl.sum("value", "jobs"), sum_or_null(pl.col("previous")))
    rows = add_tooltips(rows.sort(rank_series(series_order)), format_tooltip)
    layers = [build_bar_layer(rows, x=encode_number("value", unit))]
    if not (earlier_rows := rows.drop_nulls("previous")).is_empty():
        y = layers[0]["encoding"]["y"]
        layers.append(build_layer(earlier_rows, _PREVIOUS_MARK, x=encode_number("previous", unit), y=y))
    return Chart([Panel(title, layers, subtitle="; ".join(remarks), height=compute_panel_height(rows.height))])


def plot_by_period(
    rows: pl.DataFrame,
    series_order: list[str],
    timezone: str,
    title: str,
    unit: str,
    remarks: list[str],
    *,
    show_legend: bool,
) -> Chart:
    """Plot a stacked bar of the `value` of each `series` for each `period`, with a mark at the sum of `previous`."""
    local_starts = rows["period"].dt.convert_time_zone(timezone).dt.replace_time_zone(None)
    all_starts, label_format = _list_periods(local_starts)
    periods_per_bar = math.ceil(len(all_starts) / _MAX_PERIOD_BARS)
    bar_labels = all_starts.gather_every(periods_per_bar).dt.to_string(label_format)
    bar_indices = all_starts.search_sorted(local_starts, side="left") // periods_per_bar
    rows = rows.with_columns(period=bar_labels.gather(bar_indices))
    segments = add_tooltips(
        rows.group_by("period", "series")
        .agg(_VALUE.sum())
        .with_columns(rank_series(series_order))
        .sort("period", "rank"),
        lambda row: f"{row['series']}, {row['period']}\n{format_number(row['value'])} {unit}",
    )
    x = encode_category("period", bar_labels, f"start of the period ({timezone})", labelAngle=0)
    bars = build_layer(
        segments,
        "bar",
        x=x,
        y=encode_number("value", unit),
        color=encode_color(series_order, show_legend=show_legend),
        order={"field": "rank", "type": "quantitative"},
    )
    layers = [bars]
    earlier_totals = rows.drop_nulls("previous").group_by("period").agg(pl.sum("previous")).sort("period")
    if not earlier_totals.is_empty():
        earlier_totals = add_tooltips(
            earlier_totals,
            lambda row: f"{row['period']}\n{format_number(row['previous'])} {unit} in the earlier period",
        )
        layers.append(build_layer(earlier_totals, _PREVIOUS_MARK, x=x, y=encode_number("previous", unit)))
    if periods_per_bar > 1:
        remarks = [f"{periods_per_bar} periods per bar", *remarks]
    return Chart([Panel(title, layers, subtitle="; ".join(remarks))])


def _list_periods(local_starts: pl.Series) -> tuple[pl.Series, str]:
    """Return the sorted starts of all periods, including those without usage, and the format for their labels.

    The length of a period is taken to be the smallest gap in `local_starts`.
    """
    starts = local_starts.unique().sort()
    is_daily = (starts == starts.dt.truncate("1d")).all()
    if is_daily and len(starts) > 1 and (starts.dt.day() == 1).all():
        ordinals = starts.dt.year() * 12 + starts.dt.month()
        step_unit = "mo"
        label_format = "%Y-%m"
    else:
        ordinals = starts.dt.epoch("us")
        step_unit = "us"
        label_format = "%Y-%m-%d" if is_daily else "%Y-%m-%d %H:%M:%S"
    if len(starts) > 1:
        step = ordinals.diff().drop_nulls().sort()[0]
        if (ordinals[-1] - ordinals[0]) / step < _MAX_FILLED_PERIODS:
            regular_starts = pl.datetime_range(starts[0], starts[-1], f"{step}{step_unit}", eager=True)
            starts = pl.concat([starts, regular_starts]).unique().sort()
    return starts, label_format
