"""What the two workflow formats share: a header above unquoted cells, and the rows of `workflow_tasks`."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple
lazy import hashlib

import polars as pl

from corehours.readers import values
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File, open_text
from corehours.readers.jobs import Column, jobs
from corehours.readers.rows import Rows

_SEPARATORS = "\t,;|"
_MAX_HEADER_INDEX = 10  # a title or a prompt may precede the header
_MAX_HEADER_LENGTH = 2000
_RECORDS_PER_FRAME = 50_000
_NULL_VALUES = ["", "-", "NA"]


class Header(NamedTuple):
    names: tuple[str, ...]
    separator: str
    line_index: int


class Record(NamedTuple):
    line_index: int
    names: tuple[str, ...]
    cells: Sequence[str | None]
    error: str | None = None


def find_header(text: str, is_header: Callable[[Sequence[str]], bool]) -> Header | None:
    """Return the first of the leading lines of `text` whose lowercase cells satisfy `is_header`."""
    for index, line in enumerate(text.split("\n", _MAX_HEADER_INDEX)[:_MAX_HEADER_INDEX]):
        names, separator = _split_header(line[:_MAX_HEADER_LENGTH])
        if is_header(names):
            return Header(names, separator, index)
    return None


@lru_cache(maxsize=16)  # A workflow has thousands of benchmarks with the same header.
def _split_header(line: str) -> tuple[tuple[str, ...], str]:
    separator = max(_SEPARATORS, key=line.count)
    return tuple(name.strip(' "').lower().replace(" ", "_") for name in line.split(separator)), separator


def is_first_line(header: Header | None, text: str) -> bool:
    """Return whether only blank lines precede `header` in `text`."""
    return header is not None and not "".join(text.split("\n", header.line_index)[:-1]).strip()


def split_line(line: str, header: Header) -> list[str]:
    """Split `line` into cells. A spreadsheet quotes a cell that contains the separator, but the engines do not."""
    separator = header.separator
    cells = line.split(separator)
    if '"' in line and len(line) <= csv.field_size_limit():
        quoted_cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if len(quoted_cells) == len(header.names):
            return quoted_cells
    if len(cells) > len(header.names) and "name" in header.names:
        # The tag in a name such as `ALIGN (a, b)`.
        index = header.names.index("name")
        end = index + len(cells) - len(header.names) + 1
        if re.fullmatch(r"[\w:]+ \([^()]*\)", name := separator.join(cells[index:end])):
            cells[index:end] = [name]
    return cells


def build_record(line_index: int, cells: list[str], header: Header) -> Record | None:
    """Return None for an empty row, and for a header that is repeated because files were concatenated."""
    if not any(map(str.strip, cells)) or tuple(cells[1:]) == header.names[1:]:
        return None
    if len(cells) == len(header.names):
        return Record(line_index, header.names, cells)
    return Record(line_index, (), (), f"expected {len(header.names)} fields like the header, found {len(cells)}")


def iter_rows(
    files: Iterable[File], context: ReadContext, parse: Callable[[str, File], Iterable[Record]]
) -> Iterator[Rows]:
    """Yield the records that `parse` finds in each file. Those of many small files share a frame."""
    source_map = context.source_map
    pending: dict[tuple[str, ...], list[tuple[int, Sequence[str | None]]]] = {}
    for file in files:
        source_map.add_file(file.name)
        with open_text(file.stream) as stream:
            content = stream.read()
        for line_index, names, cells, error in parse(content, file):
            position = source_map.position + line_index
            if error:
                context.diagnostics.add_errors(pl.DataFrame({"position": [position]}), error)
                continue
            pending.setdefault(names, []).append((position, cells))
        source_map.position += content.count("\n") + 1
        if content.rpartition("\n")[2].strip():
            context.diagnostics.warn_truncated(source_map.position - 1)
        for names in [names for names, records in pending.items() if len(records) >= _RECORDS_PER_FRAME]:
            yield _build_rows(names, pending.pop(names), context)
    for names, records in pending.items():
        yield _build_rows(names, records, context)


def _build_rows(names: Sequence[str], records: list[tuple[int, Sequence[str | None]]], context: ReadContext) -> Rows:
    positions, cells = zip(*records, strict=True)
    columns = {name: column for name, column in zip(names, zip(*cells, strict=True), strict=True) if name}
    text = pl.all().str.replace_all("\xa0", " ", literal=True).str.strip_chars()
    fields = pl.DataFrame(columns, dict.fromkeys(columns, pl.String)).select(
        pl.when(~text.is_in(_NULL_VALUES)).then(text)
    )
    return Rows(fields.with_columns(position=pl.Series(positions)), context)


def get_file_names(rows: Rows) -> pl.Expr:
    return pl.lit(rows.context.source_map.get_file_names(rows.fields["position"]))


def parse_amount(text: pl.Series) -> pl.Series:
    """Parse a number that is not negative. It may have a decimal comma."""
    numbers = values.parse_number(text.str.replace(",", ".", literal=True))
    return numbers.set(numbers < 0, None)


def parse_count(text: pl.Series) -> pl.Series:
    return values.integer(text.str.strip_suffix(".0"))


def build_tasks(
    rows: Rows, engine: str, parsed_fields: dict[str, pl.Series], identity: Iterable[pl.Expr], **columns: Column
) -> pl.DataFrame:
    """Return `rows` as tasks. Records that have equal values of `identity` are copies of one task."""
    key = pl.concat_str([part.cast(pl.String).fill_null("") for part in identity], separator="\t")
    tasks = jobs(rows, engine, parsed_fields, fingerprint=key, **columns)
    # Polars' own hashes may change between versions, and a store keeps these.
    digests = [hashlib.blake2b(key.encode(), digest_size=12).hexdigest() for key in tasks["fingerprint"]]
    return tasks.with_columns(fingerprint=pl.Series(digests, dtype=pl.String))
