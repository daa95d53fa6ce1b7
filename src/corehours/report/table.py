"""A table of a document, and its conversion to the cells that `templates/table.html` renders."""

import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from corehours.charts.panel import capitalize_first
from corehours.model.batches import RowStream
from corehours.output import serializers
from corehours.output.cells import WRAPPED_COLUMNS, ColumnFormat, build_column_formats
from corehours.output.display import Display

_MAX_ROWS = 500
_HEADINGS = {
    "period_name": "Period",
    "energy_kwh": "Energy (kWh)",
    "emissions_kg": "Emissions (kg\N{NO-BREAK SPACE}CO₂e)",
    "measured_energy_share": "Measured",
    "median_queue_wait": "Median wait",
    "p90_wait": "90th percentile wait",
    "core_hours_change": "Change",
    "used_share": "Share used",
    "exhaustion_time": "Runs out",
}
_ALERT_STATUSES = ("exhausted", "at_risk")
_ACRONYM_PATTERN = r"\b(?:cpu|gpu|qos|pi|id)(?=s?\b)"


class Cell(NamedTuple):
    text: str
    css_class: str | None
    sort_key: float | None = None  # The unformatted value of a number or a time.
    bar_length: float | None = None  # From 0 to 1.


class FormattedTable(NamedTuple):
    title: str
    subtitle: str
    headers: list[Cell]
    rows: list[tuple[Cell, ...]]
    total_row_count: int
    csv: str | None  # What `--output csv` writes for the same rows.


@dataclass(frozen=True)
class Table:
    """A result with a title. A workbook has all of it, and a page only the first rows of `shown_columns`."""

    title: str
    result: RowStream
    user_columns: Collection[str] = ()  # Named by the user, so the schema does not apply to them.
    _: KW_ONLY
    subtitle: str = ""
    shown_columns: Sequence[str] = ()  # The default is all. Those that are absent from `result` are ignored.
    bar_column: str | None = None  # Its cells also show their value as a bar.
    bar_maximum: float | None = None  # The value of a full bar. The default is the largest.
    formatters: Mapping[str, Callable[[Any], str]] = frozendict()  # These replace the schema's formats.

    def format_rows(self, display: Display, *, with_csv: bool) -> FormattedTable:
        rows = self.result.limit_rows(_MAX_ROWS).collect()
        csv = _serialize_csv(rows) if with_csv else None
        if self.shown_columns:
            rows = rows[[name for name in dict.fromkeys(self.shown_columns) if name in rows]]
        formats = build_column_formats(rows, replace(display, user_columns=self.user_columns))
        return FormattedTable(
            title=self.title,
            subtitle=self.subtitle,
            headers=[Cell(self._format_heading(column), _choose_css_class(column)) for column in formats],
            rows=list(zip(*(self._build_cells(rows, column) for column in formats), strict=True)),
            total_row_count=self.result.count_rows(),
            csv=csv,
        )

    def _format_heading(self, column: ColumnFormat) -> str:
        if column.name in self.user_columns:
            return column.heading
        return _HEADINGS.get(column.heading) or capitalize_first(format_column_name(column.heading))

    def _build_cells(self, rows: pl.DataFrame, column: ColumnFormat) -> list[Cell]:
        if formatter := self.formatters.get(column.name):
            column = column._replace(format_value=formatter, uses_row_unit=False)
        values = rows[column.name]
        texts, css_class = column.format_cells(rows), _choose_css_class(column)
        if not (values.dtype.is_numeric() or values.dtype.is_temporal()):
            is_alert = values.is_in(_ALERT_STATUSES) if column.name == "status" else [False] * len(texts)
            return [Cell(text, "alert" if alert else css_class) for text, alert in zip(texts, is_alert, strict=True)]
        keys = values.to_physical().to_list()
        cells = [Cell(text, css_class, key) for text, key in zip(texts, keys, strict=True)]
        if column.name == self.bar_column and (maximum := self.bar_maximum or max(filter(None, keys), default=0)):
            return [cell._replace(bar_length=min((cell.sort_key or 0) / maximum, 1)) for cell in cells]
        return cells


def format_column_name(name: str) -> str:
    """Return the words of the column `name`, such as `GPU hours` for `gpu_hours`."""
    return re.sub(_ACRONYM_PATTERN, lambda match: match[0].upper(), name.replace("_", " "))


def _serialize_csv(rows: pl.DataFrame) -> str:
    serializers.write_csv([rows], stream := io.BytesIO())
    return stream.getvalue().decode()


def _choose_css_class(column: ColumnFormat) -> str | None:
    if column.is_numeric:
        return "number"
    return "wrapped" if column.name in WRAPPED_COLUMNS else None
