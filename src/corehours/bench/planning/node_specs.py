"""Node specs, the arguments of `-w`: on how many nodes, or on which nodes, a benchmark runs."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from corehours import nodes
from corehours.bench.planning.options import NodeSpec
from corehours.errors import UsageError, format_count

_COUNTS_AND_NODE_LIST = re.compile(r"(?s)((?:[0-9]+(?:,|$))*)(.*)")
# A range such as `2-4` is a mistyped count, not a host name.
_NODE_NAME = re.compile(r"(?![0-9.-]+$)\w[\w.-]*")


class Placement(NamedTuple):
    """The nodes of one job. Without a `node_list`, the scheduler chooses them."""

    node_count: int
    node_list: str | None = None

    def __str__(self) -> str:
        return self.node_list or str(self.node_count)


def build_placement(node_names: Sequence[str]) -> Placement:
    """Return the placement on exactly `node_names`."""
    return Placement(len(node_names), nodes.fold(",".join(node_names)))


def parse_node_spec(node_spec: NodeSpec, list_idle_nodes: Callable[[], list[str]]) -> list[Placement]:
    """Return the distinct placements in `node_spec`. `list_idle_nodes` is called at most once, and only for `allN`."""
    list_idle_nodes = cache(list_idle_nodes)
    arguments = [node_spec] if isinstance(node_spec, str) else node_spec
    placements: list[Placement] = []
    for term in (*str(argument).split() for argument in arguments):
        if match := re.fullmatch("all([0-9]*)", term):
            [size] = _parse_counts(match[1] or "1", term)
            idle_nodes = list_idle_nodes()
            if len(idle_nodes) < size:
                raise UsageError(f"{term} requires {format_count(size, 'idle node')}, but there are {len(idle_nodes)}")
            placements += map(build_placement, split_into_slices(idle_nodes, size))
        else:
            placements += _parse_term(term)
    return list(dict.fromkeys(placements))


def _parse_term(term: str) -> list[Placement]:
    """Parse node counts, a node list, or both: `2,4,cn[1-6]` is the first 2 and the first 4 nodes of the list."""
    match = _COUNTS_AND_NODE_LIST.fullmatch(term)
    assert match
    counts = _parse_counts(match[1], term)
    node_names = nodes.expand(match[2])
    if not (counts or node_names) or not all(map(_NODE_NAME.fullmatch, node_names)):
        raise UsageError(f"cannot parse `nodes={term}`; valid forms are 4, 2,4, cn[10,13-17], all4 and 2,4,cn[200-205]")
    if not node_names:
        return [Placement(count) for count in counts]
    if max(counts, default=0) > len(node_names):
        raise UsageError(f"`nodes={term}` requests {max(counts)} nodes out of a list of {len(node_names)}")
    return [build_placement(node_names[:count]) for count in counts or [len(node_names)]]


def _parse_counts(text: str, term: str) -> list[int]:
    # The slice keeps a huge count within the digit limit of `int`; it is out of range either way.
    counts = [int(digits[:20]) for digits in text.split(",") if digits]
    if not all(0 < count <= nodes.MAX_NODES for count in counts):
        raise UsageError(f"`nodes={term}`: a node count must be from 1 to {nodes.MAX_NODES:,}")
    return counts


def split_into_slices(node_names: Sequence[str], size: int) -> list[tuple[str, ...]]:
    """Split `node_names` into slices of `size` that cover every node.

    An incomplete last slice is padded with the preceding nodes, which are likely on the same switch.
    """
    last_start = len(node_names) - size
    return [tuple(node_names[min(start, last_start) : start + size]) for start in range(0, len(node_names), size)]
