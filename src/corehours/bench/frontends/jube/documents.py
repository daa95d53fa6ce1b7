"""Parse JUBE's XML and YAML syntax into one tree of elements, each with its file and line."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.parsers import expat

from corehours.common import config_files
from corehours.common.config_files import build_input_error
from corehours.errors import InputError

# In YAML, a key with a scalar value is an attribute, except for these keys, which are child elements.
_YAML_ELEMENT_KEYS = {
    "check_tags", "use", "do", "column", "copy", "link", "prepare", "path", "only", "not", "key", "include-path", "dos",
    "parameter", "pattern", "step", "result", "analyser", "analyzer",
}  # fmt: skip
# These elements have no children, so each of their keys is an attribute.
_YAML_LEAF_TAGS = {"column", "copy", "do", "file", "iofile", "link", "parameter", "pattern", "prepare", "sub", "use"}
_YAML_ROOT_KEYS = ("include-path", "selection", "tags", "check_tags")
_MAX_YAML_INCLUDE_DEPTH = 10

# Takes a file name and the element that references it, and returns the file's path.
type FileFinder = Callable[[str, Element], Path]


@dataclass
class Element:
    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    text: str = ""
    children: list[Element] = field(default_factory=list)
    location: str = ""  # file and line; empty for a generated element
    directory: Path = Path()  # the base of relative paths

    @property
    def name(self) -> str:
        return self.require_attribute("name")

    def find_children(self, *tags: str) -> list[Element]:
        return [child for child in self.children if child.tag in tags]

    def find_grandchildren(self, child_tag: str, grandchild_tag: str) -> list[Element]:
        return [*child.find_children(grandchild_tag) for child in self.find_children(child_tag)]

    def iter_subtree(self) -> Iterator[Element]:
        yield self
        for child in self.children:
            yield from child.iter_subtree()

    def get(self, key: str, default: str = "") -> str:
        """Return the attribute `key`, like `ElementTree.Element.get`."""
        return self.attributes.get(key, default)

    def require_attribute(self, key: str) -> str:
        if not (value := self.get(key).strip()):
            raise self.build_error(f"<{self.tag}> requires the attribute `{key}`")
        return value

    def parse_flag(self, key: str, *, default: bool = False) -> bool:
        if key not in self.attributes:
            return default
        return config_files.parse_boolean(config_files.attach_location(self.get(key), self.location), key)

    def parse_count(self, key: str) -> int:
        """Return the attribute `key` as a positive integer. The default is 1."""
        return config_files.parse_integer(config_files.attach_location(self.get(key, "1"), self.location), key)

    def parse_choice(self, key: str, allowed_values: Sequence[str]) -> str:
        """Return the attribute `key`, which must be one of `allowed_values`. The default is the first."""
        value = self.get(key).strip() or allowed_values[0]
        return config_files.parse_choice(config_files.attach_location(value, self.location), key, allowed_values)

    def build_error(self, message: str) -> InputError:
        return InputError(f"{self.location}: {message}" if self.location else message)


def index_by_name(elements: list[Element]) -> dict[str, Element]:
    """Return `elements` by their `name` attribute, which must be unique."""
    elements_by_name: dict[str, Element] = {}
    for element in elements:
        if elements_by_name.setdefault(element.name, element) is not element:
            raise element.build_error(f"the {element.tag} {element.name} is defined twice")
    return elements_by_name


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def read_document(path: Path, find_file: FileFinder) -> Element:
    """Return the root element of `path`. `find_file` resolves the files that YAML's `!include` names."""
    try:
        with path.open("rb") as stream:
            content = stream.read(config_files.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(content) > config_files.MAX_BYTES:
        raise InputError(f"{path}: the file exceeds the size limit of {config_files.MAX_BYTES >> 20} MiB")
    starts_with_tag = content[:200].decode(errors="replace").lstrip("\ufeff \t\r\n").startswith("<")
    if path.suffix.lower() == ".xml" or starts_with_tag:
        return _parse_xml(content, path)
    return _convert_yaml_node("jube", _wrap_in_root(_read_yaml(path, find_file)), path)


def _parse_xml(content: bytes, path: Path) -> Element:
    parser = expat.ParserCreate()
    open_elements = [Element("")]
    directory = path.parent
    # Blank lines before the XML declaration are invalid but harmless, so they are skipped.
    body = content.lstrip()
    skipped_line_count = content[: len(content) - len(body)].count(b"\n")

    def get_location() -> str:
        return f"{path}, line {parser.CurrentLineNumber + skipped_line_count}"

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > config_files.MAX_DEPTH:
            raise InputError(f"{get_location()}: the nesting exceeds the limit of {config_files.MAX_DEPTH} levels")
        element = Element(tag, attributes, location=get_location(), directory=directory)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def append_text(text: str) -> None:
        open_elements[-1].text += text

    def close_element(_tag: str) -> None:
        element = open_elements.pop()
        element.text = element.text.strip()

    def reject_external_entity(*_: object) -> int:
        raise InputError(f"{get_location()}: an external entity is not supported; use <include>")

    parser.buffer_text = True
    parser.StartElementHandler = start_element
    parser.CharacterDataHandler = append_text
    parser.EndElementHandler = close_element
    parser.ExternalEntityRefHandler = reject_external_entity
    try:
        parser.Parse(body, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(f"{get_location()}: not valid XML: {expat.ErrorString(parser.ErrorCode)}") from error
    return open_elements[0].children[0]


def _read_yaml(path: Path, find_file: FileFinder, include_depth: int = 0) -> Any:
    def resolve_include(reference: config_files.LocatedText) -> Any:
        """Return the node that a `reference` such as `file.yaml:["dos"][0]` selects."""
        file_name, _, subscripts = reference.partition(":")
        if include_depth > _MAX_YAML_INCLUDE_DEPTH:
            raise build_input_error(
                reference, f"{file_name} includes itself, or includes nest over {_MAX_YAML_INCLUDE_DEPTH} deep"
            )
        referrer = Element("include", location=reference.location, directory=path.parent)
        node = _read_yaml(find_file(file_name.strip(), referrer), find_file, include_depth + 1)
        try:
            for key in re.findall(r"\[([^\]]*)\]", subscripts):
                node = node[int(key) if key.isdecimal() else key.strip("\"'")]
        except (LookupError, TypeError) as error:
            raise build_input_error(reference, f"{file_name} has no {subscripts}") from error
        return node

    return config_files.parse_yaml(config_files.read_text(path), str(path), {"!include": resolve_include})


def _wrap_in_root(node: Any) -> dict[str, Any]:
    """Return the content of <jube>. A YAML file may be only a list of benchmarks, or the keys of one benchmark."""
    if isinstance(node, list):
        return {"benchmark": node}
    mapping = config_files.require_mapping(node, "a JUBE file")
    if "benchmark" in mapping or mapping.keys().isdisjoint(("name", "outpath")):
        return mapping
    benchmark = {key: value for key, value in mapping.items() if key not in _YAML_ROOT_KEYS}
    return {key: mapping[key] for key in _YAML_ROOT_KEYS if key in mapping} | {"benchmark": benchmark}


def _convert_yaml_node(tag: str, node: Any, path: Path) -> Element:
    """Convert `node` to an element. The key `_` holds the element's text, as does a scalar `node`."""
    location = str(path)
    if isinstance(node, config_files.LocatedText | config_files.YamlMapping):
        location = node.location
    element = Element(tag, location=location, directory=path.parent)
    if not isinstance(node, dict):
        node = {"path" if tag == "include-path" else "_": node}
    for key, value in node.items():
        if key == "_":
            element.text = config_files.require_text(value, tag).strip()
        elif key == "comment":
            continue
        elif isinstance(value, str) and not _is_element_key(tag, key):
            element.attributes[str(key)] = str(value)
        else:
            element.children += (_convert_yaml_node(str(key), item, path) for item in _flatten_lists(value))
    return element


def _is_element_key(parent_tag: str, key: str) -> bool:
    if parent_tag in _YAML_LEAF_TAGS:
        return False
    if parent_tag == "analyse":
        return key == "file"
    return key in _YAML_ELEMENT_KEYS or (parent_tag, key) == ("selection", "tag")


def _flatten_lists(node: Any) -> list[Any]:
    return [*_flatten_lists(item) for item in node] if isinstance(node, list) else [node]
