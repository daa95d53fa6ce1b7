"""The waiting jobs of each pool, in a crit-bit trie that is searched by branch and bound.

A job's key is its queue, its owner, its size and its index, so a subtree holds similar jobs. A vertex's row in
`requests` has the minimum of each column over its jobs. That bounds their priority and their size, so a search skips
most of a long queue. A leaf has the `vertex_bit` 0.

An owner is a combination of queue and groups. The bounds are tight only for jobs in the order of arrival, and a search
may visit each owner. So a key has the owner 0, unless there is fair-share or a search has found the job blocked by a
limit. While a limit blocks all jobs of an owner, the rows above them may omit these jobs, so that searches do not visit
each blocked user. Each group can hide one owner in this way.
"""

import math

from corehours.simulation.loop import availability, groups, holds
from corehours.simulation.loop.state import (
    CHUNK_COUNT,
    CLASS_COUNT,
    CORES,
    EMPTY_VERTEX,
    GPUS,
    JOB,
    MEMORY,
    NEGATED_PRIORITY,
    NONE,
    REQUEST_WIDTH,
    TIME_LIMIT,
    TOTAL_CORES,
    State,
)

# The goals of a search. The first job has the highest priority. A startable job is within its limits and fits now.
FIRST_WITHIN_LIMITS, FIRST_STARTABLE, ANY_STARTABLE = range(3)


def get_first_job(state: State, vertex: int) -> int:
    return int(state.requests[vertex * REQUEST_WIDTH + JOB])


def insert_job(state: State, pool: int, job: int) -> None:
    key = state.job_key[job]
    leaf = _create_vertex(state, key, 0)
    offset = leaf * REQUEST_WIDTH
    state.requests[offset + CORES] = state.chunk_cores[job]
    state.requests[offset + MEMORY] = state.chunk_memory[job]
    state.requests[offset + GPUS] = state.chunk_gpus[job]
    state.requests[offset + CHUNK_COUNT] = state.chunk_count[job]
    state.requests[offset + TOTAL_CORES] = state.chunk_count[job] * state.chunk_cores[job]
    state.requests[offset + TIME_LIMIT] = state.time_limit[job]
    state.requests[offset + NEGATED_PRIORITY] = -state.base_priority[job]
    state.requests[offset + JOB] = job
    parent, vertex = NONE, state.pool_root[pool]
    if vertex == NONE:
        state.pool_root[pool] = leaf
        return
    while (key ^ state.vertex_key[vertex]) >> 1 < state.vertex_bit[vertex]:
        _combine_requests(state, vertex, vertex, leaf)
        parent, vertex = vertex, state.vertex_children[_get_child_index(state, vertex, key)]
    branch = _create_vertex(state, key, _isolate_highest_bit(key ^ state.vertex_key[vertex]))
    child_index = _get_child_index(state, branch, key)
    state.vertex_children[child_index] = leaf
    state.vertex_children[child_index ^ 1] = vertex
    _combine_requests(state, branch, vertex, leaf)
    _set_child(state, pool, parent, key, branch)


def remove_job(state: State, pool: int, job: int) -> None:
    key = state.job_key[job]
    depth = _find_path(state, pool, key)
    _delete_vertex(state, state.stack[depth])
    if depth == 0:
        state.pool_root[pool] = NONE
        return
    branch = state.stack[depth - 1]
    sibling = state.vertex_children[_get_child_index(state, branch, key) ^ 1]
    _delete_vertex(state, branch)
    _set_child(state, pool, state.stack[depth - 2] if depth > 1 else NONE, key, sibling)
    _update_path(state, depth - 1)


def unhide_jobs(state: State, ended_job: int) -> None:
    """Restore the rows above the owners that the groups of `ended_job` have hidden."""
    for index in range(ended_job * state.limit_count, (ended_job + 1) * state.limit_count):
        job = state.group_hidden_job[state.limit_groups[index]]
        if job != NONE:
            state.group_hidden_job[state.limit_groups[index]] = NONE
            _update_path(state, _find_path(state, state.queue_pool[state.job_queue[job]], state.job_key[job]))


def _find_path(state: State, pool: int, key: int) -> int:
    """Write the vertices from the root to the leaf of `key` to `stack`, and return the depth of that leaf."""
    depth, vertex = 0, state.pool_root[pool]
    while state.vertex_bit[vertex]:
        state.stack[depth] = vertex
        depth += 1
        vertex = state.vertex_children[_get_child_index(state, vertex, key)]
    state.stack[depth] = vertex
    return depth


def _update_path(state: State, length: int) -> None:
    """Compute the rows of the first `length` vertices of `stack` from their children."""
    for index in range(length - 1, -1, -1):
        vertex = state.stack[index]
        left, right = state.vertex_children[2 * vertex], state.vertex_children[2 * vertex + 1]
        if state.limit_count and state.vertex_bit[vertex] >= state.owner_bit:
            left, right = _hide_if_blocked(state, left), _hide_if_blocked(state, right)
        _combine_requests(state, vertex, left, right)


def _hide_if_blocked(state: State, vertex: int) -> int:
    """Return EMPTY_VERTEX if a group blocks all jobs below `vertex` and can hide them, or else `vertex`."""
    if not _has_one_owner(state, vertex):
        return vertex
    job = get_first_job(state, vertex)
    group = groups.find_blocking_group(state, job, state.requests[vertex * REQUEST_WIDTH + TOTAL_CORES])
    if group == NONE:
        return vertex
    if state.group_hidden_job[group] == NONE:
        state.group_hidden_job[group] = job
    is_hidden = state.job_key[state.group_hidden_job[group]] ^ state.job_key[job] < state.owner_bit
    return EMPTY_VERTEX if is_hidden else vertex


def find_leaf(state: State, pool: int, goal: int) -> int:
    """Return the leaf of the job that `goal` describes, or NONE."""
    while True:
        leaf = _search_trie(state, pool, goal)
        if leaf == NONE or not _is_blocked(state, leaf):
            return leaf
        job = get_first_job(state, leaf)
        remove_job(state, pool, job)
        state.job_key[job] |= state.job_owner[job]
        insert_job(state, pool, job)
        _update_path(state, _find_path(state, pool, state.job_key[job]))


def _search_trie(state: State, pool: int, goal: int) -> int:
    """Return the leaf for `goal`, or NONE. Limits apply only to the jobs whose keys have an owner."""
    best_leaf, best_rank = NONE, (math.inf, 0.0)
    vertex, depth = state.pool_root[pool], 0
    max_base_priority = math.inf
    if goal == FIRST_STARTABLE:  # Large jobs that do not fit must not raise the bounds.
        max_base_priority = state.class_cores[pool * CLASS_COUNT] * state.max_core_priority + state.max_offset
    while vertex != NONE:
        state.work_count += 1
        is_candidate = not state.limit_count or _may_be_within_limits(state, vertex)
        if is_candidate and (goal == FIRST_WITHIN_LIMITS or may_fit(state, pool, vertex)):
            if state.vertex_bit[vertex]:
                vertex, sibling = state.vertex_children[2 * vertex], state.vertex_children[2 * vertex + 1]
                rank = sibling_rank = (0.0, 0.0)
                if goal != ANY_STARTABLE:
                    rank = _compute_rank(state, vertex, max_base_priority)
                    sibling_rank = _compute_rank(state, sibling, max_base_priority)
                    if sibling_rank < rank:
                        vertex, sibling, rank, sibling_rank = sibling, vertex, sibling_rank, rank
                if rank < best_rank:
                    state.stack[depth], state.stack_priority[depth] = sibling, sibling_rank[0]
                    depth += 1
                    continue
            elif goal == ANY_STARTABLE:
                return int(vertex)
            else:
                best_leaf, best_rank = vertex, _compute_rank(state, vertex, max_base_priority)
        vertex = NONE
        while depth and vertex == NONE:
            depth -= 1
            if (state.stack_priority[depth], state.requests[state.stack[depth] * REQUEST_WIDTH + JOB]) < best_rank:
                vertex = state.stack[depth]
    return best_leaf


def may_fit(state: State, pool: int, vertex: int) -> bool:
    """Return False if no job below `vertex` fits now. For a leaf, the result is exact."""
    offset = vertex * REQUEST_WIDTH
    end = state.now + state.requests[offset + TIME_LIMIT]
    core_class = holds.get_core_class(state, state.requests[offset + CORES])
    if not availability.has_cores(state, pool, core_class, state.requests[offset + TOTAL_CORES], end):
        return False
    if state.is_core_count_exact:
        return True
    chunk = (state.requests[offset + CORES], state.requests[offset + MEMORY], state.requests[offset + GPUS])
    node_sets, row = state.pool_nodes, pool
    if state.vertex_bit[vertex] < state.queue_bit:
        node_sets, row = state.queue_nodes, state.job_queue[get_first_job(state, vertex)]
    return availability.has_slots(state, node_sets, row, end, state.requests[offset + CHUNK_COUNT], chunk)


def _has_one_owner(state: State, vertex: int) -> bool:
    """Return whether all keys below `vertex` have the same owner, other than 0."""
    return bool(state.vertex_bit[vertex] < state.owner_bit <= state.vertex_key[vertex] & (state.queue_bit - 1))


def _may_be_within_limits(state: State, vertex: int) -> bool:
    if _has_one_owner(state, vertex):
        return not _is_blocked(state, vertex)
    return bool(state.requests[vertex * REQUEST_WIDTH + TOTAL_CORES] < math.inf)


def _is_blocked(state: State, vertex: int) -> bool:
    """Return whether a limit blocks all jobs below `vertex`, which must have the same groups."""
    cores = state.requests[vertex * REQUEST_WIDTH + TOTAL_CORES]
    return groups.find_blocking_group(state, get_first_job(state, vertex), cores) != NONE


def _compute_rank(state: State, vertex: int, max_base_priority: float) -> tuple[float, float]:
    """Return a lower bound of the negated priority and the index of the jobs below `vertex`, exact for a leaf."""
    priority: float = min(-state.requests[vertex * REQUEST_WIDTH + NEGATED_PRIORITY], max_base_priority)
    if state.age_weight:
        age = state.now - state.arrival[get_first_job(state, vertex)]
        priority += state.age_weight * min(age / state.max_age, 1.0)
    if state.share_count:
        has_one_owner = state.vertex_bit[vertex] < state.owner_bit  # With fair-share, no key has the owner 0.
        factor = groups.compute_share_factor(state, get_first_job(state, vertex)) if has_one_owner else 1.0
        priority += state.fair_share_weight * factor
    return -priority, state.requests[vertex * REQUEST_WIDTH + JOB]


def _combine_requests(state: State, target: int, first: int, second: int) -> None:
    """Write the minima of the rows `first` and `second`. Loading before storing permits vector instructions."""
    for column in range(0, REQUEST_WIDTH, 4):
        minima = (
            _get_minimum(state, first, second, column),
            _get_minimum(state, first, second, column + 1),
            _get_minimum(state, first, second, column + 2),
            _get_minimum(state, first, second, column + 3),
        )
        for index in range(4):
            state.requests[target * REQUEST_WIDTH + column + index] = minima[index]


def _get_minimum(state: State, first: int, second: int, column: int) -> float:
    first_value: float = state.requests[first * REQUEST_WIDTH + column]
    second_value: float = state.requests[second * REQUEST_WIDTH + column]
    return first_value if first_value < second_value else second_value


def _get_child_index(state: State, vertex: int, key: int) -> int:
    return 2 * vertex + (1 if key & state.vertex_bit[vertex] else 0)


def _set_child(state: State, pool: int, parent: int, key: int, child: int) -> None:
    if parent == NONE:
        state.pool_root[pool] = child
    else:
        state.vertex_children[_get_child_index(state, parent, key)] = child


def _isolate_highest_bit(word: int) -> int:
    for exponent in range(6):
        word |= word >> (1 << exponent)
    return word ^ (word >> 1)


def _create_vertex(state: State, key: int, bit: int) -> int:
    vertex = state.unused_vertex
    if vertex == NONE:
        vertex = state.vertex_count
        state.vertex_count += 1
    else:
        state.unused_vertex = state.vertex_children[2 * vertex]
    state.vertex_key[vertex] = key
    state.vertex_bit[vertex] = bit
    return vertex


def _delete_vertex(state: State, vertex: int) -> None:
    state.vertex_children[2 * vertex] = state.unused_vertex
    state.unused_vertex = vertex
