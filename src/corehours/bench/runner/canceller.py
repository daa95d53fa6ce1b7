"""Cancel the jobs whose cancellation was requested, and those that would stay pending indefinitely."""

from collections import defaultdict
from collections.abc import Callable

from corehours import nodes
from corehours.bench.runner.poller import QueuedJobs
from corehours.common import units
from corehours.common.clock import Clock
from corehours.journal import records
from corehours.journal.journal_file import Journal
from corehours.journal.state import JobKey, Submission
from corehours.schedulers.backend import Backend, QueuedJob

_GRACE_PERIOD = 5  # seconds; a scheduler's first pending reason may be transient
_NODE_LIST_MAX_AGE = 20


class JobCanceller:
    def __init__(self, journal: Journal, get_backend: Callable[[str], Backend], clock: Clock) -> None:
        self._journal = journal
        self._state = journal.state
        self._get_backend = get_backend
        self._clock = clock
        self._last_activity_time = clock.now()
        self._blocked_since: dict[JobKey, float] = {}
        self._cancelled_jobs: set[JobKey] = set()

    def cancel_jobs(self, queued_jobs: QueuedJobs, *, has_new_results: bool) -> None:
        """Request the cancellation of blocked jobs, and send each request in the journal to its scheduler once."""
        if has_new_results or any(job.state == "running" for job in queued_jobs.values()):
            self._last_activity_time = self._clock.now()
        self._request_cancellation_of_blocked_jobs(queued_jobs)
        for submission in self._state.iter_open_submissions():
            requested_jobs = {(submission.number, job_index) for job_index in submission.cancellations}
            if job_keys := requested_jobs.intersection(queued_jobs) - self._cancelled_jobs:
                job_indexes = sorted(job_index for _, job_index in job_keys)
                self._get_backend(submission.scheduler).cancel_jobs(submission, job_indexes)
                self._cancelled_jobs |= job_keys

    def _request_cancellation_of_blocked_jobs(self, queued_jobs: QueuedJobs) -> None:
        now = self._clock.now()
        reasons: dict[JobKey, str] = {}
        for (number, job_index), job in queued_jobs.items():
            submission = self._state.submissions[number]
            if job.state == "running" or submission.is_local or job_index in submission.cancellations:
                continue
            if reason := self._get_cancellation_reason(submission, job):
                reasons[number, job_index] = reason
        self._blocked_since = {job_key: self._blocked_since.get(job_key, now) for job_key in reasons}
        expired_jobs = defaultdict(list)
        for (number, job_index), reason in reasons.items():
            if now - self._blocked_since[number, job_index] >= _GRACE_PERIOD:
                expired_jobs[number, reason].append(job_index)
        self._journal.append_events(
            *(
                records.CancellationRequested(number, job_indexes, "failed", reason)
                for (number, reason), job_indexes in expired_jobs.items()
            )
        )

    def _get_cancellation_reason(self, submission: Submission, job: QueuedJob) -> str | None:
        """Return why a pending job should be cancelled, or None if it may keep waiting."""
        if job.state == "stuck":
            return f"the job can never start: {job.reason}"
        now = self._clock.now()
        max_wait = self._state.header.max_wait
        if max_wait and now - max(self._last_activity_time, submission.submit_time) > max_wait:
            return f"the job did not start within {units.format_duration(max_wait)}"
        requested_nodes = self._state.tasks[submission.jobs[0][0]].resources.node_list
        if requested_nodes and now - submission.submit_time > _GRACE_PERIOD:
            partition_nodes = self._get_backend(submission.scheduler).list_nodes(_NODE_LIST_MAX_AGE)
            unavailable_nodes = {node.name for node in partition_nodes if node.state == "unavailable"}
            if blocking_nodes := unavailable_nodes.intersection(nodes.expand(requested_nodes)):
                return f"the job cannot start: {nodes.fold(','.join(blocking_nodes))} is down, drained or reserved"
        return None
