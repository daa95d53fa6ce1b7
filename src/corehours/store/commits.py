"""The stored records of a store's log: the marker file, and one commit file for each version.

Each of the two reveals the loss of the other, because the marker names the newest version.
"""

from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec import Struct

from corehours.errors import InputError
from corehours.model.schema import TIMESTAMP
from corehours.store import layout

FORMAT_VERSION = 2
TIME_BITS = 40  # the low bits of a job's position; see the module `clustering`

# The names are those of the Delta protocol.
_TYPES: dict[str, Any] = {
    "string": pl.String(),
    "long": pl.Int64(),
    "double": pl.Float64(),
    "boolean": pl.Boolean(),
    "timestamp": TIMESTAMP,
}
_TYPE_NAMES = {dtype.base_type(): name for name, dtype in _TYPES.items()} | {pl.Categorical: "string"}


class DamagedStoreError(InputError):
    """A file of a store is missing or differs from what the log recorded."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"the store is damaged: {path} {cause}; restore it, or run `corehours store repair`")
        self.path = path
        self.cause = cause


type Coverage = list[tuple[str | None, float, float]]  # cluster, start and end, in seconds since the epoch


class Marker(Struct, frozen=True):
    format: int
    version: int = 0  # the newest commit that the Delta logs reflect
    delta_log_sizes: dict[str, int] = {}  # in bytes, by path in the store
    coverage: Coverage | None = None  # that of `version`, extended by the later imports that changed nothing else


class DeletionVector(Struct, frozen=True):
    """The rows of a file that newer rows have superseded; see the module `deletion_vectors`."""

    text: str
    size: int  # of the decoded text, in bytes
    row_count: int


class DataFile(Struct, frozen=True, omit_defaults=True):
    size: int
    row_count: int
    first: int | None = None  # the lowest job number, in a file of `jobs`
    last: int | None = None
    positions: tuple[int, int] | None = None  # the lowest and the highest; None until the file has been clustered
    is_overflow: bool = False
    deletion_vector: DeletionVector | None = None

    @property
    def superseded_count(self) -> int:
        return self.deletion_vector.row_count if self.deletion_vector else 0

    @property
    def sort_key(self) -> tuple[bool, int]:
        """Orders the files of `jobs` by time, or by job number before they are clustered."""
        return self.is_overflow, self.positions[0] % (1 << TIME_BITS) if self.positions else self.first or 0


class TableState(Struct):
    columns: dict[str, str] = {}  # type names
    files: dict[str, DataFile] = {}


class StoreState(Struct):
    tables: dict[str, TableState] = {}
    cursors: dict[str, int] = {}  # where each live import resumes, in seconds since the epoch
    coverage: Coverage = []  # see the module `coverage`
    oldest_version: int = 0  # the oldest version whose files are retained
    retired_files: dict[str, int] = {}  # by path in the store, the version that replaced the file

    def copy_state(self) -> StoreState:
        """Return a copy that shares only the immutable values."""
        tables = {name: TableState(dict(table.columns), dict(table.files)) for name, table in self.tables.items()}
        return StoreState(
            tables, dict(self.cursors), list(self.coverage), self.oldest_version, dict(self.retired_files)
        )

    def list_paths(self) -> set[str]:
        """Return the path in the store of each valid data file."""
        return {f"{table}/{name}" for table, state in self.tables.items() for name in state.files}


class Change(Struct, frozen=True):
    """What a commit did. The counts are those of jobs and sessions, and are None if unknown."""

    command: str
    description: str = ""
    added: int | None = None
    updated: int | None = None
    deleted: int | None = None


class Commit(Struct, frozen=True):
    time: datetime | None
    change: Change
    state: StoreState | None  # None once the version has expired


def format_type(dtype: Any) -> str:
    return f"list of {format_type(dtype.inner)}" if dtype == pl.List else _TYPE_NAMES[dtype.base_type()]


def parse_type(type_name: str) -> pl.DataType:
    element_name = type_name.removeprefix("list of ")
    return _TYPES[type_name] if element_name == type_name else pl.List(parse_type(element_name))


def get_commit_path(store_directory: Path, version: int) -> Path:
    return store_directory / layout.COMMIT_DIRECTORY_NAME / f"{version:010d}.json"


def read_commit(store_directory: Path, version: int) -> Commit:
    return _read_record(get_commit_path(store_directory, version), Commit)


def read_marker(store_directory: Path) -> Marker:
    marker = _read_record(store_directory / layout.MARKER_FILE_NAME, Marker)
    if marker.format > FORMAT_VERSION:
        raise InputError(
            f"{store_directory}: the store has format {marker.format}, but this version of corehours supports only up "
            f"to {FORMAT_VERSION}; upgrade corehours"
        )
    return marker


def _read_record[T](path: Path, record_type: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=record_type)
    except FileNotFoundError as error:
        raise DamagedStoreError(path, "is missing") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedStoreError(path, "is truncated or invalid") from error
