"""The time for which a source has jobs. It comes from the statistics, so that it costs no scan of all jobs."""

from datetime import datetime

import polars as pl

from corehours.model.chunks.source import get_partition_rows
from corehours.model.chunks.statistics import summarize_jobs
from corehours.model.jobs import lookup
from corehours.model.jobs.lookup import JobFilter
from corehours.model.tables import Tables

_STATISTICS = (
    "first_run_start", "last_run_start", "last_run_end", "run_start_count", "open_run_count", "first_started_end_time",
    "last_submit_time",
)  # fmt: skip
_START_COUNT = pl.col("run_start_count").cast(pl.Int64)


class JobExtent:
    """The jobs of `tables` that satisfy `cluster_conditions`, which refer to no column but `cluster`."""

    def __init__(self, tables: Tables, cluster_conditions: tuple[pl.Expr, ...] = ()) -> None:
        self._tables = tables
        self._job_filter = JobFilter(cluster_conditions)
        self._statistics = self._load_statistics().filter(True, *cluster_conditions)

    def list_clusters(self) -> pl.Series:
        return self._statistics["cluster"].unique()

    def find_run_bounds(self) -> tuple[float | None, float | None]:
        """Return the offsets of the first start and the last end. A job that is still running ends at the snapshot."""
        offsets = map(self._tables.clock.to_offset_column, ("first_run_start", "last_run_end"))
        starts, ends = self._statistics.select(offsets)
        if self._statistics["open_run_count"].sum():
            ends = pl.concat([ends, pl.Series([self._tables.snapshot_time], dtype=pl.Float64)])
        return pl.select(start=pl.lit(starts).min(), end=pl.lit(ends).max()).row(0)

    def find_inner_bounds(self) -> tuple[float | None, float | None]:
        """Return the offsets of the first recorded end and the last start."""
        first_end, last_start = map(self._tables.clock.to_offset_column, ("first_started_end_time", "last_run_start"))
        return self._statistics.select(first_end.min(), last_start.max()).row(0)

    def infer_export_interval(self) -> tuple[float, float] | None:
        """Return the offsets that an accounting export was probably requested for, or None if they are not evident.

        Long jobs extend beyond those dates, and would make a full cluster look half empty. The estimate is the interval
        from the first end to the last submission, provided that more than half of the jobs start within it.
        """
        start, end = self._statistics.select(pl.min("first_started_end_time"), pl.max("last_submit_time")).row(0)
        if start is None or end is None or not self._has_most_starts(start, end):
            return None
        return self._tables.clock.to_offset(start), self._tables.clock.to_offset(end)

    def _has_most_starts(self, start: datetime, end: datetime) -> bool:
        """Return whether most jobs start in the interval. The chunks at its bounds are read only if they decide."""
        is_inside = ((pl.col("first_run_start") >= start) & (pl.col("last_run_start") < end)).all().over("chunk")
        inner_rows, other_rows = self._statistics.filter(is_inside), self._statistics.remove(is_inside)
        missing_count = self._statistics.select(_START_COUNT.sum() // 2 + 1).item()
        missing_count -= inner_rows.select(_START_COUNT.sum()).item()
        chunks = other_rows.filter(pl.col("first_run_start") < end, pl.col("last_run_start") >= start)["chunk"]
        starts_inside = pl.col("started").ne_missing(False) & lookup.RUN_START.is_between(start, end, closed="left")
        for group in self._tables.job_source.group_chunks(chunks.unique().sort().to_list(), get_partition_rows()):
            if missing_count <= 0:
                break
            jobs = self._tables.select_jobs(self._job_filter, group).jobs
            missing_count -= jobs.select(starts_inside.sum()).collect().item()
        return bool(missing_count <= 0)

    def _load_statistics(self) -> pl.DataFrame:
        """Return the _STATISTICS, without the measured commands that are part of a batch job."""
        source = self._tables.job_source
        statistics = source.get_statistics(*_STATISTICS)
        if "tracks" not in self._tables.recorded:
            return statistics
        chunks = source.find_chunks(JobFilter(required_column="fingerprint"))
        parts = [statistics.filter(~pl.col("chunk").is_in(chunks))]
        for group in source.group_chunks(chunks, get_partition_rows()):
            jobs = self._tables.select_jobs(JobFilter(), group).jobs
            chunk = source.find_chunk_indices(self._tables.job_index)
            parts.append(summarize_jobs(jobs.with_columns(chunk=chunk), _STATISTICS).collect())
        return pl.concat(parts, how="vertical_relaxed")
