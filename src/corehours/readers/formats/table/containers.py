"""Open the tables whose cells have types or no delimiters: Parquet, JSON, workbooks and data frames."""

import io
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import polars as pl

from corehours.errors import InputError
from corehours.readers.blocks import MAX_RECORD_BYTES, map_in_parallel
from corehours.readers.io.files import File, open_text
from corehours.readers.io.frame_spool import spool_frame
from corehours.readers.io.spool import Spool
from corehours.readers.json_scanner import InvalidJsonError, RawScanner, iter_text_pieces
lazy from corehours.site import spreadsheets
lazy from corehours.site.problems import ProblemList

_JSON_PART_BYTES = 8 << 20


def scan_parquet(file: File) -> pl.LazyFrame:
    if file.path:
        return pl.scan_parquet(file.path.absolute(), glob=False)
    return pl.scan_parquet(io.BytesIO(file.stream.read()))


def read_json(file: File, spool: Spool) -> list[pl.LazyFrame]:
    """Read an array of objects, or JSON Lines, as consecutive parts that have the same column names.

    A key may first appear in the last object, so the parts are kept in `spool`.
    """
    is_array = file.head.lstrip().startswith("[")
    read = partial(pl.read_json if is_array else pl.read_ndjson, infer_schema_length=None)
    documents = _split_json_array(file) if is_array else _split_json_lines(file)
    parts = [spool_frame(spool, rows) for rows in map_in_parallel(read, documents)]
    # Polars does not keep the order of the keys.
    names = sorted(
        {name: None for part in parts for name in part.collect_schema()}, key=lambda name: file.head.find(f'"{name}"')
    )
    empty_part = pl.LazyFrame(schema=dict.fromkeys(names, pl.Null))
    return [pl.concat([empty_part, part], how="diagonal_relaxed") for part in parts]


def _split_json_array(file: File) -> Iterator[bytes]:
    scanner = RawScanner(map(str.encode, iter_text_pieces(file)))
    items: list[bytes] = []
    byte_count = 0
    for item in scanner.iter_items():
        if byte_count >= _JSON_PART_BYTES:
            yield b"[%b]" % b",".join(items)
            items.clear()
            byte_count = 0
        items.append(item)
        byte_count += len(item)
    if scanner.peek_token():
        raise InvalidJsonError("text after the end of the array")
    yield b"[%b]" % b",".join(items)


def _split_json_lines(file: File) -> Iterator[bytes]:
    with open_text(file.stream) as stream:
        while text := stream.read(_JSON_PART_BYTES) + stream.readline(MAX_RECORD_BYTES):
            if not text.isspace():
                yield text.encode()


def read_workbook(file: File, expected_names: Collection[str]) -> pl.LazyFrame:
    """Read the worksheet whose header has one of `expected_names`. Row n of the result is row n of the worksheet."""
    if file.path is None:
        raise InputError(f"{file.name}: a workbook cannot be read from an archive or a pipe; extract it first")
    header_rule = spreadsheets.HeaderRule(
        "the column job_id, or one that `mapping=` names", lambda names: any(name in expected_names for name in names)
    )
    problems = ProblemList()
    sheet = spreadsheets.read_sheet(file.path, header_rule, problems)
    if problems.errors:
        raise InputError(str(problems.errors[0]))
    lines = sheet.locations.str.extract("([0-9]+)$").cast(pl.Int64)
    all_lines = pl.LazyFrame({" line": range(1, max(lines, default=0) + 1)}, {" line": pl.Int64})
    rows = sheet.rows.lazy().with_columns(lines.alias(" line"))
    return all_lines.join(rows, " line", "left", maintain_order="left").drop(" line")


def convert_frame(frame: Any) -> pl.LazyFrame:
    """Convert a Polars or pandas frame, or any object with Arrow's stream interface, to a lazy frame."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if not hasattr(frame, "iloc"):
        return pl.DataFrame(frame).lazy()
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return pl.LazyFrame([_convert_pandas_column(str(name), column) for name, column in frame.items()])


def _convert_pandas_column(name: str, column: Any) -> pl.Series:
    """Convert `column` through NumPy, because `pl.from_pandas` requires PyArrow, which pandas does not."""
    if getattr(column.dtype, "tz", None):
        return pl.Series(name, column.dt.tz_convert(None).dt.as_unit("us").to_numpy()).dt.replace_time_zone("UTC")
    if column.dtype.kind in "mM":
        return pl.Series(name, column.dt.as_unit("us").to_numpy())
    if column.dtype.kind in "iuf" and not (column.dtype.kind != "f" and column.hasnans):
        return pl.Series(name, column.to_numpy(), nan_to_null=True)
    return pl.Series(name, column.to_numpy(dtype=object, na_value=None).tolist(), strict=False)
