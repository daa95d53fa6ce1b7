"""The health of each node, and the suspect nodes on which other analyses base their advice."""

import math

import polars as pl

from corehours.analysis.health.allocations import Allocations, index_allocations, sum_by_node
from corehours.analysis.health.epochs import list_epochs
from corehours.analysis.health.scan import scan_nodes
from corehours.analysis.health.trials import build_failure_trials, build_slowness_trials, count_events
from corehours.analysis.result_types import cast_to_schema
from corehours.common.units import format_duration
from corehours.errors import MissingDataError, log_note
from corehours.model.expressions import sum_or_null
from corehours.model.intervals import END, START
from corehours.model.nodelists.node_ranges import NodeRanges, build_natural_sort_key
from corehours.model.partitions import fold_frames, map_partitions, split_by_filters
from corehours.model.selection import Selection
from corehours.model.time_axis import Clock

_SYMPTOMS = {
    "failures": (build_failure_trials, "failed"),
    "slowness": (build_slowness_trials, "ran slowly"),
}
_EXPLANATIONS = {
    "peers": "adjacent nodes are alike, so the cause may be their type, or a component or jobs that they share",
    "small": "the excess is small",
    "shared_jobs": "they shared jobs with a suspect node",
    "repeats": "most were consecutive jobs of one user, which count as one",
}
_MIN_BURST_LENGTH = 5


def compute_node_health(selection: Selection) -> pl.DataFrame:
    """Return the result of `Trace.node_health`."""
    epochs, epoch_count = list_epochs(selection)
    parts = split_by_filters(selection, epochs).map_step(_summarize_epoch, epoch_count)
    nodes = fold_frames(parts, _merge_epochs)
    if nodes.is_empty():
        _require_nodes(selection)
    is_suspect = pl.any_horizontal("is_suspect", "slow_is_suspect").fill_null(False)
    order = (
        pl.min_horizontal("p_value", "slow_p_value"),
        pl.col("cluster").fill_null(""),
        build_natural_sort_key(pl.col("node")),
    )
    nodes = nodes.filter(pl.col("selected_jobs") > 0).sort(~is_suspect, *order, nulls_last=True)
    if selection.nodes is not None:
        nodes = nodes.filter(pl.col("node").is_in(list(selection.nodes)))
    result = nodes.select(
        "node",
        "jobs",
        failed=pl.col("events").fill_null(0),
        expected_failed="expected",
        p_value="p_value",
        verdict=pl.when(is_suspect).then(pl.lit("suspect")).otherwise(pl.lit("ok")),
        slow="slow_events",
        expected_slow="slow_expected",
        slow_p_value="slow_p_value",
        cluster="cluster",
        reason=pl.concat_str("reason", "slow_reason", separator="; ", ignore_nulls=True).replace("", None),
    )
    if untested_count := result.select(pl.coalesce("p_value", "slow_p_value").null_count()).item():
        log_note(f"{untested_count:,} of {result.height:,} nodes are untested: no similar jobs ran on other nodes")
    return cast_to_schema(result)


def _summarize_epoch(epoch: Selection, epoch_count: int) -> pl.DataFrame:
    """Return each node's `jobs`, `selected_jobs` and results. Those for slowness have the prefix `slow_`."""
    allocations = index_allocations(epoch, epoch_count)
    failures, slowness = (_summarize_symptom(epoch, allocations, symptom) for symptom in _SYMPTOMS)
    jobs = allocations.jobs.select("allocation", jobs=1, selected_jobs=epoch.is_selected)
    return (
        sum_by_node(jobs, allocations.ranges)
        .join(allocations.nodes, "index")
        .join(failures, "index", "left")
        .join(slowness.select("index", pl.exclude("index").name.prefix("slow_")), "index", "left")
        .drop("index")
    )


def _merge_epochs(nodes: pl.DataFrame) -> pl.DataFrame:
    """Sum each node's counts, and keep its strongest evidence of each symptom."""
    results = []
    for prefix in ("", "slow_"):
        is_suspect, p_value, reason = (pl.col(prefix + name) for name in ("is_suspect", "p_value", "reason"))
        results += [sum_or_null(pl.col(prefix + name)) for name in ("events", "expected")]
        results += [
            is_suspect.any(),
            p_value.min(),
            reason.sort_by(~is_suspect.fill_null(False), p_value, nulls_last=True, maintain_order=True).first(),
        ]
    return nodes.group_by("cluster", "node").agg(pl.sum("jobs", "selected_jobs"), *results).select(nodes.columns)


def find_suspect_nodes(
    selection: Selection, *, slowness: bool = True, for_jobs: Selection | None = None
) -> pl.DataFrame | None:
    """Return `cluster`, `node`, `symptom`, `start`, `end` and `reason` for each symptom of each suspect node.

    All jobs that overlap the selected time are compared, selected or not. `symptom` is `failures` or, with `slowness`,
    also `slowness`. `start` and `end` bound the window with the strongest evidence, and may be infinite.
    Only the epochs of `for_jobs` are tested; the result is None if there are none.
    """
    epochs, epoch_count = list_epochs(selection, for_jobs)
    symptoms = list(_SYMPTOMS) if slowness else ["failures"]
    parts = list(split_by_filters(selection, epochs).map_step(_find_epoch_suspects, epoch_count, symptoms))
    return pl.concat(parts) if parts else None


def _find_epoch_suspects(epoch: Selection, epoch_count: int, symptoms: list[str]) -> pl.DataFrame:
    allocations = index_allocations(epoch, epoch_count)
    suspects = pl.concat(
        _run_symptom_tests(epoch, allocations, symptom)[1].filter("is_suspect").with_columns(symptom=pl.lit(symptom))
        for symptom in symptoms
    )
    suspects = suspects.join(allocations.nodes, "index").sort("p_value", "index")
    return suspects.select("cluster", "node", "symptom", "start", "end", "reason")


def add_suspect_node(jobs: pl.DataFrame, suspects: pl.DataFrame) -> pl.DataFrame:
    """Add `suspect_node`: the first of `suspects` on which a job ran during its window, or null.

    `jobs` needs `node_list`, `start`, `end`, and `cluster` as `Tables.cluster_name` gives it.
    """
    matches = [pl.lit(None, pl.String)]
    if not suspects.is_empty():
        ranges = NodeRanges.from_node_lists(jobs["node_list"], suspects["node"].to_list())
        for cluster, node, start, end in suspects.select("cluster", "node", "start", "end").rows():
            ran_on_node = pl.col("node_list").is_in(ranges.select_nodes([node]).ranges["node_list"].implode())
            is_in_window = ((START <= end) & (END >= start)).fill_null(True)
            matches.append(pl.when(pl.col("cluster").eq_missing(cluster), ran_on_node, is_in_window).then(pl.lit(node)))
    return jobs.with_columns(suspect_node=pl.coalesce(matches))


def _require_nodes(selection: Selection) -> None:
    """Raise MissingDataError if jobs ended, but none has a node list."""
    job_counts, node_list_counts = zip(*map_partitions(selection, _count_node_lists), strict=True)
    if any(job_counts) and not any(node_list_counts):
        message = "the source does not record the nodes of its jobs"
        raise MissingDataError(selection.tables.append_column_hint("node_list", message))


def _count_node_lists(partition: Selection) -> tuple[int, int]:
    node_lists = partition.jobs.filter(pl.col("state").is_in(["completed", "failed"])).select("node_list").collect()
    return node_lists.height, node_lists["node_list"].count()


def _summarize_symptom(selection: Selection, allocations: Allocations, symptom: str) -> pl.DataFrame:
    """Return the `events` of each node `index`, how many were `expected`, the test's result and its `reason`."""
    trials, tests = _run_symptom_tests(selection, allocations, symptom)
    nodes = _count_events(trials, allocations).join(tests, "index", "left")
    events, repeats = pl.col("events"), pl.col("repeats")
    is_burst = (repeats >= _MIN_BURST_LENGTH) & (repeats > events / 2) & (events > 2 * pl.col("expected"))
    explanation = pl.coalesce("explanation", pl.when(is_burst).then(pl.lit("repeats")))
    reason = pl.format("{}, but {}", _format_counts(_SYMPTOMS[symptom][1]), explanation.replace(_EXPLANATIONS))
    is_comparable = pl.col("is_comparable") > 0
    return nodes.select(
        *("index", "events", "is_suspect"),
        expected=pl.when(is_comparable).then("expected"),
        p_value=pl.when(is_comparable).then(pl.col("p_value").fill_null(1)),
        reason=pl.coalesce("reason", reason),
    )


def _count_events(trials: pl.DataFrame, allocations: Allocations) -> pl.DataFrame:
    return sum_by_node(count_events(trials), allocations.ranges)


def _format_counts(verb: str) -> pl.Expr:
    events, trials = (pl.col(name).cast(pl.Int64) for name in ("events", "trials"))
    return pl.format(f"{{}} of {{}} jobs {verb}, against {{}} expected", events, trials, pl.col("expected").round(1))


def _run_symptom_tests(
    selection: Selection, allocations: Allocations, symptom: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the trials, and each node's test. A suspect node's `reason` has its window and the counts in that."""
    build_trials, verb = _SYMPTOMS[symptom]
    trials = build_trials(allocations.jobs)
    tests = scan_nodes(trials, allocations)
    if allocations.epoch_count > 1:
        first_time, last_time = allocations.jobs.select(first=pl.min("time"), last=pl.max("time")).row(0)
        tests = tests.with_columns(pl.col("start", "end").clip(first_time or -math.inf, last_time or math.inf))
    reasons = [pl.DataFrame(schema={"index": pl.Int64, "reason": pl.String})]
    for start, end, indices in tests.filter("is_suspect").group_by("start", "end").agg("index").rows():
        is_on_node = pl.col("allocation").is_in(allocations.list_members(indices)["allocation"].implode())
        is_in_window = pl.col("time").is_between(start, end).fill_null(True)
        counts = _count_events(trials.filter(is_on_node, is_in_window), allocations)
        reason = _format_counts(verb + _format_window(selection.tables.clock, start, end))
        reasons.append(counts.filter(pl.col("index").is_in(indices)).select("index", reason=reason))
    return trials, tests.join(pl.concat(reasons), "index", "left")


def _format_window(clock: Clock, start: float, end: float) -> str:
    def format_bound(offset: float) -> str:
        return f"+{format_duration(offset)}" if clock.is_relative else f"{clock.to_local_time(offset):%F}"

    bounds = {"from": start, "through": end}
    return "".join(f" {word} {format_bound(offset)}" for word, offset in bounds.items() if math.isfinite(offset))
