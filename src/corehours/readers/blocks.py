"""Split text of any size into blocks of complete records, and parse them in parallel while more text is read."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from corehours.errors import InputError
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File, open_text

BLOCK_BYTES = 12 << 20
MAX_RECORD_BYTES = 64 << 20
MAX_THREADS = 4

PIECE_SIZE = 1 << 17  # small enough to stay in the CPU cache while it is decoded and its lines are counted


class Layout(Protocol):
    """Describes how the records of a file are written. Consecutive files with equal layouts share blocks."""

    @property
    def record_prefix(self) -> bytes:
        """The start of the first line of each record."""

    @property
    def has_byte_offsets(self) -> bool:
        """Whether columns are at byte offsets, so that an invalid UTF-8 byte must be replaced by a single byte."""


@dataclass(frozen=True)
class LineLayout:
    """The layout of a format whose files all have the same structure."""

    record_prefix: bytes = b""
    has_byte_offsets = False


@dataclass(frozen=True)
class Block[L: Layout]:
    """Consecutive complete records from one or more files."""

    layout: L
    position: int  # of the first line
    pieces: list[bytes]  # valid UTF-8; each piece ends with a newline
    file_start_positions: list[int]

    def split_lines(self) -> pl.DataFrame:
        """Return each `line` with its `position`."""
        # The leading newline keeps Polars from mistaking the first bytes for the magic number of a compressed file.
        lines = pl.read_lines(b"".join([b"\n", *self.pieces])).slice(1).rechunk()
        return lines.with_columns(position=pl.int_range(self.position, self.position + lines.height))

    def split_records(self, is_first_line: pl.Expr) -> pl.DataFrame:
        """Return each multi-line `record` with its `position`. A record starts at `is_first_line` or with a file."""
        line = pl.col("line")
        starts_file = pl.col("position").is_in(self.file_start_positions)
        lines = self.split_lines().with_columns(starts_record=is_first_line | starts_file)
        if lines["starts_record"].all():
            return lines.select("position", record=line)
        return (
            lines.filter(line.str.contains(r"\S"))
            .group_by(pl.col("starts_record").cum_sum(), maintain_order=True)
            .agg(pl.first("position"), record=line.str.join("\n"))
            .drop("starts_record")
        )


def parse_blocks[R](
    files: Iterable[File],
    context: ReadContext,
    parse: Callable[[Block[LineLayout], ReadContext], R],
    record_prefix: bytes = b"",
) -> Iterator[R]:
    """Apply `parse` in parallel to the blocks of files that have no header, and yield the results in order."""
    blocks = iter_blocks(files, context, lambda _: (LineLayout(record_prefix), 0))
    return map_in_parallel(lambda block: parse(block, context), blocks)


def iter_blocks[L: Layout](
    files: Iterable[File], context: ReadContext, inspect_file: Callable[[File], tuple[L, int]]
) -> Iterator[Block[L]]:
    """Yield blocks of about BLOCK_BYTES. `inspect_file` returns a file's layout and its number of header lines."""
    source_map = context.source_map
    file_starts: list[int] = []
    pieces: list[bytes] = []
    layout: L | None = None
    block_start = block_bytes = 0
    for file in files:
        file_layout, header_line_count = inspect_file(file)
        source_map.add_file(file.name, skipped_lines=header_line_count)
        file_starts.append(source_map.position)
        for piece in _iter_pieces(file, file_layout, header_line_count, context):
            if layout and block_bytes and (file_layout != layout or block_bytes > BLOCK_BYTES):
                yield Block(layout, block_start, pieces, file_starts[bisect_left(file_starts, block_start) :])
                pieces = []
                block_bytes = 0
            if not block_bytes:
                layout = file_layout
                block_start = source_map.position
            pieces.append(piece)
            block_bytes += len(piece)
            source_map.position += len(piece) - len(piece.replace(b"\n", b""))  # three times as fast as `count`
    if layout and block_bytes:
        yield Block(layout, block_start, pieces, file_starts[bisect_left(file_starts, block_start) :])


def _iter_pieces(file: File, layout: Layout, header_line_count: int, context: ReadContext) -> Iterator[bytes]:
    """Yield the records of `file` as valid UTF-8 with LF line endings, in pieces that end at a record boundary."""
    with open_text(file.stream, "surrogateescape" if layout.has_byte_offsets else "replace") as stream:
        for _ in range(header_line_count):
            stream.readline()
        remainder = b""
        while text := stream.read(max(PIECE_SIZE, len(remainder))):
            data = remainder + text.encode(errors="replace")
            boundary = data.rfind(b"\n" + layout.record_prefix) + 1
            remainder = data[boundary:]
            if len(remainder) > MAX_RECORD_BYTES:
                location = context.source_map.format_location(context.source_map.position)
                raise InputError(f"{location}: a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
            yield data[:boundary]
    if remainder.rpartition(b"\n")[2].strip():
        context.diagnostics.warn_truncated(context.source_map.position + remainder.count(b"\n"))
    if remainder and not remainder.endswith(b"\n"):
        remainder += b"\n"
    yield remainder


def map_in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each item, in order. Few items are pending at a time, which bounds the memory."""
    thread_count = min(pl.thread_pool_size(), MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def copy_strings(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy the string columns of `frame`. A string that is a view into a block keeps the entire block in memory."""
    return frame.with_columns(pl.col(pl.String) + "")


class FrameBuffer:
    """Accumulates the frames that were parsed from blocks. All-null columns are not stored, to save memory."""

    def __init__(self) -> None:
        self.schema: dict[str, pl.DataType] = {}
        self._frames: list[pl.DataFrame] = []

    @property
    def row_count(self) -> int:
        return sum(frame.height for frame in self._frames)

    def append_frame(self, frame: pl.DataFrame) -> None:
        self.schema |= {name: dtype for name, dtype in frame.schema.items() if name not in self.schema}
        null_columns = (column.name for column in frame if column.null_count() == frame.height)
        self._frames.append(frame.drop(name for name in null_columns if name != "position"))

    def pop_rows(self) -> pl.DataFrame:
        """Return all rows, sorted by `position`, and empty the buffer."""
        rows = pl.concat(self._frames, how="diagonal_relaxed")
        self._frames = []
        if not rows["position"].is_sorted():
            rows = rows.sort("position", maintain_order=True)
        return rows.select(
            name if name in rows else pl.lit(None, dtype).alias(name) for name, dtype in self.schema.items()
        )
