"""Sort and group more rows than fit in memory, by spilling them to an unnamed temporary file."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple
lazy import tempfile

import polars as pl

from corehours.errors import UsageError
from corehours.model.chunks.source import get_partition_rows

_BYTES_PER_PARTITION_ROW = 150  # the memory above which rows are spilled, relative to the size of a partition
_BLOCKS_PER_RUN = 256
_BUCKET_COUNT = 256
_POSITION = "__position"


class Extent(NamedTuple):
    offset: int
    size: int


class SpillFile:
    """Holds frames on disk. The file is created by the first write, and is gone with this object or the process."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def write_frame(self, rows: pl.DataFrame) -> Extent:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            extent = Extent(self._file.seek(0, 2), self._file.write(_serialize_frame(rows)))
            self._file.flush()
        except OSError as error:
            raise UsageError(
                f"cannot write a temporary file: {error.strerror}; set $TMPDIR to another directory"
            ) from error
        return extent

    def read_frame(self, extent: Extent) -> pl.DataFrame:
        assert self._file is not None
        self._file.seek(extent.offset)
        return pl.read_ipc_stream(self._file.read(extent.size))


class SortedRows:
    """The rows of `batches`, of which there is at least one, sorted stably and with nulls last. It yields frames."""

    def __init__(
        self, batches: Iterable[pl.DataFrame], keys: Sequence[pl.Expr], descending: Sequence[bool] | None = None
    ) -> None:
        self._keys = [*keys, pl.col(_POSITION)]
        self._descending = [*(descending or [False] * len(keys)), False]
        self._file = SpillFile()
        self._extents: list[Extent] = []  # of the blocks of all sorted runs
        self._first_rows: list[pl.DataFrame] = []  # the key columns of each block's first row
        self.row_count = 0
        pending: list[pl.DataFrame] = []
        for batch in batches:
            if _is_above_limit(_measure_frames(pending)):
                self._spill_run(pending)
            pending.append(batch.with_columns((pl.int_range(pl.len()) + self.row_count).alias(_POSITION)))
            self.row_count += batch.height
        self.columns = pending[0].columns[:-1]
        if self._extents:
            self._spill_run(pending)
        self._rows = self._sort_frames(pending).drop(_POSITION) if pending else None

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self._merge_runs() if self._rows is None else iter([self._rows])

    def _sort_frames(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(frames).sort(self._keys, descending=self._descending, nulls_last=True)

    def _spill_run(self, frames: list[pl.DataFrame]) -> None:
        rows = self._sort_frames(frames)
        frames.clear()
        block_size = rows.height // _BLOCKS_PER_RUN + 1
        key_columns = sorted({*key.meta.root_names() for key in self._keys})
        self._first_rows.append(_copy_frame(rows.select(key_columns).gather_every(block_size)))
        self._extents += map(self._file.write_frame, rows.iter_slices(block_size))

    def _merge_runs(self) -> Iterator[pl.DataFrame]:
        """Read the blocks in the order of their first rows. All rows before the last block's first are then final."""
        frames: list[pl.DataFrame] = []
        byte_count = 0.0
        for index in self._sort_frames([pl.concat(self._first_rows).with_row_index("__block")])["__block"]:
            frames.append(block := self._file.read_frame(self._extents[index]))
            if _is_above_limit(byte_count := byte_count + _measure_frames([block])):
                rows = self._sort_frames(frames)
                final_count = rows[_POSITION].index_of(block[_POSITION][0]) or 0
                frames, byte_count = [_copy_frame(rows[final_count:])], 0
                yield rows.head(final_count).drop(_POSITION)
        yield self._sort_frames(frames).drop(_POSITION)


def regroup_frames(parts: Iterable[Sequence[pl.DataFrame]], hash_column: str) -> Iterator[list[pl.DataFrame]]:
    """Regroup `parts`, which each have a frame of the same few tables, so that equal hashes are in the same part."""
    file, pending = SpillFile(), list[Sequence[pl.DataFrame]]()
    extents: dict[int, list[tuple[int, Extent]]] = defaultdict(list)  # by bucket, each with its table's index
    sizes: dict[int, float] = defaultdict(float)

    def spill_pending() -> None:
        for table_index, frames in enumerate(zip(*pending, strict=True)):
            rows = pl.concat(frames).with_columns(__bucket=pl.col(hash_column) % _BUCKET_COUNT)
            for (bucket,), block in rows.partition_by("__bucket", as_dict=True, include_key=False).items():
                extents[bucket].append((table_index, file.write_frame(block)))
                sizes[bucket] += _measure_frames([block])
        pending.clear()

    for part in parts:
        if _is_above_limit(_measure_frames(frame for frames in pending for frame in frames)):
            spill_pending()
        pending.append(part)
    if not extents:
        yield [pl.concat(frames) for frames in zip(*pending, strict=True)]
        return
    tables = [[frame.clear()] for frame in pending[0]]
    spill_pending()
    byte_count = 0.0
    for bucket in sorted(extents):
        if _is_above_limit(byte_count):
            yield [pl.concat(frames, rechunk=True) for frames in tables]
            tables, byte_count = [frames[:1] for frames in tables], 0
        for table_index, extent in extents[bucket]:
            tables[table_index].append(file.read_frame(extent))
        byte_count += sizes[bucket]
    yield [pl.concat(frames, rechunk=True) for frames in tables]


def _is_above_limit(byte_count: float) -> bool:
    return byte_count > _BYTES_PER_PARTITION_ROW * get_partition_rows()


def _measure_frames(frames: Iterable[pl.DataFrame]) -> float:
    # The estimate omits the 16 bytes with which each string refers to its text.
    return sum(frame.estimated_size() + 16 * frame.height * frame.dtypes.count(pl.String()) for frame in frames)


def _serialize_frame(rows: pl.DataFrame) -> bytes:
    # In the newer layout, a slice of strings would be written with the text of the whole frame.
    return rows.write_ipc_stream(None, compression="lz4", compat_level=pl.CompatLevel.oldest()).getvalue()


def _copy_frame(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` without references to the memory of a larger frame."""
    return pl.read_ipc_stream(_serialize_frame(rows))
