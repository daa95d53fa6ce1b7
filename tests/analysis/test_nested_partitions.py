"""The analyses of events and counters give the same result for any partitioning of jobs, pilots and commands."""

import warnings
from random import Random

import pytest
from polars.testing import assert_frame_equal

import corehours
from support.nested_sources import write_nested_sources

RUN = ("start,exec_start", "end,exec_stop")
ANALYSES = {
    "durations": lambda trace: trace.durations(*RUN),
    "union": lambda trace: trace.durations(*RUN, union=True),
    "statistics": lambda trace: trace.durations(*RUN, by="user,queue"),
    "ranges": lambda trace: trace.stream("ranges", *RUN).collect(),
    "merged ranges": lambda trace: trace.ranges("submit", "start", union=True),
    "concurrency": lambda trace: trace.stream("concurrency", *RUN).collect(),
    "nodes": lambda trace: trace.concurrency(count="nodes"),
    "peak": lambda trace: trace.concurrency("submit", "start", count="cores", peak=True),
    "samples": lambda trace: trace.concurrency(every="7d", count="gpus"),
    "rate": lambda trace: trace.rate("start,exec_start"),
    "binned rate": lambda trace: trace.rate("submit,end", "5d", first=True, trim=True),
    "frames": lambda trace: trace.series("cpu_time"),
    "totals": lambda trace: trace.series("flops", by="label"),
    "bins": lambda trace: trace.series("cpu_time", nbins=7, by="user"),
    "classes": lambda trace: trace.classes({"model": "model"}),
}
FILTERS = [{"since": "2026-02-01", "until": "2026-02-08"}, {"user": "u1"}]


def run_analysis(name, sources, filters):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = ANALYSES[name](corehours.load(*sources, timezone="UTC").filter(**filters))
    return result, sorted(str(warning.message) for warning in caught)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANALYSES)
def test_result_does_not_depend_on_partitioning(name, tmp_path, monkeypatch):
    random = Random(name)
    jobs, *paths = write_nested_sources(tmp_path, random.randrange(1000))
    sources = [jobs.sample(fraction=1, shuffle=random.random() < 0.3, seed=1), *paths]
    filters = random.choice([{}, {}, *FILTERS])
    expected_result, expected_warnings = run_analysis(name, sources, filters)
    monkeypatch.setenv("COREHOURS_PARTITION_ROWS", "8" if name in ("frames", "totals", "bins", "classes") else "50")
    result, actual_warnings = run_analysis(name, sources, filters)
    assert_frame_equal(result, expected_result, rel_tol=1e-9, abs_tol=1e-6)
    assert actual_warnings == expected_warnings
