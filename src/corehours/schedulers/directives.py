"""A changed request, which each scheduler writes as directives. Those contain only numbers, never users' text."""

import math
from typing import NamedTuple

_MIB_PER_GIB = 1024


class RequestChange(NamedTuple):
    """The entire new request, and the names of the fields that differ from the old one. Amounts are per node."""

    nodes: int
    cores: int
    gpus: int | None
    memory: float | None  # in bytes
    walltime: float | None  # in seconds
    changes: frozenset[str]

    @property
    def is_resized(self) -> bool:
        return not self.changes.isdisjoint({"nodes", "cores"})

    @property
    def restated_memory(self) -> float | None:
        """The memory to state. A script may request it for each core, so that fewer cores would reduce it."""
        return self.memory if self.is_resized or "memory" in self.changes else None

    @property
    def restates_gpus(self) -> bool:
        return "gpus" in self.changes or (bool(self.gpus) and "nodes" in self.changes)


def format_memory(size: float, suffix: str = "") -> str:
    mebibytes = math.ceil(size / (1 << 20))
    return f"{mebibytes}M{suffix}" if mebibytes % _MIB_PER_GIB else f"{mebibytes // _MIB_PER_GIB}G{suffix}"


def format_hours(seconds: float | None) -> str:
    hours, minutes = divmod(math.ceil((seconds or 0) / 60), 60)
    return f"{hours}:{minutes:02d}"
