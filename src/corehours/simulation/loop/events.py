"""Process events in the order of time: completions, changes to the machine, arrivals, and then a scheduling pass."""

import math

from corehours.simulation.loop import availability, groups, holds, reservations, waiting
from corehours.simulation.loop.holds import CLAIMS, RELEASES
from corehours.simulation.loop.state import NONE, OUTAGE_ANNOUNCEMENT, OUTAGE_START, STALE, State
from corehours.simulation.loop.waiting import ANY_STARTABLE, FIRST_STARTABLE, FIRST_WITHIN_LIMITS

_WORK_PER_CALL = 2_000_000  # some tens of milliseconds


def process_events(state: State) -> int:
    """Return 0 when no event is left, or 1 after a slice of work, so that the caller can handle signals."""
    state.work_count = 0
    while state.work_count < _WORK_PER_CALL:
        state.work_count += 1
        now = state.heap_time[0] if state.running_count else math.inf
        if state.applied_count < state.change_count:
            now = min(now, state.change_time[state.applied_count])
        if state.arrived_count < state.job_count:
            now = min(now, state.arrival[state.arrived_count])
        if now == math.inf:
            return 0
        state.now = now
        groups.update_usage(state)
        while state.running_count and state.heap_time[0] <= now:
            _complete_job(state, _pop_running_job(state))
        while state.applied_count < state.change_count and state.change_time[state.applied_count] <= now:
            _apply_change(state, state.applied_count)
            state.applied_count += 1
        while state.arrived_count < state.job_count and state.arrival[state.arrived_count] <= now:
            waiting.insert_job(state, _get_pool(state, state.arrived_count), state.arrived_count)
            state.arrived_count += 1
        for pool in range(state.pool_count):
            _schedule_pool(state, pool)
    return 1


def _schedule_pool(state: State, pool: int) -> None:
    """Go through the waiting jobs by priority: start each that fits, and reserve for the first ones that do not.

    Reservations last for one pass, so it ends as soon as no job is left that could start.
    """
    state.projection_status = STALE
    reserved_count = 0
    startable_leaf = waiting.find_leaf(state, pool, ANY_STARTABLE)
    while startable_leaf != NONE:
        head = waiting.find_leaf(state, pool, FIRST_WITHIN_LIMITS)
        job = waiting.get_first_job(state, head)
        if head == startable_leaf or waiting.may_fit(state, pool, head):
            _start_job(state, pool, job)
            startable_leaf = waiting.find_leaf(state, pool, ANY_STARTABLE)
            continue
        start = reservations.reserve_job(state, pool, job, reserved_count + 1 == state.reservation_depth)
        if start < math.inf:
            state.reserved_job[reserved_count], state.reserved_start[reserved_count] = job, start
            reserved_count += 1
            if reserved_count == state.reservation_depth:
                _backfill_jobs(state, pool)
                break
        waiting.remove_job(state, pool, job)  # for good, if it will never fit
        has_overlap = start < state.now + state.time_limit[waiting.get_first_job(state, startable_leaf)]
        if has_overlap and not waiting.may_fit(state, pool, startable_leaf):
            startable_leaf = waiting.find_leaf(state, pool, ANY_STARTABLE)
    for index in range(reserved_count - 1, -1, -1):
        is_last = index + 1 == state.reservation_depth
        reservations.cancel_reservation(state, pool, state.reserved_job[index], state.reserved_start[index], is_last)
        if not is_last:
            waiting.insert_job(state, pool, state.reserved_job[index])


def _backfill_jobs(state: State, pool: int) -> None:
    while state.has_backfill:
        leaf = waiting.find_leaf(state, pool, FIRST_STARTABLE)
        if leaf == NONE:
            break
        _start_job(state, pool, waiting.get_first_job(state, leaf))


def _get_pool(state: State, job: int) -> int:
    return int(state.queue_pool[state.job_queue[job]])


def _start_job(state: State, pool: int, job: int) -> None:
    groups.charge_job(state, job, 1.0)
    waiting.remove_job(state, pool, job)
    availability.update_steps(state, pool)
    hold = availability.allocate_job(state, job)
    state.projection_status = STALE
    state.start[job] = state.now
    state.job_hold[job] = hold
    holds.apply_hold(state, pool, hold, -1.0)
    holds.insert_event(state, pool, RELEASES, state.now + state.time_limit[job], hold)
    _push_running_job(state, job, state.now + state.duration[job])


def _complete_job(state: State, job: int) -> None:
    pool, hold = _get_pool(state, job), state.job_hold[job]
    holds.apply_hold(state, pool, hold, 1.0)
    holds.remove_event(state, pool, RELEASES, state.start[job] + state.time_limit[job], hold)
    holds.delete_hold(state, hold)
    groups.charge_job(state, job, -1.0)
    waiting.unhide_jobs(state, job)


def _apply_change(state: State, change: int) -> None:
    outage = state.change_outage[change]
    pool, hold = state.outage_pool[outage], state.outage_hold[outage]
    if state.change_kind[change] == OUTAGE_ANNOUNCEMENT:
        holds.insert_event(state, pool, CLAIMS, state.outage_start[outage], hold)
        holds.insert_event(state, pool, RELEASES, state.outage_end[outage], hold)
    elif state.change_kind[change] == OUTAGE_START:
        holds.remove_event(state, pool, CLAIMS, state.outage_start[outage], hold)
        holds.apply_hold(state, pool, hold, -1.0)
    else:
        holds.remove_event(state, pool, RELEASES, state.outage_end[outage], hold)
        holds.apply_hold(state, pool, hold, 1.0)


def _push_running_job(state: State, job: int, end: float) -> None:
    index = state.running_count
    state.running_count += 1
    while index and state.heap_time[(index - 1) >> 1] > end:
        parent = (index - 1) >> 1
        state.heap_time[index], state.heap_job[index] = state.heap_time[parent], state.heap_job[parent]
        index = parent
    state.heap_time[index], state.heap_job[index] = end, job


def _pop_running_job(state: State) -> int:
    first_job = state.heap_job[0]
    state.running_count -= 1
    count = state.running_count
    index = 0
    while 2 * index + 1 < count:
        child = 2 * index + 1
        child += int(state.heap_time[child + 1] < state.heap_time[child])
        if state.heap_time[child] >= state.heap_time[count]:
            break
        state.heap_time[index], state.heap_job[index] = state.heap_time[child], state.heap_job[child]
        index = child
    state.heap_time[index], state.heap_job[index] = state.heap_time[count], state.heap_job[count]
    return int(first_job)
