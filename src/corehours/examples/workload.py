"""Draw a year of job submissions, with daily, weekly and seasonal variation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from corehours.examples.cluster import DAY, EXPORT_TIME, HOUR, OUTAGES, YEAR_START, Queue, to_local_time
from corehours.examples.projects import PROJECTS, Application, Project

_MEAN_LOAD = 0.82  # the submitted work as a fraction of the installed capacity
_LOAD_BY_WEEKDAY = (1.2, 1.2, 1.15, 1.15, 1.1, 0.6, 0.6)
_LOAD_BY_MONTH = (0.93, 1.02, 1.02, 1.0, 1.05, 1.02, 0.96, 0.8, 1.0, 1.05, 1.08, 1.05)
_HOLIDAY_LOAD = 0.6
_SUBMISSIONS_BY_HOUR = (1, 1, 1, 1, 1, 1, 1, 2, 4, 7, 8, 8, 6, 7, 8, 8, 7, 6, 4, 3, 3, 3, 2, 2)
_MAX_MEMORY_SHARE = 0.98
_FIRST_USER_NUMBERS = {
    project.account: 1 + sum(other.user_count for other in PROJECTS[:index]) for index, project in enumerate(PROJECTS)
}


@dataclass(slots=True, kw_only=True)
class Job:
    """A submitted job. `duration` and `state` are its outcome, provided that it starts and ends before the export."""

    project: Project
    application: Application
    user: str
    qos: str
    submit_time: int
    eligible_time: int
    array_index: int | None
    node_count: int
    duration: int
    state: str
    cpu_efficiency: float
    gpu_load: float
    memory_share: float
    start_time: int | None = None
    node_indices: list[int] = field(default_factory=list)

    @property
    def time_limit(self) -> int:
        return self.application.limit_hours * HOUR

    @property
    def reserved_cores(self) -> int:
        """The cores of each node that no other job can use, because this job holds them or their memory."""
        return self.application.cores * self.application.memory_factor

    @property
    def gpus_per_node(self) -> int:
        queue = self.application.queue
        return queue.gpus * self.application.cores // queue.cores

    @property
    def elapsed(self) -> int:
        """The seconds that the job has run at the time of the export."""
        return 0 if self.start_time is None else min(self.duration, EXPORT_TIME - self.start_time)


def draw_jobs(queue: Queue, random: Random) -> Iterator[Job]:
    """Yield the jobs of `queue`, day by day, until each day's work reaches its target load."""
    rates = [
        (project, application, rate)
        for project in PROJECTS
        for application, rate in project.submission_rates.items()
        if application.queue is queue
    ]
    missing_core_seconds = 0.0
    for midnight in range(YEAR_START, EXPORT_TIME, DAY):
        year_fraction = (midnight - YEAR_START) / (EXPORT_TIME - YEAR_START)
        weights = [rate * (1 + project.annual_growth * year_fraction) for project, _, rate in rates]
        missing_core_seconds += _compute_demand(queue, midnight + 12 * HOUR) * random.uniform(0.85, 1.15)
        while missing_core_seconds > 0:
            [(project, application, _)] = random.choices(rates, weights)
            for job in _draw_submission(project, application, midnight, random):
                missing_core_seconds -= job.node_count * job.reserved_cores * job.duration
                yield job


def _compute_demand(queue: Queue, noon: int) -> float:
    """Return the core seconds that users submit to `queue` on the day of `noon`."""
    date = to_local_time(noon)
    load = _MEAN_LOAD * _LOAD_BY_WEEKDAY[date.weekday()] * _LOAD_BY_MONTH[date.month - 1]
    if (date.month, date.day) >= (12, 23):
        load *= _HOLIDAY_LOAD
    outages = [outage for outage in OUTAGES if outage.queue is queue and outage.start_time <= noon < outage.end_time]
    node_count = queue.count_installed_nodes(noon) - sum(len(outage.node_indices) for outage in outages)
    return load * node_count * queue.cores * DAY


def _draw_submission(project: Project, application: Application, midnight: int, random: Random) -> Iterator[Job]:
    """Yield one job, or all tasks of one array."""
    [hour] = random.choices(range(24), _SUBMISSIONS_BY_HOUR)
    submit_time = midnight + hour * HOUR + random.randrange(HOUR)
    has_dependency = random.random() < 0.1
    eligible_time = submit_time + (random.randrange(12 * HOUR) if has_dependency else 0)
    # A few users of each project submit most of its jobs.
    user_number = _FIRST_USER_NUMBERS[project.account] + int(project.user_count * random.random() ** 2)
    qos = "high" if random.random() < 0.04 else "normal"
    node_count = random.choice(application.node_counts)
    array_size = random.choice(application.array_sizes)
    for task_index in range(array_size):
        state, duration = _draw_outcome(application, random)
        memory_share = min(application.memory_share * random.uniform(0.8, 1.2), _MAX_MEMORY_SHARE)
        yield Job(
            project=project,
            application=application,
            user=f"user{user_number:03}",
            qos=qos,
            submit_time=submit_time,
            eligible_time=eligible_time,
            array_index=task_index if array_size > 1 else None,
            node_count=node_count,
            duration=duration,
            state=state,
            cpu_efficiency=application.cpu_efficiency * random.uniform(0.92, 1.04),
            gpu_load=application.gpu_load * random.uniform(0.85, 1.1),
            memory_share=_MAX_MEMORY_SHARE if state == "OUT_OF_MEMORY" else memory_share,
        )


def _draw_outcome(application: Application, random: Random) -> tuple[str, int]:
    """Return the final state and the duration of a job of `application`."""
    duration = math.ceil(application.median_hours * HOUR * random.lognormvariate(0, 0.45))
    rates = {"FAILED": application.failure_rate, "CANCELLED": 0.03, "OUT_OF_MEMORY": 0.008, "NODE_FAIL": 0.002}
    [state] = random.choices([*rates, "COMPLETED"], [*rates.values(), 1 - sum(rates.values())])
    if state != "COMPLETED":
        # Most errors occur soon after the start.
        duration = max(5, int(duration * random.random() ** 4))
    time_limit = application.limit_hours * HOUR
    return ("TIMEOUT", time_limit) if duration >= time_limit else (state, duration)
