"""Change a store atomically.

A transaction stages files in a directory of its own, and commits by creating the next commit file, which fails if that
exists. So the result is correct even where `flock` does not exclude other nodes. A data file is deleted only if a
commit has retired it, or if a staging directory shows that it was never committed.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal
from uuid import uuid4

import msgspec
import polars as pl
lazy from deltalake.exceptions import DeltaError

from corehours.common.atomic_write import replace_atomically
from corehours.errors import InputError, log_note
from corehours.model.partial_cache import clear_cache
from corehours.store import commits, delta, job_statistics, layout, snapshots
from corehours.store.commits import Change, Commit, DamagedStoreError, DataFile, Marker, StoreState, TableState
from corehours.store.snapshots import Snapshot

# A version is retained, for running queries and for undo, until both of these have passed since its replacement.
RETENTION_TIME = timedelta(hours=24)
RETAINED_VERSION_COUNT = 10

_STAGING_PREFIX = ".staging-"
_ROWS_PER_GROUP = 262_144


class Transaction(Snapshot):
    """A snapshot that includes its own uncommitted changes. `version` is the one that it started from."""

    def __init__(self, base: Snapshot, staging_directory: Path) -> None:
        super().__init__(base.directory, base.version, base.state.copy_state())
        self.base = base
        self.staging_directory = staging_directory
        self._staged_paths: set[str] = set()

    @property
    def has_changes(self) -> bool:
        return self.state != self.base.state

    @property
    def changes_only_coverage(self) -> bool:
        return (
            self.version > 0
            and msgspec.structs.replace(self.state, coverage=self.base.state.coverage) == self.base.state
        )

    def locate_file(self, table: str, name: str) -> Path:
        is_staged = f"{table}/{name}" in self._staged_paths
        return (self.staging_directory if is_staged else self.directory) / table / name

    def add_file(self, table: str, name: str, rows: pl.DataFrame, compression: Literal["lz4", "zstd"] = "lz4") -> None:
        """Stage `rows` as a data file of `table`. No file of the store may ever have had this `name`."""
        path = self.staging_directory / table / name
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as stream:
            rows.write_parquet(stream, compression=compression, row_group_size=_ROWS_PER_GROUP)
            stream.flush()
            os.fsync(stream.fileno())
        self._staged_paths.add(f"{table}/{name}")
        self.register_file(table, path, rows)

    def register_file(self, table: str, path: Path, rows: pl.DataFrame) -> None:
        """Make the file `path`, which contains `rows`, a valid file of `table`."""
        job_numbers = pl.col(delta.JOB_NUMBER)
        job_range = rows.select(first=job_numbers.min(), last=job_numbers.max()).row(0) if table == "jobs" else ()
        state = self.state.tables.setdefault(table, TableState())
        if table != layout.STATISTICS_TABLE:
            state.columns |= {name: commits.format_type(dtype) for name, dtype in rows.schema.items()}
        state.files[path.name] = DataFile(path.stat().st_size, rows.height, *job_range)

    def remove_file(self, table: str, name: str) -> None:
        del self.state.tables[table].files[name]
        if f"{table}/{name}" in self._staged_paths:
            self.locate_file(table, name).unlink()
            self._staged_paths.remove(f"{table}/{name}")

    def commit_change(self, change: Change, *, purge: bool = False) -> None:
        """Make the changes visible. `purge` also deletes the files of all earlier versions."""
        version = self.version + 1
        self._update_statistics()
        self._record_initial_version()
        for path in self._staged_paths:
            (self.directory / path).parent.mkdir(exist_ok=True)
            (self.directory / path).hardlink_to(self.staging_directory / path)
        for table_directory in {(self.directory / path).parent for path in self._staged_paths}:
            _sync_directory(table_directory)
        valid_paths = self.state.list_paths()
        retired_files = self.state.retired_files | dict.fromkeys(self.base.state.list_paths(), version)
        self.state.retired_files = {
            path: retiring_version
            for path, retiring_version in retired_files.items()
            if path not in valid_paths and (self.directory / path).exists()
        }
        clear_cache(self.directory)  # Its entries are outdated, and may hold deleted data.
        self.state.oldest_version = version if purge else self._find_oldest_retained_version()
        self.create_commit(version, Commit(datetime.now(UTC), change, self.state))
        self.version = version
        self._staged_paths.clear()
        self.publish_version(self.base.state.tables)

    def publish_version(self, published_tables: Mapping[str, TableState] = frozendict()) -> None:
        """Finish a commit: delete what has expired, and update the Delta logs and the marker. This is idempotent.

        The Delta logs are known to list `published_tables`.
        """
        self._delete_expired_versions()
        shutil.rmtree(self.directory / layout.FORMAT_1_STAGING_DIRECTORY_NAME, ignore_errors=True)
        log_sizes: dict[str, int] = {}
        for table, state in self.state.tables.items():
            if table != layout.STATISTICS_TABLE and state != published_tables.get(table):
                delta.publish_table(self.directory / table, state, self.staging_directory)
            log_sizes |= delta.measure_log_files(self.directory / table)
        marker = Marker(commits.FORMAT_VERSION, self.version, log_sizes, self.state.coverage)
        self.replace_record(self.directory / layout.MARKER_FILE_NAME, marker)

    def publish_coverage(self) -> None:
        """Record the coverage in the marker alone, so that importing from an idle cluster adds no file."""
        marker = msgspec.structs.replace(commits.read_marker(self.directory), coverage=self.state.coverage)
        self.replace_record(self.directory / layout.MARKER_FILE_NAME, marker)

    def create_commit(self, version: int, commit: Commit) -> None:
        """Create a commit file atomically. Raise FileExistsError if another writer has created it."""
        path = commits.get_commit_path(self.directory, version)
        path.parent.mkdir(exist_ok=True)
        path.hardlink_to(self._stage_record(commit))
        _sync_directory(path.parent)

    def replace_record(self, path: Path, record: Commit | Marker) -> None:
        self._stage_record(record).replace(path)

    def _stage_record(self, record: Commit | Marker) -> Path:
        path = self.staging_directory / f"{uuid4().hex}.json"
        layout.write_durably(path, msgspec.json.encode(record) + b"\n")
        return path

    def _update_statistics(self) -> None:
        def add_segment(rows: pl.DataFrame) -> None:
            self.add_file(layout.STATISTICS_TABLE, f"{uuid4().hex}.parquet", rows, compression="zstd")

        for path in job_statistics.update_statistics(self, self.base, add_segment):
            self.remove_file(layout.STATISTICS_TABLE, path.name)

    def _record_initial_version(self) -> None:
        """Upgrade a store that has no commit yet. The marker comes first, because it locks out format 1 writers."""
        if self.version == 0 and not commits.get_commit_path(self.directory, 0).exists():
            self.replace_record(self.directory / layout.MARKER_FILE_NAME, Marker(commits.FORMAT_VERSION))
            self.create_commit(0, Commit(None, Change("create"), self.base.state))

    def _find_oldest_retained_version(self) -> int:
        version = self.state.oldest_version
        with suppress(DamagedStoreError):
            while version + RETAINED_VERSION_COUNT <= self.version:
                replacement_time = commits.read_commit(self.directory, version + 1).time
                if replacement_time and datetime.now(UTC) - replacement_time < RETENTION_TIME:
                    break
                version += 1
        return version

    def _delete_expired_versions(self) -> None:
        for path, retiring_version in self.state.retired_files.items():
            if retiring_version <= self.state.oldest_version:
                (self.directory / path).unlink(missing_ok=True)
        # Dropping the lists of files keeps the log small.
        with suppress(DamagedStoreError):
            for version in reversed(range(self.state.oldest_version)):
                commit = commits.read_commit(self.directory, version)
                if commit.state is None:
                    break
                commit_path = commits.get_commit_path(self.directory, version)
                self.replace_record(commit_path, Commit(commit.time, commit.change, None))


@contextmanager
def open_transaction(
    store_directory: Path, read_snapshot: Callable[[Path], Snapshot] | None = None
) -> Iterator[Transaction]:
    """Lock a store, and start from its verified newest version, or else from the result of `read_snapshot`."""
    snapshots.require_store(store_directory)
    with _translate_errors(store_directory), _lock_store(store_directory):
        abandoned_directories = _revoke_staging_directories(store_directory)
        staging_directory = store_directory / f"{_STAGING_PREFIX}{uuid4().hex}"
        staging_directory.mkdir()
        try:
            transaction = Transaction((read_snapshot or snapshots.open_snapshot)(store_directory), staging_directory)
            if read_snapshot is None:
                for directory in abandoned_directories:
                    _delete_staging_directory(directory, transaction.state)
                if commits.read_marker(store_directory).version < transaction.version:
                    transaction.publish_version()
            yield transaction
        except (OSError, pl.exceptions.PolarsError) as error:
            if isinstance(error, FileExistsError) or not staging_directory.exists():
                raise InputError(
                    f"{store_directory}: another process modified the store at the same time; run the command again"
                ) from error
            raise
        finally:
            with suppress(InputError, OSError):
                has_data_files = any(staging_directory.glob("*/*.parquet"))
                state = _read_committed_state(store_directory) if has_data_files else StoreState()
                _delete_staging_directory(staging_directory, state)


def create_store(directory: Path) -> None:
    """Create a store unless it exists. A new directory appears with its marker, so a kill leaves no empty one."""
    marker = msgspec.json.encode(Marker(commits.FORMAT_VERSION)) + b"\n"
    with _translate_errors(directory):
        if not directory.exists():
            directory.parent.mkdir(parents=True, exist_ok=True)
            try:
                with replace_atomically(directory) as staging_path:
                    staging_path.mkdir()
                    (staging_path / layout.MARKER_FILE_NAME).write_bytes(marker)
            except OSError:
                # The rename fails if a concurrent import has just created the store.
                if not directory.exists():
                    raise
        has_files = any(not path.name.startswith(".") for path in directory.iterdir())
        if layout.is_store(directory):
            return
        if has_files:
            raise InputError(f"{directory}: not a store, and not empty; specify a new directory")
        with replace_atomically(directory / layout.MARKER_FILE_NAME) as staging_path:
            staging_path.write_bytes(marker)


@contextmanager
def _translate_errors(store_directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, DeltaError, pl.exceptions.ComputeError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise InputError(
            f"{store_directory}: cannot update the store ({cause}); no data was lost, so fix the cause and run the "
            "command again"
        ) from error


@contextmanager
def _lock_store(store_directory: Path) -> Iterator[None]:
    with (store_directory / ".lock").open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log_note(f"waiting for another import into {store_directory}")
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _revoke_staging_directories(store_directory: Path) -> list[Path]:
    """Rename the staging directories of other writers. If one is still running on another node, it cannot commit."""
    directories = []
    for directory in list(store_directory.glob(f"{_STAGING_PREFIX}*")):
        with suppress(FileNotFoundError):
            directories.append(directory.rename(store_directory / f"{_STAGING_PREFIX}{uuid4().hex}"))
    return directories


def _read_committed_state(store_directory: Path) -> StoreState:
    return snapshots.read_newest_snapshot(store_directory, commits.read_marker(store_directory)).state


def _delete_staging_directory(staging_directory: Path, committed_state: StoreState) -> None:
    """Delete a staging directory, and the links to its data files that no commit has recorded."""
    committed_paths = committed_state.list_paths() | committed_state.retired_files.keys()
    for staged_path in staging_directory.glob("*/*.parquet"):
        if (path := str(staged_path.relative_to(staging_directory))) not in committed_paths:
            (staging_directory.parent / path).unlink(missing_ok=True)
    shutil.rmtree(staging_directory, ignore_errors=True)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
