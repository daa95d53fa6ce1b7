"""Find recorded jobs by id, time and other conditions, before any column is derived."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, Self

import polars as pl

from corehours.model.schema import UNFINISHED_STATES

_JOB_ID, _SUBMIT, _START, _END = map(pl.col, ("job_id", "submit_time", "start_time", "end_time"))
_MAX_ID_RANGES = 100
_MAX_DIGITS = 18  # of a job number
_MAX_DURATION = 1e11  # seconds; a longer one would overflow a timestamp

DURATION = (pl.col("duration").clip(0, _MAX_DURATION) * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
# The `start` and `end` of a job that started, as timestamps; see `derive_job_entities`.
RUN_START = _START.fill_null(_END - DURATION)
RUN_END = pl.when((_END > _START) | _START.is_null()).then(_END).otherwise(_START + DURATION)
_IS_UNFINISHED = pl.col("state").is_in(UNFINISHED_STATES).fill_null(False)
_IS_TIMED = (
    pl.when(pl.col("started").not_())
    .then(pl.coalesce(_SUBMIT, _END).is_not_null())
    .otherwise(RUN_START.is_not_null() & (RUN_END.is_not_null() | pl.col("state").eq_missing("running")))
)
# A job's `TimeRange` includes its wait. That of an untimed job is open, so that analyses can report it as left out.
SINCE = pl.when(_IS_TIMED).then(pl.min_horizontal(_SUBMIT, pl.col("eligible_time"), RUN_START, _END))
UNTIL = pl.when(_IS_TIMED & ~_IS_UNFINISHED).then(pl.max_horizontal(_SUBMIT, _START, _END, RUN_END))


class TimeRange(NamedTuple):
    """An interval that includes its bounds. A bound of None is open."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def from_jobs(cls, jobs: pl.DataFrame) -> TimeRange:
        """Return the range that covers the recorded `jobs`, from the first submission to the last end."""
        return cls.from_bounds(*jobs.select(since=SINCE, until=UNTIL))

    @classmethod
    def from_bounds(cls, first: pl.Series, last: pl.Series) -> TimeRange:
        """Return the range that covers those from the timestamps `first` to `last`."""
        bounds = (None if first.has_nulls() else first.min(), None if last.has_nulls() else last.max())
        return cls(*(bound if isinstance(bound, datetime) else None for bound in bounds))

    def match_bounds(self, since: pl.Expr, until: pl.Expr) -> pl.Expr:
        """Return whether the range from `since` to `until` overlaps this one."""
        predicate = pl.lit(True)
        if self.since:
            predicate &= (until >= self.since).fill_null(True)
        if self.until:
            predicate &= (since <= self.until).fill_null(True)
        return predicate


_ALL_TIME = TimeRange()


@dataclass(frozen=True)
class JobFilter:
    """Conditions on recorded jobs. They prune the chunks of a `JobSource`, and reach the scan of the others."""

    conditions: tuple[pl.Expr, ...] = ()  # each must depend only on its own row
    time_range: TimeRange = _ALL_TIME  # the job's own range overlaps it
    job_ids: Collection[str] | None = None  # `match_id_candidates` is true for the job
    required_column: str | None = None  # it is not null

    def add_condition(self, condition: pl.Expr) -> Self:
        return replace(self, conditions=(*self.conditions, condition))

    def is_equivalent(self, other: JobFilter) -> bool:
        """Return whether `other` has the same values, and the very same expressions."""
        has_same_conditions = list(map(id, self.conditions)) == list(map(id, other.conditions))
        return has_same_conditions and replace(self, conditions=()) == replace(other, conditions=())

    def apply_to(self, jobs: pl.LazyFrame) -> pl.LazyFrame:
        predicates = list(self.conditions)
        if any(self.time_range):
            predicates.append(self.time_range.match_bounds(SINCE, UNTIL))
        if self.job_ids is not None:
            predicates.append(match_id_candidates(self.job_ids))
        if self.required_column:
            predicates.append(pl.col(self.required_column).is_not_null())
        return jobs.filter(predicates) if predicates else jobs


def extract_job_number(job_id: pl.Expr) -> pl.Expr:
    """Return the number that `job_id` starts with, or -1 if it starts with none."""
    # Most ids are numbers, and a cast takes a tenth of the time of a regular expression. A sign sorts before `0`.
    number = pl.when(job_id >= "0", job_id.str.len_bytes() <= _MAX_DIGITS).then(job_id.cast(pl.Int64, strict=False))
    prefix = pl.when(number.is_null()).then(job_id).str.extract(f"^([0-9]{{1,{_MAX_DIGITS}}})").cast(pl.Int64)
    return pl.when(job_id.is_not_null()).then(pl.coalesce(number, prefix, -1))


def match_number_ranges(job_ids: Iterable[str], first_column: str, last_column: str) -> pl.Expr:
    """Return whether the number of one of `job_ids` is between two columns, inclusive."""
    ids = pl.Series("job_id", list(job_ids), pl.String).to_frame()
    numbers = pl.lit(ids.select(extract_job_number(_JOB_ID)).to_series().sort())
    return numbers.search_sorted(pl.col(first_column), "left") < numbers.search_sorted(pl.col(last_column), "right")


def match_id_candidates(job_ids: Iterable[str]) -> pl.Expr:
    """Return a predicate that is true for at least the jobs that `select_job_ids` returns for `job_ids`."""
    job_ids = list(job_ids)
    # All aliases of an id have the same text before the first `+`, `.` or `[`. The next characters are `/` and `\`.
    numbers = {re.split(r"[.+\[]", job_id)[0] for job_id in job_ids}
    if len(numbers) > _MAX_ID_RANGES:
        return _JOB_ID.str.extract(r"^[^.+\[]*", 0).is_in(numbers) | pl.col("array_id").is_in(job_ids)
    bounds = [(number + low, number + high) for number in numbers for low, high in (("", "/"), ("[", "\\"))]
    ranges = (_JOB_ID.is_between(pl.lit(low), pl.lit(high)) for low, high in bounds)
    return pl.any_horizontal(pl.col("array_id").is_in(pl.Series(job_ids, dtype=pl.String).implode()), *ranges)


def select_job_ids(jobs: pl.DataFrame, job_ids: Iterable[str]) -> dict[str, set[str]]:
    """Map each `job_id` of `jobs` that one of `job_ids` selects to those that do.

    The id of a job array or a heterogeneous job selects all its components.
    """
    requested_ids = set(job_ids)
    rows = jobs.select("job_id", "array_id").drop_nulls("job_id").unique().rows()
    matches = ((job_id, ({array_id} | _list_id_aliases(job_id)) & requested_ids) for job_id, array_id in rows)
    return {job_id: aliases for job_id, aliases in matches if aliases}


def _list_id_aliases(job_id: str) -> set[str]:
    """Return the ids that select `job_id`: itself, those of its heterogeneous job or array, and PBS's short forms."""
    aliases = {job_id, re.sub(r"\+[0-9]+$", "", job_id)}
    if pbs_id := re.match(r"(?P<number>[0-9]+(?:\[[0-9]+\])?)\.[A-Za-z][^.]*", job_id):
        aliases |= {pbs_id[0], pbs_id["number"]}  # without the server's domain, and without the server
    return aliases | {re.sub(r"\[[0-9]+\]", "[]", alias) for alias in aliases}
