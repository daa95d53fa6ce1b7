"""Execute a screening as a run. Each round follows from the results so far, so it resumes like any other run."""

import statistics
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

import polars as pl

from corehours import nodes
from corehours.bench import frontends, run_builder
from corehours.bench.planning import node_specs, overrides
from corehours.bench.planning.options import PathOrName, RunOptions
from corehours.bench.runner.engine import ProgressCallback, RunEngine
from corehours.bench.screening import bisection
from corehours.bench.screening.bisection import NodeVerdict, Slice, SliceOutcome
from corehours.errors import UsageError, format_count, log_note, require_known, warn
from corehours.journal.plan import Task
from corehours.journal.records import ScreeningConfig, TasksPlanned
from corehours.journal.state import RunState
from corehours.schedulers.backend import Backend

_DEFAULT_MAX_WAIT = 120  # another job may take an idle node just before its test
_EXCLUSION_REASONS = {
    "busy": "it is busy; --max-wait waits for such nodes",
    "unavailable": "it is down, drained or reserved",
}
_DTYPES = {
    "node": pl.String,
    "verdict": pl.String,
    "value": pl.Float64,
    "metric": pl.String,
    "median_value": pl.Float64,
    "change": pl.Float64,
    "hardware": pl.String,
    "reason": pl.String,
}


def create_screening(
    source: PathOrName, slice_size: int, node_list: str | None, threshold: float, choices: RunOptions
) -> Path:
    """Create a run without tasks for screening `node_list` with the definition `source`, and return its directory."""
    definition = frontends.load_native_definition(source, choices)
    [entry] = definition.build_entries()
    empty_entry = entry._replace(
        compile_benchmark=lambda directory, _: entry.compile_benchmark(directory, ())._replace(tasks=[])
    )
    spec = run_builder.build_run_spec([(empty_entry, ())], choices)
    header = spec.header
    if slice_size < 1 or not 0 < threshold < 1:
        raise UsageError("`slice=` must be 1 or more, and `threshold=` between 0% and 100%")
    metrics = header.plan.metrics
    if metrics and not any(metric.better for metric in metrics.values()):
        raise UsageError(
            f"to detect slow nodes, a metric needs `better: higher` or `lower`; add it to {next(iter(metrics))}"
        )
    hardware_types, excluded_nodes = _select_nodes(spec.backend, node_list, include_busy=bool(header.max_wait))
    if len(hardware_types) < slice_size:
        raise UsageError(f"a slice needs {format_count(slice_size, 'idle node')}, but there are {len(hardware_types)}")
    override_values = {name: overrides.split_values(value) for name, value in definition.overrides.values.items()}
    header.screening = ScreeningConfig(slice_size, threshold, hardware_types, excluded_nodes, override_values)
    header.max_wait = header.max_wait or _DEFAULT_MAX_WAIT
    definition.build_tasks([node_specs.Placement(slice_size)])  # raises its errors before anything is written
    return run_builder.create_run(spec)


def _select_nodes(
    backend: Backend, node_list: str | None, *, include_busy: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the hardware type of each node to test, and the reason for excluding each of the others."""
    partition = {node.name: node for node in backend.list_nodes()}
    names = nodes.expand(",".join(partition) if node_list is None else node_list)
    if node_list is not None and not names:  # as from `nodes health --screen-list` on a healthy cluster
        raise UsageError("`nodes=` is empty, so there is nothing to screen; omit it to screen the whole partition")
    require_known("node of the partition", names, partition)
    # Busy nodes come last, so that they share slices with as few idle nodes as possible.
    states = ("idle", "busy") if include_busy else ("idle",)
    hardware_types = {
        name: partition[name].hardware_type for state in states for name in names if partition[name].state == state
    }
    excluded_nodes = {name: _EXCLUSION_REASONS[partition[name].state] for name in names if name not in hardware_types}
    return hardware_types, excluded_nodes


def run_screening(engine: RunEngine, progress: ProgressCallback | None) -> pl.DataFrame:
    """Run the remaining rounds and return a verdict per node. The rounds in the journal are replayed, not rerun."""
    state = engine.state
    config = state.header.screening
    assert config
    definition = frontends.reload_definition(engine.directory, config.overrides)
    first_task_id = 0  # of the next round

    def run_round(slices: list[Slice]) -> list[SliceOutcome]:
        nonlocal first_task_id
        placements = [node_specs.build_placement(slice_nodes) for slice_nodes in slices]
        tasks = definition.build_tasks(placements, state.tasks[:first_task_id])
        action = "retesting" if first_task_id else "testing"
        log_note(f"{action} {format_count(len(slices), 'slice')} of {format_count(config.slice_size, 'node')}")
        _plan_round(engine, tasks, first_task_id)
        engine.run_to_completion(progress)
        task_ids_by_node_list = defaultdict(list)
        for task_id, task in enumerate(state.tasks[first_task_id : first_task_id + len(tasks)], first_task_id):
            task_ids_by_node_list[task.resources.node_list].append(task_id)
        first_task_id += len(tasks)
        return [_compute_outcome(state, task_ids_by_node_list[placement.node_list]) for placement in placements]

    verdicts = bisection.screen_nodes(config.hardware_types, config.slice_size, config.threshold, run_round)
    verdicts |= {node: NodeVerdict("untested", reason) for node, reason in config.excluded_nodes.items()}
    _report_verdicts(verdicts, engine.get_backend(state.header.scheduler))
    units = {"command_time": "s"} | {name: metric.unit for name, metric in state.header.plan.metrics.items()}
    unit = pl.col("metric").replace_strict(units, default=None, return_dtype=pl.String)
    return _build_verdict_table(verdicts, config.hardware_types).with_columns(unit=unit)


def _plan_round(engine: RunEngine, tasks: list[Task], first_task_id: int) -> None:
    """Add `tasks` to the plan, unless the journal already has this round or the run was cancelled."""
    state = engine.state
    is_cancelled = any(result.state == "cancelled" and result.is_unfinished for result in state.results.values())
    with engine.journal.acquire_lock():
        if tasks and len(state.tasks) == first_task_id and not is_cancelled:
            engine.journal.append_events(TasksPlanned(tasks))


def _compute_outcome(state: RunState, task_ids: list[int]) -> SliceOutcome:
    """Score a slice by the median over the repeats of each case. A score's key is (metric, sign, case)."""
    results = [state.results[task_id] for task_id in task_ids]
    if failures := [result for result in results if result.state != "completed"]:
        finished_failures = [result for result in failures if not result.is_unfinished]
        return SliceOutcome({}, (finished_failures or failures)[0].reason, has_run=bool(finished_failures))
    if not results:
        return SliceOutcome({}, "the run was cancelled", has_run=False)
    metrics = state.header.plan.metrics
    signs = {name: 1 if metric.better == "higher" else -1 for name, metric in metrics.items() if metric.better}
    samples: dict[Hashable, list[float]] = defaultdict(list)
    for result in results:
        parameters = state.tasks[result.task_id].parameters
        case = tuple(value for name, value in parameters.items() if name != "requested_nodes")
        for name, sign in signs.items():
            samples[name, sign, case].append(sign * result.metrics[name])
        if not signs:
            samples["command_time", -1, case].append(-(result.command_time or 0))
    return SliceOutcome({key: statistics.median(values) for key, values in samples.items()})


def _build_verdict_table(verdicts: dict[str, NodeVerdict], hardware_types: dict[str, str]) -> pl.DataFrame:
    rows = []
    for node in nodes.expand(",".join(verdicts)):
        verdict = verdicts[node]
        metric, sign, _ = verdict.score_key if isinstance(verdict.score_key, tuple) else (None, 1, None)
        value, median = (None if score is None else sign * score for score in (verdict.score, verdict.median))
        change = value / median - 1 if value is not None and median else None
        rows.append((node, verdict.verdict, value, metric, median, change, hardware_types.get(node), verdict.reason))
    return pl.DataFrame(rows, _DTYPES, orient="row")


def _report_verdicts(verdicts: dict[str, NodeVerdict], backend: Backend) -> None:
    def fold_nodes(*selected_verdicts: str) -> str:
        return nodes.fold(",".join(node for node, result in verdicts.items() if result.verdict in selected_verdicts))

    if untested_nodes := fold_nodes("untested"):
        warn(f"not tested: {untested_nodes}")
    if not (bad_nodes := fold_nodes("slow", "failed")):
        log_note("no bad node was found")
    elif all(result.score is None for result in verdicts.values()):
        warn(f"the benchmark failed on every node, {bad_nodes}, so the benchmark itself is the likely cause")
    else:
        log_note(f"bad nodes: {bad_nodes}")
        if command := backend.build_drain_command(bad_nodes):
            log_note(f"to drain them, run: {command}")
