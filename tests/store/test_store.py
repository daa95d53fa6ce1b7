"""Importing into a store, and reading it back."""

import json
import os
from itertools import permutations

import duckdb
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import corehours
from corehours import InputError
from support.samples import CORPUS, LAB, ROOT, format_timestamp, select_rows
from support.scheduler_logs import (
    format_pbs_end_record,
    format_pbs_record,
    format_pbs_start_message,
    format_sge_record,
    generate_accounting_log,
)

HEADER = "JobID|State|Submit|Start|End|ElapsedRaw|NCPUS"
SUBMIT, START, CANCEL, END = map(format_timestamp, (0, 9, 30, 69))
SLURM_STAGES = (
    [HEADER, f"5_[1-2]|PENDING|{SUBMIT}|Unknown|Unknown|0|4"],
    [HEADER, f"5_1|RUNNING|{SUBMIT}|{START}|Unknown|20|4", f"5_[2]|PENDING|{SUBMIT}|Unknown|Unknown|0|4"],
    [HEADER, f"5_1|COMPLETED|{SUBMIT}|{START}|{END}|60|4", f"5_2|CANCELLED|{SUBMIT}|None|{CANCEL}|0|4"],
)
PBS_STAGES = (
    [format_pbs_record(0, "Q", "queue=q")],
    [format_pbs_record(100, "S", format_pbs_start_message())],
    [format_pbs_end_record()],
)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def import_sources(store):
    """Import into the store, and return the counts of added, updated and unchanged jobs."""
    return lambda *sources, **options: corehours.import_into(store, *sources, timezone="UTC", **options).row(0)[1:]


def load_jobs(*sources, **options):
    jobs = corehours.load(*sources, timezone="UTC", **options).jobs(all_columns=True).drop("source")
    return jobs.sort("scheduler", "job_id", "submit_time", "start_time")


@pytest.mark.parametrize(
    "source", [LAB / "sacct-duplicates.txt", LAB / "sacct.json", CORPUS / "sge-lab" / "accounting"]
)
def test_store_equals_its_source_and_import_is_idempotent(source, store, import_sources):
    expected = load_jobs(source, all_columns=True)
    assert import_sources(source, keep_commands=True) == (expected.height, 0, 0)
    assert_frame_equal(load_jobs(store, all_columns=True), expected, check_column_order=False)
    paths = sorted(store.rglob("*"))
    assert import_sources(source) == (0, 0, expected.height)
    assert sorted(store.rglob("*")) == paths


@pytest.mark.slow
@pytest.mark.parametrize("stage_order", list(permutations(range(3))))
def test_job_imported_at_each_stage_is_one_row(stage_order, store, import_sources, write_file):
    for stage in stage_order:
        import_sources(write_file(*SLURM_STAGES[stage]), write_file(*PBS_STAGES[stage]))
    assert select_rows(load_jobs(store), "job_id state duration") == [
        ("7.srv", "completed", 60),
        ("5_1", "completed", 60),
        ("5_2", "cancelled", None),
    ]


def test_updates_are_counted_and_a_less_complete_record_changes_nothing(store, import_sources, write_file):
    assert [import_sources(write_file(*stage)) for stage in SLURM_STAGES] == [(2, 0, 0), (0, 2, 0), (0, 2, 0)]
    expected = load_jobs(store)
    assert import_sources(write_file("JobID|State", "5_1|COMPLETED")) == (0, 0, 1)
    assert_frame_equal(load_jobs(store), expected)


def test_equal_jobs_of_two_clusters_are_not_merged(store, import_sources, write_file):
    counts = [import_sources(write_file(format_sge_record()), cluster=name) for name in ("a", "b", "a")]
    assert counts == [(1, 0, 0), (1, 0, 0), (0, 0, 1)]
    assert sorted(load_jobs(store)["cluster"]) == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("log_format", ["slurm", "sge", "pbs"])
def test_overlapping_imports_across_many_batches_and_files(log_format, store, import_sources, tmp_path, monkeypatch):
    for constant in (
        "ingest.importer.BATCH_SIZE",
        "store.clustering.ROWS_PER_FILE",
        "model.chunks.matching.ROWS_PER_MERGE",
    ):
        monkeypatch.setattr(f"corehours.{constant}", 100)
    monkeypatch.setattr("corehours.readers.blocks.BLOCK_BYTES", 1)
    for job_count in (300, 200, 600, 601):
        generate_accounting_log(tmp_path / "log", log_format, job_count)
        import_sources(tmp_path / "log")
    assert_frame_equal(load_jobs(store), load_jobs(tmp_path / "log"))
    assert 6 <= len(DeltaTable(store / "jobs").file_uris()) <= 9


def test_newer_format_version_is_rejected(store, import_sources, write_file):
    import_sources(write_file(format_sge_record()))
    (store / "corehours-store.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        import_sources(write_file(format_sge_record()))
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        load_jobs(store)


def test_existing_directory_becomes_a_store_only_if_it_is_empty(store, import_sources, write_file, tmp_path):
    with pytest.raises(InputError, match="not a store, and not empty"):
        corehours.import_into(tmp_path, write_file(format_sge_record()))
    store.mkdir()
    assert import_sources(write_file(format_sge_record())) == (1, 0, 0)


def test_permissions_follow_the_umask(store, import_sources, write_file):
    previous_umask = os.umask(0o027)
    try:
        import_sources(write_file(format_sge_record()))
    finally:
        os.umask(previous_umask)
    assert {path.stat().st_mode & 0o777 for path in (store, *store.rglob("*"))} == {0o750, 0o640}


def test_duckdb_computes_the_same_totals(store, import_sources):
    import_sources(LAB / "sacct-wide.txt")
    query = "SELECT count(*), sum(cores * duration) FROM {}"
    with duckdb.connect() as database:
        rows = database.execute(query.format("read_parquet(?)"), [DeltaTable(store / "jobs").file_uris()]).fetchall()
    assert rows == corehours.load(store).sql(query.format("jobs")).rows()


@pytest.mark.filterwarnings("ignore:.*matches none of the jobs")
def test_qos_of_a_format_1_store_comes_from_the_raw_field():
    trace = corehours.load(ROOT / "tests/compatibility/release-0.1/store")
    assert [trace.filter(where=f"qos = '{qos}'").jobs().height for qos in ("normal", "high", "low")] == [22, 1, 1]
