"""Walking a directory tree."""

import threading
from itertools import count
from types import SimpleNamespace

from corehours.readers.io import directories
from corehours.readers.io.scopes import Scope


def test_slow_file_system_is_read_concurrently_and_in_order(tmp_path, monkeypatch):
    names = [f"{index:03}/a.prof" for index in range(100)]
    for name in names:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(name)
    # By this clock, each batch waits for one second and uses no CPU time.
    monkeypatch.setattr(directories, "time", SimpleNamespace(perf_counter=count().__next__, thread_time=lambda: 0))
    list_entries = directories._list_entries
    barrier = threading.Barrier(2, timeout=30)
    concurrent_directories = []

    def list_entries_concurrently(directory):
        # These are in different batches. The barrier times out unless both are being listed at the same time.
        if directory.endswith(("/020", "/040")):
            barrier.wait()
            concurrent_directories.append(directory)
        return list_entries(directory)

    monkeypatch.setattr(directories, "_list_entries", list_entries_concurrently)
    assert [file.content.decode() for file in directories.walk_directory(str(tmp_path), Scope(), 100)] == names
    assert len(concurrent_directories) == 2
