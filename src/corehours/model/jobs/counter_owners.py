"""Find the job that owns the counters of each fingerprint. A measured command's is the batch job that it ran in."""

from collections.abc import Callable
from datetime import timedelta

import polars as pl

from corehours.errors import format_count, log_note
from corehours.model.intervals import END, START
from corehours.model.jobs.lookup import JobFilter, TimeRange

MAX_CLOCK_SKEW = timedelta(minutes=5)  # between the scheduler and the program that it ran

# `start` and `end` enclose both the owner and the job that has the fingerprint. They are null if either is untimed.
OWNER_SCHEMA = pl.Schema(
    {"fingerprint": pl.String(), "entity": pl.Int64(), "job_id": pl.String()}
    | dict.fromkeys(("job_start", "job_end", "start", "end"), pl.Float64())
)
_SERVER_SUFFIX = r"\.[A-Za-z].*"  # Some schedulers append the server's name to a job id, but not in every output.

# Returns the jobs, with their `entity` and offsets, that match a filter.
type JobScanner = Callable[[JobFilter], pl.LazyFrame]


def link_commands_to_jobs(scan_jobs: JobScanner) -> pl.DataFrame:
    """Return a row of OWNER_SCHEMA for each measured command whose batch job is in the trace."""
    commands = (
        scan_jobs(JobFilter(required_column="batch_job"))
        .select(
            "fingerprint",
            "start_time",
            short_id=pl.col("batch_job").str.replace(_SERVER_SUFFIX, ""),
            command_start=START,
            command_end=END,
        )
        .drop_nulls(["fingerprint", "command_start"])
        .collect()
    )
    if commands.is_empty():
        return OWNER_SCHEMA.to_frame()
    time_range = TimeRange.from_bounds(commands["start_time"] - MAX_CLOCK_SKEW, commands["start_time"] + MAX_CLOCK_SKEW)
    is_batch_job = (pl.col("fingerprint").is_null(), pl.col("started").ne_missing(False))
    batch_jobs = scan_jobs(JobFilter(is_batch_job, time_range, set(commands["short_id"]))).select(
        "entity", "job_id", START, END, "state", short_id=pl.col("job_id").str.replace(_SERVER_SUFFIX, "")
    )
    command_start = pl.col("command_start")
    job_end = pl.when(pl.col("state").ne_missing("running")).then(END)
    seconds_outside_job = pl.max_horizontal(START - command_start, command_start - job_end, 0)
    is_timed = pl.all_horizontal(pl.col("start", "end", "command_end").is_not_null())
    links = (
        batch_jobs.join(commands.lazy(), "short_id")
        .filter(seconds_outside_job <= MAX_CLOCK_SKEW.total_seconds())
        .sort(seconds_outside_job, -pl.col("entity"))  # Among equally close attempts, take the last.
        .unique("fingerprint", keep="first")
        .with_columns(
            job_start=START,
            job_end=END,
            start=pl.when(is_timed).then(pl.min_horizontal(START, command_start)),
            end=pl.when(is_timed).then(pl.max_horizontal(END, "command_end")),
        )
        .select(OWNER_SCHEMA.names())
        .collect()
    )
    if not links.is_empty():
        log_note(
            f"batch jobs are counted instead of the {format_count(links.height, 'measured command')} that ran in them"
        )
    return links


def list_owners(scan_jobs: JobScanner, command_links: pl.DataFrame) -> pl.DataFrame:
    """Return a row of OWNER_SCHEMA for each fingerprint, given the result of `link_commands_to_jobs`."""
    jobs = scan_jobs(JobFilter(required_column="fingerprint")).with_columns(job_start=START, job_end=END)
    unlinked_jobs = jobs.select(OWNER_SCHEMA.names()).collect().join(command_links, "fingerprint", "anti")
    return pl.concat([unlinked_jobs, command_links]).sort("entity")
