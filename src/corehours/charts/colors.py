"""Assign colors to series, consistently across charts."""

import zlib
from collections.abc import Iterable

from corehours.charts.panel import Spec
from corehours.model.sessions.lifecycle import load_lifecycle

# Both palettes are designed for readers with color vision deficiency. These are from Okabe and Ito:
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
SKY = "#56b4e9"
PINK = "#cc79a7"
YELLOW = "#e8d930"
# And these are from Paul Tol:
INDIGO = "#332288"
WINE = "#882255"
SAND = "#ddcc77"
TEAL = "#44aa99"
PURPLE = "#aa4499"
OLIVE = "#999933"

NEAR_BLACK = "#1f2933"
DARK_GRAY = "#52606d"
GRAY = "#9aa5b1"
LIGHT_GRAY = "#dfe3e8"

# For names without a fixed color, most distinct first. A name's preferred color is one of the first few.
_PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, INDIGO, SAND, WINE, OLIVE)
_PREFERRED_COLOR_COUNT = 5

_NAMES_BY_COLOR = {
    BLUE: ["busy", "completed", "ok", "better", "measured"],
    ORANGE: ["overhead", "timeout", "slow"],
    RED: ["failed", "worse", "suspect"],
    SKY: ["running", "idle_cores", "same", "estimated"],
    PINK: ["cancelled"],
    GREEN: ["preempted", "idle_gpus"],
    YELLOW: ["requeued", "too_many_cores_per_gpu"],
    INDIGO: ["node_fail"],
    WINE: ["out_of_memory", "missing"],
    SAND: ["oversized_memory"],
    TEAL: ["unused_nodes"],
    PURPLE: ["suspect_node"],
    OLIVE: ["too_much_memory_per_gpu"],
    NEAR_BLACK: ["provided"],
    DARK_GRAY: ["down", "ideal"],
    GRAY: ["other", "others", "unknown", "pending", "unclear", "untested"],
    LIGHT_GRAY: ["idle", "gaps"],
    "#c3d3e3": ["warm"],
    "#e6dccb": ["drain"],
}
_FIXED_COLORS = {name: color for color, names in _NAMES_BY_COLOR.items() for name in names} | {
    name: globals()[constant] for constant, names in load_lifecycle().names_by_color.items() for name in names
}


def encode_color(names: Iterable[str], field: str = "series", *, show_legend: bool = True) -> Spec:
    """Return the color channel for `field`, whose values are `names`.

    States, activities and verdicts have fixed colors. Any other name gets a color from its hash, so that it is the
    same in every chart, or the next free color if that one is in use.
    """
    domain = list(dict.fromkeys(names))
    colors = {name: _FIXED_COLORS[name] for name in domain if name in _FIXED_COLORS}
    for name in sorted(set(domain) - colors.keys()):
        index = zlib.crc32(name.encode()) % _PREFERRED_COLOR_COUNT if len(domain) > 1 else 0
        candidates = _PALETTE[index:] + _PALETTE[:index]
        colors[name] = next((color for color in candidates if color not in colors.values()), candidates[0])
    channel: Spec = {
        "field": field,
        "type": "nominal",
        "scale": {"domain": domain, "range": [colors[name] for name in domain]},
    }
    if not show_legend:
        channel["legend"] = None
    return channel
