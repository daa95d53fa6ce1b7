"""The job that is explained: its records, and how they are told from those of other jobs with the same id."""

import math
import os
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from corehours.errors import UsageError
from corehours.model.intervals import END
from corehours.model.jobs import lookup
from corehours.model.jobs.identity import RERUN_STATES
from corehours.model.jobs.output_names import parse_job_argument
from corehours.model.selection import Selection
from corehours.model.table_registry import TABLES
from corehours.model.tables import Tables

type JobSpec = str | int | os.PathLike[str]
type Row = dict[str, Any]

# A record that is submitted this long after the earlier ones ended belongs to a new job that reuses their id.
_MAX_REQUEUE_DELAY = timedelta(days=1)
_FIRST_TIME = pl.coalesce("submit_time", "start_time", "end_time")


class Finding(NamedTuple):
    topic: str
    finding: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Subject:
    """One job, array or heterogeneous job. Its *parts* are the tasks or components, each with its own `job_id`."""

    job_id: str
    tables: Tables  # all of the source
    attempts: pl.DataFrame  # rows of `Tables.jobs`, oldest first
    earlier_jobs: pl.DataFrame  # the attempts of other jobs that had the same id

    @cached_property
    def parts(self) -> pl.DataFrame:
        """The last attempt of each part."""
        return self.attempts.unique("job_id", keep="last", maintain_order=True)

    @cached_property
    def first_part(self) -> Row:
        return self.parts.row(0, named=True)

    @property
    def records(self) -> pl.DataFrame:
        return self.attempts.select(TABLES["jobs"].columns)

    @property
    def is_live(self) -> bool:
        return self.tables.repeat_query is not None

    @property
    def part_noun(self) -> str:
        return "task" if self.first_part["array_id"] else "component"

    def format_time(self, timestamp: datetime) -> str:
        return self.tables.clock.format_offset(self.tables.clock.to_offset(timestamp))


def find_subject(selection: Selection, job: JobSpec, cluster: str | None) -> Subject:
    """Return the newest selected job that `job` denotes. Raise UsageError unless exactly one cluster has one."""
    _, job_ids = parse_job_argument(job)
    attempts = _collect_attempts(selection, job_ids)
    if cluster is not None:
        attempts = attempts.filter(pl.col("cluster").fill_null(cluster) == cluster)
    if attempts.is_empty():
        raise UsageError(_describe_missing_job(selection, job_ids[0], cluster))
    _require_one_cluster(attempts.with_columns(selection.tables.cluster_name), job_ids[0])
    attempts = attempts.sort(_FIRST_TIME, maintain_order=True, nulls_last=True)
    job_numbers = attempts.select(_mark_new_jobs().cum_sum()).to_series()
    is_newest = job_numbers == job_numbers[-1]
    part_ids = attempts.filter(is_newest)["job_id"].unique()
    return Subject(
        job_id=part_ids[0] if len(part_ids) == 1 else job_ids[0],
        tables=selection.tables,
        attempts=attempts.filter(is_newest),
        earlier_jobs=attempts.filter(~is_newest),
    )


def _collect_attempts(selection: Selection, job_ids: list[str]) -> pl.DataFrame:
    candidates = selection.narrow_jobs(lookup.JobFilter(job_ids=job_ids)).jobs.drop("energy_kwh", "energy_basis")
    attempts = candidates.collect(engine="in-memory")
    attempts = attempts.filter(pl.col("job_id").is_in(list(lookup.select_job_ids(attempts, job_ids))))
    end = pl.when(pl.col("state") == "pending").then(math.inf).otherwise(END)
    return selection.filter_to_window(attempts.with_columns(end.alias("end")))


def _describe_missing_job(selection: Selection, job_id: str, cluster: str | None) -> str:
    tables = selection.tables
    message = f"the {'scheduler' if tables.repeat_query else 'source'} has no job {job_id!r}"
    if cluster is not None:
        message += f" on cluster {cluster!r}"
    if selection.has_time_limits or any(name != "job" for name, _ in selection.filters):
        message += " among the selected jobs"
    if "store" in tables.sources["format"]:
        message += "; for a job since the last import, query the scheduler with `scheduler=` and no source"
    return message


def _require_one_cluster(attempts: pl.DataFrame, job_id: str) -> None:
    clusters = attempts.group_by("scheduler", "cluster").agg(pl.col("user").last()).sort("cluster", "scheduler")
    if clusters.height > 1:
        jobs = "; ".join(
            f"{scheduler} on cluster {cluster!r}, user {user!r}" for scheduler, cluster, user in clusters.rows()
        )
        raise UsageError(f"job id {job_id!r} is ambiguous ({jobs}); select one with `cluster=`, `user=` or `where=`")


def _mark_new_jobs() -> pl.Expr:
    """Return whether an attempt, in time order, starts another job: a scheduler reuses ids after a wrap or a reset."""

    def has_changed(column: str) -> pl.Expr:
        return pl.col(column) != pl.col(column).shift()

    has_later_attempt = pl.col("state").is_in(RERUN_STATES).shift()
    is_much_later = _FIRST_TIME > pl.col("end_time").cum_max().shift() + _MAX_REQUEUE_DELAY
    is_same_part = ~has_changed("job_id")
    is_new_submission = pl.col("submit_time").is_not_null() & is_much_later & ~has_later_attempt
    return (has_changed("user") | (is_same_part & has_changed("name")) | is_new_submission).fill_null(False)
