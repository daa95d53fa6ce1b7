"""The imbalance between a job's nodes or ranks, and the suspect nodes among them."""

from collections.abc import Callable, Iterator

import polars as pl

from corehours.analysis.explanation.context import JobContext
from corehours.analysis.explanation.subject import Finding, Subject
from corehours.common.units import format_bytes, format_duration, format_number
from corehours.errors import format_count
from corehours.model.jobs.lookup import JobFilter, TimeRange
from corehours.model.jobs.node_usage import expand_node_usage
from corehours.model.selection import Selection
lazy from corehours.analysis.counters.series import compute_series
lazy from corehours.analysis.health.suspects import add_suspect_node, find_suspect_nodes

MAX_IMBALANCE = 0.2  # the excess of the largest value over the mean
_MIN_SLOWDOWN = 1.1  # over the median of similar jobs, for a test of the nodes
_MAX_SUSPECTS = 3
_NODE_QUANTITIES: dict[str, tuple[str, Callable[[float], str]]] = {
    "cpu_efficiency": ("CPU load", "{:.0%}".format),
    "gpu_efficiency": ("GPU load", "{:.0%}".format),
    "max_used_memory": ("peak memory", format_bytes),
}
_RANK_METRICS = {"cpu_time": ("CPU time", format_duration), "flops": ("floating-point work", format_number)}


def describe_balance(subject: Subject) -> Iterator[Finding]:
    if subject.parts.height > 1 or subject.first_part["started"] is False:
        return
    nodes = expand_node_usage(subject.parts)
    loads = [(nodes.select("node", name).drop_nulls(), *description) for name, description in _NODE_QUANTITIES.items()]
    loads += _iter_rank_loads(subject)
    balanced_quantities = []
    for rows, quantity, format_value in loads:
        rows = rows.sort(rows.columns[::-1])
        if rows.height < 2:
            continue
        (low_name, low), (high_name, high) = rows.row(0), rows.row(-1)
        mean = rows.select(pl.nth(1).mean()).item()
        if high > mean * (1 + MAX_IMBALANCE) or low < mean / 2:
            message = f"{quantity} ranges from {format_value(low)} on {low_name} to {format_value(high)} on {high_name}"
            yield Finding("balance", "imbalance", message)
        else:
            balanced_quantities.append(f"{quantity} of {format_count(rows.height, rows.columns[0])}")
    if balanced_quantities:
        yield Finding("balance", "balanced", f"even: {', '.join(balanced_quantities)}")
    if (subject.first_part["nodes"] or 0) > 1 and all(rows.height < 2 for rows, *_ in loads):
        yield Finding("balance", "not_recorded", "each node's use is unknown without Jobstats or `corehours measure`")


def _iter_rank_loads(subject: Subject) -> Iterator[tuple[pl.DataFrame, str, Callable[[float], str]]]:
    """Yield each rank's work, if the job or the commands that were measured in it have counters."""
    if "tracks" not in subject.tables.recorded:
        return
    time_range = TimeRange.from_jobs(subject.parts)
    commands = subject.tables.scan_jobs(JobFilter(time_range=time_range, required_column="batch_job"))
    jobs = [subject.parts.lazy(), commands.filter(pl.col("job_id").ne_missing(subject.job_id))]
    tables = subject.tables.replace_jobs(pl.concat(rows.select(subject.records.columns) for rows in jobs).collect())
    for metric in [name for name in _RANK_METRICS if name in tables.metrics][:1]:
        ranks = compute_series(Selection(tables).add_condition(tables.job_index == 0), metric, by="rank")
        totals = ranks.group_by(pl.format("rank {}", "rank").alias("rank")).agg(pl.sum("value"))
        yield totals, *_RANK_METRICS[metric]


def find_suspects(subject: Subject, context: JobContext, similar_jobs: pl.DataFrame) -> pl.DataFrame | None:
    """Return the suspect nodes around the subject's time, or None if it neither failed nor was slow."""
    jobs = subject.attempts.drop_nulls("node_list")
    has_failed = jobs["state"].is_in(["failed", "node_fail"]).any()
    median = similar_jobs["duration"].quantile(0.5, "linear")
    is_slow = bool(median and (jobs["duration"] > _MIN_SLOWDOWN * median).any())
    if not has_failed and not is_slow:
        return None
    suspects = find_suspect_nodes(Selection(context.neighbors), slowness=is_slow)
    return suspects if has_failed or suspects is None else suspects.filter(symptom="slowness")


def describe_suspects(subject: Subject, context: JobContext, suspects: pl.DataFrame | None) -> Iterator[Finding]:
    if suspects is None:
        return
    jobs = add_suspect_node(subject.attempts.with_columns(subject.tables.cluster_name), suspects)
    nodes = suspects.filter(pl.col("node").is_in(jobs["suspect_node"].implode())).head(_MAX_SUSPECTS)
    for node, reason in nodes.select("node", "reason").rows():
        yield Finding("nodes", "suspect_node", f"{node} is suspect: {reason}; resubmit elsewhere, and tell support")
    if nodes.is_empty():
        job_count = context.neighbors.scan_jobs().select(pl.len()).collect().item()
        yield Finding("nodes", "no_suspect_node", f"none is suspect, judging from {format_count(job_count, 'job')}")
