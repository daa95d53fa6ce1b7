"""Find the damaged files of a store, and rebuild its logs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import polars as pl

from corehours.common.progress import track_progress
from corehours.errors import InputError, format_count, warn
from corehours.model.table_registry import TABLES, Storage
from corehours.store import commits, delta, jobs, keyed_tables, layout, sessions, snapshots, tracks, transactions
from corehours.store.commits import Change, Commit, DamagedStoreError, Marker, StoreState
from corehours.store.snapshots import Snapshot
from corehours.store.transactions import Transaction


class _Diagnosis(NamedTuple):
    snapshot: Snapshot  # what the remaining logs record
    unlogged_tables: list[str]  # no intact log lists their files
    log_errors: list[DamagedStoreError]
    data_errors: list[DamagedStoreError]

    def list_problems(self) -> pl.DataFrame:
        problems = {
            str(error.path.relative_to(self.snapshot.directory)): (error.cause, loses_rows)
            for errors, loses_rows in ((self.data_errors, True), (self.log_errors, False))
            for error in reversed(errors)
        }
        schema = {"file": pl.String, "problem": pl.String, "rows_lost": pl.Boolean}
        return pl.DataFrame([(path, *problem) for path, problem in sorted(problems.items())], schema, orient="row")


def check_store(store_directory: Path) -> pl.DataFrame:
    """Read every file of a store, and return a row for each damaged one."""
    snapshots.require_store(store_directory)
    return _diagnose_store(store_directory).list_problems()


def repair_store(store_directory: Path, accept_loss: bool) -> pl.DataFrame:
    """Rebuild the damaged logs, and return the problems. `accept_loss` allows dropping damaged data files."""
    diagnoses = []

    def read_snapshot(directory: Path) -> Snapshot:
        diagnoses.append(_diagnose_store(directory))
        return diagnoses[0].snapshot

    with transactions.open_transaction(store_directory, read_snapshot) as transaction:
        [diagnosis] = diagnoses
        if diagnosis.data_errors and not accept_loss:
            error = diagnosis.data_errors[0]
            raise InputError(
                f"the rows of {format_count(len(diagnosis.data_errors), 'data file')} cannot be recovered: "
                f"{error.path} {error.cause}; restore from a backup, or continue without them with `accept_loss=True`"
            )
        problems = diagnosis.list_problems()
        if problems.height:
            # Without a base, the commit retires none of the files that it drops, so they stay on disk.
            transaction.base.state.tables.clear()
            _drop_damaged_files(transaction, diagnosis.data_errors)
            for table in diagnosis.unlogged_tables:
                _rebuild_table(transaction, table, {error.path for error in diagnosis.data_errors})
            sessions.rebuild_index(transaction)
            # Statistics that no commit lists would keep the names of users after their deletion.
            for path in store_directory.glob(f"{layout.STATISTICS_TABLE}/*.parquet"):
                transaction.state.retired_files[f"{layout.STATISTICS_TABLE}/{path.name}"] = transaction.version + 1
            _discard_damaged_logs(transaction, diagnosis)
            transaction.commit_change(Change("repair", format_count(problems.height, "damaged file")))
    return problems


def _diagnose_store(directory: Path) -> _Diagnosis:
    log_errors = []
    try:
        marker = commits.read_marker(directory)
    except DamagedStoreError as error:
        log_errors.append(error)
        marker = Marker(commits.FORMAT_VERSION)
    commit_versions = [int(path.stem) for path in directory.glob(f"{layout.COMMIT_DIRECTORY_NAME}/[0-9]*.json")]
    version = max([marker.version, *commit_versions])
    newest_state, is_state_current = None, False
    for commit_version in range(version + 1 if version or commit_versions else 0):
        try:
            state = commits.read_commit(directory, commit_version).state
        except DamagedStoreError as error:
            log_errors.append(error)
            state = None
        newest_state, is_state_current = state or newest_state, state is not None

    unlogged_tables = []
    snapshot = Snapshot(directory, version, newest_state or StoreState())
    if marker.version == version and marker.coverage is not None:
        snapshot.state.coverage = marker.coverage
    if is_state_current:
        log_errors += snapshots.iter_damaged_log_files(snapshot, marker)
        log_errors += _iter_delta_errors(snapshot, is_published=marker.version == version)
    else:
        snapshot.state.tables = {}
        retired_files = dict(snapshot.state.retired_files)
        for table_directory in snapshots.list_table_directories(directory):
            try:
                delta.read_table(table_directory, snapshot.state, is_format_1=not version)
            except DamagedStoreError as error:
                log_errors.append(error)
                unlogged_tables.append(table_directory.name)
        snapshot.state.retired_files = dict.fromkeys(snapshot.state.retired_files, version + 1) | retired_files

    data_errors = list(snapshots.iter_damaged_data_files(snapshot))
    paths = {directory / path for path in snapshot.state.list_paths()} - {error.path for error in data_errors}
    paths |= {*(directory / table).glob("*.parquet") for table in unlogged_tables}
    with track_progress("checking", len(paths), "files") as progress:
        for path in sorted(paths):
            try:
                pl.read_parquet(path, glob=False)
            except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
                data_errors.append(DamagedStoreError(path, "is not a valid Parquet file"))
            progress.advance()
    # The statistics are derived, so the commit of a repair computes them again.
    if statistics_errors := [error for error in data_errors if error.path.parent.name == layout.STATISTICS_TABLE]:
        log_errors += statistics_errors
        data_errors = [error for error in data_errors if error not in statistics_errors]
        del snapshot.state.tables[layout.STATISTICS_TABLE]
    return _Diagnosis(snapshot, unlogged_tables, log_errors, data_errors)


def _iter_delta_errors(snapshot: Snapshot, is_published: bool) -> Iterator[DamagedStoreError]:
    for table, state in snapshot.state.tables.items():
        try:
            is_current = delta.lists_files(snapshot.directory / table, state)
        except DamagedStoreError as error:
            yield error
        else:
            if is_published and not is_current and table != layout.STATISTICS_TABLE:
                log_directory = snapshot.directory / table / layout.DELTA_LOG_DIRECTORY_NAME
                yield DamagedStoreError(log_directory, "does not list the table's files")


def _drop_damaged_files(transaction: Transaction, errors: list[DamagedStoreError]) -> None:
    for error in errors:
        transaction.get_files(error.path.parent.name).pop(error.path.name, None)
    if errors:
        transaction.state.cursors = {}
        transaction.state.coverage = []
        warn(f"the rows of {format_count(len(errors), 'data file')} are lost; import their sources again")


def _rebuild_table(transaction: Transaction, table: str, damaged_paths: set[Path]) -> None:
    """Merge all files in the directory of `table` as if they were imported again. Replaced files add no row."""
    paths = set((transaction.directory / table).glob("*.parquet")) - damaged_paths
    sorted_paths = sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path))
    storage = TABLES[table].storage if table in TABLES else Storage.SESSION
    job_writer = jobs.JobWriter(transaction, is_rebuild=True)
    for path in sorted_paths:
        rows = pl.read_parquet(path, glob=False)
        if storage is Storage.SESSION:
            transaction.register_file(table, path, rows)
            continue
        if storage is Storage.JOB_RANGES:
            job_writer.add_jobs(rows.drop(delta.JOB_NUMBER))
        elif path.name.startswith(keyed_tables.COMPLETE_FILE_PREFIX):
            keyed_tables.replace_table(transaction, table, rows)
        elif storage is Storage.KEYED:
            keyed_tables.upsert_rows(transaction, table, rows)
        transaction.state.retired_files[f"{table}/{path.name}"] = transaction.version + 1
    job_writer.merge_jobs()
    if storage is Storage.TRACKS and sorted_paths:
        tracks.upsert_tracks(transaction, tracks.merge_track_files(sorted_paths))
    if storage is not Storage.SESSION:
        warn(f"{table} was rebuilt from its files, so rows that were recently deleted or undone may be back")


def _discard_damaged_logs(transaction: Transaction, diagnosis: _Diagnosis) -> None:
    """Replace each damaged commit by an entry without a state, and rename each damaged Delta log."""
    directory = transaction.directory
    lost_commit = Commit(None, Change("unknown", "the commit file was lost"), None)
    commit_directory = directory / layout.COMMIT_DIRECTORY_NAME
    if transaction.version == 0 and not commits.get_commit_path(directory, 0).exists():
        # A damaged state must not be recorded as version 0, which `undo` could restore.
        transaction.replace_record(directory / layout.MARKER_FILE_NAME, Marker(commits.FORMAT_VERSION))
        transaction.create_commit(0, lost_commit)
    for error in diagnosis.log_errors:
        if error.path.parent == commit_directory:
            commit_directory.mkdir(exist_ok=True)
            transaction.replace_record(error.path, lost_commit)
    damaged_names = {
        error.path.relative_to(directory).parts[0] for error in (*diagnosis.log_errors, *diagnosis.data_errors)
    }
    for table in damaged_names & {*transaction.state.tables, *diagnosis.unlogged_tables}:
        log_directory = directory / table / layout.DELTA_LOG_DIRECTORY_NAME
        with suppress(FileNotFoundError):
            log_directory.rename(f"{log_directory}.damaged-{uuid4().hex[:8]}")
