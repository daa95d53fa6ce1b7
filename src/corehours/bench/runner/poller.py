"""Poll one scheduler, and record the jobs that have ended in the journal."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from corehours.bench.runner import arrivals, done_files, submitter, task_results
from corehours.bench.runner.task_records import TaskRecord, read_record
from corehours.bench.runner.task_results import JobOutcome
from corehours.common.clock import Clock
from corehours.errors import SchedulerError, warn
from corehours.jobspec import Attempt
from corehours.journal import records
from corehours.journal.journal_file import Journal
from corehours.journal.records import TaskResult
from corehours.journal.state import JobKey, Submission
from corehours.schedulers.backend import AccountingUnavailableError, Backend, QueuedJob

type QueuedJobs = dict[JobKey, QueuedJob]
type _StartedTasks = list[tuple[int, TaskRecord]]

_NON_FINAL_STATES = ("pending", "running", "requeued", "unknown", None)


class _DequeuedJob(NamedTuple):
    submission: Submission
    job_index: int
    queue_state: str | None  # the final state, if the queue still lists the job


class JobPoller:
    def __init__(self, journal: Journal, backend: Backend, clock: Clock) -> None:
        self._journal = journal
        self._state = journal.state
        self._backend = backend
        self._clock = clock

    def poll_jobs(self, submissions: Sequence[Submission], max_age: float) -> QueuedJobs:
        """Return the jobs of `submissions` that are still queued. A cached response may be `max_age` seconds old."""
        for submission in submissions:
            # Without the lock, a submission that has no reply may still be in progress.
            if submission.id is None and self._journal.is_persistent:
                self._reconcile_submission(submission)
        submissions = [submission for submission in submissions if submission.open_jobs and submission.id is not None]
        queue = self._index_queue(self._backend.list_queued_jobs(submissions, max_age))
        queued_jobs: QueuedJobs = {}
        dequeued_jobs = []
        for submission in submissions:
            for job_index in sorted(submission.open_jobs):
                job = queue.get((submission.name, self._backend.format_job_id(submission, job_index)))
                if job and job.state in submitter.QUEUED_STATES:
                    queued_jobs[submission.number, job_index] = job
                    if submission.is_packed(job_index):
                        self._record_packed_results(submission, job_index)
                else:
                    dequeued_jobs.append(_DequeuedJob(submission, job_index, job.state if job else None))
        if dequeued_jobs:
            self._record_dequeued_jobs(dequeued_jobs, max_age)
        return queued_jobs

    @staticmethod
    def _index_queue(jobs: list[QueuedJob]) -> dict[tuple[str | None, str], QueuedJob]:
        """Index `jobs` by name and job id, and by None and submission id for adopted jobs, whose name is unknown."""
        index: dict[tuple[str | None, str], QueuedJob] = {(job.name, job.job_id): job for job in jobs}
        # An adopted job may be an array, which counts as queued while any of its jobs is.
        queued_last = sorted(jobs, key=lambda job: job.state in submitter.QUEUED_STATES)
        return index | {(None, job.submission_id): job for job in queued_last}

    def _reconcile_submission(self, submission: Submission) -> None:
        """Accept or withdraw a submission for which no reply was recorded."""
        submission_id, _ = submitter.read_reply(self._journal, self._backend, submission)
        if submission_id is None:
            jobs = self._backend.list_queued_jobs([submission], max_age=0)
            submission_id = next((job.submission_id for job in jobs if job.name == submission.name), None)
        if submission_id is None and not any((self._journal.directory / submission.directory).glob("*.record")):
            submitter.withdraw_submission(self._journal, submission)
        else:
            event = records.SubmissionAccepted(submission.number, self._clock.now(), submission_id or "")
            self._journal.append_events(event)

    def _read_started_tasks(self, submission: Submission, job_index: int) -> _StartedTasks:
        """Return the records of the job's tasks that have started but have no result. Tasks start in order."""
        submission_directory = self._journal.directory / submission.directory
        started_tasks = []
        for task_id in self._state.list_unfinished_tasks(submission, job_index):
            if (record := read_record(submission_directory, task_id)) is None:
                break
            started_tasks.append((task_id, record))
        return started_tasks

    def _build_result(self, task_id: int, record: TaskRecord | None, outcome: JobOutcome | None) -> TaskResult:
        task = self._state.tasks[task_id]
        if task.completion_files and outcome:
            return done_files.build_result(task_id, task, outcome)
        task_directory = self._journal.directory / task.directory
        return task_results.build_result(task_id, task, self._state.get_step(task), task_directory, record, outcome)

    def _record_packed_results(self, submission: Submission, job_index: int) -> None:
        """Record the finished tasks of a running job, except the last: the job's end may be what terminated it."""
        results = [
            self._build_result(task_id, record, outcome=None)
            for task_id, record in self._read_started_tasks(submission, job_index)[:-1]
            if "status" in record
        ]
        if results:
            self._journal.append_events(records.TasksFinished(results))

    def _record_dequeued_jobs(self, jobs: list[_DequeuedJob], max_age: float) -> None:
        """End each job whose accounting record has arrived or is overdue, and start the timeout of the others."""
        timeout = 0 if self._backend.is_local else self._state.header.platform.accounting_delay
        attempts_by_id: dict[str, list[Attempt]] = {}
        has_query_failed = False
        try:
            if accepted_jobs := [(job.submission, job.job_index) for job in jobs if job.submission.id]:
                attempts_by_id = self._backend.fetch_attempts(accepted_jobs, max_age)
        except AccountingUnavailableError:
            timeout = 0
        except SchedulerError as error:
            warn(f"waiting for the accounting records: {error}")
            has_query_failed = True
        now = self._clock.now()
        events: list[records.Event] = []
        newly_dequeued: dict[int, list[int]] = defaultdict(list)
        for job in jobs:
            submission, job_index, _ = job
            attempts = attempts_by_id.get(self._backend.format_job_id(submission, job_index), [])
            elapsed = now - submission.dequeue_times.get(job_index, now)
            if event := self._finalize_job(job, attempts, elapsed, timeout, has_query_failed=has_query_failed):
                arrivals.remove_scratch_files(self._journal, submission.get_task_ids(job_index))
                events.append(event)
            elif job_index not in submission.dequeue_times:
                newly_dequeued[submission.number].append(job_index)
        events += (records.JobsDequeued(number, now, job_indexes) for number, job_indexes in newly_dequeued.items())
        self._journal.append_events(*events)

    def _finalize_job(
        self, job: _DequeuedJob, attempts: list[Attempt], elapsed: float, timeout: float, *, has_query_failed: bool
    ) -> records.JobEnded | None:
        """Return the end event of a job that left the queue `elapsed` seconds ago, or None to keep waiting."""
        submission, job_index, queue_state = job
        started_tasks = self._read_started_tasks(submission, job_index)
        expected_files = self._state.tasks[submission.get_task_ids(job_index)[0]].completion_files
        has_completion_file = expected_files and done_files.has_completion_file(expected_files)
        if attempts and attempts[-1].state not in _NON_FINAL_STATES:
            # A file that a compute node wrote may appear late on a shared file system.
            is_file_missing = expected_files and not has_completion_file and attempts[-1].state == "completed"
            if is_file_missing and elapsed < timeout:
                return None
            return self._build_end_event(submission, job_index, started_tasks, attempts)
        is_cancelled = job_index in submission.cancellations
        has_exit_status = started_tasks and "status" in started_tasks[-1][1]
        is_outcome_known = queue_state or has_completion_file or is_cancelled or has_exit_status
        if not is_outcome_known and (attempts or has_query_failed):
            timeout *= 10  # the accounting is lagging, and nothing else says how the job ended
        if elapsed < timeout and not (is_cancelled and not started_tasks):
            return None
        previous_attempts = [attempt for attempt in attempts if attempt.state not in ("pending", "running")]
        return self._build_end_event(submission, job_index, started_tasks, [*previous_attempts, Attempt(queue_state)])

    def _build_end_event(
        self, submission: Submission, job_index: int, started_tasks: _StartedTasks, attempts: list[Attempt]
    ) -> records.JobEnded:
        submission_directory = self._journal.directory / submission.directory
        final_state = attempts[-1].state
        state, reason = submission.cancellations.get(job_index, (final_state, None))
        log_file = submission_directory / f"{job_index}.log"
        outcome = JobOutcome(state, reason, log_file, is_worker_lost=self._backend.is_local and not final_state)
        results = []
        for task_id, record in started_tasks:
            has_job_continued = task_id != started_tasks[-1][0] and "status" in record
            results.append(self._build_result(task_id, record, None if has_job_continued else outcome))
        # Tasks that never started are resubmitted, but only after progress, so that the retries terminate.
        unfinished_tasks = self._state.list_unfinished_tasks(submission, job_index)
        if outcome.is_worker_lost:
            has_progressed = (submission_directory / "1.log").exists()
        else:
            has_progressed = bool(started_tasks) or len(unfinished_tasks) < len(submission.get_task_ids(job_index))
        if not has_progressed or state == "cancelled" or job_index in submission.cancellations:
            results += (
                self._build_result(task_id, None, outcome) for task_id in unfinished_tasks[len(started_tasks) :]
            )
        return records.JobEnded(submission.number, job_index, attempts, results)
