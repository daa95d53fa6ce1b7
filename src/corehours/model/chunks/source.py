"""The recorded jobs of a trace, as a sequence of chunks: the files of a store, or slices of a frame."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby, pairwise

import polars as pl

from corehours.errors import UsageError
from corehours.model.chunks.statistics import KEY_COLUMNS, LISTED_COLUMNS, summarize_jobs
from corehours.model.jobs import lookup
from corehours.model.jobs.lookup import JobFilter

ROW_INDEX = "row_index"  # a job's index among all of its source, whichever chunks are scanned
INDEXED_COLUMNS = (*KEY_COLUMNS, *LISTED_COLUMNS)

_PARTITION_ROWS_VARIABLE = "COREHOURS_PARTITION_ROWS"
_DEFAULT_PARTITION_ROWS = 400_000
_CHUNKS_PER_PARTITION = 8


def get_partition_rows() -> int:
    """Return the number of jobs up to which consecutive chunks are processed together."""
    text = os.environ.get(_PARTITION_ROWS_VARIABLE) or str(_DEFAULT_PARTITION_ROWS)
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"${_PARTITION_ROWS_VARIABLE} must be a number of jobs above 0, not {text!r}")
    return int(text)


@dataclass(frozen=True, eq=False)
class JobSource:
    row_counts: Sequence[int]  # of each chunk, including the rows that a scan omits
    # Scans a range of chunks, which may be empty, and numbers their rows in ROW_INDEX from the second argument on.
    scan_range: Callable[[range, int], pl.LazyFrame]
    # Returns the result of `get_statistics`, or None if that takes a scan.
    load_statistics: Callable[[Sequence[str]], pl.DataFrame | None] = lambda _: None
    # Returns `chunk` and the list of one of the LISTED_COLUMNS for some chunks, or None if it is no faster than reading
    # all. For the chunks None, each value of the source is in at least one list.
    scan_lists: Callable[[str, Collection[int] | None], pl.LazyFrame | None] = lambda *_: None
    _statistics: dict[tuple[str, ...], pl.DataFrame] = field(default_factory=dict, init=False)

    @classmethod
    def from_frame(cls, jobs: pl.DataFrame | pl.LazyFrame) -> JobSource:
        row_count = jobs.height if isinstance(jobs, pl.DataFrame) else jobs.select(pl.len()).collect().item()
        size = max(get_partition_rows() // _CHUNKS_PER_PARTITION, 1)

        def scan_range(chunks: range, first_row: int) -> pl.LazyFrame:
            return jobs.slice(first_row, len(chunks) * size).lazy().with_row_index(ROW_INDEX, first_row)

        return cls([min(size, row_count - offset) for offset in range(0, row_count, size)], scan_range)

    @classmethod
    def concatenate(cls, sources: Sequence[JobSource]) -> JobSource:
        """Return the chunks of all `sources`. A column that one of them lacks is null."""
        first_chunks = list(accumulate((len(source.row_counts) for source in sources), initial=0))
        first_rows = list(accumulate((sum(source.row_counts) for source in sources), initial=0))

        def scan_range(chunks: range, _: int) -> pl.LazyFrame:
            parts = []
            for source, (first, end), offset in zip(sources, pairwise(first_chunks), first_rows, strict=False):
                jobs = source.scan_chunks(range(max(chunks.start, first) - first, min(chunks.stop, end) - first))
                parts.append(jobs.with_columns(pl.col(ROW_INDEX) + offset) if offset else jobs)
            return pl.concat(parts, how="diagonal")

        def load_statistics(names: Sequence[str]) -> pl.DataFrame:
            return pl.concat(
                source.get_statistics(*names).with_columns(pl.col("chunk") + offset)
                for source, offset in zip(sources, first_chunks, strict=False)
            )

        return cls([*source.row_counts for source in sources], scan_range, load_statistics)

    def create_row_mask(self) -> pl.Series:
        """Return a Boolean for each ROW_INDEX, all false."""
        return pl.repeat(False, self._first_rows[-1], eager=True)

    def split_row_mask(self, mask: pl.Series) -> dict[int, pl.Series]:
        """Return the part of `mask` for each chunk in which it is not all false."""
        parts = (mask[first:end] for first, end in pairwise(self._first_rows))
        return {chunk: part for chunk, part in enumerate(parts) if part.any()}

    def remove_rows(self, mask: pl.Series) -> JobSource:
        """Return this source without the rows whose ROW_INDEX is true in `mask`."""
        changed_chunks = list(self.split_row_mask(mask))

        def scan_range(chunks: range, first_row: int) -> pl.LazyFrame:
            jobs = self.scan_range(chunks, first_row)
            rows = mask[first_row : self._first_rows[chunks.stop]].arg_true() + first_row
            return jobs.remove(pl.col(ROW_INDEX).is_in(rows.implode())) if len(rows) else jobs

        return self.replace_scan(scan_range, changed_chunks) if changed_chunks else self

    def replace_scan(self, scan_range: Callable[[range, int], pl.LazyFrame], changed_chunks: list[int]) -> JobSource:
        """Return a source with another `scan_range`, which has the same jobs except in the sorted `changed_chunks`."""

        def load_statistics(names: Sequence[str]) -> pl.DataFrame:
            unchanged = self.get_statistics(*names).remove(pl.col("chunk").is_in(changed_chunks))
            changed = JobSource(self.row_counts, scan_range).summarize_chunks(changed_chunks, names)
            return pl.concat([unchanged, changed])

        return JobSource(self.row_counts, scan_range, load_statistics)

    def select_groups(self, condition: pl.Expr) -> JobSource:
        """Return this source with only the jobs that satisfy `condition`, which refers only to KEY_COLUMNS."""
        return JobSource(
            self.row_counts,
            lambda chunks, first_row: self.scan_range(chunks, first_row).filter(condition),
            lambda names: self.get_statistics(*names).filter(condition),
        )

    def collect_chunks(self, chunks: Sequence[int], query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        """Return the concatenated results of `query` for groups of the sorted `chunks`, one group at a time."""
        groups = self.group_chunks(chunks, get_partition_rows())
        return pl.concat(query(self.scan_chunks(group)).collect() for group in groups)

    def gather_rows(self, row_indices: pl.Series) -> pl.DataFrame:
        """Return the jobs with these values of ROW_INDEX, in the order of the source."""
        is_selected = pl.col(ROW_INDEX).is_in(row_indices.implode())
        return self.collect_chunks(self.list_row_chunks(row_indices), lambda jobs: jobs.filter(is_selected))

    def list_row_chunks(self, row_indices: pl.Series) -> list[int]:
        """Return the chunks that have one of `row_indices`, in order."""
        return pl.select(self.find_chunk_indices(pl.lit(row_indices)).unique().sort()).to_series().to_list()

    def lazy(self) -> pl.LazyFrame:
        """Scan all jobs."""
        return self.scan_chunks(range(len(self.row_counts))).drop(ROW_INDEX)

    def scan_chunks(self, chunks: Sequence[int]) -> pl.LazyFrame:
        """Scan the jobs of the sorted `chunks`, with their ROW_INDEX."""
        runs = ([chunk for _, chunk in run] for _, run in groupby(enumerate(chunks), lambda item: item[1] - item[0]))
        ranges = [range(run[0], run[-1] + 1) for run in runs] or [range(0)]
        return pl.concat(self.scan_range(chunk_range, self._first_rows[chunk_range.start]) for chunk_range in ranges)

    def group_chunks(self, chunks: Sequence[int], row_limit: int) -> Iterator[list[int]]:
        """Yield at least one group of consecutive `chunks`, each with up to `row_limit` rows or with one chunk."""
        group: list[int] = []
        row_count = 0
        for chunk in chunks:
            if group and row_count + self.row_counts[chunk] > row_limit:
                yield group
                group, row_count = [], 0
            group.append(chunk)
            row_count += self.row_counts[chunk]
        yield group

    def find_chunks(self, job_filter: JobFilter) -> list[int]:
        """Return the chunks that may have a job that matches `job_filter`, in order."""
        chunks = set(range(len(self.row_counts)))
        if len(chunks) > 1:
            for statistics in self._iter_matching_statistics(job_filter, chunks):
                chunks.intersection_update(statistics["chunk"].unique())
        return sorted(chunks)

    def find_chunk_indices(self, row_index: pl.Expr) -> pl.Expr:
        """Return the index of the chunk that has each `row_index`."""
        return pl.lit(pl.Series(self._first_rows)).search_sorted(row_index.cast(pl.Int64), "right").cast(pl.Int64) - 1

    def get_statistics(self, *names: str) -> pl.DataFrame:
        """Return `chunk`, the KEY_COLUMNS and the STATISTICS `names`."""
        if names not in self._statistics:
            if (statistics := self.load_statistics(names)) is None:
                statistics = self.summarize_chunks(range(len(self.row_counts)), names)
            self._statistics[names] = statistics
        return self._statistics[names]

    def summarize_chunks(self, chunks: Sequence[int], names: Sequence[str]) -> pl.DataFrame:
        """Compute the statistics `names` of the sorted `chunks` by a scan."""
        chunk = self.find_chunk_indices(pl.col(ROW_INDEX))
        return pl.concat(
            summarize_jobs(self.scan_chunks(group).with_columns(chunk=chunk), names).collect(engine="in-memory")
            for group in self.group_chunks(chunks, get_partition_rows())
        )

    def count_values(self, column: str) -> int:
        """Return the number of jobs in which `column` is not null."""
        return int(self.get_statistics(f"{column}_count")[f"{column}_count"].cast(pl.Int64).sum())

    def list_values(self, column: str) -> pl.Series:
        """Return the distinct values of one of the INDEXED_COLUMNS, null included."""
        return self._scan_values(column).select(pl.col(column).unique()).collect().to_series()

    @cached_property
    def _first_rows(self) -> list[int]:
        return list(accumulate(self.row_counts, initial=0))

    def _scan_values(self, column: str, chunks: Collection[int] | None = None) -> pl.LazyFrame:
        if column in KEY_COLUMNS:
            return self.get_statistics().lazy().select("chunk", column)
        if (lists := self.scan_lists(column, chunks)) is None:
            lists = self.get_statistics(column).lazy()
        return lists.select("chunk", column).explode(column)

    def _iter_matching_statistics(self, job_filter: JobFilter, chunks: set[int]) -> Iterator[pl.DataFrame]:
        """Yield, for each part of `job_filter` that the statistics can test, the rows that pass the test.

        Only the rows of `chunks` are needed, and the caller removes chunks from it between the parts.
        """
        if any(job_filter.time_range):
            matches_time = job_filter.time_range.match_bounds(pl.col("since"), pl.col("until"))
            yield self.get_statistics("since", "until").filter(matches_time)
        if job_filter.job_ids is not None:
            bounds = ("first_job_number", "last_job_number")
            yield self.get_statistics(*bounds).filter(lookup.match_number_ranges(job_filter.job_ids, *bounds))
        if job_filter.required_column:
            count_name = f"{job_filter.required_column}_count"
            yield self.get_statistics(count_name).filter(pl.col(count_name) > 0)
        for condition in job_filter.conditions:
            columns = set(condition.meta.root_names())
            if len(columns) == 1 and (column := columns.pop()) in INDEXED_COLUMNS:
                yield self._scan_values(column, chunks).filter(condition).collect()
