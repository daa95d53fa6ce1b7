"""The interface through which the benchmark runner submits, polls and cancels jobs."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from corehours.common.clock import Clock
from corehours.errors import SchedulerError
from corehours.jobspec import Attempt, Platform, Resources
from corehours.journal.records import LOCAL
from corehours.journal.state import Submission

SHELL = "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"
# File names in the directory of a submission.
JOB_SCRIPT = "job.sh"
TASK_LIBRARY = "task.sh"

type NodeState = Literal["idle", "busy", "unavailable"]


class AccountingUnavailableError(SchedulerError):
    """The site keeps no accounting, so the runner must not wait for a job's record."""


class JobRequest(NamedTuple):
    """One job, or an array of jobs with the same resources."""

    name: str
    resources: Resources
    time_limits: list[float | None]  # in seconds, one for each job
    concurrency_limit: int | None
    is_packed: bool

    @property
    def job_count(self) -> int:
        return len(self.time_limits)

    @property
    def is_array(self) -> bool:
        return self.job_count > 1

    @property
    def throttle_suffix(self) -> str:
        """The `%N` after an array's range. It is omitted where it has no effect, because old PBS versions reject it."""
        limit = self.concurrency_limit
        return f"%{limit}" if limit and limit < self.job_count else ""


class QueuedJob(NamedTuple):
    """A job in a scheduler's queue listing.

    `state` is pending, running, stuck (it can never start), or a final state while the scheduler still lists the job.
    """

    submission_id: str
    job_id: str
    name: str
    state: str
    reason: str = ""


class Node(NamedTuple):
    name: str
    state: NodeState
    hardware_type: str  # a description that is equal for nodes with the same hardware
    cores: int | None = None
    memory: int | None = None  # in bytes
    gpus: int | None = None


class Backend(ABC):
    """A scheduler, as one run uses it. A `max_age` is the maximum age in seconds of a cached response."""

    directive_prefix = ""  # starts a line of options in a job script; empty if the scheduler reads none
    array_index_variable: str  # holds a job's index in its array
    launcher = ""  # the default command that starts a job's ranks
    submission_id_pattern: str  # captures the id in the output of the submit command
    submit_limit_pattern = "(?!)"  # matches the rejections that cease as jobs end, or with a smaller array

    def __init__(self, name: str, platform: Platform, run_directory: Path, user: str, clock: Clock) -> None:
        self.name = name
        self.platform = platform
        self.run_directory = run_directory
        self.user = user
        self.clock = clock

    @property
    def is_local(self) -> bool:
        return self.name == LOCAL

    @staticmethod
    @abstractmethod
    def format_job_id(submission: Submission, index: int) -> str:
        """Return the `job_id` that the readers report for job number `index` of `submission`."""

    def build_directives(self, request: JobRequest) -> list[str]:
        """Return the job script's lines of options, without `directive_prefix`."""
        return []

    @abstractmethod
    def build_submit_command(self, submission: Submission, request: JobRequest) -> list[str]:
        """Return the command that submits JOB_SCRIPT, which is in its working directory and on its standard input."""

    def build_drain_command(self, node_list: str) -> str | None:
        """Return the shell command that takes `node_list` out of service, if the scheduler has one."""
        return None

    def fetch_cluster_name(self, max_age: float = 0) -> str | None:
        """Return the name of the cluster that this backend's commands address, or None if it has none."""
        return None

    @abstractmethod
    def list_queued_jobs(self, submissions: Sequence[Submission], max_age: float) -> list[QueuedJob]:
        """Return at least the unfinished jobs of `submissions`, from a response that is newer than all of them."""

    @abstractmethod
    def fetch_attempts(self, jobs: Sequence[tuple[Submission, int]], max_age: float) -> dict[str, list[Attempt]]:
        """Return the accounting records that exist for `jobs`, by job id and in chronological order."""

    @abstractmethod
    def cancel_jobs(self, submission: Submission, indexes: Sequence[int]) -> None: ...

    @abstractmethod
    def list_nodes(self, max_age: float = 0) -> list[Node]:
        """Return the nodes of the platform's partition."""

    def wait_for_change(self, submissions: Sequence[Submission], timeout: float) -> None:
        """Sleep for `timeout` seconds, or until one of `submissions` ends if that can be detected cheaply."""
        self.clock.sleep(timeout)
