"""Charts of the distribution of a `duration` column: a histogram, or a box plot for each group.

A row stands for `count` equal durations, or for one if there is no such column.
"""

from typing import Any

import polars as pl

from corehours.charts import colors
from corehours.charts.chart import Chart
from corehours.charts.encodings import encode_category, encode_duration, encode_number
from corehours.charts.layers import add_tooltips, build_layer, label_series, require_rows
from corehours.charts.panel import Panel, Spec, compute_panel_height
from corehours.common.units import format_duration

_MAX_BOXES = 40
_HISTOGRAM_BINS = 40
_QUANTILES = {"min": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1}
_DURATION, _COUNT = pl.col("duration"), pl.col("count")


def plot_histogram(rows: pl.DataFrame, title: str, x_title: str) -> Chart:
    """Count the durations in bins of equal width on the symlog axis."""
    rows = _select_valid_durations(rows, x_title)
    x = _encode_duration_axis(rows, x_title)
    # The scale maps a duration d to log1p(d / constant).
    constant = x["scale"]["constant"]
    _, axis_end = x["scale"]["domain"]
    bin_width = pl.lit(axis_end / constant).log1p() / _HISTOGRAM_BINS
    bins = rows.group_by(bin=((_DURATION / constant).log1p() / bin_width).floor()).agg(value=_COUNT.sum()).sort("bin")
    lower_edge, upper_edge = (
        ((index * bin_width).exp() - 1) * constant for index in (pl.col("bin"), pl.col("bin") + 1)
    )
    bins = add_tooltips(
        bins.with_columns(min=lower_edge, max=upper_edge),
        lambda row: f"{format_duration(row['min'])} to {format_duration(row['max'])}\n{row['value']:,}",
    )
    y = encode_number("value", "count")
    y["axis"]["tickMinStep"] = 1
    mark = {"type": "rect", "color": colors.BLUE, "stroke": "white", "strokeWidth": 0.5}
    layer = build_layer(bins, mark, x=x, x2="max", y=y, y2={"datum": 0})
    count, median = rows.select(_COUNT.sum(), _compute_quantile(0.5)).row(0)
    subtitle = f"Count {count:,}, median {format_duration(median)}"
    return Chart([Panel(title, [layer], subtitle=subtitle, height=220)])


def plot_boxes(rows: pl.DataFrame, group_column: str, title: str, x_title: str) -> Chart:
    """Plot the quartiles and the range of the durations in each of the largest groups."""
    rows = _select_valid_durations(rows, x_title)
    quantiles = {name: _compute_quantile(level) for name, level in _QUANTILES.items()}
    boxes = rows.group_by(group_column, maintain_order=True).agg(_COUNT.sum(), **quantiles)
    subtitle = "Median, interquartile range, minimum and maximum"
    if boxes.height > _MAX_BOXES:
        subtitle += f", for the {_MAX_BOXES} largest groups"
    boxes = boxes.filter(pl.col("count").rank("ordinal", descending=True) <= _MAX_BOXES)
    boxes = add_tooltips(boxes.with_columns(label_series(boxes, [group_column])), _format_box_tooltip)
    x = _encode_duration_axis(rows, x_title)
    y = encode_category("series", boxes["series"])
    median_mark = {"type": "tick", "color": colors.INDIGO, "thickness": 3, "size": 18, "opacity": 1}
    layers = [
        build_layer(boxes, {"type": "rule", "color": colors.DARK_GRAY}, x=x, x2="max", y=y),
        build_layer(boxes, {"type": "bar", "color": colors.SKY, "height": 14}, x=x | {"field": "q1"}, x2="q3", y=y),
        build_layer(boxes, median_mark, x=x | {"field": "median"}, y=y),
    ]
    return Chart([Panel(title, layers, subtitle=subtitle, height=compute_panel_height(boxes.height))])


def _format_box_tooltip(box: dict[str, Any]) -> str:
    minimum, q1, median, q3, maximum = (format_duration(box[name]) for name in _QUANTILES)
    return (
        f"{box['series']}, count {box['count']:,}\nmedian {median}\n"
        f"interquartile range {q1} to {q3}\nrange {minimum} to {maximum}"
    )


def _select_valid_durations(rows: pl.DataFrame, quantity: str) -> pl.DataFrame:
    counts = _COUNT if "count" in rows else pl.repeat(1, pl.len())
    rows = rows.with_columns(count=counts.cast(pl.Int64)).filter(_DURATION >= 0)
    return require_rows(rows, f"the source records no {quantity}")


def _compute_quantile(level: float) -> pl.Expr:
    """Return the linearly interpolated quantile of the durations, each repeated `count` times."""
    position, end_ranks = (_COUNT.sum() - 1) * level, _COUNT.sort_by(_DURATION).cum_sum()
    lower, higher = (_DURATION.sort().filter(end_ranks > rank).first() for rank in (position.floor(), position.ceil()))
    return lower + (higher - lower) * (position % 1)


def _encode_duration_axis(rows: pl.DataFrame, title: str) -> Spec:
    shortest_nonzero = _DURATION.filter(_DURATION > 0).min().fill_null(1)
    return encode_duration("min", title, *rows.select(shortest_nonzero, longest=_DURATION.max()).row(0))
