"""The partition step of `waste`: the losses of some jobs, summed in cells, and their part of each job group's usage.

Whether a job has one of the GROUP_CAUSES depends on its whole job group, which may span partitions. The step therefore
lists the candidates, in cells that also have the request on which the decision depends.
"""

from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting.job_losses import GROUP_CAUSES, list_job_losses
from corehours.analysis.accounting.job_needs import add_job_needs, may_have_oversized_time_limit, summarize_groups
from corehours.analysis.accounting.node_hardware import add_node_hardware
from corehours.analysis.accounting.pieces import WEIGHT, build_pieces
from corehours.analysis.groups import GroupKeys
from corehours.model.expressions import hash_columns, sum_or_null
from corehours.model.jobs import gpu_peaks
from corehours.model.jobs.job_groups import GROUP_INPUT_COLUMNS, REQUESTED_CORES, add_job_groups
from corehours.model.selection import Selection
from corehours.model.tables import Tables
lazy from corehours.analysis.health.suspects import add_suspect_node

LOSSES = ("lost_core_hours", "lost_gpu_hours", "lost_cost", "lost_energy_kwh", "excess_requested_core_hours")
# The requests and usage of a row's jobs, from which `advice` builds its suggestion.
ROW_MAXIMA = (
    "cores", "request_cores", "gpus", "nodes", "requested_memory", "requested_walltime", "busy_cores", "peak_memory",
    "gpu_load", "gpu_efficiency", "needed_gpus", "available_memory", "node_cores", "cores_per_gpu", "memory_per_gpu",
)  # fmt: skip
# Those of a row's first job.
LABELS = ("user", "cluster", "group_array_id", "group_name", "is_named", "is_step", "name", "node_list")
# Exceeding a limit shows nothing about a node.
MAY_BE_NODE_FAULT = pl.col("state").is_in(["failed", "node_fail"]) & pl.col("node_list").is_not_null()
IS_GROUP_CAUSE = pl.col("cause").is_in(GROUP_CAUSES)

_JOB_COLUMNS = (
    *GROUP_INPUT_COLUMNS, *gpu_peaks.INPUT_COLUMNS, "state", "node_list", "duration", "core_hours", "used_cpu_time",
    "cpu_time_complete", "max_used_memory", "memory_basis", "requested_memory", "gpu_efficiency", "unused_gpus",
    "unused_nodes", "node_usage", "submit_time",
)  # fmt: skip
_LOSS_INPUT_COLUMNS = (
    "entity", "weight", "duration", "core_hours", "gpus", "cost", "core_cost", "energy_kwh", "idle_watts_per_core",
    "idle_watts_per_gpu", "state", "cores", "requested_walltime", "job_group", "spread_nodes",
)  # fmt: skip
_DECISION_KEYS = (
    pl.when(pl.col("cause") == "oversized_time_limit").then("requested_walltime").alias("time_limit"),
    pl.when(IS_GROUP_CAUSE).then("spread_nodes"),
)


class WasteOptions(NamedTuple):
    keys: GroupKeys
    threads_per_core: int | None
    assessed: pl.Expr | None
    suspects: pl.DataFrame | None


class WastePart(NamedTuple):
    groups: pl.DataFrame  # a result of `summarize_groups`
    cells: pl.DataFrame  # each has a `job_group`, a `cause`, the _DECISION_KEYS, `jobs` and the LOSSES
    counts: dict[str, int]  # of the jobs that lack or have certain values


def compute_waste_part(partition: Selection, options: WasteOptions) -> WastePart:
    jobs = _load_jobs(partition, options)
    # A dated attribute may have split a job into several rows.
    groups = summarize_groups(jobs.lazy().unique("entity") if "is_split" in jobs else jobs.lazy()).collect()
    limits = groups.select("job_group", is_time_candidate=may_have_oversized_time_limit())
    jobs = jobs.with_columns(jobs.select("job_group").join(limits, "job_group", "left", maintain_order="left"))
    assessed_jobs = _add_suspect_nodes(
        jobs.filter(pl.col("core_hours") > 0, WEIGHT > 0, "is_assessed"), options.suspects
    )
    counts = {
        "jobs": jobs.height,
        "without_cores": jobs.filter(pl.col("cores").is_null(), pl.col("duration") > 0).height,
        "with_cpu_time": jobs["used_cpu_time"].count(),
        "with_cost": assessed_jobs["cost"].count(),
    }
    cells = _sum_by_keys(assessed_jobs, options.keys) if options.keys else _sum_by_job_group(assessed_jobs)
    return WastePart(groups, cells, counts)


def _load_jobs(partition: Selection, options: WasteOptions) -> pl.DataFrame:
    """Return the selected jobs with their job group, cost, hardware and needs."""
    tables = partition.tables
    has_prices, has_energy = not tables.site.prices.is_empty(), tables.energy.is_available
    is_assessed = pl.lit(True) if options.assessed is None else options.assessed
    columns = [*_JOB_COLUMNS, *is_assessed.meta.root_names(), *(tables.pricing.input_columns if has_prices else [])]
    keys = {key: name for key, name in options.keys.items() if name != "cause"}
    pieces = build_pieces(partition, [*columns, "energy_kwh"] if has_energy else columns, keys).lazy()
    unknown = pl.lit(None, pl.Float64)
    pieces = _add_costs(tables, pieces) if has_prices else pieces.with_columns(cost=unknown, core_cost=unknown)
    pieces = pieces.with_columns(
        tables.cluster_name,
        request_cores=REQUESTED_CORES,
        energy_kwh="energy_kwh" if has_energy else unknown,
        is_assessed=is_assessed,
    )
    jobs = add_node_hardware(tables, add_job_groups(pieces).collect(engine="in-memory"))
    if options.threads_per_core:
        jobs = jobs.with_columns(threads_per_core=float(options.threads_per_core))
    return add_job_needs(tables, jobs).with_columns(available_memory=pl.col("nodes") * pl.col("node_memory"))


def _add_costs(tables: Tables, pieces: pl.LazyFrame) -> pl.LazyFrame:
    """Add each job's `cost`, and `core_cost`: the part of it that is not for GPUs.

    For a job with GPUs, that is the charge for its core hours. It is null if `billing` combines cores and GPUs.
    """
    jobs = tables.pricing.add_cost(pieces).collect(engine="in-memory")
    has_gpus = pl.col("gpus") > 0
    gpu_jobs = jobs.filter(has_gpus).with_columns(gpus=0, nodes=0, billing=pl.lit(None, pl.Float64))
    gpu_core_costs = tables.pricing.add_cost(gpu_jobs.lazy()).select("cost").collect(engine="in-memory").to_series()
    core_costs = jobs["cost"].clone().scatter(jobs.select(has_gpus).to_series().arg_true(), gpu_core_costs)
    return jobs.lazy().with_columns(core_cost=core_costs)


def _add_suspect_nodes(jobs: pl.DataFrame, suspects: pl.DataFrame | None) -> pl.DataFrame:
    """Add `suspect_node` to the jobs that failed on a node where unusually many do."""
    nodes = pl.repeat(None, jobs.height, dtype=pl.String, eager=True)
    if suspects is not None and not suspects.is_empty():
        failures = jobs.with_row_index("row").filter(MAY_BE_NODE_FAULT)
        failures = add_suspect_node(failures, suspects.filter(symptom="failures")).drop_nulls("suspect_node")
        nodes = nodes.scatter(failures["row"], failures["suspect_node"])
    return jobs.with_columns(suspect_node=nodes)


def _compute_losses(jobs: pl.DataFrame, columns: list[str]) -> pl.LazyFrame:
    """Return `columns` and each of LOSSES for each job and `cause`, within the selected time and nodes."""
    inputs = dict.fromkeys([*_LOSS_INPUT_COLUMNS, *columns])
    core_share, gpu_share, cause = pl.col("core_share"), pl.col("gpu_share"), pl.col("cause")
    hours = pl.col("duration") / 3600
    core_hours, gpu_hours = core_share * pl.col("core_hours"), gpu_share * pl.col("gpus") * hours
    # The work of a completed job needs its energy anyway. Only the idle power of the unused resources is lost.
    idle_gpu_energy = pl.when(gpu_hours > 0).then(gpu_hours * pl.col("idle_watts_per_gpu")).otherwise(0)
    idle_energy = (core_hours * pl.col("idle_watts_per_core") + idle_gpu_energy) / 1000
    is_failure = pl.col("state") != "completed"
    cost = pl.when(gpu_share > 0).then("cost").when(core_share == 0).then("cost").otherwise("core_cost")
    amounts = {
        "lost_core_hours": core_hours,
        "lost_gpu_hours": gpu_hours + pl.col("blocked_gpus") * hours,
        "lost_cost": core_share * cost,
        "lost_energy_kwh": pl.when(is_failure).then("energy_kwh").otherwise(idle_energy),
        # For each second by which the merge shortens the time limit.
        "excess_requested_core_hours": pl.when(cause == "oversized_time_limit").then(pl.col("cores") / 3600),
    }
    losses = list_job_losses(jobs, list(inputs))
    return losses.with_columns((amount * WEIGHT).alias(name) for name, amount in amounts.items())


def _sum_losses() -> list[pl.Expr]:
    return [_count_jobs(pl.col("entity")).alias("jobs"), *(sum_or_null(pl.col(name)) for name in LOSSES)]


def _count_jobs(entities: pl.Expr) -> pl.Expr:
    return entities.n_unique().cast(pl.Int64)


def _sum_by_keys(jobs: pl.DataFrame, keys: GroupKeys) -> pl.DataFrame:
    """Return cells for `keys`, one of which may be `cause`. `is_counted` is false if another cell counts the jobs."""
    cause_keys = {key: name for key, name in keys.items() if name == "cause"}
    losses = _compute_losses(jobs, [key for key in keys if key not in cause_keys]).with_columns(**cause_keys)
    is_counted = pl.lit(True) if cause_keys else ~IS_GROUP_CAUSE | IS_GROUP_CAUSE.all().over("entity")
    return (
        losses.group_by(
            *keys,
            *_DECISION_KEYS,
            # The other losses need no job group, but this key also distributes the cells.
            job_group=pl.when(IS_GROUP_CAUSE).then("job_group").otherwise(hash_columns(*map(pl.col, keys))),
            cause=pl.when(IS_GROUP_CAUSE).then("cause"),
            is_counted=is_counted,
        )
        .agg(
            *_sum_losses(),
            unassessed_jobs=_count_jobs(pl.col("entity").filter(pl.col("lost_core_hours").is_null())),
            unpriced_core_hours=pl.col("lost_core_hours").filter(pl.col("lost_cost").is_null()).sum(),
        )
        .collect()
    )


def _sum_by_job_group(jobs: pl.DataFrame) -> pl.DataFrame:
    """Return cells for each job group, cause and suspect node, with the ROW_MAXIMA and the LABELS."""
    jobs = (
        jobs.sort("entity").with_row_index("row").with_columns(pl.col("name", "node_list").hash().name.suffix("_hash"))
    )
    hashes = pl.col("name_hash", "node_list_hash")
    cells = (
        _compute_losses(jobs, ["suspect_node", "row", "name_hash", "node_list_hash", *ROW_MAXIMA])
        .group_by("job_group", "cause", "suspect_node", *_DECISION_KEYS)
        .agg(
            *_sum_losses(),
            pl.min("row"),
            pl.max(*ROW_MAXIMA),
            hashes.min().name.prefix("min_"),
            hashes.max().name.prefix("max_"),
        )
        .collect(engine="streaming")
    )
    return cells.with_columns(jobs.select("entity", *LABELS)[cells["row"]]).drop("row")
