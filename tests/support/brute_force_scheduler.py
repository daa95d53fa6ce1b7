"""A scheduler for small integer inputs that tries every second and every node, and random inputs for it."""

import math
import random
from collections import Counter

import numpy as np

from corehours.simulation.inputs import Jobs, Limit, Machine, Outage, Policy, Priority

MIB = 2**20
TICK = 100  # seconds; all times are multiples of it
HORIZON = 400  # ticks


def draw_case(seed, backfill, has_nodes):
    """Return random jobs, a machine and a policy."""
    generator = random.Random(seed)
    job_count = generator.randint(1, 25)

    def draw(choices, count=job_count):
        return np.array([generator.choice(choices) for _ in range(count)])

    duration = draw(range(1, 7)) * float(TICK)
    times = {"arrival": draw(range(generator.choice([1, 10, 40]))) * float(TICK), "duration": duration}
    times["time_limit"] = duration + draw([0, 0, 1, 4, -1, math.nan]) * TICK
    if has_nodes:
        # Nodes without a queue make the sets of nodes span several words.
        node_count = generator.choice([4, 6, 40])
        queue_nodes = np.zeros((3, node_count), bool)
        used_nodes = generator.sample(range(node_count), min(node_count, 6))
        for row in queue_nodes:
            row[generator.sample(used_nodes, generator.randint(1, 4))] = True
        machine = {"cores": draw([2, 4], node_count), "memory": draw([4.0, 8.0], node_count) * MIB}
        machine |= {"gpus": draw([0.0, 2.0], node_count), "queue_nodes": queue_nodes}
        nodes = draw([1, 1, 1, 2, 3])
        sizes = {"nodes": nodes, "cores": nodes * draw([1, 1, 2]), "memory": nodes * draw([0.0, 1.0, 3.0]) * MIB}
        sizes |= {"gpus": nodes * draw([0, 0, 0, 0, 1]), "queue": draw(range(generator.randint(1, 3)))}
    else:
        used_nodes = [0]
        machine = vars(Machine.from_cores(generator.randint(4, 10))).copy()
        sizes = {"cores": draw([1, 1, 2, 3, 4, 5, 7])}
    machine["outages"] = tuple(
        Outage(
            start=start * TICK,
            end=(start + generator.randint(1, 8)) * TICK,
            nodes=np.array(generator.sample(used_nodes, generator.randint(1, min(len(used_nodes), 3)))),
            share=generator.choice([0.5, 1]),
            is_planned=generator.random() < 0.7,
        )
        for start in draw(range(-3, 40), generator.choice([0, 1, 5]))
    )
    limits = [
        Limit(groups=draw(range(3)), max_cores=draw([3, 6, math.inf], 3), max_jobs=generator.choice([1, 2, math.inf]))
        for _ in range(generator.choice([0, 0, 1, 2]))
    ]
    multifactor = Priority(
        age_weight=generator.choice([0, math.e]),
        size_weight=generator.choice([0, math.pi, -math.pi]),
        fair_share_weight=generator.choice([0, 3.7]),
        max_age=7 * TICK,
        half_life=9 * TICK,
        share_groups=draw(range(3)),
        shares=np.array([1.0, 2.3, 5.9]),
        offsets=draw([0, 0, math.sqrt(2)]),
    )
    policy = Policy(
        backfill=backfill,
        priority=generator.choice([Priority(), multifactor]),
        limits=tuple(limits),
        reservation_depth=generator.choice([3, 500, 500]),
    )
    return Jobs(**times, **sizes), Machine(**machine), policy


class BruteForceScheduler:
    """`reservations` has the time, the job and the reserved start of each reservation, in ticks."""

    def __init__(self, jobs, machine, policy):
        self.jobs, self.machine, self.policy = jobs, machine, policy
        zeros = np.zeros(len(jobs), int)
        self.arrival, self.duration = (jobs.arrival / TICK).astype(int), (jobs.duration / TICK).astype(int)
        self.limit = (np.fmax(jobs.time_limit, jobs.duration) / TICK).astype(int)
        self.queue = zeros if jobs.queue is None else jobs.queue
        self.chunk_count = jobs.cores if jobs.nodes is None else jobs.nodes
        totals = [jobs.cores, zeros, zeros] if jobs.nodes is None else [jobs.cores, jobs.memory / MIB, jobs.gpus]
        self.chunk = (np.array(totals) / self.chunk_count).T
        self.size = np.minimum(np.column_stack([machine.cores, machine.memory / MIB, machine.gpus]), 1e6)
        self.start, self.allocation, self.reservations = {}, {}, []
        self.usage = Counter()

    def run(self):
        """Return the start of each job in seconds."""
        all_nodes = range(len(self.size))
        waiting = [job for job in range(len(self.jobs)) if self.allocate(job, self.size, all_nodes)]
        self.pools = self.list_pools({self.queue[job] for job in waiting})
        self.update_time = first_arrival = min(self.arrival[waiting], default=0)
        event_times = {*self.arrival[waiting]}
        is_used = self.machine.queue_nodes[self.queue[waiting]].any(axis=0)
        outages = [outage for outage in self.machine.outages if is_used[outage.nodes].any()]
        event_times |= {bound // TICK for outage in outages for bound in (outage.start, outage.end)}
        for now in range(first_arrival, HORIZON):
            if waiting and now in event_times:
                self.update_usage(now)
                for pool in self.pools:
                    self.schedule([job for job in waiting if self.arrival[job] <= now and self.queue[job] in pool], now)
                waiting = [job for job in waiting if job not in self.start]
                event_times |= {start + self.duration[job] for job, start in self.start.items()}
        return np.array([self.start.get(job, math.nan) * TICK for job in range(len(self.jobs))])

    def list_pools(self, queues):
        pools = []
        for queue in queues:
            nodes = self.machine.queue_nodes
            connected = [pool for pool in pools if (nodes[list(pool)] & nodes[queue]).any()]
            pools = [*(pool for pool in pools if pool not in connected), {queue}.union(*connected)]
        return sorted(pools, key=min)

    def list_running(self, now):
        return [job for job, start in self.start.items() if start <= now < start + self.duration[job]]

    def project_free(self, now):
        """Return the free resources by tick and node, as the scheduler expects them at `now`."""
        free = np.tile(self.size, (HORIZON, 1, 1))
        for outage in self.machine.outages:
            if outage.is_planned or outage.start <= now * TICK:
                ticks = slice(max(outage.start // TICK, 0), max(outage.end // TICK, 0))
                free[ticks, outage.nodes, 0] -= np.rint(self.size[outage.nodes, 0] * outage.share)
        for job in self.list_running(now):
            self.subtract(free, job, self.start[job], self.allocation[job])
        return free

    def subtract(self, free, job, start, allocation):
        for node, count in allocation.items():
            free[start : start + self.limit[job], node] -= count * self.chunk[job]

    def allocate(self, job, available, nodes):
        """Return the chunks of `job` on each of the first `nodes` that have room, or None."""
        allocation = Counter()
        for node in (node for node in nodes if self.machine.queue_nodes[self.queue[job], node]):
            while allocation.total() < self.chunk_count[job] and all(
                (allocation[node] + 1) * self.chunk[job] <= available[node]
            ):
                allocation[node] += 1
        return allocation if allocation.total() == self.chunk_count[job] else None

    def find_start(self, job, free, now, later_nodes):
        for start in range(now, HORIZON):
            available = free[start : start + self.limit[job]].min(axis=0)
            if allocation := self.allocate(job, available, later_nodes if start > now else range(len(self.size))):
                return start, allocation
        raise AssertionError("HORIZON is too short")

    def schedule(self, queued_jobs, now):
        free = self.project_free(now)
        depth = self.policy.reservation_depth if self.policy.backfill == "conservative" else 1
        for job in sorted(queued_jobs, key=lambda job: (-self.compute_priority(job, now), self.arrival[job], job)):
            if not self.is_within_limits(job, now):
                continue
            full_nodes_first = sorted(range(len(self.size)), key=lambda node: free[now, node, 0] > 0)
            start, allocation = self.find_start(job, free, now, full_nodes_first)
            if start == now:
                self.start[job], self.allocation[job] = now, allocation
            elif self.policy.backfill == "fcfs":
                break
            elif depth:
                depth -= 1
                self.reservations.append((now, job, start))
            else:
                continue
            self.subtract(free, job, start, allocation)

    def is_within_limits(self, job, now):
        for limit in self.policy.limits:
            group = limit.groups[job]
            cores = [self.jobs.cores[other] for other in self.list_running(now) if limit.groups[other] == group]
            if len(cores) >= limit.max_jobs or (cores and sum(cores) + self.jobs.cores[job] > limit.max_cores[group]):
                return False
        return True

    def update_usage(self, now):
        """Add the core time since the last update, if that is five minutes ago, with the decay of its midpoint."""
        priority, elapsed = self.policy.priority, (now - self.update_time) * TICK
        if elapsed >= 300 and priority.share_groups is not None:
            decay = 0.5 ** (elapsed / priority.half_life)
            self.usage = Counter({group: usage * decay for group, usage in self.usage.items()})
            for tick in range(self.update_time, now):
                for job in self.list_running(tick):
                    self.usage[priority.share_groups[job]] += self.jobs.cores[job] * math.sqrt(decay)
            self.update_time = now

    def compute_priority(self, job, now):
        priority = self.policy.priority
        if priority.share_groups is None:
            return 0
        group = priority.share_groups[job]
        share = priority.shares[group] / priority.shares[: priority.share_groups.max() + 1].sum()
        return round(
            priority.offsets[job]
            + priority.size_weight * self.jobs.cores[job] / self.machine.cores.sum()
            + priority.age_weight * min((now - self.arrival[job]) * TICK / priority.max_age, 1)
            + priority.fair_share_weight * 2 ** -(self.usage[group] / (self.usage.total() or 1) / share),
            12,
        )
