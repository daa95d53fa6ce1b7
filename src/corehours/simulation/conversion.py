"""Convert the jobs and the machine of a selection to the inputs of the event loop."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from corehours.analysis.accounting.capacity import resolve_capacity, validate_capacity
from corehours.errors import MissingDataError, UsageError, log_note
from corehours.model import intervals
from corehours.model.intervals import END, START
from corehours.model.partitions import collect_jobs
from corehours.model.selection import Selection
from corehours.simulation.inputs import Flags, Integers, Jobs, Machine, Outage
lazy from corehours.model.nodelists.node_ranges import NodeRanges, build_natural_sort_key

JOB_COLUMNS = (
    "entity", "job_id", "cluster", "user", "account", "queue", "qos", "started", "submit", "arrival", "start",
    "duration", "time_limit", "cores", "nodes", "gpus", "memory",
)  # fmt: skip
# If more of the capacity than this belongs to no named node, the machine is simulated as one pool of cores.
_MAX_UNNAMED_SHARE = 0.01
_MAX_CORES = 10**12
_AMOUNT = pl.col("amount")


def fetch_jobs(
    selection: Selection, extra_columns: Sequence[str] = (), columns: Sequence[str] = JOB_COLUMNS
) -> pl.DataFrame:
    """Return at least the selected jobs of the selected time, in source order. Times are offsets on the clock."""
    clock = selection.tables.clock
    # Beside dated jobs, the start of a log without dates is unknown.
    undated_submit = pl.when(clock.is_relative).then("recorded_submit")
    submit = pl.coalesce(clock.to_offset_column("submit_time"), START - pl.col("wait"), undated_submit)
    eligible = clock.to_offset_column("eligible_time")
    derived_columns = {
        "cluster": selection.tables.cluster_name,
        "submit": submit,
        "start": START.fill_null(undated_submit + pl.col("wait")),
        "arrival": pl.coalesce(pl.when(eligible.is_between(submit.fill_null(eligible), START)).then(eligible), submit),
        "duration": pl.col("duration").fill_null(END - START),
        "time_limit": pl.col("requested_walltime"),
        "memory": pl.coalesce("allocated_memory", "requested_memory"),
    }
    names = dict.fromkeys((*columns, *extra_columns))
    return collect_jobs(selection, *(derived_columns.get(name, pl.col(name)).alias(name) for name in names))


def encode_groups(jobs: pl.DataFrame, *columns: str) -> Integers:
    """Return the index of each job's combination of `columns`, in the order of `list_groups`. Null is a value."""
    groups = list_groups(jobs, *columns).with_row_index("group index")
    indexes = jobs.select(columns).join(groups, columns, "left", nulls_equal=True, maintain_order="left")
    return indexes["group index"].cast(pl.Int64).to_numpy()


def list_groups(jobs: pl.DataFrame, *columns: str) -> pl.DataFrame:
    return jobs.select(columns).unique().sort(columns, nulls_last=True)


def build_jobs(jobs: pl.DataFrame, machine: Machine) -> Jobs:
    """Convert rows of `fetch_jobs`. A job without an arrival, a duration or cores gets no start."""
    times = {name: jobs[name].cast(pl.Float64).to_numpy() for name in ("arrival", "duration", "time_limit")}
    result = Jobs(
        arrival=times["arrival"],
        duration=times["duration"],
        time_limit=times["time_limit"],
        cores=_convert_counts(jobs["cores"]),
    )
    if machine.is_pool and len(machine.queue_names) == 1:
        return result
    queue_indexes = {name: index for index, name in enumerate(machine.queue_names) if name is not None}
    queue = jobs["queue"].replace_strict(queue_indexes, default=len(queue_indexes), return_dtype=pl.Int64)
    return replace(
        result,
        nodes=_convert_counts(jobs["nodes"]),
        gpus=_convert_counts(jobs["gpus"]),
        memory=jobs["memory"].cast(pl.Float64).fill_null(0).to_numpy(),
        queue=_convert_counts(queue, len(queue_indexes)),
    )


def _convert_counts(counts: pl.Series, default: int = 0) -> Integers:
    return counts.fill_null(default).clip(lower_bound=0).cast(pl.Int64).to_numpy()


def build_machine(selection: Selection, cluster: str | None, capacity: float | None = None) -> Machine:
    """Return one pool of `capacity` cores, or else the selected nodes of `cluster` with their outages."""
    validate_capacity(capacity)
    if capacity is not None:
        if capacity > _MAX_CORES:
            raise UsageError(f"`capacity=` must be at most {_MAX_CORES:,} cores, not {capacity:g}")
        return Machine.from_cores(max(int(capacity), 1))
    rows = resolve_capacity(selection, "cpu", None, includes_host_jobs=False).rows
    if rows is not None and "cluster" in rows.columns:
        rows = rows.filter(pl.col("cluster").eq_missing(cluster)).drop_nulls("amount")
    if rows is None or "cluster" not in rows.columns or rows.filter(_AMOUNT > 0, role="provided").is_empty():
        subject = f"cluster {cluster!r}" if cluster else "the machine"
        raise MissingDataError(
            f"the size of {subject} is unknown; specify `capacity=` in cores, or list its nodes in a site file"
        )
    if rows["node"].count():
        selection = selection.add_condition(selection.tables.cluster_name.eq_missing(cluster))
        jobs = fetch_jobs(selection, columns=("queue", "started", "start", "duration", "memory"))
        jobs = jobs.filter(pl.col("started").ne_missing(False)).with_columns(end=START + pl.col("duration"))
        if _has_named_capacity(rows, jobs):
            return _build_nodes(selection, cluster, rows.drop_nulls("node"), jobs)
        log_note("the nodes are not known for the entire period, so the machine is simulated as one pool of cores")
    cores, outages = _convert_timelines(rows.with_columns(index=0))
    return Machine.from_cores(int(cores[0]), tuple(replace(outage, nodes=None) for outage in outages))


def _has_named_capacity(rows: pl.DataFrame, jobs: pl.DataFrame) -> bool:
    """Return whether nearly all core time of `rows`, while `jobs` ran, belongs to named nodes."""
    first_start, last_end = jobs.select(START.min(), END.max()).row(0)
    length = END.clip(first_start or 0, (last_end or 0) + 1) - START.clip(first_start or 0, (last_end or 0) + 1)
    core_time = _AMOUNT.abs() * length
    is_named = pl.col("node").is_not_null()
    unnamed, named = rows.select(core_time.filter(~is_named).sum(), named=core_time.filter(is_named).sum()).row(0)
    return bool(unnamed <= _MAX_UNNAMED_SHARE * named)


def _convert_timelines(rows: pl.DataFrame) -> tuple[Integers, tuple[Outage, ...]]:
    """Return the most cores that the node of each `index` ever had, and outages for the times when it had fewer."""
    is_provided = pl.col("role") == "provided"
    sizes = intervals.sweep_amounts(rows.filter(is_provided), ["index"]).group_by("index").agg(_AMOUNT.max())
    deficits = pl.concat(
        [
            sizes.select("index", "amount", start=-math.inf, end=math.inf),
            rows.select("index", pl.when(is_provided).then(-_AMOUNT).otherwise(_AMOUNT).alias("amount"), START, END),
        ]
    )
    groups = (
        intervals.sweep_amounts(deficits, ["index"])
        .filter(_AMOUNT > 0)
        .join(sizes, "index")
        .group_by(START, END, share=(_AMOUNT / pl.col("amount_right")).clip(upper_bound=1))
        .agg(pl.col("index").sort())
        .sort("start", "end", "share")
    )
    outages = (
        Outage(start=start, end=end, share=share, nodes=np.array(nodes)) for start, end, share, nodes in groups.rows()
    )
    return _convert_counts(sizes.sort("index")["amount"].round()), tuple(outages)


def _build_nodes(selection: Selection, cluster: str | None, rows: pl.DataFrame, jobs: pl.DataFrame) -> Machine:
    """Return the nodes of `rows`. Each has the most memory and GPUs, and all the queues, that it ever had."""
    gpu_rows = selection.tables.capacity.filter(pl.col("cluster").eq_missing(cluster), resource="gpu", role="provided")
    gpus = gpu_rows.group_by("node").agg(gpus=_AMOUNT.max()).collect()
    nodes = (
        rows.filter(START < END, role="provided")
        .group_by("node")
        .agg(pl.max("memory"), pl.col("queues").explode().drop_nulls().unique())
        .join(gpus, "node", "left")
        .sort(build_natural_sort_key(pl.col("node")))
        .with_row_index("index")
    )
    cores, outages = _convert_timelines(rows.join(nodes.select("node", "index"), "node"))
    memory = nodes["memory"].cast(pl.Float64).fill_null(math.inf).to_numpy()
    if math.isfinite(memory.sum()) and _compute_peak_memory(jobs) > 1.1 * memory.sum():
        log_note("jobs requested more memory at once than the machine has, so memory is not simulated")
        memory = np.full(len(memory), math.inf)
    queues = _find_queue_nodes(selection, nodes, jobs)
    return Machine(
        cores=cores,
        memory=memory,
        gpus=nodes["gpus"].fill_null(0 if nodes["gpus"].sum() else math.inf).to_numpy(),
        queue_nodes=np.array([*queues.values()]),
        queue_names=tuple(queues),
        node_names=np.array(nodes["node"].to_list()),
        outages=outages,
    )


def _compute_peak_memory(jobs: pl.DataFrame) -> float:
    """Return the most memory that `jobs` held at once, at the resolution of a sample of their start times."""
    start, end, memory = jobs.select(START, END, pl.col("memory").cast(pl.Float64)).drop_nulls().to_numpy().T
    times = np.unique(start[:: len(start) // 500 + 1])
    changes = [np.bincount(np.searchsorted(times, bound), memory, len(times) + 1) for bound in (start, end)]
    return float(np.cumsum(changes[0] - changes[1]).max())


def _find_queue_nodes(selection: Selection, nodes: pl.DataFrame, jobs: pl.DataFrame) -> dict[str | None, Flags]:
    """Return whether each queue has each node. The last queue, None, has all nodes.

    A node without queues belongs to all. A queue that no node lists has the nodes that its jobs ran on.
    """
    is_unassigned = (nodes["queues"].list.len() == 0).to_numpy()
    listed_names = nodes["queues"].explode().drop_nulls().unique().sort()
    queues: dict[str | None, Flags] = {
        name: nodes["queues"].list.contains(name).to_numpy() | is_unassigned for name in listed_names
    }
    unlisted_names = sorted(set(jobs["queue"].drop_nulls().unique()) - set(listed_names))
    if is_unassigned.any():
        queues |= dict.fromkeys(unlisted_names, is_unassigned)
    elif unlisted_names:
        selection = selection.add_condition(pl.col("queue").is_in(unlisted_names))
        node_lists = fetch_jobs(selection, columns=("queue", "node_list")).unique()
        for name in unlisted_names:
            used_nodes = NodeRanges.from_node_lists(node_lists.filter(queue=name)["node_list"]).names
            if (is_used := nodes["node"].is_in(used_nodes.implode()).to_numpy()).any():
                queues[name] = is_used
    return queues | {None: np.ones(nodes.height, np.bool_)}
