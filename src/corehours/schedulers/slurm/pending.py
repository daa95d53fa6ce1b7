"""Query squeue for why jobs are pending. sacct's Reason is that of the submission until the job starts."""

from datetime import UTC, datetime

import polars as pl

from corehours.errors import SchedulerError, warn
from corehours.model.schema import TIMESTAMP
from corehours.schedulers.query import Query
from corehours.schedulers.slurm import client

_SCHEMA = pl.Schema({"job_id": pl.String(), "start_time": TIMESTAMP, "pending_reason": pl.String()})


def fetch_pending_jobs(query: Query) -> pl.DataFrame:
    """Return a row for each pending job or array task. A reason that is a dependency is followed by its terms."""
    job_numbers = sorted({job_id.replace("+", "_").partition("_")[0] for job_id in query.jobs})
    job_options = [f"--jobs={','.join(job_numbers)}"] if job_numbers else []
    options = ["--all", "--array", "--noheader", "--states=PENDING", "--format=%i|%S|%E|%r"]
    try:
        lines = client.read_rows(["squeue", *client.build_cluster_options(query.cluster), *job_options, *options], 4)
    except SchedulerError as error:
        warn(f"the current pending reason is unknown: {error}")
        lines = []
    rows = [
        (
            job_id,
            datetime.fromtimestamp(int(start), UTC) if start.isdecimal() else None,
            f"{reason} {dependency}" if reason.startswith("Dependency") and dependency != "(null)" else reason,
        )
        for job_id, start, dependency, reason in lines
    ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")
