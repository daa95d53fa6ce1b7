"""The power of the cores and GPUs that are up but not allocated: that of all nodes, minus the shares of the jobs."""

import math

import polars as pl

from corehours.model import intervals
from corehours.model.energy.cluster_energy import HAS_POWER, NODE_QUANTITIES, ClusterEnergy, select_node_quantities
from corehours.model.energy.node_index import sweep_columns
from corehours.model.energy.overlaps import find_overlapping
from corehours.model.intervals import END, LENGTH, START

_AMOUNT, _IS_CPU = pl.col("amount"), pl.col("resource") == "cpu"
# A node is rated if it has power settings.
_CPU_QUANTITIES = {
    "rated_cores": (_IS_CPU & HAS_POWER) * _AMOUNT,
    "unrated_cores": (_IS_CPU & ~HAS_POWER) * _AMOUNT,
    "cpu_watts": (_IS_CPU & HAS_POWER & (_AMOUNT > 0)) * pl.col("idle_watts"),
}
_GPU_QUANTITIES = {"gpu_watts": NODE_QUANTITIES["gpu_idle_watts"], "unrated_gpus": NODE_QUANTITIES["unrated_gpus"]}
_QUANTITIES = _CPU_QUANTITIES | _GPU_QUANTITIES
_SIZES = {name: NODE_QUANTITIES[name] for name in ("sized_nodes", "node_cores", "node_gpus")}


def compute_idle_power(cluster: ClusterEnergy, is_selected: pl.Expr | None) -> pl.DataFrame:
    """Return the steps, from `start` to `end`, of the idle power of `cluster`, or of its nodes while `is_selected`.

    `watts` is that of `rated_cores` and the rated GPUs. The power of `unrated_cores` and `unrated_gpus` is unknown.
    There is no step at a time at which jobs are hidden.
    """
    provided = cluster.capacity.filter(role="provided")
    provided = provided.with_columns(is_selected=True if is_selected is None else is_selected)
    provided_rows = select_node_quantities(
        provided, _SIZES | {name: quantity * pl.col("is_selected") for name, quantity in _QUANTITIES.items()}
    )
    down_rows = _list_outages(cluster.capacity.filter(role="down"), provided.filter("is_selected"))
    up_rows = pl.concat([provided_rows, down_rows], how="diagonal").fill_null(0)
    parts = [up_rows, cluster.hidden_intervals.with_columns(hidden_count=1)]
    if is_selected is None:
        # The source does not tell which nodes made up the difference.
        parts.append(
            cluster.size_corrections.select(
                START, END, unrated_cores=_AMOUNT, unlocated_count=(_AMOUNT < 0).cast(pl.Int64)
            )
        )
    if cluster.jobs.height:
        jobs = cluster.job_energy.filter(LENGTH > 0).with_row_index("job")
        # Outages make each node's rows distinct, so they are applied only to the few jobs that ran during one.
        ran_during_outage = pl.col("job").is_in(_find_jobs_during_outages(cluster, jobs, down_rows).implode())
        parts.append(_list_allocated_shares(cluster, jobs.filter(~ran_during_outage), provided_rows))
        parts.append(_list_allocated_shares(cluster, jobs.filter(ran_during_outage), up_rows))
    columns = [*_QUANTITIES, "hidden_count", "unlocated_count"]
    rows = pl.concat([pl.DataFrame(schema=dict.fromkeys(columns, pl.Float64)), *parts], how="diagonal_relaxed")
    is_known, rated_cores = pl.col("unlocated_count") == 0, pl.col("rated_cores")
    return (
        sweep_columns(rows, columns)
        .filter(pl.col("hidden_count") == 0)
        .select(
            START,
            END,
            watts=is_known * (pl.col("cpu_watts").clip(0) + pl.col("gpu_watts").clip(0)),
            rated_cores=is_known * rated_cores.clip(0),
            unrated_cores=(pl.col("unrated_cores") + ~is_known * rated_cores).clip(0),
            unrated_gpus=pl.col("unrated_gpus").clip(0),
        )
    )


def _list_outages(down: pl.DataFrame, provided: pl.DataFrame) -> pl.DataFrame:
    """Return the negated _QUANTITIES of the part of each node that was down."""
    outages = down.select("node", "resource", down_start=START, down_end=END, down_amount=_AMOUNT)
    outages = (
        provided.join(outages, ["node", "resource"])
        .with_columns(START.clip(lower_bound="down_start"), END.clip(upper_bound="down_end"))
        .filter(START < END, _AMOUNT > 0)
    )
    down_share = (pl.col("down_amount") / _AMOUNT).clip(upper_bound=1)
    return select_node_quantities(outages, {name: -down_share * quantity for name, quantity in _QUANTITIES.items()})


def _find_jobs_during_outages(cluster: ClusterEnergy, jobs: pl.DataFrame, down_rows: pl.DataFrame) -> pl.Series:
    node_index = pl.col("node_index")
    outages = down_rows.join(cluster.node_index.nodes, "node").select(
        time_start=START, time_end=END, start=node_index, end=node_index + 1
    )
    if outages.is_empty():
        return jobs["job"].clear()
    allocations = pl.concat([cluster.list_allocations(jobs.drop_nulls("node_list")), outages], how="diagonal")
    return find_overlapping(allocations, is_obstacle=pl.col("job").is_null())


def _list_allocated_shares(cluster: ClusterEnergy, jobs: pl.DataFrame, node_rows: pl.DataFrame) -> pl.DataFrame:
    """Return the negated share of each of `jobs` in the _QUANTITIES of `node_rows`, in steps that are constant.

    A measurement covers the job's entire nodes, with the cores and GPUs that it left idle.
    """
    edges = pl.concat([pl.Series([-math.inf, math.inf]), node_rows["start"], node_rows["end"]]).unique().sort()
    running_share = pl.col("duration").fill_null(LENGTH) / LENGTH
    gpus = pl.col("gpus").fill_null(pl.when("records_gpus").then(0))
    jobs = jobs.select(
        "list", "is_measured", START, END, pl.col("cores") * running_share, gpus * running_share,
        has_node_list=pl.col("node_list").is_not_null(),
    )  # fmt: skip
    pieces = intervals.split_intervals(jobs, edges)
    sums = cluster.node_index.select_lists(jobs["list"]).compute_mean_sums(pieces, node_rows, cluster.clock)
    pieces = pieces.hstack(sums.rows[sums.indices])
    cores, has_node_list = pl.col("cores"), pl.col("has_node_list")
    is_measured, has_nodes = pl.col("is_measured") & has_node_list, (pl.col("node_cores") > 0).fill_null(False)
    # The cores on nodes that the capacity does not list are not part of it.
    listed_share = pl.when(has_node_list).then(pl.col("sized_nodes") / pl.col("node_count")).otherwise(1)
    cpu_share = pl.when(is_measured).then(1).when(has_nodes).then(cores * listed_share / pl.col("node_cores"))
    gpu_share = pl.when(~is_measured, pl.col("node_gpus") > 0).then(pl.col("gpus") / pl.col("node_gpus")).fill_null(1)
    is_unlocated = ~has_node_list & ~has_nodes
    return pieces.select(
        START,
        END,
        pl.col(_CPU_QUANTITIES) * -cpu_share,
        pl.col(_GPU_QUANTITIES) * -gpu_share,
        unlocated_count=(is_unlocated | (has_nodes & cpu_share.is_null())).cast(pl.Int64),
        unlocated_cores=pl.when(is_unlocated).then(-cores),
    ).with_columns(unrated_cores=pl.coalesce("unlocated_cores", "unrated_cores"))
