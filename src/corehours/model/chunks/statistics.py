"""Statistics of recorded jobs. They prune chunks, and answer questions about a whole trace without a scan."""

from collections.abc import Iterable

import polars as pl

from corehours.model.jobs import gpu_peaks, lookup
from corehours.model.table_registry import TABLES

# The statistics of a chunk have one row for each combination of these columns.
KEY_COLUMNS = ("cluster", "scheduler", "queue")
# The statistic of the same name lists the distinct values of each of these columns, null included.
LISTED_COLUMNS = ("user", "account", "state")

_SUBMIT, _START, _END = map(pl.col, ("submit_time", "start_time", "end_time"))
_HAS_STARTED = pl.col("started").ne_missing(False)
_IS_RUNNING = pl.col("state").eq_missing("running")
_RUN_START, _RUN_END = (pl.when(_HAS_STARTED).then(time) for time in (lookup.RUN_START, lookup.RUN_END))
_JOB_NUMBER, _ARRAY_NUMBER = map(lookup.extract_job_number, (pl.col("job_id"), pl.col("array_id")))

STATISTICS = {
    "job_count": pl.len(),
    "started_count": _HAS_STARTED.sum(),
    # The bounds of the jobs' `TimeRange`. Null is open.
    "since": pl.when(lookup.SINCE.null_count() == 0).then(lookup.SINCE.min()),
    "until": pl.when(lookup.UNTIL.null_count() == 0).then(lookup.UNTIL.max()),
    "first_submit_time": _SUBMIT.min(),
    "last_submit_time": _SUBMIT.max(),
    "first_start_time": _START.min(),
    "first_end_time": _END.min(),
    "last_end_time": _END.max(),
    "last_time": pl.max_horizontal(_SUBMIT, _START, _END, pl.when(_IS_RUNNING).then(_START + lookup.DURATION)).max(),
    # Of the jobs that started. A run's bounds are `start` and `end`; an open run ends at the trace's `last_time`.
    "first_run_start": _RUN_START.min(),
    "last_run_start": _RUN_START.max(),
    "last_run_end": _RUN_END.max(),
    "run_start_count": _RUN_START.count(),
    "open_run_count": (_IS_RUNNING & _RUN_START.is_not_null() & _RUN_END.is_null()).sum(),
    "first_started_end_time": pl.when(_HAS_STARTED).then(_END).min(),
    "first_job_number": pl.min_horizontal(_JOB_NUMBER, _ARRAY_NUMBER).min(),
    "last_job_number": pl.max_horizontal(_JOB_NUMBER, _ARRAY_NUMBER).max(),
    **gpu_peaks.EVIDENCE_COUNTS,
    **{column: pl.col(column).unique() for column in LISTED_COLUMNS},
    **{f"{column}_count": pl.col(column).count() for column in TABLES["jobs"].columns},
}


def summarize_jobs(jobs: pl.LazyFrame, names: Iterable[str] = STATISTICS) -> pl.LazyFrame:
    """Return the statistics `names` for each `chunk`, a column of the recorded `jobs`, and each of its KEY_COLUMNS."""
    return jobs.group_by("chunk", *KEY_COLUMNS).agg(**{name: STATISTICS[name] for name in names})
