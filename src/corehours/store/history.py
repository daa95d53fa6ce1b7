"""List the changes of a store, and undo them."""

from copy import deepcopy
from pathlib import Path

import msgspec
import polars as pl

from corehours.errors import UsageError
from corehours.model.schema import TIMESTAMP
from corehours.store import commits, snapshots, transactions
from corehours.store.commits import Change, TableState
from corehours.store.snapshots import Snapshot

_LOG_SCHEMA = pl.Schema(
    {"version": pl.Int64(), "time": TIMESTAMP, "command": pl.String()}
    | dict.fromkeys(("added", "updated", "deleted"), pl.Int64())
    | {"undoable": pl.Boolean(), "description": pl.String()}
)


def list_changes(snapshot: Snapshot, first_version: int = 1) -> pl.DataFrame:
    """Return a row for each change from `first_version` on, the newest first."""
    rows = []
    for version in range(snapshot.version, first_version - 1, -1):
        commit = commits.read_commit(snapshot.directory, version)
        is_undoable = version > snapshot.state.oldest_version
        rows.append(
            {"version": version, "time": commit.time, "undoable": is_undoable, **msgspec.structs.asdict(commit.change)}
        )
    return pl.DataFrame(rows, _LOG_SCHEMA)


def undo_changes(store_directory: Path, first_version: int | None) -> pl.DataFrame:
    """Restore the state before `first_version` as a new version, and return the changes that this reverts."""
    with transactions.open_transaction(store_directory) as transaction:
        newest_version, oldest_version = transaction.version, transaction.state.oldest_version
        if newest_version == 0:
            raise UsageError(f"{store_directory}: the log has no change to undo")
        if first_version is None:
            first_version = newest_version
        if not 1 <= first_version <= newest_version:
            raise UsageError(f"`version=` must be between 1 and {newest_version}, found {first_version}")
        state = commits.read_commit(store_directory, first_version - 1).state
        if state is None or first_version <= oldest_version:
            raise UsageError(
                f"version {first_version} cannot be undone, because the state before it is no longer retained; "
                "remove rows with `corehours store delete`"
            )
        for error in snapshots.iter_damaged_data_files(Snapshot(store_directory, first_version - 1, state)):
            raise UsageError(f"version {first_version} cannot be undone: {error.path} {error.cause}")
        changes = list_changes(transaction, first_version).drop("undoable")
        # A table that did not exist stays as an empty one, so that its Delta log is emptied too.
        empty_tables = {name: TableState(table.columns) for name, table in transaction.state.tables.items()}
        transaction.state.tables = empty_tables | deepcopy(state.tables)
        transaction.state.cursors = state.cursors
        transaction.state.coverage = state.coverage
        transaction.commit_change(Change("undo", f"restored version {first_version - 1}"))
    return changes
