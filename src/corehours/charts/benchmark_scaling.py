"""Charts of benchmark metrics against their parameters."""

import json
import math
from functools import partial
from typing import Any

import polars as pl

from corehours.charts import colors
from corehours.charts.chart import Chart
from corehours.charts.colors import encode_color
from corehours.charts.encodings import encode_category, encode_number
from corehours.charts.layers import (
    MAX_COLORED_SERIES,
    add_tooltips,
    build_bar_layer,
    build_layer,
    label_series,
    require_rows,
)
from corehours.charts.panel import Panel, Spec, compute_panel_height
from corehours.common.escaping import escape_control_characters
from corehours.common.units import format_number
from corehours.errors import format_count

# The parameters that count resources, in order of preference for the x axis.
_RESOURCE_PARAMETERS = ("nodes", "ranks", "tasks", "cores", "threads", "procs", "gpus")
_MAX_PANELS = 12
_MAX_BARS = 40
_MAX_POINTS = 400
_MAX_LINEAR_RATIO = 16  # The x axis is logarithmic if its values span a larger ratio.
_MAX_EXPLICIT_TICKS = 12
_DEFAULT_SERIES = "measured"
_VALUE = pl.col("value")
_ERROR_BAR = {"type": "rule", "strokeWidth": 1.5}


def scaling(results: pl.DataFrame, *, are_runs_named: bool = False) -> Chart:
    """Plot each benchmark metric against the node or core count, with the mean and range of its repeats.

    `results` is the table `trace.table("results")`. If no resource count varies, the x axis is another numeric
    parameter; without one, each case is a bar. A metric with a known direction (`better`) also gets a line of ideal
    scaling over a resource count. Runs are labelled "run 1", "run 2" and so on, or by their `run` column if
    `are_runs_named` is true.
    """
    results = require_rows(results.filter(_VALUE.is_not_null()), "no case has a result")
    if not are_runs_named:
        run_index = pl.col("run").cast(pl.Enum(results["run"].unique(maintain_order=True))).to_physical()
        results = results.with_columns(run=pl.format("run {}", run_index.cast(pl.Int64) + 1))
    metrics = results.partition_by("name", "metric", "unit")
    return Chart([_build_metric_panel(rows, len(metrics)) for rows in metrics[:_MAX_PANELS]])


def _build_metric_panel(rows: pl.DataFrame, metric_count: int) -> Panel:
    """Plot one metric as curves, or as bars if it has no numeric parameter or too many series."""
    benchmark, metric, unit, better = rows.select("name", "metric", "unit", "better").row(0)
    cases, x_parameter = _summarize_cases(rows)
    title = escape_control_characters(f"{benchmark}: {metric}")
    value_channel = encode_number("value", f"{metric} ({unit})" if unit else metric)
    format_tooltip = partial(_format_tooltip, x_parameter, unit)
    captions = ["Mean and range of the repeats"]
    if better:
        captions.append(f"{better.capitalize()} is better")
    if metric_count > _MAX_PANELS:
        captions.append(f"{_MAX_PANELS} of {metric_count} metrics are shown")

    if x_parameter and cases["series"].n_unique() <= MAX_COLORED_SERIES + 1:
        stride = math.ceil(cases.height / _MAX_POINTS)
        if stride > 1:
            captions.append(f"One case in {stride} is shown")
        cases = add_tooltips(cases.sort("series", "x").gather_every(stride), format_tooltip)
        layers = _build_curve_layers(cases, x_parameter, value_channel, better)
        return Panel(title, layers, subtitle=". ".join(captions), zoom_axes="xy")

    if x_parameter:
        cases = cases.with_columns(
            series=pl.format("{}={} · {}", pl.lit(escape_control_characters(x_parameter)), "x_label", "series")
        )
    if cases.height > _MAX_BARS:
        half = _MAX_BARS // 2
        captions.append(f"The {half} lowest and {half} highest of {cases.height:,} cases")
        cases = cases.sort("value")
        cases = pl.concat([cases.head(half), cases.tail(half)])
    layers = _build_bar_layers(add_tooltips(cases, format_tooltip), value_channel)
    return Panel(title, layers, subtitle=". ".join(captions), height=compute_panel_height(cases.height))


def _summarize_cases(rows: pl.DataFrame) -> tuple[pl.DataFrame, str | None]:
    """Return a row for each case of each run, and the name of the parameter for the x axis, if there is one.

    A row has the mean `value` and the range of the repeats. That parameter is in `x`, and as text in `x_label`.
    `series` names the run and the other parameters that vary.
    """
    cases = rows.group_by("run", "parameters", maintain_order=True).agg(
        _VALUE.mean(), low=_VALUE.min(), high=_VALUE.max(), repeat_count=pl.len()
    )
    parameters = _parse_varying_parameters(cases["parameters"])
    x_parameter = _choose_x_parameter(parameters)
    if x_parameter:
        x_labels = parameters.pop(x_parameter)
        cases = cases.with_columns(x=x_labels.cast(pl.Float64), x_label=x_labels)
    labels = {f"label_{index}": f"{name}=" + values for index, (name, values) in enumerate(parameters.items())}
    if cases["run"].n_unique() > 1:
        labels["run"] = cases["run"]
    return cases.with_columns(label_series(cases.with_columns(**labels), list(labels), _DEFAULT_SERIES)), x_parameter


def _parse_varying_parameters(json_objects: pl.Series) -> dict[str, pl.Series]:
    """Return the values, as strings, of each parameter that differs between the `json_objects` of the cases."""
    cases = [json.loads(json_object or "{}") for json_object in json_objects]
    names = dict.fromkeys(name for case in cases for name in case)
    columns = {name: pl.Series([case.get(name) for case in cases], dtype=pl.String) for name in names}
    return {name: values for name, values in columns.items() if values.n_unique() > 1}


def _choose_x_parameter(parameters: dict[str, pl.Series]) -> str | None:
    """Return a numeric parameter that counts resources, or else the one with the most distinct values."""
    distinct_counts = {}
    for name, values in parameters.items():
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.is_finite().sum() == len(numbers):
            distinct_counts[name] = numbers.n_unique()
    for name in _RESOURCE_PARAMETERS:
        if name in distinct_counts:
            return name
    return max(distinct_counts, key=lambda name: distinct_counts[name], default=None)


def _format_tooltip(x_parameter: str | None, unit: str | None, case: dict[str, Any]) -> str:
    heading = (
        f"{case['series']}, {escape_control_characters(x_parameter)}={case['x']:g}" if x_parameter else case["series"]
    )
    low, mean, high = (format_number(case[column]) for column in ("low", "value", "high"))
    repeats = format_count(case["repeat_count"], "repeat")
    return f"{heading}\n{mean} {escape_control_characters(unit or '')}\n{low} to {high} in {repeats}"


def _build_bar_layers(cases: pl.DataFrame, x: Spec) -> list[Spec]:
    y = encode_category("series", cases["series"])
    error_bars = build_layer(cases, _ERROR_BAR | {"color": colors.NEAR_BLACK}, x=x | {"field": "low"}, x2="high", y=y)
    return [build_bar_layer(cases, x=x), error_bars]


def _build_curve_layers(cases: pl.DataFrame, x_parameter: str, y: Spec, better: str | None) -> list[Spec]:
    x_values = cases["x"].unique().sort()
    is_log_x = x_values[0] > 0 and x_values[-1] / x_values[0] > _MAX_LINEAR_RATIO
    has_ideal_line = better is not None and x_parameter in _RESOURCE_PARAMETERS and x_values[0] > 0
    x_scale: Spec = {"type": "log", "base": 2} if is_log_x else {"zero": False}
    x = encode_number("x", x_parameter, padding=16, nice=False, **x_scale)
    if len(x_values) <= _MAX_EXPLICIT_TICKS:
        x["axis"]["values"] = x_values.to_list()
    if is_log_x and has_ideal_line and (cases["low"] > 0).all():
        y = y | {"scale": {"type": "log"}}

    series_names = cases["series"].unique(maintain_order=True).to_list()
    if has_ideal_line:
        series_names.append("ideal")
    color = encode_color(series_names, show_legend=len(series_names) > 1)
    if series_names[0] == _DEFAULT_SERIES:
        color["scale"]["range"][0] = colors.BLUE
    layers = [
        build_layer(cases, {"type": "circle", "size": 70, "opacity": 1}, x=x, y=y, color=color),
        build_layer(cases.drop("tooltip"), "line", x=x, y=y, color=color),
        build_layer(cases, _ERROR_BAR, x=x, y=y | {"field": "low"}, y2="high", color=color),
    ]
    if has_ideal_line:
        ideal_points = _compute_ideal_scaling(cases, exponent=1 if better == "higher" else -1)
        dashed_line = {"type": "line", "strokeDash": [4, 4], "strokeWidth": 1}
        detail = {"field": "measured_series", "type": "nominal"}
        layers.append(build_layer(ideal_points, dashed_line, x=x, y=y, color=color, detail=detail))
    return layers


def _compute_ideal_scaling(cases: pl.DataFrame, exponent: int) -> pl.DataFrame:
    """Return a curve proportional to x ** `exponent` through the first point of each series. `cases` is sorted by x."""
    baselines = cases.group_by("series").agg(pl.first("value"), first_x=pl.first("x"), last_x=pl.last("x"))
    points = baselines.with_columns(x=pl.linear_spaces("first_x", "last_x", 24)).explode("x")
    ideal_value = _VALUE * (pl.col("x") / pl.col("first_x")) ** exponent
    return points.select("x", ideal_value, measured_series="series", series=pl.lit("ideal"))
