"""Read a definition and the files that it references: search paths, `<include>`, tags and `init_with`."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
lazy from xml.etree import ElementTree

from corehours.bench.frontends.jube import expressions, grammar
from corehours.bench.frontends.jube.documents import Element, read_document, split_names
from corehours.errors import format_unknown_name

_MAX_DEPTH = 20
_MAX_INCLUDED_ELEMENTS = 1_000_000
_TAG_OPERATORS = {"|": " or ", "+": " and ", "^": "^", "!": " not ", "(": "(", ")": ")"}


class IncludeResolver:
    """The definition in `path`. Its `root` has includes expanded and the elements that `tags` disable removed.

    `virtual_files` are parsed documents by file name, which take precedence over the files on the search path.
    """

    def __init__(
        self, path: Path, tags: Iterable[str], search_path: Iterable[Path], virtual_files: Mapping[str, Element]
    ) -> None:
        self.tags = frozenset(tags)
        self._path = path
        self._search_path = list(search_path)
        self._virtual_files = virtual_files
        self._documents: dict[Path, Element] = {}
        self._included_element_count = 0

        raw_root = read_document(path, self._find_file)
        if raw_root.tag != "jube":
            raise raw_root.build_error(f"the root element of a JUBE definition must be <jube>, not <{raw_root.tag}>")
        for selection in list(filter(self._is_enabled, raw_root.find_children("selection"))):
            self.tags |= {*split_names(element.text) for element in selection.find_children("tag")}
        self._extend_search_path(raw_root)
        self.root = self._expand_includes(raw_root, 0)
        # An <include-path> may itself have been included.
        self._extend_search_path(self.root)
        grammar.validate_element(self.root)

    @property
    def paths(self) -> list[Path]:
        """The files that have been read so far."""
        return [self._path, *self._documents]

    def require_tags(self) -> None:
        """Raise InputError unless `tags` satisfy every `<check_tags>`, in `<tags>` or at the top level."""
        for check in (*self.root.find_children("check_tags"), *self.root.find_grandchildren("tags", "check_tags")):
            if not self._evaluate_tag_expression(check.text, check):
                raise check.build_error(f"the tags must satisfy {check.text!r}; set them with `tags=`")

    def find_set(
        self,
        name: str,
        set_tags: tuple[str, ...],
        file_name: str,
        referrer: Element,
        benchmark: Element,
        depth: int = 0,
    ) -> Element:
        """Return the set `name`, with the children of its `init_with` base before its own.

        The set has one of `set_tags`. It is defined in `file_name` or, if that is empty, in `benchmark` or at the top
        level. Errors are reported at `referrer`.
        """
        root = self._load_document(file_name, referrer) if file_name else self.root
        benchmarks = root.find_children("benchmark") if file_name else [benchmark]
        candidates = [*parent.find_children(*set_tags) for parent in (*benchmarks, root)]
        matches = [candidate for candidate in candidates if candidate.name == name]
        if not matches:
            description = format_unknown_name("set", name, [candidate.name for candidate in candidates])
            raise referrer.build_error(f"{file_name or 'the definition'} has {description}")
        if len(matches) > 1:
            raise matches[1].build_error(f"the set {name} is defined twice")
        [element] = matches
        grammar.validate_element(element)
        # Included children behave as if they were written in this file, so their paths are relative to it.
        children = [replace(child, directory=root.directory) for child in element.children]
        if element.get("init_with"):
            if depth > _MAX_DEPTH:
                raise element.build_error(f"the set {name} is initialized with itself")
            base_file, _, base_name = element.require_attribute("init_with").partition(":")
            base = self.find_set(base_name or name, (element.tag,), base_file, element, benchmark, depth + 1)
            children = [*base.children, *children]
        return replace(element, children=children)

    def _extend_search_path(self, root: Element) -> None:
        for include_path in filter(self._is_enabled, root.find_children("include-path")):
            for element in filter(self._is_enabled, [include_path, *include_path.find_children("path")]):
                if element.text:
                    self._search_path.append(self._path.parent / expressions.expand_path(element.text))

    def _find_file(self, file_name: str, referrer: Element) -> Path:
        environment_path = map(Path, filter(None, os.environ.get("JUBE_INCLUDE_PATH", "").split(":")))
        directories = dict.fromkeys([*self._search_path, *environment_path, self._path.parent, referrer.directory])
        for directory in directories:
            if (path := directory / expressions.expand_path(file_name)).is_file():
                return path
        raise referrer.build_error(f"{file_name} was not found in {', '.join(map(str, directories))}")

    def _load_document(self, file_name: str, referrer: Element, depth: int = 0) -> Element:
        if file_name in self._virtual_files:
            return self._virtual_files[file_name]
        if depth > _MAX_DEPTH:
            raise referrer.build_error(f"{file_name} includes itself, or includes nest over {_MAX_DEPTH} deep")
        path = self._find_file(file_name, referrer)
        if path not in self._documents:
            self._documents[path] = self._expand_includes(read_document(path, self._find_file), depth + 1)
        return self._documents[path]

    def _expand_includes(self, element: Element, depth: int) -> Element:
        """Return a copy of `element` without disabled descendants, and with each <include> replaced by its content."""
        children: list[Element] = []
        for child in filter(self._is_enabled, element.children):
            if child.tag == "include":
                children += self._resolve_include(child, depth)
            else:
                children.append(self._expand_includes(child, depth))
        return replace(element, children=children)

    def _resolve_include(self, include: Element, depth: int) -> list[Element]:
        file_name = include.require_attribute("from")
        elements = _select_elements(self._load_document(file_name, include, depth), include)
        if not elements and file_name not in self._virtual_files:
            # An empty result is valid if tags disabled the elements, so check the unfiltered document.
            raw_root = read_document(self._find_file(file_name, include), self._find_file)
            if not _select_elements(raw_root, include):
                raise include.build_error(f"{file_name} has no element at the path {include.get('path')!r}")
        self._included_element_count += sum(1 for element in elements for _ in element.iter_subtree())
        if self._included_element_count > _MAX_INCLUDED_ELEMENTS:
            raise include.build_error(f"the included elements exceed the limit of {_MAX_INCLUDED_ELEMENTS:,}")
        return elements

    def _is_enabled(self, element: Element) -> bool:
        return self._evaluate_tag_expression(element.get("tag"), element)

    def _evaluate_tag_expression(self, text: str, element: Element) -> bool:
        """Evaluate parentheses and, in order of precedence, `^` (xor), `!` (not), `+` (and) and `|` (or)."""
        expression = "".join(text.split())
        if not expression:
            return True
        if "," in expression:
            expression = _convert_tag_list(expression)
        # Each token becomes True, False or an operator, so no user text reaches `eval`.
        code = re.sub(
            r"[^|+^!()]+|.", lambda token: _TAG_OPERATORS.get(token[0], str(token[0] in self.tags)), expression
        )
        try:
            return bool(eval(code))
        except (SyntaxError, TypeError) as error:
            raise element.build_error(f"cannot parse the tag {text!r}") from error


def _convert_tag_list(text: str) -> str:
    """Convert the older list syntax to an expression: `a,b,!c` becomes `(a|b)+!c`."""
    alternatives = [name for name in split_names(text) if not name.startswith("!")]
    terms = [f"({'|'.join(alternatives)})"] if alternatives else []
    terms += (name for name in split_names(text) if name.startswith("!"))
    return "+".join(terms)


def _select_elements(root: Element, include: Element) -> list[Element]:
    """Evaluate the `path` attribute of `include` on `root`: an XPath such as `dos/do` or `step[@name='a']/do[2]`."""
    originals: dict[ElementTree.Element, Element] = {}

    def to_element_tree(element: Element) -> ElementTree.Element:
        copy = ElementTree.Element(element.tag, element.attributes)
        copy.text = element.text
        copy.extend([to_element_tree(child) for child in element.children])
        originals[copy] = element
        return copy

    try:
        return [originals[match] for match in to_element_tree(root).iterfind(include.get("path", ".").strip())]
    except (SyntaxError, LookupError, TypeError) as error:
        raise include.build_error(f"cannot parse the path {include.get('path')!r}") from error
