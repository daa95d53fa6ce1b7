"""Verdicts, directions, histories and differences."""

import math

import polars as pl
import pytest

from corehours.errors import CorehoursWarning
from corehours.model.schema import COLUMNS
from support.benchmark_results import build_run
from support.comparisons import BASELINE, compare_one_metric, compare_tables, scale_baseline


@pytest.mark.parametrize(
    ("before", "after", "better", "verdict"),
    [
        (BASELINE, scale_baseline(0.95), "higher", "worse"),
        (BASELINE, scale_baseline(0.95), "lower", "better"),
        (BASELINE, scale_baseline(1.05), "lower", "worse"),
        (BASELINE, scale_baseline(0.99), "higher", "same"),  # significant, but below the threshold
        (BASELINE, scale_baseline(0.9805), "higher", "unclear"),
        (BASELINE, [70, 120, 80, 110, 90], "higher", "unclear"),
        (BASELINE, [90], "higher", "worse"),
        ([5, 5], [5, 5], "lower", "same"),
        ([0, 0], [0, 0], "lower", "same"),
        ([0, 0], [3, 3], "lower", "worse"),
        (BASELINE, [0, 0], "higher", "worse"),
        (scale_baseline(-1), scale_baseline(-1.1), "higher", "worse"),
        (BASELINE, [None, None], "higher", "missing"),
        ([None], BASELINE, "higher", "unclear"),
    ],
)
def test_verdict(before, after, better, verdict):
    row = compare_one_metric(build_run(before, better=better), build_run(after, better=better))
    assert row["verdict"] == verdict
    assert all(math.isfinite(row[name]) for name in ("change", "low", "high") if row[name] is not None)
    assert set(row) <= set(COLUMNS)


def test_single_values_are_compared_with_the_assumed_or_measured_noise():
    row = compare_one_metric(build_run([100]), build_run([10]), noise=None)
    assert (row["verdict"], row["change"]) == ("worse", -0.9)
    assert row["high"] == pytest.approx(0.1 * math.exp(1.9623 * 0.01 * math.sqrt(2)) - 1)
    assert compare_one_metric(build_run([100]), build_run([97]), noise=0.02)["runs_needed"] > 1
    row = compare_one_metric([build_run([value]) for value in BASELINE], build_run([50]))
    assert (row["verdict"], row["history"]) == ("worse", [*BASELINE, 50])


def get_doubling_verdict(unit, **options):
    tables = (build_run(values, better=None, unit=unit) for values in (BASELINE, scale_baseline(2)))
    return compare_one_metric(*tables, **options)["verdict"]


@pytest.mark.parametrize(
    ("unit", "verdict"), [("s", "worse"), ("us", "worse"), ("GB/s", "better"), ("GFlops", "better")]
)
def test_direction_follows_from_known_unit(unit, verdict):
    assert get_doubling_verdict(unit) == verdict


@pytest.mark.parametrize("unit", [None, "errors/s", "%"])
def test_direction_is_not_guessed_for_other_units(unit):
    with pytest.warns(CorehoursWarning, match="higher.* or .*lower"):
        assert get_doubling_verdict(unit) == "unclear"


def test_explicit_direction_overrides_unit():
    assert get_doubling_verdict("GB/s", lower="tri*") == "worse"


def test_changed_unit_gives_no_relative_change():
    row = compare_one_metric(build_run(scale_baseline(1000), unit="MB/s"), build_run(BASELINE, unit="GB/s"))
    assert (row["verdict"], row["change"], row["reason"]) == ("unclear", None, "the unit has changed: MB/s → GB/s")


def test_failed_repeat_fails_later_case_but_is_ignored_in_reference():
    flaky = build_run([*BASELINE, 1]).with_columns(state=pl.Series(["completed"] * 5 + ["failed"]))
    assert compare_one_metric(build_run(BASELINE), flaky)["reason"] == "in 1 of 6 repeats, failed"
    assert compare_one_metric(flaky, build_run(BASELINE))["verdict"] == "same"


def test_several_later_runs_give_a_history():
    result = compare_tables(*(build_run({"a": scale_baseline(factor), "b": BASELINE}) for factor in (1, 1, 0.5)))
    assert result.select("metric", "later", "verdict").rows()[:2] == [("a", "run 1", "same"), ("a", "run 2", "worse")]
    assert result["history"][0].to_list() == pytest.approx([100, 100, 50])


def test_environment_differences_are_listed():
    before = build_run(BASELINE, kernel_version="5.1", loaded_modules="gcc/12:fftw", node_list="cn[1-2]", cpu_model="x")
    after = build_run(
        BASELINE, kernel_version="6.1", loaded_modules="fftw:gcc/13", node_list="cn3", definition_hash="b"
    )
    expected = "kernel 5.1 → 6.1; modules gcc/12 → gcc/13; nodes cn[1-2] → cn3"
    assert compare_one_metric(before, after)["differences"] == expected
