"""Find in the record the values that are worth simulating: candidates for outages, limits and effective capacity."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corehours.simulation.calibration.parameters import QUANTITIES, GroupLimit
from corehours.simulation.calibration.record import PERIOD, Record, Steps
from corehours.simulation.inputs import Floats, Integers, Machine, Outage

MIN_OUTAGE_DURATION = 7200.0
_MIN_WAITING_USERS = 3  # Fewer users may all be waiting for their own limits or dependencies.
_MIN_BLOCKED_SHARE = 0.005  # of the total wait


class Stall(NamedTuple):
    """An interval in which no job started, although jobs were waiting and the machine was nearly empty."""

    last_start: float  # of any job before it
    drain_time: float  # when the machine became nearly empty
    deadline: float  # when it would have, had all jobs run to their time limits
    end: float

    def to_outage(self) -> Outage:
        """Return a planned outage if the time limits show that the scheduler knew of it, or else an unplanned one."""
        if self.deadline < self.end:
            return Outage(start=self.deadline, end=self.end)
        return Outage(start=self.drain_time, end=self.end, is_planned=False)


def build_capacity_steps(machine: Machine, *, include_downtime: bool = False) -> Steps:
    """Return the cores of `machine` that are up, or with `include_downtime` all those that are in service."""
    outages = [outage for outage in machine.outages if not include_downtime or math.isinf(outage.end - outage.start)]
    times = np.unique([-math.inf, *(time for outage in outages for time in (outage.start, outage.end))])
    values = np.zeros(len(times) + 1)
    starts, ends = np.array([(outage.start, outage.end) for outage in outages]).reshape(-1, 2).T
    for index, time in enumerate(times):
        up_shares = np.ones(len(machine.cores))
        for outage in (outages[active] for active in np.flatnonzero((starts <= time) & (time < ends))):
            up_shares[slice(None) if outage.nodes is None else outage.nodes] -= outage.share
        values[index + 1] = up_shares.clip(0) @ machine.cores
    return Steps(times, values)


def find_stalls(record: Record, capacity: Steps, max_occupancy: float) -> list[Stall]:
    """Return the stalls that `capacity` does not explain. Nearly empty means at most the share `max_occupancy`."""
    jobs, users = record.jobs, record.groups["user"]
    min_user_count = min(_MIN_WAITING_USERS, len(np.unique(users)))
    limit_end = record.start + np.fmax(jobs.time_limit, jobs.duration)
    # After the last arrival, the log lacks the jobs that kept the machine busy.
    start_times = np.unique(record.start[record.start <= jobs.arrival.max()])
    gaps = np.flatnonzero(np.diff(start_times) >= MIN_OUTAGE_DURATION)
    last_starts, ends = start_times[gaps], start_times[gaps + 1]
    latest_begins = ends - MIN_OUTAGE_DURATION
    up_cores = capacity.evaluate(latest_begins)
    is_candidate = record.occupancy.evaluate(latest_begins) <= max_occupancy * up_cores
    is_candidate &= (up_cores > 0) & (up_cores > max_occupancy * capacity.evaluate(ends))
    stalls = []
    for last_start, end, cores in zip(
        last_starts[is_candidate], ends[is_candidate], up_cores[is_candidate], strict=True
    ):
        is_waiting = (jobs.arrival <= end - MIN_OUTAGE_DURATION) & (record.start >= end)
        if len(np.unique(users[is_waiting])) >= min_user_count:
            is_running = (record.start <= last_start) & (record.end > last_start)
            drain_time, deadline = (
                _find_drain_time(end_times[is_running], jobs.cores[is_running], max_occupancy * cores, last_start + 1)
                for end_times in (record.end, limit_end)
            )
            stalls.append(Stall(float(last_start), drain_time, deadline, float(end)))
    return stalls


def _find_drain_time(end_times: Floats, cores: Integers, max_cores: float, earliest: float) -> float:
    """Return the first time from `earliest` at which the jobs that have not ended hold at most `max_cores`."""
    latest_first = np.argsort(-end_times)
    return float(end_times[latest_first][np.cumsum(cores[latest_first]) > max_cores].max(initial=earliest))


def compute_sustained_share(record: Record, capacity: Steps) -> float:
    """Return the highest recorded utilization of any period. The effective capacity was at least that."""
    starts = np.arange(record.jobs.arrival.min(), record.jobs.arrival.max() + 1, PERIOD / 2)
    used, provided = (steps.integrate(starts, starts + PERIOD) for steps in (record.occupancy, capacity))
    return float((used / provided.clip(1)).max())


def list_limit_candidates(
    record: Record, capacity: Steps, column: str, groups: Sequence[int], quantiles: Sequence[float]
) -> list[GroupLimit]:
    """Return limits at the peak of `groups` of `column`, and at `quantiles` of their levels while they were blocked.

    A group is blocked while it has waiting jobs of whose mean size one would fit in the idle cores. The list has the
    same length for every group, and is empty if they were hardly ever blocked. Several `groups` get a common limit.
    """
    samples = [_sample_levels(record, capacity, np.flatnonzero(record.groups[column] == group)) for group in groups]
    weights, *levels = np.hstack([np.zeros((1 + len(QUANTITIES), 0)), *samples])
    if weights.sum() < _MIN_BLOCKED_SHARE * record.total_wait:
        return []
    return [
        GroupLimit(column, groups[0] if len(groups) == 1 else None, quantity, float(value))
        for quantity, values in zip(QUANTITIES, levels, strict=True)
        for value in (values.max(), *np.quantile(values, quantiles, method="inverted_cdf", weights=weights))
    ]


def _sample_levels(record: Record, capacity: Steps, members: Integers) -> Floats:
    """Return three rows for the intervals in which `members` ran: their blocked wait, running cores and jobs."""
    arrival, start, end = record.jobs.arrival[members], record.start[members], record.end[members]
    amounts = (record.jobs.cores[members], np.ones(len(members)))
    edges = np.unique(np.concatenate([arrival, start, end]))
    edges = edges[~np.isnan(edges)]
    times = edges[:-1]
    waiting_cores, waiting_jobs = (Steps.from_intervals(arrival, start, amount).evaluate(times) for amount in amounts)
    running_cores, running_jobs = (Steps.from_intervals(start, end, amount).evaluate(times) for amount in amounts)
    idle_cores = capacity.evaluate(times) - record.occupancy.evaluate(times)
    blocked_wait = np.diff(edges) * waiting_jobs.clip(0) * (idle_cores * waiting_jobs >= waiting_cores)
    return np.array([blocked_wait, running_cores, running_jobs])[:, running_jobs > 0]
