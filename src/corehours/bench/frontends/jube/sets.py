"""Resolve the sets that steps and analysers `<use>`, and apply the user's overrides to their parameters."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from corehours.bench.frontends.jube import expressions, previews
from corehours.bench.frontends.jube.documents import Element, split_names
from corehours.bench.frontends.jube.grammar import ANALYSER_SET_TAGS, STEP_SET_TAGS
from corehours.bench.frontends.jube.includes import IncludeResolver
from corehours.bench.frontends.jube.parameters import ParameterDefinition
from corehours.bench.planning import quantities
from corehours.bench.planning.overrides import Override


class SetResolver:
    """The sets of one benchmark. Each set is resolved once, so callers may compare sets by identity."""

    def __init__(self, includes: IncludeResolver, benchmark: Element, overrides: Mapping[str, Override]) -> None:
        self.original_texts: dict[str, str] = {}  # of each parameter that has been parsed, before overrides
        self._includes = includes
        self._benchmark = benchmark
        self._overrides = overrides
        self._sets: dict[tuple[str, str, tuple[str, ...]], Element] = {}
        self._parameters_by_set_id: dict[int, dict[str, ParameterDefinition]] = {}

    def find_set(self, name: str, set_tags: tuple[str, ...], referrer: Element, file_name: str = "") -> Element:
        key = (name, file_name, set_tags)
        if key not in self._sets:
            self._sets[key] = self._includes.find_set(name, set_tags, file_name, referrer, self._benchmark)
        return self._sets[key]

    def iter_used_sets(
        self, parent: Element, values: Mapping[str, str] = frozendict(), *, skip_unresolved: bool = False
    ) -> Iterator[Element]:
        """Yield the sets that the `<use>` children of `parent`, a step or an analyser, name.

        A name may reference a parameter of another set. With `skip_unresolved`, a name that `values` does not
        resolve yet is skipped; otherwise it is an error.
        """
        set_tags = STEP_SET_TAGS if parent.tag == "step" else ANALYSER_SET_TAGS
        for use in parent.find_children("use"):
            for name in split_names(expressions.substitute_references(use.text, values)):
                if not (skip_unresolved and "$" in name) and not previews.has_placeholder(name):
                    yield self.find_set(name, set_tags, use, use.get("from").partition(":")[0].strip())

    def get_parameters(self, parameterset: Element) -> dict[str, ParameterDefinition]:
        """Return the parameters of `parameterset` by name, with overrides and tags applied."""
        if id(parameterset) not in self._parameters_by_set_id:
            definitions = _parse_parameterset(parameterset)
            self.original_texts |= {name: definition.text for name, definition in definitions.items()}
            self._parameters_by_set_id[id(parameterset)] = {
                name: self._apply_options(definition) for name, definition in definitions.items()
            }
        return self._parameters_by_set_id[id(parameterset)]

    def _apply_options(self, definition: ParameterDefinition) -> ParameterDefinition:
        """Apply the override for `definition`, or else resolve the mode `tag`."""
        override = self._overrides.get(definition.name)
        if isinstance(override, list):
            # No value can contain NUL, so the values are not split further.
            return replace(definition, text="\0".join(override), mode="text", separator="\0")
        if override is not None:
            # New text for a script is a script too, unless it is a list of numbers.
            is_numeric = None not in map(quantities.parse_number, override.split(","))
            is_literal = is_numeric or definition.mode in ("env", "tag")
            return replace(definition, text=override.strip(), mode="text" if is_literal else definition.mode)
        if definition.mode == "tag":
            return replace(
                definition, text=definition.text if definition.text in self._includes.tags else "", mode="text"
            )
        return definition


def _parse_parameterset(parameterset: Element) -> dict[str, ParameterDefinition]:
    """Parse the parameters of `parameterset`, and apply the `duplicate` rule to a name that occurs twice."""
    definitions: dict[str, ParameterDefinition] = {}
    for element in parameterset.find_children("parameter"):
        definition = ParameterDefinition.from_element(element)
        duplicate_rule = element.parse_choice("duplicate", ("none", "replace", "concat", "error"))
        if duplicate_rule == "none":
            duplicate_rule = parameterset.parse_choice("duplicate", ("replace", "concat", "error"))
        if previous := definitions.get(definition.name):
            if duplicate_rule == "error":
                raise element.build_error(f"the parameter {definition.name} is defined twice")
            if duplicate_rule == "concat":
                definition = _concatenate_values(previous, definition)
        definitions[definition.name] = definition
    return definitions


def _concatenate_values(first: ParameterDefinition, second: ParameterDefinition) -> ParameterDefinition:
    if first.mode != "text" or second.mode != "text" or first.separator != second.separator:
        raise second.build_error('duplicate="concat" is supported only for text parameters with the same separator')
    return replace(second, text=second.separator.join(sorted({*first.values, *second.values})))
