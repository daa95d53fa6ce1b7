"""Charts of core or GPU utilization: over time, and as shares of the capacity."""

from collections.abc import Sequence

import polars as pl

from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_number
from corehours.charts.layers import (
    MAX_COLORED_SERIES,
    UNATTRIBUTED_ACTIVITIES,
    add_tooltips,
    build_bar_layer,
    label_series,
    limit_series,
    require_rows,
)
from corehours.charts.panel import Panel, capitalize_first, compute_panel_height
from corehours.charts.time_series import TimeAxis, build_stacked_layers
from corehours.common.units import format_number
from corehours.model.intervals import END, START
from corehours.model.time_axis import Clock

RESOURCE_UNITS = {"cpu": "cores", "gpu": "GPUs"}

_ROLES = ("busy", "overhead", "other", "down", "idle")
_MAX_SERIES = 20
_VALUE = pl.col("value")


def plot_utilization(result: pl.DataFrame, clock: Clock, resource: str, group_columns: Sequence[str]) -> Chart:
    """Plot a result of `compute_utilization(every=...)` as stacked areas."""
    unit = RESOURCE_UNITS[resource]
    if "activity" in result:
        rows, series_order = _split_by_activity(result, group_columns)
        title = f"{capitalize_first(unit)} over time, by {', '.join(group_columns) or 'activity'}"
    else:
        series_order = [name for name in (*_ROLES, "provided") if (result[name] > 0).any()]
        rows = result.unpivot(series_order or ["busy"], index=["start", "end"], variable_name="series").drop_nulls()
        title = f"Busy and idle {unit}" if "provided" in series_order else f"Busy {unit}"
    require_rows(rows.filter(pl.col("series") != "provided"), f"the source does not record the allocated {unit}")
    subtitle = "Mean per time bin"
    if result["share" if "share" in result else "provided"].count() == 0:
        subtitle += ". The capacity is unknown"
    axis = TimeAxis.from_rows(clock, rows)
    layers = build_stacked_layers(axis, rows, series_order or ["busy"], unit, line_series="provided")
    return Chart([Panel(title, layers, subtitle=subtitle, zoom_axes="x")])


def _split_by_activity(result: pl.DataFrame, group_columns: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """Return the time series of `result` and their stacking order: the workload, then unattributed activities."""
    rows = _label_activities(result, group_columns).select("series", START, END, value="amount").drop_nulls()
    is_unattributed = pl.col("series").is_in(UNATTRIBUTED_ACTIVITIES)
    max_series = MAX_COLORED_SERIES if group_columns else _MAX_SERIES
    workload, series_order = limit_series(rows.filter(~is_unattributed), max_series)
    unattributed = rows.filter(is_unattributed, _VALUE > 0)
    series_order += [name for name in UNATTRIBUTED_ACTIVITIES if name in unattributed["series"]]
    return pl.concat([workload, unattributed]), series_order


def _label_activities(rows: pl.DataFrame, group_columns: Sequence[str]) -> pl.DataFrame:
    """Add `series`: the group of each row, or its activity if it belongs to no group."""
    has_group = ~pl.col("activity").is_in(UNATTRIBUTED_ACTIVITIES) & pl.lit(bool(group_columns))
    series = pl.when(has_group).then(label_series(rows, group_columns)).otherwise(label_series(rows, ["activity"]))
    return rows.with_columns(series=series)


def plot_shares(result: pl.DataFrame, resource: str = "cpu", group_columns: Sequence[str] = ()) -> Chart:
    """Plot a result of `compute_utilization` without `every` as horizontal bars."""
    is_snapshot = "time" in result  # A result of `at`, in cores or GPUs. The others are in core or GPU seconds.
    if "activity" in result:
        rows = _label_activities(result, group_columns)
        rows = rows.select("series", "activity", value="amount" if is_snapshot else "seconds")
    else:
        rows = result.with_columns(label_series(result, group_columns))
        rows = rows.unpivot(_ROLES, index="series", variable_name="activity")
        if not group_columns:
            rows = rows.with_columns(series="activity")
    unit = RESOURCE_UNITS[resource]
    if not is_snapshot:
        unit = f"{unit.removesuffix('s')} hours"
        rows = rows.with_columns(_VALUE / 3600)
    rows, series_order = limit_series(require_rows(rows.filter(_VALUE > 0), f"no {unit}"), _MAX_SERIES)
    rows = rows.group_by("series", "activity").agg(_VALUE.sum())
    rows = add_tooltips(
        rows.sort(pl.col("series").cast(pl.Enum(series_order)), "activity").with_columns(share=_VALUE / _VALUE.sum()),
        lambda row: f"{row['series']}\n{format_number(row['value'])} {unit}, {row['share']:.1%}",
    )
    color = encode_color(rows["activity"], "activity", show_legend=bool(group_columns))
    bars = build_bar_layer(rows, x=encode_number("value", unit), color=color)
    title = f"{capitalize_first(unit)} by {' and '.join([*group_columns, 'activity'])}"
    return Chart([Panel(title, [bars], height=compute_panel_height(len(series_order)))])
