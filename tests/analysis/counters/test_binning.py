"""Counters in time bins, with both values of `spread`."""

import math
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corehours
from corehours import CorehoursWarning
from support.kronos_results import build_results, write_two_job_run
from support.samples import select_rows


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return corehours.load(write_two_job_run(tmp_path_factory.mktemp("run")))


def test_frames_are_divided_by_their_overlap(trace):
    bins = trace.series("flops", bins=[4, 8, 12])
    assert select_rows(bins, "time value elapsed processes") == [(4, 814, 6, 4), (8, 370, 8, 3), (12, 148, 4, 2)]


def test_kronos_spread_reproduces_the_figures_of_kronos(trace):
    bins = trace.series("flops", bins="4,8,12", spread="kronos")
    assert select_rows(bins, "time value elapsed processes") == [(4, 777, 5, 5), (8, 333, 7, 3), (12, 222, 6, 2)]


def test_frames_that_end_on_a_bin_edge_stay_in_that_bin():
    rank = {"durations": [4], "flops": [10]}
    assert corehours.load(build_results(4, rank, rank)).series("flops", bins=[4, 8])["value"].to_list() == [20, 0]


@pytest.mark.parametrize("spread", ["overlap", "kronos"])
@pytest.mark.parametrize("bins", [{"every": "4s"}, {"every": 0.7}, {"nbins": 1}, {"nbins": 1000}, {"every": "day"}])
def test_even_bins_preserve_the_total(trace, bins, spread):
    assert trace.series("flops", spread=spread, **bins)["value"].sum() == pytest.approx(1332)


def test_extra_bin_holds_the_frames_after_the_last_end(trace):
    with pytest.warns(CorehoursWarning, match="one more bin"):
        assert select_rows(trace.series("flops", bins=[4, 8]), "time value") == [(4, 814), (8, 370), (11, 148)]


def test_label_filter_keeps_the_origin_of_the_run(trace):
    assert trace.filter(label="post/").series("flops", bins=[2, 12])["value"].to_list() == [0, 666]


def test_since_and_until_clip_the_frames(trace):
    assert trace.filter(since=4, until=8).series("flops", nbins=1)["value"].to_list() == [370]


# A rank is a list of frames, each with a duration and a value. A job is its end time and its ranks.
RANKS = st.lists(st.tuples(st.sampled_from([0.25, 1, 1.5, 4]), st.integers(0, 3)), min_size=1, max_size=5)
JOBS = st.tuples(st.integers(20, 30), st.lists(RANKS, min_size=1, max_size=3))
RUN_END = 40


def load_jobs(jobs):
    documents = []
    for end, ranks in jobs:
        frame_columns = (zip(*frames, strict=True) for frames in ranks)
        rank_series = [{"durations": list(durations), "flops": list(values)} for durations, values in frame_columns]
        documents.append(build_results(end, *rank_series))
    return corehours.load(*documents)


def list_job_frames(jobs):
    """Return each job's start and its non-zero frames as `(end, rank, duration, value)`, in seconds from the origin."""
    starts = [end - max(sum(duration for duration, _ in frames) for frames in ranks) for end, ranks in jobs]
    job_frames = []
    for start, (_, ranks) in zip(starts, jobs, strict=True):
        offset = start - min(starts)
        frames = [
            (offset + end, rank, duration, value)
            for rank, frames in enumerate(ranks)
            for (duration, value), end in zip(frames, accumulate(duration for duration, _ in frames), strict=True)
            if value
        ]
        job_frames.append((offset, sorted(frames)))
    return job_frames


def compute_overlap_bins(job_frames, edges):
    """Return `(value, elapsed, processes)` for each bin."""
    bins = []
    for bin_start, bin_end in pairwise(edges):
        total_value, elapsed, processes = 0, 0, set()
        for job_index, (_, frames) in enumerate(job_frames):
            for end, rank, duration, value in frames:
                if (overlap := min(end, bin_end) - max(end - duration, bin_start)) > 0:
                    total_value += value * overlap / duration
                    elapsed += overlap
                    processes.add((job_index, rank))
        bins.append((total_value, elapsed, len(processes)))
    return bins


def compute_kronos_values(job_frames, bin_width):
    values = [0] * int(RUN_END / bin_width)
    for previous_end, frames in job_frames:
        for end, _, _, value in frames:
            first_bin = math.floor(previous_end / bin_width)
            touched_bins = range(first_bin, max(math.ceil(end / bin_width), first_bin + 1))
            for index in touched_bins:
                values[index] += value / len(touched_bins)
            previous_end = end
    return values


@settings(max_examples=20)
@given(st.lists(JOBS, min_size=3, max_size=8), st.sets(st.integers(1, 59), max_size=8), st.sampled_from([0.5, 2, 5]))
def test_both_spreads_match_brute_force(jobs, half_second_edges, bin_width):
    trace, job_frames = load_jobs(jobs), list_job_frames(jobs)
    uneven_ends = [*sorted(edge / 2 for edge in half_second_edges), RUN_END]
    expected_bins = [pytest.approx(sums, abs=1e-9) for sums in compute_overlap_bins(job_frames, [0, *uneven_ends])]
    assert select_rows(trace.series("flops", bins=uneven_ends), "value elapsed processes") == expected_bins

    expected_values = compute_kronos_values(job_frames, bin_width)
    even_ends = [bin_width * (index + 1) for index in range(len(expected_values))]
    values = trace.series("flops", bins=even_ends, spread="kronos")["value"]
    assert values.to_list() == pytest.approx(expected_values, abs=1e-9)
