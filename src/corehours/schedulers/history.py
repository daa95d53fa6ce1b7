"""Find the time from which the response of a scheduler that drops old jobs is complete."""

from datetime import datetime, timedelta

import polars as pl

from corehours.schedulers.query import Query


def find_history_start(jobs: pl.LazyFrame, query: Query, is_up_to_now: bool) -> datetime:
    """Return the earliest end of `jobs`. Jobs are dropped in the order of their ends, so no later one is missing."""
    # The jobs that are running now are known even without any history.
    latest_start = query.until - timedelta(seconds=1 if is_up_to_now else 0)
    earliest_end: datetime | None = jobs.select(pl.min("end_time")).collect().item()
    return min(earliest_end or latest_start, latest_start)
