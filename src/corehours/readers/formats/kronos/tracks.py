"""The parsed content of a Kronos file, and the `tracks` table that is built from many of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import polars as pl

from corehours.model import counters

# Maps each metric that files record in bytes to its name in reports, which are in KiB. Despite their names, the
# `alloc_mem_kb` metrics are recorded in bytes.
BYTE_METRICS = {
    "bytes_read": "kb_read",
    "bytes_write": "kb_write",
    "bytes_pairwise": "kb_pairwise",
    "bytes_collective": "kb_collective",
    "alloc_mem_kb": "alloc_mem_kb",
    "alloc_mem_kb_persist": "alloc_mem_kb_persist",
}

_MAX_PENDING_ARRAYS = 2000
_RANK_SCHEMA = {
    "job": pl.Int64(),
    **{name: counters.TRACK_SCHEMA[name] for name in ("ranks", "rank", "node", "length")},
}

type OperationRow = tuple[str, float | None, float | None, float | None]  # kind, count, bytes and elapsed seconds


@dataclass
class ParsedFile:
    """The jobs and the time series of one file.

    For each of `ranks`, `arrays` has the JSON array of its frame durations, followed by one array per metric.
    `metrics` has the name of each array, which is None for the durations.
    """

    jobs: list[dict[str, Any]] = field(default_factory=list)
    operations: list[OperationRow] = field(default_factory=list)
    ranks: list[tuple[Any, ...]] = field(default_factory=list)  # rows of _RANK_SCHEMA
    metrics: list[str | None] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    array_indices: range = range(0)  # where `arrays` are once an ArrayStore has taken them
    errors: list[str] = field(default_factory=list)

    def add_rank(
        self,
        durations: Any,
        series: dict[str, Any],
        frame_count: int,
        *,
        rank_count: int = 1,
        rank: int | None = None,
        node: str | None = None,
    ) -> None:
        """Add the JSON arrays of one rank of the job that is appended to `jobs` next."""
        self.ranks.append((len(self.jobs), rank_count, rank, node, frame_count))
        self.metrics += None, *series
        self.arrays += durations, *series.values()


class ArrayStore:
    """Copies the JSON arrays of all files into one column. A raw array would keep its entire file in memory."""

    def __init__(self) -> None:
        self._chunks: list[pl.Series] = []
        self._pending: list[bytes] = []
        self._array_count = 0

    def take_arrays(self, parsed: ParsedFile) -> None:
        """Move the arrays of `parsed` into this store, and set its `array_indices`."""
        parsed.array_indices = range(self._array_count, self._array_count + len(parsed.arrays))
        self._array_count += len(parsed.arrays)
        self._pending += map(bytes, parsed.arrays)
        parsed.arrays = []
        if len(self._pending) > _MAX_PENDING_ARRAYS:
            self._flush_pending()

    def get_arrays(self, indices: Iterable[int]) -> pl.Series:
        self._flush_pending()
        return pl.concat(self._chunks, rechunk=True).gather(pl.Series(list(indices), dtype=pl.UInt32))

    def _flush_pending(self) -> None:
        self._chunks.append(pl.Series("values", self._pending, pl.Binary))
        self._pending = []


def build_tracks(files: list[tuple[int, ParsedFile]], store: ArrayStore, jobs: pl.DataFrame) -> pl.LazyFrame:
    """Return one track per rank and metric, with lazily parsed arrays.

    Each of `files` is paired with the index of its first job in `jobs`.
    """
    rank_rows = [(first_job + job, *columns) for first_job, parsed in files for job, *columns in parsed.ranks]
    ranks = pl.DataFrame(rank_rows, _RANK_SCHEMA, orient="row")
    metrics = pl.Series("metric", list(chain.from_iterable(parsed.metrics for _, parsed in files)), pl.String)
    arrays = pl.DataFrame([metrics, store.get_arrays(chain.from_iterable(parsed.array_indices for _, parsed in files))])
    is_durations = metrics.is_null()
    ranks = ranks.hstack(jobs[ranks["job"]]).with_columns(durations=arrays["values"].filter(is_durations))
    rank_indices = (is_durations.cum_sum() - 1).filter(~is_durations)
    tracks = arrays.filter(~is_durations).hstack(ranks[rank_indices])
    metric = pl.col("metric")
    divisor = pl.when(metric.is_in(list(BYTE_METRICS))).then(1024).otherwise(1)
    return (
        tracks.with_columns(metric.replace(BYTE_METRICS), divisor=divisor)
        .lazy()
        .with_columns(durations=_parse_arrays("durations"), values=_parse_arrays("values") / pl.col("divisor"))
        .select(counters.TRACK_SCHEMA.names())
    )


def _parse_arrays(column: str) -> pl.Expr:
    return (
        pl.col(column)
        .cast(pl.String)
        .str.replace_many(["[", "]", " ", "\t", "\r", "\n"], [""])
        .str.split(",")
        .cast(pl.List(pl.Float64), strict=False)
    )
