"""Decide in which file each job is stored.

A job's position is an integer that sorts by cluster, then by whether its time range is open, and then by time. A
clustered file has one range of positions, which overlaps no other's. It is rewritten only for enough new rows. The
other rows wait in an overflow file, which is small, because most queries cannot prune it.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from corehours.model.chunks.source import ROW_INDEX, JobSource
from corehours.model.jobs import lookup
from corehours.store import deletion_vectors
from corehours.store.commits import TIME_BITS, DataFile
from corehours.store.delta import JOB_NUMBER

ROWS_PER_FILE = 65_536
MAX_AMPLIFICATION = 8  # the stored rows that are rewritten for each new one
FREE_REWRITE_COUNT = 8  # the files that an import rewrites in any case, rather than add deletion vectors to them
MAX_SAMPLE_SIZE = 2_000_000

POSITION = pl.col("position")

_PARTITION_SIZE = 1 << TIME_BITS  # the positions of one cluster and kind of time range
_END_POSITION = 1 << 62

type Range = tuple[int, int]  # of positions, half-open


class PlannedFile(NamedTuple):
    ranges: list[Range]  # sorted
    is_overflow: bool


class UnclusteredJobs:
    """The chunks of `source` that are written to new files, with a sample of their positions."""

    def __init__(self, source: JobSource, clusters: Iterable[str | None]) -> None:
        self._source = source
        self._position = derive_position(clusters)
        self._ranges: dict[int, list[tuple[int, int]]] = {}  # of each chunk, in each partition
        self.row_count = 0
        self.step = 1
        self.sample = pl.Series("position", [], pl.Int64)  # sorted; has every `step`th position

    def add_chunks(self, chunks: Sequence[int]) -> None:
        total_count = self.row_count + sum(self._source.row_counts[chunk] for chunk in chunks)
        factor = max(math.ceil(total_count / self.step / MAX_SAMPLE_SIZE), 1)
        self.step *= factor
        samples = [self.sample.gather_every(factor)]
        for chunk in chunks:
            positions = self._source.scan_chunks([chunk]).select(self._position.sort()).collect()
            ranges = positions.group_by(POSITION // _PARTITION_SIZE).agg(first=POSITION.min(), last=POSITION.max())
            self._ranges[chunk] = ranges.select("first", "last").rows()
            samples.append(positions.to_series().gather_every(self.step))
            self.row_count += positions.height
        self.sample = pl.concat(samples).sort()

    def collect_jobs(self, ranges: Sequence[Range]) -> pl.DataFrame:
        """Return, with their POSITION, the jobs in the sorted `ranges`."""
        chunks = [
            chunk
            for chunk, bounds in sorted(self._ranges.items())
            if any(low < end and high >= first for low, high in bounds for first, end in ranges)
        ]
        is_selected = is_in_ranges(self._position, ranges)
        jobs = self._source.collect_chunks(chunks, lambda jobs: jobs.filter(is_selected).drop(ROW_INDEX))
        return jobs.with_columns(self._position)


def derive_position(clusters: Iterable[str | None]) -> pl.Expr:
    """Return the position of a job of one of `clusters`. Two clusters with the same hash merely share files."""
    hashes = {cluster: zlib.crc32(cluster.encode()) % 2**20 for cluster in clusters if cluster is not None}
    cluster_hash = pl.col("cluster").replace_strict(hashes, default=0, return_dtype=pl.Int64)
    kind = lookup.UNTIL.is_null().cast(pl.Int64) + lookup.SINCE.is_null().cast(pl.Int64)
    # Jobs reach the accounting in the order of their ends, so a daily import appends to the last file.
    time = pl.coalesce("end_time", "start_time", "submit_time").dt.epoch("s").fill_null(pl.col(JOB_NUMBER))
    return ((cluster_hash * 4 + kind) * _PARTITION_SIZE + time % _PARTITION_SIZE).alias("position")


def choose_changed_files(
    files: Mapping[str, DataFile], removed_counts: Mapping[str, int], new_row_count: int
) -> set[str]:
    """Return the files that are rewritten whatever the positions of the `new_row_count` rows.

    These rows supersede `removed_counts` rows of some files.
    """
    names = {
        name
        for name, file in files.items()
        if file.positions is None
        or file.superseded_count + removed_counts.get(name, 0)
        > min(deletion_vectors.MAX_ROW_COUNT, file.row_count // MAX_AMPLIFICATION)
    }
    row_budget = max(MAX_AMPLIFICATION * new_row_count, ROWS_PER_FILE)
    other_row_count = sum(files[name].row_count for name in removed_counts.keys() - names)
    if other_row_count <= row_budget + FREE_REWRITE_COUNT * ROWS_PER_FILE:
        names.update(removed_counts)
    for row_count, name in sorted((file.row_count, name) for name, file in files.items() if file.is_overflow):
        if (row_budget := row_budget - row_count) >= 0:
            names.add(name)
    return names


def choose_compacted_files(files: Mapping[str, DataFile]) -> set[str]:
    """Return the files that a compaction rewrites. That is none if it would gain little."""
    names = {name for name, file in files.items() if file.positions is None or file.deletion_vector}
    for (name, (first, _)), (next_name, (next_first, _)) in pairwise(_list_clustered_ranges(files).items()):
        if (
            next_first < _get_partition_end(first)
            and files[name].row_count + files[next_name].row_count <= ROWS_PER_FILE // 2
        ):
            names |= {name, next_name}
    overflow_names = {name for name, file in files.items() if file.is_overflow}
    is_overflow_large = sum(files[name].row_count for name in overflow_names) > ROWS_PER_FILE // 2
    return names | overflow_names if names or is_overflow_large else set()


def choose_extended_files(files: Mapping[str, DataFile], jobs: UnclusteredJobs, is_compaction: bool) -> set[str]:
    """Return those of `files` that are rewritten to take in some of `jobs`."""
    sample, step = jobs.sample, jobs.step
    if jobs.row_count <= ROWS_PER_FILE // 2 and not is_compaction:
        return set()
    names = set()
    ranges = _list_clustered_ranges(files)
    for (name, (first, end)), (_, (next_first, _)) in pairwise([*ranges.items(), ("", (_END_POSITION, 0))]):
        row_count, gap_end = files[name].row_count, min(next_first, _get_partition_end(first))
        # A file that is not full also takes in the rows that follow it.
        is_full = row_count > ROWS_PER_FILE * 3 // 4
        new_row_count = len(_slice_sample(sample, first, end if is_full else gap_end)) * step
        if new_row_count * MAX_AMPLIFICATION >= (1 if is_compaction else row_count):
            names.add(name)
    return names


def plan_files(kept_files: Mapping[str, DataFile], jobs: UnclusteredJobs) -> list[PlannedFile]:
    """Divide `jobs` into files, around the `kept_files`."""
    sample, step = jobs.sample, jobs.step
    samples_per_file = max(ROWS_PER_FILE // step, 1)
    clustered_ranges: list[Range] = []
    if jobs.row_count > ROWS_PER_FILE // 2:
        for first, end in _iter_gaps(kept_files, sample):
            if len(positions := _slice_sample(sample, first, end)) * step >= max(ROWS_PER_FILE // 16, 1):
                clustered_ranges += _split_range(first, end, positions, samples_per_file)
    overflow = sample.filter(pl.select(~is_in_ranges(pl.lit(sample), clustered_ranges)).to_series())
    bounds = [0, *(bound for bounds in clustered_ranges for bound in bounds), _END_POSITION]
    other_ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
    files = [PlannedFile([bounds], is_overflow=False) for bounds in clustered_ranges]
    for first, end in _split_range(0, _END_POSITION, overflow, samples_per_file):
        ranges = ((max(first, low), min(end, high)) for low, high in other_ranges)
        files.append(PlannedFile([(low, high) for low, high in ranges if low < high], is_overflow=True))
    return files


def is_in_ranges(position: pl.Expr, sorted_ranges: Sequence[Range]) -> pl.Expr:
    bounds = pl.Series([*bounds for bounds in sorted_ranges], dtype=pl.Int64)
    return pl.lit(bounds).search_sorted(position, "right") % 2 == 1


def _list_clustered_ranges(files: Mapping[str, DataFile]) -> dict[str, Range]:
    ranges = ((file.positions, name) for name, file in files.items() if file.positions and not file.is_overflow)
    return {name: (first, last + 1) for (first, last), name in sorted(ranges)}


def _iter_gaps(files: Mapping[str, DataFile], sample: pl.Series) -> Iterator[Range]:
    """Yield in order the ranges that no clustered file occupies, within each partition that `sample` has."""
    ranges = list(_list_clustered_ranges(files).values())
    for partition in (sample // _PARTITION_SIZE).unique(maintain_order=True):
        first = partition * _PARTITION_SIZE
        partition_end = _get_partition_end(first)
        for file_first, file_end in ranges:
            if file_first // _PARTITION_SIZE == partition:
                yield first, max(first, file_first)
                first = max(first, file_end)
        yield first, partition_end


def _get_partition_end(position: int) -> int:
    return (position // _PARTITION_SIZE + 1) * _PARTITION_SIZE


def _slice_sample(sample: pl.Series, first: int, end: int) -> pl.Series:
    return sample[sample.search_sorted(first, "left") : sample.search_sorted(end, "left")]


def _split_range(first: int, end: int, positions: pl.Series, samples_per_file: int) -> list[Range]:
    """Split a range at the sorted `positions` in it. A small remainder joins the last file."""
    bounds = positions[: len(positions) - samples_per_file // 16].gather_every(samples_per_file)[1:]
    return list(pairwise(sorted({first, *bounds, end})))
