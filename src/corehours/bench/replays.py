"""The public functions that replay a workload or a schedule of synthetic jobs."""

from collections import Counter
from pathlib import Path
from typing import Unpack

lazy import polars as pl

from corehours.bench import frontends, run_builder
from corehours.bench.planning.compilation import BenchmarkEntry
from corehours.bench.planning.options import PathOrName, ReplayOptions, RunOptions
from corehours.bench.planning.overrides import Overrides
from corehours.bench.run_builder import RunSpec
from corehours.bench.run_handle import Run
from corehours.common.units import parse_positive_duration
from corehours.errors import SchedulerError, UsageError
from corehours.schedulers.backend import Backend
lazy from corehours.bench.results.replays import preview_replay


def start_replay(file: PathOrName, **choices: Unpack[ReplayOptions]) -> Run:
    """Create the run that replays `file`, and return its `Run`. Nothing is submitted until its `wait` or `detach`.

    `file` is a workload that `Trace.workload` wrote, or a Kronos schedule. `choices` are the options of
    `corehours bench replay`.
    """
    return Run(run_builder.create_run(_build_spec(file, choices)))


def replay(file: PathOrName, *, dry_run: bool = False, **choices: Unpack[ReplayOptions]) -> pl.DataFrame:
    """Submit the synthetic jobs of `file` at their offsets, wait for them, and compare the replay with its plan.

    `file` and `choices` are those of `start_replay`. With `dry_run=True`, nothing is created or submitted, and the
    result has one row per job, with its request, its cost and its job script.

    Result columns: `metric`, `planned`, `replayed`, `change`, `unit`.
    With `dry_run`: `case`, `offset`, `nodes`, `cores`, `duration`, `core_hours`, `max_core_hours`, `script`.
    """
    if not dry_run:
        return start_replay(file, **choices).wait()
    header, part, backend = _build_spec(file, choices)
    return preview_replay(header, part.tasks, backend)


def _build_spec(file: PathOrName, choices: ReplayOptions) -> RunSpec:
    path = Path(file).expanduser()
    text, jobs = frontends.load_synthetic_jobs(path)
    options = RunOptions(
        scheduler=choices.get("scheduler"),
        platform=choices.get("platform"),
        partition=choices.get("partition"),
        account=choices.get("account"),
        run_dir=choices.get("run_dir"),
        max_wait=choices.get("max_wait"),
    )
    target = _describe_target(run_builder.create_site_backend(options), choices)
    part = frontends.compile_replay(path, text, jobs, target)
    entry = BenchmarkEntry(part.plan.name, lambda _directory, _placements: part, Overrides({}))
    return run_builder.build_run_spec([(entry, ())], options)


def _describe_target(backend: Backend, choices: ReplayOptions) -> frontends.Target:
    """Return the partition's most common node size, unless `choices` has one, and its number of nodes."""
    cores_per_node, time_limit = choices.get("cores_per_node"), choices.get("time_limit")
    if cores_per_node is not None and cores_per_node < 1:
        raise UsageError(f"`cores_per_node=` must be 1 or more, not {cores_per_node}")
    try:
        nodes = backend.list_nodes()
    except SchedulerError as error:
        if not cores_per_node:
            raise SchedulerError(f"{error}; without the list of nodes, a replay needs `cores_per_node=`") from error
        nodes = []
    node_sizes = [node.cores for node in nodes if node.cores]
    if not (cores_per_node or node_sizes):
        raise UsageError("the scheduler reports no node with cores in this partition; specify `cores_per_node=`")
    return frontends.Target(
        platform=backend.platform,
        cores_per_node=cores_per_node or Counter(node_sizes).most_common(1)[0][0],
        node_count=len(nodes) or None,
        node_memory=max((node.memory for node in nodes if node.memory), default=None),
        gpus_per_node=max((node.gpus or 0 for node in nodes), default=0),
        default_time_limit=None if time_limit is None else parse_positive_duration(time_limit),
    )
