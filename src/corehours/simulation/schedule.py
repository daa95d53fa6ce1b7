"""Run the event loop: lay out jobs, machine and policy as its state, and collect the schedule."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from corehours.simulation import native
from corehours.simulation.chunks import Chunks, build_node_resources, divide_jobs
from corehours.simulation.inputs import Flags, Floats, Integers, Jobs, Machine, Policy
from corehours.simulation.loop.state import (
    CLASS_COUNT,
    EMPTY_VERTEX,
    JOB,
    KEY_BITS,
    NONE,
    REQUEST_WIDTH,
    RESOURCE_COUNT,
    WORD_SHIFT,
    State,
)

MIN_TIME_LIMIT = 0.001  # A job of no duration also needs free cores.
# A planned outage is known this many seconds ahead, or for as long as the longest job runs, so that no job overlaps it.
# Otherwise a job with a time limit of a year would wait for an outage that is months away.
OUTAGE_NOTICE = 14 * 86400.0

type _Fields = dict[str, Any]  # some fields of State


class Schedule(NamedTuple):
    """One element for each job, in the order of `Jobs`."""

    start: Floats  # NaN if the job cannot fit


def run_schedule(
    jobs: Jobs, machine: Machine, policy: Policy, run_loop: Callable[[State], None] = native.run_loop
) -> Schedule:
    """Simulate `jobs` on `machine` under `policy`. Several threads may do so in parallel.

    A `run_loop` that calls `loop.events.process_events` interprets the loop, for a debugger or to check its indexes.
    """
    queue = np.zeros(len(jobs), np.int64) if jobs.queue is None else jobs.queue
    usable_machine = machine if machine.usable_share == 1 else machine.scale(machine.usable_share)
    chunks = divide_jobs(jobs, queue, machine, usable_machine)
    order = np.flatnonzero((chunks.chunk_count > 0) & np.isfinite(jobs.arrival) & np.isfinite(jobs.duration))
    order = order[np.argsort(jobs.arrival[order], kind="stable")]
    schedule = Schedule(np.full(len(jobs), np.nan))
    if len(order):
        chunks = Chunks(*(column[order] for column in chunks))
        state = _build_state(jobs, order, chunks, queue[order].astype(np.int64, copy=False), usable_machine, policy)
        run_loop(state)
        schedule.start[order] = state.start
    return schedule


def _build_state(
    jobs: Jobs, order: Integers, chunks: Chunks, queue: Integers, machine: Machine, policy: Policy
) -> State:
    job_count, node_count = len(order), len(machine.cores)
    arrival = jobs.arrival[order].astype(np.float64, copy=False)
    duration = np.maximum(jobs.duration[order], 0.0, dtype=np.float64)
    time_limit = np.fmax(jobs.time_limit[order], np.maximum(duration, MIN_TIME_LIMIT))
    time_limit = np.where(np.isinf(time_limit), np.maximum(duration, MIN_TIME_LIMIT), time_limit)
    depth = min(max(policy.reservation_depth, 1), job_count) if policy.backfill == "conservative" else 1

    queue_pool, pool_nodes = _connect_queues(machine.queue_nodes, np.flatnonzero(np.bincount(queue)))
    pool_count = len(pool_nodes)
    resources = build_node_resources(machine)
    thresholds = _choose_class_thresholds(chunks)
    is_in_class = machine.cores >= thresholds[:, None]
    # Each running job and each of its entries holds at least one core. The system maps pages only when they are used.
    total_cores = int(machine.cores.sum())
    max_running = min(job_count, total_cores)
    max_entries = min(total_cores + depth * node_count, int(np.minimum(chunks.chunk_count, node_count).sum()))
    outages = _build_outage_fields(machine, pool_nodes, arrival[0], max(OUTAGE_NOTICE, duration.max()), max_entries)
    max_entries += outages["entry_count"]
    timeline_capacity = max_running + depth + len(outages["outage_start"])
    groups = _build_group_fields(policy, order)
    core_priority = policy.priority.size_weight / total_cores
    offsets = 0.0 if policy.priority.offsets is None else policy.priority.offsets[order]
    requests = np.zeros((2 * job_count, REQUEST_WIDTH))
    requests[EMPTY_VERTEX] = math.inf
    requests[EMPTY_VERTEX, JOB] = job_count - 1

    return State(
        job_count=job_count,
        arrival=arrival,
        duration=duration,
        time_limit=time_limit,
        longest_time_limit=float(time_limit.max()),
        chunk_count=chunks.chunk_count,
        chunk_cores=chunks.cores,
        chunk_memory=chunks.memory,
        chunk_gpus=chunks.gpus,
        job_queue=queue,
        start=np.full(job_count, np.nan),
        pool_count=pool_count,
        word_count=len(_pack_nodes(pool_nodes[0])),
        queue_pool=queue_pool,
        queue_nodes=_pack_nodes(machine.queue_nodes),
        pool_nodes=_pack_nodes(pool_nodes),
        is_core_count_exact=int(machine.is_pool),
        class_threshold=thresholds,
        class_nodes=_pack_nodes(is_in_class),
        class_cores=(pool_nodes @ (is_in_class * resources[:, 0]).T).ravel(),
        projected_nodes=_pack_nodes(np.zeros(node_count, np.bool_)),
        free=resources.ravel(),
        requests=requests.ravel(),
        pool_root=np.full(pool_count, NONE),
        timeline_capacity=timeline_capacity,
        has_backfill=int(policy.backfill != "fcfs"),
        reservation_depth=depth,
        base_priority=chunks.chunk_count * chunks.cores * core_priority + offsets,
        max_core_priority=max(core_priority, 0.0),
        max_offset=float(np.max(offsets)),
        age_weight=max(policy.priority.age_weight, 0.0),
        max_age=policy.priority.max_age,
        share_update_time=float(arrival[0]),
        **outages,
        **groups,
        **_build_keys(queue, groups, chunks),
        **_allocate_arrays(
            np.int64,
            heap_job=max_running,
            job_hold=job_count,
            timeline_length=2 * pool_count,
            timeline_hold=2 * pool_count * timeline_capacity,
            node_step=node_count,
            step_previous=max_entries + 1,
            node_gain=node_count,
            gain_previous=max_entries,
            gain_node=max_entries,
            reserved_job=depth,
            vertex_key=2 * job_count,
            vertex_bit=2 * job_count,
            vertex_children=4 * job_count,
            stack=KEY_BITS + 2,
        ),
        **_allocate_arrays(
            np.float64,
            heap_time=max_running,
            timeline_time=2 * pool_count * timeline_capacity,
            projected=node_count * RESOURCE_COUNT,
            step_time=max_entries + 1,
            step_resources=(max_entries + 1) * RESOURCE_COUNT,
            pool_step_time=timeline_capacity,
            pool_step_cores=(timeline_capacity + 1) * CLASS_COUNT,
            node_slots=node_count,
            gain_time=max_entries,
            gain_slots=max_entries,
            window_slots=node_count,
            reserved_start=depth,
            stack_priority=KEY_BITS + 2,
        ),
    )


def _allocate_arrays(element_type: type, **lengths: int) -> _Fields:
    return {name: np.zeros(length, element_type) for name, length in lengths.items()}


def _choose_class_thresholds(chunks: Chunks) -> Floats:
    """Return 1, and the sizes of the chunks that have the most cores in a sample of the jobs."""
    sample = slice(None, None, len(chunks.cores) // 10_000 + 1)
    sizes, size_indexes = np.unique(chunks.cores[sample], return_inverse=True)
    core_totals = np.bincount(size_indexes, chunks.chunk_count[sample]) * (sizes - 1)
    return np.sort([1.0, *np.resize(sizes[np.argsort(-core_totals)], CLASS_COUNT - 1)])


def _pack_nodes(is_member: Flags) -> Integers:
    """Return the words of a bit set for each row of `is_member`."""
    rows = np.atleast_2d(is_member)
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % (1 << WORD_SHIFT))))
    return padded.reshape(-1, 1 << WORD_SHIFT) @ (1 << np.arange(1 << WORD_SHIFT))


def _connect_queues(queue_nodes: Flags, used_queues: Integers) -> tuple[Integers, Flags]:
    """Return the pool of each of `used_queues`, and for each pool whether it has each node."""
    used_nodes, labels = queue_nodes[used_queues], np.arange(len(used_queues))
    for is_member in used_nodes:
        connected_labels = labels[used_nodes[:, is_member].any(axis=1)]
        labels[np.isin(labels, connected_labels)] = connected_labels.min()
    pools = np.cumsum(labels == np.arange(len(labels)))[labels] - 1
    queue_pool = np.zeros(len(queue_nodes), np.int64)
    queue_pool[used_queues] = pools
    return queue_pool, np.array([used_nodes[pools == pool].any(axis=0) for pool in range(pools.max() + 1)])


def _build_outage_fields(
    machine: Machine, pool_nodes: Flags, first_arrival: float, notice: float, spare_entry_count: int
) -> _Fields:
    """Return a hold for each outage in each pool, and the changes that announce, start and end it."""
    node_pool = np.where(pool_nodes.any(axis=0), pool_nodes.argmax(axis=0), NONE)
    rows, entry_nodes, entry_cores = [], [np.zeros(0, np.int64)], [np.zeros(0)]
    entry_count = 0
    for outage in machine.outages:
        start = max(outage.start, first_arrival)
        nodes = np.arange(len(node_pool)) if outage.nodes is None else outage.nodes
        for pool in set(node_pool[nodes].tolist()) - {NONE} if start < outage.end else ():
            pool_part = nodes[node_pool[nodes] == pool]
            entry_nodes.append(pool_part)
            entry_cores.append(np.rint(machine.cores[pool_part] * outage.share))
            entry_count += len(pool_part)
            announcement = max(start - notice, first_arrival) if outage.is_planned else start
            rows.append((announcement, start, outage.end, pool, entry_count - 1))
    table = np.array(rows, np.float64).reshape(-1, 5).T.copy()
    outage_hold = table[4].astype(np.int64)
    entries = _allocate_arrays(
        np.int64, entry_node=entry_count + spare_entry_count, entry_next=entry_count + spare_entry_count
    )
    entries |= _allocate_arrays(np.float64, entry_resources=(entry_count + spare_entry_count) * RESOURCE_COUNT)
    entries["entry_node"][:entry_count] = np.concatenate(entry_nodes)
    entries["entry_resources"][: entry_count * RESOURCE_COUNT : RESOURCE_COUNT] = np.concatenate(entry_cores)
    entries["entry_next"][:entry_count] = np.arange(entry_count) - 1
    entries["entry_next"][outage_hold[:-1] + 1] = NONE
    # The first three rows of `table` are the times of the three kinds of changes.
    changes = np.argsort(table[:3].ravel(), kind="stable")
    change_kind, change_outage = np.divmod(changes, max(len(rows), 1))
    return entries | {
        "entry_count": entry_count,
        "outage_start": table[1],
        "outage_end": table[2],
        "outage_pool": table[3].astype(np.int64),
        "outage_hold": outage_hold,
        "change_count": len(changes),
        "change_time": table[:3].ravel()[changes],
        "change_kind": change_kind,
        "change_outage": change_outage,
    }


def _build_group_fields(policy: Policy, order: Integers) -> _Fields:
    """Return the groups of all limits, numbered consecutively, and the groups of fair-share."""
    limit_groups = np.zeros((len(order), len(policy.limits)), np.int64)
    max_cores, max_jobs = np.zeros(0), np.zeros(0)
    for index, limit in enumerate(policy.limits):
        limit_groups[:, index] = _validate_groups(limit.groups)[order] + len(max_cores)
        groups = np.arange(limit.groups.max() + 1)
        max_cores, max_jobs = (
            np.concatenate([previous, np.take(maxima, groups if np.ndim(maxima) else groups * 0)])
            for previous, maxima in ((max_cores, limit.max_cores), (max_jobs, limit.max_jobs))
        )
    priority = policy.priority
    share_group, shares = np.zeros(0, np.int64), np.zeros(0)
    if priority.fair_share_weight > 0 and priority.share_groups is not None:
        share_group = _validate_groups(priority.share_groups)[order].astype(np.int64)
        groups = np.arange(priority.share_groups.max() + 1)
        shares = np.ones(len(groups)) if priority.shares is None else np.maximum(priority.shares[groups], 1e-9)
    share_count = len(shares)
    return {
        "limit_count": len(policy.limits),
        "limit_groups": limit_groups.ravel(),
        "group_max_cores": max_cores,
        "group_max_jobs": max_jobs,
        "group_hidden_job": np.full(len(max_jobs), NONE),
        "fair_share_weight": priority.fair_share_weight,
        "half_life": priority.half_life or math.inf,
        "share_count": share_count,
        "share_group": share_group,
        "target_share": shares / shares.sum(),
        "share_factor": np.ones(share_count),
        **_allocate_arrays(np.float64, group_cores=len(max_cores), group_jobs=len(max_cores)),
        **_allocate_arrays(
            np.float64, share_running_cores=share_count, share_new_usage=share_count, share_usage=share_count
        ),
    }


def _validate_groups(groups: Integers) -> Integers:
    if groups.min() < 0:  # The compiled loop does not check indexes.
        raise ValueError(f"groups must be counted from 0, but one is {groups.min()}")
    return groups


def _build_keys(queue: Integers, groups: _Fields, chunks: Chunks) -> _Fields:
    """Return the key of each job in the trie. From the highest bits: its queue, its owner, its size and its index."""
    owner_codes = [*groups["limit_groups"].reshape(len(queue), -1).T]
    if groups["share_count"]:
        owner_codes.insert(0, groups["share_group"])
    owner = np.zeros(len(queue), np.int64)
    for codes in owner_codes:
        owner = (owner << _count_bits(codes)) | codes
        if _count_bits(owner) > 16:
            owner = np.unique(owner, return_inverse=True)[1]
    owner += 1
    size = (chunks.chunk_count * chunks.cores).astype(np.int64)
    if chunks.gpus.any() or chunks.memory.any():
        memory_class = (4 * np.log2(1 + chunks.memory)).astype(np.int64)
        size |= np.minimum(chunks.gpus, 3).astype(np.int64) << _count_bits(size)
        size = (size << _count_bits(memory_class)) | memory_class
    index_bits, owner_bits = len(queue).bit_length(), _count_bits(owner)
    # Dropping the lowest bits of the size only makes the search prune less.
    size_bits = min(_count_bits(size), KEY_BITS - 1 - _count_bits(queue) - owner_bits - index_bits)
    size >>= _count_bits(size) - size_bits
    owner_bit = 1 << (size_bits + index_bits)
    queue_bit = owner_bit << owner_bits
    owner *= owner_bit
    keys = size << index_bits | np.arange(len(queue)) | queue * queue_bit
    if groups["share_count"]:
        keys |= owner
    return {"job_key": keys, "job_owner": owner, "owner_bit": owner_bit, "queue_bit": queue_bit}


def _count_bits(values: Integers) -> int:
    return int(values.max()).bit_length()
