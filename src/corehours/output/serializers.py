"""Write every row and column of a result as CSV, JSON or Parquet, without rounding or units."""

from collections.abc import Buffer, Callable, Iterable
from io import RawIOBase
from itertools import chain
from typing import IO, cast

import polars as pl

from corehours.common import escaping
from corehours.model.batches import scan_batches

_BATCH_ROWS = 100_000  # Serializing in batches keeps the text of a large result out of memory.


def write_csv(frames: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    """Write `frames` as CSV. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    for index, frame in enumerate(frames):
        rows = _join_lists(frame).with_columns(pl.col(pl.String).str.replace(escaping.FORMULA_PATTERN, "'${1}"))
        if index == 0:
            stream.write(_convert_temporal_columns(rows.clear()).write_csv().encode())
        for batch in map(_convert_temporal_columns, rows.iter_slices(_BATCH_ROWS)):
            stream.write(batch.write_csv(include_header=False, float_scientific=False).encode())


def write_json_array(frames: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    """Write the rows of all `frames` as one JSON array, with one object per line."""
    stream.write(b"[")
    separator = b""
    for frame in frames:
        for batch in frame.iter_slices(_BATCH_ROWS):
            lines = _convert_temporal_columns(batch).write_ndjson().encode().removesuffix(b"\n")
            stream.write(separator + lines.replace(b"\n", b",\n"))
            separator = b",\n"
    stream.write(b"]\n")


def _write_parquet(frames: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    batches = iter(frames)
    first_batch = next(batches)
    sink = _RecordingSink(stream)
    try:
        rows = scan_batches(first_batch.schema, lambda *_: chain([first_batch], batches))
        rows.sink_parquet(cast(IO[bytes], sink), compression="snappy")
    except pl.exceptions.PolarsError as error:
        raise sink.error or error from None


class _RecordingSink(RawIOBase):
    """Keeps the OSError of a stream, such as a full disk, which Polars converts into an exception of its own."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def write(self, data: Buffer) -> int:
        try:
            return self._stream.write(data)
        except OSError as error:
            self.error = error
            raise


def _convert_temporal_columns(result: pl.DataFrame) -> pl.DataFrame:
    """Convert durations to seconds, and timestamps to ISO 8601 strings."""
    result = result.with_columns(pl.col(pl.Duration).dt.total_microseconds() / 1e6)
    return result.with_columns(pl.col(pl.Datetime).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))


def _join_lists(result: pl.DataFrame) -> pl.DataFrame:
    """Convert each list column to comma-separated strings, for formats without nested values."""
    list_columns = [name for name, dtype in result.schema.items() if dtype == pl.List]
    return result.with_columns(pl.col(list_columns).cast(pl.List(pl.String)).list.join(","))


SERIALIZERS: dict[str, Callable[[Iterable[pl.DataFrame], IO[bytes]], None]] = {
    "csv": write_csv,
    "json": write_json_array,
    "parquet": _write_parquet,
}
