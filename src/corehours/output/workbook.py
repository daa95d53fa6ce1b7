"""Write results as the sheets of an Excel workbook, with typed cells whose number format shows the unit."""

import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import IO, Any, NamedTuple

import polars as pl
import xlsxwriter

from corehours.errors import UsageError
from corehours.model.schema import COLUMNS, Kind

# Excel's limits.
_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767
_MAX_SHEET_NAME_LENGTH = 31

_MAX_COLUMN_WIDTH = 60  # In characters.
_MEASURED_ROWS = 1000
_EXCEL_EPOCH = pl.datetime(1899, 12, 30)
_MICROSECONDS_PER_DAY = 86_400e6
_TEXT_FORMAT = "@"  # The cell stays text even when it is edited.
_NUMBER_FORMATS = {
    Kind.COUNT: "#,##0",
    Kind.CODE: "0",
    Kind.BYTES: '#,##0 "B"',
    Kind.SIZE: '#,##0 "B"',
    Kind.SECONDS: '#,##0.0## "s"',
    Kind.OFFSET: '#,##0.0## "s"',
    Kind.HOURS: '#,##0.00 "h"',
    Kind.RESOURCE: "#,##0.00",
    Kind.SHARE: "0.0%",
    Kind.CHANGE: "+0.0%;-0.0%;0.0%",
    Kind.MONEY: "#,##0.00",
    Kind.ENERGY: '#,##0.0 "kWh"',
    Kind.JOULES: '#,##0 "J"',
    Kind.POWER: '#,##0 "W"',
    Kind.EMISSIONS: '#,##0.0 "kg"',
    Kind.ALLOCATED: "#,##0.00",
    Kind.ALLOCATED_PER_DAY: '#,##0.00 "/ day"',
}


class Sheet(NamedTuple):
    title: str
    table: pl.DataFrame
    user_columns: Collection[str] = ()  # Named by the user, so the schema's units do not apply to them.
    caption: Sequence[str] = ()  # Lines above the table. The first is bold.


class _Column(NamedTuple):
    header: str
    values: pl.Series  # Strings, booleans or floats.
    number_format: str


def write_workbook(sheets: Iterable[Sheet], stream: IO[bytes], timezone: str, currency: str | None = None) -> None:
    """Write `sheets` to `stream`. Timestamps are local times in `timezone`, because Excel has no time zones.

    A table with more rows than Excel allows continues on further sheets.
    """
    # XlsxWriter would convert an OSError from `stream`, such as a full disk, into an exception of its own.
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"constant_memory": True, "use_zip64": True}) as workbook:
        for sheet in sheets:
            _validate_size(sheet.table)
            for table in _split_rows(sheet):
                columns = [
                    _convert_column(values, timezone, currency, values.name in sheet.user_columns) for values in table
                ]
                worksheet = workbook.add_worksheet(_choose_sheet_name(sheet.title, workbook.sheetnames))
                _write_sheet(workbook, worksheet, sheet.caption, columns)
    stream.write(buffer.getbuffer())


def _validate_size(table: pl.DataFrame) -> None:
    if table.width > _MAX_COLUMNS:
        raise UsageError(f"the result has {table.width:,} columns, and an xlsx sheet at most {_MAX_COLUMNS:,}")


def _get_header_row(caption: Sequence[str]) -> int:
    return len(caption) + 1 if caption else 0


def _split_rows(sheet: Sheet) -> Iterator[pl.DataFrame]:
    """Yield the rows for each worksheet of `sheet`. An empty table still has one."""
    row_count = _MAX_ROWS - _get_header_row(sheet.caption) - 1
    for offset in range(0, max(sheet.table.height, 1), row_count):
        yield sheet.table.slice(offset, row_count)


def _choose_sheet_name(title: str, used_names: Iterable[str]) -> str:
    """Return `title` without the characters that Excel forbids, and with a number if it is one of `used_names`."""
    used_names = {name.casefold() for name in used_names}
    stem = re.sub(r"[^\w ,.()-]|[^\x00-\uffff]", " ", title).strip()
    suffixes = (f" ({number})" if number > 1 else "" for number in count(1))
    names = (stem[: _MAX_SHEET_NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
    return next(name for name in names if name.casefold() not in used_names)


def _convert_column(values: pl.Series, timezone: str, currency: str | None, is_user_column: bool) -> _Column:
    name, dtype = values.name, values.dtype
    if isinstance(dtype, pl.Datetime):
        local_times = values.dt.convert_time_zone(timezone).dt.replace_time_zone(None) if dtype.time_zone else values
        return _Column(f"{name} ({timezone})", _convert_to_serial_days(local_times), "yyyy-mm-dd hh:mm:ss")
    if dtype == pl.Date:
        return _Column(name, _convert_to_serial_days(values), "yyyy-mm-dd")
    if dtype == pl.Duration:
        return _Column(name, values.dt.total_microseconds() / 1e6, _NUMBER_FORMATS[Kind.SECONDS])
    if dtype == pl.Boolean:
        return _Column(name, values, "General")
    if dtype.is_numeric():
        # An SQL query can assign any name to any column, so the data type must match too.
        is_declared = not is_user_column and name in COLUMNS and COLUMNS[name].kind.dtype == dtype
        kind = COLUMNS[name].kind if is_declared else Kind.NUMBER
        header = f"{name} ({currency})" if kind is Kind.MONEY and currency else name
        return _Column(header, values.cast(pl.Float64), _NUMBER_FORMATS.get(kind, "General"))
    texts = values.cast(pl.List(pl.String)).list.join(",") if dtype == pl.List else values.cast(pl.String)
    if max(map(len, filter(None, texts.to_list())), default=0) > _MAX_CELL_LENGTH:
        raise UsageError(
            f"a value of {name} has over {_MAX_CELL_LENGTH:,} characters, the limit of an xlsx cell; "
            "write CSV, or omit that column"
        )
    return _Column(name, texts, _TEXT_FORMAT)


def _convert_to_serial_days(local_times: pl.Series) -> pl.Series:
    elapsed = pl.select(pl.lit(local_times).cast(pl.Datetime("us")) - _EXCEL_EPOCH).to_series()
    return elapsed.dt.total_microseconds() / _MICROSECONDS_PER_DAY


def _write_sheet(workbook: Any, worksheet: Any, caption: Sequence[str], columns: list[_Column]) -> None:
    """Write the cells in row order, as `constant_memory` requires. Only `write_string` receives text."""
    for row, line in enumerate(caption):
        worksheet.write_string(row, 0, line, workbook.add_format({"bold": row == 0, "num_format": _TEXT_FORMAT}))
    if not columns:
        return
    header_row = _get_header_row(caption)
    header_format = workbook.add_format({"bold": True, "bottom": 1, "bg_color": "#F5F7FA", "num_format": _TEXT_FORMAT})
    writers: list[tuple[Callable[..., int], Any]] = []
    for index, column in enumerate(columns):
        worksheet.set_column(index, index, _estimate_width(column))
        worksheet.write_string(header_row, index, column.header, header_format)
        writers.append((_choose_writer(worksheet, column), workbook.add_format({"num_format": column.number_format})))
    table = pl.DataFrame({str(index): column.values for index, column in enumerate(columns)})
    for row, values in enumerate(table.iter_rows(), header_row + 1):
        for index, value in enumerate(values):
            if value is not None:
                write_cell, cell_format = writers[index]
                write_cell(row, index, value, cell_format)
    if not caption:
        worksheet.freeze_panes(1, 0)
        worksheet.autofilter(0, 0, table.height, table.width - 1)


def _choose_writer(worksheet: Any, column: _Column) -> Any:
    def write_float(row: int, index: int, value: float, cell_format: Any) -> None:
        if math.isfinite(value):
            worksheet.write_number(row, index, value, cell_format)
        else:  # Excel has neither NaN nor infinity.
            worksheet.write_string(row, index, str(value))

    if column.values.dtype == pl.String:
        return worksheet.write_string
    return worksheet.write_boolean if column.values.dtype == pl.Boolean else write_float


def _estimate_width(column: _Column) -> int:
    """Return a width in characters for the header with its filter button, and for the longest of the first values."""
    values = [value for value in column.values.head(_MEASURED_ROWS).to_list() if value is not None]
    if column.values.dtype == pl.String:
        value_width = max(map(len, values), default=0)
    elif column.number_format.startswith("yyyy"):
        value_width = len(column.number_format)
    else:  # The format's length allows for the decimals and the unit.
        value_width = len(f"{max(map(abs, values), default=0):,.0f}") + len(column.number_format) - 3
    return min(max(len(column.header) + 4, value_width + 2), _MAX_COLUMN_WIDTH)
