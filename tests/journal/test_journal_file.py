"""Creating, opening and appending to a journal."""

import shutil

import pytest

import corehours
from corehours.common.atomic_write import STAGING_PREFIX
from corehours.errors import InputError, UsageError
from corehours.journal.journal_file import JOURNAL_FILE_NAME, Journal, create_journal
from corehours.journal.records import TasksReset
from support.samples import CORPUS

RECORDED_RUN = CORPUS / "version-1.run"


@pytest.fixture
def journal_path(tmp_path):
    return shutil.copytree(RECORDED_RUN, tmp_path / "run") / JOURNAL_FILE_NAME


@pytest.mark.parametrize(
    ("old", "new", "message"), [('"version":1', '"version":3', "newer"), ("planned", "?", "line 2")]
)
def test_newer_or_invalid_journal_is_rejected(journal_path, old, new, message):
    journal_path.write_text(journal_path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Journal(journal_path.parent)


@pytest.mark.parametrize("plan_size", [0, 1, 60])
@pytest.mark.parametrize("is_directory", [True, False])
def test_journal_truncated_in_its_plan_is_rejected(journal_path, plan_size, is_directory):
    header_line, plan_line, *_ = journal_path.read_text().splitlines(keepends=True)
    journal_path.write_text(header_line + plan_line[:plan_size])
    with pytest.raises(InputError, match="line 2: the journal is truncated"):
        corehours.load(journal_path.parent if is_directory else journal_path)


def test_append_replaces_partial_last_line(journal_path):
    complete_text = journal_path.read_text()
    journal_path.write_text(complete_text + '{"event":"finished","results":[{"task":0,"sta')
    journal = Journal(journal_path.parent)
    with journal.acquire_lock():
        journal.append_events(TasksReset([1]))
    assert journal_path.read_text() == complete_text + '{"event":"again","tasks":[1]}\n'
    assert journal.state.unsubmitted_tasks == {1}


def test_creation_overwrites_only_what_a_killed_creation_left(tmp_path):
    state = Journal(RECORDED_RUN).state

    def create_run():
        create_journal(tmp_path, state.header, state.tasks, {"run.sh": "new"})

    (tmp_path / "run.sh").write_text("old")
    with pytest.raises(UsageError, match="not empty"):
        create_run()
    (tmp_path / f"{STAGING_PREFIX}killed").mkdir()
    (tmp_path / "notes").touch()
    with pytest.raises(UsageError, match="not empty"):
        create_run()
    (tmp_path / "notes").unlink()
    create_run()
    assert {path.name for path in tmp_path.iterdir()} == {JOURNAL_FILE_NAME, "run.sh"}
    assert (tmp_path / "run.sh").read_text() == "new"
    assert Journal(tmp_path).state.tasks == state.tasks
    with pytest.raises(UsageError, match="already contains a run"):
        create_run()
