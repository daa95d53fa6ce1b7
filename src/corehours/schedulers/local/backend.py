"""Run benchmark jobs on this host, with one worker process for each submission."""

import fcntl
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from corehours.jobspec import Attempt
from corehours.journal.state import Submission
from corehours.schedulers.backend import JOB_SCRIPT, SHELL, TASK_LIBRARY, Backend, JobRequest, Node, QueuedJob
from corehours.schedulers.local import worker

_ACCOUNTING_DECODER = msgspec.json.Decoder(tuple[int, Attempt])
_MAX_IDLE_SHELLS = 32  # summed over the slots of a worker
_LOCK_POLL_INTERVAL = 0.02


@dataclass
class _ParsedAccounting:
    """The first `byte_count` bytes of a worker's accounting file, as attempts by job index."""

    byte_count: int = 0
    attempts: dict[int, Attempt] = field(default_factory=dict)


class LocalBackend(Backend):
    array_index_variable = "COREHOURS_JOB"
    submission_id_pattern = "(?m)^job ([0-9]+)$"

    @staticmethod
    def format_job_id(submission: Submission, index: int) -> str:
        return f"{submission.number}_{index}"

    def build_submit_command(self, submission: Submission, request: JobRequest) -> list[str]:
        """Return the worker's command line, and write the time limits to a file, since there may be many."""
        self._get_path(submission, worker.TIME_LIMITS_FILE).write_text(json.dumps(request.time_limits))
        slot_count = request.concurrency_limit or 1
        # The shells of one pool have the same $$, which a site's setup commands may use in file names.
        pool_size = 1 if self.platform.setup else max(min(_MAX_IDLE_SHELLS, request.job_count) // slot_count, 1)
        arguments = [SHELL, TASK_LIBRARY, JOB_SCRIPT, str(submission.number), str(slot_count), str(pool_size)]
        return [sys.executable, "-I", "-S", worker.__file__, *arguments]

    def list_queued_jobs(self, submissions: Sequence[Submission], max_age: float) -> list[QueuedJob]:
        queued_jobs = []
        for submission in filter(self._is_active, submissions):
            # Jobs start in index order, so all jobs after the first pending one are pending too.
            has_started = True
            for index in sorted(submission.open_jobs - self._read_accounting(submission).keys()):
                has_started = has_started and self._get_path(submission, f"{index}.log").exists()
                state = "running" if has_started else "pending"
                job_id = self.format_job_id(submission, index)
                queued_jobs.append(QueuedJob(str(submission.number), job_id, str(submission.name), state))
        return queued_jobs

    def fetch_attempts(self, jobs: Sequence[tuple[Submission, int]], max_age: float) -> dict[str, list[Attempt]]:
        submissions = {submission.number: submission for submission, _ in jobs}
        attempts = {number: self._read_accounting(submission) for number, submission in submissions.items()}
        return {
            self.format_job_id(submission, index): [attempt]
            for submission, index in jobs
            if (attempt := attempts[submission.number].get(index))
        }

    def cancel_jobs(self, submission: Submission, indexes: Sequence[int]) -> None:
        """Cancel all jobs of `submission`. A file reaches the worker from any host, unlike a signal."""
        self._get_path(submission, worker.CANCEL_FILE).touch()

    def list_nodes(self, max_age: float = 0) -> list[Node]:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return [Node(os.uname().nodename, "idle", "local", os.cpu_count(), memory)]

    def wait_for_change(self, submissions: Sequence[Submission], timeout: float) -> None:
        # The jobs are real processes, so this waits in real time rather than on `self.clock`.
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and all(map(self._is_active, submissions)):
            time.sleep(_LOCK_POLL_INTERVAL)

    def _get_path(self, submission: Submission, file_name: str) -> Path:
        return self.run_directory / submission.directory / file_name

    def _is_active(self, submission: Submission) -> bool:
        """Return whether the worker of `submission`, or one of its jobs, still holds the lock."""
        try:
            with self._get_path(submission, worker.LOCK_FILE).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _read_accounting(self, submission: Submission) -> dict[int, Attempt]:
        """Return the attempts of the finished jobs by index, parsing only the lines added since the last call."""
        accounting = self._parsed_accounting[submission.number]
        complete_lines = b""
        with suppress(FileNotFoundError), self._get_path(submission, worker.ACCOUNTING_FILE).open("rb") as stream:
            stream.seek(accounting.byte_count)
            complete_lines = stream.read().rpartition(b"\n")[0]
        for index, attempt in _ACCOUNTING_DECODER.decode_lines(complete_lines):
            if attempt.start_time and attempt.end_time:
                attempt.duration = round(attempt.end_time - attempt.start_time, 6)
                attempt.memory_basis = "task"
            accounting.attempts[index] = attempt
        accounting.byte_count += len(complete_lines)
        return accounting.attempts

    @cached_property
    def _parsed_accounting(self) -> dict[int, _ParsedAccounting]:
        return defaultdict(_ParsedAccounting)
