"""The state of a run, replayed from its journal alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from corehours.errors import InputError
from corehours.jobspec import Attempt
from corehours.journal import records
from corehours.journal.plan import Step, Task
from corehours.journal.records import Event, Header, TaskResult

type JobKey = tuple[int, int]  # a submission number and a job index

_EVENT_DECODER = msgspec.json.Decoder(Event)


@dataclass(eq=False)
class Submission:
    """One job array, whose jobs are indexed from 1, or a single job."""

    number: int
    name: str | None  # None if the job was adopted
    scheduler: str
    submit_time: float
    jobs: list[list[int]]  # the task ids of each job
    open_jobs: set[int]  # the indexes of the jobs that have not ended
    id: str | None = None  # None until the scheduler's reply is recorded
    replay_origin: float | None = None  # at the time of the submission
    # By job index:
    dequeue_times: dict[int, float] = field(default_factory=dict)
    cancellations: dict[int, tuple[str, str]] = field(default_factory=dict)  # the state and reason for its tasks
    attempts: dict[int, list[Attempt]] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        return self.scheduler == records.LOCAL

    @property
    def is_adopted(self) -> bool:
        return self.name is None

    @property
    def directory(self) -> str:
        """The submission's directory, relative to the run directory."""
        return format_submission_directory(self.number)

    def get_task_ids(self, job_index: int) -> list[int]:
        return self.jobs[job_index - 1]

    def is_packed(self, job_index: int) -> bool:
        return len(self.get_task_ids(job_index)) > 1


def format_submission_directory(submission_number: int) -> str:
    return f"submissions/submission-{submission_number}"


def format_job_name(header: Header, submission_number: int) -> str:
    """Return a job name that is unique to the submission and valid on every scheduler."""
    prefix = re.sub("[^A-Za-z0-9]+", "_", header.plan.name)[:40]
    if not prefix[:1].isalpha():
        prefix = f"b{prefix}"
    return f"{prefix}-{header.id}-{submission_number}"


class _VersionField(msgspec.Struct):
    version: int


def _decode_header(file_name: str, line: bytes) -> Header:
    try:
        if (version := msgspec.json.decode(line, type=_VersionField).version) > records.REPLAY_FORMAT_VERSION:
            raise InputError(f"{file_name}: journal format {version} is newer than this corehours; upgrade corehours")
        return msgspec.json.decode(line, type=Header)
    except ValueError as error:
        raise InputError(f"{file_name}, line 1: truncated or invalid journal header ({error})") from error


class RunState:
    """The tasks, submissions and results of a run. `file_name` names the journal in error messages."""

    def __init__(self, file_name: str, header_line: bytes) -> None:
        self.header = _decode_header(file_name, header_line)
        self.tasks: list[Task] = []
        self.unsubmitted_tasks: set[int] = set()
        self.assignments: dict[int, tuple[Submission, int]] = {}  # by task id, its submission and job index
        self.results: dict[int, TaskResult] = {}
        self.submissions: dict[int, Submission] = {}
        self.clusters: dict[str, str] = {}  # by scheduler, the cluster of its submissions
        self.replay_origin: float | None = None  # the time from which offsets count
        self._file_name = file_name
        self._line_number = 1
        self._has_plan = False

    @property
    def is_finished(self) -> bool:
        return len(self.results) == len(self.tasks) and not self.has_open_jobs

    @property
    def has_open_jobs(self) -> bool:
        return any(self.iter_open_submissions())

    @property
    def is_stalled(self) -> bool:
        """Whether tasks remain to be submitted while no job is pending or running."""
        return bool(self.unsubmitted_tasks) and not self.has_open_jobs

    def iter_open_submissions(self) -> Iterator[Submission]:
        """Yield the submissions with a job that has not ended."""
        return (submission for submission in self.submissions.values() if submission.open_jobs)

    def get_step(self, task: Task) -> Step:
        return self.header.plan.steps[task.step]

    def get_due_time(self, task_id: int) -> float:
        """Return when a replay's task had reached its offset, and its dependencies had ended."""
        task = self.tasks[task_id]
        origin = self.assignments[task_id][0].replay_origin if task_id in self.assignments else self.replay_origin
        assert task.arrival and origin is not None
        results = filter(None, map(self.results.get, task.needs))
        end_times = ((result.start_time or 0) + (result.duration or 0) for result in results)
        return max([origin + task.arrival.offset, *end_times])

    def list_work_package(self, task_id: int) -> list[int]:
        """Return the chain of tasks in the directory of `task_id` that leads to it, ending with `task_id`."""
        task = self.tasks[task_id]
        for dependency in (*task.needs, *task.after):
            if self.tasks[dependency].directory == task.directory:
                return [*self.list_work_package(dependency), task_id]
        return [task_id]

    def find_work_task(self, task_id: int) -> int:
        """Return the task that does the work of the case `task_id`, preferring one that runs in a batch job."""
        work_task_id = self.tasks[task_id].work_task_id
        if work_task_id is None:
            return task_id
        work_task = self.tasks[work_task_id]
        if work_task.completion_files and work_task_id not in self.assignments:
            return work_task.needs[0]  # no job was adopted, so the command itself did the work
        return work_task_id

    def list_unfinished_tasks(self, submission: Submission, job_index: int) -> list[int]:
        """Return the tasks of a job that have no result and are still assigned to `submission`."""
        return [
            task_id
            for task_id in submission.get_task_ids(job_index)
            if task_id not in self.results
            and task_id in self.assignments
            and self.assignments[task_id][0] is submission
        ]

    def apply_lines(self, data: bytes) -> int:
        """Apply the complete lines of `data` and return their size in bytes. A kill may have truncated the last."""
        complete_lines = data[: data.rfind(b"\n") + 1]
        for line in complete_lines.splitlines():
            self._line_number += 1
            try:
                if line.strip():
                    self.apply_event(_EVENT_DECODER.decode(line))
            except (ValueError, LookupError) as error:
                raise InputError(f"{self._file_name}, line {self._line_number}: invalid event ({error})") from error
        # The plan is written atomically with the header, so a kill cannot have truncated it.
        if not self._has_plan:
            raise InputError(f"{self._file_name}, line 2: the journal is truncated before the end of its plan")
        return len(complete_lines)

    def apply_event(self, event: Event) -> None:
        match event:
            case records.TasksPlanned(tasks):
                self._has_plan = True
                self.unsubmitted_tasks.update(range(len(self.tasks), len(self.tasks) + len(tasks)))
                self.tasks += tasks
            case records.SubmissionStarted():
                self._add_submission(event)
            case records.SubmissionAccepted(number, timestamp, submission_id):
                self.submissions[number].id = submission_id
                self.submissions[number].submit_time = timestamp
            case records.SubmissionWithdrawn(number):
                for job_index in list(self.submissions[number].open_jobs):
                    self._close_job(self.submissions[number], job_index)
            case records.JobsDequeued(number, timestamp, job_indexes):
                self.submissions[number].dequeue_times |= dict.fromkeys(job_indexes, timestamp)
            case records.CancellationRequested(number, job_indexes, state, reason):
                self.submissions[number].cancellations |= dict.fromkeys(job_indexes, (state, reason))
            case records.TasksFinished(results):
                self._store_results(results)
            case records.JobEnded(number, job_index, attempts, results):
                self._store_results(results)
                self.submissions[number].attempts[job_index] = attempts
                self._close_job(self.submissions[number], job_index)
            case records.TasksReset(task_ids):
                for task_id in task_ids:
                    del self.results[task_id]
                    self._requeue_task(task_id)
            case records.OriginSet(timestamp):
                self.replay_origin = timestamp

    def _add_submission(self, event: records.SubmissionStarted) -> None:
        name = None if event.is_adopted else format_job_name(self.header, event.submission)
        job_indexes = set(range(1, len(event.jobs) + 1))
        submission = Submission(event.submission, name, event.scheduler, event.time, event.jobs, job_indexes)
        submission.replay_origin = self.replay_origin
        self.submissions[submission.number] = submission
        if event.cluster:
            self.clusters[event.scheduler] = event.cluster
        for job_index, task_ids in enumerate(event.jobs, 1):
            self.unsubmitted_tasks.difference_update(task_ids)
            self.assignments |= dict.fromkeys(task_ids, (submission, job_index))

    def _store_results(self, results: list[TaskResult]) -> None:
        for result in results:
            if not 0 <= result.task_id < len(self.tasks):
                raise ValueError(f"there is no task {result.task_id}")
            self.results[result.task_id] = result
            self.unsubmitted_tasks.discard(result.task_id)

    def _close_job(self, submission: Submission, job_index: int) -> None:
        submission.open_jobs.remove(job_index)
        for task_id in self.list_unfinished_tasks(submission, job_index):
            self._requeue_task(task_id)

    def _requeue_task(self, task_id: int) -> None:
        self.assignments.pop(task_id, None)
        self.unsubmitted_tasks.add(task_id)
