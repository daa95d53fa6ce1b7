"""After a full disk, `resume` completes every case, and repeats none that had a result."""

import pytest

from corehours import bench
from support.clocks import install_fake_clock
from support.definitions import NUMBER_METRIC, write_definition, write_platform
from support.fake_scheduler import install_fake_scheduler
from support.samples import select_rows


@pytest.mark.parametrize("scheduler", ["local", "pbs"])
def test_case_whose_record_cannot_be_written_runs_once_on_resume(tmp_path, monkeypatch, scheduler):
    install_fake_clock(monkeypatch)
    install_fake_scheduler(tmp_path, monkeypatch)
    (tmp_path / "full").touch()
    # As on a full disk, a file can be created, but not written.
    platform = write_platform(tmp_path, setup=f"[ ! -e {tmp_path}/full ] || {{ trap '' XFSZ; ulimit -f 0; }}")
    definition = write_definition(tmp_path, 'mkdir "$SOURCE_DIR/executed"; echo n=5', metrics=NUMBER_METRIC)
    run = bench.start(definition, scheduler=scheduler, platform=platform)
    assert run.wait()["state"].to_list() == ["failed"]
    (tmp_path / "full").unlink()
    assert select_rows(run.resume(), "state n") == [("completed", 5)]


def test_truncated_output_is_no_result(tmp_path):
    (tmp_path / "full").touch()
    script = """if rm "$SOURCE_DIR/full"; then
        ln -s /dev/full ../../submissions/submission-1/"$(uname -n)".probe; printf n=1
    else echo n=128; fi"""
    run = bench.start(write_definition(tmp_path, script, metrics=NUMBER_METRIC), scheduler="local")
    assert select_rows(run.wait(), "n reason") == [(None, "the disk was full, so its output may be incomplete")]
    assert select_rows(run.resume(), "state n") == [("completed", 128)]


def test_resume_reruns_a_job_that_left_no_record_at_all(tmp_path, monkeypatch):
    install_fake_clock(monkeypatch)
    fake_scheduler = install_fake_scheduler(tmp_path, monkeypatch)
    fake_scheduler.configure(hold_reason="Not Running: Insufficient amount of resource")
    run = bench.start(write_definition(tmp_path, "true"), scheduler="pbs")
    run.engine.advance()
    for path in fake_scheduler.directory.glob("*.job"):
        path.unlink()
    fake_scheduler.configure(hold_reason=None)
    assert bench.find(run.directory).resume()["state"].to_list() == ["completed"]
