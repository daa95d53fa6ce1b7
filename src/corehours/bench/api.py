"""The public functions that start runs. Polars is imported only for results, so that the first case starts early."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Unpack

lazy import polars as pl

from corehours.bench import frontends, run_builder, run_index
from corehours.bench.planning import node_specs
from corehours.bench.planning.options import NodeSpec, PathOrName, RunOptions, SiteOptions
from corehours.bench.run_builder import Campaign, RunSpec
from corehours.bench.run_handle import Run
from corehours.bench.runner.engine import ProgressCallback
lazy from corehours.bench.results.dry_run import preview_run
lazy from corehours.bench.screening import driver

Definitions = PathOrName | Iterable[PathOrName]


def start(definition: Definitions, *, nodes: NodeSpec = (), **choices: Unpack[RunOptions]) -> Run:
    """Create a run directory and return its `Run`. Nothing is submitted until you call its `wait` or `detach`.

    `definition` is the path of a corehours or JUBE definition file, or the name of an UncleBench benchmark. A list of
    them makes one run of several benchmarks. `nodes` says where to run, in the syntax of `plan_nodes`; by default the
    definition decides.

    `choices` are the options of `corehours bench run`. `scheduler`, `platform`, `partition` and `account` select the
    site. `run_dir` is the directory to create. `set` maps parameters or settings to new values. `jobs` limits how many
    cases run concurrently. `pack` runs the cases in sequence within one job, or within `jobs` of them. `measure`
    records the counters of each case over time. `max_wait`, such as "2h", fails the pending jobs when no job has run
    for that long. `custom`, `tags`, `include_path` and `execute_only` are for JUBE and UncleBench definitions.
    """
    return Run(run_builder.create_run(_build_spec(definition, nodes, choices)))


def run(definition: Definitions, *, nodes: NodeSpec = (), **choices: Unpack[RunOptions]) -> pl.DataFrame:
    """Run a benchmark to completion and return one row per case and repeat. The parameters are those of `start`.

    A failed case raises no exception: see its `state` and `reason`. Each parameter and each metric has a column too.

    Result columns: `case`, `repeat`, `state`, `job_id`, `node_list`, `duration`, `core_hours`, `reason`, `exit_code`,
    `command_time`, `submit_time`, `start_time`, `used_cpu_time`, `max_used_memory`, `host`, `cpu_model`,
    `kernel_version`, `loaded_modules`, `definition_hash`, `command_line`, `case_dir`.
    """
    return start(definition, nodes=nodes, **choices).wait()


def dry_run(
    definition: Definitions, *, nodes: NodeSpec = (), evaluate: bool = False, **choices: Unpack[RunOptions]
) -> pl.DataFrame:
    """Return one row per job array that `run` would submit, with its job script and its maximum cost.

    No run directory is created. The scripts of a JUBE definition that may have side effects run only with
    `evaluate=True`; otherwise their values are shown as unevaluated. The other parameters are those of `start`.
    `max_core_hours` is null if a case has no time limit.

    Result columns: `jobs`, `cases`, `max_core_hours`, `script`, `tasks`, `steps`.
    """
    with nullcontext() if evaluate else frontends.suppress_side_effects():
        spec = _build_spec(definition, nodes, choices)
    return preview_run(spec.header, spec.part.tasks, spec.backend)


def start_campaign(file: PathOrName, **choices: Unpack[RunOptions]) -> tuple[Run, str | None]:
    """Create one run of all the benchmarks in the campaign `file`, without submitting it.

    Return the `Run` and the `reference` that the file names for `compare`, or None. `choices` are those of `start`.
    """
    path = Path(file).expanduser()
    loaded = frontends.load_campaign(path, choices)
    spec = run_builder.build_run_spec(loaded.entries, loaded.options, Campaign(loaded.name, str(path.resolve())))
    return Run(run_builder.create_run(spec)), loaded.reference


def campaign(file: PathOrName, **choices: Unpack[RunOptions]) -> pl.DataFrame:
    """Run the campaign `file` to completion and return one row per benchmark, case and repeat.

    `choices` are those of `start`. Each parameter and each metric has a column too.

    Result columns: `benchmark`, `case`, `repeat`, `state`, `job_id`, `node_list`, `duration`, `core_hours`, `reason`,
    `exit_code`, `command_time`, `submit_time`, `start_time`, `used_cpu_time`, `max_used_memory`, `host`, `cpu_model`,
    `kernel_version`, `loaded_modules`, `definition_hash`, `command_line`, `case_dir`.
    """
    campaign_run, _ = start_campaign(file, **choices)
    return campaign_run.wait()


def fetch(definition: Definitions) -> pl.DataFrame:
    """Download or copy the sources of a benchmark into its resource directory, and return one row per source.

    `definition` is as in `start`.

    Result columns: `path`, `state`, `sha256`.
    """
    rows = [
        *frontends.load_definition(source, {}, requires_platform=False).fetch_sources()
        for source in _list_definitions(definition)
    ]
    return pl.DataFrame(rows, dict.fromkeys(("path", "state", "sha256"), pl.String), orient="row")


def screen(
    definition: PathOrName,
    *,
    slice: int = 1,
    nodes: str | None = None,
    threshold: float = 0.05,
    progress: ProgressCallback | None = None,
    **choices: Unpack[RunOptions],
) -> pl.DataFrame:
    """Run a benchmark on every node and return one row per node, with a verdict: ok, slow, failed or untested.

    `definition` is the path of a corehours definition file. `nodes` is a node list, by default the whole partition.
    Each job tests `slice` nodes, and a slow or failed slice is bisected. A node is slow if it is worse than the median
    of its hardware type by more than the fraction `threshold`. `progress` is as in `Run.wait`, and `choices` are those
    of `start`.

    Result columns: `node`, `verdict`, `value`, `metric`, `median_value`, `change`, `hardware`, `reason`, `unit`.
    """
    directory = driver.create_screening(definition, slice, nodes, threshold, choices)
    return Run(directory).wait(progress)


def find(run: PathOrName | int | None = None) -> Run:
    """Return an existing `Run`. `run` is its directory or its id in `runs`; the default is your latest run."""
    return Run(run_index.find_run_directory(run))


def idle_nodes(**site: Unpack[SiteOptions]) -> list[str]:
    """Return the names of the idle nodes of the partition, excluding drained and reserved nodes.

    `site` takes `scheduler`, `platform`, `partition` and `account`, as in `start`.
    """
    return run_builder.list_idle_nodes(site)


def plan_nodes(words: NodeSpec, **site: Unpack[SiteOptions]) -> pl.DataFrame:
    """Return one row per job that a node specification, the value of `-w` or `nodes`, stands for.

    `words` is a string or a list of: node counts ("2,4"), a node list ("cn[10,13-17]"), counts taken from a node list
    ("2,4,cn[200-205]"), or all idle nodes in slices of a size ("all4"). `site` is as in `idle_nodes`.

    Result columns: `nodes`, `node_list`.
    """
    rows = [tuple(placement) for placement in node_specs.parse_node_spec(words, lambda: idle_nodes(**site))]
    return pl.DataFrame(rows, {"nodes": pl.Int64, "node_list": pl.String}, orient="row")


def _list_definitions(definitions: Definitions) -> list[PathOrName]:
    if isinstance(definitions, Iterable) and not isinstance(definitions, str):
        return list(definitions)
    return [definitions]


def _build_spec(definitions: Definitions, nodes: NodeSpec, choices: RunOptions) -> RunSpec:
    node_spec = nodes if isinstance(nodes, str) else list(nodes)  # every entry iterates over it
    entries = frontends.load_entries(_list_definitions(definitions), choices)
    return run_builder.build_run_spec([(entry, node_spec) for entry in entries], choices)
