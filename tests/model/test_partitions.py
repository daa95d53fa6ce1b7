"""Results are the same for any partitioning, and a selection reads only the chunks that it needs."""

import gc
import weakref
from dataclasses import replace
from datetime import timedelta
from random import Random

import polars as pl
import pytest

import corehours
from corehours.model.anonymization import anonymize_selection
from corehours.model.chunks.source import JobSource
from corehours.model.partitions import fold_frames, map_partitions
from corehours.model.selection import Selection
from support.partitioned_sources import (
    ANALYSES,
    FILTERS,
    START,
    assert_same_outcome,
    generate_jobs,
    run_analysis,
    write_site,
)

PARTITION_ROWS = "COREHOURS_PARTITION_ROWS"


@pytest.mark.slow
@pytest.mark.parametrize("analysis", ANALYSES)
def test_result_does_not_depend_on_partitioning(analysis, tmp_path, monkeypatch, caplog):
    random, site = Random(analysis), write_site(tmp_path)
    for name in ("all", *random.sample(sorted(FILTERS.keys() - {"all"}), 2)):
        jobs = generate_jobs(random.randrange(1000))
        if random.random() < 0.3:
            jobs = jobs.sample(fraction=1, shuffle=True, seed=1)
        monkeypatch.delenv(PARTITION_ROWS, raising=False)
        expected = run_analysis(analysis, jobs, FILTERS[name], caplog, site=site)
        monkeypatch.setenv(PARTITION_ROWS, str(random.randint(30, 110)))
        assert_same_outcome(run_analysis(analysis, jobs, FILTERS[name], caplog, site=site), expected)


def list_job_ids(partition):
    return partition.jobs.select("job_id").collect().to_series().to_list()


@pytest.mark.parametrize(
    ("filters", "expected_chunks"),
    [
        ({}, range(20)),
        ({"job": "1043"}, [5]),
        ({"user": "u0"}, [*range(7), 18, 19]),
        ({"where": "cluster = 'north'"}, []),
        ({"since": "2026-02-01", "until": "2026-02-02"}, [7, 8]),
    ],
)
def test_selection_scans_only_its_chunks(filters, expected_chunks, monkeypatch):
    monkeypatch.setenv(PARTITION_ROWS, "64")
    start_time = pl.col("submit_time")
    jobs = generate_jobs(1).with_columns(
        job_id=(1000 + pl.int_range(pl.len())).cast(pl.String), array_id=None, state=pl.lit("completed"), started=True,
        eligible_time=start_time, start_time=start_time, end_time=start_time + pl.duration(hours=6), duration=21_600,
    )  # fmt: skip
    tables = corehours.load(jobs, timezone="UTC")._selection.tables
    source, scanned_chunks = tables.job_source, set()

    def scan_range(chunks, first_row):
        scanned_chunks.update(chunks)
        return source.scan_range(chunks, first_row)

    tables = replace(tables, recorded={"jobs": JobSource(source.row_counts, scan_range)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JobSource, "get_statistics", lambda _, *names, get=JobSource.get_statistics: get(source, *names))
        selection = corehours.Trace(Selection(tables)).filter(**filters)._selection
        scanned_chunks.clear()
        list(map_partitions(selection, list_job_ids))
    assert sorted(scanned_chunks) == list(expected_chunks)


def test_fold_frames_holds_a_bounded_number_of_rows(monkeypatch):
    monkeypatch.setenv(PARTITION_ROWS, "10")
    input_heights = []

    def sum_by_key(rows):
        input_heights.append(rows.height)
        return rows.group_by("key").sum().sort("key")

    frames = (pl.DataFrame({"key": [0, 1], "value": [index, 1]}) for index in range(100))
    assert fold_frames(frames, sum_by_key).rows() == [(0, 4950), (1, 100)]
    assert max(input_heights) == 12


def test_invalid_partition_size_is_an_error(monkeypatch):
    monkeypatch.setenv(PARTITION_ROWS, "0")
    with pytest.raises(corehours.UsageError, match="COREHOURS_PARTITION_ROWS must be a number of jobs above 0"):
        corehours.load(generate_jobs(1, 3)).usage()


def test_a_partition_is_freed_without_the_garbage_collector(tmp_path, monkeypatch):
    """The command line disables the collector, which cannot see references from within Polars either."""
    monkeypatch.setenv(PARTITION_ROWS, "64")
    references = []

    def compute_energy(partition):
        partition.jobs.select("energy_kwh").collect()
        references.extend(map(weakref.ref, (partition.tables, partition.tables.energy)))

    selection = corehours.load(generate_jobs(1, job_count=70))._selection
    gc.disable()
    try:
        list(map_partitions(selection, compute_energy))
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


@pytest.mark.slow
def test_anonymized_partitions_have_the_same_totals_and_no_names(monkeypatch):
    monkeypatch.setenv(PARTITION_ROWS, "40")
    trace = corehours.load(generate_jobs(3).drop("consumed_energy"), timezone="UTC").filter(
        user="u1,u2", since="2026-02-01", until="2026-02-09"
    )
    anonymized = anonymize_selection(trace._selection)
    assert corehours.Trace(anonymized).usage().drop("user").equals(trace.usage().drop("user"))
    values = anonymized.tables.jobs.select("user", "account", "name").unpivot().collect()["value"].drop_nulls()
    assert values.str.contains("^(user|account|job)[0-9]+$").all()


def test_unselected_job_shares_a_node_in_a_chunk_with_two_clusters():
    times = {"start_time": pl.lit(START), "end_time": pl.lit(START + timedelta(hours=1))}
    jobs = pl.DataFrame({"job_id": ["1", "2", "3"], "cluster": ["a", "a", "b"], "user": ["ada", "bob", "ada"]})
    jobs = jobs.with_columns(**times, cores=1, node_list=pl.lit("cn1"), consumed_energy=3.6e6)
    assert corehours.load(jobs).filter(user="ada").jobs()["energy_kwh"].to_list() == [None, 1]
