"""Turn jobs into trials: each has a symptom or not, and a stratum of similar jobs that gives the expected rate."""

import polars as pl

from corehours.model.expressions import hash_columns

SLOWDOWN = 1.1  # A job is slow if it takes longer than this multiple of its stratum's median.
_MIN_DURATION = 60  # Start-up dominates the duration of a shorter job.
_MAX_SPREAD = 1.4  # of the median over the lower quartile. Beyond it, a stratum's jobs do not do the same work.
_MIN_TIMED_JOBS = 5  # for a median
_MIN_GROUP_JOBS = 32  # for a failure rate of the job group's own
_MIN_BROKEN_JOBS = 3  # A job group of this size that always failed is broken, wherever it ran.
_STRATUM_JOBS = 128  # Rates and durations drift, so a sequence is cut into equal strata of at most this size.

_COLUMNS = ("allocation", "context", "job_group", "start", "time")
_EVENT = pl.col("event")


def build_failure_trials(jobs: pl.DataFrame) -> pl.DataFrame:
    """Compare each job with its job group or, if that is small, with its user's other jobs of that size and queue.

    Jobs that were cancelled or exceeded a limit show nothing about a node.
    """
    trials = jobs.select(*_COLUMNS, event="is_failed").filter(jobs["is_completed"] | jobs["is_failed"])
    has_separate_rate = (pl.len() >= _MIN_GROUP_JOBS) | ((pl.len() >= _MIN_BROKEN_JOBS) & _EVENT.all())
    return _add_expectations(_assign_strata(trials, pl.when(has_separate_rate.over("job_group")).then("job_group")))


def build_slowness_trials(jobs: pl.DataFrame) -> pl.DataFrame:
    """Compare each job's duration with its job group's. A timeout counts with the time that it had run."""
    duration = pl.col("duration")
    trials = jobs.filter(pl.col("is_completed") | pl.col("is_timeout"), "is_named", duration.is_not_null())
    trials = _assign_strata(trials.select(*_COLUMNS, duration), pl.col("job_group"))
    median = duration.quantile(0.5, "lower")
    max_median = duration.quantile(0.25, "lower") * _MAX_SPREAD
    is_predictable = (pl.len() >= _MIN_TIMED_JOBS) & median.is_between(_MIN_DURATION, max_median)
    trials = trials.with_columns(event=duration > pl.when(is_predictable).then(median * SLOWDOWN).over("stratum"))
    return _add_expectations(trials.drop_nulls("event"))


def _assign_strata(trials: pl.DataFrame, job_group: pl.Expr) -> pl.DataFrame:
    """Sort `trials` into sequences of similar jobs in order of start, and number the strata of each `sequence`."""
    sequence = pl.col("sequence")
    trials = trials.with_columns(sequence=hash_columns(pl.col("context"), job_group)).drop("context", "job_group")
    trials = trials.sort(sequence, "start", maintain_order=True).with_columns(length=pl.len().over(sequence))
    part_count = (pl.col("length") - 1) // _STRATUM_JOBS + 1
    part = pl.int_range(pl.len()).over(sequence) * part_count // pl.col("length")
    trials = trials.with_columns(part=part)
    is_first = (sequence != sequence.shift()) | (pl.col("part") != pl.col("part").shift())
    return trials.with_columns(stratum=is_first.fill_null(True).cum_sum().set_sorted())


def _add_expectations(trials: pl.DataFrame) -> pl.DataFrame:
    """Add `expected`, the probability of the event in the job's stratum. It is null if the job is no evidence.

    An event that directly follows another in its sequence `is_repeat`, and no evidence: a broken script fails
    repeatedly, and its next job gets the node that it has just freed.
    """
    is_repeat, allocation = pl.col("is_repeat"), pl.col("allocation")
    follows_event = (_EVENT.shift() & (pl.col("sequence") == pl.col("sequence").shift())).fill_null(False)
    trials = trials.select("allocation", "time", "event", "stratum", is_repeat=_EVENT & follows_event)
    rate = (_EVENT.sum() - is_repeat.sum()) / (pl.len() - is_repeat.sum())
    strata = trials.group_by("stratum").agg(
        stratum_jobs=pl.len(),
        stratum_events=_EVENT.sum(),
        expected=pl.when(allocation.min() < allocation.max(), rate > 0, rate < 1).then(rate),
    )
    return trials.join(strata, "stratum").with_columns(pl.when(~is_repeat).then("expected"))


def count_events(trials: pl.DataFrame) -> pl.DataFrame:
    """Return the plain counts for each stratum and `allocation`, which the result shows.

    `expected` has the rate of the stratum's other jobs. If it has none, `is_comparable` is false.
    """
    cells = trials.group_by("stratum", "allocation").agg(
        pl.first("stratum_jobs", "stratum_events"), trials=pl.len(), events=_EVENT.sum(), repeats=pl.sum("is_repeat")
    )
    other_jobs = pl.col("stratum_jobs") - pl.col("trials")
    rate_elsewhere = (pl.col("stratum_events") - pl.col("events")) / other_jobs
    return cells.select(
        *("allocation", "trials", "events", "repeats"),
        is_comparable=other_jobs > 0,
        expected=pl.when(other_jobs > 0).then(rate_elsewhere * pl.col("trials")).otherwise("events"),
    )
