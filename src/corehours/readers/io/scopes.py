"""Decide which paths of a directory tree are opened, and which format owns them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

_HIDDEN_NAME = re.compile(r"/\.(?!\.?/)")


@dataclass(frozen=True)
class DirectoryLayout:
    """A directory that is one source of `format_name`, such as a session. It directly contains a `marker` file."""

    format_name: str
    marker: re.Pattern[str]  # matches a whole file name
    ignored_paths: re.Pattern[str]  # searched in paths relative to the directory; those of directories end in a slash
    linked_directories: re.Pattern[str] | None = None  # matches the name of a symbolic link that is followed
    directory_pattern: re.Pattern[str] | None = None  # searched in the directory's path, which ends in a slash

    def matches_directory(self, prefix: str, names: Iterable[str]) -> bool:
        has_marker = any(map(self.marker.fullmatch, names))
        return has_marker and (self.directory_pattern is None or bool(self.directory_pattern.search(prefix)))


@dataclass(frozen=True)
class Scope:
    """The rules for the files of one directory. The outermost directory that has a layout determines them."""

    known_layouts: tuple[DirectoryLayout, ...] = ()
    layout: DirectoryLayout | None = None
    prefix_length: int = 0  # of the path of the directory that has `layout`

    @property
    def owner(self) -> str | None:
        return self.layout.format_name if self.layout else None

    @cached_property
    def any_marker(self) -> re.Pattern[str]:
        return re.compile("|".join(layout.marker.pattern for layout in self.known_layouts) or "(?!)")

    def enter_directory(self, prefix: str, names: Iterable[str]) -> Scope:
        """Return the scope of the directory that contains `names`, and whose members' paths start with `prefix`."""
        if self.layout:
            return self
        markers = list(filter(self.any_marker.fullmatch, names))
        for layout in self.known_layouts:
            if layout.matches_directory(prefix, markers):
                return Scope(self.known_layouts, layout, len(prefix))
        return self

    def enter_archive(self) -> Scope:
        """Return the scope at the root of an archive that is in this scope."""
        return replace(self, prefix_length=0)

    def should_read(self, path: str) -> bool:
        if _HIDDEN_NAME.search(f"/{path}"):
            return False
        return not (self.layout and self.layout.ignored_paths.search(path[self.prefix_length :]))

    def should_follow_link(self, name: str) -> bool:
        if not self.layout:
            return True
        return bool(self.layout.linked_directories and self.layout.linked_directories.fullmatch(name))


class ArchiveScopes:
    """The scopes of an archive, whose members are in any order. They are final once all paths have been added."""

    def __init__(self, root_scope: Scope) -> None:
        self._root_scope = root_scope
        self._markers_by_prefix: dict[str, list[str]] = {}
        self._scope_by_prefix: dict[str, Scope] = {}

    def add_path(self, path: str) -> None:
        name = path.rpartition("/")[2]
        if self._root_scope.any_marker.fullmatch(name):
            prefix = path.removesuffix(name)
            markers = self._markers_by_prefix.setdefault(prefix, [])
            markers.append(name)
            self._scope_by_prefix[prefix] = self._root_scope.enter_directory(prefix, markers)

    def get_scope(self, path: str) -> Scope:
        end = 0  # of the prefix that names the current ancestor
        while True:
            scope = self._scope_by_prefix.get(path[:end], self._root_scope)
            end = path.find("/", end) + 1
            if scope.layout or not end:
                return scope
