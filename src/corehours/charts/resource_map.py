"""The allocation map: a heat map of cores, GPUs or nodes against time, colored by activity.

A map row is one core, GPU or node. Adjacent rows are merged into at most _MAX_BANDS bands. A placement is a distinct
set of rows that holds occupy, identified by a hash.
"""

from typing import Any

import polars as pl

from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_number
from corehours.charts.layers import add_tooltips, build_layer, label_series, require_rows
from corehours.charts.panel import Panel
from corehours.charts.time_series import TimeAxis
from corehours.charts.utilization import RESOURCE_UNITS
from corehours.model import intervals
from corehours.model.intervals import END, LENGTH, START
from corehours.model.nodelists import node_ranges
from corehours.model.time_axis import Clock

_MAX_BANDS = 64
_TIME_BINS = 160
_NODE_PLACEMENT = pl.struct("node_list").hash()
_SLOT_PLACEMENT = pl.struct("node_list", "slots").hash()


def plot_resource_map(holds: pl.DataFrame, clock: Clock, resource: str) -> Chart:
    """Plot `holds` by core or GPU if their indices (`slots`) are recorded, and otherwise by node."""
    holds = holds.filter(LENGTH > 0).drop_nulls("node_list")
    require_rows(holds, "the source does not record the nodes of any job or task")
    if holds["slots"].count():
        unit = RESOURCE_UNITS[resource]
        row_names, row_ranges = _index_slots(holds)
        holds = holds.with_columns(placement=_SLOT_PLACEMENT)
    else:
        unit = "nodes"
        row_names, row_ranges = _index_nodes(holds)
        holds = holds.with_columns(placement=_NODE_PLACEMENT)
    axis = TimeAxis.from_rows(clock, holds)
    cells = _compute_cells(holds, row_names, row_ranges, axis)
    cells = add_tooltips(axis.add_coordinates(cells.with_columns(label_series(cells, ["activity"]))), _format_tooltip)

    y = encode_number("y", unit, domain=[0, len(row_names)], nice=False)
    y["axis"] |= {"tickMinStep": 1, "grid": False}
    layer = build_layer(
        cells,
        "rect",
        x=axis.encoding,
        x2="x2",
        y=y,
        y2="y2",
        color=encode_color(cells["series"].unique().sort()) | {"legend": {"symbolOpacity": 1}},
        opacity={"field": "opacity", "type": "quantitative", "scale": None},
    )
    subtitle = "Each cell shows its dominant activity. Pale cells were partly idle, and white cells fully idle"
    return Chart([Panel(f"Allocation map of the {unit}", [layer], subtitle=subtitle, height=320, zoom_axes="xy")])


def _format_tooltip(cell: dict[str, Any]) -> str:
    first, last = cell["first_name"], cell["last_name"]
    return f"{cell['series']}\n{first if first == last else f'{first} to {last}'}"


def _index_nodes(holds: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """Return the name of each map row, and the ranges of rows, from `start` to `end`, of each `placement`."""
    node_names, node_runs = node_ranges.NodeRanges.from_node_lists(holds["node_list"])
    return node_names, node_runs.select(START, END, placement=_NODE_PLACEMENT)


def _index_slots(holds: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """Return the same as `_index_nodes`, with a map row for each core or GPU.

    A hold without `slots`, such as the bootstrap of a pilot, occupies the first `amount` slots of its node.
    """
    slot_indices = pl.col("slots").fill_null(pl.int_ranges(pl.col("amount").ceil().cast(pl.Int64)))
    placements = holds.group_by("node_list", "slots").agg(pl.max("amount"))
    slots = placements.select("node_list", placement=_SLOT_PLACEMENT, slot=slot_indices).explode("slot")
    keys = ["node_list", "slot"]
    map_rows = (
        slots.select(keys).drop_nulls().unique().sort(node_ranges.build_natural_sort_key(pl.col("node_list")), "slot")
    )
    row_ranges = slots.join(map_rows.with_columns(start=pl.int_range(pl.len())), keys)
    row_names = map_rows.select(pl.format("{} #{}", *keys)).to_series()
    return row_names, row_ranges.select("placement", START, end=START + 1)


def _compute_cells(holds: pl.DataFrame, row_names: pl.Series, row_ranges: pl.DataFrame, axis: TimeAxis) -> pl.DataFrame:
    """Return rectangles, from `start` to `end` and `y` to `y2`, each with its dominant `activity` and `opacity`."""
    band_height = (len(row_names) - 1) // _MAX_BANDS + 1
    bands = (
        row_names.to_frame("name")
        .group_by(band=pl.int_range(pl.len()) // band_height)
        .agg(first_name=pl.first("name"), last_name=pl.last("name"), row_count=pl.len())
    )
    band_edges = pl.int_range(0, len(row_names) + band_height, band_height, eager=True)
    rows_per_band = (
        intervals.split_intervals(row_ranges, band_edges).group_by("placement", band="bin").agg(amount=LENGTH.sum())
    )
    band_holds = holds.select(START, END, "activity", "placement").join(rows_per_band, "placement")

    time_edges = pl.linear_space(axis.start, axis.end, _TIME_BINS + 1, eager=True)
    row_seconds = pl.col("total")
    occupancy = (row_seconds / pl.col("row_count") / (time_edges[1] - time_edges[0])).clip(0, 1)
    cells = (
        intervals.spread_over_bins(band_holds, time_edges, ["band", "activity"])
        .group_by("band", "bin")
        .agg(pl.col("activity").sort_by(row_seconds, "activity").last(), row_seconds.sum())
        .join(bands, "band")
        .with_columns(opacity=(occupancy * 3).round() / 4 + 0.25)  # Four levels, from 0.25 to 1.
    )
    y = pl.col("band") * band_height
    return _merge_adjacent_cells(cells, time_edges).with_columns(y=y, y2=y + pl.col("row_count"))


def _merge_adjacent_cells(cells: pl.DataFrame, time_edges: pl.Series) -> pl.DataFrame:
    """Merge the consecutive time bins of a band that have the same activity and opacity, to shrink the chart data."""
    # The bin index minus the row index is constant within a run of consecutive bins.
    run_id = pl.struct("band", "activity", "opacity", pl.col("bin") - pl.int_range(pl.len())).rle_id().alias("run")
    runs = (
        cells.sort("band", "bin")
        .group_by(run_id, maintain_order=True)
        .agg(pl.exclude("bin").first(), start_index=pl.min("bin"), end_index=pl.max("bin") + 1)
    )
    return runs.with_columns(start=time_edges.gather(runs["start_index"]), end=time_edges.gather(runs["end_index"]))
