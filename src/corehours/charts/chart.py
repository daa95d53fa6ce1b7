"""The public Chart class, and the file formats that it is saved in."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corehours.charts.panel import THEME, Panel, Spec
from corehours.errors import UsageError
from corehours.output.target import OutputTarget
lazy from corehours.charts import html_page, rendering

_EXTENSIONS = (".png", ".svg", ".pdf", ".html")


@dataclass(frozen=True, repr=False)
class Chart:
    """One or more plots, stacked vertically. A notebook displays a chart inline, and `save` writes it to a file."""

    panels: list[Panel]

    def __repr__(self) -> str:
        return f"<Chart of {'; '.join(panel.title for panel in self.panels)}>"

    def __add__(self, other: Chart) -> Chart:
        return Chart(self.panels + other.panels)

    @property
    def spec(self) -> Spec:
        """The Vega-Lite specification as a dict, including its data.

        To customize the chart, edit this dict or pass it to Altair's `Chart.from_dict`.
        """
        return {
            "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
            "vconcat": [panel.static_spec for panel in self.panels],
            "spacing": 32,
            "padding": 16,
            "resolve": {"scale": {"color": "independent", "opacity": "independent"}},
            "config": THEME,
        }

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the chart to `file`, whose extension selects the format: `.png`, `.svg`, `.pdf` or `.html`.

        An HTML file has tooltips and works offline. No format needs a browser to be written.
        """
        output_target = choose_chart_target(os.fspath(file))
        content = self._render_as(output_target.output_format)
        with output_target.open_stream() as stream:
            stream.write(content)

    def _render_as(self, file_format: str) -> bytes:
        if file_format == "html":
            return html_page.render_page("chart.html", self.panels[0].title, self.panels).encode()
        return rendering.render_image(self.spec, file_format)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return {"application/vnd.vegalite.v6+json": self.spec, "image/svg+xml": self._render_as("svg").decode()}


def choose_chart_target(file: str, sources: Iterable[str] = ()) -> OutputTarget:
    """Validate `file` as the destination of a chart. It must not be one of `sources`."""
    extension = Path(file).suffix.lower()
    if extension not in _EXTENSIONS:
        raise UsageError(f"cannot save a chart as {file}; use one of the extensions {', '.join(_EXTENSIONS)}")
    return OutputTarget.from_options(extension.removeprefix("."), file, sources)
