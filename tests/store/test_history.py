"""The log of a store, and undoing its changes."""

import shutil

import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import corehours
from corehours import UsageError
from support.samples import ROOT, select_rows

pytestmark = pytest.mark.filterwarnings("ignore::corehours.CorehoursWarning")


def test_undo_restores_updated_rows_and_can_be_undone(tmp_path, write_file, run_cli):
    store = tmp_path / "store"
    first_log = write_file("JobID|State", "1|PENDING")
    second_log = write_file("JobID|State", "1|COMPLETED", "2|FAILED")
    for log in (first_log, second_log, second_log):
        corehours.import_into(store, log)
    assert select_rows(corehours.read_store_log(store), "version command added updated description") == [
        (2, "import", 1, 1, str(second_log)),
        (1, "import", 1, 0, str(first_log)),
    ]
    assert [row["version"] for row in run_cli("store", "undo", store, "--output=json").rows] == [2]
    assert select_rows(corehours.load(store).jobs(), "job_id state") == [("1", "pending")]
    corehours.undo_store_changes(store)
    assert select_rows(corehours.load(store).jobs(), "job_id state") == [("1", "completed"), ("2", "failed")]
    assert corehours.undo_store_changes(store, version=1)["version"].to_list() == [4, 3, 2, 1]
    assert corehours.load(store).jobs().is_empty()
    assert DeltaTable(store / "jobs").file_uris() == []
    with pytest.raises(UsageError, match="between 1 and 5, found 6"):
        corehours.undo_store_changes(store, version=6)


def test_first_import_into_a_released_store_can_be_undone(tmp_path, write_file):
    store = shutil.copytree(ROOT / "tests/compatibility/release-0.1/store", tmp_path / "store")
    expected = corehours.load(store, all_columns=True).jobs(all_columns=True)
    with pytest.raises(UsageError, match="no change to undo"):
        corehours.undo_store_changes(store)
    corehours.import_into(store, write_file("JobID|State|NewField", "900|COMPLETED|x"))
    corehours.undo_store_changes(store)
    assert_frame_equal(corehours.load(store, all_columns=True).jobs(all_columns=True), expected)
