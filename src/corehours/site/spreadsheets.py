"""Read a small table as people save it from a spreadsheet program: delimited text or a workbook."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple
lazy import zipfile

import polars as pl
lazy import python_calamine

from corehours.common import config_files
from corehours.errors import InputError, format_unknown_name
from corehours.site.problems import ProblemList

MAX_BYTES = 64 << 20
MAX_CELLS = 20_000_000

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = ",;\t|"
_MAX_HEADER_INDEX = 50  # rows above the header, such as a title, are skipped
_MAX_COMPRESSION_RATIO = 8  # a workbook's XML may be this much larger than MAX_BYTES
_FORMULA_ERROR_PATTERN = r"^#(?:N/A|NV|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|#+)$"
_INVALID_CELL_PATTERN = rf"{_FORMULA_ERROR_PATTERN}|[\x00-\x08\x0e-\x1f]"

type NumberedRows = Iterator[tuple[int, Sequence[str]]]


class _NumberText(str):
    """The text of a workbook's numeric cell. It has a decimal point, whatever the locale."""


class HeaderRule(NamedTuple):
    description: str
    matches: Callable[[Sequence[str]], bool]  # takes the normalized column names


@dataclass(frozen=True)
class Sheet:
    """The rows of a table, as text under normalized column names. An empty cell is null."""

    name: str
    header_line: int
    rows: pl.DataFrame
    locations: pl.Series  # of each row
    delimiter: str | None  # None in a workbook
    is_number: pl.DataFrame | None  # in a workbook, whether each cell of `rows` is numeric

    @property
    def header_location(self) -> str:
        return f"{self.name}, line {self.header_line}"

    def get_column(self, name: str) -> pl.Series:
        """Return the column `name`, or nulls if there is none."""
        return self.rows.get_column(name, default=pl.repeat(None, self.rows.height, dtype=pl.String, eager=True))

    def report_rows(self, is_invalid: pl.Series, describe: Callable[[int], str], problems: ProblemList) -> None:
        """Add a problem for each row that `is_invalid` marks. `describe` takes the row's index."""
        for index in is_invalid.arg_true():
            problems.add_problem(self.locations[index], describe(index))


def normalize_name(header: str) -> str:
    """Convert a header such as `Cost Centre (ID)` to a column name such as `cost_centre_id`."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", header).lower()).strip("_")


def split_sheet_name(path: Path) -> tuple[Path, str | None]:
    """Split `FILE.xlsx#SHEET` into the file and the name of the worksheet."""
    file_name, _, sheet_name = path.name.partition("#")
    if Path(file_name).suffix.lower() in _WORKBOOK_SUFFIXES:
        return path.with_name(file_name), sheet_name or None
    return path, None


def read_sheet(path: Path, header_rule: HeaderRule, problems: ProblemList) -> Sheet:
    """Read the table in `path` whose header satisfies `header_rule`. Invalid rows go to `problems`."""
    file, sheet_name = split_sheet_name(path)
    if file.suffix.lower() in _WORKBOOK_SUFFIXES:
        return _build_sheet(str(path), _read_worksheet(file, sheet_name, header_rule), None, header_rule, problems)
    text = _normalize_text(config_files.read_text(file, MAX_BYTES))
    delimiter = _choose_delimiter(text, header_rule)
    return _build_sheet(str(path), _split_rows(text, delimiter, str(path)), delimiter, header_rule, problems)


def _normalize_text(text: str) -> str:
    """Compose accented letters, and remove the invisible characters that pasting leaves."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\ufeff", "").replace("\u200b", "")


def _choose_delimiter(text: str, header_rule: HeaderRule) -> str:
    """Return the delimiter that splits the header into the most columns."""
    first_lines = list(islice(io.StringIO(text), _MAX_HEADER_INDEX))

    def count_header_columns(delimiter: str) -> int:
        rows = (next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)) for line in first_lines)
        header = _find_header(enumerate(rows), header_rule)
        return len(header[1]) if header else 0

    return max(_DELIMITERS, key=count_header_columns)


def _split_rows(text: str, delimiter: str, name: str) -> NumberedRows:
    # Spaces around a delimiter are padding. Strict parsing, which detects an unclosed quote, rejects them after one.
    text = re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
    # Some exports write ="007", to protect leading zeros from a spreadsheet program.
    text = re.sub(f'=(?<![^\n{re.escape(delimiter)}]=)(?=")', "", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: invalid CSV ({error}); check the quotes in this row") from error


def _read_worksheet(file: Path, sheet_name: str | None, header_rule: HeaderRule) -> NumberedRows:
    """Return the rows of `sheet_name`, or of the only visible worksheet that has a matching header."""
    try:
        _check_workbook_size(file)
        with python_calamine.CalamineWorkbook.from_path(file) as workbook:
            if sheet_name and sheet_name not in workbook.sheet_names:
                raise InputError(f"{file}: {format_unknown_name('worksheet', sheet_name, workbook.sheet_names)}")
            visible = python_calamine.SheetVisibleEnum.Visible
            names = [sheet_name] if sheet_name else [s.name for s in workbook.sheets_metadata if s.visible == visible]
            get_worksheet = partial(workbook.get_sheet_by_name, load_merged_cells=file.suffix.lower() != ".ods")
            worksheets = {name: _format_cells(get_worksheet(name), file) for name in names}
    except OSError as error:
        raise InputError(f"{file}: {error.strerror or error}") from error
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{file}: not a readable workbook: {error}") from error
    matching_names = [name for name, rows in worksheets.items() if _find_header(enumerate(rows), header_rule)]
    if len(matching_names) > 1:
        raise InputError(
            f"{file}: the worksheets {', '.join(map(repr, matching_names))} all have {header_rule.description}; "
            f"select one, as in {file.name}#{matching_names[0]}"
        )
    return enumerate(worksheets[(matching_names or names)[0]], start=1)


def _check_workbook_size(file: Path) -> None:
    size = file.stat().st_size
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            size = max(size, sum(member.file_size for member in archive.infolist()) // _MAX_COMPRESSION_RATIO)
    if size > MAX_BYTES:
        raise InputError(f"{file}: the workbook exceeds the limit of {MAX_BYTES >> 20} MiB")


def _format_cells(worksheet: python_calamine.CalamineSheet, file: Path) -> list[list[str]]:
    """Return the text of each cell. A cell that is merged over several rows has its value in each of them."""
    last_row, last_column = worksheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_CELLS:
        raise InputError(f"{file}: the worksheet {worksheet.name!r} exceeds the limit of {MAX_CELLS:,} cells")
    rows = [list(map(_format_cell, row)) for row in worksheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _format_cell(value: object) -> str:
    if isinstance(value, python_calamine.CellError):
        return value.value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _NumberText(f"{value:.15g}")
    return _normalize_text(str(value))


def _find_header(rows: NumberedRows, header_rule: HeaderRule) -> tuple[int, Sequence[str]] | None:
    """Consume `rows` up to the header, and return its line and its cells."""
    for line, cells in islice(rows, _MAX_HEADER_INDEX):
        names = [normalize_name(cell) for cell in cells]
        if sum(map(bool, names)) > 1 and header_rule.matches(names):
            return line, cells
    return None


def _build_sheet(
    name: str, rows: NumberedRows, delimiter: str | None, header_rule: HeaderRule, problems: ProblemList
) -> Sheet:
    header = _find_header(rows, header_rule)
    if header is None:
        raise InputError(f"{name}, line 1: found no header; expected a row with {header_rule.description}")
    header_line, header_cells = header
    names = [normalize_name(cell) for cell in header_cells]
    if duplicate := next((column for column, count in Counter(names).items() if column and count > 1), None):
        raise InputError(f"{name}, line {header_line}: two columns have the name {duplicate}")
    lines, cell_lists = tuple(zip(*rows, strict=True)) or ((), ())
    if len(lines) * max(map(len, cell_lists), default=0) > MAX_CELLS:
        raise InputError(f"{name}: the table exceeds the limit of {MAX_CELLS:,} cells")
    raw_columns = list(zip_longest(*cell_lists, fillvalue=""))
    raw_columns += [("",) * len(lines)] * (len(names) - len(raw_columns))
    names += [""] * (len(raw_columns) - len(names))
    cells = pl.DataFrame({str(index): pl.Series(column, dtype=pl.String) for index, column in enumerate(raw_columns)})
    cells = cells.select(pl.all().str.strip_chars()).select(pl.when(pl.all() != "").then(pl.all()))
    locations = f"{name}, line " + pl.Series(lines, dtype=pl.Int64).cast(pl.String)
    is_valid = cells.select(~_is_filler(header_cells)).to_series()
    for index, column in enumerate(cells):
        is_invalid = is_valid & (column.str.contains(_INVALID_CELL_PATTERN) if names[index] else column.is_not_null())
        for row in is_invalid.arg_true():
            problems.add_problem(locations[row], _describe_invalid_cell(column[row], index, names[index], delimiter))
        is_valid = is_valid & ~is_invalid.fill_null(False)
    indexes = {column: index for index, column in enumerate(names) if column}
    is_number = None
    if delimiter is None:
        flags = {column: [isinstance(cell, _NumberText) for cell in raw_columns[i]] for column, i in indexes.items()}
        is_number = pl.DataFrame(flags, dict.fromkeys(flags, pl.Boolean)).filter(is_valid)
    named_cells = pl.DataFrame({column: cells.to_series(index) for column, index in indexes.items()})
    return Sheet(name, header_line, named_cells.filter(is_valid), locations.filter(is_valid), delimiter, is_number)


def _is_filler(header_cells: Sequence[str]) -> pl.Expr:
    """Whether a row is empty, a comment, or a copy of the header, as where tables were appended to each other."""
    matches_header = (pl.nth(index).eq_missing(cell.strip() or None) for index, cell in enumerate(header_cells))
    is_comment = pl.first().str.starts_with("# ").fill_null(False)
    return pl.all_horizontal(pl.all().is_null()) | is_comment | pl.all_horizontal(matches_header)


def _describe_invalid_cell(cell: str, index: int, column: str, delimiter: str | None) -> str:
    if column and not re.match(_FORMULA_ERROR_PATTERN, cell):
        return f"{column} contains a control character: {cell!r}"
    if column:
        return f"{column} is {cell}, the result of a failed formula; enter a value or leave it empty"
    remedy = f"; quote a value that contains {delimiter!r}" if delimiter else ""
    return f"the value {cell!r} is in column {index + 1}, which has no header{remedy}"
