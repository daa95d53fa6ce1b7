"""Submit the ready tasks: in job arrays, within the site's limits, and each exactly once."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from corehours.bench.runner import dependencies, job_arrays, job_scripts, stale_files
from corehours.bench.runner.arrivals import ArrivalQueue
from corehours.bench.runner.clusters import ClusterGuard
from corehours.bench.runner.job_arrays import JobArray
from corehours.common.clock import Clock
from corehours.errors import MissingCommandError, log_note, warn
from corehours.journal import records
from corehours.journal.journal_file import Journal
from corehours.journal.records import LOCAL, TaskResult
from corehours.journal.state import Submission
from corehours.schedulers.backend import JOB_SCRIPT, TASK_LIBRARY, Backend, JobRequest

QUEUED_STATES = ("pending", "running", "stuck")

_REPLY_FILE = "reply"
_SUBMIT_TIMEOUT = 600
_RETRY_INTERVAL = 60  # other users' jobs may count against a limit too, so it can lift while none of ours ends
# After one of these replies, the scheduler may or may not have the job.
_AMBIGUOUS_REPLY_PATTERN = (
    r"(?i)timed out|timeout|unable to contact|cannot connect|connection|not responding|is down|try again|^$"
)


def read_reply(journal: Journal, backend: Backend, submission: Submission) -> tuple[str | None, str]:
    """Return the submission id in the output of the submit command, or None, and that output as one line."""
    reply = ""
    with suppress(FileNotFoundError):
        reply = (journal.directory / submission.directory / _REPLY_FILE).read_text("utf-8", "replace")
    match = re.search(backend.submission_id_pattern, reply)
    return match[1] if match else None, " ".join(reply.split())


def withdraw_submission(journal: Journal, submission: Submission) -> None:
    """Delete the directory of `submission` and record that. If the scheduler starts the job later, it runs no task."""
    shutil.rmtree(journal.directory / submission.directory, ignore_errors=True)
    journal.append_events(records.SubmissionWithdrawn(submission.number))


class JobSubmitter:
    def __init__(
        self, journal: Journal, get_backend: Callable[[str], Backend], cluster_guard: ClusterGuard, clock: Clock
    ) -> None:
        self._cluster_guard = cluster_guard
        self._journal = journal
        self._state = journal.state
        self._header = journal.state.header
        self._get_backend = get_backend
        self._clock = clock
        self.arrivals = ArrivalQueue(journal, clock)
        self._array_size = self._header.platform.max_array  # halved after a rejection, doubled for each new array
        # After the submit limit is reached, the next try is at this time or when the result count changes.
        self._retry_time = 0.0
        self._result_count_at_limit = 0

    def submit_ready_tasks(self) -> None:
        ready_task_ids = dependencies.resolve_dependencies(self._journal, self._cluster_guard, self._clock.now())
        is_replay = self._header.plan.is_replay
        if is_replay:
            ready_task_ids = self.arrivals.select_due_tasks(ready_task_ids)
        # A concurrency limit holds within one array, so only one may be open. The local scheduler has such a limit,
        # except in a replay.
        blocked_schedulers = {
            submission.scheduler
            for submission in self._state.iter_open_submissions()
            if not submission.is_adopted
            and (submission.id is None or self._header.concurrency_limit or (submission.is_local and not is_replay))
        }
        for array in job_arrays.group_tasks(self._header, self._state.tasks, ready_task_ids):
            if array.scheduler in blocked_schedulers:
                continue
            if array.scheduler == LOCAL:
                self._submit_array(array)
                if not is_replay:
                    blocked_schedulers.add(LOCAL)
            elif not self._submit_within_limits(array):
                blocked_schedulers.add(array.scheduler)

    def _submit_within_limits(self, array: JobArray) -> bool:
        """Submit as many jobs of `array` as the site accepts now. Return whether another array may follow."""
        if self._clock.now() < self._retry_time and len(self._state.results) == self._result_count_at_limit:
            return False
        platform = self._header.platform
        jobs = array.jobs
        free_slots = platform.max_jobs - self._count_queued_jobs(array.scheduler) if platform.max_jobs else len(jobs)
        self._array_size = min(2 * self._array_size, platform.max_array)
        while jobs and free_slots > 0:
            job_count = min(len(jobs), free_slots, self._array_size)
            limit_reply = self._submit_array(array._replace(jobs=jobs[:job_count]))
            if limit_reply is None:
                jobs = jobs[job_count:]
                free_slots -= job_count
                if self._header.concurrency_limit or any(
                    submission.id is None for submission in self._state.iter_open_submissions()
                ):
                    return False
            elif job_count > 1:
                self._array_size = job_count // 2
            elif self._count_queued_jobs(array.scheduler):
                log_note("reached the site's limit on submitted jobs; the remaining jobs are submitted as others end")
                self._retry_time = self._clock.now() + _RETRY_INTERVAL
                self._result_count_at_limit = len(self._state.results)
                return False
            else:
                self._record_rejection([*job for job in jobs], limit_reply)
                return True
        return not jobs

    def _count_queued_jobs(self, scheduler: str) -> int:
        jobs = self._get_backend(scheduler).list_queued_jobs([], max_age=0)
        return sum(job.state in QUEUED_STATES for job in jobs)

    def _record_rejection(self, task_ids: list[int], reply: str) -> None:
        reason = f"the scheduler refused the job: {reply[:500]}"
        results = [TaskResult(task_id, "failed", reason, is_unfinished=True) for task_id in task_ids]
        self._journal.append_events(records.TasksFinished(results))

    def _submit_array(self, array: JobArray) -> str | None:
        """Submit `array`. Return the scheduler's reply if it exceeds a submit limit, and otherwise None."""
        journal = self._journal
        backend = self._get_backend(array.scheduler)
        number = len(self._state.submissions) + 1
        cluster = self._cluster_guard.require_run_cluster(array.scheduler)
        started = records.SubmissionStarted(number, self._clock.now(), array.scheduler, array.jobs, cluster=cluster)
        journal.append_events(started, fsync=True)
        submission = self._state.submissions[number]
        request = job_arrays.build_request(self._header, self._state.tasks, array, str(submission.name))
        self._write_submission_files(submission, array, request, backend)
        self._run_submit_command(backend.build_submit_command(submission, request), submission)
        submission_id, reply = read_reply(journal, backend, submission)
        if submission_id:
            journal.append_events(records.SubmissionAccepted(number, self._clock.now(), submission_id))
        elif re.search(backend.submit_limit_pattern, reply):
            withdraw_submission(journal, submission)
            return reply
        elif re.search(_AMBIGUOUS_REPLY_PATTERN, reply):
            warn(f"a submission may have failed, and will be retried if so: {reply or 'the scheduler did not reply'}")
        else:
            self._record_rejection(array.task_ids, reply)
            journal.append_events(records.SubmissionWithdrawn(number))
        return None

    def _write_submission_files(
        self, submission: Submission, array: JobArray, request: JobRequest, backend: Backend
    ) -> None:
        header = self._header
        run_directory = self._journal.directory
        submission_directory = run_directory / submission.directory
        submission_directory.mkdir(parents=True)
        for job_index, text in enumerate(
            job_arrays.iter_task_files(header, self._state.tasks, array, run_directory), 1
        ):
            _write_script(submission_directory / f"{job_index}.tasks", text)
        stale_files.move_stale_files(self._state, run_directory, submission)
        tasks = [self._state.tasks[task_id] for task_id in array.task_ids]
        for task in tasks:
            (run_directory / task.directory).mkdir(parents=True, exist_ok=True)
        _write_script(submission_directory / TASK_LIBRARY, job_scripts.build_task_library(header, run_directory, tasks))
        job_script = job_scripts.build_job_script(header, backend, request, submission.directory)
        _write_script(submission_directory / JOB_SCRIPT, job_script)

    def _run_submit_command(self, command: list[str], submission: Submission) -> None:
        """Run `command`, which inherits the run's lock and writes the reply file, so that killing us loses nothing."""
        directory = self._journal.directory / submission.directory
        with (directory / JOB_SCRIPT).open("rb") as script, (directory / _REPLY_FILE).open("wb") as reply:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=script,
                    stdout=reply,
                    stderr=reply,
                    cwd=directory,
                    env=os.environ,
                    pass_fds=[self._journal.lock_descriptor],
                    start_new_session=True,
                )
            except OSError as error:
                withdraw_submission(self._journal, submission)
                raise MissingCommandError(f"cannot run {command[0]}: {error.strerror}") from error
        # `wait` with a timeout would poll, which slows down the thousands of submissions of a screening.
        timer = threading.Timer(_SUBMIT_TIMEOUT, process.kill)
        timer.daemon = True
        timer.start()
        try:
            process.wait()
        finally:
            process.wait()  # also after Ctrl-C, so that the reply is complete
            timer.cancel()


def _write_script(path: Path, text: str) -> None:
    path.write_text(text, "utf-8", "surrogateescape")
