"""Decide for each job of one cluster whether its measurement is its own, and otherwise estimate its energy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from corehours.model.energy import JOULES_PER_KWH
from corehours.model.energy.node_index import NodeIndex, NodeSums
from corehours.model.energy.overlaps import find_overlapping
from corehours.model.intervals import END, LENGTH, START
from corehours.model.time_axis import Clock
from corehours.model.timelines import CLOSE_OPEN_BOUNDS

_AMOUNT, _IDLE_WATTS, _PEAK_WATTS = pl.col("amount"), pl.col("idle_watts"), pl.col("peak_watts")
_IS_CPU, _IS_GPU = pl.col("resource") == "cpu", pl.col("resource") == "gpu"
HAS_POWER = _IDLE_WATTS.is_not_null() & _PEAK_WATTS.is_not_null()
# The quantities of a `capacity` row, which add up over nodes. The watts of a `gpu` row are those of one GPU.
NODE_QUANTITIES = {
    "sized_nodes": _IS_CPU & (_AMOUNT > 0),
    "node_cores": _IS_CPU * _AMOUNT,
    "node_gpus": _IS_GPU * _AMOUNT,
    "unrated_nodes": _IS_CPU & ~HAS_POWER,
    "unrated_gpus": (_IS_GPU & ~HAS_POWER) * _AMOUNT,
    "idle_watts": _IS_CPU * _IDLE_WATTS,
    "dynamic_watts": _IS_CPU * (_PEAK_WATTS - _IDLE_WATTS),
    "gpu_idle_watts": _IS_GPU * _AMOUNT * _IDLE_WATTS,
    "gpu_peak_watts": _IS_GPU * _AMOUNT * _PEAK_WATTS,
}
NEIGHBOR_COLUMNS = ("queue", "node_list", "started", "start", "end")
_TOLERANCE = 1e-6  # for means over time of whole numbers
_SLICE_ROWS = 100_000

_CORES, _NODE_CORES, _DURATION = pl.col("cores"), pl.col("node_cores"), pl.col("duration")
_ARE_SIZES_KNOWN = pl.col("sized_nodes") > pl.col("node_count") - _TOLERANCE
_GPUS, _NODE_GPUS = pl.col("gpus"), pl.col("node_gpus")
_HAS_STARTED = pl.col("started").ne_missing(False)
_HAS_NODE_LIST = pl.col("node_list").is_not_null()
_HAS_NODE_GPUS = (_NODE_GPUS > _TOLERANCE).fill_null(False)

# The facts that an estimate needs, each with the condition that a job lacks it.
_MISSING_FACTS = {
    "size": (_CORES * _DURATION).is_null(),
    "node_list": ~_HAS_NODE_LIST & ~(_NODE_CORES > 0).fill_null(False),
    "power": (pl.col("unrated_nodes") > _TOLERANCE).fill_null(True),
    "cores": _HAS_NODE_LIST & ~_ARE_SIZES_KNOWN.fill_null(False),
    "gpu_count": _GPUS.is_null() & ~pl.col("records_gpus") & _HAS_NODE_GPUS,
    "gpu_power": (_GPUS > 0).fill_null(False) & (~_HAS_NODE_GPUS | (pl.col("unrated_gpus") > _TOLERANCE)),
}


@dataclass(frozen=True, kw_only=True)
class ClusterEnergy:
    name: str | None
    jobs: pl.DataFrame  # of the cluster, with `JobEnergy`'s input columns
    capacity: pl.DataFrame  # the rows of its nodes. In these three tables, an open bound is infinite.
    hidden_intervals: pl.DataFrame  # `start` and `end` of the times in which other jobs may be missing from `jobs`
    size_corrections: (
        pl.DataFrame
    )  # `start`, `end` and the `amount` of cores by which the cluster differed from its nodes
    clock: Clock
    # Yields the NEIGHBOR_COLUMNS of the cluster's other jobs that ran at the same time as the given ones.
    iter_neighbors: Callable[[pl.DataFrame], Iterator[pl.DataFrame]]

    @cached_property
    def node_index(self) -> NodeIndex:
        return NodeIndex.from_node_lists(self._node_lists)

    @cached_property
    def energy_columns(self) -> pl.DataFrame:
        """The `entity`, `energy_kwh` and `is_measured` of `jobs`."""
        estimate = pl.lit(None, pl.Float64)
        if self.capacity.select(HAS_POWER.any()).item():
            estimate = pl.lit(self._evaluate_with_sums(self.jobs, _estimate_joules()))
        joules = pl.when("is_measured").then("consumed_energy").otherwise(estimate)
        jobs = self.jobs.with_columns(is_measured=self._mark_measured())
        return jobs.select("entity", energy_kwh=joules / JOULES_PER_KWH, is_measured="is_measured")

    @cached_property
    def job_energy(self) -> pl.DataFrame:
        """`jobs` with their `list` in `node_index`, `is_measured` and `energy_kwh`."""
        return self._indexed_jobs.with_columns(self.energy_columns)

    def find_missing_facts(self, entities: Sequence[int]) -> pl.DataFrame:
        """Return the `node_list` of the jobs among `entities`, and the first `fact` that their estimate lacks."""
        indices = self.jobs["entity"].is_in(entities).arg_true()
        if indices.is_empty():
            return pl.DataFrame(schema={"node_list": pl.String, "fact": pl.String})
        fact = pl.coalesce(pl.when(is_missing).then(pl.lit(name)) for name, is_missing in _MISSING_FACTS.items())
        jobs = self.jobs[indices]
        rows, row_indices = replace(self, jobs=jobs)._node_sums
        return jobs.hstack(rows[row_indices]).select("node_list", fact=fact)

    def list_allocations(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """Return the input of `find_overlapping` for `jobs`, which have a `job` number and a `list`."""
        return jobs.select("job", "list", time_start=START, time_end=END).join(self.node_index.ranges, "list")

    @cached_property
    def _indexed_jobs(self) -> pl.DataFrame:
        return self.jobs.with_columns(self.node_index.encode_lists(self._node_lists))

    @cached_property
    def _node_sums(self) -> NodeSums:
        node_rows = select_node_quantities(self.capacity.filter(role="provided"), NODE_QUANTITIES)
        return self.node_index.compute_mean_sums(self._indexed_jobs, node_rows, self.clock)

    def _evaluate_with_sums(self, jobs: pl.DataFrame, expression: pl.Expr) -> pl.Series:
        """Evaluate `expression` on all `jobs` and their sums of NODE_QUANTITIES, in slices that bound the memory."""
        rows, indices = self._node_sums
        rows = rows.select(name for name in rows.columns if name in expression.meta.root_names())
        slices = (
            jobs.slice(offset, _SLICE_ROWS).hstack(rows[indices.slice(offset, _SLICE_ROWS)])
            for offset in range(0, max(jobs.height, 1), _SLICE_ROWS)
        )
        results = (part.lazy().select(expression).collect(engine="in-memory").to_series() for part in slices)
        return pl.concat(results, rechunk=True)

    @cached_property
    def _node_lists(self) -> pl.Series:
        """A job without a node list gets all nodes of its queue or cluster, if any of them gives the same estimate."""
        node_lists = self.jobs["node_list"]
        nodes = self.capacity.filter(role="provided")
        if nodes.is_empty() or not self.jobs.select((~_HAS_NODE_LIST & _HAS_STARTED).any()).item():
            return node_lists
        watts = pl.col("idle_watts", "peak_watts") / pl.when(_IS_CPU).then(_AMOUNT).otherwise(1)
        nodes = nodes.filter(_AMOUNT.ne_missing(0)).with_columns(watts.round(9))
        is_uniform = pl.struct("resource", "idle_watts", "peak_watts").n_unique() == pl.col("resource").n_unique()
        all_nodes = pl.when(is_uniform).then(pl.col("node").unique().str.join(","))
        queues = nodes.explode("queues").drop_nulls("queues").group_by("queues").agg(node_list=all_nodes)
        candidates = pl.col("queue").replace_strict(
            queues["queues"], queues["node_list"], default=nodes.select(all_nodes).item(), return_dtype=pl.String
        )
        return self.jobs.select(pl.coalesce("node_list", candidates)).to_series()

    def _mark_measured(self) -> pl.Series:
        """Mark the jobs that have a measurement, and that no other job shared a node with."""
        jobs = self.jobs
        if jobs["consumed_energy"].null_count() == jobs.height:
            return pl.repeat(False, jobs.height, eager=True)
        is_shared, may_be_shared = self._mark_shared()
        indices = (jobs["consumed_energy"].is_not_null() & ~is_shared).arg_true()
        candidates = jobs.select(NEIGHBOR_COLUMNS)[indices]
        for neighbors in self.iter_neighbors(candidates):
            if neighbors.height:
                marks = replace(self, jobs=pl.concat([candidates, neighbors]))._mark_shared()
                is_shared, may_be_shared = (
                    old.clone().scatter(indices, old[indices] | new[: len(indices)])
                    for old, new in zip((is_shared, may_be_shared), marks, strict=True)
                )
        has_all_cores = _HAS_NODE_LIST & _ARE_SIZES_KNOWN & (_CORES > _NODE_CORES - _TOLERANCE)
        is_alone = ~pl.col("may_be_shared") | (has_all_cores & ~pl.col("is_shared"))
        # The overlaps of a job that took no time are not examined.
        is_measured = pl.col("consumed_energy").is_not_null() & _DURATION.ne_missing(0) & is_alone
        jobs = jobs.with_columns(is_shared=is_shared, may_be_shared=may_be_shared)
        return self._evaluate_with_sums(jobs, is_measured.fill_null(False))

    def _mark_shared(self) -> tuple[pl.Series, pl.Series]:
        """Mark the jobs that are known to have shared a node, and those that may have.

        A job that lacks its nodes may have run on any, and one that lacks its times may have run at any time.
        """

        def mark_overlapping(*allocations: pl.DataFrame) -> pl.Series:
            indices = find_overlapping(pl.concat(allocations, how="diagonal_relaxed")).drop_nulls()
            return pl.repeat(False, self.jobs.height, eager=True).scatter(indices, True)

        jobs = self._indexed_jobs.select("list", "node_list", "started", *CLOSE_OPEN_BOUNDS)
        jobs = jobs.with_row_index("job").filter(_HAS_STARTED)
        known = self.list_allocations(jobs.filter(_HAS_NODE_LIST, LENGTH.is_finite()))
        untimed = self.list_allocations(jobs.filter(_HAS_NODE_LIST, LENGTH.is_infinite()))
        unlocated = pl.concat([jobs.filter(~_HAS_NODE_LIST), self.hidden_intervals], how="diagonal").select(
            "job", time_start=START, time_end=END, start=0, end=max(self.node_index.nodes.height, 1)
        )
        is_shared = mark_overlapping(known)
        is_complete = untimed.is_empty() and unlocated.is_empty()
        return is_shared, is_shared if is_complete else mark_overlapping(known, untimed, unlocated)


def select_node_quantities(capacity: pl.DataFrame, quantities: dict[str, pl.Expr]) -> pl.DataFrame:
    """Return the `node`, the interval and the `quantities` of each row of `capacity`. An unknown quantity is 0."""
    columns = (quantity.cast(pl.Float64).fill_null(0).alias(name) for name, quantity in quantities.items())
    return capacity.select("node", START, END, *columns)


def _estimate_joules() -> pl.Expr:
    """Estimate a job's energy from the sums over its nodes. It is taken to hold and load the same share of each."""
    core_seconds = _CORES * _DURATION
    # A running job's CPU time covers only its finished steps. No node can exceed its peak.
    cpu_time = pl.when(pl.col("is_finished")).then("used_cpu_time").fill_null(core_seconds)
    cpu_time = cpu_time.clip(upper_bound=pl.max_horizontal(_CORES, _NODE_CORES) * _DURATION)
    cpu_joules = (pl.col("idle_watts") * core_seconds + pl.col("dynamic_watts") * cpu_time) / _NODE_CORES
    # A peak gives the mean load only if it is 0.
    gpu_load = pl.coalesce("gpu_efficiency", pl.when(pl.col("peak_gpus") == 0).then(0.0), 1.0)
    gpu_watts = pl.col("gpu_idle_watts") * (1 - gpu_load) + pl.col("gpu_peak_watts") * gpu_load
    gpu_joules = pl.when(_GPUS > 0).then(gpu_watts / _NODE_GPUS * _GPUS * _DURATION).otherwise(0)
    is_incomplete = pl.any_horizontal(*_MISSING_FACTS.values())
    return pl.when(~is_incomplete).then(cpu_joules + gpu_joules)
