"""The mean of a dated rate over an interval."""

from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corehours import InputError
from corehours.model.rates import average_rates
from corehours.model.schema import TIMESTAMP
from corehours.model.time_axis import EPOCH, Clock

CLOCK = Clock(EPOCH + timedelta(days=20_000), "UTC")
KEYS = ["queue", "account"]
ROW_SCHEMA = {"queue": pl.String, "account": pl.String, "start": pl.Float64, "end": pl.Float64}
NAMES = st.sampled_from([None, "a", "b"])
BOUNDS = st.none() | st.integers(0, 12)


def compute_means(rules, rows, clock=CLOCK):
    """Each of `rules` is (queue, account, start, end, rate), and each of `rows` is (queue, account, start, end)."""
    table = pl.DataFrame(rules, ROW_SCHEMA | {"rate": pl.Float64}, orient="row").with_columns(
        start_time=CLOCK.to_timestamp_column(pl.col("start")).cast(TIMESTAMP),
        end_time=CLOCK.to_timestamp_column(pl.col("end")).cast(TIMESTAMP),
    )
    means = average_rates(table, {"rate": pl.col("rate")}, KEYS, clock).struct.unnest()
    return pl.DataFrame(rows, ROW_SCHEMA, orient="row").select(means).rows()


def list_applicable_rates(rules, queue, account, second):
    matches = [
        ((rule_queue is not None) + (rule_account is not None), rate)
        for rule_queue, rule_account, start, end, rate in rules
        if rule_queue in (None, queue) and rule_account in (None, account)
        if (start is None or start <= second) and (end is None or second < end)
    ]
    return [rate for specificity, rate in matches if specificity == max(matches)[0]]


@pytest.mark.slow
@given(
    st.lists(st.tuples(NAMES, NAMES, BOUNDS, BOUNDS, st.integers(0, 9)), max_size=5),
    st.lists(st.tuples(NAMES, st.sampled_from([None, "a", "c"]), st.integers(-2, 13), st.integers(0, 9)), max_size=4),
)
def test_mean_equals_the_mean_over_each_second(rules, jobs):
    rows = [(queue, account, start, start + length) for queue, account, start, length in jobs]
    rates_by_row = [
        [list_applicable_rates(rules, queue, account, second) for second in range(start, max(end, start + 1))]
        for queue, account, start, end in rows
    ]
    if any(len(rates) > 1 for seconds in rates_by_row for rates in seconds):
        with pytest.raises(InputError, match="equally specific"):
            compute_means(rules, rows)
        return
    for actual, seconds in zip(compute_means(rules, rows), rates_by_row, strict=True):
        rates = [rates[0] for rates in seconds if rates]
        expected = (sum(rates) / len(seconds), len(rates) / len(seconds)) if rates else (None, None)
        assert actual == pytest.approx(expected)


def test_interval_without_dates_has_only_undated_rates():
    rules = [("a", None, None, None, 2), ("b", None, None, 5, 3), ("b", None, 5, None, 4)]
    expected = [(2, 1), (None, None)]
    assert compute_means(rules, [("a", None, None, None), ("b", None, None, None)]) == expected
    assert compute_means(rules, [("a", None, 0, 9), ("b", None, 0, 9)], Clock(EPOCH, "UTC")) == expected


def test_short_interval_is_exact_after_years_of_hourly_rates():
    rules = [(None, None, hour * 3600, hour * 3600 + 3600, 100.1 + hour % 7) for hour in range(50_000)]
    boundary = 49_000 * 3600
    [(rate, coverage)] = compute_means(rules, [(None, None, boundary - 0.5, boundary + 0.5)])
    assert (rate, coverage) == (pytest.approx((106.1 + 100.1) / 2, rel=1e-14), 1)
