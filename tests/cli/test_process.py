"""The command as a process: resource limits, signals, a full disk and a closed pipe."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.definitions import COREHOURS, write_definition
from support.report_sources import JOBS

pytestmark = pytest.mark.slow

THREAD_COUNT_SCRIPT = """import os
os.process_cpu_count = lambda: 256
from corehours.cli import resource_limits
resource_limits.limit_thread_pools()
import polars
print(polars.thread_pool_size())"""
WITH_MEMORY_LIMIT = 'ulimit -v 1000000; "$@"'


def run_in_shell(script, *arguments):
    """Run the Bash `script`, in which `"$@"` runs the command `arguments`."""
    return subprocess.run(["bash", "-c", script, "bash", *map(str, arguments)], capture_output=True, text=True)


def wait_until_sleeping(pid):
    """Wait until the main thread of the process is blocked, on several consecutive polls."""
    sleeping_poll_count = 0
    while sleeping_poll_count < 5:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
        sleeping_poll_count = sleeping_poll_count + 1 if state == "S" else 0
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("setup_command", "expected_thread_count"),
    [(":", 8), ("ulimit -v 2200000", 2), ("export POLARS_MAX_THREADS=20", 20)],
)
def test_thread_count_is_limited_unless_configured(setup_command, expected_thread_count, monkeypatch):
    monkeypatch.delenv("POLARS_MAX_THREADS", raising=False)
    process = run_in_shell(f'{setup_command}; "$@"', sys.executable, "-c", THREAD_COUNT_SCRIPT)
    assert process.stdout == f"{expected_thread_count}\n"


def test_benchmark_does_not_inherit_the_thread_limit(tmp_path, monkeypatch):
    monkeypatch.delenv("POLARS_MAX_THREADS", raising=False)
    definition = write_definition(tmp_path, "! printenv POLARS_MAX_THREADS")
    assert run_in_shell('"$@"', *COREHOURS, "bench", "run", definition, "--scheduler=local").returncode == 0


def test_analysis_works_under_a_memory_limit():
    assert "ada" in run_in_shell(WITH_MEMORY_LIMIT, *COREHOURS, "usage", JOBS).stdout


def test_png_rendering_under_a_memory_limit_is_an_error(tmp_path):
    process = run_in_shell(WITH_MEMORY_LIMIT, *COREHOURS, "usage", JOBS, "--plot", tmp_path / "usage.png")
    assert (process.returncode, process.stdout) == (2, "")
    assert "ulimit -v" in process.stderr


def test_first_report_under_a_memory_limit_has_its_charts(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    process = run_in_shell(WITH_MEMORY_LIMIT, *COREHOURS, "report", JOBS, "-o", tmp_path / "report.html")
    assert process.returncode == 0
    page = (tmp_path / "report.html").read_text()
    assert "<figure" in page
    assert len(page) > 500_000  # the Vega libraries


@pytest.mark.parametrize("command", ["jobs", "summary"])
def test_full_disk_is_an_error(command):
    process = run_in_shell('"$@" >/dev/full', *COREHOURS, command, JOBS)
    assert process.returncode == 2
    assert process.stderr.splitlines()[-1].endswith("No space left on device")


def test_exceeding_the_file_size_limit_leaves_no_file(tmp_path):
    process = run_in_shell('ulimit -f 1; "$@"', *COREHOURS, "jobs", JOBS, "-o", tmp_path / "jobs.json")
    assert process.returncode == 2
    assert "File too large" in process.stderr
    assert list(tmp_path.iterdir()) == []


def test_closed_pipe_prints_no_error():
    process = run_in_shell('"$@" | head -1', *COREHOURS, "nodes", "expand", "cn[1-40000]")
    assert (process.stdout, process.stderr) == ("cn1\n", "")


@pytest.mark.parametrize(("signal_number", "limit"), [(signal.SIGINT, "unlimited"), (signal.SIGTERM, 4 << 30)])
def test_signal_interrupts_a_blocking_read_and_leaves_no_file(tmp_path, signal_number, limit):
    source = tmp_path / "log"
    os.mkfifo(source)
    command = ["env", "--default-signal", *COREHOURS, "jobs", source, "-o", tmp_path / "jobs.csv"]
    command = ["prlimit", f"--as={limit}", *command]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process, source.open("w"):
        wait_until_sleeping(process.pid)
        process.send_signal(signal_number)
        assert (process.wait(20), process.stderr.read()) == (130, b"")
    assert list(tmp_path.iterdir()) == [source]
