"""The chart of `nodes health`: each node's failed and slow jobs against the expected number."""

from typing import Any

import polars as pl

from corehours.charts import colors
from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_number
from corehours.charts.layers import add_tooltips, build_layer, label_series, require_rows
from corehours.charts.panel import Panel
from corehours.common.units import format_number

_MAX_POINTS = 2000
_MAX_LABELS = 20


def plot_node_health(result: pl.DataFrame) -> Chart:
    """Plot a result of `compute_node_health`, with a panel for each symptom that has a baseline."""
    label_columns = ["cluster", "node"] if result["cluster"].n_unique() > 1 else ["node"]
    nodes = result.with_columns(label_series(result, label_columns))
    has_baseline = pl.coalesce("expected_failed", "expected_slow").is_not_null()
    nodes = require_rows(nodes.filter(has_baseline), "no selected node has jobs that can be compared with other nodes")
    symptoms = [symptom for symptom in ("failed", "slow") if nodes[f"expected_{symptom}"].count()]
    return Chart([_build_panel(nodes, symptom) for symptom in symptoms])


def _build_panel(nodes: pl.DataFrame, symptom: str) -> Panel:
    def format_tooltip(row: dict[str, Any]) -> str:
        return f"{row['series']}: {row['verdict']}\n{row['y']:,} {symptom}, {format_number(row['x'])} expected"

    is_suspect = pl.col("verdict") == "suspect"
    nodes = nodes.select("series", "verdict", x=f"expected_{symptom}", y=symptom).drop_nulls()
    nodes = add_tooltips(
        nodes.filter(is_suspect | (pl.row_index() % (pl.len() // _MAX_POINTS + 1) == 0)), format_tooltip
    )
    x = encode_number("x", f"expected {symptom} jobs")
    y = encode_number("y", f"{symptom} jobs", padding=16)
    diagonal = nodes.select(x=pl.lit(0.0).append(pl.max("x"))).with_columns(y="x")
    color = encode_color(nodes["verdict"].sort(), "verdict")
    layers = [
        build_layer(nodes.reverse(), {"type": "circle", "size": 50, "opacity": 0.8}, x=x, y=y, color=color),
        build_layer(diagonal, {"type": "line", "color": colors.GRAY, "strokeWidth": 1}, x=x, y=y),
        build_layer(nodes.filter(is_suspect).head(_MAX_LABELS), {"type": "text", "dy": -10}, x=x, y=y, text="series"),
    ]
    subtitle = "On the line, a node does as well as similar jobs do on other nodes"
    return Panel(f"{symptom.capitalize()} jobs, by node", layers, subtitle=subtitle, zoom_axes="xy")
