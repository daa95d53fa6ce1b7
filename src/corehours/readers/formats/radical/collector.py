"""Collect the profiles and JSON records of one load, and group them into sessions."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from posixpath import dirname

import polars as pl

from corehours.readers.blocks import iter_blocks, map_in_parallel
from corehours.readers.context import ReadContext, TableBatch
from corehours.readers.formats.radical import profiles
from corehours.readers.formats.radical.assembly import ARCHIVE_SUFFIX, assemble_session
from corehours.readers.formats.radical.records import Records, read_records
from corehours.readers.io.files import File

_SANDBOX_PATH = r"^(?:(?<directory>.*)/)?(?<pilot>pilot\.[0-9]+)/.*$"


class SessionCollector:
    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._profile_paths: list[str] = []
        self._profile_positions: list[int] = []  # of each profile's first line
        self._event_blocks: list[pl.DataFrame] = []
        self._records_by_path: dict[str, Records] = {}

    def add_files(self, files: Iterable[File]) -> None:
        blocks = iter_blocks(self._iter_profiles(files), self._context, profiles.detect_layout)
        self._event_blocks += map_in_parallel(lambda block: profiles.parse_events(block, self._context), blocks)

    def iter_batches(self) -> Iterator[TableBatch]:
        """Yield the tables of each session that has events or records."""
        files_by_root = _locate_files([*self._profile_paths, *self._records_by_path]).partition_by("root", as_dict=True)
        all_blocks = self._pop_event_blocks()
        for (root,), files in files_by_root.items():
            paths = files["path"]
            source = paths[0] if len(paths) == 1 else root or "."
            self._context.source_map.group_files(source, "radical", paths)
            blocks = all_blocks if len(files_by_root) == 1 else _select_events(all_blocks, files["file"])
            documents = [self._records_by_path[path] for path in paths if path in self._records_by_path]
            if any(block.height for block in blocks) or any(document.entities for document in documents):
                yield from assemble_session(source, root, files, blocks, documents, self._context)

    def _iter_profiles(self, files: Iterable[File]) -> Iterator[File]:
        """Yield the profiles among `files`, and read the JSON files in between."""
        for file in files:
            if file.head.lstrip().startswith("{") or file.name.endswith(".json"):
                self._records_by_path[file.name] = read_records(file, self._context)
            else:
                self._profile_paths.append(file.name)
                self._profile_positions.append(self._context.source_map.position)
                yield file

    def _pop_event_blocks(self) -> list[pl.DataFrame]:
        """Return the parsed events, with the index of their `file` in place of their `position`."""
        first_positions = pl.Series(self._profile_positions, dtype=pl.Int64)
        blocks = self._event_blocks
        self._event_blocks = []
        for index, block in enumerate(blocks):  # In place, so that each block's positions are freed at once.
            file_indices = first_positions.search_sorted(block["position"], side="right") - 1
            blocks[index] = block.drop("position").with_columns(file=file_indices)
        return blocks


def _select_events(blocks: list[pl.DataFrame], file_indices: pl.Series) -> list[pl.DataFrame]:
    """Return the events of some files. Filtering all `blocks` would take quadratic time in the number of sessions."""
    selected = []
    for block in filter(len, blocks):
        indices = file_indices.filter(file_indices.is_between(*block["file"].gather([0, -1])))
        if len(indices):
            start, stop = block["file"].search_sorted(pl.Series([indices[0], indices[-1] + 1]))
            selected.append(block[start:stop].filter(pl.col("file").is_in(indices.implode())))
    return selected


def _locate_files(paths: list[str]) -> pl.DataFrame:
    """Return each `path` with its index `file`, the `pilot` whose sandbox contains it, and its session's `root`."""
    files = pl.DataFrame({"path": paths}).with_row_index("file")
    files = files.with_columns(pl.col("path").str.extract_groups(_SANDBOX_PATH).struct.unnest())
    is_in_sandbox = pl.col("pilot").is_not_null()
    parent_directory = pl.col("path").str.replace("/?[^/]*$", "")
    files = files.with_columns(
        directory=pl.when(is_in_sandbox).then("directory").otherwise(parent_directory).fill_null("")
    )
    roots = _find_session_roots(
        sandbox_parents=set(files.filter(is_in_sandbox)["directory"]),
        client_directories=set(files.filter(~is_in_sandbox)["directory"]),
    )
    return files.with_columns(root=pl.col("directory").replace(roots))


def _find_session_roots(sandbox_parents: set[str], client_directories: set[str]) -> dict[str, str]:
    """Map each directory to the root directory of its session.

    `sandbox_parents` contain pilots' sandboxes, and `client_directories` contain profiles or records. Sandboxes may
    be a level or two below the client's files. But a directory that contains several sessions is not a session
    itself, even if it has a stray profile.
    """
    directories = sandbox_parents | client_directories
    sandbox_parent_counts = Counter(
        str(ancestor) for path in map(PurePosixPath, sandbox_parents) for ancestor in (path, *path.parents)
    )

    def find_root(directory: str) -> str:
        parent = dirname(directory)
        belongs_to_parent = (
            parent != directory
            and parent in directories
            and sandbox_parent_counts[str(PurePosixPath(parent))] == 1
            and not (directory in sandbox_parents and parent in sandbox_parents)
            and not re.search(ARCHIVE_SUFFIX, directory)
        )
        return find_root(parent) if belongs_to_parent else directory

    return {directory: find_root(directory) for directory in directories}
