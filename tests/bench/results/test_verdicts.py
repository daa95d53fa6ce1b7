"""The pass/fail policy."""

import polars as pl
import pytest

from corehours import bench
from corehours.bench.results import verdicts


@pytest.mark.parametrize(
    ("state", "expected"),
    [("completed", False), ("running", False), ("unknown", False), ("timeout", True), ("cancelled", True)],
)
def test_only_ended_cases_can_fail(state, expected):
    assert verdicts.has_failed_cases(pl.DataFrame({"state": ["pending", state]})) == expected


@pytest.mark.parametrize(
    ("node_verdicts", "expected"),
    [(["ok", "untested"], False), (["ok", "slow"], True), (["ok", "failed"], True), (["untested"], True)],
)
def test_screening_requires_an_ok_node_and_no_bad_one(node_verdicts, expected):
    assert verdicts.has_screening_failed(pl.DataFrame({"verdict": node_verdicts})) == expected


def test_campaign_fails_on_regression_or_failed_case(run_benchmark):
    fast = run_benchmark(1000)
    slow = run_benchmark(900)
    cases = bench.find(slow).results()
    assert verdicts.evaluate_campaign(slow, cases, reference=None) == (False, None)
    assert verdicts.evaluate_campaign(slow, cases, str(fast)).has_failed
    assert not verdicts.evaluate_campaign(fast, cases, str(slow)).has_failed
    assert verdicts.evaluate_campaign(fast, cases.with_columns(state=pl.lit("failed")), str(slow)).has_failed
