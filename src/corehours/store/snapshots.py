"""Read the newest version of a store, and verify that its files are complete."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from corehours.errors import InputError, format_count
from corehours.model.table_registry import TABLES
from corehours.store import commits, delta, layout
from corehours.store.commits import DamagedStoreError, DataFile, Marker, StoreState


@dataclass
class Snapshot:
    """One version of a store."""

    directory: Path
    version: int
    state: StoreState

    def compute_digest(self) -> str:
        """Return a digest of the state. Data files never change and have random names, so it identifies the rows."""
        return hashlib.sha256(msgspec.msgpack.encode(self.state)).hexdigest()

    def get_files(self, table: str) -> dict[str, DataFile]:
        return self.state.tables[table].files if table in self.state.tables else {}

    def locate_file(self, table: str, name: str) -> Path:
        return self.directory.absolute() / table / name  # A Dask worker has another working directory.

    def list_names(self, table: str) -> list[str]:
        """Return the names of the data files of `table`, sorted by `sort_key` and then by name."""
        files = self.get_files(table)
        return sorted(files, key=lambda name: (files[name].sort_key, name))

    def list_paths(self, table: str) -> list[Path]:
        return [self.locate_file(table, name) for name in self.list_names(table)]


def open_snapshot(store_directory: Path) -> Snapshot:
    """Return the newest version of a store. Raise DamagedStoreError if a file is missing or has the wrong size."""
    require_store(store_directory)
    marker = commits.read_marker(store_directory)
    snapshot = read_newest_snapshot(store_directory, marker)
    for error in (*iter_damaged_data_files(snapshot), *iter_damaged_log_files(snapshot, marker)):
        raise error
    return snapshot


def require_store(directory: Path) -> None:
    if not layout.is_store(directory):
        raise InputError(f"{directory}: not a store; `corehours import` creates one")


def find_newest_version(store_directory: Path, marker: Marker) -> int:
    """Return the newest version. The marker is behind while an import finishes, and after a kill."""
    version = marker.version
    while commits.get_commit_path(store_directory, version + 1).exists():
        version += 1
    return version


def read_newest_snapshot(store_directory: Path, marker: Marker) -> Snapshot:
    version = find_newest_version(store_directory, marker)
    if version == 0 and not commits.get_commit_path(store_directory, 0).exists():
        # The store is new or has format 1. Its first commit will record this state as version 0.
        state = StoreState()
        for table_directory in list_table_directories(store_directory):
            delta.read_table(table_directory, state, is_format_1=True)
        return Snapshot(store_directory, 0, state)
    if (committed_state := commits.read_commit(store_directory, version).state) is None:
        raise DamagedStoreError(commits.get_commit_path(store_directory, version + 1), "is missing")
    if marker.version == version and marker.coverage is not None:
        committed_state.coverage = marker.coverage
    return Snapshot(store_directory, version, committed_state)


def list_table_directories(store_directory: Path) -> list[Path]:
    """Return the subdirectories that hold tables. A user may keep other directories in a store."""
    return [path for name in (*TABLES, layout.SESSION_INDEX_TABLE) if (path := store_directory / name).is_dir()]


def iter_damaged_data_files(snapshot: Snapshot) -> Iterator[DamagedStoreError]:
    for table, state in snapshot.state.tables.items():
        sizes = {name: file.size for name, file in state.files.items()}
        yield from _iter_size_errors(snapshot.directory / table, sizes)


def iter_damaged_log_files(snapshot: Snapshot, marker: Marker) -> Iterator[DamagedStoreError]:
    """Verify the Delta logs, from which other tools would silently read fewer rows."""
    if marker.version == snapshot.version:
        yield from _iter_size_errors(snapshot.directory, marker.delta_log_sizes)


def _iter_size_errors(directory: Path, expected_sizes: Mapping[str, int]) -> Iterator[DamagedStoreError]:
    for name, expected_size in expected_sizes.items():
        path = directory / name
        try:
            size = path.stat().st_size
        except FileNotFoundError:
            yield DamagedStoreError(path, "is missing")
        else:
            if size != expected_size:
                yield DamagedStoreError(path, f"has {format_count(size, 'byte')} instead of {expected_size:,}")
