"""The native definition format: a YAML file with a `run` script, an optional `build` script, and a parameter sweep."""

import math
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from string import Template
from typing import Any

from msgspec.structs import replace

from corehours.bench.frontends.definition import ParameterRow
from corehours.bench.planning import metrics, quantities
from corehours.bench.planning.compilation import BenchmarkEntry, CompiledBenchmark, compute_definition_hash
from corehours.bench.planning.credentials import find_credentials
from corehours.bench.planning.node_specs import Placement
from corehours.bench.planning.overrides import Override, Overrides, log_override, split_values
from corehours.common import config_files, directories
from corehours.common.config_files import build_input_error
from corehours.errors import InputError, UsageError, format_unknown_name
from corehours.jobspec import Resources
from corehours.journal.plan import MAX_TASKS, RESERVED_COLUMNS, Metric, Plan, Step, Task
lazy from corehours.bench.planning.sources import FetchResult, Source, fetch_sources, parse_source, require_fetched

_COPY_NAME = "definition.yaml"  # the copy of the definition in the run directory
_KEYS = (
    "name", "description", "sources", "parameters", "build", "build_over", "run", "resources", "exclusive", "repeat",
    "warmup", "metrics", "measure",
)  # fmt: skip
_RESOURCE_KEYS = ("nodes", "cores", "ranks", "time", "memory", "gpus", "exclusive")
_SETTING_NAMES = ("repeat", "warmup", *(f"resources.{key}" for key in _RESOURCE_KEYS))
_RESERVED_VARIABLES = {
    # Set by corehours for each case.
    "SOURCE_DIR", "RESOURCE_DIR", "BUILD_DIR", "CASE", "REPEAT", "NODES", "CORES", "RANKS", "LAUNCHER",
    # Special in the shell.
    "BASHPID", "BASHOPTS", "BASH_VERSINFO", "EUID", "GROUPS", "IFS", "LINENO", "OLDPWD", "OPTIND", "PPID", "PS1", "PS2",
    "PWD", "RANDOM", "SECONDS", "SHELLOPTS", "SHLVL", "UID",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class NativeDefinition:
    """A parsed definition, with `overrides` already applied."""

    plan: Plan
    text: str  # for the copy in the run directory
    parameters: dict[str, list[str]]
    build_parameters: list[str]  # there is one build for each combination of their values
    resource_templates: dict[str, str]  # the values of `resources`, which may reference parameters as `$name`
    repeat_count: int
    sources: list[Source]
    resource_directory: Path
    overrides: Overrides

    submits_own_jobs = False

    def build_entries(self) -> list[BenchmarkEntry]:
        return [BenchmarkEntry(self.plan.name, self._compile_benchmark, self.overrides)]

    def fetch_sources(self) -> list[FetchResult]:
        return fetch_sources(self.sources, self.resource_directory)

    def list_parameters(self) -> list[ParameterRow]:
        rows = [ParameterRow(name, value, "parameter") for name, values in self.parameters.items() for value in values]
        rows.append(ParameterRow("repeat", str(self.repeat_count), "setting"))
        rows += (
            ParameterRow(f"resources.{key}", str(text), "setting") for key, text in self.resource_templates.items()
        )
        return rows

    def _compile_benchmark(self, _run_directory: Path, placements: Sequence[Placement]) -> CompiledBenchmark:
        if self.sources:
            require_fetched(self.sources, self.resource_directory, shlex.quote(self.plan.definition))
        if placements:
            node_counts = self.parameters.get("nodes") or [self.resource_templates.get("nodes", "1")]
            log_override("nodes", node_counts, placements)
        return CompiledBenchmark(
            self.plan, self.build_tasks(placements), files={_COPY_NAME: self.text}, setup_actions=[]
        )

    def build_tasks(self, placements: Sequence[Placement] = (), earlier_tasks: Sequence[Task] = ()) -> list[Task]:
        """Return a task for each case and repeat, preceded by the build that it requires.

        `placements` replace the parameter `nodes` in the sweep. The tasks follow `earlier_tasks` in the run: they
        reuse their builds and continue their case numbers.
        """
        builds = {
            tuple(task.parameters.values()): (index, task)
            for index, task in enumerate(earlier_tasks)
            if task.step == "build"
        }
        first_case = max((task.case or 0 for task in earlier_tasks), default=0) + 1
        tasks: list[Task] = []
        for case, (parameters, resources) in enumerate(self._iter_cases(placements), first_case):
            dependencies = []
            directory_variables = {}
            if "build" in self.plan.steps:
                build_key = tuple(parameters[name] for name in self.build_parameters)
                if build_key not in builds:
                    build_values = dict(zip(self.build_parameters, build_key, strict=True))
                    build_task = Task("build", f"builds/build-{len(builds) + 1}", build_values)
                    builds[build_key] = len(earlier_tasks) + len(tasks), build_task
                    tasks.append(build_task)
                build_index, build_task = builds[build_key]
                dependencies.append(build_index)
                directory_variables["BUILD_DIR"] = build_task.directory
            for repeat in range(1, self.repeat_count + 1):
                directory = f"cases/case-{case}.{repeat}"
                tasks.append(
                    Task("run", directory, parameters, directory_variables, dependencies, resources, case, repeat)
                )
        return tasks

    def _iter_cases(self, placements: Sequence[Placement]) -> Iterator[tuple[dict[str, str], Resources]]:
        """Yield the parameter values and the resources of each case."""
        sweep = {name: values for name, values in self.parameters.items() if not placements or name != "nodes"}
        task_count = math.prod(map(len, sweep.values())) * max(len(placements), 1) * self.repeat_count
        if task_count > MAX_TASKS:
            raise InputError(f"{self.plan.definition}: the sweep has {task_count:,} tasks; the limit is {MAX_TASKS:,}")
        referenced_names = [*Template(text).get_identifiers() for text in self.resource_templates.values()]

        @cache
        def resolve_resources(referenced_values: tuple[str | None, ...]) -> Resources:
            values_by_name = dict(zip(referenced_names, referenced_values, strict=True))
            return _parse_resources(self.resource_templates, values_by_name)

        optional_placements: Sequence[Placement | None] = placements or [None]
        for placement, values in product(optional_placements, product(*sweep.values())):
            parameters = dict(zip(sweep, values, strict=True))
            if placement:
                parameters["nodes"] = str(placement.node_count)
                if placement.node_list:
                    parameters["requested_nodes"] = placement.node_list
            resources = resolve_resources(tuple(map(parameters.get, referenced_names)))
            if placement:
                resources = replace(resources, nodes=placement.node_count, node_list=placement.node_list)
            yield parameters, resources


def reload_definition(run_directory: Path, overrides: Mapping[str, list[str]]) -> NativeDefinition:
    """Read the copy of the definition in `run_directory`. The overrides were logged when the run was created."""
    return read_definition(run_directory / _COPY_NAME, Overrides({"set": overrides}), logs_overrides=False)


def read_definition(
    path: Path, overrides: Overrides, *, measure: bool = False, logs_overrides: bool = True
) -> NativeDefinition:
    """Parse and validate the definition in `path`. `measure` turns measurement on, whatever the file says."""
    text = config_files.read_text(path)
    document = config_files.require_mapping(config_files.parse_yaml(text, str(path)), "a definition", _KEYS)
    for key in ("name", "run"):
        if not config_files.require_text(document.get(key, ""), key).strip():
            raise InputError(f"{path}: a definition requires `{key}`")
    name = document["name"].strip()

    parameters = _parse_parameters(document)
    settings = _collect_settings(document)
    valid_names = [*parameters, *_SETTING_NAMES, *_RESOURCE_KEYS]
    for key, override in overrides.select_applicable(name, valid_names).items():
        old_values = _apply_override(key, override, parameters, settings)
        if logs_overrides:
            log_override(key, old_values, split_values(override))
    case_metrics = _parse_metrics(document, parameters)

    definition_directory = path.resolve().parent
    source_nodes = document.get("sources") or []
    if not isinstance(source_nodes, list):
        source_nodes = [source_nodes]
    sources = [parse_source(node, definition_directory) for node in source_nodes]
    resource_directory = directories.get_user_directory("data") / "resources" / re.sub(r"\W", "-", name)
    variables = {"SOURCE_DIR": str(definition_directory)}
    if sources:
        variables["RESOURCE_DIR"] = str(resource_directory)

    steps = {
        "run": Step(
            str(document["run"]),
            warmup=config_files.parse_integer(settings["warmup"], "warmup", 0),
            metrics=case_metrics,
            variables=variables,
            measure=config_files.parse_boolean(document.get("measure", "no"), "measure") or measure,
        )
    }
    if config_files.require_text(document.get("build", ""), "build").strip():
        steps["build"] = Step(str(document["build"]), is_local=True, variables=variables)
    return NativeDefinition(
        plan=Plan(name, str(path.resolve()), compute_definition_hash(text.encode()), steps),
        text=_redact_sources(text, sources),
        parameters=parameters,
        build_parameters=_find_build_parameters(document, parameters),
        resource_templates={key.removeprefix("resources."): value for key, value in settings.items() if "." in key},
        repeat_count=config_files.parse_integer(settings["repeat"], "repeat"),
        sources=sources,
        resource_directory=resource_directory,
        overrides=overrides,
    )


def _redact_sources(text: str, sources: list[Source]) -> str:
    """Remove the credentials from the addresses of `sources`, because run directories are shared and archived."""
    for source in sources:
        if credentials := find_credentials(source.address):
            text = text.replace(f"://{credentials}@", "://")
    return text


def _parse_parameters(document: dict[str, Any]) -> dict[str, list[str]]:
    parameters = {}
    for name, node in config_files.require_mapping(document.get("parameters"), "`parameters`").items():
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
            raise build_input_error(
                name, f"the parameter {name!r} becomes a variable, so it must match [A-Za-z][A-Za-z0-9_]*"
            )
        if name in RESERVED_COLUMNS:
            raise build_input_error(name, f"the results already have a column {name!r}; rename the parameter")
        if name in _RESERVED_VARIABLES:
            raise build_input_error(name, f"the variable {name} is reserved; rename the parameter")
        parameters[str(name)] = _parse_parameter_values(node, name)
    return parameters


def _parse_parameter_values(node: Any, name: str) -> list[str]:
    values = [str(value) for value in config_files.require_text_list(node, f"the parameter {name}")]
    if not values:
        raise build_input_error(node, f"the parameter {name} has no value")
    if len(set(values)) < len(values):
        raise build_input_error(
            node, f"the parameter {name} has a duplicate value; to run a case several times, use `repeat`"
        )
    return values


def _collect_settings(document: dict[str, Any]) -> dict[str, str]:
    """Return the unparsed value of each setting by its name in `_SETTING_NAMES`."""
    resources = {"exclusive": document["exclusive"]} if "exclusive" in document else {}
    resources |= config_files.require_mapping(document.get("resources"), "`resources`", _RESOURCE_KEYS)
    settings = {"repeat": document.get("repeat", "1"), "warmup": document.get("warmup", "0")}
    return settings | {f"resources.{key}": config_files.require_text(node, key) for key, node in resources.items()}


def _apply_override(
    name: str, override: Override, parameters: dict[str, list[str]], settings: dict[str, str]
) -> list[str]:
    """Replace the value of `name` in `parameters`, or else in `settings`, and return its old values."""
    values = split_values(override)
    if name in parameters:
        old_values = parameters[name]
        parameters[name] = _parse_parameter_values(values, name)
        return old_values
    if len(values) != 1:
        raise UsageError(f"`set=` takes one value for the setting {name}; to sweep it, make it a parameter")
    key = f"resources.{name}" if name in _RESOURCE_KEYS else name
    old_value = settings.get(key, "")
    settings[key] = config_files.attach_location(values[0], "`set=`")
    return [old_value]


def _parse_metrics(document: dict[str, Any], parameter_names: Collection[str]) -> dict[str, Metric]:
    metrics_by_name = {}
    for name, node in config_files.require_mapping(document.get("metrics"), "`metrics`").items():
        if not name:
            raise build_input_error(name, "a metric requires a name")
        if name in RESERVED_COLUMNS or name in parameter_names or name == "nodes":
            raise build_input_error(name, f"the results already have a column {name!r}; rename the metric")
        metrics_by_name[str(name)] = metrics.parse_metric(name, node)
    return metrics_by_name


def _find_build_parameters(document: dict[str, Any], parameter_names: Collection[str]) -> list[str]:
    """Return the parameters that `build_over` lists or that the `build` script references."""
    declared_names = config_files.require_text_list(document.get("build_over") or [], "build_over")
    for name in declared_names:
        if name not in parameter_names:
            raise build_input_error(name, f"`build_over` has {format_unknown_name('parameter', name, parameter_names)}")
    script = document.get("build", "")
    # A reference is $name, ${name...}, ${#name}, ${!name}, or the name inside $((...)).
    return [
        name
        for name in parameter_names
        if name in declared_names or re.search(rf"\$(?:\{{[#!]?|\(\([^)]*?\b)?{name}\b", script)
    ]


def _parse_resources(templates: dict[str, str], parameters: dict[str, str | None]) -> Resources:
    """Substitute `parameters` into `templates` and parse them. A name that is not a parameter has the value None."""
    fields: dict[str, Any] = {}
    for key, template in templates.items():
        assert isinstance(template, config_files.LocatedText)
        for name in Template(template).get_identifiers():
            if parameters[name] is None:
                raise build_input_error(template, f"`{key}` uses ${name}, which is not a parameter")
        text = config_files.attach_location(Template(template).safe_substitute(parameters), template.location)
        match key:
            case "time":
                fields[key] = quantities.parse_duration(text, key)
            case "memory":
                fields[key] = config_files.parse_memory_size(text, key)
            case "exclusive":
                fields[key] = config_files.parse_boolean(text, key)
            case _:
                fields[key] = config_files.parse_integer(text, key, 0 if key == "gpus" else 1)
    fields.setdefault("cores", fields.get("ranks", 1))
    resources = Resources(**fields)
    if resources.cores % resources.ranks:
        raise build_input_error(
            templates["ranks"], f"`cores` ({resources.cores}) must be a multiple of `ranks` ({resources.ranks})"
        )
    return resources
