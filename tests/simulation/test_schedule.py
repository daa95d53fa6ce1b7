"""The event loop. Quick tests interpret it, which also checks its indexes; slow tests run the compiled code."""

import math
from dataclasses import replace

import numpy as np
import pytest

from corehours.simulation import native
from corehours.simulation.inputs import Jobs, Limit, Machine, Outage, Policy, Priority
from corehours.simulation.loop import events
from corehours.simulation.schedule import run_schedule
from support.brute_force_scheduler import TICK, BruteForceScheduler, draw_case

GIB = 2**30
POLICIES = ["fcfs", "easy", "conservative"]


def interpret_loop(state):
    while events.process_events(state):
        pass


def build_jobs(*rows, **columns):
    """Return jobs from rows of arrival, duration, time limit and cores."""
    arrival, duration, time_limit, cores = np.array(rows, float).reshape(-1, 4).T
    columns = {name: np.array(values) for name, values in columns.items()}
    return Jobs(arrival=arrival, duration=duration, time_limit=time_limit, cores=cores.astype(int), **columns)


def build_nodes(*rows, queue_nodes=None, **fields):
    """Return a machine from rows of cores, memory in GiB, and GPUs."""
    cores, memory, gpus = np.array(rows, float).T
    queue_nodes = np.array(queue_nodes or [[1] * len(rows)], bool)
    return Machine(cores=cores.astype(int), memory=memory * GIB, gpus=gpus, queue_nodes=queue_nodes, **fields)


def list_starts(jobs, machine, **policy):
    starts = run_schedule(jobs, machine, Policy(**policy), interpret_loop).start
    return [None if math.isnan(start) else start for start in starts]


@pytest.mark.parametrize(
    ("backfill", "expected"),
    [("fcfs", [0, 10, 20, 30, 30]), ("easy", [0, 10, 28, 3, 20]), ("conservative", [0, 10, 20, 30, 4])],
)
def test_easy_protects_the_first_blocked_job_and_conservative_all(backfill, expected):
    jobs = build_jobs((0, 10, 10, 3), (1, 10, 10, 3), (2, 10, 10, 4), (3, 25, 25, 1), (4, 5, 5, 1))
    assert list_starts(jobs, Machine.from_cores(4), backfill=backfill) == expected


def test_missing_or_short_time_limit_becomes_the_duration():
    for time_limit in (math.nan, 1, math.inf):
        jobs = build_jobs((0, 10, 10, 1), (0, 5, 5, 2), (0, 11, time_limit, 1), (0, 10, time_limit, 1))
        assert list_starts(jobs, Machine.from_cores(2)) == [0, 10, 15, 0]


def test_jobs_that_cannot_run_are_left_out_and_block_nothing():
    jobs = build_jobs((0, 5, 5, 3), (math.nan, 5, 5, 1), (0, math.nan, 5, 1), (0, 5, 5, 0), (1, 0, 0, 2), (1, 5, 5, 2))
    assert list_starts(jobs, Machine.from_cores(2), backfill="fcfs") == [None, None, None, None, 1, 1]
    assert list_starts(build_jobs(), Machine.from_cores(2)) == []


@pytest.mark.parametrize(("is_planned", "expected"), [(True, [20, 0, 20]), (False, [0, 0, 20])])
def test_machine_drains_only_before_a_planned_outage(is_planned, expected):
    machine = Machine.from_cores(4, (Outage(start=10, end=20, is_planned=is_planned),))
    assert list_starts(build_jobs((0, 5, 11, 1), (0, 5, 10, 1), (12, 1, 1, 1)), machine) == expected


def test_distant_outage_blocks_only_a_job_that_would_overlap_it():
    day = 86400
    machine = Machine.from_cores(1, (Outage(start=100 * day, end=101 * day),))
    assert list_starts(build_jobs((0, day, 365 * day, 1)), machine) == [0]
    assert list_starts(build_jobs((0, 120 * day, 365 * day, 1)), machine) == [101 * day]


@pytest.mark.parametrize("backfill", POLICIES)
def test_job_that_needs_retired_cores_blocks_nothing(backfill):
    machine = Machine.from_cores(4, (Outage(start=10, end=math.inf, share=0.5),))
    assert list_starts(build_jobs((8, 5, 5, 3), (9, 5, 5, 2)), machine, backfill=backfill) == [None, 9]


def test_job_above_the_usable_share_or_its_limit_runs_alone():
    jobs = build_jobs((0, 5, 5, 1), (0, 5, 5, 9), (0, 9, 9, 1), (0, 5, 5, 11))
    assert list_starts(jobs, replace(Machine.from_cores(10), usable_share=0.8)) == [0, 5, 10, None]
    limit = Limit(groups=np.zeros(4, int), max_cores=4)
    assert list_starts(jobs, Machine.from_cores(10), limits=(limit,)) == [0, 9, 0, None]


def test_memory_gpus_and_fragmentation_keep_jobs_waiting():
    machine = build_nodes((4, 8, 0), (4, 8, 1))
    rows = [(0, 10, 10, 1), (0, 20, 20, 1)]
    assert list_starts(build_jobs(*rows, (0, 1, 1, 1), memory=[5.0 * GIB] * 3), machine) == [0, 0, 10]
    assert list_starts(build_jobs(*rows, gpus=[1, 1]), machine) == [0, 10]
    assert list_starts(build_jobs(*rows, (0, 1, 1, 4), gpus=[0, 1, 0], nodes=[1, 1, 1]), machine) == [0, 0, 10]
    assert list_starts(build_jobs(*rows, (0, 1, 1, 4), gpus=[0, 1, 0], nodes=[1, 1, 0]), machine) == [0, 0, 0]


def test_uneven_job_spreads_over_nodes_and_memory_is_capped_by_the_node():
    jobs = build_jobs((0, 1, 1, 7), (0, 1, 1, 1), nodes=[2, 1], memory=[0.0, 99.0 * GIB])
    assert list_starts(jobs, build_nodes((4, 8, 0), (4, 8, 0))) == [0, 0]


def test_queues_without_shared_nodes_have_separate_reservations():
    machine = build_nodes((2, 8, 0), (2, 8, 0), queue_nodes=[[1, 0], [0, 1], [1, 1]])
    rows = [(0, 10, 10, 1), (0, 10, 10, 2), (0, 99, 99, 1)]
    assert list_starts(build_jobs(*rows, *rows, queue=[0, 0, 0, 1, 1, 1]), machine) == [0, 10, 20] * 2


@pytest.mark.parametrize(("half_life", "expected"), [(math.inf, [2100, 2000]), (100, [2000, 2100])])
def test_fair_share_favours_the_group_with_less_decayed_usage(half_life, expected):
    jobs = build_jobs((0, 1500, 1500, 1), (0, 500, 500, 1), (1600, 100, 100, 1), (1600, 100, 100, 1))
    priority = Priority(fair_share_weight=1, half_life=half_life, share_groups=np.array([0, 1, 0, 1]))
    assert list_starts(jobs, Machine.from_cores(1), priority=priority)[2:] == expected


def test_scaling_and_adding_nodes_copy_their_queues_and_outages():
    outage = Outage(start=0, end=1, nodes=np.array([0]))
    queues = {"queue_nodes": [[1, 1, 0], [0, 0, 1]], "queue_names": ("cpu", "gpu")}
    machine = build_nodes((4, 8, 0), (4, 8, 0), (2, 8, 1), outages=(outage,), **queues)
    doubled = machine.scale(2)
    assert doubled.cores.tolist() == [4, 4, 4, 4, 2, 2]
    assert doubled.outages[0].nodes.tolist() == [0, 1]
    assert machine.add_nodes("gpu", 2).queue_nodes.sum(axis=1).tolist() == [2, 3]
    assert machine.add_nodes("cpu", -1).cores.tolist() == [4, 2]
    assert Machine.from_cores(10).scale(1.25).cores.tolist() == [12]


def check_against_brute_force(seed, backfill, has_nodes, run_loop):
    jobs, machine, policy = draw_case(seed, backfill, has_nodes)
    starts = run_schedule(jobs, machine, policy, run_loop).start
    scheduler = BruteForceScheduler(jobs, machine, policy)
    np.testing.assert_array_equal(starts, scheduler.run(), f"seed {seed}")
    assert not (starts < jobs.arrival).any()
    for time in starts[np.isfinite(starts)]:
        is_running = (starts <= time) & (time < starts + jobs.duration)
        available_cores = machine.cores.copy()
        for outage in machine.outages:
            if outage.is_planned and outage.start <= time < outage.end:
                available_cores[outage.nodes] -= np.rint(machine.cores[outage.nodes] * outage.share).astype(int)
        assert jobs.cores[is_running].sum() <= available_cores.clip(0).sum()


@pytest.mark.parametrize("has_nodes", [False, True])
@pytest.mark.parametrize("backfill", POLICIES)
def test_interpreted_loop_equals_brute_force(backfill, has_nodes):
    check_against_brute_force(1, backfill, has_nodes, interpret_loop)


@pytest.mark.slow
@pytest.mark.parametrize("has_nodes", [False, True])
@pytest.mark.parametrize("backfill", POLICIES)
def test_compiled_loop_equals_brute_force(backfill, has_nodes):
    for seed in range(40):
        check_against_brute_force(seed, backfill, has_nodes, native.run_loop)


@pytest.mark.slow
@pytest.mark.parametrize("has_nodes", [False, True])
@pytest.mark.parametrize("backfill", ["easy", "conservative"])
def test_backfilling_never_delays_the_first_reservation(backfill, has_nodes):
    """Under FIFO, nothing but backfilling could delay the first blocked job."""
    reservation_count = 0
    for seed in range(20):
        jobs, machine, _ = draw_case(seed, backfill, has_nodes)
        machine = replace(machine, outages=tuple(outage for outage in machine.outages if outage.is_planned))
        starts = run_schedule(jobs, machine, Policy(backfill=backfill)).start
        scheduler = BruteForceScheduler(jobs, machine, Policy(backfill=backfill))
        scheduler.run()
        for job, reserved_start in {now: (job, start) for now, job, start in reversed(scheduler.reservations)}.values():
            assert starts[job] <= reserved_start * TICK, f"seed {seed}"
            reservation_count += 1
    assert reservation_count > 50


def count_operations(jobs, machine, policy):
    operation_counts = []

    def run_loop(state):
        while events.process_events(state):
            operation_counts.append(state.work_count)
        operation_counts.append(state.work_count)

    run_schedule(jobs, machine, policy, run_loop)
    return sum(operation_counts)


@pytest.mark.slow
def test_limit_that_blocks_no_job_adds_no_operations():
    generator = np.random.default_rng(0)
    durations = generator.integers(1, 100, 400)
    jobs = build_jobs(*((0, duration, duration, 2 ** generator.integers(6)) for duration in durations))
    machine, limit = Machine.from_cores(64), Limit(groups=np.arange(400) % 100, max_jobs=4)
    assert count_operations(jobs, machine, Policy(limits=(limit,))) == count_operations(jobs, machine, Policy())
