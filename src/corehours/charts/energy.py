"""The chart of the machine's energy or emissions: measured, estimated and idle."""

from collections.abc import Sequence

import polars as pl

from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_number
from corehours.charts.layers import (
    MAX_BARS,
    MAX_COLORED_SERIES,
    add_tooltips,
    build_bar_layer,
    label_series,
    limit_series,
    require_rows,
)
from corehours.charts.panel import Panel, compute_panel_height
from corehours.charts.usage import QUANTITIES, plot_by_period
from corehours.common.units import format_number
from corehours.errors import require_known

_UNATTRIBUTED_ACTIVITIES = ("other", "idle")
_VALUE, _IS_ALLOCATED = pl.col("value"), pl.col("activity") == "allocated"


def plot_energy(result: pl.DataFrame, timezone: str, group_columns: Sequence[str], column: str = "energy_kwh") -> Chart:
    """Plot `column` of a result of `compute_energy`: a bar for each group or part, or a stacked bar for each period."""
    require_known("column", [column], ("energy_kwh", "emissions_kg"))
    title, unit, empty_reason = QUANTITIES[column]
    title += f" by {' and '.join(group_columns)}" if group_columns else " of jobs and idle nodes"
    part = pl.when(_IS_ALLOCATED).then("energy_basis").otherwise("activity")
    series = pl.when(_IS_ALLOCATED & bool(group_columns)).then(label_series(result, group_columns)).otherwise(part)
    rows = result.select(pl.col("^period$"), "activity", series=series, part=part, value=column).filter(_VALUE > 0)
    require_rows(rows, empty_reason)
    max_series = MAX_COLORED_SERIES - len(_UNATTRIBUTED_ACTIVITIES) if "period" in rows else MAX_BARS
    allocated, series_order = limit_series(rows.filter(_IS_ALLOCATED), max_series)
    series_order += [name for name in _UNATTRIBUTED_ACTIVITIES if name in rows["activity"]]
    rows = pl.concat([allocated, rows.filter(~_IS_ALLOCATED)])
    remarks = _list_remarks(result)
    if "period" in rows:
        rows = rows.with_columns(previous=None)
        return plot_by_period(rows, series_order, timezone, f"{title} over time", unit, remarks, show_legend=True)
    rows = add_tooltips(
        rows.group_by("series", "part").agg(_VALUE.sum()).sort(pl.col("series").cast(pl.Enum(series_order)), "part"),
        lambda row: f"{', '.join(dict.fromkeys([row['series'], row['part']]))}\n{format_number(row['value'])} {unit}",
    )
    color = encode_color(rows["part"], "part", show_legend=bool(group_columns))
    bars = build_bar_layer(rows, x=encode_number("value", unit), color=color)
    return Chart([Panel(title, [bars], subtitle="; ".join(remarks), height=compute_panel_height(len(series_order)))])


def _list_remarks(result: pl.DataFrame) -> list[str]:
    """Return how much of the energy is an estimate, and how many core hours have no figure."""
    energy, basis = pl.col("energy_kwh"), pl.col("energy_basis")
    measured_share, unknown_hours = result.select(
        energy.filter(basis == "measured").sum() / energy.sum(), pl.col("core_hours").filter(basis.is_null()).sum()
    ).row(0)
    remarks = [f"{measured_share:.0%} of the energy is measured and {1 - measured_share:.0%} is estimated"]
    return [*remarks, f"{format_number(unknown_hours)} core hours have no figure"] if unknown_hours else remarks
