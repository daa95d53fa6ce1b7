"""The parameters that calibration infers, and how they change a machine and a policy."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from corehours.simulation.inputs import Integers, Limit, Machine, Outage, Policy

type Quantity = Literal["max_cores", "max_jobs"]

QUANTITIES: tuple[Quantity, ...] = ("max_cores", "max_jobs")


class GroupLimit(NamedTuple):
    """What one user or queue may run at once."""

    column: str  # `user` or `queue`
    group: int | None  # None stands for each group that has no limit of its own
    quantity: Quantity
    value: float


@dataclass(frozen=True, eq=False)
class Calibration:
    """Apart from `outages`, each parameter is constant over the log. The default changes nothing."""

    outages: tuple[Outage, ...] = ()
    usable_share: float = 1.0
    limits: tuple[GroupLimit, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.outages and not self.limits and self.usable_share == 1

    def set_limits(self, limits: Iterable[GroupLimit]) -> Self:
        """Return a copy with `limits`, each of which replaces the previous limit of its group."""
        limits_by_group = {(limit.column, limit.group): limit for limit in (*self.limits, *limits)}
        return replace(self, limits=tuple(limits_by_group.values()))

    def apply_to_machine(self, machine: Machine) -> Machine:
        return replace(machine, outages=(*machine.outages, *self.outages), usable_share=self.usable_share)

    def apply_to_policy(self, policy: Policy, groups: Mapping[str, Integers]) -> Policy:
        """Add the limits to those of `policy`. `groups` has each job's group for each column."""
        limits = list(policy.limits)
        for column in dict.fromkeys(limit.column for limit in self.limits):
            maxima = np.full((len(QUANTITIES), groups[column].max() + 1), math.inf)
            for limit in sorted(self.limits, key=lambda limit: limit.group is not None):
                if limit.column == column:
                    members = slice(None) if limit.group is None else slice(limit.group, limit.group + 1)
                    maxima[:, members] = math.inf
                    maxima[QUANTITIES.index(limit.quantity), members] = limit.value
            limits.append(Limit(groups=groups[column], max_cores=maxima[0], max_jobs=maxima[1]))
        return replace(policy, limits=tuple(limits))
