"""Format the site file of the synthetic centre, and the tables that it names."""

import math
from collections.abc import Iterable, Iterator
from random import Random

from corehours.examples import cluster
from corehours.examples.cluster import DAY, EXPORT_TIME, HOUR, YEAR_START, Queue, parse_local_time, to_local_time
from corehours.examples.projects import PROJECTS, Project
from corehours.examples.workload import Job

_ALLOCATION_PERIOD = "2026-04-01", "2027-04-01"
_GPU_DEPARTMENT = "Computer science"  # its allocations are in GPU hours
_BURN_RATE_DAYS = 30

_SITE_TEMPLATE = """\
# SYNTHETIC DATA, written by `corehours examples`. No such centre exists, and all figures are invented.
timezone: {timezone}
currency: EUR
attributes: [projects.csv]
allocations: allocations.csv
clusters:
  {cluster_name}:
    pue: 1.25
    carbon_intensity: carbon.csv
    node_groups:
{node_groups}
    outages:
{outages}
    prices:
      - {{queue: compute, core_hour: 0.012, until: 2026-07-01}}
      - {{queue: compute, core_hour: 0.011, since: 2026-07-01}}
      - {{queue: compute, qos: high, core_hour: 0.02}}
      - {{queue: shared, core_hour: 0.015}}
      - {{queue: gpu, gpu_hour: 0.90}}
"""


def format_site_files(jobs: list[Job], random: Random) -> dict[str, str]:
    """Return the text of each file by its name. The allocations are sized by the usage of `jobs`."""
    outages = (
        f'      - {{nodes: "{outage.queue.format_node_list(outage.node_indices)}", '
        f"since: {_format_time(outage.start_time)}, until: {_format_time(outage.end_time)}}}"
        for outage in cluster.OUTAGES
    )
    site_text = _SITE_TEMPLATE.format(
        timezone=cluster.TIMEZONE,
        cluster_name=cluster.CLUSTER_NAME,
        node_groups="\n".join(line for queue in cluster.QUEUES for line in _format_node_groups(queue)),
        outages="\n".join(outages),
    )
    projects = (f"{project.account},{project.department},{project.pi}" for project in PROJECTS)
    allocations = (_format_allocation(project, jobs) for project in PROJECTS)
    return {
        "site.yaml": site_text,
        "projects.csv": _format_csv("account,department,pi", projects),
        "allocations.csv": _format_csv("account,since,until,amount,unit", allocations),
        "carbon.csv": _format_csv("since,carbon_intensity", _draw_carbon_intensities(random)),
    }


def _format_node_groups(queue: Queue) -> Iterator[str]:
    groups = {range(queue.initial_node_count): ""}
    if queue.added_node_count:
        groups[range(queue.initial_node_count, queue.node_count)] = f", since: {_format_time(queue.expansion_time)}"
    gpus = f", gpus: {queue.gpus}, gpu_idle_watts: {queue.gpu_idle_watts}, gpu_peak_watts: {queue.gpu_peak_watts}"
    for node_indices, since in groups.items():
        yield (
            f'      - {{nodes: "{queue.format_node_list(node_indices)}", queues: [{queue.name}], cores: {queue.cores}, '
            f"threads_per_core: 1, memory: {queue.memory_gib}G{since},"
        )
        yield f"         idle_watts: {queue.idle_watts}, peak_watts: {queue.peak_watts}{gpus if queue.gpus else ''}}}"


def _format_allocation(project: Project, jobs: list[Job]) -> str:
    """Return an allocation that lasts for `project.remaining_days` after the export, at the project's burn rate."""
    unit = "gpu_hours" if project.department == _GPU_DEPARTMENT else "core_hours"

    def sum_hours(since: int) -> float:
        return sum(
            max(0, job.start_time + job.elapsed - max(job.start_time, since))
            * job.node_count
            * (job.gpus_per_node if unit == "gpu_hours" else job.application.cores)
            / HOUR
            for job in jobs
            if job.project is project and job.start_time is not None
        )

    since, until = _ALLOCATION_PERIOD
    burn_rate = sum_hours(EXPORT_TIME - _BURN_RATE_DAYS * DAY) / _BURN_RATE_DAYS
    amount = sum_hours(parse_local_time(since)) + project.remaining_days * burn_rate
    return f"{project.account},{since},{until},{round(amount, -3):.0f},{unit}"


def _draw_carbon_intensities(random: Random) -> Iterator[str]:
    """Yield a row for each day. The grid is cleaner in summer, and the weather persists for several days."""
    deviation = 0.0
    for day_index, noon in enumerate(range(YEAR_START + 12 * HOUR, EXPORT_TIME, DAY)):
        deviation = 0.7 * deviation + random.uniform(-60, 60)
        intensity = 340 + 70 * math.cos(math.tau * day_index / 365) + deviation
        yield f"{to_local_time(noon):%Y-%m-%d},{intensity:.0f}"


def _format_time(timestamp: int) -> str:
    return f"{to_local_time(timestamp):%Y-%m-%dT%H:%M}".removesuffix("T00:00")


def _format_csv(header: str, lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in (header, *lines))
