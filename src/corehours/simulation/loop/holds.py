"""Holds on nodes, and the sorted timelines on which they are planned.

Each pool has a timeline of releases: the time limits of running jobs, and the ends of outages and reservations. It
also has a timeline of claims: the starts of outages and reservations. The earliest event is stored last.
"""

from corehours.simulation.inputs import Floats, Integers
from corehours.simulation.loop.state import CLASS_COUNT, CORES, GPUS, MEMORY, NONE, RESOURCE_COUNT, WORD_SHIFT, State

RELEASES, CLAIMS = range(2)


def find_lowest_bit(word: int) -> int:
    """Return the index of the lowest set bit. The compiler substitutes the processor's instruction."""
    return int(word & -word).bit_length() - 1


def get_node_bit(node: int) -> int:
    return 1 << (node & ((1 << WORD_SHIFT) - 1))


def contains_node(nodes: Integers, node: int, first_word: int) -> bool:
    return bool(nodes[first_word + (node >> WORD_SHIFT)] & get_node_bit(node))


def count_slots(resources: Floats, row: int, cores: float, memory: float, gpus: float) -> float:
    """Return how many chunks of `cores`, `memory` and `gpus` fit in one `row` of `resources`."""
    offset = row * RESOURCE_COUNT
    if resources[offset + CORES] < cores:
        return 0.0
    slot_count: float = resources[offset + CORES] if cores == 1 else divide_down(resources[offset + CORES], cores)
    if slot_count * memory > resources[offset + MEMORY]:
        slot_count = divide_down(resources[offset + MEMORY], memory)
    if slot_count * gpus > resources[offset + GPUS]:
        slot_count = divide_down(resources[offset + GPUS], gpus)
    return max(slot_count, 0.0)


def divide_down(amount: float, size: float) -> float:
    """Return `amount // size`, which is several times slower for floats."""
    return float(int(amount / size)) if amount > 0 else 0.0


def get_core_class(state: State, chunk_cores: float) -> int:
    """Return the highest class that has all nodes with room for `chunk_cores`."""
    core_class = 0
    for index in range(1, CLASS_COUNT):
        core_class += int(state.class_threshold[index] <= chunk_cores)
    return core_class


def count_class_cores(state: State, core_class: int, cores: float) -> float:
    return cores if cores >= state.class_threshold[core_class] else 0.0


def get_candidate_nodes(state: State, node_sets: Integers, row: int, core_class: int, word_index: int) -> int:
    """Return one word of the nodes that are in both `core_class` and one `row` of `node_sets`."""
    word: int = (
        state.class_nodes[core_class * state.word_count + word_index] & node_sets[row * state.word_count + word_index]
    )
    return word


def add_entry(state: State, hold: int, node: int, job: int, chunk_count: float) -> int:
    """Return `hold` extended by `chunk_count` chunks of `job` on `node`."""
    entry = state.unused_entry
    if entry == NONE:
        entry = state.entry_count
        state.entry_count += 1
    else:
        state.unused_entry = state.entry_next[entry]
    state.entry_next[entry] = hold
    state.entry_node[entry] = node
    state.entry_resources[entry * RESOURCE_COUNT + CORES] = chunk_count * state.chunk_cores[job]
    state.entry_resources[entry * RESOURCE_COUNT + MEMORY] = chunk_count * state.chunk_memory[job]
    state.entry_resources[entry * RESOURCE_COUNT + GPUS] = chunk_count * state.chunk_gpus[job]
    return entry


def delete_hold(state: State, hold: int) -> None:
    last_entry = hold
    while state.entry_next[last_entry] != NONE:
        last_entry = state.entry_next[last_entry]
    state.entry_next[last_entry] = state.unused_entry
    state.unused_entry = hold


def apply_entry(state: State, resources: Floats, entry: int, sign: float) -> None:
    """Add `sign` times the resources of `entry` to the row of its node in `resources`."""
    offset = state.entry_node[entry] * RESOURCE_COUNT
    for resource in range(RESOURCE_COUNT):
        resources[offset + resource] += sign * state.entry_resources[entry * RESOURCE_COUNT + resource]


def apply_hold(state: State, pool: int, hold: int, sign: float) -> None:
    """Add `hold` to the free resources if `sign` is 1, or subtract it if `sign` is -1."""
    entry = hold
    while entry != NONE:
        node = state.entry_node[entry]
        previous_cores = state.free[node * RESOURCE_COUNT + CORES]
        apply_entry(state, state.free, entry, sign)
        cores = state.free[node * RESOURCE_COUNT + CORES]
        for core_class in range(CLASS_COUNT):
            previous_amount = count_class_cores(state, core_class, previous_cores)
            amount = count_class_cores(state, core_class, cores)
            state.class_cores[pool * CLASS_COUNT + core_class] += amount - previous_amount
            has_changed = (amount > 0) != (previous_amount > 0)
            state.class_nodes[core_class * state.word_count + (node >> WORD_SHIFT)] ^= get_node_bit(node) * has_changed
        entry = state.entry_next[entry]


def project_node(state: State, node: int) -> None:
    """Start the projection of `node` from its free resources."""
    state.projected_nodes[node >> WORD_SHIFT] |= get_node_bit(node)
    state.node_step[node] = NONE
    for offset in range(node * RESOURCE_COUNT, (node + 1) * RESOURCE_COUNT):
        state.projected[offset] = state.free[offset]


def clear_projection(state: State) -> None:
    for word_index in range(state.word_count):
        state.projected_nodes[word_index] = 0


def get_timeline_bounds(state: State, pool: int, kind: int) -> tuple[int, int]:
    """Return the indexes of the latest and of the earliest event of a timeline."""
    latest_index = (2 * pool + kind) * state.timeline_capacity
    return latest_index, latest_index + state.timeline_length[2 * pool + kind] - 1


def search_timeline(state: State, low: int, high: int, time: float) -> int:
    """Return the first index from `low` to `high` whose event is before `time`, or else `high` + 1."""
    length = high + 1 - low
    while length:
        half = length >> 1
        if state.timeline_time[low + half] >= time:
            low += length - half
        length = half
    return low


def insert_event(state: State, pool: int, kind: int, time: float, hold: int) -> None:
    latest_index, earliest_index = get_timeline_bounds(state, pool, kind)
    position = search_timeline(state, latest_index, earliest_index, time)
    # Separate loops compile to vector instructions.
    for index in range(earliest_index, position - 1, -1):
        state.timeline_time[index + 1] = state.timeline_time[index]
    for index in range(earliest_index, position - 1, -1):
        state.timeline_hold[index + 1] = state.timeline_hold[index]
    state.timeline_time[position] = time
    state.timeline_hold[position] = hold
    state.timeline_length[2 * pool + kind] += 1


def remove_event(state: State, pool: int, kind: int, time: float, hold: int) -> None:
    latest_index, earliest_index = get_timeline_bounds(state, pool, kind)
    position = search_timeline(state, latest_index, earliest_index, time) - 1
    while state.timeline_hold[position] != hold:
        position -= 1
    for index in range(position, earliest_index):
        state.timeline_time[index] = state.timeline_time[index + 1]
    for index in range(position, earliest_index):
        state.timeline_hold[index] = state.timeline_hold[index + 1]
    state.timeline_length[2 * pool + kind] -= 1
