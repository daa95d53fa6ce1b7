"""The time that a source has jobs for, from the statistics of its chunks."""

from datetime import UTC, datetime, timedelta
from random import Random

import polars as pl
import pytest

import corehours
from corehours.model.job_extent import JobExtent

ORIGIN = datetime(2026, 1, 1, tzinfo=UTC)


def load_tables(rows):
    """Each row has the submit, start and end time in seconds. A job without an end is running."""
    times = [[None if time is None else ORIGIN + timedelta(seconds=time) for time in row] for row in rows]
    jobs = pl.DataFrame(times, ["submit_time", "start_time", "end_time"], orient="row").with_columns(
        job_id=pl.int_range(pl.len()).cast(pl.String),
        state=pl.when(pl.col("end_time").is_null()).then(pl.lit("running")).otherwise(pl.lit("completed")),
    )
    return corehours.load(jobs, timezone="UTC")._selection.tables


@pytest.mark.parametrize(("inner_count", "is_evident"), [(4, False), (5, True)])
def test_export_interval_needs_more_than_half_of_the_starts(inner_count, is_evident, monkeypatch):
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "16")
    outer_jobs = [(0, 0, 10), (0, 9, 50), (40, 40, 50), (30, 45, 50)]
    rows = [*outer_jobs, *((10 + index, 10 + index, 60) for index in range(inner_count))]
    Random(1).shuffle(rows)
    assert JobExtent(load_tables(rows)).infer_export_interval() == ((10, 40) if is_evident else None)


def test_running_job_ends_at_the_snapshot():
    tables = load_tables([(0, 0, 10), (0, 5, None), (30, 30, None)])
    assert JobExtent(tables).find_run_bounds() == (0, 30)
