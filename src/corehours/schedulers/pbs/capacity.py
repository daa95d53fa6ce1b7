"""The current nodes of PBS Pro, OpenPBS and Torque."""

import re
from collections.abc import Iterator

import polars as pl

from corehours.schedulers.node_snapshots import NodeSnapshot, fetch_snapshot, parse_count
from corehours.schedulers.pbs.listings import query_nodes
from corehours.schedulers.query import Query

_DOWN_STATE = re.compile("(?i)down|offline|unknown|stale|maintenance|unresolvable")


def fetch_capacity(query: Query) -> pl.DataFrame:
    return fetch_snapshot(query, _iter_nodes)


def _iter_nodes() -> Iterator[NodeSnapshot]:
    for name, attributes in query_nodes("-a").items():
        yield NodeSnapshot(
            node=name,
            cpu=parse_count(attributes.get("resources_available.ncpus") or attributes.get("np")),
            gpu=parse_count(attributes.get("resources_available.ngpus") or attributes.get("gpus") or "0"),
            memory=attributes.get("resources_available.mem"),
            threads_per_core=None,
            # Which queues may use a node that is dedicated to none depends on the site's own resources.
            queues=[attributes["queue"]] if "queue" in attributes else None,
            is_down=bool(_DOWN_STATE.search(attributes.get("state", ""))),
        )
