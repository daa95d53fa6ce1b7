"""Read the files of the `jobs` table, and the table that keeps their statistics."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from corehours.model.chunks.source import ROW_INDEX, JobSource
from corehours.model.chunks.statistics import KEY_COLUMNS, LISTED_COLUMNS
from corehours.model.table_registry import TABLES
from corehours.store import commits, deletion_vectors, layout
from corehours.store.commits import DataFile
from corehours.store.delta import JOB_NUMBER
from corehours.store.snapshots import Snapshot

# Prefixes each of LISTED_COLUMNS. Such a list has the values that no earlier row of its segment has.
UNSEEN_PREFIX = "unseen_"

_SPEC = TABLES["jobs"]


@dataclass
class _StoredStatistics:
    """The segments that `job_statistics` wrote. They may lack the statistics of a later release."""

    segment_paths: list[Path]
    file_names: list[str]  # by chunk

    def load_columns(self, names: Sequence[str]) -> pl.DataFrame | None:
        has_lists = not set(names).isdisjoint(LISTED_COLUMNS)
        statistics = self._scan_segments() if has_lists else self._scalars.lazy()
        if not set(names) <= set(statistics.collect_schema()):
            return None
        return statistics.select("chunk", *KEY_COLUMNS, *names).collect(engine="in-memory")

    def scan_lists(self, column: str, chunks: Collection[int] | None) -> pl.LazyFrame | None:
        statistics = self._scan_segments()
        if UNSEEN_PREFIX + column not in statistics.collect_schema():
            return None
        if chunks is None:
            return statistics.select("chunk", pl.col(UNSEEN_PREFIX + column).alias(column)).filter(
                pl.col(column).list.len() > 0
            )
        return statistics.filter(pl.col("file").is_in([self.file_names[chunk] for chunk in chunks]))

    @cached_property
    def _scalars(self) -> pl.DataFrame:
        """All columns but the lists, which take nine tenths of the size."""
        return self._scan_segments().drop(pl.selectors.list()).collect()

    def _scan_segments(self) -> pl.LazyFrame:
        chunk = pl.col("file").cast(pl.Enum(self.file_names)).to_physical().cast(pl.Int64)
        return pl.scan_parquet(self.segment_paths, glob=False, hive_partitioning=False).with_columns(chunk=chunk)


def open_job_source(snapshot: Snapshot, all_columns: bool) -> JobSource:
    """Return the jobs, with a chunk for each file. `all_columns` includes the schedulers' raw fields."""
    schema = get_stored_schema(snapshot)
    source, source_name = open_stored_rows(snapshot, schema), str(snapshot.directory)
    scan_stored_range = source.scan_range

    def scan_range(chunks: range, first_row: int) -> pl.LazyFrame:
        jobs = scan_stored_range(chunks, first_row)
        if "slurm_qos" in schema:
            jobs = jobs.with_columns(pl.coalesce("qos", "slurm_qos"))  # Format 1 has only the raw field.
        jobs = jobs.drop(JOB_NUMBER) if all_columns else jobs.select(ROW_INDEX, *_SPEC.columns)
        return jobs.with_columns(source=pl.lit(source_name))

    return replace(source, scan_range=scan_range)


def open_stored_rows(snapshot: Snapshot, schema: pl.Schema) -> JobSource:
    """Return the jobs as they are in the files of a committed `snapshot`."""
    paths = snapshot.list_paths("jobs")
    source = open_files(paths, snapshot.get_files("jobs"), schema)
    if not (segment_paths := snapshot.list_paths(layout.STATISTICS_TABLE)):
        return source
    statistics = _StoredStatistics(segment_paths, [path.name for path in paths])
    return replace(source, load_statistics=statistics.load_columns, scan_lists=statistics.scan_lists)


def open_files(paths: Sequence[Path], files: Mapping[str, DataFile], schema: pl.Schema) -> JobSource:
    """Return a source with a chunk for each of `paths`, without the superseded rows. `files` has their names."""
    row_counts = [files[path.name].row_count for path in paths]
    vectors = [files[path.name].deletion_vector for path in paths]

    def scan_range(chunks: range, first_row: int) -> pl.LazyFrame:
        jobs = layout.scan_files(paths[chunks.start : chunks.stop], schema).with_row_index(ROW_INDEX, first_row)
        superseded_rows: list[int] = []
        for chunk in chunks:
            superseded_rows += (first_row + row for row in deletion_vectors.decode_rows(vectors[chunk]))
            first_row += row_counts[chunk]
        if not superseded_rows:
            return jobs
        return jobs.remove(pl.col(ROW_INDEX).is_in(pl.Series(superseded_rows, dtype=pl.get_index_type()).implode()))

    return JobSource(row_counts, scan_range)


def get_stored_schema(snapshot: Snapshot) -> pl.Schema:
    """Return the model's columns, the job number, and the raw fields that `snapshot` has."""
    declared = {**_SPEC.recorded_schema, JOB_NUMBER: pl.Int64()}
    stored = snapshot.state.tables["jobs"].columns if "jobs" in snapshot.state.tables else {}
    return pl.Schema(declared | {name: commits.parse_type(stored[name]) for name in stored if name not in declared})
