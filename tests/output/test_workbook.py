"""Workbooks, read back with openpyxl."""

import io
import math
from datetime import UTC, date, datetime, timedelta

import openpyxl
import polars as pl
import pytest
from openpyxl.utils.escape import unescape

from corehours import UsageError
from corehours.output import workbook
from corehours.output.workbook import Sheet


def write_and_read(*sheets, timezone="UTC", currency=None):
    workbook.write_workbook(sheets, stream := io.BytesIO(), timezone, currency)
    return openpyxl.load_workbook(stream)


def test_cells_have_types_and_units():
    row = {
        "job_id": "007",
        "jobs": 3,
        "core_hours": 1.23456789,
        "cpu_efficiency": 0.5,
        "start_time": datetime(2026, 6, 30, 22, 30, tzinfo=UTC),
        "day": date(2026, 7, 1),
        "interval": timedelta(minutes=2),
        "started": True,
        "queues": ["cpu", "gpu"],
        "gpus": None,
    }
    headers, cells = write_and_read(Sheet("Jobs", pl.DataFrame([row])), timezone="Europe/Berlin")["Jobs"].rows
    assert {header.value: (cell.value, cell.number_format) for header, cell in zip(headers, cells, strict=True)} == {
        "job_id": ("007", "@"),
        "jobs": (3, "#,##0"),
        "core_hours": (1.23456789, '#,##0.00 "h"'),
        "cpu_efficiency": (0.5, "0.0%"),
        "start_time (Europe/Berlin)": (datetime(2026, 7, 1, 0, 30), "yyyy-mm-dd hh:mm:ss"),
        "day": (datetime(2026, 7, 1), "yyyy-mm-dd"),
        "interval": (120, '#,##0.0## "s"'),
        "started": (True, "General"),
        "queues": ("cpu,gpu", "@"),
        "gpus": (None, "General"),
    }


def test_user_column_has_no_unit():
    sheet = write_and_read(Sheet("Results", pl.DataFrame({"duration": [5.0]}), user_columns=["duration"])).active
    assert sheet["A2"].number_format == "General"


def test_text_stays_text():
    texts = ["=1+1", "{=SUM(A1)}", "+cmd|' /C calc'!A0", "@x", "http://example.org", "<r><t>x</t></r>", "1e5", " a\x1b"]
    sheet = write_and_read(Sheet("Jobs", pl.DataFrame({"=header": texts}), caption=["=caption"])).active
    cells = [cell for cell in sheet["A"] if cell.value is not None]
    assert [unescape(cell.value) for cell in cells] == ["=caption", "=header", *texts]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_non_finite_numbers_are_text():
    sheet = write_and_read(Sheet("Results", pl.DataFrame({"value": [math.nan, -math.inf, 1.0]}))).active
    assert list(sheet.values) == [("value",), ("nan",), ("-inf",), (1,)]


@pytest.mark.parametrize(("row_count", "expected_rows"), [(0, [[]]), (2, [[0, 1]]), (5, [[0, 1], [2, 3], [4]])])
def test_rows_beyond_the_limit_continue_on_further_sheets(monkeypatch, row_count, expected_rows):
    monkeypatch.setattr(workbook, "_MAX_ROWS", 3)
    sheets = write_and_read(Sheet("Jobs", pl.DataFrame({"jobs": range(row_count)})))
    assert sheets.sheetnames == ["Jobs", "Jobs (2)", "Jobs (3)"][: len(expected_rows)]
    assert [[cell.value for cell in sheet["A"]] for sheet in sheets] == [["jobs", *rows] for rows in expected_rows]


def test_sheet_names_are_valid_and_distinct():
    titles = ["Usage by a/b", "usage by a:b", "'x" + "x" * 40, "x" * 41]
    sheets = write_and_read(*(Sheet(title, pl.DataFrame()) for title in titles))
    assert sheets.sheetnames == ["Usage by a b", "usage by a b (2)", "x" * 31, "x" * 27 + " (2)"]


def test_text_beyond_the_cell_limit_is_refused():
    with pytest.raises(UsageError, match="a value of name has over 32,767 characters"):
        write_and_read(Sheet("Jobs", pl.DataFrame({"name": ["x" * 32_768]})))
