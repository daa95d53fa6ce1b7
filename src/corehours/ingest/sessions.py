"""Assemble sessions from the batches that readers yield."""

from collections.abc import Iterable, Iterator

import polars as pl

from corehours.model.sessions.session import REQUIRED_TABLES, RecordedSession, SessionIdentity
from corehours.model.table_registry import TABLES, Storage, list_tables
from corehours.readers import TableBatch, pipeline
from corehours.readers.context import ReadContext


def group_sessions(batches: Iterable[TableBatch], context: ReadContext) -> Iterator[TableBatch | RecordedSession]:
    """Replace the batches of session tables by whole sessions, and pass the other batches on.

    A batch `sessions`, with one row of `source` and the fields of SessionIdentity, ends a session: it takes the
    batches since the previous one. Rows that have a `position` come from a reader that declares no sessions. They form
    one session, which is named after their first file.
    """
    session_tables = list_tables(Storage.SESSION)
    pending_tables: dict[str, pl.LazyFrame] = {}
    undeclared_batches: list[TableBatch] = []
    for table, rows in batches:
        if table == "sessions":
            source, *identity = rows.lazy().select("source", *SessionIdentity._fields).collect().row(0)
            yield _build_session(source, SessionIdentity(*identity), pending_tables)
            pending_tables = {}
        elif table not in session_tables:
            yield table, rows
        elif "position" in rows.collect_schema():
            undeclared_batches.append((table, rows))
        else:
            pending_tables[table] = rows.lazy()
    if undeclared_batches:
        yield from _build_undeclared_session(undeclared_batches, context)


def _build_undeclared_session(batches: list[TableBatch], context: ReadContext) -> Iterator[RecordedSession]:
    collected = pipeline.collect_tables(batches, context)
    frames = {table: rows for table, rows in collected.items() if isinstance(rows, pl.DataFrame) and rows.height}
    if not frames:
        return
    source = min(rows["source"][0] for rows in frames.values())
    first_event_time = frames["events"]["timestamp"].to_physical().min() if "events" in frames else None
    assert first_event_time is None or isinstance(first_event_time, int)
    tables = {}
    for table, rows in frames.items():
        schema = TABLES[table].recorded_schema
        tables[table] = rows.lazy().select(schema.names()).cast(schema)
    yield _build_session(source, SessionIdentity(source, source, first_event_time, None), tables)


def _build_session(source: str, identity: SessionIdentity, tables: dict[str, pl.LazyFrame]) -> RecordedSession:
    empty_tables = {table: pl.LazyFrame(schema=TABLES[table].recorded_schema) for table in REQUIRED_TABLES}
    return RecordedSession(source, identity, empty_tables | tables)
