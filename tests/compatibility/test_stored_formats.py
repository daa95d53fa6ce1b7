"""What release 0.1 stored opens without loss. `write_fixtures.py` wrote the fixtures with that release."""

import json
import shutil
import subprocess
from pathlib import Path

import msgspec
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours import bench
from corehours.journal.records import Event, Header
from support.samples import select_rows

FIXTURES = Path(__file__).with_name("release-0.1")
ORIGINAL_DIRECTORY = "/tmp/corehours-fixtures"


def assert_expected_tables(source_name):
    """Compare every table of `source_name`, in the working directory, with what release 0.1 read from it."""
    trace = corehours.load(source_name, timezone="UTC", all_columns=True)
    uids = trace.table("entities").select("entity", "uid")
    expected_paths = sorted((FIXTURES / "expected" / source_name).iterdir())
    assert expected_paths
    for path in expected_paths:
        expected = pl.read_parquet(path)
        table = trace.jobs(all_columns=True) if path.stem == "jobs" else trace.table(path.stem)
        if "entity" in table:
            table = table.drop("uid", strict=False).join(uids, "entity", "left")
        table = table.select(expected.columns)
        scalar_columns = [column.name for column in expected if not column.dtype.is_nested()]
        assert_frame_equal(table.sort(scalar_columns), expected.sort(scalar_columns))


@pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")
@pytest.mark.parametrize("source_name", ["store", "measurement", "published", "finished-run"])
def test_every_stored_value_is_read(source_name, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    assert_expected_tables(source_name)


@pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")
def test_import_into_a_released_store_recognises_its_rows(tmp_path, monkeypatch):
    for name in ("store", "measurement", "finished-run"):
        shutil.copytree(FIXTURES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    counts = corehours.import_into("store", "measurement", "finished-run", timezone="UTC")
    assert counts.rows() == [("jobs", 0, 0, 4)]
    assert_expected_tables("store")


def test_every_journal_key_and_tag_survives_decoding():
    header_line, *event_lines = (FIXTURES / "every-journal-record.jsonl").read_bytes().splitlines()
    for line, record_type in [(header_line, Header), *((line, Event) for line in event_lines)]:
        record = msgspec.json.decode(line, type=record_type)
        assert json.loads(msgspec.json.encode(record)) == json.loads(line)


@pytest.mark.parametrize(
    ("run_name", "metric", "expected_values"),
    [("native-run", "square", [104, 109, 116]), ("jube-run", "cube", [8, 27, 64])],
)
def test_an_interrupted_run_resumes(run_name, metric, expected_values, tmp_path):
    run_directory = shutil.copytree(FIXTURES / "interrupted" / run_name, tmp_path / run_name)
    for path in filter(Path.is_file, run_directory.rglob("*")):
        path.write_text(path.read_text().replace(ORIGINAL_DIRECTORY, str(tmp_path)))
    (tmp_path / "proceed").touch()
    results = bench.find(run_directory).resume()
    assert select_rows(results, f"state {metric}") == [("completed", value) for value in expected_values]
    # The first case had finished, so it still has the job and the environment of its only attempt.
    assert results["loaded_modules"].to_list() == ["gcc/14:mpi/5", None, None]


def test_a_published_revision_is_a_reference_for_comparison(tmp_path):
    shutil.copytree(FIXTURES / "published", tmp_path / "results")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "results"], [*identity, "commit", "--message=Add results"]):
        subprocess.run(["git", "-C", tmp_path, *arguments], check=True, capture_output=True)
    with pytest.warns(corehours.CorehoursWarning, match="itself"):
        comparison = bench.compare("HEAD", FIXTURES / "finished-run", repository=tmp_path, noise=0.001)
    assert select_rows(comparison, "n before after")[:2] == [(2, 104, 104), (3, 109, 109)]
