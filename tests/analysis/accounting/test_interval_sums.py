"""Utilization reads only the jobs of the selected time, and still knows what the other jobs show."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import corehours
from corehours import CorehoursWarning
from corehours.model.tables import Tables

FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
SITE = "clusters: {a: {node_groups: [{nodes: n1, cores: 4, queues: [p]}]}}"


def build_jobs():
    """Return a job for each of 20 days. It waits from 01:00, and runs on 2 cores of n1 from 02:00 to 08:00."""
    days = pl.Series([FIRST_DAY + timedelta(days=index) for index in range(20)])
    hours = {"submit_time": 1, "eligible_time": 1, "start_time": 2, "end_time": 8}
    return pl.DataFrame({name: days + timedelta(hours=hour) for name, hour in hours.items()}).with_columns(
        job_id=pl.int_range(pl.len()).cast(pl.String),
        **{
            name: pl.lit(value) for name, value in {"cluster": "a", "queue": "p", "node_list": "n1", "cores": 2}.items()
        },
    )


@pytest.fixture
def site_path(tmp_path):
    (tmp_path / "site.yaml").write_text(SITE)
    return tmp_path / "site.yaml"


@pytest.mark.parametrize(
    ("filters", "options", "expected_row", "expected_chunks"),
    [
        ({"since": "2026-01-11", "until": "2026-01-13"}, {"summary": True}, (2 * 12 * 3600, 2 * 4 * 3600), {5}),
        # The export ends at the last submission.
        ({"since": "2026-01-19"}, {"summary": True}, (12 * 3600, 4 * 3600), {9}),
        ({}, {"at": "2026-01-05T01:30"}, (0, 4), {2}),
    ],
)
def test_only_the_selected_time_is_read(filters, options, expected_row, expected_chunks, site_path, monkeypatch):
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "16")
    scanned_chunks, select_jobs = set(), Tables.select_jobs

    def record_chunks(tables, job_filter, chunks=None):
        scanned_chunks.update(tables.job_source.find_chunks(job_filter) if chunks is None else chunks)
        return select_jobs(tables, job_filter, chunks)

    trace = corehours.load(build_jobs(), site=site_path, timezone="UTC").filter(**filters)
    monkeypatch.setattr(Tables, "select_jobs", record_chunks)
    assert trace.utilization(**options).select("busy", "idle_while_waiting").row(0) == expected_row
    assert scanned_chunks == expected_chunks


def test_site_applies_to_a_day_on_which_only_other_nodes_were_used(site_path):
    jobs = build_jobs().with_columns(node_list=pl.when(job_id="3").then(pl.lit("x1")).otherwise("node_list"))
    trace = corehours.load(jobs, site=site_path, timezone="UTC").filter(since="2026-01-04", until="2026-01-05")
    with pytest.warns(CorehoursWarning, match="1 node that the site file's capacity lacks, such as 'x1'"):
        assert trace.utilization(summary=True)["provided"].item() == 4 * 86_400


def test_time_without_jobs_is_unused_only_if_the_source_records_the_amount():
    def compute_busy_gpus(jobs):
        return corehours.load(jobs, timezone="UTC").utilization(resource="gpu", at="2026-01-05T12:00")["busy"].item()

    assert compute_busy_gpus(build_jobs().with_columns(gpus=1)) == 0
    with pytest.warns(CorehoursWarning, match="no job has a GPU count"):
        assert compute_busy_gpus(build_jobs()) is None


def test_large_sums_are_merged_in_batches(monkeypatch):
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "8")
    monkeypatch.setattr("corehours.analysis.accounting.interval_sums._MERGE_ROWS", 2)
    jobs = build_jobs().head(15)
    trace = corehours.load(jobs, timezone="UTC").filter(since="2026-01-01", until="2026-01-16")
    assert trace.utilization(every="5d", by="queue").drop_nulls("queue")["amount"].to_list() == [0.5] * 3
