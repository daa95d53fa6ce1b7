"""A section of a document, and the formatting that all sections share."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from corehours.charts import Chart
from corehours.charts.panel import Panel
from corehours.errors import MissingDataError
from corehours.model.batches import RowStream
from corehours.report.table import Table

# The columns of `usage` that fit the width of a page.
USAGE_COLUMNS = (
    "jobs", "core_hours", "core_hours_change", "gpu_hours", "cost", "energy_kwh", "measured_energy_share",
    "emissions_kg",
)  # fmt: skip


@dataclass
class Section:
    key: str  # Identifies the section under `comments` in a notes file.
    title: str
    findings: list[str] = field(default_factory=list)  # Sentences for the top of the report, most important first.
    # A string is a paragraph. A function builds a chart, which only `build_charts` calls.
    elements: list[str | Panel | Table | Callable[[], Chart]] = field(default_factory=list)

    def add_chart(self, build_chart: Callable[[], Chart]) -> None:
        self.elements.append(build_chart)

    def add_table(
        self, title: str, result: pl.DataFrame | RowStream, user_columns: Collection[str] = (), **options: Any
    ) -> None:
        """Add `result` unless it is empty. The parameters are those of `Table`."""
        rows = result if isinstance(result, RowStream) else RowStream.from_frame(result)
        if rows.count_rows():
            self.elements.append(Table(title, rows, user_columns, **options))

    def add_text(self, text: str) -> None:
        self.elements += split_paragraphs(text)

    def build_charts(self) -> None:
        """Replace each function among the elements by the panels of its chart."""
        self.elements = [*(_build_panels(element) if callable(element) else [element]) for element in self.elements]


def _build_panels(build_chart: Callable[[], Chart]) -> list[Panel]:
    """Return the panels that `build_chart` builds, or none if the sources lack their data."""
    with suppress(MissingDataError):
        return build_chart().panels
    return []


def split_paragraphs(text: str) -> list[str]:
    """Split `text` at blank lines."""
    return [paragraph.strip() for paragraph in re.split(r"\n\s*\n", text) if paragraph.strip()]


def format_percentage(fraction: float) -> str:
    """Format `fraction` in whole percent, but with one decimal below about 10% and from 99%, except for 0% and 100%."""
    is_decimal_unnecessary = 0.095 <= abs(fraction) < 0.99 or fraction in (0, 1)
    return f"{fraction:.0%}" if is_decimal_unnecessary else f"{fraction:.1%}"


def convert_to_core_hours(utilization: pl.DataFrame) -> pl.DataFrame:
    """Replace the column `seconds` of a utilization breakdown by `core_hours`."""
    return utilization.with_columns(pl.col("seconds") / 3600).rename({"seconds": "core_hours"})
