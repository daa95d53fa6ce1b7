"""Split CSV into columns of text, and keep the line number of each row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from corehours.errors import InputError
from corehours.readers.blocks import MAX_RECORD_BYTES, Block, iter_blocks
from corehours.readers.context import ReadContext
from corehours.readers.formats.table.headers import Header
from corehours.readers.io.files import File

_END_MARKER = "\x01"  # appended to each line as an extra cell; the column that it lands in gives the cell count
_MAX_EXTRA_CELLS = 2  # empty ones, after the last column


def iter_row_blocks(file: File, header: Header, context: ReadContext) -> Iterator[Block[Header]]:
    """Yield the blocks of `file`, joined so that none ends inside a quoted cell."""
    pending: Block[Header] | None = None
    quote_count = 0
    for block in iter_blocks([file], context, lambda _: (header, header.line_count)):
        quote_count += sum(piece.count(b'"') for piece in block.pieces if b'"' in piece)
        pending = replace(pending, pieces=pending.pieces + block.pieces) if pending else block
        if quote_count % 2 == 0 or sum(map(len, pending.pieces)) > MAX_RECORD_BYTES:
            yield pending
            pending = None
    if pending:
        yield pending


def split_rows(block: Block[Header], column_indices: Sequence[int], context: ReadContext) -> pl.DataFrame:
    """Return the `position` of each row, and its cells at `column_indices`. A column's name is its index.

    A row with too few or too many cells is reported and omitted.
    """
    header = block.layout
    delimiter, column_count = header.delimiter, len(header.titles)
    line_end = f"{delimiter}{_END_MARKER}\n"
    names = [str(index) for index in range(column_count + _MAX_EXTRA_CELLS + 1)]
    selected_names = [names[index] for index in column_indices]
    tail_names = names[column_count:]
    pieces = [_remove_padding(piece) for piece in block.pieces] if header.is_padded else block.pieces
    marked_pieces = [piece.replace(b"\n", line_end.encode()) for piece in pieces]
    content = b"".join([f"{delimiter.join(names)}\n".encode(), *marked_pieces])
    line_count = (sum(map(len, marked_pieces)) - sum(map(len, pieces))) // (len(line_end) - 1)

    def read_cells(columns: list[str]) -> pl.DataFrame:
        try:
            return pl.read_csv(
                content, separator=delimiter, infer_schema=False, truncate_ragged_lines=True, columns=columns
            )
        except pl.exceptions.ComputeError as error:
            location = context.source_map.format_location(block.position + _count_valid_lines(pieces, delimiter))
            raise InputError(f"{location}: invalid CSV; quote a cell that contains a quote, and double that") from error

    rows = read_cells([*selected_names, *tail_names])
    position = pl.int_range(block.position, block.position + pl.len())
    if rows.height != line_count:  # a quoted cell has a line break
        rows = read_cells(names).with_columns(pl.all().str.replace_all(line_end, "\n", literal=True))
        break_counts = pl.sum_horizontal(pl.col(names).str.count_matches("\n", literal=True)).cast(pl.Int64)
        position += break_counts.cum_sum() - break_counts
    is_complete = pl.coalesce(pl.col(tail_names).replace("", None)).eq_missing(_END_MARKER)
    rows = rows.select(*selected_names, position=position, is_complete=is_complete)
    if not rows["is_complete"].all():
        lines = block.split_lines().filter(pl.col("line").str.contains(rf'[^\s"{re.escape(delimiter)}]'))
        context.diagnostics.add_errors(
            rows.filter(~pl.col("is_complete")).join(lines, "position", "semi"),
            f"expected {column_count} fields like the header, so the record is skipped",
        )
        rows = rows.filter("is_complete")
    rows = rows.drop("is_complete")
    return rows.with_columns(pl.col(pl.String).str.strip_chars(" ")) if header.is_padded else rows


def _remove_padding(piece: bytes) -> bytes:
    """Remove the spaces around quoted cells, which a CSV parser would take for unquoted text."""
    return re.sub(rb' *("[^"]*(?:""[^"]*)*") *', rb"\1", piece)


def _count_valid_lines(pieces: list[bytes], delimiter: str) -> int:
    """Return the number of lines before the first cell with invalid quoting."""
    separators = re.escape(delimiter).encode() + b"\n"
    match = re.match(rb'(?:(?:"(?:[^"]|"")*+"|[^"%b]*+)[%b])*+' % (separators, separators), b"".join(pieces))
    return match[0].count(b"\n") if match else 0
