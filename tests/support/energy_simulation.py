"""Generate a small random machine with its jobs, and simulate its power second by second and node by node."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from random import Random

import corehours
from support.samples import ORIGIN

HORIZON = 120  # seconds
JOULES_PER_KWH = 3.6e6
PUE = {"east": 1.25, "west": 1.5}


def format_time(second):
    return f"{ORIGIN + timedelta(seconds=second):%Y-%m-%dT%H:%M:%S}"


@dataclass(eq=False)
class Node:
    cluster: str
    name: str
    queue: str
    cores: int
    gpus: int
    since: int
    upgrade_time: int  # from which its watts are doubled
    down_seconds: range

    def get_watts(self, second):
        """Return the idle and peak watts of the node, and of one of its GPUs."""
        return [
            watts * (2 if second >= self.upgrade_time else 1) for watts in (30 + self.cores, 50 * self.cores, 7, 90)
        ]


@dataclass(eq=False)
class Job:
    user: str
    nodes: list
    share: float  # of each node's cores and GPUs
    seconds: range
    cpu_time: int  # 0 is not recorded
    measurement: int  # 0 is not recorded
    is_measured: bool = False
    joules: float = 0.0

    @property
    def cores(self):
        return round(sum(node.cores for node in self.nodes) * self.share)

    @property
    def load(self):
        return self.cpu_time / (self.cores * len(self.seconds)) if self.cpu_time else 1


@dataclass
class Simulation:
    nodes: list
    jobs: list
    intensities: list  # for each second
    machine_joules: float = 0.0
    parts: list = field(default_factory=list)  # (second, cluster, user or None, energy basis, joules)

    def sum_parts(self, get_key):
        """Return the kWh and the kg for each value of `get_key(second, cluster, user, basis)`."""
        totals = defaultdict(lambda: [0.0, 0.0])
        for second, cluster, user, basis, joules in self.parts:
            total = totals[get_key(second, cluster, user, basis)]
            total[0] += joules / JOULES_PER_KWH
            total[1] += joules / JOULES_PER_KWH * PUE[cluster] * self.intensities[second] / 1000
        return {key: total for key, total in totals.items() if total[0] > 1e-12}


def simulate_machine(seed):
    random = Random(seed)
    nodes = [*_generate_nodes(random, "east", 20), *_generate_nodes(random, "west", 3)]
    jobs_by_slot = defaultdict(list)  # by node and second
    jobs = _generate_jobs(random, nodes, jobs_by_slot)
    intensities = [value for _ in range(HORIZON // 15) for value in [random.randrange(20, 800)] * 15]
    simulation = Simulation(nodes, jobs, intensities)
    for job in jobs:
        is_alone = all(jobs_by_slot[node, second] == [job] for node in job.nodes for second in job.seconds)
        job.is_measured = is_alone and job.measurement > 0
        job.joules = job.measurement if job.is_measured else 0
    for node in nodes:
        for second in range(node.since, HORIZON):
            _simulate_node(simulation, node, second, jobs_by_slot[node, second])
    for job in jobs:
        basis = "measured" if job.is_measured else "estimated"
        watts = job.joules / len(job.seconds)
        simulation.parts += [(second, job.nodes[0].cluster, job.user, basis, watts) for second in job.seconds]
    return simulation


def _simulate_node(simulation, node, second, jobs):
    if any(job.is_measured for job in jobs):
        simulation.machine_joules += jobs[0].measurement / len(jobs[0].seconds) / len(jobs[0].nodes)
        return
    idle, peak, gpu_idle, gpu_peak = node.get_watts(second)
    allocated_share = sum(job.share for job in jobs)
    for job in jobs:
        job.joules += job.share * (idle + (peak - idle) * job.load + node.gpus * gpu_peak)
    # Of a node that is down, only the part that still runs jobs is counted.
    powered_share = allocated_share if second in node.down_seconds else 1
    simulation.machine_joules += (
        powered_share * (idle + node.gpus * gpu_idle)
        + (peak - idle) * sum(job.share * job.load for job in jobs)
        + (gpu_peak - gpu_idle) * node.gpus * allocated_share
    )
    idle_watts = (powered_share - allocated_share) * (idle + node.gpus * gpu_idle)
    simulation.parts.append((second, node.cluster, None, "estimated", idle_watts))


def _generate_nodes(random, cluster, count):
    nodes = []
    while len(nodes) < count:
        queue, cores, gpus = random.choice([("cpu", 4, 0), ("cpu", 8, 0), ("gpu", 16, 4)])
        since, upgrade_time = random.choice([0, 0, 30]), random.choice([HORIZON, random.randrange(40, HORIZON)])
        for _ in range(random.randint(1, count // 2 + 1)):
            down_start = random.randrange(HORIZON)
            down_seconds = range(down_start, down_start + random.choice([0, 0, 25]))
            # Both clusters have the same node names.
            nodes.append(Node(cluster, f"n{len(nodes):02}", queue, cores, gpus, since, upgrade_time, down_seconds))
    return nodes


def _generate_jobs(random, nodes, jobs_by_slot):
    jobs = []
    for _ in range(70):
        first = random.randrange(len(nodes))
        candidates = nodes[first : first + random.choice([1, 1, 2, 3, 18]) : random.choice([1, 1, 2])]
        start = random.randrange(0, HORIZON - 5, 5)
        seconds = range(start, min(start + random.choice([1, 5, 10, 33]), HORIZON))
        job_nodes = [node for node in candidates if node.cluster == nodes[first].cluster and node.since <= start]
        share = random.choice([0.25, 0.5, 1])
        slots = [jobs_by_slot[node, second] for node in job_nodes for second in seconds]
        if slots and all(sum(other.share for other in slot) + share <= 1 for slot in slots):
            job = Job(
                random.choice("ab"), job_nodes, share, seconds, 0, random.choice([0, random.randrange(900, 9000)])
            )
            job.cpu_time = random.choice([0, random.randint(1, job.cores * len(seconds))])
            jobs.append(job)
            for slot in slots:
                slot.append(job)
    return jobs


def load_simulation(simulation, directory):
    """Write the log and the site file of `simulation` to `directory`, and return its trace for the simulated time."""
    lines = ["JobID|Cluster|User|State|Start|End|TotalCPU|NNodes|NodeList|AllocTRES|ConsumedEnergyRaw"]
    for number, job in enumerate(simulation.jobs, 1):
        gpus = round(sum(node.gpus for node in job.nodes) * job.share)
        tres = f"billing=1,cpu={job.cores}" + (f",gres/gpu={gpus}" if gpus else "")
        values = [
            number, job.nodes[0].cluster, job.user, "COMPLETED", format_time(job.seconds.start),
            format_time(job.seconds.stop), f"{job.cpu_time // 60}:{job.cpu_time % 60:02}", len(job.nodes),
            ",".join(node.name for node in job.nodes), tres, job.measurement,
        ]  # fmt: skip
        lines.append("|".join(map(str, values)))
    (directory / "sacct.txt").write_text("\n".join(lines) + "\n")
    samples = [f"{format_time(second)},{simulation.intensities[second]}\n" for second in range(0, HORIZON, 15)]
    (directory / "carbon.csv").write_text("time,carbon_intensity\n" + "".join(samples))
    clusters = {
        name: {"pue": pue, "carbon_intensity": "carbon.csv", "node_groups": [], "outages": []}
        for name, pue in PUE.items()
    }
    for node in simulation.nodes:
        _describe_node(node, clusters[node.cluster])
    (directory / "site.yaml").write_text(json.dumps({"timezone": "UTC", "clusters": clusters}))
    trace = corehours.load(directory / "sacct.txt", site=directory / "site.yaml")
    return trace.filter(since=format_time(0), until=format_time(HORIZON))


def _describe_node(node, cluster):
    for start, end in [(node.since, node.upgrade_time), (node.upgrade_time, None)]:
        idle, peak, gpu_idle, gpu_peak = node.get_watts(start)
        group = {
            "nodes": node.name,
            "queues": [node.queue],
            "cores": node.cores,
            "idle_watts": idle,
            "peak_watts": peak,
        }
        if node.gpus:
            group |= {"gpus": node.gpus, "gpu_idle_watts": gpu_idle, "gpu_peak_watts": gpu_peak}
        group |= {key: format_time(second) for key, second in {"since": start, "until": end}.items() if second}
        cluster["node_groups"].append(group)
    if node.down_seconds:
        since, until = format_time(node.down_seconds.start), format_time(node.down_seconds.stop)
        cluster["outages"].append({"nodes": node.name, "since": since, "until": until})
