"""Exact quantiles of groups whose values are spread over partitions, in bounded memory.

A step returns a list of values for each group. Beyond a limit, the lists are spilled to an unnamed temporary file, in
buckets by the hash of their group, so that each bucket can be merged alone. A group that is too large even for that is
never loaded whole: histograms of its values narrow down the requested ranks (radix selection).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple

import polars as pl

from corehours.model.chunks.source import get_partition_rows
from corehours.model.expressions import hash_columns
lazy from corehours.model.spilling import Extent, SpillFile

# Relative to the size of a partition:
_PENDING_BYTES = 250  # above which the lists are spilled
_FRAME_VALUES = 4  # in one frame of the file
_BUCKET_VALUES = 20  # above which a bucket is searched for large groups
_GROUP_VALUES = 3  # above which a group is large
_BUCKET_COUNT = 64
_MERGED_BYTES = 8 << 20
_RADIX_BITS = 16
_VALUE = pl.col("value")

type _ValueScan = Callable[[], Iterator[pl.DataFrame]]  # yields frames with the column `value`


class Quantile(NamedTuple):
    column: str
    probability: float
    interpolation: Literal["linear", "lower", "higher"] = "linear"


def list_values(column: str) -> pl.Expr:
    """Return the aggregation with which a step passes the values of `column` to a `QuantileMerger`."""
    return pl.col(column).drop_nulls()


def shrink_values(values: pl.Series) -> pl.Series:
    """Return `values` in half the memory if that changes none of them, as with whole seconds."""
    narrow_values = values.cast(pl.Float32)
    return narrow_values if (narrow_values.cast(values.dtype) == values).all() else values


class QuantileMerger:
    """Computes `quantiles`, by result name, for each group of `keys`. There must be a key; it may be a constant."""

    def __init__(self, keys: Sequence[str], quantiles: Mapping[str, Quantile]) -> None:
        self._keys = list(keys)
        self._quantiles = quantiles
        self._columns = list(dict.fromkeys(quantile.column for quantile in quantiles.values()))
        self._value_count = pl.sum_horizontal(pl.col(self._columns).list.len().cast(pl.Int64))
        self._partition_rows = get_partition_rows()
        self._pending: list[pl.DataFrame] = []
        self._pending_bytes = 0.0
        self._extents: defaultdict[int, list[Extent]] = defaultdict(list)  # of each bucket's frames
        self._spilled_counts: Counter[int] = Counter()  # of each bucket's values

    def add_values(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Take the `list_values` columns of a partition's `groups`, and return `groups` without them."""
        self._pending.append(groups.select(*self._keys, *self._columns))
        self._pending_bytes += self._pending[-1].estimated_size()
        if self._pending_bytes > _PENDING_BYTES * self._partition_rows:
            self._spill_pending()
        return groups.drop(self._columns)

    def compute_quantiles(self) -> pl.DataFrame:
        """Return the keys and the quantiles of each group, in any order. They are null for a group without values."""
        if not self._extents:
            # Merging copies the values several times, so even those in memory are divided.
            bucket_count = int(self._pending_bytes // _MERGED_BYTES) + 1
            return pl.concat(self._merge_lists([groups]) for _, groups in self._pop_buckets(bucket_count))
        self._spill_pending()
        return pl.concat(frame for bucket in self._extents for frame in self._merge_bucket(bucket))

    @cached_property
    def _file(self) -> SpillFile:
        return SpillFile()

    def _merge_lists(self, frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        merged = pl.concat(frames, how="vertical_relaxed").group_by(self._keys).agg(pl.col(self._columns).explode())
        quantiles = {
            name: pl.col(column).list.agg(pl.element().cast(pl.Float64).quantile(probability, interpolation))
            for name, (column, probability, interpolation) in self._quantiles.items()
        }
        return merged.select(*self._keys, **quantiles)

    def _pop_buckets(self, bucket_count: int) -> Iterator[tuple[int, pl.DataFrame]]:
        """Remove the pending lists, and yield them by bucket."""
        if not self._pending:
            return
        groups = pl.concat(self._pending, how="vertical_relaxed")
        self._pending, self._pending_bytes = [], 0
        buckets = groups.select(hash_columns(*map(pl.col, self._keys)) % bucket_count).to_series()
        for bucket in {0, *buckets.unique()}:
            yield bucket, groups.filter(buckets == bucket)

    def _spill_pending(self) -> None:
        for bucket, groups in self._pop_buckets(_BUCKET_COUNT):
            end_counts = groups.select(self._value_count.cum_sum()).to_series()
            self._spilled_counts[bucket] += int(end_counts.tail(1).sum())
            offset = 0
            for row_count in (end_counts // (_FRAME_VALUES * self._partition_rows)).unique_counts():
                self._extents[bucket].append(self._file.write_frame(groups.slice(offset, row_count)))
                offset += row_count

    def _read_bucket(self, bucket: int) -> Iterator[pl.DataFrame]:
        return map(self._file.read_frame, self._extents[bucket])

    def _merge_bucket(self, bucket: int) -> Iterator[pl.DataFrame]:
        frames = self._read_bucket(bucket)
        if self._spilled_counts[bucket] > _BUCKET_VALUES * self._partition_rows:
            counts = (groups.group_by(self._keys).agg(self._value_count.sum()) for groups in self._read_bucket(bucket))
            totals = pl.concat(counts).group_by(self._keys).sum()
            large_groups = totals.filter(pl.last() > _GROUP_VALUES * self._partition_rows).select(self._keys)
            for group in large_groups.iter_slices(1):
                yield self._merge_large_group(bucket, group)
            frames = (groups.join(large_groups, self._keys, "anti", nulls_equal=True) for groups in frames)
        yield self._merge_lists(frames)

    def _merge_large_group(self, bucket: int, group: pl.DataFrame) -> pl.DataFrame:
        def scan_values(column: str) -> Iterator[pl.DataFrame]:
            for groups in self._read_bucket(bucket):
                lists = groups.select(*self._keys, column).join(group, self._keys, "semi", nulls_equal=True)
                yield lists.select(value=pl.col(column).explode().drop_nulls().cast(pl.Float64))

        return group.with_columns(
            pl.lit(_select_quantile(partial(scan_values, quantile.column), quantile), pl.Float64).alias(name)
            for name, quantile in self._quantiles.items()
        )


def _select_quantile(scan_values: _ValueScan, quantile: Quantile) -> float | None:
    histogram = _build_histogram(scan_values, 64 - _RADIX_BITS)
    if histogram.is_empty():
        return None
    position = (histogram["end_rank"][-1] - 1) * quantile.probability
    ranks = math.floor(position), math.ceil(position)
    values = _select_ranks(scan_values, histogram, ranks, 64 - _RADIX_BITS)
    lower, higher = values[ranks[0]], values[ranks[1]]
    return {"lower": lower, "higher": higher}.get(quantile.interpolation, lower + (higher - lower) * (position % 1))


def _select_ranks(
    scan_values: _ValueScan, histogram: pl.DataFrame, ranks: Sequence[int], shift: int
) -> dict[int, float]:
    """Return the value at each of `ranks`. The bins of `histogram` ignore the last `shift` bits of the values."""
    values: dict[int, float] = {}
    for index in histogram["end_rank"].search_sorted(pl.Series(ranks), "right").unique():
        low, high, count, end_rank = histogram.row(index)
        bin_ranks = [rank for rank in ranks if end_rank - count <= rank < end_rank]
        if low == high:
            values |= dict.fromkeys(bin_ranks, low)
        else:
            refined = _build_histogram(scan_values, shift - _RADIX_BITS, _VALUE.is_between(low, high), end_rank - count)
            values |= _select_ranks(scan_values, refined, bin_ranks, shift - _RADIX_BITS)
    return values


def _build_histogram(
    scan_values: _ValueScan, shift: int, is_candidate: pl.Expr | bool = True, first_rank: int = 0
) -> pl.DataFrame:
    """Return the `low` and `high` value, the `count` and the `end_rank` of each bin, in ascending order."""
    prefix = _VALUE.reinterpret(dtype=pl.UInt64) // 2**shift
    histograms = (
        values.filter(is_candidate).group_by(prefix).agg(low=_VALUE.min(), high=_VALUE.max(), count=pl.len())
        for values in scan_values()
    )
    count = pl.col("count").cast(pl.Int64)
    bins = pl.concat(histograms).group_by("value").agg(pl.min("low"), pl.max("high"), count.sum())
    return bins.drop("value").sort("low").with_columns(end_rank=count.cum_sum() + first_rank)
