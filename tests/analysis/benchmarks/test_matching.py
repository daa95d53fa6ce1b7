"""Matching the benchmarks and cases of a later run with those of the reference."""

import polars as pl
import pytest

from corehours.errors import CorehoursWarning, UsageError
from support.benchmark_results import build_run, combine_cases
from support.comparisons import BASELINE, compare_one_metric, compare_tables, make_case, scale_baseline


def test_cases_are_matched_by_parameters():
    before = combine_cases(
        make_case(a="1", b="11"),
        make_case(scale_baseline(2), a="11", b="1"),
        make_case(a="2", b="2"),
        make_case(a="3", b="3"),
    )
    after = combine_cases(
        make_case(scale_baseline(2), b="1", a="11"),
        make_case(a="1", b="11"),
        make_case(state="timeout", a="3", b="3"),
        make_case(a="4", b="4"),
    )
    assert compare_tables(before, after).select("a", "verdict", "reason").rows() == [
        (1, "same", None),
        (11, "same", None),
        (2, "missing", "not in the later run"),
        (3, "missing", "timeout"),
        (4, "unclear", "no value in the reference"),
    ]


def test_context_selects_parameters_to_match():
    before = make_case(n="1", cc="gcc")
    after = make_case(scale_baseline(2), n="1", cc="icx")
    with pytest.warns(CorehoursWarning, match="context"):
        assert compare_tables(before, after)["verdict"].to_list() == ["missing", "unclear"]
    row = compare_one_metric(before, after, context="n")
    assert (row["n"], row["verdict"], row["differences"]) == (1, "better", "parameters cc=gcc → cc=icx")
    with pytest.warns(CorehoursWarning, match="count as repeats"):
        compare_tables(combine_cases(before, after), make_case(n="1"), context="n")


def test_context_accepts_node_list():
    before, after = (
        combine_cases(build_run(BASELINE, node_list="cn1"), build_run(scale_baseline(factor), node_list="cn2"))
        for factor in (1, 0.5)
    )
    result = compare_tables(before, after, context="node_list")
    assert result.select("node_list", "verdict").rows() == [("cn1", "same"), ("cn2", "worse")]


def test_one_sided_parameter_matters_only_if_it_varies():
    assert compare_one_metric(make_case(n="1"), make_case(n="1", new="x"))["verdict"] == "same"
    after = combine_cases(make_case(n="1", new="x"), make_case(n="1", new="y"))
    with pytest.warns(CorehoursWarning, match="in common"):
        assert compare_tables(make_case(n="1"), after).height == 3


def test_parameter_named_like_result_column_gets_prefix():
    row = compare_one_metric(make_case(low="1.10", key="x"), make_case(low="1.10", key="x"))
    assert (row["parameter_low"], row["key"], row["verdict"]) == ("1.10", "x", "same")


def test_all_benchmarks_of_reference_campaign_are_required():
    campaign = combine_cases(make_case(), make_case(name="hpl"))
    result = compare_tables(campaign, make_case())
    assert result.select("benchmark", "verdict").rows() == [("stream", "same"), ("hpl", "missing")]
    assert compare_one_metric(campaign, make_case(), benchmark="Stream")["verdict"] == "same"
    with pytest.raises(UsageError, match="nothing to compare"):
        compare_tables(campaign, make_case(name="ior"))


def test_reference_runs_of_other_benchmarks_are_ignored():
    assert compare_one_metric([make_case(name="STREAM"), make_case(name="hpl")], make_case())["verdict"] == "same"


def test_later_run_is_excluded_from_reference():
    old = build_run(BASELINE)
    new = build_run(scale_baseline(0.5))
    assert compare_one_metric([old, new], new)["before"] == pytest.approx(100)
    assert compare_one_metric(old, pl.concat([old, new]))["before"] == pytest.approx(100)
