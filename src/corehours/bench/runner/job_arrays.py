"""Group tasks into job arrays, and build the request and the task files of an array."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from corehours.bench.runner import job_scripts
from corehours.jobspec import Resources
from corehours.journal.plan import Task
from corehours.journal.records import LOCAL, Header
from corehours.schedulers.backend import JobRequest

_PACKED_JOB_OVERHEAD = 60  # seconds of a packed job's time limit that are reserved for the job script


class JobArray(NamedTuple):
    scheduler: str
    resources: Resources
    jobs: list[list[int]]  # the task ids of each job
    concurrency_limit: int | None
    is_packed: bool = False

    @property
    def task_ids(self) -> list[int]:
        return [*job for job in self.jobs]


def group_tasks(header: Header, tasks: list[Task], task_ids: Iterable[int]) -> Iterator[JobArray]:
    """Yield an array for each group of `task_ids` that can share one resource request.

    Each job of a replay is submitted by itself, so that they arrive in order.
    """
    groups: dict[tuple[str, Resources, int | None], list[int]] = defaultdict(list)
    for task_id in task_ids:
        task = tasks[task_id]
        step = header.plan.steps[task.step]
        if task.arrival:
            yield JobArray(header.scheduler, task.resources, [[task_id]], concurrency_limit=None)
            continue
        if header.get_scheduler(step) == LOCAL:
            groups[LOCAL, Resources(), header.concurrency_limit or step.concurrency_limit].append(task_id)
            continue
        resources = replace(task.resources, time=_compute_time_limit(header, task))
        if header.pack:
            # The largest core count suits all tasks, unless a launcher divides the cores among ranks.
            resources = replace(resources, time=None, cores=resources.cores if resources.ranks > 1 else 1)
        groups[header.scheduler, resources, header.concurrency_limit].append(task_id)
    for (scheduler, resources, concurrency_limit), group in groups.items():
        if header.pack and scheduler != LOCAL:
            yield _pack_tasks(header, tasks, group, resources)
        else:
            yield JobArray(scheduler, resources, [[task_id] for task_id in group], concurrency_limit)


def _pack_tasks(header: Header, tasks: list[Task], task_ids: list[int], resources: Resources) -> JobArray:
    """Divide `task_ids` evenly among as many jobs as may run concurrently."""
    task_count = len(task_ids)
    job_count = min(header.concurrency_limit or 1, task_count)
    jobs = [task_ids[task_count * i // job_count : task_count * (i + 1) // job_count] for i in range(job_count)]
    time_limits = [[_compute_time_limit(header, tasks[task_id]) or math.inf for task_id in job] for job in jobs]
    longest_task = max((limit for job in time_limits for limit in job if limit < math.inf), default=0)
    longest_job = max(map(sum, time_limits))
    time_limit = min(longest_job + _PACKED_JOB_OVERHEAD, header.platform.max_time)
    time_limit = max(time_limit, longest_task + _PACKED_JOB_OVERHEAD)
    cores = max(tasks[task_id].resources.cores for task_id in task_ids)
    resources = replace(resources, time=time_limit, cores=cores)
    return JobArray(header.scheduler, resources, jobs, header.concurrency_limit, is_packed=True)


def _compute_time_limit(header: Header, task: Task) -> float | None:
    """Return the time limit of `task` including its warm-ups."""
    return task.resources.time and task.resources.time * (1 + header.plan.steps[task.step].warmup)


def build_request(header: Header, tasks: list[Task], array: JobArray, job_name: str) -> JobRequest:
    time_limits = [_compute_time_limit(header, tasks[job[0]]) for job in array.jobs]
    return JobRequest(job_name, array.resources, time_limits, array.concurrency_limit, array.is_packed)


def iter_task_files(header: Header, tasks: list[Task], array: JobArray, run_directory: Path) -> Iterator[str]:
    """Yield the text of each job's task file. A case warms up unless it has just run on the same nodes."""
    previous_case = None
    for job in array.jobs:
        if array.scheduler != LOCAL:
            previous_case = None
        calls = []
        for task_id in job:
            task = tasks[task_id]
            warmup_count = 0 if task.case == previous_case else header.plan.steps[task.step].warmup
            calls.append(job_scripts.build_task_call(header, run_directory, task_id, task, warmup_count))
            previous_case = task.case
        yield "".join(calls)
