"""Choose the parameters that identify the case of each analysed work package."""

from collections.abc import Mapping

from corehours.bench.frontends.jube import expressions
from corehours.bench.frontends.jube.parameters import Parameters
from corehours.bench.frontends.jube.step_reports import StepReport, get_column_name
from corehours.bench.frontends.jube.work_packages import WorkPackage

# A work package with these parameters has a placement: a node count and a node list, which may be NO_NODE_LIST.
NODE_COUNT_PARAMETER = "custom_nodes"
NODE_LIST_PARAMETER = "custom_nodes_id"
NO_NODE_LIST = "None"


def get_requested_nodes(package: WorkPackage) -> str | None:
    node_list = package.values.get(NODE_LIST_PARAMETER, NO_NODE_LIST)
    return None if node_list == NO_NODE_LIST else node_list


def select_case_parameters(packages: list[WorkPackage], reports: Mapping[str, StepReport]) -> list[dict[str, str]]:
    """Return the identifying parameters of each of `packages`. `reports` are keyed by step name.

    They are the parameters in the result tables, the placement, and each swept parameter that distinguishes more cases.
    """
    identities = [_select_table_parameters(package, reports[package.step.name]) for package in packages]
    swept_names = dict.fromkeys(
        name for package in packages for name, parameter in package.parameters.items() if parameter.is_swept
    )
    for name in swept_names:
        extended_identities = [
            identity | {get_column_name(name): package.render_text(f"${name}")}
            if name in package.parameters
            else identity
            for identity, package in zip(identities, packages, strict=True)
        ]
        if _count_distinct(extended_identities) > _count_distinct(identities):
            identities = extended_identities
    return identities


def _count_distinct(identities: list[dict[str, str]]) -> int:
    return len({tuple(identity.items()) for identity in identities})


def _select_table_parameters(package: WorkPackage, step_report: StepReport) -> dict[str, str]:
    parameters = package.parameters
    texts = {
        name: parameters[name].text
        for name in step_report.column_names
        if name in parameters
        and name not in step_report.report.columns
        and name != NODE_LIST_PARAMETER
        and not _is_run_specific(name, parameters)
    }
    if NODE_COUNT_PARAMETER in parameters:
        texts["nodes"] = parameters[NODE_COUNT_PARAMETER].text
    identity = {get_column_name(name): expressions.unescape_dollars(text) for name, text in texts.items()}
    if requested_nodes := get_requested_nodes(package):
        identity["requested_nodes"] = requested_nodes
    return identity


def _is_run_specific(name: str, parameters: Parameters) -> bool:
    """Return whether the parameter `name` may differ between runs, as a path, a date or a compiler version does.

    Such a parameter would prevent a case from matching itself in another run.
    """
    parameter = parameters[name]
    if parameter.definition.mode in ("shell", "env") and not parameter.is_swept:
        return True
    # The list grows during the loop, to the transitive closure of the references.
    referenced_names = [name]
    for reference in referenced_names:
        if reference in parameters:
            text = parameters[reference].definition.text
            referenced_names += expressions.find_references(text).difference(referenced_names)
    return any(reference.startswith("jube_") for reference in referenced_names)
