"""Place the synthetic jobs of one queue on its nodes, with EASY backfilling."""

import heapq
from bisect import insort
from collections.abc import Iterable
from itertools import count

from corehours.examples.cluster import EXPORT_TIME, HOUR, OUTAGES, Queue
from corehours.examples.workload import Job

_BACKFILL_DEPTH = 40
_PASS_INTERVAL = 60  # seconds between two scheduling passes
_RESERVATION_LIFETIME = HOUR
_HIGH_QOS_BONUS = 12 * HOUR  # a job of the QOS `high` ranks as if it had waited this much longer


def schedule_jobs(queue: Queue, jobs: Iterable[Job]) -> None:
    """Set `start_time` and `node_indices` of those `jobs` that start before the export."""
    _QueueScheduler(queue).run(sorted(jobs, key=lambda job: -job.eligible_time))


class _QueueScheduler:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._outages = [outage for outage in OUTAGES if outage.queue is queue]
        self._free_cores = [queue.cores] * queue.node_count
        self._pending_jobs: list[Job] = []
        self._running_jobs: list[tuple[int, int, Job]] = []  # a heap of (end time, sequence number, job)
        self._sequence_numbers = count()
        self._reserved_job: Job | None = None
        self._reservation_time = 0
        self._reservation_expiry_time = 0

    def run(self, future_jobs: list[Job]) -> None:
        """Simulate up to the export. `future_jobs` is in descending order of eligible time."""
        capacity_changes = [self._queue.expansion_time, *(outage.end_time for outage in self._outages), EXPORT_TIME]
        now = 0
        while True:
            event_times = [time for time in capacity_changes if time > now]
            if future_jobs:
                event_times.append(future_jobs[-1].eligible_time)
            if self._running_jobs:
                event_times.append(self._running_jobs[0][0])
            now = min(event_times) + -min(event_times) % _PASS_INTERVAL
            if now >= EXPORT_TIME:
                return
            while self._running_jobs and self._running_jobs[0][0] <= now:
                _release_nodes(heapq.heappop(self._running_jobs)[2], self._free_cores)
            while future_jobs and future_jobs[-1].eligible_time <= now:
                insort(self._pending_jobs, future_jobs.pop(), key=_get_rank)
            self._start_pending_jobs(now)

    def _start_pending_jobs(self, now: int) -> None:
        """Start jobs in the order of their rank. After a blocked job, start only those that cannot delay it."""
        reservation_time = None
        free_core_count = sum(self._free_cores[: self._queue.count_installed_nodes(now)])
        for job in self._pending_jobs[:_BACKFILL_DEPTH]:
            if reservation_time and now + job.time_limit > reservation_time:
                continue
            core_count = job.node_count * job.reserved_cores
            node_indices = self._find_nodes(job, now, self._free_cores) if core_count <= free_core_count else None
            if node_indices is None:
                reservation_time = reservation_time or self._reserve_start_time(job, now)
                continue
            job.start_time, job.node_indices = now, node_indices
            for index in node_indices:
                self._free_cores[index] -= job.reserved_cores
            free_core_count -= core_count
            heapq.heappush(self._running_jobs, (now + job.duration, next(self._sequence_numbers), job))
        self._pending_jobs = [job for job in self._pending_jobs if job.start_time is None]

    def _find_nodes(self, job: Job, start_time: int, free_cores: list[int]) -> list[int] | None:
        """Return nodes that have `free_cores` for `job`, and no outage between `start_time` and its time limit."""
        installed_count = self._queue.count_installed_nodes(start_time)
        reserved_cores = job.reserved_cores
        node_indices = [index for index in range(installed_count) if free_cores[index] >= reserved_cores]
        for outage in self._outages:
            if outage.start_time - job.time_limit < start_time < outage.end_time:
                node_indices = [index for index in node_indices if index not in outage.node_indices]
        # The fullest nodes come first, which keeps whole nodes free.
        node_indices.sort(key=free_cores.__getitem__)
        return sorted(node_indices[: job.node_count]) if len(node_indices) >= job.node_count else None

    def _reserve_start_time(self, blocked_job: Job, now: int) -> int:
        """Return the reserved start time of `blocked_job`, which is estimated again after _RESERVATION_LIFETIME."""
        if blocked_job is not self._reserved_job or now >= self._reservation_expiry_time:
            self._reserved_job, self._reservation_time = blocked_job, self._estimate_start_time(blocked_job, now)
            self._reservation_expiry_time = now + _RESERVATION_LIFETIME
        return self._reservation_time

    def _estimate_start_time(self, blocked_job: Job, now: int) -> int:
        """Return when `blocked_job` can start if all running jobs reach their time limits."""
        free_cores = self._free_cores.copy()
        limits = [(end - job.duration + job.time_limit, number, job) for end, number, job in self._running_jobs]
        for limit_time, _, job in sorted(limits):
            _release_nodes(job, free_cores)
            has_freed_node = free_cores[job.node_indices[0]] >= blocked_job.reserved_cores
            if has_freed_node and self._find_nodes(blocked_job, limit_time, free_cores):
                return limit_time
        return min((outage.end_time for outage in self._outages if outage.end_time > now), default=EXPORT_TIME)


def _get_rank(job: Job) -> int:
    return job.eligible_time - (_HIGH_QOS_BONUS if job.qos == "high" else 0)


def _release_nodes(job: Job, free_cores: list[int]) -> None:
    for index in job.node_indices:
        free_cores[index] += job.reserved_cores
