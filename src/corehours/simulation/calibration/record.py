"""The recorded schedule of one cluster, and the error of a simulated schedule against it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from corehours.simulation.inputs import Floats, Integers, Jobs

PERIOD = 14 * 86400.0


@dataclass(frozen=True, eq=False)
class Record:
    """Jobs that ran, each with its recorded `start`. A NaN start or wait is unknown, and adds to no error."""

    jobs: Jobs
    start: Floats
    groups: Mapping[str, Integers]  # for `user` and for `queue`, the group of each job, counted from 0

    @cached_property
    def end(self) -> Floats:
        return self.start + self.jobs.duration

    @cached_property
    def wait(self) -> Floats:
        return np.maximum(self.start - self.jobs.arrival, 0)

    @cached_property
    def total_wait(self) -> float:
        return float(np.nansum(self.wait))

    @cached_property
    def period(self) -> Integers:
        """The index of the period in which each job arrived."""
        return ((self.jobs.arrival - self.jobs.arrival.min()) // PERIOD).astype(np.int64)

    @cached_property
    def occupancy(self) -> Steps:
        return Steps.from_intervals(self.start, self.end, self.jobs.cores)

    def find_period(self, time: float) -> int:
        return int((time - self.jobs.arrival.min()) // PERIOD)

    def compute_excess(self, wait: Floats) -> Floats:
        """Return by how much each `wait` exceeds the recorded one."""
        excess = wait - self.wait
        return np.where(np.isnan(excess), 0.0, excess)

    def compute_error(self, wait: Floats) -> float:
        """Return the sum over periods of |total `wait` - recorded total wait|, divided by the recorded total."""
        return float(self.compute_period_errors(wait).sum())

    def compute_period_errors(self, wait: Floats) -> Floats:
        return np.abs(np.bincount(self.period, self.compute_excess(wait))) / self.total_wait

    def compute_group_errors(self, wait: Floats, column: str) -> Floats:
        """Return the same error for the jobs of each group of `column`, also divided by the total of all jobs."""
        groups, period_count = self.groups[column], int(self.period.max()) + 1
        sums = np.bincount(
            groups * period_count + self.period, self.compute_excess(wait), (groups.max() + 1) * period_count
        )
        errors: Floats = np.abs(sums).reshape(-1, period_count).sum(axis=1) / self.total_wait
        return errors


@dataclass(frozen=True, eq=False)
class Steps:
    """A step function of time. It is 0 before the first of `times`, and `values[i + 1]` from `times[i]` on."""

    times: Floats
    values: Floats

    @classmethod
    def from_intervals(cls, start: Floats, end: Floats, amounts: Floats | Integers) -> Steps:
        """Return the sum of `amounts` over the intervals that contain each time."""
        is_known = ~np.isnan(start + end)
        start, end, amounts = start[is_known], end[is_known], amounts[is_known]
        times, indexes = np.unique(np.concatenate([start, end]), return_inverse=True)
        changes = np.bincount(indexes, np.concatenate([amounts, -amounts]), len(times))
        return cls(times, np.concatenate([[0.0], np.cumsum(changes)]))

    def evaluate(self, times: Floats) -> Floats:
        return self.values[np.searchsorted(self.times, times, "right")]

    def integrate(self, starts: Floats, ends: Floats) -> Floats:
        """Return the integral over each interval from `starts` to `ends`."""
        times = np.unique(np.concatenate([self.times[np.isfinite(self.times)], starts, ends]))
        integrals: Floats = np.concatenate([[0.0], np.cumsum(self.evaluate(times[:-1]) * np.diff(times))])
        return integrals[np.searchsorted(times, ends)] - integrals[np.searchsorted(times, starts)]
