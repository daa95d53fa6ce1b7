"""Correct the times of resized jobs, which have one record per size."""

import polars as pl

_SUBMIT, _START, _END = pl.col("submit_time"), pl.col("start_time"), pl.col("end_time")
_ADJUSTED_COLUMNS = ("submit_time", "start_time", "duration")


def adjust_resized_jobs(jobs: pl.DataFrame) -> pl.DataFrame:
    """Limit each record of a resized job to the interval in which the job had that size."""
    records = jobs.select("job_id", "state", _END, *_ADJUSTED_COLUMNS).with_row_index("row")
    # A record that ends in a resize has Slurm's state RESIZING, which is parsed as "requeued".
    resizes = records.filter(pl.col("state") == "requeued").drop_nulls("end_time")
    if resizes.is_empty():
        return jobs
    updates = pl.concat(
        [_adjust_sacct_records(records, resizes), _adjust_jobcomp_records(records, resizes.filter(_START.is_null()))]
    )
    # The job kept running, so a record that follows a resize has no queue wait.
    is_eligible_known = jobs["eligible_time"].gather(updates["row"]).is_not_null()
    updates = updates.with_columns(eligible_time=pl.when(is_eligible_known).then(_START))
    return jobs.with_columns(jobs[column.name].scatter(updates["row"], column) for column in updates.drop("row"))


def _adjust_sacct_records(records: pl.DataFrame, resizes: pl.DataFrame) -> pl.DataFrame:
    """Return new times for the records that follow a resize in sacct's output.

    Their submit time is the time of the resize, but their start time and duration count from the job's first start.
    """
    resize_times = resizes.select("job_id", submit_time=_END)
    successors = records.filter(_SUBMIT > _START).join(resize_times, ["job_id", "submit_time"], "semi")
    duration = pl.col("duration") - (_SUBMIT - _START).dt.total_seconds()
    return successors.select("row", _SUBMIT, start_time=_SUBMIT, duration=duration.clip(0))


def _adjust_jobcomp_records(records: pl.DataFrame, resizes: pl.DataFrame) -> pl.DataFrame:
    """Return new times for the records that follow a resize in the completion log.

    The log has only the time of each resize, so the job's first start time is lost.
    """
    job_key, resize_time = ["job_id", "submit_time"], pl.col("resize_time")
    successors = (
        records.join(resizes, job_key, "semi")
        .drop_nulls("end_time")
        .sort(_END)
        .join_asof(
            resizes.select(*job_key, _END, resize_time=_END).sort(_END),
            on="end_time",
            by=job_key,
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .filter(resize_time.is_not_null(), pl.col("duration").is_null() | (_START == resize_time))
    )
    duration = (_END - resize_time).dt.total_seconds().cast(pl.Float64)
    return successors.select("row", submit_time=resize_time, start_time=resize_time, duration=duration)
