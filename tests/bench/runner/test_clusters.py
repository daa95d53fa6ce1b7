"""A run stays on its cluster, and reading it as a source does not write."""

import pytest

import corehours
from corehours import bench
from corehours.journal.journal_file import JOURNAL_FILE_NAME
from support.clocks import install_fake_clock
from support.definitions import NUMBER_METRIC, write_definition, write_platform
from support.fake_scheduler import install_fake_scheduler


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_another_cluster_neither_fails_nor_resubmits_queued_jobs(tmp_path, monkeypatch):
    install_fake_clock(monkeypatch)
    install_fake_scheduler(tmp_path, monkeypatch).configure(hold_reason="Not Running: Insufficient amount of resource")
    platform = write_platform(tmp_path, accounting_delay="1s")
    run = bench.start(write_definition(tmp_path, "true"), scheduler="pbs", platform=platform)
    run.engine.advance()
    journal = (run.directory / JOURNAL_FILE_NAME).read_text()
    (tmp_path / "other").mkdir()
    other_cluster = install_fake_scheduler(tmp_path / "other", monkeypatch)
    other_cluster.configure(cluster_name="other")
    with pytest.warns(corehours.CorehoursWarning, match="on the cluster head, but pbs here addresses other"):
        assert bench.find(run.directory).status()["state"].to_list() == ["pending"]
    with pytest.raises(corehours.SchedulerError, match="run this command on head"):
        bench.find(run.directory).resume()
    assert (run.directory / JOURNAL_FILE_NAME).read_text() == journal
    assert other_cluster.submission_count == 0


def test_loading_a_run_sees_ended_jobs_without_writing(tmp_path):
    run = bench.start(write_definition(tmp_path, "echo n=5", metrics=NUMBER_METRIC), scheduler="local")
    run.engine.advance()
    run.engine.get_backend("local").wait_for_change(list(run.engine.state.submissions.values()), timeout=30)
    files = read_files(run.directory)
    assert corehours.load(run.directory).jobs()["state"].to_list() == ["completed"]
    assert read_files(run.directory) == files
