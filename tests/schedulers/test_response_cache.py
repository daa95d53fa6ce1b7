import os
import stat
from itertools import count

import pytest

from corehours import bench
from corehours.schedulers.response_cache import fetch_cached
from support.clocks import FakeClock
from support.definitions import write_definition
from support.fake_scheduler import install_fake_scheduler
from support.samples import select_rows


@pytest.fixture
def cache_directory(home):
    return home / "cache/corehours/answers"


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def fetch_number(clock):
    """Return a cached function whose uncached results are 1, 2, 3 and so on."""
    numbers = count(1)
    return lambda key: fetch_cached(key, int, lambda: next(numbers), newer_than=clock.now() - 60, clock=clock)


def test_response_is_reused_until_it_is_too_old(fetch_number, clock):
    assert [fetch_number(key) for key in "aba"] == [1, 2, 1]
    clock.advance(61)
    assert fetch_number("a") == 3


def test_directory_open_to_other_users_is_bypassed(fetch_number, cache_directory):
    assert fetch_number("a") == 1
    cache_directory.chmod(0o770)
    assert [fetch_number("a"), fetch_number("a")] == [2, 3]


def test_old_responses_and_staging_directories_are_deleted(fetch_number, cache_directory):
    fetch_number("a")
    (cache_directory / ".corehours-killed/staged").mkdir(parents=True)
    for entry in cache_directory.iterdir():
        os.utime(entry, (0, 0))
    fetch_number("b")
    assert len(list(cache_directory.iterdir())) == 1
    assert fetch_number("b") == 2


def test_status_calls_share_one_private_response(tmp_path, monkeypatch, cache_directory):
    fake_scheduler = install_fake_scheduler(tmp_path, monkeypatch)
    fake_scheduler.configure(hold_reason="Not Running")
    bench.start(write_definition(tmp_path, "true", repeat=50), scheduler="pbs").detach()
    for _ in range(3):
        assert select_rows(bench.find().status(), "state reason") == [("pending", "Not Running")] * 50
    assert fake_scheduler.calls == ["qstat", "qsub", "qselect", "qstat"]  # the first qstat returns the server's name
    assert stat.S_IMODE(cache_directory.stat().st_mode) == 0o700

    monkeypatch.setenv("PBS_SERVER", "other")
    bench.find().status()
    assert fake_scheduler.calls.count("qselect") == 2
