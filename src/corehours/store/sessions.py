"""Sessions in a store. A session has one file in each of its tables, named after its `key`.

The table `sessions` is the index of the valid keys.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any, NamedTuple
from uuid import uuid4

import polars as pl

from corehours.model.schema import TIMESTAMP
from corehours.model.sessions.session import (
    EXTENT_AGGREGATES,
    REQUIRED_TABLES,
    RecordedSession,
    SessionExtent,
    SessionIdentity,
    SessionTables,
    StoredSession,
)
from corehours.model.table_registry import TABLES, Storage, list_tables
from corehours.store import layout
from corehours.store.commits import DamagedStoreError
from corehours.store.layout import SESSION_INDEX_TABLE
from corehours.store.snapshots import Snapshot
from corehours.store.transactions import Transaction

# The stored names of the key, the fields of SessionIdentity, the two counts of completeness, and the extent.
_INDEX_SCHEMA = pl.Schema(
    dict.fromkeys(("key", "name", "id"), pl.String())
    | dict.fromkeys(("began", "booted", "events", "amounts"), pl.Int64())
    | {"entity_count": pl.Int64(), "first_start_time": TIMESTAMP}
)


class _IndexEntry(NamedTuple):
    key: str
    identity: SessionIdentity
    completeness: tuple[int, int]
    extent: SessionExtent


def _read_index(snapshot: Snapshot) -> list[_IndexEntry]:
    index = layout.scan_files(snapshot.list_paths(SESSION_INDEX_TABLE), _INDEX_SCHEMA).collect()
    # The index of a format 1 store lacks the extents, until an import of a session rewrites it.
    entities = _scan_table(snapshot, "entities", index.filter(pl.col("entity_count").is_null())["key"])
    if entities is not None:
        extents = entities.group_by(pl.col("key").cast(pl.String)).agg(**EXTENT_AGGREGATES).collect()
        index = index.update(extents, on="key")
    rows = index.sort("began", "name").with_columns(pl.col("entity_count").fill_null(0)).rows()
    return [
        _IndexEntry(key, SessionIdentity(*identity), (event_count, placement_count), SessionExtent(entity_count, time))
        for key, *identity, event_count, placement_count, entity_count, time in rows
    ]


def _has_required_files(snapshot: Snapshot, entry: _IndexEntry) -> bool:
    return all(f"{entry.key}.parquet" in snapshot.get_files(table) for table in REQUIRED_TABLES)


def _get_stored_schema(table: str) -> pl.Schema:
    return pl.Schema({**TABLES[table].recorded_schema, "key": pl.Categorical()})


def scan_sessions(snapshot: Snapshot, name_patterns: Sequence[str]) -> list[StoredSession]:
    """Return the sessions whose names match `name_patterns`.

    All sessions are returned if there is no pattern, or if one matches nothing, so that its error can suggest a name.
    """
    index = _read_index(snapshot)
    for entry in index:
        if not _has_required_files(snapshot, entry):
            raise DamagedStoreError(
                snapshot.directory / SESSION_INDEX_TABLE, f"lists {entry.identity.name}, which is lost"
            )
    all_names = {entry.identity.name for entry in index}
    matches = [{name for name in all_names if fnmatchcase(name, pattern)} for pattern in name_patterns]
    selected_names = set().union(*matches) if matches and all(matches) else all_names
    scan_tables = partial(_scan_tables, replace(snapshot, directory=snapshot.directory.absolute()))
    sessions = []
    name_counts: Counter[str] = Counter()
    for key, identity, completeness, extent in index:
        name_counts[identity.name] += 1
        if identity.name not in selected_names:
            continue
        source = f"{snapshot.directory}/{identity.name}"
        if name_counts[identity.name] > 1:
            source += f"#{name_counts[identity.name]}"
        sessions.append(StoredSession(source, identity, completeness, extent, key, scan_tables))
    return sessions


def _scan_table(snapshot: Snapshot, table: str, keys: Iterable[str]) -> pl.LazyFrame | None:
    """Scan the files of the sessions `keys` in their order. Return None if none has `table`."""
    names = filter(snapshot.get_files(table).__contains__, (f"{key}.parquet" for key in keys))
    paths = [snapshot.locate_file(table, name) for name in names]
    return layout.scan_files(paths, _get_stored_schema(table)) if paths else None


def _scan_tables(snapshot: Snapshot, sessions: Sequence[StoredSession], offsets: Sequence[int]) -> SessionTables:
    """Scan each table of all `sessions` at once. A scan for each would slow down the planning of every query."""
    keys = [session.key for session in sessions]

    def map_keys(values: Sequence[Any], dtype: type[pl.DataType]) -> pl.Expr:
        if len(values) == 1:
            return pl.lit(values[0], dtype)
        return pl.col("key").replace_strict(keys, values, default=None, return_dtype=dtype)

    tables = {}
    for table in list_tables(Storage.SESSION):
        if (rows := _scan_table(snapshot, table, keys)) is not None:
            rows = rows.with_columns(pl.col("entity") + map_keys(offsets, pl.Int64))
            if "source" in TABLES[table].recorded_schema:
                rows = rows.with_columns(source=map_keys([session.source for session in sessions], pl.String))
            tables[table] = rows.drop("key")
    return tables


class SessionWriter:
    """Stages sessions. A session replaces a stored copy of itself only if it is more complete."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self.counts: Counter[str] = Counter()

    @cached_property
    def _index(self) -> list[_IndexEntry]:
        return _read_index(self._transaction)

    def add_session(self, session: RecordedSession) -> None:
        completeness = session.completeness
        stored_copy = next((entry for entry in self._index if session.identity.matches_copy(entry.identity)), None)
        if stored_copy and stored_copy.completeness >= completeness:
            self.counts["unchanged"] += 1
            return
        self.counts["updated" if stored_copy else "added"] += 1
        if stored_copy:
            self._index.remove(stored_copy)
        key = uuid4().hex
        self._index.append(_IndexEntry(key, session.identity, completeness, session.extent))
        for table, rows in session.tables.items():
            # Only declared columns are stored. The raw records would disclose the tasks' environments.
            rows = rows.with_columns(key=pl.lit(key, pl.Categorical)).select(_get_stored_schema(table).names())
            self._transaction.add_file(table, f"{key}.parquet", rows.collect())

    def write_index(self) -> None:
        if self.counts["added"] or self.counts["updated"]:
            _write_index(self._transaction, self._index)


def delete_sessions(transaction: Transaction, is_selected: Callable[[str], bool]) -> int:
    """Delete the sessions whose name `is_selected`, and return their number."""
    index = _read_index(transaction)
    remaining_entries = [entry for entry in index if not is_selected(entry.identity.name)]
    if len(remaining_entries) < len(index):
        _write_index(transaction, remaining_entries)
    return len(index) - len(remaining_entries)


def rebuild_index(transaction: Transaction) -> None:
    """Merge the files of the index, keeping the most complete copy of each session that has its files."""
    stored_entries = _read_index(transaction)
    index: list[_IndexEntry] = []
    for entry in sorted(stored_entries, key=lambda entry: entry.completeness, reverse=True):
        is_superseded = any(entry.identity.matches_copy(other.identity) for other in index)
        if _has_required_files(transaction, entry) and not is_superseded:
            index.append(entry)
    if len(index) < len(stored_entries) or len(transaction.get_files(SESSION_INDEX_TABLE)) != 1:
        _write_index(transaction, index)


def _write_index(transaction: Transaction, index: list[_IndexEntry]) -> None:
    """Replace the index, and remove the files of the sessions that it does not list."""
    valid_names = {f"{entry.key}.parquet" for entry in index}
    for table in (SESSION_INDEX_TABLE, *list_tables(Storage.SESSION)):
        for name in transaction.get_files(table).keys() - valid_names:
            transaction.remove_file(table, name)
    if rows := [(key, *identity, *completeness, *extent) for key, identity, completeness, extent in index]:
        transaction.add_file(
            SESSION_INDEX_TABLE, f"{uuid4().hex}.parquet", pl.DataFrame(rows, _INDEX_SCHEMA, orient="row")
        )
