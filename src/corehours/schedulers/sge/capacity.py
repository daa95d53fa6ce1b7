"""The current hosts of Grid Engine."""

from collections.abc import Iterator

import polars as pl

from corehours.schedulers.node_snapshots import NodeSnapshot, fetch_snapshot, parse_count
from corehours.schedulers.query import Query
from corehours.schedulers.sge.backend import DOWN_STATE, parse_attributes, read_elements


def fetch_capacity(query: Query) -> pl.DataFrame:
    return fetch_snapshot(query, _iter_nodes)


def _iter_nodes() -> Iterator[NodeSnapshot]:
    for host in read_elements(["qhost", "-q", "-xml"], "host"):
        queues = {queue.get("name", ""): parse_attributes(queue) for queue in host.iter("queue")}
        if not queues:
            continue
        hardware = parse_attributes(host.iter("hostvalue"))
        slot_counts = [parse_count(queue.get("slots")) or 0 for queue in queues.values()]
        cpu_count = parse_count(hardware.get("num_proc")) or 0
        threads, cores = parse_count(hardware.get("m_thread")), parse_count(hardware.get("m_core"))
        # A host's queues usually offer the same CPUs, so their slots add up only as far as there are CPUs.
        slot_count = max(min(sum(slot_counts), cpu_count), *slot_counts)
        yield NodeSnapshot(
            node=host.get("name", ""),
            cpu=slot_count,
            gpu=None,
            memory=hardware.get("mem_total"),
            # A site that offers only as many slots as there are cores does not count threads.
            threads_per_core=max(min(threads, slot_count) // cores, 1) if threads and cores else None,
            queues=list(queues),
            is_down=all(DOWN_STATE.search(queue.get("state_string", "")) for queue in queues.values()),
        )
