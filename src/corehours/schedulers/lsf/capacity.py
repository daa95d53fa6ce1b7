"""The current hosts of LSF."""

from collections.abc import Iterator

import polars as pl

from corehours.schedulers.lsf.backend import read_table
from corehours.schedulers.node_snapshots import NodeSnapshot, fetch_snapshot, parse_count
from corehours.schedulers.query import Query

_DOWN_STATUSES = ("unavail", "unreach", "closed_Adm", "closed_Lock", "closed_LIM")


def fetch_capacity(query: Query) -> pl.DataFrame:
    return fetch_snapshot(query, _iter_nodes)


def _iter_nodes() -> Iterator[NodeSnapshot]:
    # Columns: HOST_NAME type model cpuf ncpus maxmem.
    hardware = {row[0]: (row[4], row[5]) for row in read_table(["lshosts", "-w"], min_columns=6)}
    # Columns: HOST_NAME STATUS JL/U MAX. A host whose MAX is `-` has no limit on its slots.
    for name, status, _, slots, *_ in read_table(["bhosts", "-w", "-X"], min_columns=4):
        cpu_count, memory = hardware.get(name, (None, None))
        yield NodeSnapshot(
            node=name,
            cpu=parse_count(cpu_count if slots == "-" else slots),
            gpu=None,
            memory=memory,
            threads_per_core=None,
            queues=None,
            is_down=status in _DOWN_STATUSES,
        )
