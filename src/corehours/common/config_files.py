"""Parse and validate the YAML files that users write. Every scalar stays text, and records its file and line."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

lazy import yaml

from corehours.errors import InputError, format_unknown_name

MAX_BYTES = 8 << 20
MAX_DEPTH = 50


class LocatedText(str):
    location: str  # such as `site.yaml, line 3`


class YamlList(list[Any]):
    location: str


class YamlMapping(dict[str, Any]):
    location: str


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), str(path))


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            file_text = stream.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8") from error
    if len(file_text) > max_bytes:
        raise InputError(f"{path}: the file exceeds the limit of {max_bytes >> 20} MiB")
    return file_text


def parse_yaml(
    yaml_text: str,
    file_name: str,
    tags: Mapping[str, Callable[[LocatedText], Any]] = frozendict(),
    report_duplicate: Callable[[InputError], None] | None = None,
) -> Any:
    """Return the one document in `yaml_text`, or None if it is empty. `tags` maps a YAML tag to its constructor.

    The error for a duplicate key is passed to `report_duplicate`, or raised if that is None.
    """
    anchors: dict[str, Any] = {}
    events = yaml.parse(yaml_text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))

    def build_node(event: Any, depth: int) -> Any:
        location = f"{file_name}, line {event.start_mark.line + 1}"
        if depth > MAX_DEPTH:
            raise InputError(f"{location}: nested more than {MAX_DEPTH} deep, which is the limit")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"{location}: no anchor &{event.anchor}; to write text that begins with *, quote it")
            return anchors[event.anchor]
        if event.tag in tags and isinstance(event, yaml.ScalarEvent):
            return tags[event.tag](attach_location(event.value, location))
        if event.tag and event.tag.startswith("!"):
            raise InputError(f"{location}: {event.tag} is a YAML tag; to write text that begins with !, quote it")
        node: Any
        if isinstance(event, yaml.ScalarEvent):
            node = LocatedText(event.value)
        else:
            children = []
            while not isinstance(child_event := next(events), yaml.CollectionEndEvent):
                children.append(build_node(child_event, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = YamlList(children) if is_list else _build_mapping(children[::2], children[1::2], report_duplicate)
        node.location = location
        anchors[event.anchor] = node
        return node

    try:
        documents = [build_node(event, 0) for event in events if isinstance(event, yaml.NodeEvent)]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{file_name}, line {mark.line + 1}" if mark else file_name
        raise InputError(f"{location}: not valid YAML: {getattr(error, 'problem', error)}") from error
    documents = [document for document in documents if document != ""]
    if len(documents) > 1:
        raise build_input_error(documents[1], "expected one YAML document, found a second document")
    return documents[0] if documents else None


def _build_mapping(
    keys: list[Any], values: list[Any], report_duplicate: Callable[[InputError], None] | None
) -> YamlMapping:
    mapping = YamlMapping()
    inherited = YamlMapping()  # through the merge key `<<`
    for key, value in zip(keys, values, strict=True):
        if not isinstance(key, str):
            raise build_input_error(key, "a key must be text; to write text that begins with [ or {, quote it")
        if key in mapping:
            error = build_input_error(key, f"{key} is defined twice")
            if report_duplicate is None:
                raise error
            report_duplicate(error)
        elif key == "<<" and isinstance(value, dict):
            inherited.update(value)
        else:
            mapping[key] = value
    mapping.update({key: value for key, value in inherited.items() if key not in mapping})
    return mapping


def build_input_error(value: object, message: str) -> InputError:
    """Return an error with `message`, preceded by the location of `value` if it has one."""
    return InputError(f"{value.location}: {message}" if hasattr(value, "location") else message)


def attach_location(string: str, location: str) -> LocatedText:
    located_text = LocatedText(string)
    located_text.location = location
    return located_text


# Each validator returns `value` in the required form, or raises an error that calls it `subject`.


def require_mapping(value: Any, subject: str, keys: Iterable[str] | None = None) -> dict[str, Any]:
    """Require a mapping, with only `keys` if they are given. An empty value is an empty mapping."""
    if value in ("", None):
        return {}
    if not isinstance(value, dict):
        raise build_input_error(value, f"{subject} takes lines of the form `KEY: VALUE`")
    if keys is not None:
        valid_keys = set(keys)
        for key in value:
            if key not in valid_keys:
                raise build_input_error(key, f"{subject} has {format_unknown_name('key', key, valid_keys)}")
    return value


def require_text(value: Any, subject: str) -> str:
    if not isinstance(value, str):
        raise build_input_error(
            value, f"{subject} takes one value; to write text that begins with [ or {{, or has `: `, quote it"
        )
    if "\0" in value:
        raise build_input_error(value, f"{subject} contains a NUL character, which cannot be passed to a program")
    return value


def require_text_list(value: Any, subject: str) -> list[str]:
    """Require a list of scalars. A single scalar is a list of one."""
    return [require_text(item, subject) for item in (value if isinstance(value, list) else [value])]


def parse_integer(value: Any, subject: str, minimum: int = 1) -> int:
    digits = require_text(value, subject).strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10 and int(digits) >= minimum):
        raise build_input_error(value, f"{subject} must be a whole number, {minimum} or more, not {value!r}")
    return int(digits)


def parse_memory_size(node: Any, key: str) -> int:
    """Return the bytes in `node`, the YAML value of `key`. Units are powers of 1024, as in every scheduler."""
    match = re.fullmatch(r"(?i)([0-9]{1,12}(?:\.[0-9]+)?) *([KMGT])(?:i?B)?", require_text(node, key).strip())
    if not match or float(match[1]) == 0:
        raise build_input_error(node, f"{key} must be a size such as 500M or 4G, not {node!r}")
    exponent = "KMGT".index(match[2].upper()) + 1
    return math.ceil(float(match[1]) * math.pow(1024, exponent))


def parse_choice(value: Any, subject: str, choices: Iterable[str]) -> str:
    choice = require_text(value, subject).strip().lower()
    choices = list(choices)
    if choice not in choices:
        raise build_input_error(value, f"{subject} must be one of {', '.join(choices)}, not {value!r}")
    return choice


def parse_boolean(value: Any, subject: str) -> bool:
    return parse_choice(value, subject, ("true", "false", "yes", "no", "on", "off")) in ("true", "yes", "on")
