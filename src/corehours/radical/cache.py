"""Cache query results for a whole session by uid, because notebooks query one entity at a time."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import polars as pl

from corehours.model.event_points import Point
from corehours.radical.arguments import parse_windows
from corehours.radical.constants import TIME
from corehours.trace import Trace

Rows = list[list[Any]]


class SessionCache:
    """All times that it returns, except those in `entities`, count from `time_zero`, which `Session.tzero` sets."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.time_zero = 0.0
        self._results: dict[object, dict[str, Rows]] = {}

    @cached_property
    def entities(self) -> dict[str, dict[str, Any]]:
        table = self.trace.table("entities", all_columns=True)
        rows = table.select("uid", "type", "name", "parent", "start", "end", "record").rows(named=True)
        return {row["uid"]: row for row in rows}

    def parse_record(self, uid: str) -> dict[str, Any]:
        """Return the JSON record that the runtime wrote for an entity, or an empty dict."""
        return dict(json.loads(self.entities[uid]["record"] or "{}"))

    def get_events(self, point: Point = ()) -> dict[str, Rows]:
        """Return the events at `point`, or all, with their fields in the order TIME, EVENT, ..., ENTITY."""
        key = (point, self.time_zero)
        if key not in self._results:
            events = self.trace.events(point).drop_nulls("time")
            rows = events.select(
                pl.col("time") - self.time_zero,
                pl.col("name").replace("advance", "state"),
                pl.col("component", "thread", "uid", "state", "message", "type"),
            )
            self._results[key] = _group_by_uid(events["uid"], rows.fill_null(""))
        return self._results[key]

    def get_ranges(self, start: Point, end: Point) -> dict[str, Rows]:
        key = (start, end, self.time_zero)
        if key not in self._results:
            ranges = self.trace.ranges(start, end)
            self._results[key] = _group_by_uid(ranges["uid"], ranges.select(pl.col("start", "end") - self.time_zero))
        return self._results[key]

    def find_timestamps(self, uids: Iterable[str], point: Point, time: Any, *, first: bool = False) -> list[float]:
        """Return the sorted times of the events at `point` within the windows `time`. `first` takes one per entity."""
        events_by_uid, windows = self.get_events(point), parse_windows(time)
        limit = 1 if first else None
        timestamps = (event[TIME] for uid in uids for event in events_by_uid.get(uid, [])[:limit])
        return sorted(timestamp for timestamp in timestamps if any(start <= timestamp <= end for start, end in windows))


def _group_by_uid(uids: pl.Series, rows: pl.DataFrame) -> dict[str, Rows]:
    rows_by_uid = defaultdict(list)
    for uid, row in zip(uids, rows.iter_rows(), strict=True):
        rows_by_uid[uid].append(list(row))
    return dict(rows_by_uid)
