"""Operation totals and rates by job class."""

import pytest

import corehours
from corehours import CorehoursWarning
from support.kronos_results import build_results, write_run_directory, write_two_job_run
from support.samples import select_rows


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return corehours.load(write_two_job_run(tmp_path_factory.mktemp("run")))


def test_class_pattern_matches_at_the_start_of_the_label(trace):
    assert trace.filter(label=".*/parallel").jobs().height == 2
    with pytest.warns(CorehoursWarning, match="start of a label"):
        assert trace.filter(label="parallel").jobs().height == 0


def test_job_in_several_classes_counts_once_in_all_classes(trace):
    totals = trace.classes({"all": "", "model": "model"})
    assert select_rows(totals, "class jobs operations elapsed") == [
        ("all_classes", 2, 1332, 18),
        ("all", 2, 1332, 18),
        ("model", 1, 666, 9),
    ]
    assert select_rows(totals.head(1), "rate unit") == [(pytest.approx(74e-9), "Gflop/s")]


def test_rates_are_relative_to_the_first_run(tmp_path, run_cli):
    slow_run, fast_run = (
        write_run_directory(tmp_path / name, ("a", build_results(9, {"durations": [duration], "flops": [8]})))
        for name, duration in (("z-slow", 4), ("a-fast", 1))
    )
    rows = run_cli("classes", slow_run, fast_run, "--class", "A=a", "--output=json").rows
    expected_rates = [("all_classes", 1), ("all_classes", 4), ("A", 1), ("A", 4)]
    assert [(row["class"], row["relative"]) for row in rows] == expected_rates
