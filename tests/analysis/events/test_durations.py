"""Durations between two points."""

import pytest

import corehours
from corehours import UsageError
from support.samples import MONTH_END


@pytest.fixture(scope="module")
def trace():
    return corehours.load(MONTH_END, timezone="UTC")


def test_time_filter_clips_durations(trace):
    assert trace.filter(until="2024-02-01").durations("start", "end")["duration"].to_list() == [14400, 7200]


def test_misspelled_event_suggests_the_closest_name(trace):
    with pytest.raises(UsageError, match="did you mean start"):
        trace.durations("strat", "end")


@pytest.mark.parametrize("arguments", [{}, {"start": "start"}, {"start": "start", "end": "end", "set": "task"}])
def test_either_two_points_or_a_set_is_required(trace, arguments):
    with pytest.raises(UsageError, match="either both `start=` and `end=`, or `set=`"):
        trace.durations(**arguments)
