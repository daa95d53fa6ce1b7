"""What a job that starts now can have until its time limit, without taking resources that are claimed.

The minimum of a node's resources from now on falls in steps, at claims. Each node has a linked list of its steps,
latest first, and each class has the sum of its nodes' cores after each claim, which rejects most requests at once.
"""

from corehours.simulation.inputs import Floats, Integers
from corehours.simulation.loop import holds
from corehours.simulation.loop.holds import CLAIMS, RELEASES
from corehours.simulation.loop.state import (
    AT_CURSOR,
    CLASS_COUNT,
    CORES,
    HAS_STEPS,
    NONE,
    RESOURCE_COUNT,
    WORD_SHIFT,
    State,
)


def update_steps(state: State, pool: int) -> None:
    if state.projection_status != HAS_STEPS:
        _build_steps(state, pool)


def _build_steps(state: State, pool: int) -> None:
    state.pool_step_count = 0
    step_count = 0
    for core_class in range(CLASS_COUNT):
        state.pool_step_cores[core_class] = state.class_cores[pool * CLASS_COUNT + core_class]
    last_release, release = holds.get_timeline_bounds(state, pool, RELEASES)
    last_claim, claim = holds.get_timeline_bounds(state, pool, CLAIMS)
    if state.projection_status == AT_CURSOR:
        release = state.release_cursor  # A reservation has just projected the releases until its start.
    else:
        holds.clear_projection(state)
    state.projection_status = HAS_STEPS
    while claim >= last_claim and state.pool_step_cores[state.pool_step_count * CLASS_COUNT] > 0:
        time = state.timeline_time[claim]
        if time >= state.now + state.longest_time_limit:
            break
        is_release = release >= last_release and state.timeline_time[release] <= time
        if not is_release:
            _add_pool_step(state, time)
        entry = state.timeline_hold[release if is_release else claim]
        while entry != NONE:
            state.work_count += 1
            node = state.entry_node[entry]
            if holds.contains_node(state.class_nodes, node, 0):
                if not holds.contains_node(state.projected_nodes, node, 0):
                    holds.project_node(state, node)
                holds.apply_entry(state, state.projected, entry, 1.0 if is_release else -1.0)
                if not is_release and _add_node_step(state, step_count, node, time):
                    step_count += 1
            entry = state.entry_next[entry]
        if is_release:
            release -= 1
        else:
            claim -= 1


def _add_pool_step(state: State, time: float) -> None:
    state.pool_step_time[state.pool_step_count] = time
    state.pool_step_count += 1
    for index in range(state.pool_step_count * CLASS_COUNT, (state.pool_step_count + 1) * CLASS_COUNT):
        state.pool_step_cores[index] = state.pool_step_cores[index - CLASS_COUNT]


def _add_node_step(state: State, step: int, node: int, time: float) -> bool:
    """Link `step` to `node` and return True, if one of its projected resources is at a new minimum."""
    previous_step = state.node_step[node]
    resources, row = _get_step_row(state, node, previous_step)
    is_lower = False
    for resource in range(RESOURCE_COUNT):
        previous_amount = resources[row * RESOURCE_COUNT + resource]
        amount = min(previous_amount, max(state.projected[node * RESOURCE_COUNT + resource], 0.0))
        state.step_resources[step * RESOURCE_COUNT + resource] = amount
        is_lower |= amount < previous_amount
    if is_lower:
        state.step_time[step] = time
        state.step_previous[step] = previous_step
        state.node_step[node] = step
        previous_cores = resources[row * RESOURCE_COUNT + CORES]
        cores = state.step_resources[step * RESOURCE_COUNT + CORES]
        for core_class in range(CLASS_COUNT):
            change = holds.count_class_cores(state, core_class, cores)
            change -= holds.count_class_cores(state, core_class, previous_cores)
            state.pool_step_cores[state.pool_step_count * CLASS_COUNT + core_class] += change
    return is_lower


def _get_step_row(state: State, node: int, step: int) -> tuple[Floats, int]:
    return (state.free, node) if step == NONE else (state.step_resources, step)


def _count_node_slots(state: State, node: int, end: float, cores: float, memory: float, gpus: float) -> float:
    """Return how many chunks fit on `node` from now until `end`."""
    step = state.node_step[node] if holds.contains_node(state.projected_nodes, node, 0) else NONE
    while step != NONE and state.step_time[step] >= end:
        step = state.step_previous[step]
    resources, row = _get_step_row(state, node, step)
    return holds.count_slots(resources, row, cores, memory, gpus)


def has_cores(state: State, pool: int, core_class: int, cores: float, end: float) -> bool:
    """Return whether `pool` has `cores` from now until `end`, on the nodes of `core_class`."""
    if cores > state.class_cores[pool * CLASS_COUNT + core_class]:
        return False
    update_steps(state, pool)
    low, high = 0, state.pool_step_count
    while low < high:
        middle = (low + high) >> 1
        if state.pool_step_time[middle] < end:
            low = middle + 1
        else:
            high = middle
    return bool(cores <= state.pool_step_cores[low * CLASS_COUNT + core_class])


def has_slots(
    state: State, node_sets: Integers, row: int, end: float, chunk_count: float, chunk: tuple[float, float, float]
) -> bool:
    """Return whether the nodes in one `row` of `node_sets` have room for `chunk_count` chunks until `end`."""
    core_class = holds.get_core_class(state, chunk[0])
    for word_index in range(state.word_count):
        word = holds.get_candidate_nodes(state, node_sets, row, core_class, word_index)
        while word:
            state.work_count += 1
            node = (word_index << WORD_SHIFT) + holds.find_lowest_bit(word)
            chunk_count -= _count_node_slots(state, node, end, chunk[0], chunk[1], chunk[2])
            if chunk_count <= 0:
                return True
            word &= word - 1
    return False


def allocate_job(state: State, job: int) -> int:
    """Return a hold for `job`, which must fit now, on the first nodes of its queue that have room."""
    hold = NONE
    end = state.now + state.time_limit[job]
    missing_count = state.chunk_count[job]
    cores, memory, gpus = state.chunk_cores[job], state.chunk_memory[job], state.chunk_gpus[job]
    core_class = holds.get_core_class(state, cores)
    for word_index in range(state.word_count):
        word = holds.get_candidate_nodes(state, state.queue_nodes, state.job_queue[job], core_class, word_index)
        while word:
            node = (word_index << WORD_SHIFT) + holds.find_lowest_bit(word)
            chunk_count = min(_count_node_slots(state, node, end, cores, memory, gpus), missing_count)
            if chunk_count > 0:
                hold = holds.add_entry(state, hold, node, job, chunk_count)
                missing_count -= chunk_count
                if missing_count == 0:
                    return hold
            word &= word - 1
    return hold
