"""The `Session` and `Experiment` of radical.analytics."""

import builtins  # In `Session`, the name `list` is a method.
import re
from collections import Counter
from copy import copy
from typing import Any, Self

import polars as pl

from corehours.api import load
from corehours.errors import InputError, UsageError, require_known
from corehours.model.sessions import definitions
from corehours.radical.arguments import parse_point, parse_point_pair, parse_windows, to_list
from corehours.radical.cache import Rows, SessionCache
from corehours.radical.constants import EVENT, FINAL
from corehours.radical.entity import Entity
from corehours.radical.ranges import clip_ranges, sum_ranges
from corehours.radical.utilization import Utilization, compute_session_utilization
from corehours.readers.io.files import Source
from corehours.trace import Trace

_PROPERTIES = ("uid", "etype", "event", "state")
_DESCRIBE_MODES = ("statistics", "state_model", "state_values", "relations")


class Session:
    """One pilot session. Times are seconds from its first event. The file format does not depend on `stype`."""

    def __init__(self, src: Source, stype: str = "radical.pilot", sid: str | None = None) -> None:
        trace = load(src, format="radical", all_columns=True, site="none")
        session_uids = trace.table("entities").filter(type="session")["uid"]
        if len(session_uids) != 1:
            raise InputError(f"{src}: expected 1 session, found {len(session_uids)}")
        self._cache = SessionCache(trace)
        self._entities = [Entity(uid, self._cache) for uid in self._cache.entities]
        self.uid: str = sid or session_uids[0]
        self.stype = stype

    @classmethod
    def create(cls, src: Source, stype: str = "radical.pilot", sid: str | None = None, cache: bool = True) -> Self:
        """Load a session. `cache` is ignored: nothing is cached on disk."""
        return cls(src, stype, sid)

    @property
    def trace(self) -> Trace:
        """The `Trace` of the entities that `filter` has kept."""
        return self._cache.trace.filter(where=pl.col("uid").is_in([entity.uid for entity in self._entities]))

    @property
    def t_start(self) -> float | None:
        return min((time for entity in self._entities if (time := entity.t_start) is not None), default=None)

    @property
    def t_stop(self) -> float | None:
        return max((time for entity in self._entities if (time := entity.t_stop) is not None), default=None)

    @property
    def t_range(self) -> builtins.list[float | None]:
        return [self.t_start, self.t_stop]

    @property
    def ttc(self) -> float | None:
        """The time to completion, in seconds from the first event to the last."""
        start, stop = self.t_range
        return None if start is None or stop is None else stop - start

    def tzero(self, t: float) -> None:
        """Count all later times from `t`, which is in seconds from the first event."""
        self._cache.time_zero = t

    def get(
        self,
        etype: Any = None,
        uid: Any = None,
        name: Any = None,
        state: Any = None,
        event: Any = None,
        time: Any = None,
    ) -> builtins.list[Entity]:
        """Return the entities that match all arguments.

        `uid` and `name` take strings or compiled patterns. With `time`, only states and events within it count.
        """
        types = to_list(etype)
        if "task" in types:
            types.append("unit")  # as older versions call a task
        entities = [
            entity
            for entity in self._entities
            if (not types or entity.etype in types)
            and _matches_any(entity.uid, uid)
            and _matches_any(entity.name, name)
        ]
        points = [point for point in (parse_point(states=state), parse_point(events=event)) if point]
        if time and not points:
            points = [()]  # The empty point matches every event.
        for point in points:
            entities = [entity for entity in entities if self._cache.find_timestamps([entity.uid], point, time)]
        return entities

    def filter(
        self,
        etype: Any = None,
        uid: Any = None,
        name: Any = None,
        state: Any = None,
        event: Any = None,
        time: Any = None,
        inplace: bool = True,
    ) -> Self:
        """Keep only the entities that `get` returns, in this session or, unless `inplace`, in a copy."""
        session = self if inplace else copy(self)
        session._entities = self.get(etype, uid, name, state, event, time)
        return session

    def list(self, pname: Any = None) -> builtins.list[Any]:
        """Return the property names, the distinct values of the property `pname`, or a list for each of several."""
        if not pname:
            return [*_PROPERTIES]
        if isinstance(pname, str):
            return [*self._count_values(pname)]
        return [[*self._count_values(name)] for name in pname]

    def _count_values(self, property_name: str) -> dict[str, int]:
        require_known("property", [property_name], _PROPERTIES)
        if property_name == "state":
            return dict(Counter(state for entity in self._entities for state in entity.states))
        if property_name == "event":
            return dict(Counter(event[EVENT] for entity in self._entities for event in entity.events))
        return dict(Counter(getattr(entity, property_name) for entity in self._entities))

    def describe(self, mode: str | None = None, etype: Any = None) -> Any:
        """Return `statistics`, `relations`, `state_model` or `state_values`; without `mode`, models and the tree."""
        require_known("mode", [mode] if mode else [], _DESCRIBE_MODES)
        if mode == "statistics":
            return {name: self._count_values(name) for name in _PROPERTIES}
        if mode == "relations":
            return self._describe_relations(etype)
        models = {entity_type: _build_state_model(entity_type) for entity_type in to_list(etype) or ("pilot", "task")}
        if mode:
            return {entity_type: {mode: model[mode]} for entity_type, model in models.items()}
        return {"entities": models, "tree": self._build_tree()}

    def _describe_relations(self, etype: Any) -> dict[str, builtins.list[str]]:
        if len(to_list(etype)) != 2:
            raise UsageError("the mode 'relations' requires etype=[PARENT, CHILD]")
        parent_type, child_type = etype
        tree, child_uids = self._build_tree(), {child.uid for child in self.get(child_type)}
        return {
            parent.uid: [uid for uid in tree[parent.uid]["children"] if uid in child_uids]
            for parent in self.get(parent_type)
        }

    def _build_tree(self) -> dict[str, dict[str, Any]]:
        """Describe all entities by uid, including those that `filter` has removed."""
        tree = {
            uid: {"uid": uid, "etype": row["type"], "cfg": self._cache.parse_record(uid), "children": []}
            for uid, row in self._cache.entities.items()
        }
        for uid, row in self._cache.entities.items():
            if row["parent"] in tree:
                tree[row["parent"]]["children"].append(uid)
        return tree

    def consistency(self, mode: Any = None) -> builtins.list[str]:
        """Return the uids of the entities that `Trace.validate` reports. `mode` is ignored."""
        return self.trace.validate()["uid"].drop_nulls().unique(maintain_order=True).to_list()

    def timestamps(
        self, state: Any = None, event: Any = None, time: Any = None, first: bool = False
    ) -> builtins.list[float]:
        uids = (entity.uid for entity in self._entities)
        return self._cache.find_timestamps(uids, parse_point(state, event), time, first=first)

    def ranges(self, state: Any = None, event: Any = None, time: Any = None, collapse: bool = True) -> Rows:
        ranges_by_uid = self._cache.get_ranges(*parse_point_pair(state, event))
        ranges = [bounds for entity in self._entities for bounds in ranges_by_uid.get(entity.uid, [])]
        return clip_ranges(ranges, time, collapse=collapse)

    def duration(self, state: Any = None, event: Any = None, time: Any = None, ranges: Rows | None = None) -> float:
        return sum_ranges(clip_ranges(ranges, time, collapse=True) if ranges else self.ranges(state, event, time))

    def concurrency(
        self, state: Any = None, event: Any = None, time: Any = None, sampling: float | None = None
    ) -> Rows:
        start, end = parse_point_pair(state, event)
        results = [trace.concurrency(start, end, every=sampling) for trace in self._filter_by_windows(time)]
        return self._convert_time_series(results, "count")

    def rate(
        self, state: Any = None, event: Any = None, time: Any = None, sampling: float | None = None, first: bool = False
    ) -> Rows:
        point = parse_point(state, event)
        results = [trace.rate(point, sampling, first=first, trim=True) for trace in self._filter_by_windows(time)]
        return self._convert_time_series(results, "rate")

    def _filter_by_windows(self, time: Any) -> builtins.list[Trace]:
        time_zero = self._cache.time_zero
        return [self.trace.filter(since=start + time_zero, until=end + time_zero) for start, end in parse_windows(time)]

    def _convert_time_series(self, results: builtins.list[pl.DataFrame], value_column: str) -> Rows:
        rows = (row for result in results for row in result.select("time", value_column).rows())
        return [[time - self._cache.time_zero, value] for time, value in rows]

    def utilization(self, metrics: Any, rtype: str = "cpu", udurations: Any = None) -> Utilization:
        """Return the provided and consumed boxes, the seconds and percentages by metric, and a text report."""
        return compute_session_utilization(
            self.trace, self.uid, metrics, resource=rtype, task_durations=udurations, time_zero=self._cache.time_zero
        )


class Experiment:
    """Several sessions, to be compared."""

    def __init__(self, sessions: list[Source | Session], stype: str = "radical.pilot") -> None:
        self.sessions = [source if isinstance(source, Session) else Session(source, stype) for source in sessions]
        self.sids = [session.uid for session in self.sessions]

    def utilization(self, metrics: Any, rtype: str = "cpu", udurations: Any = None) -> tuple[dict[str, Any], ...]:
        """Return the five items of `Session.utilization`, each as a dict by session id."""
        results = [session.utilization(metrics, rtype, udurations) for session in self.sessions]
        return tuple(dict(zip(self.sids, items, strict=True)) for items in zip(*results, strict=True))


def _matches_any(text: str, patterns: Any) -> bool:
    """Return whether `text` equals a string or matches a compiled pattern in `patterns`, or there are none."""
    return not patterns or any(
        pattern.match(text) if isinstance(pattern, re.Pattern) else pattern == text for pattern in to_list(patterns)
    )


def _build_state_model(entity_type: str) -> dict[str, Any]:
    states = definitions.load_definitions("task" if entity_type == "unit" else entity_type).states
    ranks = {state: rank for rank, state in enumerate(states)} | dict.fromkeys(FINAL, len(states))
    return {"state_model": ranks, "state_values": dict(enumerate([*states, FINAL]))}
