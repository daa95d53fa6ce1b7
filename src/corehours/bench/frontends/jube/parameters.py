"""Expand parameter definitions to every combination of their values.

In this module, `variables` are JUBE's built-in `jube_*` variables. `fixed_names` are the parameters that have a single
value from an earlier step, and are not split at their separator again.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from corehours.bench.frontends.jube import expressions, previews
from corehours.bench.frontends.jube.documents import Element
from corehours.errors import InputError

# A script can locate the files of an earlier step only through these variables.
_RUN_PATH_REFERENCE = re.compile(r"\$\{?jube_(?:wp_(?:abs|rel)path|benchmark_(?:rundir|padid))")
_PYTHON_FILE_ACCESS = re.compile(r"\b(?:open|os\.\w+)\b")


@dataclass(frozen=True, eq=False)
class ParameterDefinition:
    """A parsed `<parameter>`."""

    name: str
    text: str
    mode: str = "text"
    type: str = "string"
    separator: str = ","
    is_exported: bool = False
    update_mode: str = "never"
    unit: str = ""
    location: str = ""

    @classmethod
    def from_element(cls, element: Element) -> ParameterDefinition:
        if not re.fullmatch(r"[^\W\d]\w*", element.name):
            raise element.build_error(f"{element.name!r} is not a valid parameter name")
        return cls(
            element.name,
            # A reference to its own name means the environment variable, as in `/opt/lib:$LD_LIBRARY_PATH`.
            text=expressions.escape_references(element.text, element.name),
            mode=element.parse_choice("mode", ("text", "python", "shell", "perl", "env", "tag")),
            type=parse_value_type(element),
            separator=element.get("separator") or ",",
            is_exported=element.parse_flag("export"),
            update_mode=element.parse_choice("update_mode", ("never", "use", "step", "cycle", "always")),
            unit=element.get("unit"),
            location=element.location,
        )

    @property
    def values(self) -> list[str]:
        return [value.strip() for value in self.text.split(self.separator)]

    def create_parameter(self) -> Parameter:
        """Return the parameter in its initial, unevaluated state."""
        return Parameter(self, self.text, is_script=self.mode != "text")

    def is_equivalent(self, other: ParameterDefinition) -> bool:
        return self is other or (self.values == other.values and self.mode == other.mode)

    def build_error(self, message: str) -> InputError:
        return InputError(f"{self.location}: {message}" if self.location else message)


def parse_value_type(element: Element) -> str:
    """Return the `type` of a parameter or pattern. As in JUBE, any name but `int` and `float` means text."""
    value_type = element.get("type").strip()
    return value_type if value_type in ("int", "float") else "string"


class Parameter(NamedTuple):
    """A parameter at some stage of its evaluation."""

    definition: ParameterDefinition
    text: str
    is_script: bool = False  # `text` is a script that has not been evaluated yet
    is_swept: bool = False  # `text` is one value of a list

    @property
    def is_list(self) -> bool:
        return not self.is_script and self.definition.separator in self.text


type Parameters = dict[str, Parameter]


def get_values(parameters: Parameters) -> dict[str, str]:
    """Return the text of each parameter that is not an unevaluated script."""
    return {name: parameter.text for name, parameter in parameters.items() if not parameter.is_script}


def iter_combinations(
    parameters: Parameters, variables: Mapping[str, str], fixed_names: frozenset[str], *, has_all_sets: bool = False
) -> Iterator[Parameters]:
    """Evaluate `parameters` as far as possible, and yield each combination of the values of their lists.

    Until the step `has_all_sets`, a script with any unknown reference is deferred, because another set may define it.
    After that, a reference such as `$HOME` belongs to the script, and only work package variables defer it.
    """
    literal_list_names = [
        name
        for name, parameter in parameters.items()
        if parameter.is_list and parameter.text is parameter.definition.text and name not in fixed_names
    ]
    parameters = _evaluate_parameters(parameters, variables, fixed_names, "jube_wp_" if has_all_sets else "")
    # Literal lists are split before computed lists. This determines the order of the work packages.
    list_names = [
        name for name in literal_list_names or parameters if parameters[name].is_list and name not in fixed_names
    ]
    if not list_names:
        yield parameters
        return
    for combination in product(*(_split_list(parameters[name]) for name in list_names)):
        selected = parameters | dict(zip(list_names, combination, strict=True))
        yield from iter_combinations(selected, variables, fixed_names, has_all_sets=has_all_sets)


def _split_list(parameter: Parameter) -> list[Parameter]:
    definition = parameter.definition
    return [Parameter(definition, value.strip(), is_swept=True) for value in parameter.text.split(definition.separator)]


def finalize_parameters(parameters: Parameters, variables: Mapping[str, str]) -> Parameters:
    """Evaluate the remaining scripts, now that `variables` include the work package's, and check the types."""
    parameters = _evaluate_parameters(parameters, variables, frozenset(parameters), deferred_prefix=None)
    for name, parameter in parameters.items():
        definition, text = parameter.definition, parameter.text
        if parameter.is_script or not expressions.find_references(text).isdisjoint(parameters):
            raise definition.build_error(f"the parameter {name} is defined in terms of itself")
        if "$$" in text:
            # Escape every dollar sign: as in JUBE, a later step does not substitute into such text.
            parameters[name] = parameter._replace(text=expressions.escape_dollars(expressions.unescape_dollars(text)))
        is_final = "$" not in text and not previews.has_placeholder(text)
        if definition.type != "string" and is_final and not _is_valid_number(text, definition.type):
            raise definition.build_error(f"the parameter {name} is {text!r}, not {definition.type}")
    return parameters


def _is_valid_number(text: str, value_type: str) -> bool:
    try:
        number = float(text)
        if value_type == "int":
            int(number)
    except ValueError, OverflowError:
        return False
    return True


def _evaluate_parameters(
    parameters: Parameters, variables: Mapping[str, str], fixed_names: frozenset[str], deferred_prefix: str | None
) -> Parameters:
    """Substitute and evaluate until each parameter has its value or depends on a list that must be split first.

    A script is not evaluated while it references a name that starts with `deferred_prefix`.
    """
    parameters = dict(parameters)
    values = dict(variables)
    pending_names = list(parameters)
    while pending_names:
        blocked_names = []
        for name in pending_names:
            parameter = parameters[name]
            if parameter.is_script or "$" in parameter.text:
                parameter = parameters[name] = _evaluate_parameter(parameter, values, parameters, deferred_prefix)
            if (
                parameter.is_script
                or (parameter.is_list and name not in fixed_names)
                or ("$" in parameter.text and not expressions.find_references(parameter.text).isdisjoint(parameters))
            ):
                blocked_names.append(name)
            else:
                values[name] = parameter.text
        if len(blocked_names) == len(pending_names):
            break
        pending_names = blocked_names
    return parameters


def _evaluate_parameter(
    parameter: Parameter, values: Mapping[str, str], parameters: Parameters, deferred_prefix: str | None
) -> Parameter:
    """Substitute `values` into `parameter`, and run it if it is a script that references no pending name."""
    definition = parameter.definition
    try:
        text = expressions.substitute_references(parameter.text, values)
        if text != parameter.text:
            parameter = parameter._replace(text=text)
        if not parameter.is_script:
            return parameter
        for name in expressions.find_references(text):
            if name in parameters or (deferred_prefix is not None and name.startswith(deferred_prefix)):
                return parameter
        result = expressions.evaluate_script(expressions.unescape_dollars(text), definition.mode)
    except previews.UnevaluatedError:
        result = previews.create_placeholder(definition.name)
    except ValueError as error:
        raise definition.build_error(f"cannot evaluate {definition.name}, {parameter.text[:200]!r}: {error}") from error
    return parameter._replace(text=expressions.escape_dollars(result), is_script=False)


def reject_output_readers(parameters: Parameters) -> None:
    """Raise InputError for a script that reads the files of an earlier step.

    JUBE evaluates a step's parameters after the preceding steps have run; corehours evaluates all before any runs.
    """
    for name, parameter in parameters.items():
        if not parameter.is_script or not _RUN_PATH_REFERENCE.search(parameter.text):
            continue
        if parameter.definition.mode in ("shell", "perl") or _PYTHON_FILE_ACCESS.search(parameter.text):
            message = f"a parameter that reads an earlier step's files, as {name} does, is not supported"
            raise parameter.definition.build_error(message)
