"""Edit the element tree of a JUBE benchmark, as UncleBench does for a node spec and for `execute_only`."""

import re
from collections.abc import Iterable, Sequence

from corehours.bench.frontends.jube.cases import NO_NODE_LIST, NODE_COUNT_PARAMETER, NODE_LIST_PARAMETER
from corehours.bench.frontends.jube.documents import Element, split_names
from corehours.bench.frontends.jube.grammar import ANALYSER_TAGS
from corehours.bench.frontends.jube.sets import SetResolver
from corehours.bench.frontends.jube.work_packages import WorkPackage, get_dependencies, sort_steps
from corehours.bench.planning.node_specs import Placement
from corehours.errors import UsageError

PLACEMENT_OVERRIDES = {"nodes": f"${NODE_COUNT_PARAMETER}"}

_SUBMIT_REFERENCE = re.compile(r"(?<!\$)(\$submit(?:_singleton)?|\$\{submit(?:_singleton)?\})(?=\s)")
# These commands give `-w` another meaning. Any other command may be a site's wrapper of sbatch.
_SUBMIT_WITHOUT_NODE_LIST = re.compile(r"(?:\S*/)?(?:bash|sh|[qbm]sub)(?!\S)")


def build_zipped_parameters(index_name: str, values_by_name: dict[str, list[str]]) -> list[Element]:
    """Return parameters that sweep the equally long lists in `values_by_name` together, by a swept index."""
    value_count = len(next(iter(values_by_name.values())))
    parameters = [Element("parameter", {"name": index_name}, ",".join(map(str, range(value_count))))]
    for name, values in values_by_name.items():
        # The unusual separator prevents a value with a comma from being split.
        attributes = {"name": name, "mode": "python", "separator": "??"}
        parameters.append(Element("parameter", attributes, f"{values!r}[${index_name}]"))
    return parameters


def add_use(step: Element, set_name: str) -> None:
    if not any(set_name in split_names(use.text) for use in step.find_children("use")):
        step.children.insert(0, Element("use", text=set_name))


def add_placements(benchmark: Element, sets: SetResolver, placements: Sequence[Placement]) -> None:
    """Sweep `benchmark` over `placements`, and pass each node list to `$submit`. `sets` has PLACEMENT_OVERRIDES."""
    steps_with_nodes = [
        step
        for step in benchmark.find_children("step")
        if any("nodes" in sets.get_parameters(used) for used in sets.iter_used_sets(step, skip_unresolved=True))
    ]
    if not steps_with_nodes:
        raise UsageError("`nodes=` requires a step that uses a parameter named nodes")
    submit_commands = [do for do in benchmark.find_grandchildren("step", "do") if _SUBMIT_REFERENCE.search(do.text)]
    node_lists = [placement.node_list for placement in placements]
    if any(node_lists) and not submit_commands:
        raise UsageError("a node list in `nodes=` requires a <do> that runs $submit")
    values_by_name = {
        NODE_COUNT_PARAMETER: [str(placement.node_count) for placement in placements],
        NODE_LIST_PARAMETER: [node_list or NO_NODE_LIST for node_list in node_lists],
        "custom_option": [f" -w '{node_list}'" if node_list else "" for node_list in node_lists],
    }
    parameters = build_zipped_parameters("custom_id", values_by_name)
    benchmark.children.append(Element("parameterset", {"name": "custom_parameter"}, children=parameters))
    for step in steps_with_nodes:
        add_use(step, "custom_parameter")
    for command in submit_commands:
        command.text = _SUBMIT_REFERENCE.sub(r"\1${custom_option}", command.text)
    for table in benchmark.find_grandchildren("result", "table"):
        table.children.append(Element("column", text=NODE_LIST_PARAMETER))


def require_node_list_support(packages: Iterable[WorkPackage]) -> None:
    for package in packages:
        submit_command = package.values.get("submit", "")
        if _SUBMIT_WITHOUT_NODE_LIST.match(submit_command):
            raise UsageError(
                f"a node list in `nodes=` requires a $submit that accepts sbatch's option -w, not {submit_command!r}; "
                "use a node count"
            )


def drop_build_steps(benchmark: Element, sets: SetResolver) -> None:
    """Keep only the step `execute` and its descendants, without the files that it takes from earlier steps."""
    steps = sort_steps(benchmark)
    if "execute" not in steps:
        raise UsageError(f"`execute_only=True` requires a step named execute; the steps are {', '.join(steps)}")
    execute_step = steps["execute"]
    inherited_uses = _collect_external_parametersets(steps, sets)
    _drop_local_file_operations(benchmark, execute_step)
    execute_step.children[:0] = inherited_uses

    remaining_names = {"execute"}
    for name, step in steps.items():
        if not remaining_names.isdisjoint(get_dependencies(step)):
            remaining_names.add(name)
    for step in map(steps.__getitem__, remaining_names):
        step.attributes["depend"] = ",".join(name for name in get_dependencies(step) if name in remaining_names)
    benchmark.children = [child for child in benchmark.children if child.tag != "step" or child.name in remaining_names]
    for analyser in benchmark.find_children(*ANALYSER_TAGS):
        analyser.children = [
            child for child in analyser.children if child.tag != "analyse" or child.get("step") in remaining_names
        ]
    _link_bench_files(benchmark, execute_step, sets)


def _collect_external_parametersets(steps: dict[str, Element], sets: SetResolver) -> list[Element]:
    """Return a `<use>` for each parameterset from another file, such as the platform's, that `execute` inherits."""
    # The list grows during the loop, to all ancestors.
    ancestor_names = get_dependencies(steps["execute"])
    for ancestor_name in ancestor_names:
        ancestor_names += (name for name in get_dependencies(steps[ancestor_name]) if name not in ancestor_names)
    return [
        Element("use", use.attributes, used_set.name, location=use.location, directory=use.directory)
        for name in reversed(ancestor_names)
        for use in steps[name].find_children("use")
        for used_set in sets.iter_used_sets(Element("step", children=[use]), skip_unresolved=True)
        if used_set.tag == "parameterset" and (use.get("from") or used_set.get("init_with"))
    ]


def _drop_local_file_operations(benchmark: Element, step: Element) -> None:
    """Remove from `step` the benchmark's filesets and substitutesets, except those that extend the platform's."""
    dropped_names = {
        element.name
        for element in benchmark.find_children("fileset", "substituteset")
        if not element.get("init_with").startswith("platform.xml")
    }
    for use in step.find_children("use"):
        if not use.get("from"):
            use.text = ",".join(name for name in split_names(use.text) if name not in dropped_names)


def _link_bench_files(benchmark: Element, step: Element, sets: SetResolver) -> None:
    """Link the existing files that the parameterset `bench_files` names into the work directory of `step`."""
    for parameterset in benchmark.find_children("parameterset"):
        if parameterset.get("name") == "bench_files":
            parameters = sets.get_parameters(sets.find_set("bench_files", ("parameterset",), parameterset))
            paths = (parameterset.directory / parameter.text for parameter in parameters.values())
            links = [Element("link", text=str(path)) for path in paths if path.is_file()]
            benchmark.children.append(Element("fileset", {"name": "bench_files_links"}, children=links))
            add_use(step, "bench_files_links")
