"""Charts of events over time: state transitions, concurrency and rates."""

import math
from collections.abc import Mapping

import polars as pl

from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_number
from corehours.charts.layers import add_tooltips, build_layer, label_series, require_rows
from corehours.charts.panel import Panel
from corehours.charts.time_series import TimeAxis, build_line_layers
from corehours.common.escaping import escape_control_characters
from corehours.model.intervals import END, START
from corehours.model.time_axis import Clock
from corehours.output import downsampling

_MAX_SAMPLED_ENTITIES = 150
_MAX_RARE_STATE_TRANSITIONS = 20
_MAX_RARE_ENTITIES = 50
_TIME = pl.col("time")


def plot_states(transitions: pl.DataFrame, clock: Clock) -> Chart:
    """Plot a line per entity. Each of `transitions` has an `entity`, its `uid`, a `time` and the new `state`."""
    transitions = require_rows(transitions.drop_nulls(["time", "state"]), "there are no state transitions")
    entity_count = transitions["entity"].n_unique()
    stride = math.ceil(entity_count / _MAX_SAMPLED_ENTITIES)
    entities = _sample_entities(transitions, stride)
    start, end = transitions.select(_TIME.min(), end=pl.max_horizontal(_TIME.max(), _TIME.min() + 1)).row(0)
    axis = TimeAxis(clock, start, end)

    segments = transitions.join(entities, "entity").sort("time", maintain_order=True)
    segments = segments.with_columns(
        label_series(segments, ["state"]),
        start=_TIME,
        end=_TIME.shift(-1).over("entity"),  # Null for the final state.
        transition_index=pl.int_range(pl.len()).over("entity"),
    )
    is_visible = (END - START > (end - start) / 1000).fill_null(True)
    segments = add_tooltips(
        axis.add_coordinates(segments.filter(is_visible)),
        lambda row: (
            f"{escape_control_characters(row['uid'] or '')}\n{row['series']} from {axis.format_time(row['time'])}"
        ),
    )
    # The legend lists the states in life cycle order.
    states = segments.group_by("series").agg(pl.mean("transition_index")).sort("transition_index", "series")
    color = encode_color(states["series"])
    y = encode_number("rank", "entities, by last transition", domain=[0, entity_count * 1.02 + 0.5], nice=False)
    y["axis"]["tickMinStep"] = 1
    line_width = min(max(200 / entities.height, 1.5), 8)
    line = {"type": "rule", "strokeWidth": line_width}
    dot = {"type": "circle", "size": 14 * line_width, "opacity": 1}
    layers = [
        build_layer(segments.drop_nulls("end"), line, x=axis.encoding, x2="x2", y=y, color=color),
        build_layer(segments.filter(END.is_null()), dot, x=axis.shared_encoding, y=y, color=color),
    ]
    subtitle = "One line per entity; the dot is its last state"
    if stride > 1:
        subtitle += f". One entity in {stride:,} is shown"
    return Chart([Panel("States over time", layers, subtitle=subtitle, height=300, zoom_axes="xy")])


def _sample_entities(transitions: pl.DataFrame, stride: int) -> pl.DataFrame:
    """Return every `stride`-th `entity` with its `rank` by last transition, and those with a rare state."""
    last_transitions = transitions.group_by("entity").agg(_TIME.max()).sort("time", "entity")
    entities = last_transitions.select("entity", rank=pl.int_range(pl.len()) + 1)
    rare_transitions = transitions.filter(pl.len().over("state") <= _MAX_RARE_STATE_TRANSITIONS)
    rare_entities = rare_transitions["entity"].unique().sort().head(_MAX_RARE_ENTITIES)
    return entities.filter(((pl.col("rank") - 1) % stride == 0) | pl.col("entity").is_in(rare_entities.implode()))


def plot_concurrency(
    results: Mapping[str, pl.DataFrame], clock: Clock, title: str, unit: str, shared_axis: TimeAxis | None = None
) -> Chart:
    """Plot a line for each named result of `compute_concurrency`.

    With `shared_axis`, the panel is shorter and aligned with another panel that uses that axis.
    """
    rows = pl.concat(
        result.select(series=pl.lit(escape_control_characters(name)), value="count", start="time", end=_TIME.shift(-1))
        for name, result in results.items()
    )
    rows = require_rows(rows.filter(START < END), "no entity spent any time between the two events")
    layers = build_line_layers(
        shared_axis or TimeAxis.from_rows(clock, rows), rows, unit, downsampling.compute_bin_peaks
    )
    height = 140 if shared_axis else 240
    return Chart([Panel(title, layers, subtitle="Peak per time bin", height=height, zoom_axes="x")])


def plot_rates(results: Mapping[str, pl.DataFrame], clock: Clock, title: str) -> Chart:
    """Plot a line for each named result of `compute_rate`."""
    rows = pl.concat(
        result.select(START, END, series=pl.lit(escape_control_characters(name)), value="rate")
        for name, result in results.items()
    )
    rows = require_rows(rows.filter(START < END), "the event never occurs")
    layers = build_line_layers(TimeAxis.from_rows(clock, rows), rows, "per second", downsampling.compute_bin_means)
    return Chart([Panel(title, layers, height=240, zoom_axes="x")])
