"""The real schedulers of lab/. A lab that does not start fails its tests."""

import fcntl
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.samples import ROOT

USE_ONE_CPU_SECOND = "perl -e '1 while (times)[0] + (times)[1] < 1'"
# The timeout includes the first start of a lab, which installs its packages.
CLUSTER_MARKS = [pytest.mark.cluster, pytest.mark.timeout(600)]


class Lab:
    def __init__(self, name):
        self.name = name
        self.directory = Path(f"/tmp/corehours-test-{name}")

    def _run_script(self, *arguments):
        environment = os.environ | {f"{self.name.upper()}_LAB_DIR": str(self.directory)}
        command = [ROOT / "lab" / self.name, *arguments]
        return subprocess.check_output(command, env=environment, text=True, cwd="/tmp").strip()

    def run_command(self, *command):
        """Run `command` inside the lab, as another user if it starts with `-u USER`, and return its output."""
        return self._run_script("exec", *command)

    @contextmanager
    def start_cluster(self):
        """Start an empty cluster with its commands on the PATH, and yield a MonkeyPatch that lasts as long."""
        # Test modules share a lab's directory, so under pytest-xdist they take turns.
        with self.directory.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._run_script("down")
            self._run_script("up")
            try:
                with pytest.MonkeyPatch.context() as monkeypatch:
                    monkeypatch.setenv("PATH", str(self.directory / "bin"), prepend=os.pathsep)
                    yield monkeypatch
            finally:
                self._run_script("down")


def wait_until(condition, timeout=100):
    """Poll `condition` at growing intervals until it is true. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    interval = 0.01
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(interval)
        interval = min(interval * 1.5, 0.3)
