"""The content of a report or a statement, and how it is written as an HTML page or as a workbook."""

from dataclasses import dataclass, field

import polars as pl

from corehours.charts import html_page
from corehours.charts.panel import Panel
from corehours.output.display import Display
from corehours.output.target import OutputTarget
from corehours.report.key_figures import KeyFigures
from corehours.report.section import Section
from corehours.report.table import Table
lazy from corehours.output import workbook


@dataclass(frozen=True, kw_only=True)
class Document:
    title: str
    period: str | None
    metadata: list[str]  # The items of the line below the period.
    display: Display
    sections: list[Section]
    key_figures: KeyFigures | None = None
    findings: list[str] = field(default_factory=list)
    hint: str | None = None  # Names the settings that would supply further figures.
    introduction: list[str] = field(default_factory=list)  # Paragraphs, like the following.
    conclusion: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_downloads: bool = True  # Each table of the page can be saved as CSV.

    def write(self, target: OutputTarget) -> None:
        """Write the document in the format of `target`, which is `html` or `xlsx`."""
        with target.open_stream() as stream:
            if target.output_format == "xlsx":
                workbook.write_workbook(self._list_sheets(), stream, self.display.timezone, self.display.currency)
            else:
                stream.write(self._render_page().encode(errors="replace"))  # A path can contain surrogate escapes.

    def _render_page(self) -> str:
        return html_page.render_page(
            "report.html",
            title=self.title,
            panels=[element for section in self.sections for element in section.elements if isinstance(element, Panel)],
            package="corehours.report",
            document=self,
            cards=self.key_figures.format_cards(self.display.currency) if self.key_figures else [],
        )

    def _list_sheets(self) -> list[workbook.Sheet]:
        """Return a summary, a sheet for each table, and a sheet with all paragraphs."""
        caption = [line for line in (self.title, self.period, " · ".join(self.metadata)) if line]
        summary = self.key_figures.build_table() if self.key_figures else pl.DataFrame()
        sheets = [workbook.Sheet("Summary", summary, caption=caption)]
        notes = [*self.findings, self.hint, *self.introduction]
        for section in self.sections:
            for element in section.elements:
                if isinstance(element, str):
                    notes.append(f"{section.title}: {element}")
                elif isinstance(element, Table):
                    sheets.append(workbook.Sheet(element.title, element.result.collect(), element.user_columns))
                    notes.append(element.subtitle and f"{element.title}: {element.subtitle}")
        if notes := [note for note in (*notes, *self.conclusion, *self.warnings) if note]:
            sheets.append(workbook.Sheet("Notes", pl.DataFrame({"note": notes})))
        return sheets
