"""The local scheduler's daemon: it runs the jobs of one submission, writes their accounting records, and exits.

It runs as a script in the submission's directory, needs only the standard library, and outlives its parent:

    worker.py SHELL TASK_LIBRARY JOB_SCRIPT SUBMISSION_ID SLOT_COUNT POOL_SIZE
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LOCK_FILE = "running"
ACCOUNTING_FILE = "accounting.jsonl"
CANCEL_FILE = "cancel"
TIME_LIMITS_FILE = "limits"  # a JSON array with each job's time limit

_PR_SET_CHILD_SUBREAPER = 36
_IS_LINUX = sys.platform == "linux"
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_ENFORCEMENT_INTERVAL = 0.1

# An idle shell waits for a newline on descriptor 9. On descriptor 8 it then sends its pid and receives its job.
_JOB_SHELL = """trap - INT QUIT
read -r _ <&9 && echo "${BASHPID:-$(exec sh -c 'echo $PPID')}" >&8 || exit
read -r COREHOURS_JOB COREHOURS_JOB_ID <&8 || exit
export COREHOURS_JOB COREHOURS_JOB_ID
exec 8<&- 9<&- >>"$COREHOURS_JOB.log" 2>&1
set --
. "./$0"
"""
# A process inherits the peak memory of its parent. So on Linux a small shell forks the job shells and exits, which
# reparents them to the worker. It forks one for each remaining argument, because a fork costs a fraction of starting
# a shell and sourcing the library.
_POOL_SCRIPT = '. "./$1"; shift; ' + (f"for _ do {{ {_JOB_SHELL} }} & done" if _IS_LINUX else _JOB_SHELL)


class ShellPool:
    """Idle shells, each of which runs one job. They exit when the sockets of this object are closed."""

    def __init__(self, command: list[str]) -> None:
        self._wake_socket, shell_wake_socket = socket.socketpair()
        self._job_socket, shell_job_socket = socket.socketpair()
        # The sockets move to 9 and 8 by way of 0 and 1, because either may be descriptor 8 or 9 already.
        duplications = [(shell_wake_socket.fileno(), 0), (shell_job_socket.fileno(), 1), (0, 9), (1, 8), (2, 1)]
        # With a socket as its standard input, bash would read ~/.bashrc.
        null_stdin = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
        with shell_wake_socket, shell_job_socket:
            pool_pid = os.posix_spawn(
                command[0],
                command,
                os.environb,
                file_actions=[*((os.POSIX_SPAWN_DUP2, source, target) for source, target in duplications), null_stdin],
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP),
            )
        if _IS_LINUX:
            os.waitpid(pool_pid, 0)

    def start_job(self, index: int, job_id: str) -> tuple[int, float] | None:
        """Start a job in a new process group. Return its pid and start time, or None if no shell is left."""
        try:
            self._wake_socket.send(b"\n")
            pid = int(self._job_socket.recv(32))
            start_time = time.time()
            if _IS_LINUX:
                os.setpgid(pid, pid)
            self._job_socket.send(f"{index} {job_id}\n".encode())
        except OSError, ValueError:
            self._wake_socket.close()
            self._job_socket.close()
            return None
        return pid, start_time


class Worker:
    def __init__(self, pool_command: list[str], submission_id: str) -> None:
        self._pool_command = pool_command
        self._submission_id = submission_id
        self._accounting_descriptor = os.open(ACCOUNTING_FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._accounting_lock = threading.Lock()
        # Both are keyed by a job's pid, which is also its process group id.
        self._deadlines: dict[int, float] = {}
        self._killed_states: dict[int, str] = {}
        self._is_cancelled = Path(CANCEL_FILE).exists()

    def run_jobs(self, jobs: Iterator[tuple[int, float | None]]) -> None:
        """Run one slot: take indexes and time limits from `jobs`, which all slots share, until it is exhausted."""
        pool = ShellPool(self._pool_command)
        for index, time_limit in jobs:
            attempt: dict[str, object] = {"state": "cancelled"}
            if not self._is_cancelled:
                job_id = f"{self._submission_id}_{index}"
                started = pool.start_job(index, job_id)
                if not started:
                    pool = ShellPool(self._pool_command)
                    started = pool.start_job(index, job_id)
                attempt = self._wait_for_job(*started, time_limit) if started else {"state": "failed"}
            self._write_accounting(f"{json.dumps([index, attempt])}\n".encode())

    def _write_accounting(self, line: bytes) -> None:
        """Append `line`, or exit if the disk is full: after a partial line, no other could be parsed."""
        with self._accounting_lock:
            with suppress(OSError):
                if os.write(self._accounting_descriptor, line) == len(line):
                    return
            os._exit(1)

    def _wait_for_job(self, pid: int, start_time: float, time_limit: float | None) -> dict[str, object]:
        """Wait for the job's shell to exit, and return the fields of its Attempt."""
        self._deadlines[pid] = time.monotonic() + (time_limit or float("inf"))
        _, status, usage = os.wait4(pid, 0)
        end_time = time.time()
        del self._deadlines[pid]
        # Kill the processes that the job left running, which would disturb the next job.
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
            while os.waitpid(-pid, 0):
                pass
        return_code = os.waitstatus_to_exitcode(status)
        state = self._killed_states.pop(pid, "failed" if return_code else "completed")
        # A killed shell has not waited for its children, so its resource usage omits theirs.
        has_complete_usage = state in ("completed", "failed")
        return {
            "state": state,
            "exit_code" if return_code >= 0 else "signal": abs(return_code),
            "start_time": round(start_time, 6),
            "end_time": round(end_time, 6),
            "used_cpu_time": round(usage.ru_utime + usage.ru_stime, 6) if has_complete_usage else None,
            "max_used_memory": usage.ru_maxrss * _MAXRSS_UNIT if has_complete_usage else None,
        }

    def enforce_limits(self) -> None:
        """Kill the jobs that exceed their time limit, or all jobs if CANCEL_FILE exists."""
        self._is_cancelled = Path(CANCEL_FILE).exists()
        for pid, deadline in self._deadlines.copy().items():
            if self._is_cancelled or time.monotonic() > deadline:
                self._killed_states[pid] = "cancelled" if self._is_cancelled else "timeout"
                with suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)


def main(shell: str, task_library: str, job_script: str, submission_id: str, slot_count: str, pool_size: str) -> None:
    os.closerange(3, 1024)
    # The jobs inherit the lock, so they count as running even if this process is killed.
    lock = os.open(LOCK_FILE, os.O_WRONLY | os.O_CREAT, 0o666)
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.set_inheritable(lock, True)
    print(f"job {submission_id}", flush=True)
    if os.fork():
        return
    if _IS_LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    placeholders = ["."] * int(pool_size)
    worker = Worker([shell, "-c", _POOL_SCRIPT, job_script, task_library, *placeholders], submission_id)
    time_limits = json.loads(Path(TIME_LIMITS_FILE).read_bytes())
    jobs = enumerate(time_limits, 1)
    thread_count = min(int(slot_count), len(time_limits))
    threads = [threading.Thread(target=worker.run_jobs, args=[jobs]) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            thread.join(_ENFORCEMENT_INTERVAL)
            worker.enforce_limits()


if __name__ == "__main__":
    main(*sys.argv[1:])
