"""The inputs of the event loop for one cluster: jobs, machine and policy. Times are seconds on any one axis."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Flags = NDArray[np.bool_]

_WEEK = 7 * 86400.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Jobs:
    """One element for each job, in source order, which breaks ties. Amounts are totals over a job's nodes."""

    arrival: Floats
    duration: Floats
    time_limit: Floats  # NaN or a value below `duration` means `duration`
    cores: Integers
    nodes: Integers | None = None  # 0 if unknown
    memory: Floats | None = None  # bytes; 0 if unknown
    gpus: Integers | None = None
    queue: Integers | None = None  # the row of `Machine.queue_nodes`; None means row 0

    def __len__(self) -> int:
        return len(self.arrival)


@dataclass(frozen=True, kw_only=True, eq=False)
class Outage:
    """An interval in which cores are unavailable. Either bound may be infinite."""

    start: float
    end: float
    nodes: Integers | None = None  # indexes of nodes; None means all
    share: float = 1.0  # the unavailable fraction of each node's cores
    # A job starts before a planned outage only if its time limit allows, so the nodes drain. An unplanned outage only
    # keeps jobs from starting while it lasts.
    is_planned: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class Machine:
    """One element for each node that ever existed. The time before and after a node's service is an outage."""

    cores: Integers
    memory: Floats  # bytes; infinite if unknown
    gpus: Floats  # infinite if unknown
    queue_nodes: Flags  # for each queue, whether it has each node
    queue_names: tuple[str | None, ...] = (None,)  # None stands for all queues that are not named
    node_names: NDArray[np.str_] | None = None  # a copy of a node has the name of its original
    outages: tuple[Outage, ...] = ()
    # The fraction of the machine that the scheduler can fill. A job that needs more takes all of that fraction.
    usable_share: float = 1.0

    @classmethod
    def from_cores(cls, cores: int, outages: tuple[Outage, ...] = ()) -> Self:
        """Return one pool of `cores`, which is a single node without limits on memory and GPUs."""
        unlimited = np.array([math.inf])
        queue_nodes = np.ones((1, 1), np.bool_)
        return cls(cores=np.array([cores]), memory=unlimited, gpus=unlimited, queue_nodes=queue_nodes, outages=outages)

    @property
    def is_pool(self) -> bool:
        return len(self.cores) == 1 and math.isinf(self.memory[0]) and math.isinf(self.gpus[0])

    def scale(self, factor: float) -> Self:
        """Return a machine with `factor` times the nodes of each type, at least one; or the cores of a pool."""
        if self.is_pool:
            return replace(self, cores=np.maximum(np.rint(self.cores * factor), 1).astype(np.int64))
        parts = []
        for nodes in self._group_nodes_by_type():
            node_count = max(round(len(nodes) * factor), 1)
            parts.append(nodes[np.arange(node_count) * len(nodes) // node_count])
        return self._copy_nodes(np.sort(np.concatenate(parts)))

    def add_nodes(self, queue: str, node_count: int) -> Self:
        """Return a machine with `node_count` more nodes of the most common type in `queue`, or fewer if negative."""
        is_member = self.queue_nodes[self.queue_names.index(queue)]
        nodes = max((nodes for nodes in self._group_nodes_by_type() if is_member[nodes[0]]), key=len)
        all_nodes = np.arange(len(self.cores))
        # The change applies to the entire period, so it prefers the nodes that are in service throughout.
        dated_nodes = [
            outage.nodes
            for outage in self.outages
            if outage.nodes is not None and math.isinf(outage.end - outage.start)
        ]
        is_dated = np.isin(nodes, np.concatenate([[], *dated_nodes]))
        nodes = nodes if is_dated.all() else nodes[~is_dated]
        if node_count < 0:
            removal_order = np.concatenate([np.setdiff1d(all_nodes[is_member], nodes), nodes])
            return self._copy_nodes(np.setdiff1d(all_nodes, removal_order[node_count:]))
        return self._copy_nodes(np.concatenate([all_nodes, nodes[np.arange(node_count) * len(nodes) // node_count]]))

    def keep_nodes_in_service(self, start: float, end: float) -> Self:
        """Return a machine without the nodes that were retired by `start`, or that are installed after `end`."""
        is_absent = np.zeros(len(self.cores), np.bool_)
        for outage in self.outages:
            if (
                math.isinf(outage.end - outage.start)
                and outage.share == 1
                and outage.start <= start <= end < outage.end
            ):
                is_absent[slice(None) if outage.nodes is None else outage.nodes] = True
        return self._copy_nodes(np.flatnonzero(~is_absent)) if is_absent.any() else self

    def _group_nodes_by_type(self) -> list[Integers]:
        """Return the indexes of each group of nodes with the same resources and queues."""
        features = np.vstack([self.cores, self.memory, self.gpus, self.queue_nodes])
        node_types = np.unique(features, axis=1, return_inverse=True)[1].ravel()
        return [np.flatnonzero(node_types == node_type) for node_type in range(node_types.max() + 1)]

    def _copy_nodes(self, nodes: Integers) -> Self:
        """Return a machine with a copy of each of `nodes`. A copy has the outages of its original."""
        outages = (
            outage if outage.nodes is None else replace(outage, nodes=np.flatnonzero(np.isin(nodes, outage.nodes)))
            for outage in self.outages
        )
        return replace(
            self,
            cores=self.cores[nodes],
            memory=self.memory[nodes],
            gpus=self.gpus[nodes],
            queue_nodes=self.queue_nodes[:, nodes],
            node_names=None if self.node_names is None else self.node_names[nodes],
            outages=tuple(outages),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Limit:
    """What each group of jobs, such as each user's, may run at once.

    A job that a limit blocks is skipped, and gets no reservation. A job above `max_cores` runs alone in its group.
    """

    groups: Integers  # for each job, its group, counted from 0
    max_cores: Floats | float = math.inf  # for each group, or one value for all
    max_jobs: Floats | float = math.inf


@dataclass(frozen=True, kw_only=True, eq=False)
class Priority:
    """A weighted sum of factors from 0 to 1, plus `offsets`. Ties go by arrival, so the default is FIFO."""

    age_weight: float = 0.0  # the factor is the time since arrival divided by `max_age`
    size_weight: float = 0.0  # the factor is the job's fraction of the machine's cores; negative favours small jobs
    fair_share_weight: float = 0.0  # the factor is 2 ** -(the group's fraction of all usage / its share)
    max_age: float = _WEEK
    half_life: float = _WEEK  # of usage; may be infinite
    share_groups: Integers | None = None  # for each job, the group that is charged, counted from 0
    shares: Floats | None = None  # for each group, in any unit; None means equal shares
    offsets: Floats | None = None  # for each job


@dataclass(frozen=True, kw_only=True, eq=False)
class Policy:
    backfill: Literal["fcfs", "easy", "conservative"] = "easy"
    priority: Priority = Priority()
    limits: tuple[Limit, ...] = ()
    # The blocked jobs that conservative backfilling reserves for in one pass. It bounds the cost of a long queue.
    reservation_depth: int = 100
