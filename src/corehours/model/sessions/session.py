"""A session: the tables that a runtime recorded of one run, which are merged and stored as a unit."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import polars as pl

REQUIRED_TABLES = ("entities", "events", "placements")  # every session has these, even if they are empty


class SessionIdentity(NamedTuple):
    """Identifies copies of a session. The times are microseconds as recorded, before clock correction."""

    name: str
    recorded_id: str
    first_event_time: int | None
    first_pilot_time: int | None

    def matches_copy(self, other: SessionIdentity) -> bool:
        """An early copy may lack the pilot's start, and may have its name in place of the recorded id."""
        has_same_name = self.recorded_id in (other.name, other.recorded_id) or other.recorded_id == self.name
        pilot_times = {self.first_pilot_time, other.first_pilot_time} - {None}
        return has_same_name and self.first_event_time == other.first_event_time and len(pilot_times) < 2


class SessionExtent(NamedTuple):
    """All that an analysis of jobs needs of sessions: the jobs' `entity` numbers and the clock's origin follow it."""

    entity_count: int
    first_start_time: datetime | None


EXTENT_AGGREGATES = {"entity_count": (pl.max("entity") + 1).fill_null(0), "first_start_time": pl.min("start_time")}

type SessionTables = dict[str, pl.LazyFrame]


@dataclass(frozen=True)
class RecordedSession:
    source: str
    identity: SessionIdentity
    tables: SessionTables  # their `entity` numbers start at 0

    @cached_property
    def completeness(self) -> tuple[int, int]:
        """The counts of events and of placements of known size, which a runtime writes only when the session ends."""
        event_count = self.tables["events"].select(pl.len()).collect().item()
        sized_placement_count = self.tables["placements"].select(pl.col("amount").count()).collect().item()
        return event_count, sized_placement_count

    @cached_property
    def extent(self) -> SessionExtent:
        return measure_extent(self.tables["entities"], self.tables.get("holds"))


@dataclass(frozen=True)
class StoredSession:
    """A session that is known from a store's index, and of which no file has been opened."""

    source: str
    identity: SessionIdentity
    completeness: tuple[int, int]
    extent: SessionExtent
    key: str
    # Scans sessions of the same store as one, given the first `entity` of each.
    scan_tables: Callable[[Sequence[StoredSession], Sequence[int]], SessionTables]


type Session = RecordedSession | StoredSession


def measure_extent(entities: pl.LazyFrame, holds: pl.LazyFrame | None) -> SessionExtent:
    rows = entities.select("entity", "start_time")
    if holds is not None:
        rows = pl.concat([rows, holds.select("entity")], how="diagonal")
    return SessionExtent(*rows.select(**EXTENT_AGGREGATES).collect().row(0))


def deduplicate_sessions(sessions: Iterable[Session]) -> list[Session]:
    """Keep the most complete copy of each session, at the position of its first copy."""
    distinct: list[Session] = []
    indices_by_time: dict[int | None, list[int]] = defaultdict(list)
    for session in sessions:
        indices = indices_by_time[session.identity.first_event_time]
        index = next((index for index in indices if session.identity.matches_copy(distinct[index].identity)), None)
        if index is None:
            indices.append(len(distinct))
            distinct.append(session)
        elif session.completeness > distinct[index].completeness:
            distinct[index] = session
    return distinct


def concatenate_sessions(sessions: Sequence[Session]) -> tuple[SessionTables, SessionExtent]:
    """Return each table of all `sessions` as one frame, with `entity` renumbered to be unique, and their extent."""
    *offsets, entity_count = accumulate((session.extent.entity_count for session in sessions), initial=0)
    parts: list[SessionTables] = []
    numbered_sessions: Iterable[tuple[Any, int]] = zip(sessions, offsets, strict=True)
    for scan_tables, group in groupby(numbered_sessions, lambda pair: getattr(pair[0], "scan_tables", None)):
        if scan_tables:
            parts.append(scan_tables(*zip(*group, strict=True)))
        else:
            parts += (_renumber_entities(session.tables, offset) for session, offset in group)
    names = dict.fromkeys(name for tables in parts for name in tables)
    frames = {name: pl.concat((tables[name] for tables in parts if name in tables), how="diagonal") for name in names}
    start_times = filter(None, (session.extent.first_start_time for session in sessions))
    return frames, SessionExtent(entity_count, min(start_times, default=None))


def _renumber_entities(tables: SessionTables, offset: int) -> SessionTables:
    return {name: rows.with_columns(pl.col("entity") + offset) if offset else rows for name, rows in tables.items()}
