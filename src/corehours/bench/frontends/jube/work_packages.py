"""Work packages: each is one step with one combination of parameter values. Their IDs match JUBE's."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import product
from pathlib import Path

from corehours.bench.frontends.jube import expressions, previews
from corehours.bench.frontends.jube.documents import Element, index_by_name, split_names
from corehours.bench.frontends.jube.parameters import (
    ParameterDefinition,
    Parameters,
    finalize_parameters,
    get_values,
    iter_combinations,
    reject_output_readers,
)
from corehours.bench.frontends.jube.sets import SetResolver
from corehours.errors import format_unknown_name, warn
from corehours.journal.plan import MAX_TASKS


@dataclass(eq=False)
class WorkPackage:
    id: int
    step: Element
    parents: list[WorkPackage]
    iteration: int
    task_directory: str  # relative to the benchmark's run directory; it is named like JUBE's, `000000_STEP/work`
    work_directory: Path  # absolute; it is the task directory, unless the step has a `work_dir`
    parameters: Parameters
    values: dict[str, str]  # the parameters and JUBE's built-in variables
    # All iterations of its combination, including itself and those that result from its parents' iterations.
    siblings: list[WorkPackage] = field(default_factory=list)

    @property
    def lineage(self) -> dict[str, WorkPackage]:
        """Its ancestors and, last, itself, by step name."""
        return {**parent.lineage for parent in self.parents} | {self.step.name: self}

    @property
    def is_first_iteration(self) -> bool:
        return self is self.siblings[0]

    def render_text(self, text: str) -> str:
        return expressions.render_text(text, self.values)

    def render_path(self, text: str) -> str:
        return expressions.expand_path(self.render_text(text).strip()) if text else ""

    def is_active(self, element: Element) -> bool:
        """Evaluate the `active` attribute of `element` with this package's values."""
        if "active" not in element.attributes:
            return True
        condition = element.get("active")
        try:
            return expressions.evaluate_condition(condition, self.values)
        except previews.UnevaluatedError:
            previews.report_unevaluated()
            return True
        except ValueError as error:
            raise element.build_error(f"cannot evaluate active={self.render_text(condition)!r}: {error}") from error


def get_dependencies(step: Element) -> list[str]:
    return split_names(step.get("depend"))


def sort_steps(benchmark: Element) -> dict[str, Element]:
    """Validate the steps of `benchmark`, and return them by name in topological order."""
    steps = index_by_name(benchmark.find_children("step"))
    for step in steps.values():
        if "/" in step.name:
            raise step.build_error("a step name must not contain /")
        for name in get_dependencies(step):
            if name not in steps:
                raise step.build_error(f"`depend` has {format_unknown_name('step', name, steps)}")
    try:
        sorter = TopologicalSorter({name: get_dependencies(step) for name, step in steps.items()})
        return {name: steps[name] for name in sorter.static_order()}
    except CycleError as error:
        raise benchmark.build_error(f"the steps have a dependency cycle: {' -> '.join(error.args[1])}") from error


class WorkPackageBuilder:
    """Expands the steps of one benchmark. `variables` are its `jube_benchmark_*` variables."""

    def __init__(self, sets: SetResolver, variables: dict[str, str], run_directory: Path) -> None:
        self._sets = sets
        self._variables = variables
        self._run_directory = run_directory
        self._packages: list[WorkPackage] = []
        self._sibling_groups: dict[object, list[WorkPackage]] = defaultdict(list)

    def build_packages(self, benchmark: Element) -> list[WorkPackage]:
        """Return the work packages of `benchmark`, created breadth-first as in JUBE."""
        steps = benchmark.find_children("step")
        visited: dict[str, list[WorkPackage]] = {name: [] for name in sort_steps(benchmark)}
        queue = deque([*self._expand_step(step, []) for step in steps if not get_dependencies(step)])
        while queue:
            package = queue.popleft()
            step_name = package.step.name
            visited[step_name].append(package)
            for step in steps:
                dependencies = get_dependencies(step)
                if step_name not in dependencies:
                    continue
                for parents in product(*([package] if name == step_name else visited[name] for name in dependencies)):
                    if _can_join(parents):
                        queue += self._expand_step(step, list(parents))
        for step in steps:
            has_parents = all(visited[name] for name in get_dependencies(step))
            if has_parents and not visited[step.name] and "active" not in step.attributes:
                warn(f"{step.location}: {step.name} is skipped, because the parameters of its parents always conflict")
        return self._packages

    def _expand_step(self, step: Element, parents: list[WorkPackage]) -> Iterator[WorkPackage]:
        """Create and yield the active work packages of `step` that follow `parents`."""
        iteration_count = step.parse_count("iterations")
        variables = self._variables | {
            "jube_step_name": step.name,
            "jube_step_iterations": str(iteration_count),
            "jube_step_cycles": str(step.parse_count("cycles")),
        }
        inherited, fixed_names = _merge_parent_parameters(parents)
        first_iteration = iteration_count * max((parent.iteration for parent in parents), default=0)
        parent_groups = tuple(parent.siblings[0] for parent in parents)
        for index, parameters in enumerate(self._iter_combinations(step, inherited, variables, fixed_names)):
            siblings = None
            for iteration in range(first_iteration, first_iteration + iteration_count):
                package = self._create_package(step, parents, iteration, parameters, variables)
                if not package.is_active(step):
                    continue
                if len(self._packages) == MAX_TASKS:
                    raise step.build_error(f"the work packages exceed the limit of {MAX_TASKS:,}")
                self._packages.append(package)
                if siblings is None:
                    group_key = (step.name, parent_groups, index, *get_values(package.parameters).values())
                    siblings = self._sibling_groups[group_key]
                siblings.append(package)
                package.siblings = siblings
                yield package

    def _iter_combinations(
        self,
        step: Element,
        parameters: Parameters,
        variables: dict[str, str],
        fixed_names: frozenset[str],
        merged_set_ids: frozenset[int] | None = None,
    ) -> Iterator[Parameters]:
        """Merge the sets that `step` uses into `parameters`, and yield each combination of their values.

        The name of a set may depend on a parameter, so this recurses on each combination until no new set appears.
        `merged_set_ids` is None in the outermost call.
        """
        has_computed_names = any("$" in use.text for use in step.find_children("use"))
        values = variables | get_values(parameters) if has_computed_names else {}
        used_sets = self._sets.iter_used_sets(step, values, skip_unresolved=True)
        new_sets = [element for element in used_sets if id(element) not in (merged_set_ids or ())]
        if merged_set_ids is not None and not new_sets:
            if any(parameter.is_script for parameter in parameters.values()):
                yield from iter_combinations(parameters, variables, fixed_names, has_all_sets=True)
            else:
                yield parameters
            return
        parameters, fixed_names = self._merge_sets(step, new_sets, parameters, fixed_names)
        if get_dependencies(step):
            reject_output_readers(parameters)
        merged_set_ids = frozenset(map(id, new_sets)).union(merged_set_ids or ())
        for combination in iter_combinations(parameters, variables, fixed_names):
            yield from self._iter_combinations(step, combination, variables, fixed_names, merged_set_ids)

    def _merge_sets(
        self, step: Element, sets: list[Element], parameters: Parameters, fixed_names: frozenset[str]
    ) -> tuple[Parameters, frozenset[str]]:
        """Return `parameters` with those of `sets` added, and `fixed_names` without those that `sets` reset."""
        parameters = dict(parameters)
        for name, definition in (*self._sets.get_parameters(element).items() for element in sets):
            existing = parameters.get(name)
            if existing is None or (name in fixed_names and definition.update_mode not in ("never", "cycle")):
                parameters[name] = definition.create_parameter()
                fixed_names -= {name}
            elif not existing.definition.is_equivalent(definition):
                message = f"the step {step.name} already has a different {name}, from {existing.definition.location}"
                raise definition.build_error(message)
        return parameters, fixed_names

    def _create_package(
        self,
        step: Element,
        parents: list[WorkPackage],
        iteration: int,
        parameters: Parameters,
        variables: dict[str, str],
    ) -> WorkPackage:
        package_id = len(self._packages)
        variables = variables | {
            "jube_wp_id": str(package_id),
            "jube_wp_padid": f"{package_id:06d}",
            "jube_wp_iteration": str(iteration),
            "jube_wp_cycle": "0",
            **{f"jube_wp_parent_{parent.step.get('name')}_id": str(parent.id) for parent in parents},
        }
        home_directory = expressions.unescape_dollars(variables["jube_benchmark_home"])
        values = get_values(parameters) | variables
        task_directory = _format_task_directory(step, values)
        work_directory = _resolve_work_dir(step, values, home_directory) or self._run_directory / task_directory

        exported_names = sorted(name for name, parameter in parameters.items() if parameter.definition.is_exported)
        variables["jube_wp_abspath"] = expressions.escape_dollars(str(work_directory))
        variables["jube_wp_relpath"] = expressions.escape_dollars(os.path.relpath(work_directory, home_directory))
        variables["jube_wp_envlist"] = " ".join(exported_names)
        # This variable references parameters, and they may reference it, so it is evaluated as one of them.
        export_lines = "".join(f'export {name}="${{{name}}}"\n' for name in exported_names)
        envstr = ParameterDefinition("jube_wp_envstr", export_lines).create_parameter()
        parameters = finalize_parameters(parameters | {"jube_wp_envstr": envstr}, variables)
        values = variables | get_values(parameters)
        del parameters["jube_wp_envstr"]
        return WorkPackage(package_id, step, parents, iteration, task_directory, work_directory, parameters, values)


def _format_task_directory(step: Element, values: Mapping[str, str]) -> str:
    name = f"{values['jube_wp_padid']}_{step.get('name')}"
    if suffix := expressions.render_text(step.get("suffix"), values):
        name += f"_{suffix}"
    return f"{name.replace('/', '_')}/work"


def _resolve_work_dir(step: Element, values: Mapping[str, str], home_directory: str) -> Path | None:
    """Return the directory that the `work_dir` attribute of `step` names, if it has one."""
    work_dir = expressions.render_text(step.get("work_dir"), values)
    if not work_dir:
        return None
    if "$" in os.path.expandvars(work_dir):
        raise step.build_error(f"work_dir is {work_dir}, which references an unset variable")
    return Path(home_directory, expressions.expand_path(work_dir))


def _merge_parent_parameters(parents: list[WorkPackage]) -> tuple[Parameters, frozenset[str]]:
    """Return the parameters of `parents`, and the names of those that keep their value in the next step."""
    parameters = {**parent.parameters for parent in parents}
    reset_parameters = {
        name: parameter.definition.create_parameter()
        for name, parameter in parameters.items()
        if parameter.definition.update_mode in ("step", "always")
    }
    return parameters | reset_parameters, frozenset(parameters.keys() - reset_parameters.keys())


def _can_join(parents: Sequence[WorkPackage]) -> bool:
    """Return whether `parents` have the same ancestor in each common step and the same common parameter values."""
    if len(parents) == 1:
        return True
    values: dict[str, str] = {}
    ancestors: dict[str, WorkPackage] = {}
    for parent in parents:
        for name, parameter in parent.parameters.items():
            if (
                parameter.definition.update_mode == "never"
                and values.setdefault(name, parameter.text) != parameter.text
            ):
                return False
        if any(ancestors.setdefault(name, ancestor) is not ancestor for name, ancestor in parent.lineage.items()):
            return False
    return True
