"""All memory of the event loop, which `simulation.schedule` allocates. A table is stored row by row in one array.

A job is a number of equal chunks, each of which must fit on one node. A pool is a set of queues that are connected
through shared nodes. An entry is an amount of one node's resources, and a hold is a linked list of entries.
"""

from dataclasses import dataclass

from corehours.simulation.inputs import Floats, Integers

NONE = -1  # a null index
# The columns of the tables of resources.
CORES, MEMORY, GPUS = range(3)
RESOURCE_COUNT = 3
# The further columns of `requests`, whose first columns are the resources of one chunk.
CHUNK_COUNT, TOTAL_CORES, TIME_LIMIT, NEGATED_PRIORITY, JOB = range(3, 8)
REQUEST_WIDTH = 8
# The kinds of changes to the machine, in the order in which simultaneous ones apply.
OUTAGE_ANNOUNCEMENT, OUTAGE_START, OUTAGE_END = range(3)
# What `projected` holds: nothing valid; the resources at `release_cursor`, before any claim; or current steps.
STALE, AT_CURSOR, HAS_STEPS = range(3)
WORD_SHIFT = 5  # a set of nodes is a bit set with 32 nodes in each word
KEY_BITS = 63
EMPTY_VERTEX = 0  # its row of `requests` is neutral in a minimum
CLASS_COUNT = 4


@dataclass(kw_only=True, slots=True)
class State:
    now: float = 0.0
    work_count: int = 0  # a measure of the CPU time since the loop was entered

    # Jobs, in the order of arrival
    job_count: int
    arrived_count: int = 0
    arrival: Floats
    duration: Floats
    time_limit: Floats
    longest_time_limit: float
    chunk_count: Floats
    chunk_cores: Floats
    chunk_memory: Floats
    chunk_gpus: Floats
    job_queue: Integers
    start: Floats  # the result

    # Running jobs, in a binary heap by end time
    running_count: int = 0
    heap_time: Floats
    heap_job: Integers
    job_hold: Integers

    # The machine
    is_core_count_exact: int  # 1 for a machine that is one pool of cores
    pool_count: int
    word_count: int
    queue_pool: Integers
    queue_nodes: Integers  # a set of nodes for each queue
    pool_nodes: Integers
    # A node is in each class whose threshold its free cores reach. The thresholds ascend from 1.
    class_threshold: Floats
    class_nodes: Integers  # a set of nodes for each class
    class_cores: Floats  # for each pool and class, the free cores of its nodes
    free: Floats  # the resources of each node. Cores are negative while outages overlap with jobs or each other

    # Outages, each within one pool, and the changes that they cause, in the order of time
    outage_start: Floats
    outage_end: Floats
    outage_pool: Integers
    outage_hold: Integers
    change_count: int
    applied_count: int = 0
    change_time: Floats
    change_kind: Integers
    change_outage: Integers

    # Entries. Unused ones form a linked list from `unused_entry`, followed by all from `entry_count` on
    entry_count: int
    unused_entry: int = NONE
    entry_node: Integers
    entry_next: Integers
    entry_resources: Floats

    # Timelines; see `holds`
    timeline_capacity: int
    timeline_length: Integers
    timeline_time: Floats
    timeline_hold: Integers

    # Future resources; see `availability` and `reservations`
    projected_nodes: Integers  # the set of nodes whose row in `projected` is valid
    projected: Floats
    projection_status: int = STALE
    node_step: Integers
    step_previous: Integers
    step_time: Floats
    step_resources: Floats
    pool_step_count: int = 0
    pool_step_time: Floats
    pool_step_cores: Floats
    node_slots: Floats
    release_cursor: int = 0
    gain_count: int = 0
    window_gain_count: int = 0
    node_gain: Integers
    gain_previous: Integers
    gain_node: Integers
    gain_time: Floats
    gain_slots: Floats
    window_slots: Floats
    window_slot_total: float = 0.0

    # The policy
    has_backfill: int
    reservation_depth: int
    reserved_job: Integers
    reserved_start: Floats
    limit_count: int
    limit_groups: Integers  # `limit_count` groups for each job
    group_max_cores: Floats
    group_max_jobs: Floats
    group_cores: Floats
    group_jobs: Floats
    group_hidden_job: Integers  # see `waiting`

    # Priority; see `groups`
    base_priority: Floats  # at most `max_core_priority` for each of a job's cores, plus `max_offset`
    max_core_priority: float
    max_offset: float
    age_weight: float
    max_age: float
    fair_share_weight: float
    half_life: float
    share_count: int
    share_group: Integers
    target_share: Floats
    share_update_time: float
    share_running_cores: Floats
    share_new_usage: Floats
    share_usage: Floats
    total_usage: float = 0.0
    share_factor: Floats

    # Waiting jobs, in a trie for each pool; see `waiting`
    job_key: Integers
    job_owner: Integers  # the bits of a key that identify all groups, never 0
    owner_bit: int  # the lowest of these bits
    queue_bit: int
    pool_root: Integers
    vertex_count: int = EMPTY_VERTEX + 1
    unused_vertex: int = NONE
    vertex_key: Integers
    vertex_bit: Integers
    vertex_children: Integers
    requests: Floats
    stack: Integers
    stack_priority: Floats  # negated
