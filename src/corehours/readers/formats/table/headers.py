"""Find the column names of a table in the head of its file."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from corehours.model.scheduler_facts import load_scheduler_facts
from corehours.readers.io.files import PARQUET_MAGIC, WORKBOOK_MAGIC
from corehours.site.spreadsheets import normalize_name

_DELIMITERS = ",;\t|"
_MAX_HEADER_INDEX = 20  # a title may precede the header
_MAX_HEADER_LENGTH = 30_000
# Only the output of `corehours jobs` has all of these.
_EXPORT_COLUMNS = frozenset({"scheduler", "job_id", "time_efficiency"})
# A scheduler's own reader may also accept `job_id` and `state`, so a table needs one of these, and no `export_fields`.
_DISTINCTIVE_COLUMNS = frozenset({"scheduler", "cores", "duration", "submit_time", "start_time", "end_time"})
_JOB_ID_NAME = re.compile("job[ _-]id")  # for text in lower case; a case-insensitive search is five times as slow
# The start of an array of objects or of JSON Lines, up to the end of the first object or to a nested one.
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{(?=\s*")((?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+)')


@dataclass(frozen=True)
class Header:
    """The header of delimited text. It is also the layout of the file's blocks."""

    titles: tuple[str, ...]
    delimiter: str
    line_count: int  # including the lines above it
    is_padded: bool
    record_prefix = b""
    has_byte_offsets = False


def is_export(column_names: Iterable[str]) -> bool:
    return _EXPORT_COLUMNS <= set(map(normalize_name, column_names))


def may_be_export(head: str) -> bool:
    """Return whether `head` starts an export. The column names of a Parquet file are at its end."""
    return head.startswith(PARQUET_MAGIC) or is_export(_list_job_table_names(head))


def is_job_table(head: str) -> bool:
    """Return whether `head` starts a binary table, or text with column names of the table `jobs`."""
    names = _list_job_table_names(head)
    if is_json(head):
        return {"scheduler", "job_id"} <= names or ("job_id" in names and {"cores", "duration"} <= names)
    has_job_names = "job_id" in names and bool(names & _DISTINCTIVE_COLUMNS)
    if has_job_names:
        has_job_names = all(names.isdisjoint(facts.export_fields) for facts in load_scheduler_facts().values())
    return has_job_names or head.startswith((PARQUET_MAGIC, WORKBOOK_MAGIC))


def is_table(head: str) -> bool:
    """Return whether `head` starts a table of any content."""
    is_json_table = is_json(head) and (head.lstrip().startswith("[") or bool(re.match(r"\s*\{.*\}\n\{", head)))
    return is_json_table or is_job_table(head) or find_header(head) is not None


def is_json(head: str) -> bool:
    return bool(_JSON_START.match(head))


def find_header(head: str, expected_names: Collection[str] = ("job_id",)) -> Header | None:
    """Return the first line with one of the normalized `expected_names`, or else one that resembles a header."""
    candidates = list(_iter_candidates(head))
    for header in candidates:
        if any(normalize_name(title) in expected_names for title in header.titles):
            return header
    lines = head.split("\n", 2 * _MAX_HEADER_INDEX)[: 2 * _MAX_HEADER_INDEX]
    for header in candidates:
        has_only_names = all(re.fullmatch(r"(?:[^\W\d][\w ()\[\]/%#.:-]*)?", title) for title in header.titles)
        first_row = next(filter(str.strip, lines[header.line_count :]), "")
        cells = _split_line(first_row, header.delimiter)
        if has_only_names and len(cells) == len(header.titles) and any(re.match(r"\s*\d", cell) for cell in cells):
            return header
    return None


def _list_job_table_names(head: str) -> set[str]:
    """Return the normalized column names of the text `head`. It may be empty if `job_id` is not among them."""
    if not _JOB_ID_NAME.search(head[:_MAX_HEADER_LENGTH].lower()):
        return set()
    if match := _JSON_START.match(head):
        return set(re.findall(r'"(\w+)"\s*:', match[1]))
    header = find_header(head)
    return set(map(normalize_name, header.titles)) if header else set()


def _iter_candidates(head: str) -> Iterator[Header]:
    """Yield each of the first lines that has several cells, split at its most frequent delimiter."""
    for index, line in enumerate(head.split("\n", _MAX_HEADER_INDEX)[:_MAX_HEADER_INDEX]):
        delimiter = max(_DELIMITERS, key=line.count)
        titles = tuple(title.strip() for title in _split_line(line, delimiter))
        if sum(map(bool, titles)) > 1:
            yield Header(titles, delimiter, index + 1, is_padded=f"{delimiter} " in line or f" {delimiter}" in line)


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True), [])
