"""Divide each job's allocation among the causes of waste.

A failed job loses all its hours. A completed job loses a share to each cause in turn, taken from what the previous
causes left, so no hour is counted twice. Jobs in other states are not assessed, as their figures are incomplete.
A share that depends on an unknown property of the nodes is null.
"""

import polars as pl

from corehours.analysis.accounting.job_needs import GIB, HEADROOM, IS_COMPLETED, MIN_CHANGE, round_up_memory
from corehours.model.schema import FAILURE_STATES

# Whether a job has one of these depends on the other jobs of its group.
GROUP_CAUSES = ("too_many_nodes", "oversized_time_limit")
# A job that used at least this share of its request loses nothing to that cause.
CPU_THRESHOLD = 0.75
_GPU_THRESHOLD = 0.5
_MEMORY_THRESHOLD = 0.5
# Advice without a known loss must free at least this many bytes; a smaller change is not worth the user's time.
_MIN_MEMORY_SAVING = GIB

_CORES, _GPUS, _BUSY_CORES = pl.col("cores"), pl.col("gpus"), pl.col("busy_cores")
_REQUESTED_MEMORY, _PEAK_MEMORY = pl.col("requested_memory"), pl.col("peak_memory")
# The fraction of a job that `unused_nodes` leaves to the later causes.
_USED_NODE_SHARE = 1 - pl.col("node_loss")


def list_job_losses(jobs: pl.DataFrame, columns: list[str]) -> pl.LazyFrame:
    """Return `columns` for each job and `cause`, with the lost `core_share` and `gpu_share` of its allocation.

    `blocked_gpus` is the number of GPUs outside its allocation that the job made unusable. The rows of the
    GROUP_CAUSES are candidates. `spread_nodes` is the node count of a job that is one for `too_many_nodes`.
    """
    node_loss, gpu_loss, core_loss = pl.col("node_loss"), pl.col("gpu_loss"), pl.col("core_loss")
    is_spread = fits_fewer_nodes(pl.col("nodes"), pl.col("filled_nodes"))
    shares = (
        jobs.lazy()
        .with_columns(node_loss=pl.when(IS_COMPLETED).then(pl.col("unused_nodes") / pl.col("nodes")).fill_null(0))
        .with_columns(gpu_loss=_compute_gpu_loss(), core_loss=_compute_core_loss(), memory_loss=_compute_memory_loss())
        .with_columns(spread_nodes=pl.when(IS_COMPLETED, node_loss == 0, is_spread).then("nodes"))
        .collect(engine="in-memory")
        .lazy()
    )

    def select_losses(
        condition: pl.Expr,
        cause: pl.Expr | str,
        core_share: pl.Expr | float = 0,
        *,
        includes_gpus: bool = False,
        blocked_gpus: pl.Expr | float = 0,
    ) -> pl.LazyFrame:
        losses = shares.filter(condition).with_columns(core_share=core_share, blocked_gpus=blocked_gpus)
        return losses.select(
            *columns,
            pl.col("core_share", "blocked_gpus").cast(pl.Float64),
            cause=pl.lit(cause) if isinstance(cause, str) else cause,
            gpu_share=pl.col("core_share").cast(pl.Float64) if includes_gpus else 0.0,
        )

    gpu_share = _USED_NODE_SHARE * gpu_loss
    core_share = _USED_NODE_SHARE * (1 - gpu_loss) * core_loss
    memory_remainder = _USED_NODE_SHARE * (1 - gpu_loss) * (1 - core_loss)
    memory_share = memory_remainder * pl.col("memory_loss")
    gpus_blocked_by_cores, gpus_blocked_by_memory = _count_gpus_blocked_by_cores(), _count_gpus_blocked_by_memory()
    failure = pl.when(pl.col("suspect_node").is_not_null()).then(pl.lit("suspect_node")).otherwise("state")
    return pl.concat(
        [
            select_losses(pl.col("state").is_in(FAILURE_STATES), failure, 1, includes_gpus=True),
            select_losses(node_loss > 0, "unused_nodes", node_loss, includes_gpus=True),
            select_losses(gpu_share > 0, "idle_gpus", gpu_share, includes_gpus=True),
            select_losses(
                core_loss.ne_missing(0) & (core_share.ne_missing(0) | (gpus_blocked_by_cores > 0)),
                _name_cause(gpus_blocked_by_cores, "too_many_cores_per_gpu", "idle_cores"),
                core_share,
                blocked_gpus=gpus_blocked_by_cores,
            ),
            select_losses(
                pl.col("memory_loss").ne_missing(0) & memory_remainder.ne_missing(0) | (gpus_blocked_by_memory > 0),
                _name_cause(gpus_blocked_by_memory, "too_much_memory_per_gpu", "oversized_memory"),
                memory_share,
                blocked_gpus=gpus_blocked_by_memory,
            ),
            select_losses(pl.col("spread_nodes").is_not_null(), "too_many_nodes"),
            select_losses(IS_COMPLETED & pl.col("is_time_candidate"), "oversized_time_limit"),
        ]
    )


def fits_fewer_nodes(nodes: pl.Expr, filled_nodes: pl.Expr) -> pl.Expr:
    return (filled_nodes <= nodes * (1 - MIN_CHANGE)).fill_null(False)


def _name_cause(blocked_gpus: pl.Expr, gpu_cause: str, other_cause: str) -> pl.Expr:
    return pl.when(blocked_gpus > 0).then(pl.lit(gpu_cause)).otherwise(pl.lit(other_cause))


def _compute_gpu_loss() -> pl.Expr:
    """Return the idle share of the GPUs on a job's used nodes. At a high mean load, only unused GPUs count."""
    gpus = _GPUS * _USED_NODE_SHARE
    gpu_usage = pl.col("gpu_load") / gpus
    used_share = pl.when(gpu_usage < _GPU_THRESHOLD).then(gpu_usage).otherwise((_GPUS - pl.col("unused_gpus")) / gpus)
    is_assessed = IS_COMPLETED & (gpus > 0) & pl.col("gpu_load").is_not_null()
    return pl.when(is_assessed).then((1 - used_share).round(12).clip(0)).fill_null(0)


def _compute_core_loss() -> pl.Expr:
    """Return the idle share of the cores on a job's used nodes, or null if hardware threads may explain it."""
    cores, requested_cores = _CORES * _USED_NODE_SHARE, pl.col("requested_cores") * _USED_NODE_SHARE
    threads = pl.col("threads_per_core")
    cpu_usage = _BUSY_CORES * threads.fill_null(1) / cores
    is_underused = IS_COMPLETED & pl.col("cpu_time_complete") & (cpu_usage < CPU_THRESHOLD)
    # CPUs allocated beyond the request are either idle cores or the second threads of the requested ones.
    has_ambiguous_cpus = threads.is_null() & cores.is_between(requested_cores, 2 * requested_cores, closed="right")
    unused_request = pl.when(_BUSY_CORES < requested_cores * CPU_THRESHOLD).then(
        (requested_cores - _BUSY_CORES) / cores
    )
    return (
        pl.when(is_underused, has_ambiguous_cpus)
        .then(unused_request)
        .when(is_underused)
        .then(1 - cpu_usage)
        .otherwise(0.0)
    )


def _compute_memory_loss() -> pl.Expr:
    """Return the share of a job's memory request that was not justified, or null if the node's memory is unknown."""
    justified_memory = (_CORES * pl.col("memory_per_core")).clip(lower_bound=_PEAK_MEMORY * HEADROOM)
    return pl.when(_has_oversized_memory()).then((1 - justified_memory / _REQUESTED_MEMORY).clip(0)).otherwise(0.0)


def _has_oversized_memory() -> pl.Expr:
    saving = _REQUESTED_MEMORY - round_up_memory(_PEAK_MEMORY * HEADROOM)
    is_worth_reporting = pl.col("memory_per_core").is_not_null() | (saving >= _MIN_MEMORY_SAVING)
    return (_PEAK_MEMORY < _REQUESTED_MEMORY * _MEMORY_THRESHOLD) & (saving > 0) & is_worth_reporting


def _count_gpus_blocked_by_cores() -> pl.Expr:
    """Return the number of other GPUs whose share of the nodes' cores a job left idle."""
    cores, cores_per_gpu = _CORES * _USED_NODE_SHARE, pl.col("cores_per_gpu")
    justified_gpus = pl.max_horizontal(_GPUS * _USED_NODE_SHARE, cores * (1 - pl.col("core_loss")) / cores_per_gpu)
    return pl.when(_GPUS > 0, pl.col("core_loss") > 0).then(cores / cores_per_gpu - justified_gpus).clip(0).fill_null(0)


def _count_gpus_blocked_by_memory() -> pl.Expr:
    """Return the number of other GPUs whose share of the nodes' memory a job left unused, apart from their cores."""
    memory_per_gpu = pl.col("memory_per_gpu")
    justified_gpus = pl.max_horizontal(
        _GPUS, _CORES / pl.col("cores_per_gpu"), _PEAK_MEMORY * HEADROOM / memory_per_gpu
    )
    blocked_gpus = _REQUESTED_MEMORY / memory_per_gpu - justified_gpus
    return pl.when(_GPUS > 0, _has_oversized_memory()).then(blocked_gpus).clip(0).fill_null(0)
