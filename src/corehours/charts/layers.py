"""Prepare rows for plotting, and turn them into Vega-Lite layers with inline data.

By convention, the column `series` names the group of a row, `value` is its amount, and `tooltip` is its hover text.
"""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from corehours.charts import colors
from corehours.charts.encodings import encode_category
from corehours.charts.panel import Spec
from corehours.common.escaping import escape_control_characters
from corehours.errors import MissingDataError

MAX_BARS = 15
MAX_COLORED_SERIES = 7
# The activities that belong to no selected job or task, in stacking order.
UNATTRIBUTED_ACTIVITIES = ("other", "down", "warm", "gaps", "drain", "idle")
_OTHERS = "others"
_UNKNOWN = "unknown"


def require_rows(rows: pl.DataFrame, reason: str) -> pl.DataFrame:
    """Return `rows`, or raise a MissingDataError that states `reason` if there are none."""
    if rows.is_empty():
        raise MissingDataError(f"there is nothing to plot: {reason}")
    return rows


def label_series(rows: pl.DataFrame, group_columns: Sequence[str], default: str = "all") -> pl.Series:
    """Return the column `series`: the printable values of `group_columns` joined, or `default` if there are none."""
    if not group_columns:
        return pl.Series("series", [default] * rows.height, pl.String)
    group_values = [_quote_reserved_labels(column).fill_null(_UNKNOWN) for column in group_columns]
    labels = rows.select(series=pl.concat_str(group_values, separator=" · ")).to_series()
    distinct_labels = labels.unique()
    printable_labels = [escape_control_characters(label) for label in distinct_labels]
    return labels.replace_strict(distinct_labels, printable_labels, return_dtype=pl.String)


def _quote_reserved_labels(column: str) -> pl.Expr:
    """Return `column` as text, with quotes around a value that would be mistaken for a series that charts add."""
    labels = [_OTHERS, "provided"]
    if column not in ("activity", "state"):
        labels += [_UNKNOWN, *UNATTRIBUTED_ACTIVITIES]
    return pl.col(column).cast(pl.String).str.replace(f'^("*(?:{"|".join(labels)})"*)$', '"${1}"')


def limit_series(rows: pl.DataFrame, max_series: int) -> tuple[pl.DataFrame, list[str]]:
    """Relabel all but the `max_series` largest series as `others`, unless that would be a single series.

    Return the rows, and the names of their series by descending total `value`, with `others` last.
    """
    totals = rows.group_by("series").agg(pl.sum("value")).sort("value", "series", descending=[True, False])
    if totals.height <= max_series + 1:
        return rows, totals["series"].to_list()
    largest = totals["series"].head(max_series).to_list()
    series = pl.when(pl.col("series").is_in(largest)).then("series").otherwise(pl.lit(_OTHERS))
    return rows.with_columns(series), [*largest, _OTHERS]


def rank_series(series_order: list[str]) -> pl.Expr:
    """Return the column `rank`: the index of each row's `series` in `series_order`."""
    return pl.col("series").cast(pl.Enum(series_order)).to_physical().alias("rank")


def add_tooltips(rows: pl.DataFrame, format_tooltip: Callable[[dict[str, Any]], str]) -> pl.DataFrame:
    return rows.with_columns(tooltip=pl.Series(map(format_tooltip, rows.iter_rows(named=True)), dtype=pl.String))


def build_layer(rows: pl.DataFrame, mark: str | Spec, **channels: str | Spec) -> Spec:
    """Return a layer that embeds the columns of `rows` that `channels` use. A channel may be just a field name."""
    encoding = {name: {"field": channel} if isinstance(channel, str) else channel for name, channel in channels.items()}
    if "tooltip" in rows:
        encoding["tooltip"] = {"field": "tooltip", "type": "nominal"}
    fields = list(dict.fromkeys(channel["field"] for channel in encoding.values() if "field" in channel))
    # JSON cannot represent NaN or infinity, and rounding removes floating-point noise from the output.
    floats = pl.col(pl.Float64)
    data = rows.select(fields).with_columns(pl.when(floats.is_finite()).then(floats.round_sig_figs(13)))
    return {"data": {"values": data.to_dicts()}, "mark": mark, "encoding": encoding}


def build_bar_layer(rows: pl.DataFrame, **channels: Spec) -> Spec:
    """Return a horizontal bar for each `series`, in the order of `rows`. Rows of the same series are stacked."""
    mark = {"type": "bar", "color": colors.BLUE, "height": {"band": 0.75}}
    return build_layer(rows, mark, y=encode_category("series", rows["series"]), **channels)


def build_reference_line(x: Spec, position: float) -> Spec:
    """Return a vertical line at `position` on the channel `x`."""
    return build_layer(pl.DataFrame({x["field"]: [position]}), {"type": "rule", "color": colors.DARK_GRAY}, x=x)
