"""Charts of performance counters: over time, by group, and compared between runs."""

from collections.abc import Sequence
from pathlib import PurePath

import polars as pl

from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_category, encode_number, encode_percentage
from corehours.charts.layers import (
    MAX_COLORED_SERIES,
    add_tooltips,
    build_bar_layer,
    build_layer,
    build_reference_line,
    label_series,
    limit_series,
    require_rows,
)
from corehours.charts.panel import Panel, compute_panel_height
from corehours.charts.time_series import TimeAxis, build_stacked_layers
from corehours.common.escaping import escape_control_characters
from corehours.common.units import format_number
from corehours.model.counters import GAUGE_METRICS
from corehours.model.intervals import END, START

_VALUE = pl.col("value")
_MAX_ROWS = 40
_METRIC_TITLES = {
    "flops": "Floating-point operations",
    "cpu_time": "CPU usage",
    "kb_read": "Read throughput",
    "kb_write": "Write throughput",
    "kb_pairwise": "Point-to-point MPI",
    "kb_collective": "Collective MPI",
    "memory": "Memory",
    "kb_mem": "Memory",
    "gpu_load": "GPU load",
    "gpu_sm_activity": "GPU multiprocessor activity",
    "gpu_memory": "GPU memory",
    "gpu_power": "GPU power",
    "gpu_energy": "GPU energy",
}
_METRIC_UNITS = {
    "cpu_time": "CPU seconds",
    "flops": "flop",
    "gpu_load": "busy GPUs",
    "gpu_sm_activity": "fully active GPUs",
    "gpu_power": "watts",
    "gpu_energy": "joules",
}
_BYTE_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")


def _choose_unit(metric: str, maximum: float) -> tuple[str, float]:
    """Return the display unit for values of `metric` up to `maximum`, and the divisor that converts to it."""
    if metric in ("memory", "gpu_memory") or metric.startswith("kb_"):
        bytes_per_unit = 1024 if metric.startswith("kb_") else 1
        exponent = sum(maximum * bytes_per_unit >= 1024**power for power in range(1, len(_BYTE_UNITS)))
        return _BYTE_UNITS[exponent], 1024**exponent / bytes_per_unit
    if metric.startswith("n_"):
        return "operations", 1
    return _METRIC_UNITS.get(metric, metric), 1


def plot_binned_series(result: pl.DataFrame, axis: TimeAxis, metric: str, group_columns: Sequence[str]) -> Chart:
    """Plot a binned result of `compute_series` as stacked areas: the value of a gauge, or the rate of a counter."""
    is_gauge = metric in GAUGE_METRICS
    rows = result.select(label_series(result, group_columns), START, END, value="value" if is_gauge else "throughput")
    rows = require_rows(rows.drop_nulls().filter(START < END), f"no job has the metric {metric}")
    rows, series_order = limit_series(rows, MAX_COLORED_SERIES)
    unit, divisor = _choose_unit(metric, rows.select(_VALUE.sum().over("start").max()).item())
    if is_gauge:
        y_title = unit
    elif metric == "cpu_time":
        y_title = "busy cores"
    else:
        y_title = f"{unit} per second"
    layers = build_stacked_layers(axis, rows.with_columns(_VALUE / divisor), series_order, y_title)
    subtitle = escape_control_characters(metric)
    if group_columns:
        subtitle += f", by {', '.join(group_columns)}"
    else:
        layers[0]["encoding"]["color"]["legend"] = None
    title = f"{_METRIC_TITLES.get(metric) or escape_control_characters(metric)} over time"
    return Chart([Panel(title, layers, subtitle=subtitle, height=200, zoom_axes="x")])


def plot_totals(result: pl.DataFrame, metric: str, group_columns: Sequence[str]) -> Chart:
    """Plot a result of `compute_series(by=...)` as a bar for each of the largest groups."""
    rows = result.select(label_series(result, group_columns), _VALUE).drop_nulls()
    require_rows(rows, f"no job has the metric {metric}")
    subtitle = f"The {_MAX_ROWS} largest of {rows.height:,}" if rows.height > _MAX_ROWS else ""
    rows = rows.filter(_VALUE.rank("ordinal", descending=True) <= _MAX_ROWS)
    unit, divisor = _choose_unit(metric, rows.select(_VALUE.max()).item())
    rows = add_tooltips(
        rows.with_columns(_VALUE / divisor), lambda row: f"{row['series']}\n{format_number(row['value'])} {unit}"
    )
    bars = build_bar_layer(rows, x=encode_number("value", unit))
    title = f"{escape_control_characters(metric)} by {' and '.join(group_columns)}"
    return Chart([Panel(title, [bars], subtitle=subtitle, height=compute_panel_height(rows.height))])


def plot_class_rates(result: pl.DataFrame) -> Chart:
    """Plot a result of `compute_classes`: the rates of a single run, or of later runs relative to the first."""
    if result["source"].n_unique() > 1:
        return Chart([_build_relative_rates_panel(result)])
    return Chart([_build_rates_panel(rows) for rows in result.partition_by("kind", "unit")])


def _build_relative_rates_panel(result: pl.DataFrame) -> Panel:
    paths = result["source"].unique(maintain_order=True).to_list()
    base_names = [PurePath(path).name for path in paths]
    run_names = base_names if len(set(base_names)) == len(paths) else paths
    rows = result.filter(pl.col("source") != paths[0]).drop_nulls("relative")
    rows = require_rows(rows, "the runs have no class in common")
    rows = rows.with_columns(pl.col("source").replace_strict(paths, run_names))
    rows = rows.with_columns(label_series(rows, ["kind", "class"]), run=label_series(rows, ["source"]))
    categories = rows["series"].unique(maintain_order=True)
    rows = add_tooltips(
        rows.filter(pl.col("series").is_in(categories.head(_MAX_ROWS).implode())),
        lambda row: f"{row['series']}, {row['run']}\n{format_number(row['rate'])} {row['unit']}, {row['relative']:.1%}",
    )
    x = encode_percentage("relative", "rate, relative to the first run", zero=False, padding=16)
    points = build_layer(
        rows,
        {"type": "circle", "size": 90, "opacity": 0.9},
        x=x,
        y=encode_category("series", rows["series"], grid=True),
        color=encode_color(rows["run"], "run"),
    )
    subtitle = f"100% is {escape_control_characters(run_names[0])}"
    if len(categories) > _MAX_ROWS:
        subtitle += f". The first {_MAX_ROWS} of {len(categories):,} rows"
    height = compute_panel_height(min(len(categories), _MAX_ROWS))
    layers = [points, build_reference_line(x, 1.0)]
    return Panel("Relative rates by run", layers, subtitle=subtitle, height=height, zoom_axes="x")


def _build_rates_panel(rows: pl.DataFrame) -> Panel:
    """Return a bar for each class, for one kind of operation."""
    kind, unit = rows.select("kind", "unit").row(0)
    subtitle = "Per busy rank"
    if rows.height > _MAX_ROWS:
        subtitle += f". The first {_MAX_ROWS} of {rows.height:,} classes"
    rows = add_tooltips(
        rows.with_columns(label_series(rows, ["class"])).head(_MAX_ROWS),
        lambda row: f"{row['series']}\n{format_number(row['rate'] or 0)} {unit}",
    )
    bars = build_bar_layer(rows, x=encode_number("rate", unit))
    return Panel(
        f"Rate of {escape_control_characters(kind)}",
        [bars],
        subtitle=subtitle,
        height=compute_panel_height(rows.height),
    )
