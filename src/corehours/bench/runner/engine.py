"""The loop that drives a run. All its state is in the journal, so any process can inspect or resume the run."""

import math
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from corehours.bench.runner.arrivals import has_driver
from corehours.bench.runner.canceller import JobCanceller
from corehours.bench.runner.clusters import ClusterGuard, WrongClusterError
from corehours.bench.runner.logs import LogReader
from corehours.bench.runner.poller import JobPoller, QueuedJobs
from corehours.bench.runner.submitter import JobSubmitter
from corehours.common.clock import SYSTEM_CLOCK, Clock
from corehours.errors import MissingCommandError, SchedulerError, warn
from corehours.journal import records
from corehours.journal.journal_file import JOURNAL_FILE_NAME, Journal, JournalSnapshot
from corehours.journal.records import LOCAL, TaskResult
from corehours.journal.state import RunState, Submission
from corehours.schedulers import registry
from corehours.schedulers.backend import Backend

type ProgressCallback = Callable[[Counter[str]], None]

# In seconds.
_REFRESH_MAX_AGE = 5.0  # of a cached scheduler response, for a command that only inspects the run
_LOCAL_POLL_RANGE = (0.02, 0.5)
_BATCH_POLL_RANGE = (1.0, 30.0)
_ACCOUNTING_POLL_INTERVAL = 5
_LOG_POLL_INTERVAL = 0.3
_STALL_GRACE_PERIOD = 2


class RunEngine:
    """Poll, cancel and submit the jobs of the run in `directory`. With `is_read_only`, only `refresh` may be called."""

    def __init__(self, directory: Path, clock: Clock = SYSTEM_CLOCK, *, is_read_only: bool = False) -> None:
        self.journal = JournalSnapshot(directory) if is_read_only else Journal(directory)
        self.directory = self.journal.directory
        self.state = self.journal.state
        self.queued_jobs: QueuedJobs = {}  # as of the last poll
        self._clock = clock
        self._backends: dict[str, Backend] = {}
        self._cluster_guard = ClusterGuard(self.state, self.get_backend)
        self._submitter = JobSubmitter(self.journal, self.get_backend, self._cluster_guard, clock)
        self._canceller = JobCanceller(self.journal, self.get_backend, clock)

    @property
    def is_local_only(self) -> bool:
        """Whether no batch job is open, and corehours will submit none."""
        header = self.state.header
        has_only_local_steps = all(header.get_scheduler(step) == LOCAL for step in header.plan.steps.values())
        return has_only_local_steps and all(submission.is_local for submission in self.state.iter_open_submissions())

    @property
    def is_stalled(self) -> bool:
        """Whether tasks remain while no job is open, other than between two arrivals of a running replay."""
        return self.state.is_stalled and not has_driver(self.directory)

    def get_backend(self, scheduler: str) -> Backend:
        if scheduler not in self._backends:
            header = self.state.header
            self._backends[scheduler] = registry.create_backend(
                scheduler, header.platform, self.directory, header.user, clock=self._clock
            )
        return self._backends[scheduler]

    def refresh(self) -> None:
        """Record the jobs that have ended, without submitting or cancelling any."""
        journal = self.journal
        if journal.is_persistent:
            journal.read_new_events()
        if self.state.has_open_jobs and (journal.is_writable or not journal.is_persistent):
            try:
                with journal.acquire_lock() if journal.is_persistent else nullcontext():
                    self._poll_schedulers(_REFRESH_MAX_AGE)
            except (SchedulerError, OSError) as error:
                warn(f"showing the last known state of {self.directory}: {error}")

    def advance(self, max_age: float = 0) -> None:
        """Poll, cancel and submit once. A cached scheduler response may be `max_age` seconds old."""
        with self.journal.acquire_lock():
            previous_result_count = len(self.state.results)
            self._poll_schedulers(max_age)
            has_new_results = len(self.state.results) > previous_result_count
            self._canceller.cancel_jobs(self.queued_jobs, has_new_results=has_new_results)
            self._submitter.submit_ready_tasks()

    def run_to_completion(self, progress: ProgressCallback | None = None) -> None:
        """Advance until every task has a result. An outage of a scheduler that has accepted a job is waited out."""
        with self._submitter.arrivals.register_driver():
            self._advance_until_finished(progress)

    def _advance_until_finished(self, progress: ProgressCallback | None) -> None:
        batch_interval = 0.0
        start_time = self._clock.now()
        while not self.state.is_finished:
            start_cpu_time = time.process_time()
            try:
                self.advance(max_age=batch_interval)
            except SchedulerError as error:
                if isinstance(error, MissingCommandError | WrongClusterError) or not self._has_accepted_batch_job():
                    raise
                warn(f"still waiting: {error}")
            if progress:
                progress(self.count_cases())
            # Back off as the wait grows, and limit our CPU usage so that it does not disturb local cases.
            backoff = max((self._clock.now() - start_time) / 20, 5 * (time.process_time() - start_cpu_time))
            local_interval = _clip_interval(backoff, *_LOCAL_POLL_RANGE)
            batch_interval = _clip_interval(backoff, *_BATCH_POLL_RANGE)
            if local_submissions := [
                submission for submission in self.state.iter_open_submissions() if submission.is_local
            ]:
                timeout = min(local_interval, self._get_time_to_next_arrival())
                self.get_backend(LOCAL).wait_for_change(local_submissions, timeout)
            elif not self.state.is_finished:
                self._sleep_and_submit(local_interval if self.is_local_only else batch_interval)

    def run_in_background(self) -> None:
        """Advance once, and start a daemon if there is more to submit or a timeout to enforce."""
        with self._submitter.arrivals.register_driver():
            self.advance()
        if not (self.state.unsubmitted_tasks or self.state.header.screening or self.state.header.max_wait):
            return
        command = [sys.executable, "-P", "-m", "corehours", "bench", "wait", str(self.directory)]
        with (self.directory / ".detached.log").open("ab") as log:
            # The shell exits immediately, so the caller has no child process to reap.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                env=os.environ,
            )

    def reset_tasks(self, *, include_failed: bool = False) -> None:
        """Discard the results of the tasks that were cancelled, interrupted or never started, so that they rerun."""
        state = self.state
        self._wait_for_accounting()
        with self.journal.acquire_lock():
            task_ids = {
                *state.list_work_package(task_id)  # a work package restarts from its first task
                for task_id, result in state.results.items()
                if result.is_unfinished or (include_failed and result.state != "completed")
            }
            task_ids &= state.results.keys()
            task_ids |= {
                task_id
                for task_id in state.results
                if state.tasks[task_id].analysis and task_ids.intersection(state.tasks[task_id].after)
            }
            if task_ids:
                self.journal.append_events(records.TasksReset(sorted(task_ids)))

    def cancel_tasks(self, progress: ProgressCallback | None = None) -> None:
        """Cancel every task that has no result, and wait until the jobs have ended."""
        reason = "the run was cancelled"
        while not self.state.is_finished:
            with self.journal.acquire_lock():
                self._poll_schedulers(max_age=0)
                results = [
                    TaskResult(task_id, "cancelled", reason, is_unfinished=True)
                    for task_id in sorted(self.state.unsubmitted_tasks)
                ]
                requests = [
                    records.CancellationRequested(submission.number, sorted(submission.open_jobs), "cancelled", reason)
                    for submission in self.state.iter_open_submissions()
                ]
                self.journal.append_events(records.TasksFinished(results), *requests)
            self.run_to_completion(progress)

    def count_cases(self, benchmark: str | None = None) -> Counter[str]:
        """Count the cases by state, of all benchmarks or one. Running tasks that are no case count as `building`."""
        state = self.state
        running_tasks = set(self._list_running_tasks())
        tasks = {
            task_id: task
            for task_id, task in enumerate(state.tasks)
            if benchmark is None or state.get_step(task).benchmark == benchmark
        }
        work_tasks = {task_id: state.find_work_task(task_id) for task_id, task in tasks.items() if task.case}
        counts = Counter[str]()
        for task_id, work_task_id in work_tasks.items():
            if task_id in state.results:
                counts[state.results[task_id].state] += 1
            else:
                counts["running" if work_task_id in running_tasks else "pending"] += 1
        if running_builds := running_tasks.intersection(tasks).difference(work_tasks.values()):
            counts["building"] = len(running_builds)
        return counts

    def iter_log(self, case: int | None, *, follow: bool) -> Iterator[str]:
        """Yield the output of the tasks. With `follow`, continue until they have ended or the run stalls."""
        reader = LogReader(self.state, self.directory, case)
        while True:
            self.refresh()
            yield from reader.iter_new_text(self._list_running_tasks())
            if not follow or reader.is_exhausted or self._is_abandoned():
                return
            self._clock.sleep(_LOG_POLL_INTERVAL)

    def _get_time_to_next_arrival(self) -> float:
        due_time = self._submitter.arrivals.next_due_time
        return math.inf if due_time is None else max(due_time - self._clock.now(), 0)

    def _sleep_and_submit(self, duration: float) -> None:
        """Sleep for `duration`, and submit the jobs of a replay that fall due meanwhile, without polling for each."""
        end_time = self._clock.now() + duration
        while (delay := self._get_time_to_next_arrival()) < duration:
            self._clock.sleep(delay)
            try:
                with self.journal.acquire_lock():
                    self._submitter.submit_ready_tasks()
            except SchedulerError:
                return  # The next `advance` meets the same error, and reports it.
            duration = end_time - self._clock.now()
        self._clock.sleep(max(duration, 0))

    def _wait_for_accounting(self) -> None:
        """Poll until each job is queued or has ended, so that a job that has left the queue has its results."""
        while True:
            with self.journal.acquire_lock():
                self._poll_schedulers(max_age=0)
            open_job_count = sum(len(submission.open_jobs) for submission in self.state.iter_open_submissions())
            if open_job_count <= len(self.queued_jobs):
                return
            self._clock.sleep(_ACCOUNTING_POLL_INTERVAL)

    def _is_abandoned(self) -> bool:
        """Return whether tasks remain, but no process submits them within a grace period."""
        if self.state.has_open_jobs:
            return False
        self._clock.sleep(_STALL_GRACE_PERIOD)
        self.journal.read_new_events()
        return self.is_stalled

    def _poll_schedulers(self, max_age: float) -> None:
        submissions_by_scheduler: dict[str, list[Submission]] = defaultdict(list)
        # Local jobs come first, so that their results are recorded even while the batch scheduler is down.
        for submission in sorted(self.state.iter_open_submissions(), key=lambda submission: not submission.is_local):
            submissions_by_scheduler[submission.scheduler].append(submission)
        queued_jobs: QueuedJobs = {}
        for scheduler, submissions in submissions_by_scheduler.items():
            self._cluster_guard.require_run_cluster(scheduler, max_age)
            poller = JobPoller(self.journal, self.get_backend(scheduler), self._clock)
            queued_jobs |= poller.poll_jobs(submissions, max_age)
        self.queued_jobs = queued_jobs

    def _list_running_tasks(self) -> list[int]:
        """Return the first unfinished task of each running job."""
        return [
            *self.state.list_unfinished_tasks(self.state.submissions[number], job_index)[:1]
            for (number, job_index), job in self.queued_jobs.items()
            if job.state == "running"
        ]

    def _has_accepted_batch_job(self) -> bool:
        return any(submission.id and not submission.is_local for submission in self.state.submissions.values())


def poll_runs(paths: Iterable[Path]) -> dict[str, RunState]:
    """Return the current state of each run directory among `paths`, by run id, without writing to any.

    A journal is only as recent as the last poll that it records.
    """
    states = {}
    for path in paths:
        if (path / JOURNAL_FILE_NAME).is_file():
            engine = RunEngine(path, is_read_only=True)
            if engine.state.has_open_jobs:
                engine.refresh()
                states[engine.state.header.id] = engine.state
    return states


def _clip_interval(interval: float, minimum: float, maximum: float) -> float:
    return min(max(interval, minimum), maximum)
