"""Charts of benchmark verdicts: a comparison of runs, and a screening of nodes."""

import math
from typing import Any

import polars as pl

from corehours.charts import colors
from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_category, encode_number, encode_percentage
from corehours.charts.layers import add_tooltips, build_layer, build_reference_line, label_series, require_rows
from corehours.charts.panel import Panel, compute_panel_height
from corehours.common.units import format_number

_MAX_COMPARISON_ROWS = 40
_MAX_NODE_POINTS = 2000  # Applies separately to the sample of all nodes and to the faulty nodes.
_MAX_NODE_LABELS = 20
_SHAPE_BY_VERDICT = {"ok": "circle", "slow": "triangle-down", "failed": "cross", "untested": "square"}


def comparison(result: pl.DataFrame) -> Chart:
    """Plot the relative change of each metric with its confidence interval, colored by verdict.

    `result` is the table that `corehours.bench.compare` returns. If it has more than 40 changes, the chart shows the
    regressions first, then the largest other changes.
    """
    rows = require_rows(result.filter(pl.col("change").is_finite()), "no metric is in both runs")
    rows = rows.with_columns(_label_comparisons(rows))
    subtitle = "With confidence intervals"
    if rows.height > _MAX_COMPARISON_ROWS:
        subtitle += f". {_MAX_COMPARISON_ROWS} of {rows.height:,} are shown: regressions, then the largest changes"
        rows = rows.sort(pl.col("verdict") != "worse", -pl.col("change").abs()).head(_MAX_COMPARISON_ROWS)
    rows = add_tooltips(rows, _format_comparison_tooltip)
    x = encode_percentage("change", "change from the reference", padding=16)
    y = encode_category("series", rows["series"], grid=True)
    color = encode_color(rows["verdict"].sort(), "verdict")
    layers = [
        build_layer(rows, {"type": "circle", "size": 70, "opacity": 1}, x=x, y=y, color=color),
        build_layer(rows, {"type": "rule", "strokeWidth": 2}, x=x | {"field": "low"}, x2="high", y=y, color=color),
        build_reference_line(x, 0.0),
    ]
    height = compute_panel_height(rows.height)
    return Chart([Panel("Change by metric", layers, subtitle=subtitle, height=height, zoom_axes="x")])


def _label_comparisons(rows: pl.DataFrame) -> pl.Series:
    """Label each row with its metric, preceded by the benchmark, parameters and later run where those vary."""
    varying_columns = [name for name in rows.columns[: rows.columns.index("metric")] if rows[name].n_unique() > 1]
    parts = [
        pl.col(name) if name in ("benchmark", "later") else pl.lit(f"{name}=") + pl.col(name).cast(pl.String)
        for name in varying_columns
    ]
    labels = rows.select(label=pl.concat_str(*parts, "metric", separator=" · ", ignore_nulls=True))
    return label_series(labels, ["label"])


def _format_comparison_tooltip(row: dict[str, Any]) -> str:
    values = f"{format_number(row['before'])} to {format_number(row['after'])}"
    interval = "" if row["low"] is None else f" ({row['low']:+.1%} to {row['high']:+.1%})"
    return f"{row['series']}: {row['verdict']}\n{values}\n{row['change']:+.1%}{interval}"


def screening(result: pl.DataFrame) -> Chart:
    """Plot each node's deviation from the median of its hardware type, colored by verdict.

    `result` is the table that `corehours.bench.screen` returns. Slow and failed nodes have larger markers, and the
    first 20 of them are labelled with their names.
    """
    require_rows(result, "no nodes")
    nodes = result.with_columns(
        label_series(result, ["node"]), x=pl.int_range(pl.len()) + 1, y=pl.col("change").fill_null(0)
    )
    is_faulty = pl.col("verdict").is_in(["slow", "failed"])
    is_sampled = pl.col("x") % math.ceil(result.height / _MAX_NODE_POINTS) == 0
    nodes = nodes.filter(is_sampled | (is_faulty & (is_faulty.cum_sum() <= _MAX_NODE_POINTS)))
    nodes = add_tooltips(nodes.sort(is_faulty, maintain_order=True), _format_node_tooltip)
    faulty_nodes = nodes.filter(is_faulty)

    x = encode_number("x", "nodes, sorted by name", domain=[0, result.height + 1], nice=False)
    x["axis"]["tickMinStep"] = 1
    y = encode_percentage("y", "deviation from the median", padding=24)
    color = encode_color(nodes["verdict"].sort(), "verdict")
    shape_scale = {"domain": list(_SHAPE_BY_VERDICT), "range": list(_SHAPE_BY_VERDICT.values())}
    shape = {"field": "verdict", "type": "nominal", "legend": None, "scale": shape_scale}
    point = {"type": "point", "filled": True, "opacity": 0.9, "size": 70 if result.height < 200 else 25}
    label = {"type": "text", "dy": 17, "color": colors.NEAR_BLACK}
    layers = [
        build_layer(nodes, point, x=x, y=y, shape=shape, color=color),
        build_layer(faulty_nodes, point | {"size": 140}, x=x, y=y, shape=shape, color=color),
        build_layer(faulty_nodes.head(_MAX_NODE_LABELS), label, x=x, y=y, text="series"),
    ]
    subtitle = "Nodes without a result are shown at 0%" if result["change"].has_nulls() else ""
    return Chart([Panel("Node screening", layers, subtitle=subtitle, zoom_axes="xy")])


def _format_node_tooltip(node: dict[str, Any]) -> str:
    heading = f"{node['series']}: {node['verdict']}"
    return heading if node["change"] is None else f"{heading}\n{node['change']:+.1%}"
