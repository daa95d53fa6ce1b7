"""A damaged store is an error, never a smaller total, and no command then removes data."""

import os
import shutil
import time
from itertools import product

import pytest
from deltalake import DeltaTable

import corehours
from corehours import InputError
from corehours.store import snapshots
from support.samples import ROOT

RELEASED_STORE = ROOT / "tests" / "compatibility" / "release-0.1" / "store"
TABLES = ("jobs", "events", "entities", "placements", "frames", "operations", "results")
DAMAGES = {
    "delete": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "halve": lambda path: os.truncate(path, path.stat().st_size // 2),
}

pytestmark = pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")


@pytest.fixture(params=[1, 2], ids=["format1", "format2"])
def store(request, tmp_path, new_log):
    """A store with every table. Its files are newer than its log, as in any copy."""
    store = shutil.copytree(RELEASED_STORE, tmp_path / "store")
    if request.param == 2:
        corehours.import_into(store, new_log(900))
    for path in store.rglob("*.parquet"):
        os.utime(path, (max(time.time(), 1.8e9),) * 2)
    return store


@pytest.fixture
def new_log(write_file):
    return lambda job_id: write_file("JobID|State", f"{job_id}|COMPLETED")


def count_rows(store):
    trace = corehours.load(store, timezone="UTC")
    return {table: trace.table(table).height for table in TABLES}


def read_files(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_damage_to_any_one_file_is_an_error_or_harmless(store, new_log):
    expected_state, log, files = snapshots.open_snapshot(store).state, new_log(901), read_files(store)
    error_count = 0
    for (path, content), damage in product(files.items(), DAMAGES.values()):
        status = path.stat()
        damage(path)
        try:
            assert snapshots.open_snapshot(store).state == expected_state, path
        except InputError:
            error_count += 1
            with pytest.raises(InputError, match="the store is damaged"):
                corehours.import_into(store, log)
        path.write_bytes(content)
        os.utime(path, (status.st_atime, status.st_mtime))
    assert error_count > 100
    assert read_files(store) == files


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("corehours-store.json", "delete"),
        ("_commits/*", "halve"),
        ("jobs/_delta_log/*", "empty"),
        ("sessions/_delta_log/*", "delete"),
        ("tracks/_delta_log/*", "halve"),
        ("events/*.parquet", "halve"),
    ],
)
def test_repair_keeps_every_data_file(pattern, damage, store):
    expected_counts, data_paths = count_rows(store), set(store.rglob("*.parquet"))
    DAMAGES[damage](max(store.glob(pattern), default=store / "corehours-store.json"))
    loses_rows = pattern.endswith(".parquet")
    assert set(corehours.check_store(store)["rows_lost"]) == {loses_rows}
    corehours.repair_store(store, accept_loss=loses_rows)
    assert corehours.check_store(store).is_empty()
    assert (count_rows(store) != expected_counts) == loses_rows
    assert data_paths <= set(store.rglob("*.parquet"))


@pytest.mark.slow
def test_all_logs_are_rebuilt_from_the_data_files(store, new_log, run_cli):
    expected_counts, job_count = count_rows(store), DeltaTable(store / "jobs").count()
    for path in store.glob("*/**/*.json"):
        path.unlink()
    files = read_files(store)
    result = run_cli("import", new_log(901), "--store", store)
    assert result.exit_status == 2
    assert "corehours store repair" in result.stderr
    assert read_files(store) == files
    assert run_cli("store", "check", store).exit_status == 1
    assert run_cli("store", "repair", store).exit_status == 0
    assert count_rows(store) == expected_counts
    assert DeltaTable(store / "jobs").count() == job_count
    assert run_cli("store", "check", store).exit_status == 0


@pytest.mark.parametrize("kept_line_count", [0, 1, 2])
def test_newest_delta_commit_truncated_at_a_line_is_an_error(kept_line_count, store):
    path = max(store.glob("jobs/_delta_log/*.json"))
    path.write_text("\n".join(path.read_text().split("\n")[:kept_line_count]))
    with pytest.raises(InputError, match=r"the store is damaged: .*_delta_log"):
        corehours.load(store)


@pytest.mark.slow
def test_other_directories_in_a_store_are_ignored(store):
    expected_count = corehours.load(store).table("jobs").height
    shutil.copytree(store / "jobs", store / "exports", ignore=shutil.ignore_patterns("_delta_log"))
    assert corehours.load(store).table("jobs").height == expected_count


@pytest.mark.slow
def test_rebuild_accepts_files_that_an_import_would_reject_together(tmp_path, write_file):
    store = tmp_path / "store"
    for timezone in ("Asia/Tokyo", "UTC"):
        log = write_file("JobID|State|Submit|Start|End", "1|COMPLETED" + "|2024-01-01T12:00:00" * 3)
        corehours.import_into(store, log, timezone=timezone)
        corehours.undo_store_changes(store)
    for path in store.glob("*/**/*.json"):
        path.unlink()
    corehours.repair_store(store)
    assert corehours.load(store).jobs()["job_id"].to_list() == ["1", "1"]


def test_loss_of_a_data_file_must_be_accepted(tmp_path, new_log):
    store = tmp_path / "store"
    corehours.import_into(store, new_log(1))
    [path] = store.glob("jobs/*.parquet")
    os.truncate(path, 100)
    with pytest.raises(InputError, match=f"{path.name} has 100 bytes"):
        corehours.load(store)
    with pytest.raises(InputError, match="cannot be recovered"):
        corehours.repair_store(store)
    assert corehours.repair_store(store, accept_loss=True)["file"].to_list() == [f"jobs/{path.name}"]
    assert corehours.import_into(store, new_log(1)).row(0) == ("jobs", 1, 0, 0)
    assert path.exists()
