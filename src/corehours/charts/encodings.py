"""Vega-Lite position channels: an axis and a scale for numbers, percentages, durations and categories.

User-supplied text appears only in data, titles and scale domains, never in a field name or an expression.
"""

import json
from collections.abc import Iterable
from typing import Any

from corehours.charts.panel import Spec
from corehours.common.escaping import escape_control_characters

_DURATION_TICK_LABELS = {
    0: "0",
    0.001: "1ms",
    0.01: "10ms",
    0.1: "0.1s",
    1: "1s",
    10: "10s",
    60: "1m",
    600: "10m",
    3600: "1h",
    21_600: "6h",
    86_400: "1d",
    604_800: "7d",
}
# SI prefixes from 10,000 up, and thousands separators below.
_NUMBER_LABEL = "abs(datum.value) >= 1e4 ? format(datum.value, '~s') : format(datum.value, ',~g')"


def encode_number(field: str, title: str, **scale: Any) -> Spec:
    axis = {"title": escape_control_characters(title), "labelExpr": _NUMBER_LABEL, "tickCount": 5}
    return {"field": field, "type": "quantitative", "axis": axis, "scale": scale}


def encode_percentage(field: str, title: str, **scale: Any) -> Spec:
    """Return a channel that labels the fractions in `field` as percentages."""
    return encode_number(field, title, **scale) | {"axis": {"title": title, "format": "~%", "tickCount": 5}}


def encode_duration(field: str, title: str, shortest_nonzero: float, longest: float) -> Spec:
    """Return a channel for seconds. The scale is symlog, since durations span orders of magnitude and can be 0."""
    first_tick = max(tick for tick in _DURATION_TICK_LABELS if tick <= max(shortest_nonzero, 0.001))
    ticks = [tick for tick in _DURATION_TICK_LABELS if tick == 0 or first_tick <= tick <= longest]
    labels = [_DURATION_TICK_LABELS[tick] for tick in ticks]
    label_expression = f"{json.dumps(labels)}[indexof({json.dumps(ticks)}, datum.value)]"
    domain = [0, max(longest * 1.2, first_tick)]
    return {
        "field": field,
        "type": "quantitative",
        "scale": {"type": "symlog", "constant": first_tick / 2, "domain": domain, "nice": False},
        "axis": {"title": title, "values": ticks, "labelExpr": label_expression},
    }


def encode_category(field: str, categories: Iterable[str], title: str | None = None, **axis: Any) -> Spec:
    """Return a channel that shows `categories` in order of first appearance."""
    axis = {
        "title": title and escape_control_characters(title),
        "ticks": False,
        "domain": False,
        "labelPadding": 6,
        **axis,
    }
    return {"field": field, "type": "nominal", "scale": {"domain": list(dict.fromkeys(categories))}, "axis": axis}
