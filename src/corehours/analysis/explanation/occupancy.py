"""Measure for how long the nodes of a job's queue had fewer free cores or GPUs than the job needed.

Jobs that the source lacks make the nodes look emptier, so the result is a lower bound.
"""

from datetime import datetime
from typing import NamedTuple

import polars as pl

from corehours.analysis.explanation.context import JobContext, build_evidence_tables
from corehours.analysis.explanation.subject import Row
from corehours.errors import format_count
from corehours.model import intervals
from corehours.model.intervals import END, START
from corehours.model.jobs.lookup import TimeRange
from corehours.model.selection import compute_node_share
from corehours.model.timelines import CLOSE_OPEN_BOUNDS

_NOUNS = {"cpu": "core", "gpu": "GPU"}
_ROLES = ("provided", "down", "busy")
_MIN_OUTAGE_SHARE = 0.5  # of the capacity. With less of it down, a shortage is attributed to the other jobs.


class Occupancy(NamedTuple):
    pool: str  # such as `queue gpu`
    scarce_request: str  # such as `12 cores or 1 GPU`
    full_seconds: float
    outage_seconds: float


def measure_occupancy(context: JobContext, job: Row, since: datetime, until: datetime) -> Occupancy | None:
    """Return the time from `since` to `until` in which `job` did not fit, or None if the capacity is unknown."""
    tables, other_jobs = context.load_jobs(TimeRange(since, until))
    window = tables.clock.to_offset(since), tables.clock.to_offset(until)
    capacity = (
        tables.capacity.filter(pl.col("entity").is_null(), pl.col("cluster").eq_missing(context.cluster))
        .drop_nulls("amount")
        .with_columns(CLOSE_OPEN_BOUNDS)
        .filter(intervals.overlaps_window(*window))
        .collect()
    )
    # A pending job may name several queues.
    is_in_queue = pl.col("queues").list.set_intersection((job["queue"] or "").split(",")).list.len() > 0
    queue_nodes = capacity.filter(is_in_queue)["node"]
    if has_queue := not queue_nodes.is_empty():
        capacity = capacity.filter(pl.col("node").is_in(queue_nodes.implode()))
    amounts = {"cpu": job["cores"], "gpu": job["gpus"] or job["requested_gpus"]}
    requests = {resource: amount for resource, amount in amounts.items() if amount}
    if capacity.is_empty() or not requests:
        return None

    node_share = compute_node_share(frozenset(capacity["node"].drop_nulls()) or None)
    # A job without a node list counts only if it is certain to be on these nodes.
    is_on_nodes = pl.col("queue") == job["queue"] if has_queue else pl.lit(True)
    jobs = (
        build_evidence_tables(tables, other_jobs.collect())
        .jobs.filter(pl.col("started").ne_missing(False))
        .select("job_id", START, END, "cores", "gpus", share=node_share.fill_null(is_on_nodes.cast(pl.Float64)))
        .collect(engine="in-memory")
    )
    if (jobs.filter(job_id=job["job_id"])["share"] < 1).any():
        return None  # The job ran on other nodes too, so these are not all that it could use.
    states = _sweep_resources(capacity, jobs, window)

    is_short, is_outage = {}, {}
    for resource, request in requests.items():
        provided, down, busy = (pl.col(f"{resource}_{role}") for role in _ROLES)
        is_short[resource] = (provided >= request) & (provided - down - busy < request - 1e-6)
        is_outage[resource] = is_short[resource] & ((down > provided * _MIN_OUTAGE_SHARE) | (provided - down < request))
    has_outage = pl.any_horizontal(is_outage.values())
    if states.filter(pl.col(f"{resource}_provided") >= amount for resource, amount in requests.items()).is_empty():
        return None
    shortages = states.filter(~has_outage, pl.any_horizontal(is_short.values()))
    scarce = [name for name in requests if not shortages.filter(is_short[name]).is_empty()]
    return Occupancy(
        pool=f"queue {job['queue']}" if has_queue else "the machine",
        scarce_request=" or ".join(format_count(requests[name], _NOUNS[name]) for name in scarce),
        full_seconds=float(shortages["seconds"].sum()),
        outage_seconds=float(states.filter(has_outage)["seconds"].sum()),
    )


def _sweep_resources(capacity: pl.DataFrame, jobs: pl.DataFrame, window: tuple[float, float]) -> pl.DataFrame:
    """Return the `seconds` of each constant state in `window`, with a column such as `gpu_busy` for each amount."""
    columns = {
        f"{resource}_{role}": pl.when(resource=resource, role=role).then("amount")
        for resource in _NOUNS
        for role in ("provided", "down")
    }
    holds = jobs.select(
        START, END, cpu_busy=pl.col("cores") * pl.col("share"), gpu_busy=pl.col("gpus") * pl.col("share")
    )
    rows = intervals.clip_intervals(pl.concat([capacity.select(START, END, **columns), holds], how="diagonal"), *window)
    amounts = pl.exclude("start", "end", "time")
    changes = pl.concat([rows.select(amounts, time=START), rows.select(-amounts, time=END)]).sort("time")
    states = changes.with_columns(amounts.fill_null(0).cum_sum(), seconds=pl.col("time").shift(-1) - pl.col("time"))
    return states.filter(pl.col("seconds") > 0)
