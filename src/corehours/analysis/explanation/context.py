"""Select the other jobs that an explanation needs. Their number is bounded, however large the source is."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import polars as pl

from corehours.analysis.explanation.subject import Subject
from corehours.model.jobs.job_groups import GROUP_INPUT_COLUMNS, add_job_groups
from corehours.model.jobs.lookup import JobFilter, TimeRange
from corehours.model.site import Site
from corehours.model.table_registry import TABLES
from corehours.model.tables import Tables

# The approximate numbers of jobs, of all users, among which similar jobs are sought and nodes are compared.
HISTORY_JOB_COUNT = 100_000
NEIGHBOR_JOB_COUNT = 20_000
MAX_SIMILAR_JOBS = 1000
_LIVE_HISTORY = timedelta(days=30)
_DAY = timedelta(days=1)
_RECORDED_COLUMNS = TABLES["jobs"].columns


def build_evidence_tables(tables: Tables, records: pl.DataFrame) -> Tables:
    """Return `tables` with only the jobs `records`, and without their cost and energy, which take long to derive."""
    return replace(tables.replace_jobs(records.with_columns(consumed_energy=pl.lit(None, pl.Float64))), site=Site())


class JobContext:
    """The jobs around `subject`. A live scheduler is queried again for them."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        times = pl.coalesce("start_time", "submit_time", "end_time").max()
        self._time: datetime | None = subject.attempts.select(times).item()
        self.cluster: str | None = subject.parts.select(subject.tables.cluster_name).item(0, 0)

    def load_jobs(self, time_range: TimeRange, user: str | None = None) -> tuple[Tables, pl.LazyFrame]:
        """Return the recorded jobs of the subject's cluster that overlap `time_range`, and the tables they are from."""
        tables = self._subject.tables
        if tables.repeat_query and time_range.since and time_range.until:
            until = min(time_range.until, datetime.now(UTC))
            since = min(time_range.since, until)
            tables = tables.repeat_query(since, until, all_jobs=True, users=[user] if user else [])
        is_on_cluster = tables.cluster_name.eq_missing(self.cluster)
        is_on_cluster &= pl.col("scheduler").eq_missing(self._subject.first_part["scheduler"])
        return tables, tables.scan_jobs(JobFilter(time_range=time_range)).filter(is_on_cluster).select(
            _RECORDED_COLUMNS
        )

    @cached_property
    def similar_jobs(self) -> pl.DataFrame:
        """The records of the nearest other jobs in the subject's job group."""
        subject, user = self._subject, self._subject.first_part["user"]
        groups = add_job_groups(subject.parts.lazy().select(GROUP_INPUT_COLUMNS)).filter("is_named").collect()
        if groups.is_empty() or (subject.parts.height > 1 and groups["group_array_id"].count()):
            return subject.records.clear()  # An entire array is a job group of its own.
        _, jobs = self.load_jobs(
            self._build_time_range(_LIVE_HISTORY if subject.is_live else None, HISTORY_JOB_COUNT), user
        )
        jobs = jobs.filter(pl.col("user") == user if user else pl.col("user").is_null())
        # Without the conversion to a frame, Polars would compute the groups of all users' jobs.
        jobs = add_job_groups(jobs.collect().lazy())
        is_subject = pl.col("job_id").is_in(subject.parts["job_id"].implode()).fill_null(False)
        distance = (pl.coalesce("start_time", "submit_time") - pl.lit(self._time, pl.Datetime("us", "UTC"))).abs()
        return (
            jobs.filter(pl.col("job_group").is_in(groups["job_group"].implode()), ~is_subject)
            .sort(distance, "job_id", nulls_last=True)
            .head(MAX_SIMILAR_JOBS)
            .select(_RECORDED_COLUMNS)
            .collect()
        )

    @cached_property
    def neighbors(self) -> Tables:
        """The tables of all users' jobs around the subject's time."""
        tables, jobs = self.load_jobs(self._build_time_range(None, NEIGHBOR_JOB_COUNT))
        return build_evidence_tables(tables, jobs.collect())

    def _build_time_range(self, radius: timedelta | None, job_count: int) -> TimeRange:
        """Return the subject's time plus and minus `radius`, or else a range that has about `job_count` jobs."""
        if self._time is None:
            return TimeRange()
        if radius is None:
            radius = _DAY * max(job_count / max(self._daily_job_count, 1), 1)
            radius = min(radius, _LIVE_HISTORY) if self._subject.is_live else radius
        return TimeRange(self._time - radius, self._time + radius)

    @cached_property
    def _daily_job_count(self) -> int:
        """The number of jobs within a day before and after the subject."""
        _, jobs = self.load_jobs(self._build_time_range(_DAY, 0))
        return int(jobs.select(pl.len()).collect().item())
