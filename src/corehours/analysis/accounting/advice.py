"""Suggest the request that would have fitted a job group, as numbers and as text."""

import polars as pl

from corehours.analysis.accounting.job_losses import CPU_THRESHOLD
from corehours.analysis.accounting.job_needs import GIB, HEADROOM, MIB, MIN_CHANGE, round_up_memory

_MIN_FAILURES_ON_SAME_NODES = 5
_CAUSE, _REQUEST_CORES = pl.col("cause"), pl.col("request_cores")
_LARGER_MEMORY = pl.col("group_peak_memory") * HEADROOM
# Every suggested size, and every text with a usage, depends on one of these columns.
_SIZES = pl.col(
    *("busy_cores", "peak_memory", "needed_gpus", "gpu_load", "gpu_efficiency", "group_busy_cores"),
    *("group_needed_gpus", "group_peak_memory", "group_needed_memory", "group_duration", "group_used_nodes"),
    "group_filled_nodes",
)


def add_suggestions(losses: pl.DataFrame) -> pl.DataFrame:
    """Add the `suggested_*` columns and the `suggestion` text to rows of one job group and cause.

    In `losses`, each request and usage is the maximum over the row's jobs. The columns with the prefix `group_` cover
    all completed jobs of the group, so that no suggestion is too small for one of them. Unnamed jobs may be unrelated,
    so they get no size.
    """
    rows = losses.with_columns(pl.when("is_named").then(_SIZES)).with_columns(**_build_suggested_requests())
    rows_with_text = (
        cause_rows.with_columns(suggestion=pl.coalesce(_SUGGESTIONS[str(cause)]))
        for (cause,), cause_rows in rows.partition_by("cause", as_dict=True).items()
    )
    return pl.concat([rows.clear().with_columns(suggestion=pl.lit("")), *rows_with_text])


def format_memory(column: str | pl.Expr) -> pl.Expr:
    """Format a number of bytes as in `12G` or `400M`."""
    size = pl.col(column) if isinstance(column, str) else column
    gibibytes = (size / GIB).round(1).cast(pl.String).str.strip_suffix(".0")
    mebibytes = (size / MIB).ceil().cast(pl.Int64)
    return pl.when(size >= GIB).then(gibibytes + "G").otherwise(pl.format("{}M", mebibytes))


def format_walltime(column: str | pl.Expr) -> pl.Expr:
    """Format a number of seconds as in `36:30:00`, rounded up to a minute."""
    minutes = ((pl.col(column) if isinstance(column, str) else column) / 60).ceil().cast(pl.Int64)
    return pl.format("{}:{}:00", minutes // 60, (minutes % 60).cast(pl.String).str.zfill(2))


def _build_suggested_requests() -> dict[str, pl.Expr]:
    def suggest_less(causes: list[str], value: pl.Expr, request: str) -> pl.Expr:
        return pl.when(_CAUSE.is_in(causes), value <= pl.col(request) * (1 - MIN_CHANGE)).then(value)

    def suggest_more(cause: str, need: pl.Expr, value: pl.Expr, request: str) -> pl.Expr:
        return pl.when(_CAUSE == cause, need >= pl.col(request) * (1 + MIN_CHANGE)).then(value)

    # An excess of up to 0.05 is the job script, which needs no core of its own.
    cores = (pl.col("group_busy_cores") - 0.05).ceil().clip(1)
    walltime = pl.col("group_duration") * HEADROOM
    memory, rounded_memory = (
        size.clip(upper_bound=pl.col("available_memory").fill_null(size))
        for size in (_LARGER_MEMORY, round_up_memory(_LARGER_MEMORY))
    )
    used_nodes = suggest_less(["unused_nodes"], pl.col("group_used_nodes").clip(1), "nodes")
    return {
        "suggested_cores": pl.coalesce(
            suggest_less(["idle_cores", "too_many_cores_per_gpu"], cores, "request_cores"),
            suggest_less(["unused_nodes"], (_REQUEST_CORES * used_nodes / pl.col("nodes")).ceil(), "request_cores"),
        ).cast(pl.Int64),
        "suggested_gpus": suggest_less(["idle_gpus"], pl.col("group_needed_gpus"), "gpus"),
        "suggested_memory": pl.coalesce(
            suggest_less(
                ["oversized_memory", "too_much_memory_per_gpu"], pl.col("group_needed_memory"), "requested_memory"
            ),
            suggest_more("out_of_memory", memory, rounded_memory.cast(pl.Int64), "requested_memory"),
        ),
        "suggested_walltime": pl.coalesce(
            suggest_less(["oversized_time_limit"], pl.col("shorter_time_limit"), "requested_walltime"),
            suggest_more("timeout", walltime, (walltime / 60).ceil() * 60, "requested_walltime"),
        ),
        "suggested_nodes": pl.coalesce(
            used_nodes, suggest_less(["too_many_nodes"], pl.col("group_filled_nodes"), "nodes")
        ),
    }


def _format_count(column: str, noun: str) -> pl.Expr:
    return pl.format("{} {}", column, pl.when(pl.col(column) == 1).then(pl.lit(noun)).otherwise(pl.lit(f"{noun}s")))


def _format_percentage(share: pl.Expr) -> pl.Expr:
    return pl.format("{}%", (share * 100).round().cast(pl.Int64))


_BUSY_CORES, _GROUP_BUSY_CORES = pl.col("busy_cores").round(2), pl.col("group_busy_cores").round(2)
_CORE_TEXTS = [
    pl.format(
        "request {} instead of {}; {} busy on average",
        _format_count("suggested_cores", "core"),
        _REQUEST_CORES,
        _GROUP_BUSY_CORES,
    ),
    pl.when(pl.col("lost_core_hours").is_null()).then(
        pl.lit("the CPUs allocated beyond the request were unused; they are idle cores or hardware threads")
    ),
    pl.when(_REQUEST_CORES < pl.col("cores"), _BUSY_CORES >= _REQUEST_CORES * CPU_THRESHOLD).then(
        pl.format(
            "{} cores allocated for a request of {}, and {} busy; use all of them, or request shared nodes",
            "cores",
            _REQUEST_CORES,
            _BUSY_CORES,
        )
    ),
    pl.when(_GROUP_BUSY_CORES.ceil() > _BUSY_CORES.ceil()).then(
        pl.format(
            "these jobs used {} of {}, but others in the group used {}; size each request separately",
            _BUSY_CORES,
            _format_count("cores", "core"),
            _GROUP_BUSY_CORES,
        )
    ),
    pl.format(
        "only {} of {} busy on average; check what the job waits for", _BUSY_CORES, _format_count("cores", "core")
    ),
    pl.lit("request fewer cores; unnamed jobs get no suggested size"),
]
_MEMORY_TEXTS = [
    pl.format(
        "request {} of total memory instead of {}; the peak was {}",
        *map(format_memory, ("suggested_memory", "requested_memory", "group_peak_memory")),
    ),
    pl.when(pl.col("group_exceeded_memory") > pl.col("group_peak_memory")).then(
        pl.format(
            "these jobs peaked at {} of {}, but others in the group exceeded {}; size each request separately",
            *map(format_memory, ("peak_memory", "requested_memory", "group_exceeded_memory")),
        )
    ),
    pl.when(pl.col("group_peak_memory") > pl.col("peak_memory")).then(
        pl.format(
            "these jobs peaked at {} of {}, but others in the group at {}; size each request separately",
            *map(format_memory, ("peak_memory", "requested_memory", "group_peak_memory")),
        )
    ),
    pl.format(
        "the peak was {} of {}; the group's jobs are too few or too different for a safe smaller request",
        *map(format_memory, ("peak_memory", "requested_memory")),
    ),
    pl.lit("request less memory; unnamed jobs get no suggested size"),
]
# Consecutive failures are no statistical evidence against a node, but the user should know that they share one.
_FAILED_ON_SAME_NODES = pl.col("has_one_node_list") & (pl.col("jobs") >= _MIN_FAILURES_ON_SAME_NODES)
_COMPLETED_ELSEWHERE = pl.any_horizontal(
    pl.col("group_min_node_hash", "group_max_node_hash") != pl.col("node_list").hash()
)
# The alternative texts for each cause. A text is null if one of its values is, and the first non-null text is used.
_SUGGESTIONS = {
    "idle_cores": _CORE_TEXTS,
    "too_many_cores_per_gpu": [
        pl.format("{} (the nodes have {} cores per GPU)", text, pl.col("cores_per_gpu").floor().cast(pl.Int64))
        for text in _CORE_TEXTS
    ],
    "oversized_memory": _MEMORY_TEXTS,
    "too_much_memory_per_gpu": [
        pl.format("{} (the nodes have {} per GPU)", text, format_memory("memory_per_gpu")) for text in _MEMORY_TEXTS
    ],
    "idle_gpus": [
        pl.when(pl.col("suggested_gpus") == 0).then(pl.lit("request no GPU; none was used")),
        pl.format("request {} instead of {}", _format_count("suggested_gpus", "GPU"), "gpus"),
        pl.when(pl.col("group_needed_gpus") > pl.col("needed_gpus")).then(
            pl.lit("these jobs left GPUs unused, but others in the group used them; size each request separately")
        ),
        pl.when(pl.col("needed_gpus") < pl.col("gpus")).then(
            pl.format("only {} of {} GPUs were used; check how the job assigns them", "needed_gpus", "gpus")
        ),
        pl.format(
            "the mean GPU load was at most {}; supply data faster, or share the GPU",
            _format_percentage(pl.col("gpu_efficiency")),
        ),
        pl.format(
            "the GPU load peaked at {}; supply data faster, or share the GPU", _format_percentage(pl.col("gpu_load"))
        ),
        pl.lit("request fewer GPUs, or supply data faster; unnamed jobs get no suggested size"),
    ],
    "unused_nodes": [
        pl.format(
            "request {} instead of {}, or start the program on all nodes with srun or mpirun",
            _format_count("suggested_nodes", "node"),
            "nodes",
        ),
        pl.lit("some nodes ran nothing; request fewer, or start the program on all nodes with srun or mpirun"),
    ],
    "too_many_nodes": [
        pl.format(
            "request {} instead of {}, with the same total cores and memory; each node has {} cores",
            _format_count("suggested_nodes", "node"),
            "nodes",
            pl.col("node_cores").cast(pl.Int64),
        ),
        pl.lit("these jobs fit on fewer nodes; fill each node before adding another"),
    ],
    "oversized_time_limit": [
        pl.format(
            "request a time limit of {} instead of {} for the same work; the longest of {} jobs took {}{}",
            *map(format_walltime, ("suggested_walltime", "requested_walltime")),
            "group_duration_count",
            format_walltime("group_any_duration"),
            pl.when("group_is_predictable")
            .then(pl.lit(""))
            .when("is_named")
            .then(pl.lit(", but they are too few, too short or too different for a safe lower limit"))
            .otherwise(pl.lit(", but unnamed jobs may be unrelated")),
        ),
    ],
    "timeout": [
        pl.format(
            "request a time limit of {} instead of {}; completed jobs in the group took up to {}",
            *map(format_walltime, ("suggested_walltime", "requested_walltime", "group_duration")),
        ),
        pl.when(pl.col("group_duration") * HEADROOM <= pl.col("requested_walltime")).then(
            pl.format(
                "other jobs in the group completed within {}; check why these ran longer",
                format_walltime("group_duration"),
            )
        ),
        pl.format("request a time limit above {}, or save checkpoints", format_walltime("requested_walltime")),
        pl.lit("request a longer time limit, or save checkpoints"),
    ],
    "out_of_memory": [
        pl.when(pl.col("requested_memory") * (1 + MIN_CHANGE) > pl.col("available_memory")).then(
            pl.format(
                "request more nodes, or nodes with more memory; these had {} in total",
                format_memory("available_memory"),
            )
        ),
        pl.format(
            "request {} of total memory instead of {}; completed jobs in the group used up to {}",
            *map(format_memory, ("suggested_memory", "requested_memory", "group_peak_memory")),
        ),
        pl.format("request more than {} of memory", format_memory("requested_memory")),
        pl.lit("request more memory"),
    ],
    "failed": [
        pl.when(_FAILED_ON_SAME_NODES, _COMPLETED_ELSEWHERE).then(
            pl.format(
                "all {} failed on {}, while others in the group completed elsewhere; try other nodes before debugging",
                "jobs",
                "node_list",
            )
        ),
        pl.lit("debug the failure with a short job before submitting more"),
    ],
    "node_fail": [pl.lit("a node failed, not the job; save checkpoints to limit the loss")],
    "suspect_node": [
        pl.format(
            "jobs fail unusually often on {}; resubmit on other nodes, and tell the administrators", "suspect_node"
        )
    ],
}
