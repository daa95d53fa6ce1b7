"""One titled plot within a chart, and the theme that all plots share."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

# A Vega-Lite specification, or a fragment of one such as a layer or an encoding channel.
type Spec = dict[str, Any]

_TEXT_COLOR = "#1f2933"
_MUTED_TEXT_COLOR = "#52606d"
_GRID_COLOR = "#e4e7eb"
THEME: Spec = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "mark": {"aria": False},
    "title": {
        "anchor": "start",
        "color": _TEXT_COLOR,
        "fontSize": 15,
        "subtitleColor": _MUTED_TEXT_COLOR,
        "offset": 10,
    },
    "axis": {
        "gridColor": _GRID_COLOR,
        "tickColor": _GRID_COLOR,
        "labelColor": _MUTED_TEXT_COLOR,
        "titleColor": _MUTED_TEXT_COLOR,
        "labelFontSize": 12,
        "titleFontSize": 12,
        "domainColor": "#9aa5b1",
        "titleFontWeight": "normal",
        "titlePadding": 8,
        "labelLimit": 220,
    },
    "axisX": {"labelOverlap": True, "labelSeparation": 8},
    "legend": {
        "orient": "bottom",
        "title": None,
        "labelColor": _TEXT_COLOR,
        "labelFontSize": 12,
        "labelLimit": 240,
        "columns": 4,
    },
}


@dataclass(frozen=True)
class Panel:
    title: str
    layers: list[Spec]
    _: KW_ONLY
    subtitle: str = ""
    height: int = 260  # In pixels.
    zoom_axes: Literal["", "x", "xy"] = ""  # The axes that can be zoomed in an HTML page.

    @property
    def static_spec(self) -> Spec:
        """The view for an image or a notebook, which has a fixed width and includes its title."""
        title = {"text": self.title, "subtitle": self.subtitle}
        return {"layer": self.layers, "height": self.height, "width": 720, "title": title}

    @property
    def interactive_spec(self) -> Spec:
        """The specification for an HTML page, which supplies the width and the title itself."""
        first_layer, *other_layers = self.layers
        if self.zoom_axes:
            # Zooming requires Ctrl, so that the wheel alone still scrolls the page.
            selection = {"type": "interval", "encodings": list(self.zoom_axes), "zoom": "wheel![event.ctrlKey]"}
            first_layer = first_layer | {"params": [{"name": "zoom", "select": selection, "bind": "scales"}]}
        return {"layer": [first_layer, *other_layers], "height": self.height, "config": THEME}


def compute_panel_height(row_count: int) -> int:
    """Return the height in pixels of a panel with `row_count` categories on its y axis."""
    return 24 * row_count + 8


def capitalize_first(text: str) -> str:
    """Capitalize the first letter of `text`. Unlike `str.capitalize`, this preserves acronyms such as GPU."""
    return text[:1].upper() + text[1:]
