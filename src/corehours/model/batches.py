"""Results that are as large as the input. They are produced, sorted and written in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl

from corehours.model.chunks.source import get_partition_rows
from corehours.model.spilling import SortedRows


@dataclass(frozen=True)
class RowStream:
    """A table that is computed while it is iterated, as frames of bounded size. There is at least one frame."""

    columns: Sequence[str]
    iter_columns: Callable[[Sequence[str]], Iterator[pl.DataFrame]]  # computes only the given columns, if it can
    row_count: int | None = None  # if it is known in advance

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self.iter_columns(self.columns)

    @classmethod
    def from_batches(
        cls, columns: Sequence[str], iter_batches: Callable[[], Iterable[pl.DataFrame]], row_count: int | None = None
    ) -> RowStream:
        return cls(columns, lambda names: (batch[list(names)] for batch in iter_batches()), row_count)

    @classmethod
    def from_sorted(cls, rows: SortedRows) -> RowStream:
        return cls.from_batches(rows.columns, lambda: rows, rows.row_count)

    @classmethod
    def from_frame(cls, rows: pl.DataFrame) -> RowStream:
        return cls.from_batches(rows.columns, lambda: [rows], rows.height)

    def select_columns(self, columns: Sequence[str]) -> RowStream:
        return RowStream(columns, self.iter_columns, self.row_count)

    def sort_rows(self, keys: Sequence[pl.Expr], descending: Sequence[bool], limit: int | None = None) -> RowStream:
        """Sort stably, with nulls last. With a `limit`, only that many rows are kept, and nothing is spilled."""

        def iter_columns(names: Sequence[str]) -> Iterator[pl.DataFrame]:
            batches = self.iter_columns(list(dict.fromkeys([*names, *(key.meta.output_name() for key in keys)])))
            if limit is None:
                yield from (batch.select(names) for batch in SortedRows(batches, keys, descending))
                return
            first_rows: list[pl.DataFrame] = []
            for batch in batches:
                first_rows = [
                    rows.head(limit) for rows in SortedRows([pl.concat([*first_rows, batch])], keys, descending)
                ]
            yield first_rows[0].select(names)

        return RowStream(self.columns, iter_columns)

    def limit_rows(self, limit: int) -> RowStream:
        def iter_columns(names: Sequence[str]) -> Iterator[pl.DataFrame]:
            remaining_count = limit
            for batch in _look_ahead(self.iter_columns(names)):
                yield batch.head(remaining_count)
                if (remaining_count := remaining_count - batch.height) <= 0:
                    return

        return RowStream(self.columns, iter_columns)

    def count_rows(self) -> int:
        if self.row_count is not None:
            return self.row_count
        return sum(batch.height for batch in self.iter_columns(self.columns[:1]))

    def collect(self) -> pl.DataFrame:
        return pl.concat(self)


def start_stream(iter_batches: Callable[..., Iterator[pl.DataFrame]], *args: Any, **kwargs: Any) -> RowStream:
    """Return the stream of a function whose columns are known only from its first batch.

    It computes batches now up to the size of a partition. A result that ends before that is never computed again.
    """
    batches = iter_batches(*args, **kwargs)
    first_batches: list[pl.DataFrame] = []
    for batch in batches:
        first_batches.append(batch)
        if sum(map(len, first_batches)) > get_partition_rows():
            break
    else:
        return RowStream.from_frame(pl.concat(first_batches))
    started = [chain(first_batches, batches)]
    return RowStream.from_batches(batch.columns, lambda: started.pop() if started else iter_batches(*args, **kwargs))


def collect_batches[**P](iter_batches: Callable[P, Iterator[pl.DataFrame]]) -> Callable[P, pl.DataFrame]:
    """Return a function that has the parameters of `iter_batches`, and returns all its rows as one frame."""
    return lambda *args, **kwargs: pl.concat(iter_batches(*args, **kwargs))


def _look_ahead(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield each batch once the next is known, so that a producer with one batch finishes and gives its warnings."""
    previous = next(batches)
    for batch in batches:
        yield previous
        previous = batch
    yield previous


def scan_batches(
    schema: pl.Schema, iter_batches: Callable[[list[str] | None, pl.Expr | None], Iterable[pl.DataFrame]]
) -> pl.LazyFrame:
    """Return a lazy frame of batches. `iter_batches` applies the columns and the predicate that a query asks for."""

    def produce_batches(
        columns: list[str] | None, predicate: pl.Expr | None, row_limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        if row_limit is None:
            return iter(iter_batches(columns, predicate))
        # The limit precedes the predicate.
        batches = RowStream((), lambda _: iter(iter_batches(columns, None))).limit_rows(row_limit)
        return (batch.filter(True if predicate is None else predicate) for batch in batches)

    return pl.io.plugins.register_io_source(produce_batches, schema=schema)
