"""The chart of `simulate`: the waits of each scenario, and its change from the baseline."""

from typing import Any

import polars as pl

from corehours.charts import colors
from corehours.charts.chart import Chart
from corehours.charts.encodings import encode_category, encode_number, encode_percentage
from corehours.charts.layers import (
    add_tooltips,
    build_bar_layer,
    build_layer,
    build_reference_line,
    label_series,
    require_rows,
)
from corehours.charts.panel import Panel, compute_panel_height
from corehours.common.units import format_duration

_MAX_ROWS = 40
_KIND_COLORS = {"recorded": colors.GRAY, "baseline": colors.DARK_GRAY, "scenario": colors.BLUE}


def plot_simulation(result: pl.DataFrame) -> Chart:
    """Plot a summary of `compute_simulation`. Of many groups, those with the most core hours are shown."""
    group_columns = result.columns[1 : result.columns.index("jobs")]
    rows = result.with_columns(label_series(result, [*group_columns, "scenario"]))
    rows = require_rows(rows.drop_nulls("mean_wait"), "no job was simulated")
    if group_columns:
        group_rank = pl.col("core_hours").max().over(group_columns).rank("dense", descending=True)
        rows = rows.filter(group_rank <= max(_MAX_ROWS // result["scenario"].n_unique(), 1)).head(5 * _MAX_ROWS)
    changes = rows.with_columns(change="mean_wait_change", low="change_low", high="change_high").drop_nulls("change")
    return Chart([_plot_waits(rows)] if changes.is_empty() else [_plot_waits(rows), _plot_changes(changes)])


def _plot_waits(rows: pl.DataFrame) -> Panel:
    def format_tooltip(row: dict[str, Any]) -> str:
        mean, p90 = format_duration(row["mean_wait"]), format_duration(row["p90_wait"])
        return f"{row['series']}\nmean {mean}, 90th percentile {p90}"

    errors = rows["wait_error"].drop_nulls()
    subtitle = (
        f"The baseline's total wait in 14-day periods is {errors[0]:.0%} off the record" if len(errors) == 1 else ""
    )
    is_scenario = ~pl.col("scenario").is_in(["recorded", "baseline"])
    kind = pl.when(is_scenario).then(pl.lit("scenario")).otherwise("scenario")
    rows = add_tooltips(rows.with_columns(kind=kind, value=pl.col("mean_wait") / 3600), format_tooltip)
    color = {"field": "kind", "scale": {"domain": [*_KIND_COLORS], "range": [*_KIND_COLORS.values()]}, "legend": None}
    bars = build_bar_layer(rows, x=encode_number("value", "hours"), color=color)
    return Panel("Mean wait", [bars], subtitle=subtitle, height=compute_panel_height(rows.height))


def _plot_changes(rows: pl.DataFrame) -> Panel:
    def format_tooltip(row: dict[str, Any]) -> str:
        interval = "" if row["low"] is None else f" ({row['low']:+.0%} to {row['high']:+.0%})"
        return f"{row['series']}\n{row['change']:+.0%}{interval}"

    rows = add_tooltips(rows, format_tooltip)
    x, y = encode_percentage("change", "change from the baseline"), encode_category("series", rows["series"])
    intervals = rows.drop_nulls("low").with_columns(change="low")
    layers = [
        build_layer(rows, {"type": "circle", "size": 80, "opacity": 1, "color": colors.BLUE}, x=x, y=y),
        build_layer(intervals, {"type": "rule", "strokeWidth": 2, "color": colors.BLUE}, x=x, x2="high", y=y),
        build_reference_line(x, 0),
    ]
    subtitle = "A line covers the variation between periods, and the result without calibration"
    return Panel("Change of the mean wait", layers, subtitle=subtitle, height=compute_panel_height(rows.height))
