"""Reserve the earliest window in which a blocked job fits, by a sweep over the pool's timelines.

A node's slots are the chunks of that job for which it has room. A release can add slots, which is recorded as a gain,
and a claim removes the node's most recent gains first. A gain that has lasted for the job's time limit joins the
window. So one sweep finds the first time at which the window has enough slots.
"""

import math

from corehours.simulation.loop import holds
from corehours.simulation.loop.holds import CLAIMS, RELEASES
from corehours.simulation.loop.state import AT_CURSOR, NONE, STALE, WORD_SHIFT, State


def reserve_job(state: State, pool: int, job: int, is_last: bool) -> float:
    """Add a reservation for `job` to the timelines, and return its start; or infinity if the job will never fit.

    If it `is_last` in its pass, only backfilling follows, which reads no release after the latest claim.
    """
    start = _find_window(state, pool, job)
    if start < math.inf:
        hold = _allocate_window(state, job)
        state.job_hold[job] = hold
        holds.insert_event(state, pool, CLAIMS, start, hold)
        if not is_last or _has_claim_from(state, pool, start + state.time_limit[job]):
            holds.insert_event(state, pool, RELEASES, start + state.time_limit[job], hold)
            state.release_cursor += 1  # The later release has moved all earlier ones.
    return start


def cancel_reservation(state: State, pool: int, job: int, start: float, is_last: bool) -> None:
    """Undo the most recent `reserve_job`."""
    hold = state.job_hold[job]
    if not is_last or _has_claim_from(state, pool, start + state.time_limit[job]):
        holds.remove_event(state, pool, RELEASES, start + state.time_limit[job], hold)
    holds.remove_event(state, pool, CLAIMS, start, hold)
    holds.delete_hold(state, hold)


def _has_claim_from(state: State, pool: int, time: float) -> bool:
    latest_index, _ = holds.get_timeline_bounds(state, pool, CLAIMS)
    return bool(state.timeline_time[latest_index] >= time)


def _find_window(state: State, pool: int, job: int) -> float:
    last_release, release = holds.get_timeline_bounds(state, pool, RELEASES)
    last_claim, claim = holds.get_timeline_bounds(state, pool, CLAIMS)
    first_claim = claim
    _project_open_nodes(state, job)
    state.gain_count = state.window_gain_count = 0
    while True:
        claim_time = state.timeline_time[claim] if claim >= last_claim else math.inf
        start: float = (
            state.gain_time[state.window_gain_count] if state.window_gain_count < state.gain_count else math.inf
        )
        if start < math.inf and start + state.time_limit[job] <= claim_time:
            _extend_window(state, start)
            if state.window_slot_total >= state.chunk_count[job]:
                state.release_cursor = release
                state.projection_status = AT_CURSOR if claim == first_claim else STALE
                return start
        elif release >= last_release and state.timeline_time[release] <= claim_time:
            time = state.timeline_time[release]
            while release >= last_release and state.timeline_time[release] == time:
                _project_hold(state, job, state.timeline_hold[release], time, 1.0)
                release -= 1
        elif claim >= last_claim:
            _project_hold(state, job, state.timeline_hold[claim], claim_time, -1.0)
            claim -= 1
        else:
            state.projection_status = STALE
            return math.inf


def _extend_window(state: State, time: float) -> None:
    """Move what is left of the gains at `time` to the window."""
    while state.window_gain_count < state.gain_count and state.gain_time[state.window_gain_count] == time:
        gain = state.window_gain_count
        state.window_slots[state.gain_node[gain]] += state.gain_slots[gain]
        state.window_slot_total += state.gain_slots[gain]
        state.window_gain_count += 1


def _project_open_nodes(state: State, job: int) -> None:
    holds.clear_projection(state)
    state.window_slot_total = 0.0
    core_class = holds.get_core_class(state, state.chunk_cores[job])
    for word_index in range(state.word_count):
        word = holds.get_candidate_nodes(state, state.queue_nodes, state.job_queue[job], core_class, word_index)
        while word:
            node = (word_index << WORD_SHIFT) + holds.find_lowest_bit(word)
            _project_node(state, node)
            state.node_slots[node] = state.window_slots[node] = _count_projected_slots(state, job, node)
            state.window_slot_total += state.node_slots[node]
            word &= word - 1


def _count_projected_slots(state: State, job: int, node: int) -> float:
    cores, memory, gpus = state.chunk_cores[job], state.chunk_memory[job], state.chunk_gpus[job]
    return holds.count_slots(state.projected, node, cores, memory, gpus)


def _project_node(state: State, node: int) -> None:
    holds.project_node(state, node)
    state.node_slots[node] = state.window_slots[node] = 0.0
    state.node_gain[node] = NONE


def _project_hold(state: State, job: int, hold: int, time: float, sign: float) -> None:
    first_word = state.job_queue[job] * state.word_count
    entry = hold
    while entry != NONE:
        state.work_count += 1
        node = state.entry_node[entry]
        if not holds.contains_node(state.projected_nodes, node, 0):
            _project_node(state, node)
        holds.apply_entry(state, state.projected, entry, sign)
        if holds.contains_node(state.queue_nodes, node, first_word):
            change = _count_projected_slots(state, job, node) - state.node_slots[node]
            state.node_slots[node] += change
            if change > 0:
                _add_gain(state, node, time, change)
            elif change < 0:
                _remove_slots(state, node, -change)
        entry = state.entry_next[entry]


def _add_gain(state: State, node: int, time: float, slot_count: float) -> None:
    gain = state.gain_count
    state.gain_count += 1
    state.gain_node[gain], state.gain_time[gain], state.gain_slots[gain] = node, time, slot_count
    state.gain_previous[gain] = state.node_gain[node]
    state.node_gain[node] = gain


def _remove_slots(state: State, node: int, slot_count: float) -> None:
    while state.node_gain[node] >= state.window_gain_count:
        gain = state.node_gain[node]
        removed_count = min(state.gain_slots[gain], slot_count)
        state.gain_slots[gain] -= removed_count
        slot_count -= removed_count
        if slot_count == 0:
            return
        state.node_gain[node] = state.gain_previous[gain]
    state.window_slots[node] -= slot_count
    state.window_slot_total -= slot_count


def _allocate_window(state: State, job: int) -> int:
    """Return a hold for `job`. Nodes that are full now come first, which leaves the others for backfilling."""
    hold = NONE
    missing_count = state.chunk_count[job]
    for inversion_mask in (-1, 0):
        for word_index in range(state.word_count):
            word = state.projected_nodes[word_index] & (state.class_nodes[word_index] ^ inversion_mask)
            while word and missing_count > 0:
                node = (word_index << WORD_SHIFT) + holds.find_lowest_bit(word)
                chunk_count = min(state.window_slots[node], missing_count)
                if chunk_count > 0:
                    hold = holds.add_entry(state, hold, node, job, chunk_count)
                    missing_count -= chunk_count
                word &= word - 1
    return hold
