"""Event rates."""

import pytest

import corehours
from corehours import UsageError
from support.samples import MONTH_END, select_rows


@pytest.fixture(scope="module")
def trace():
    return corehours.load(MONTH_END, timezone="UTC")


def test_rate_is_the_event_count_over_the_bin_width(trace):
    rates = select_rows(trace.rate("start", "3h"), "time rate")
    assert [(time / 3600, round(rate * 3 * 3600)) for time, rate in rates] == [(3, 2), (6, 1), (9, 1)]


def test_misspelled_state_suggests_the_closest_name(trace):
    with pytest.raises(UsageError, match="did you mean running"):
        trace.rate("state:runing", "1h")
