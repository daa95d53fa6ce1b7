"""Change the jobs as a scenario says: their number, their sizes and their time limits."""

import polars as pl

from corehours.analysis.accounting.waste import stream_waste
from corehours.errors import format_count, log_note
from corehours.model.jobs.job_groups import GROUP_INPUT_COLUMNS, add_job_groups
from corehours.model.selection import Selection
from corehours.simulation.conversion import fetch_jobs

_CORES, _NODES, _MEMORY, _GPUS = pl.col("cores"), pl.col("nodes"), pl.col("memory"), pl.col("gpus")
_SUGGESTIONS = ("suggested_cores", "suggested_nodes", "suggested_gpus", "suggested_memory", "suggested_walltime")


def scale_load(jobs: pl.DataFrame, factor: float) -> pl.DataFrame:
    """Repeat or drop `jobs`, so that there are `factor` times as many. `copy` numbers the repetitions of a job.

    Every n-th job in order of core time is taken, which keeps the mix of sizes and scales the hours by `factor` too.
    """
    rank = (_CORES * pl.col("duration")).rank("ordinal")
    copy_count = (rank * factor + 0.5).floor() - ((rank - 1) * factor + 0.5).floor()
    copies = jobs.with_columns(copy=pl.int_ranges(copy_count.cast(pl.Int64)))
    return copies.filter(pl.col("copy").list.len() > 0).explode("copy")


def fetch_advice(selection: Selection) -> pl.DataFrame:
    """Return the `entity` of each job whose job group has advice in `waste`, with the smallest suggested requests."""
    is_spread = pl.col("cause") == "too_many_nodes"
    advice = (
        stream_waste(selection, extra_columns=["job_group"])
        .collect()
        .group_by("job_group")
        .agg(pl.min(*_SUGGESTIONS), used_nodes=pl.col("suggested_nodes").filter(~is_spread).min())
        .filter(pl.any_horizontal(pl.col(_SUGGESTIONS).is_not_null()))
    )
    jobs = add_job_groups(fetch_jobs(selection, columns=("entity", *GROUP_INPUT_COLUMNS)).lazy())
    # A job that was given whole nodes keeps them, however few cores it requests.
    is_exclusive = (_CORES > pl.col("requested_cores")).fill_null(False)
    job_advice = jobs.select("entity", "job_group", is_exclusive=is_exclusive).collect().join(advice, "job_group")
    log_note(f"`right_size=` applies the advice of `waste` to {format_count(job_advice.height, 'job')}")
    return job_advice.drop("job_group")


def apply_advice(jobs: pl.DataFrame, advice: pl.DataFrame) -> pl.DataFrame:
    """Lower the requests of `jobs` to those of `advice`. Durations stay, so advice to request more has no effect."""

    def lower_request(request: pl.Expr, *bounds: pl.Expr | str) -> pl.Expr:
        return pl.when(request.is_not_null()).then(pl.min_horizontal(request, *bounds))

    nodes = lower_request(_NODES, "suggested_nodes")
    # Unused nodes take their part of the request with them. A job that is packed onto fewer nodes keeps its totals.
    used_share = pl.col("used_nodes") / _NODES
    cores = pl.when("is_exclusive").then(_CORES * nodes / _NODES).otherwise(pl.col("suggested_cores"))
    resized = jobs.join(advice, "entity", "left", maintain_order="left").select(
        cores=lower_request(_CORES, cores.ceil().clip(nodes.fill_null(1))),
        nodes=nodes,
        gpus=lower_request(_GPUS, "suggested_gpus", (_GPUS * used_share).ceil()),
        memory=lower_request(_MEMORY, "suggested_memory", _MEMORY * used_share),
        time_limit=lower_request(pl.col("time_limit"), "suggested_walltime"),
    )
    resized = resized.cast({name: jobs.schema[name] for name in resized.columns})
    is_resized = pl.any_horizontal(resized[name].ne_missing(jobs[name]) for name in ("cores", "nodes", "gpus"))
    return jobs.with_columns(*resized, is_resized=is_resized)
