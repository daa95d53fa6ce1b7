"""Stores with many sessions or measurements."""

import polars as pl
import pytest

from corehours import CorehoursWarning, import_into, load
from corehours.store import snapshots, tracks
from support.nested_sources import write_measurement
from support.sessions import SessionBuilder

JOB_LINES = ("JobID|User|State|Start|End|AllocCPUS", "7|ada|COMPLETED|2024-01-01T00:00:00|2024-01-01T01:00:00|4")


@pytest.fixture
def store(tmp_path, write_file):
    """A store with one job, and three sessions that ran before it and have a task of 10, 11 and 12 seconds."""
    for index in range(3):
        session = SessionBuilder(tmp_path / "sessions" / f"run{index}").add_pilot(times=(index, 5, 10, 90, 100))
        session.add_task("task.0", 20, 30 + index).write_files()
    import_into(tmp_path / "store", tmp_path / "sessions", write_file(*JOB_LINES), timezone="UTC")
    return tmp_path / "store"


def test_usage_opens_no_file_of_a_session(store):
    for table in ("entities", "events", "placements"):
        for path in (store / table).glob("*.parquet"):
            path.write_bytes(bytes(path.stat().st_size))
    assert load(store).usage()["core_hours"].to_list() == [4]


def test_unlinked_pilots_cause_one_warning(store):
    with pytest.warns(CorehoursWarning, match="these 3 pilots are counted separately") as caught:
        durations = load(store).durations("exec_start", "exec_stop")
    assert len(caught) == 1
    assert durations.select(pl.col("source").str.tail(4), "duration").rows() == [
        ("run0", 10),
        ("run1", 11),
        ("run2", 12),
    ]


def test_merged_track_file_keeps_the_most_complete_copies(tmp_path, monkeypatch):
    monkeypatch.setattr(tracks, "_MERGE_FACTOR", 2)
    monkeypatch.setattr(tracks, "_FIRST_UNMERGED_TIER", 20)
    store = tmp_path / "store"
    with pytest.warns(CorehoursWarning, match="no exit status"):
        import_into(store, write_measurement(tmp_path / "first", frame_count=1))
    import_into(store, write_measurement(tmp_path / "second"))
    assert len(snapshots.open_snapshot(store).get_files("tracks")) == 1
    import_into(store, write_measurement(tmp_path / "first"), tmp_path / "second")
    totals = load(store).series("cpu_time", by="job").sort("job_id")
    assert totals.select("job_id", "value").rows() == [("first", 3), ("second", 3)]
