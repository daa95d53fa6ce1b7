"""The cache of the compiled loop, and its response to signals."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from corehours.simulation import native
from corehours.simulation.inputs import Jobs, Machine, Policy
from corehours.simulation.schedule import run_schedule


@pytest.mark.slow
def test_cache_falls_back_to_the_users_directory_and_is_rebuilt_if_truncated(tmp_path, home, monkeypatch):
    calls = []
    monkeypatch.setattr(native.compiler, "compile_loop", lambda *arguments: calls.append(arguments) or b"code")
    # Even root cannot create a directory inside a file.
    (tmp_path / "package").touch()
    monkeypatch.setattr(native, "_PACKAGE_DIRECTORY", tmp_path / "package")
    assert [native._read_or_compile("loop.o", None) for _ in range(2)] == [b"code", b"code"]
    assert len(calls) == 1
    path = home / "cache" / "corehours" / "loop.o"
    path.write_bytes(path.read_bytes()[:-1])
    assert native._read_or_compile("loop.o", None) == b"code"
    assert len(calls) == 2


@pytest.mark.slow
def test_cached_loop_loads_without_numba():
    native._load_loop()
    script = "import sys, corehours.simulation.native as n; n._load_loop(); print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.slow
def test_signal_stops_a_long_run():
    generator, job_count = np.random.default_rng(1), 100_000
    duration = generator.uniform(1, 1000, job_count)
    cores = 2 ** generator.integers(0, 10, job_count)
    jobs = Jobs(arrival=np.zeros(job_count), duration=duration, time_limit=2 * duration, cores=cores)
    native._load_loop()

    def run_until_interrupted(state):
        previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        try:
            native.run_loop(state)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous_handler)

    start_time = time.thread_time()
    with pytest.raises(KeyboardInterrupt):
        policy = Policy(backfill="conservative", reservation_depth=500)
        run_schedule(jobs, Machine.from_cores(8192), policy, run_until_interrupted)
    assert time.thread_time() - start_time < 5  # The entire run takes minutes.
