"""The `Entity` of radical.analytics."""

from functools import cached_property
from typing import Any

from corehours.radical.arguments import parse_point, parse_point_pair
from corehours.radical.cache import Rows, SessionCache
from corehours.radical.constants import EVENT, STATE
from corehours.radical.ranges import clip_ranges, sum_ranges


class Entity:
    """One pilot, task or component of a session."""

    def __init__(self, uid: str, cache: SessionCache) -> None:
        self._cache = cache
        self._row = cache.entities[uid]
        self.uid: str = uid
        self.name: str = self._row["name"]
        self.etype: str = self._row["type"]

    def __repr__(self) -> str:
        return f"<Entity {self.uid}>"

    @property
    def events(self) -> Rows:
        return self._cache.get_events().get(self.uid, [])

    @property
    def states(self) -> dict[str, list[Any]]:
        """For each state that the entity reached, the first event that entered it."""
        first_events: dict[str, list[Any]] = {}
        for event in self.events:
            if event[EVENT] == "state":
                first_events.setdefault(event[STATE], event)
        return first_events

    def list_states(self) -> list[str]:
        return list(self.states)

    @cached_property
    def cfg(self) -> dict[str, Any]:
        return self._cache.parse_record(self.uid)

    @property
    def description(self) -> dict[str, Any]:
        return self.cfg.get("description") or {}

    @property
    def resources(self) -> dict[str, Any]:
        return self.cfg.get("resources") or {}

    @property
    def t_range(self) -> list[float | None]:
        return [
            None if time is None else time - self._cache.time_zero for time in (self._row["start"], self._row["end"])
        ]

    @property
    def t_start(self) -> float | None:
        return self.t_range[0]

    @property
    def t_stop(self) -> float | None:
        return self.t_range[1]

    @property
    def ttc(self) -> float | None:
        """The time to completion, in seconds from the first event to the last."""
        return None if self._row["start"] is None else self._row["end"] - self._row["start"]

    def as_dict(self) -> dict[str, Any]:
        names = ("uid", "etype", "states", "events", "cfg", "resources", "description")
        return {name: getattr(self, name) for name in names}

    def timestamps(self, state: Any = None, event: Any = None, time: Any = None) -> list[float]:
        return self._cache.find_timestamps([self.uid], parse_point(state, event), time)

    def ranges(
        self, state: Any = None, event: Any = None, time: Any = None, expand: bool = False, collapse: bool = True
    ) -> Rows:
        """Return the ranges between two points. With `expand`, return one from the first start to the last end."""
        start, end = parse_point_pair(state, event)
        ranges = self._cache.get_ranges(start, end).get(self.uid, [])
        if expand and ranges:
            first_start, _ = ranges[0]
            ranges = [[first_start, self._cache.find_timestamps([self.uid], end, None)[-1]]]
        return clip_ranges(ranges, time, collapse=collapse)

    def duration(self, state: Any = None, event: Any = None, time: Any = None, ranges: Rows | None = None) -> float:
        return sum_ranges(clip_ranges(ranges, time, collapse=True) if ranges else self.ranges(state, event, time))
