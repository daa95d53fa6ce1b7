"""The pairing of start and end events into ranges."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corehours
from support.samples import select_rows
from support.sessions import T0


@pytest.fixture
def load_events(write_file):
    """Load a profile from a list of `(time, name)` events for each uid."""

    def load_events(events_by_uid):
        lines = (
            f"{T0 + time}.0,{name},,MainThread,{uid},,"
            for uid, events in events_by_uid.items()
            for time, name in events
        )
        return corehours.load(write_file(*lines))

    return load_events


def compute_expected_ranges(events):
    """Pair one entity's events `a` (start) and `b` (end) sequentially. At equal times, starts come first."""
    events = sorted(events)
    names = "".join(name for _, name in events)
    times = [time for time, _ in events]
    if names.count("a") != names.count("b"):
        runs = re.finditer("(a+)(b+)", names)
        return [(times[run.start()], times[run.end(1) + min(map(len, run.groups())) - 1]) for run in runs]
    ranges, depth = [], 0
    for time, name in events:
        if name == "a":
            if depth == 0:
                ranges.append([time, None])
            depth += 1
        elif depth > 0:
            ranges[-1][1] = time
            depth -= 1
    return [(start, end) for start, end in ranges if end is not None]


EVENT_SEQUENCES = st.lists(st.tuples(st.integers(1, 20), st.sampled_from("ab")))


@settings(max_examples=10)
@given(st.lists(EVENT_SEQUENCES, min_size=12, max_size=12))
def test_ranges_match_a_sequential_pairing(load_events, sequences):
    events_by_uid = {f"task.{index}": events for index, events in enumerate(sequences)}
    events_by_uid["task.0"] = [(0, "a"), (21, "b"), *sequences[0]]  # Both names must exist, and the origin is 0.
    expected_ranges = [
        (uid, start, end) for uid, events in events_by_uid.items() for start, end in compute_expected_ranges(events)
    ]
    expected_durations = {}
    for uid, start, end in expected_ranges:
        expected_durations[uid] = expected_durations.get(uid, 0) + end - start
    counts = [sum(start <= second < end for _, start, end in expected_ranges) for second in range(22)]
    trace = load_events(events_by_uid)

    assert sorted(select_rows(trace.ranges("a", "b"), "uid start end")) == sorted(expected_ranges)
    assert dict(select_rows(trace.durations("a", "b"), "uid duration")) == expected_durations
    assert trace.durations("a", "b", union=True)["duration"].item() == sum(count > 0 for count in counts)
    assert trace.concurrency("a", "b", peak=True)["count"].item() == max(counts)


@pytest.mark.parametrize(
    ("names", "end", "expected_ranges"),
    [
        pytest.param("aabb", "b", [(0, 3)], id="two ranks"),
        pytest.param("abab", "b", [(0, 1), (2, 3)], id="two executions"),
        pytest.param("aab", "b", [(0, 2)], id="extra start"),
        pytest.param("abb", "b", [(0, 1)], id="extra end"),
        pytest.param("aaaaa", "a", [(0, 1), (2, 3)], id="one event as start and end"),
    ],
)
def test_starts_are_paired_with_ends(load_events, names, end, expected_ranges):
    trace = load_events({"task.0": list(enumerate(names))})
    assert select_rows(trace.ranges("a", end), "start end") == expected_ranges
