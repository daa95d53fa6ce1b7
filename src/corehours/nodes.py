"""Node lists such as `cn[01-04,09]`, in ClusterShell's notation."""

import math
import re
from itertools import batched

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from ClusterShell.RangeSet import RangeSetException

from corehours.errors import UsageError

MAX_NODES = 1_000_000

_TERMS_PER_BATCH = 1000


def expand(node_list: str) -> list[str]:
    """Return the distinct node names in `node_list`, sorted: `cn[1-2]` gives `['cn1', 'cn2']`."""
    return list(_parse_node_list(node_list))


def fold(node_list: str) -> str:
    """Return `node_list` in range notation: `cn1,cn2` gives `cn[1-2]`."""
    return str(_parse_node_list(node_list))


def count(node_list: str) -> int:
    """Return the number of distinct nodes in `node_list`."""
    return len(_parse_node_list(node_list))


def _parse_node_list(node_list: str) -> NodeSet:
    text = ",".join(term for word in node_list.split() if (term := word.strip(",")))
    excerpt = text if len(text) < 200 else f"{text[:200]}..."
    try:
        if _count_names(text) > MAX_NODES:
            raise UsageError(f"node list {excerpt!r} is too large: the limit is {MAX_NODES:,} nodes")
        # Without a resolver, `@name` cannot run the commands of a site's group configuration.
        return NodeSet.fromlist(_split_into_batches(text), resolver=RESOLVER_NOGROUP)
    except (NodeSetException, RangeSetException, ValueError) as error:
        raise UsageError(f"bad node list {excerpt!r}: {error}; write it like cn[01-04,09]") from error


def _split_into_batches(text: str) -> list[str]:
    """Split a node list at commas, because ClusterShell's parsing time is quadratic in the length of its input.

    A set operator applies to everything before it, so the first batch extends to the last operator.
    """
    terms = re.findall(r"(?:\[[^\]]*\]|[^,])+", text)
    head_length = max((index + 1 for index, term in enumerate(terms) if re.search("[!&^]", term)), default=0)
    batches = (terms[:head_length], *batched(terms[head_length:], _TERMS_PER_BATCH, strict=False))
    return [",".join(batch) for batch in batches if batch]


def _count_names(text: str) -> int:
    """Count the names in a node list, including duplicates, without expanding it."""
    terms = re.findall(r"(?:\[[^\]]*\]|[^,!&^\[])+", text)
    return sum(math.prod(map(_count_range_values, re.findall(r"\[([^\]]*)\]", term))) for term in terms)


def _count_range_values(bracket_content: str) -> int:
    ranges = re.findall(r"(\d+)(?:-(\d+)(?:/(\d+))?)?", bracket_content)
    sizes = (abs(int(last or first) - int(first)) // max(int(step or 1), 1) + 1 for first, last, step in ranges)
    return max(sum(sizes), 1)
