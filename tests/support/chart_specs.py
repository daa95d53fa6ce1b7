"""Inspect the Vega-Lite specifications of charts, and their SVG renderings."""

import json
import re
from collections import defaultdict
from itertools import pairwise
from xml.etree import ElementTree

import vl_convert

from corehours.charts import rendering

FAKE_VEGA_BUNDLE = 'const endTag = "</script>";'
_SVG = "{http://www.w3.org/2000/svg}"


def install_fake_vega_bundle(monkeypatch):
    """Replace the Vega libraries within a fixture. Bundling takes seconds, and only a browser runs them."""
    monkeypatch.setattr(vl_convert, "javascript_bundle", lambda _snippet: FAKE_VEGA_BUNDLE)
    rendering.load_vega_bundle.cache_clear()
    yield
    rendering.load_vega_bundle.cache_clear()


def get_layers(chart, panel_index=0):
    return chart.spec["vconcat"][panel_index]["layer"]


def extract_page_layers(page_path):
    """Return the layers of each figure in an HTML page."""
    specs = re.findall(r'<script type="application/json">(\{.*?)</script>', page_path.read_text())
    return [json.loads(spec)["layer"] for spec in specs]


def get_points(layer, *channels):
    """Return a tuple for each data row of `layer`, with the values that `channels` encode."""
    fields = [layer["encoding"][channel]["field"] for channel in channels]
    return [tuple(row[field] for field in fields) for row in layer["data"]["values"]]


def get_mark_type(layer):
    return layer["mark"] if isinstance(layer["mark"], str) else layer["mark"]["type"]


def get_axis_titles(layer):
    return tuple(layer["encoding"][channel]["axis"]["title"] for channel in "xy")


def get_colors(layer):
    scale = layer["encoding"]["color"]["scale"]
    return dict(zip(scale["domain"], scale["range"], strict=True))


def get_steps(layer):
    """Return the (x, y) points of each series of a step line or area, in x order."""
    assert layer["mark"]["interpolate"] == "step-after"
    steps = defaultdict(list)
    for series, x, y in sorted(get_points(layer, "color", "x", "y")):
        steps[series].append((x, y))
    return dict(steps)


def integrate_steps(layer):
    """Return the area under each series of a step line or area."""
    return {
        series: sum((next_x - x) * y for (x, y), (next_x, _) in pairwise(points))
        for series, points in get_steps(layer).items()
    }


def render_svg(chart):
    """Return the texts in the SVG rendering of `chart`, and the number of its data marks."""
    root = ElementTree.fromstring(chart._repr_mimebundle_()["image/svg+xml"])
    mark_count = sum(len(group) for group in root.iter(f"{_SVG}g") if "role-mark" in group.get("class", ""))
    return [element.text or "" for element in root.iter(f"{_SVG}text")], mark_count
