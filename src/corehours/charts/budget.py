"""Burn-down charts: what remained of each allocation over time, and where its burn rate leads."""

import math
from typing import Any

import polars as pl

from corehours.charts import colors
from corehours.charts.chart import Chart
from corehours.charts.encodings import encode_number
from corehours.charts.layers import add_tooltips, build_layer, require_rows
from corehours.charts.panel import Panel, Spec
from corehours.charts.time_series import TimeAxis
from corehours.common import units
from corehours.common.escaping import escape_control_characters
from corehours.errors import log_note
lazy from corehours.analysis.budgets.budget import BurnDown

_MAX_PANELS = 6
_PROJECTION_POINTS = 60
_OPEN_PROJECTION_SECONDS = 30 * 86_400  # for an allocation without an end
_UNIT_NAMES = {"gpu_hours": "GPU hours", "cpu_hours": "CPU hours", "energy_kwh": "kWh", "emissions_kg": "kg CO2e"}
_STATUS_COLORS = {"exhausted": colors.RED, "at_risk": colors.ORANGE}
_ACTUAL, _PROJECTED, _EVEN = "remaining", "at the burn rate", "even use"


def plot_budget(burn_down: BurnDown, currency: str | None, *, max_panels: int = _MAX_PANELS) -> Chart:
    """Plot the rows of `burn_down.budget`, which may be filtered. Current and endangered allocations come first."""
    at = burn_down.clock.to_timestamp(burn_down.at)
    rows = burn_down.budget.join(burn_down.history, "allocation", "semi", maintain_order="left")
    require_rows(rows, "no selected allocation has begun and has a known usage")
    has_ended = (pl.col("until") < at).fill_null(False)
    rows = rows.sort(has_ended, pl.col("status").is_in(_STATUS_COLORS).not_(), "exhaustion_time", nulls_last=True)
    if rows.height > max_panels:
        log_note(f"the chart shows {max_panels} of {rows.height:,} allocations; select others with `account=`")
    return Chart([_build_panel(burn_down, row, currency) for row in rows.head(max_panels).iter_rows(named=True)])


def _build_panel(burn_down: BurnDown, allocation: dict[str, Any], currency: str | None) -> Panel:
    clock = burn_down.clock
    history = burn_down.history.filter(allocation=allocation["allocation"]).select("time", "remaining")
    since, until = (allocation[name] and clock.to_offset(allocation[name]) for name in ("since", "until"))
    start, now = history["time"][0], history["time"][-1]
    end = now + _OPEN_PROJECTION_SECONDS if until is None else until
    lines = {_ACTUAL: history}
    if allocation["burn_rate"] is not None and allocation["status"] != "exhausted" and now < end:
        lines[_PROJECTED] = _compute_projection(allocation, now, end, burn_down)
    if since is not None and until is not None and not allocation["decay_rate"]:
        start = since
        lines[_EVEN] = pl.DataFrame({"time": [since, until], "remaining": [allocation["amount"], 0.0]})

    axis = TimeAxis(clock, start, end)
    unit = allocation["unit"]
    unit_name = escape_control_characters((currency or unit) if unit == "cost" else _UNIT_NAMES.get(unit, unit))
    unit_name = unit_name.replace("_", " ")
    line_colors = {_ACTUAL: colors.BLUE, _PROJECTED: _STATUS_COLORS.get(allocation["status"], colors.GREEN)}
    scale = {"domain": list(lines), "range": [line_colors.get(name, colors.GRAY) for name in lines]}
    layers: list[Spec] = []
    for name, points in lines.items():
        points = axis.add_coordinates(points.with_columns(series=pl.lit(name), start="time", end="time"))
        mark = {
            "type": "line",
            "strokeWidth": 1 if name == _EVEN else 2,
            "strokeDash": [] if name == _ACTUAL else [6, 4],
        }
        color = {"field": "series", "type": "nominal", "scale": scale}
        y = encode_number("remaining", unit_name)
        layers.append(build_layer(points, mark, x=axis.shared_encoding if layers else axis.encoding, y=y, color=color))
    last_point = add_tooltips(
        axis.add_coordinates(history.tail(1).with_columns(start="time", end="time")),
        lambda row: f"{clock.format_offset(row['time'])}\n{units.format_number(row['remaining'])} {unit_name} remain",
    )
    point_mark = {"type": "point", "filled": True, "opacity": 1, "size": 60, "color": colors.BLUE}
    layers.append(build_layer(last_point, point_mark, x=axis.shared_encoding, y=y))
    layers.append(build_layer(pl.DataFrame({"remaining": [0.0]}), {"type": "rule", "color": colors.DARK_GRAY}, y=y))
    owner = " on ".join(filter(None, [allocation["account"], allocation["cluster"]]))
    title = f"Budget of {escape_control_characters(owner)}"
    return Panel(title, layers, subtitle=_describe_state(allocation, unit_name, burn_down), height=180, zoom_axes="x")


def _compute_projection(allocation: dict[str, Any], now: float, end: float, burn_down: BurnDown) -> pl.DataFrame:
    if allocation["exhaustion_time"]:
        end = max(now, min(end, burn_down.clock.to_offset(allocation["exhaustion_time"])))
    elapsed = pl.linear_space(0, end - now, _PROJECTION_POINTS, eager=True)
    rate, decay_rate = allocation["burn_rate"] / 86_400, allocation["decay_rate"]
    if decay_rate:
        used = rate / decay_rate + (allocation["used"] - rate / decay_rate) * math.e ** (-decay_rate * elapsed)
    else:
        used = allocation["used"] + rate * elapsed
    return pl.DataFrame({"time": now + elapsed, "remaining": (allocation["amount"] - used).clip(0)})


def _describe_state(allocation: dict[str, Any], unit_name: str, burn_down: BurnDown) -> str:
    text = f"{units.format_number(allocation['used'])} of {units.format_number(allocation['amount'])} {unit_name} used"
    time = allocation["exhaustion_time"]
    date = time and burn_down.clock.format_offset(burn_down.clock.to_offset(time))[:10]
    if allocation["status"] == "exhausted":
        return f"{text}; exhausted on {date}" if date else f"{text}; exhausted"
    return f"{text}; runs out on {date} at this rate" if allocation["status"] == "at_risk" else text
