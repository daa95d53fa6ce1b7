"""The bisection, on simulated clusters."""

from random import Random

import pytest

from corehours.bench.screening.bisection import SliceOutcome, screen_nodes


def find_bad_nodes(speeds, slice_size, seed=1, hardware_types=None):
    """Return the verdicts other than `ok`. A node with the speed 0 fails, and one with None stays busy."""
    random = Random(seed)

    def run_slice(nodes):
        assert len(set(nodes)) == slice_size
        slice_speeds = [speeds[node] for node in nodes]
        if None in slice_speeds:
            return SliceOutcome({}, "it did not start", has_run=False)
        if 0 in slice_speeds:
            return SliceOutcome({}, "it crashed")
        return SliceOutcome({"rate": min(slice_speeds) * random.gauss(1, 0.01)})

    hardware_types = hardware_types or dict.fromkeys(speeds, "any")
    verdicts = screen_nodes(hardware_types, slice_size, 0.05, lambda slices: list(map(run_slice, slices)))
    return {node: result.verdict for node, result in verdicts.items() if result.verdict != "ok"}


def make_speeds(node_count, **overrides):
    return {f"n{number}": 100 for number in range(node_count)} | overrides


@pytest.mark.parametrize("slice_size", [1, 2, 4, 7, 16])
@pytest.mark.parametrize("seed", range(10))
def test_finds_exactly_ten_slow_nodes_among_a_thousand(slice_size, seed):
    random = Random(seed)
    slow_nodes = {f"n{number}": random.uniform(50, 90) for number in [0, 1, *random.sample(range(2, 1000), 8)]}
    assert find_bad_nodes(make_speeds(1000, **slow_nodes), slice_size, seed) == dict.fromkeys(slow_nodes, "slow")


@pytest.mark.parametrize("node_count", [3, 4, 5, 6, 7])
def test_finds_any_single_slow_node_in_small_cluster(node_count):
    assert find_bad_nodes(make_speeds(node_count), 2) == {}
    for node in make_speeds(node_count):
        assert find_bad_nodes(make_speeds(node_count, **{node: 70}), 2) == {node: "slow"}


def test_distinguishes_failing_node_from_busy_node():
    assert find_bad_nodes(make_speeds(12, n3=0, n8=None), 2) == {"n3": "failed", "n8": "untested", "n9": "untested"}


def test_median_is_per_hardware_type():
    old_nodes = {f"old{number}": 50 for number in range(6)} | {"old2": 40}
    speeds = make_speeds(10, **old_nodes)
    assert find_bad_nodes(speeds, 2, hardware_types={node: node[0] for node in speeds}) == {"old2": "slow"}


def test_retest_clears_transient_slowdown():
    rates = iter([100, 60, 100, 100, 100, 100])
    verdicts = screen_nodes(
        dict.fromkeys("abcdefgh", "any"), 2, 0.05, lambda slices: [SliceOutcome({"rate": next(rates)}) for _ in slices]
    )
    assert {result.verdict for result in verdicts.values()} == {"ok"}
