"""The interval algebra, compared with a brute-force sum for each second."""

from collections import Counter
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corehours.model import intervals

SCHEMA = {"group": pl.String, "start": pl.Float64, "end": pl.Float64, "amount": pl.Float64}
TIMES = st.integers(0, 30)
INTERVAL = st.builds(
    lambda group, start, length, amount: (group, start, start + length, amount),
    st.sampled_from("ab"),
    TIMES,
    st.integers(0, 9),
    st.integers(1, 5),
)
INTERVAL_ROWS = st.lists(INTERVAL, max_size=12)
BIN_EDGES = st.lists(TIMES, min_size=2, max_size=8, unique=True).map(sorted)


def build_frame(rows):
    return pl.DataFrame(rows, SCHEMA, orient="row")


def sum_per_second(rows):
    """Return the nonzero sums of the amounts, by group and second."""
    sums = Counter()
    for group, start, end, amount in rows:
        for second in range(40):
            if start <= second < end:
                sums[group, second] += amount
    return +sums


@given(INTERVAL_ROWS)
def test_merged_intervals_cover_the_same_seconds_and_do_not_touch(rows):
    merged = intervals.merge_intervals(build_frame(rows), ["group"]).with_columns(amount=1).rows()
    assert sum_per_second(merged) == dict.fromkeys(sum_per_second(rows), 1)
    for (group, _, end, _), (next_group, next_start, _, _) in pairwise(merged):
        assert group != next_group or end < next_start


@given(INTERVAL_ROWS)
def test_sweep_returns_disjoint_intervals_with_the_sum_at_each_second(rows):
    sums = intervals.sweep_amounts(build_frame(rows), ["group"])
    assert sum_per_second(sums.rows()) == sum_per_second(rows)
    assert set(sum_per_second(sums.with_columns(amount=1).rows()).values()) <= {1}


@given(INTERVAL_ROWS, BIN_EDGES)
def test_clip_keeps_the_seconds_and_points_inside_the_window(rows, edges):
    window = range(edges[0], edges[-1])
    clipped = intervals.clip_intervals(build_frame(rows), window.start, window.stop).rows()
    assert sum_per_second(clipped) == {key: total for key, total in sum_per_second(rows).items() if key[1] in window}
    expected_points = [start for _, start, end, _ in rows if start == end and start in window]
    assert [start for _, start, end, _ in clipped if start == end] == expected_points


@given(INTERVAL_ROWS, BIN_EDGES)
def test_split_and_spread_assign_each_second_to_its_bin(rows, edges):
    expected = Counter()
    for (group, second), total in sum_per_second(rows).items():
        for bin_index, (bin_start, bin_end) in enumerate(pairwise(edges)):
            if bin_start <= second < bin_end:
                expected[bin_index, group] += total
    edge_series = pl.Series(edges, dtype=pl.Float64)
    totals = intervals.spread_over_bins(build_frame(rows), edge_series, ["group"])
    assert {(bin_index, group): total for bin_index, group, total in totals.rows()} == expected
    piece_totals = Counter()
    for group, start, end, amount, bin_index in intervals.split_intervals(build_frame(rows), edge_series).rows():
        piece_totals[bin_index, group] += amount * (end - start)
    assert +piece_totals == expected


def test_sweep_of_fractional_amounts_is_exactly_zero_in_a_gap():
    sums = intervals.sweep_amounts(build_frame([("a", 0, 2, 0.1), ("a", 1, 3, 0.2), ("a", 5, 6, 0.3)]))
    assert sums["amount"].to_list() == [0.1, pytest.approx(0.3), pytest.approx(0.2), 0, pytest.approx(0.3)]
