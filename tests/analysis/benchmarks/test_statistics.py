"""Confidence intervals, and the error rates of the comparison on simulated runs."""

import math
from random import Random

import polars as pl
import pytest

from corehours.analysis.benchmarks.statistics import compute_critical_t
from support.benchmark_results import build_run, simulate_run
from support.comparisons import compare_one_metric, compare_tables


def measure_alarm_rate(*, trial_count, reference_count=1, drift=0.0, slowdown=0.0, noise=0):
    """Return the fraction of trials in which any metric is `worse`; with a `slowdown`, the slowed metric."""
    random = Random(7)
    alarm_count = 0
    for _ in range(trial_count):
        reference = pl.concat(simulate_run(random, drift) for _ in range(reference_count))
        verdicts = compare_tables(reference, simulate_run(random, drift, slowdown), noise=noise)["verdict"]
        alarm_count += "worse" in (verdicts.head(1) if slowdown else verdicts)
    return alarm_count / trial_count


@pytest.mark.slow
@pytest.mark.parametrize(("drift", "noise"), [(0, 0), (0.01, None)])
def test_false_alarm_rate_is_within_confidence_level(drift, noise):
    assert measure_alarm_rate(trial_count=40, drift=drift, noise=noise) <= 0.05


def test_five_percent_slowdown_is_detected():
    assert measure_alarm_rate(trial_count=20, slowdown=0.05) >= 0.9


@pytest.mark.slow
def test_several_reference_runs_account_for_drift():
    assert measure_alarm_rate(trial_count=40, reference_count=10, drift=0.01) < 0.05


def test_two_reference_runs_detect_a_halving():
    random = Random(1)
    result = compare_tables([simulate_run(random, 0.01), simulate_run(random, 0.01)], simulate_run(random, 0.01, 0.5))
    assert result["verdict"][0] == "worse"


@pytest.mark.parametrize(
    ("degrees_of_freedom", "alpha", "expected"),
    [
        # Closed forms; the first is the Cauchy distribution.
        (1, 1e-6, 1 / math.tan(math.pi / 2e6)),
        (2, 1e-4, math.sqrt(2 / (1e-4 * (2 - 1e-4)) - 2)),
        # From printed tables.
        (4, 0.05, 2.7764),
        (8, 0.001, 5.0413),
        (30, 0.01, 2.75),
        (1000, 0.05, 1.9623),
    ],
)
def test_critical_value_of_t_distribution(degrees_of_freedom, alpha, expected):
    assert compute_critical_t(degrees_of_freedom, alpha) == pytest.approx(expected, rel=3e-5)


def test_welch_interval_widens_with_comparison_count():
    before = [98, 99, 100, 101, 102]
    after = [88.2, 89.1, 90, 90.9, 91.8]
    row = compare_one_metric(build_run(before), build_run(after))
    half_width = 2.306 * math.sqrt(2 * 2.5e-4 / 5)  # 8 degrees of freedom
    expected = (100, 90, -0.1, 0.9 / math.exp(half_width) - 1, 0.9 * math.exp(half_width) - 1)
    assert [row[name] for name in ("before", "after", "change", "low", "high")] == pytest.approx(expected, rel=1e-4)
    five_metrics = compare_tables(*(build_run(dict.fromkeys("abcde", values)) for values in (before, after)))
    assert five_metrics["high"][0] == pytest.approx(0.9 * math.exp(half_width / 2.306 * 3.3554) - 1, rel=1e-4)


def test_suggested_repeat_count_gives_a_verdict():
    def compare_repeats(repeat_count):
        offsets = [(-1) ** index * 3 for index in range(repeat_count)]
        return compare_one_metric(*(build_run([mean + offset for offset in offsets]) for mean in (100, 96)))

    row = compare_repeats(4)
    assert (row["verdict"], row["runs_needed"]) == ("unclear", None)
    assert f"about {row['repeats_needed']} repeats" in row["reason"]
    assert compare_repeats(row["repeats_needed"])["verdict"] == "worse"
    assert compare_repeats(row["repeats_needed"] // 2)["verdict"] == "unclear"
