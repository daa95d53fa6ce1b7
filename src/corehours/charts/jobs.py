"""Charts of batch jobs: waste and CPU efficiency."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from corehours.charts import colors
from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_number, encode_percentage
from corehours.charts.layers import (
    MAX_BARS,
    add_tooltips,
    build_bar_layer,
    build_layer,
    label_series,
    limit_series,
    rank_series,
    require_rows,
)
from corehours.charts.panel import Panel, compute_panel_height
from corehours.common.units import format_number
from corehours.errors import format_count
from corehours.model.partitions import fold_frames, map_partitions
from corehours.model.selection import Selection

_VALUE = pl.col("value")


def plot_waste(result: pl.DataFrame, by: Sequence[str] = ("user",)) -> Chart:
    """Plot a result of `waste` that has `cause`: a bar for each group of `by`, stacked by cause."""
    rows = result.with_columns(label_series(result, by), value="lost_core_hours").filter(_VALUE > 0)
    rows, series_order = limit_series(require_rows(rows, "no core hours are known to be lost"), MAX_BARS)
    rows = add_tooltips(
        rows.group_by("series", "cause").agg(_VALUE.sum()).sort(rank_series(series_order), "cause"),
        lambda row: f"{row['series']}, {row['cause']}\n{format_number(row['value'])} core hours",
    )
    color = encode_color(rows["cause"].sort(), "cause")
    bars = build_bar_layer(rows, x=encode_number("value", "lost core hours"), color=color)
    title = f"Lost core hours, by {' and '.join(dict.fromkeys([*by, 'cause']))}"
    return Chart([Panel(title, [bars], height=compute_panel_height(len(series_order)))])


def plot_efficiency(selection: Selection) -> Chart:
    """Plot `cpu_efficiency` against `core_hours`. Jobs are binned, so the size of the chart is bounded."""
    core_hours = pl.col("value")
    bins = (
        fold_frames(map_partitions(selection, _bin_by_efficiency), _sum_bins)
        .with_columns(x=core_hours / pl.col("job_count"), y=pl.col("cpu_hours") / core_hours)
        .drop("cpu_hours")
        .sort("value", descending=True)  # Small circles are drawn on top.
    )

    def format_tooltip(row: dict[str, Any]) -> str:
        total = format_number(row["value"])
        return f"{format_count(row['job_count'], 'job')}, {row['y']:.0%} CPU efficiency\n{total} core hours in total"

    bins = add_tooltips(require_rows(bins, "the source does not record the CPU time of any job"), format_tooltip)
    circles = build_layer(
        bins.with_columns(pl.col("y").clip(0, 1)),
        {"type": "circle", "color": colors.BLUE, "opacity": 0.55, "stroke": "white", "strokeWidth": 0.5},
        x=encode_number("x", "core hours per job", type="log", padding=20, nice=False),
        y=encode_percentage("y", "CPU efficiency", domain=[0, 1.05], nice=False),
        size={"field": "value", "type": "quantitative", "scale": {"range": [12, 700]}, "legend": None},
    )
    subtitle = "Each circle groups similar jobs; its area shows their core hours. Large, low circles waste the most"
    return Chart([Panel("CPU efficiency against core hours", [circles], subtitle=subtitle, height=300, zoom_axes="xy")])


def _bin_by_efficiency(partition: Selection) -> pl.DataFrame:
    core_hours, efficiency = pl.col("core_hours"), pl.col("cpu_efficiency")
    jobs = partition.filter_to_window(partition.jobs.select(core_hours, efficiency, "start", "end").collect())
    # Five bins per decade of core hours, and one per 5% of efficiency.
    rows = jobs.filter(core_hours > 0, efficiency.is_not_null()).select(
        x_bin=(core_hours.log10() * 5).floor(),
        y_bin=(efficiency.clip(0, 1) * 20).round(),
        job_count=pl.repeat(1, pl.len(), dtype=pl.Int64),
        value=core_hours,
        cpu_hours=efficiency * core_hours,
    )
    return _sum_bins(rows)


def _sum_bins(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("x_bin", "y_bin").sum()
