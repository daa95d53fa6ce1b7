"""Running out of memory is one error line and exit status 2, however the process learns of it."""

import os
import signal
import subprocess
import sys

import pytest

from corehours.cli import memory_limits, out_of_memory
from corehours.errors import InputError
from support.definitions import COREHOURS
from support.report_sources import JOBS

# Runs the statement in its first argument as the command, while an output file is being written.
SCRIPT = """import os, signal, sys, threading, time
from pathlib import Path
from corehours.cli import main, memory_limits
from corehours.common.atomic_write import replace_atomically
def run():
    with replace_atomically(Path("out/result.csv")) as path:
        path.write_text("half")
        exec(sys.argv[1], globals())
main.run = run
main.read_cgroup_limits = lambda: memory_limits.read_cgroup_limits(Path("root"))
main.main()"""
WAIT = "; time.sleep(100)"


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def run_statement(directory, statement, limit=f"--as={1 << 30}"):
    (directory / "out").mkdir()
    command = ["prlimit", limit, sys.executable, "-c", SCRIPT, statement]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=30)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "expected_cause"),
    [
        ("bytearray(1 << 32)", "out of memory"),
        ("import polars; polars.int_range(1 << 30, eager=True)", "out of memory"),
        (f"threading.Thread(target=bytearray, args=[1 << 32]).start(){WAIT}", "out of memory"),
        ("threading.stack_size(1 << 31); threading.Thread().start()", "cannot start a thread"),
        (f"os.write(2, b'thread panicked: could not spawn threads'){WAIT}", "cannot start a thread"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed with SIGSEGV"),
    ],
)
def test_failure_is_one_line_and_leaves_no_file(tmp_path, statement, expected_cause):
    process = run_statement(tmp_path, statement)
    [line] = process.stderr.splitlines()
    assert process.returncode == 2
    assert line.startswith(f"error: {expected_cause}")
    assert "`ulimit -v` of 1 GiB" in line
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["--as=100000000", "--as=240000000", "--data=40000000"])
def test_limit_too_low_for_polars_is_an_error(limit):
    process = subprocess.run(["prlimit", limit, *COREHOURS, "usage", JOBS], capture_output=True, text=True)
    [line] = process.stderr.splitlines()
    assert (process.returncode, process.stdout) == (2, "")
    assert "out of memory" in line


@pytest.mark.slow
@pytest.mark.parametrize(("kill_count", "expected_status"), [(4, 2), (3, -signal.SIGKILL)])
def test_kill_is_an_error_only_if_the_cgroup_counted_it(tmp_path, kill_count, expected_status):
    events = "root/sys/fs/cgroup/memory.events"
    files = {"root/proc/self/cgroup": "0::/\n", "root/sys/fs/cgroup/memory.max": f"{1 << 29}\n", events: "oom_kill 3\n"}
    write_files(tmp_path, files)
    statement = f"Path('{events}').write_text('oom_kill {kill_count}'); os.kill(os.getpid(), signal.SIGKILL)"
    process = run_statement(tmp_path, statement, "--as=unlimited")
    assert process.returncode == expected_status
    assert ("control group's limit of 0.5 GiB" in process.stderr) == (expected_status == 2)


@pytest.mark.slow
def test_other_failures_keep_their_output_and_status(tmp_path):
    process = run_statement(tmp_path, "os.write(2, b'native text'); 1 / 0")
    assert process.returncode == 1
    assert "native text" in process.stderr
    assert "ZeroDivisionError" in process.stderr


@pytest.mark.slow
def test_command_without_a_limit_is_not_forked(tmp_path):
    assert run_statement(tmp_path, "print(os.getppid())", "--as=unlimited").stdout == f"{os.getpid()}\n"


@pytest.mark.parametrize(
    ("membership", "mount", "file_name", "no_limit"),
    [("0::", "", "memory.max", "max"), ("4:memory:", "memory", "memory.limit_in_bytes", str(2**63 - 4096))],
)
def test_cgroup_limit_of_an_ancestor_is_found(tmp_path, membership, mount, file_name, no_limit):
    write_files(tmp_path, {"proc/self/cgroup": f"3:cpu:/other\n{membership}/user/session\n"})
    limits = {f"user/{file_name}": "1000\n", f"user/session/{file_name}": no_limit}
    write_files(tmp_path / "sys/fs/cgroup" / mount, limits)
    assert [limit.byte_count for limit in memory_limits.read_cgroup_limits(tmp_path)] == [1000]


def test_user_text_in_an_error_is_not_mistaken_for_the_cause():
    assert out_of_memory.find_cause_of_error(InputError("no state 'out of memory'")) is None
    assert out_of_memory.find_cause_of_error(FileNotFoundError(2, "No such file", "MemoryError.log")) is None
