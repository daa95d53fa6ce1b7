"""Patterns, their statistics, and result tables."""

import shutil

import pytest

import corehours
from corehours import bench
from support.jube_definitions import write_benchmark
from support.samples import CORPUS, select_rows


def test_legacy_idioms_produce_the_expected_tables(tmp_path):
    run = bench.start(shutil.copytree(CORPUS / "jube", tmp_path / "a b") / "habits.xml")
    assert select_rows(run.wait(), "case repeat state built") == [
        (case, repeat, "completed", repeat + 6) for repeat in (1, 2) for case in (1, 2)
    ]
    table = run.as_defined()
    assert table.columns == ["size", "scale_build", "built[s]", "ran_cnt", "files", "said", "paths"]
    assert table.rows() == [
        (size, "2.5", build_time, "1", "./deep/er/tool ./src/tool ./tool", "beside a5b second", "/opt:$paths")
        for size in ("9", "10")
        for build_time in ("7", "8")
    ]
    assert run.as_defined("pooled").rows() == [("9", "2"), ("10", "2")]


def test_standard_deviation_is_null_on_overflow(tmp_path):
    definition = write_benchmark(
        tmp_path,
        '<step name="a"><do>echo 1e200 1e200</do></step>',
        '<patternset name="s"><pattern name="n" type="int">$jube_pat_fp</pattern></patternset>',
        '<analyser name="n"><use>s</use><analyse step="a"><file>stdout</file></analyse></analyser>',
        '<result><use>n</use><table name="t"><column>n_max</column><column>n_std</column></table></result>',
    )
    assert select_rows(bench.run(definition), "n_max n_std") == [(1e200, None)]


def test_reading_a_run_does_not_evaluate_derived_patterns(tmp_path, fake_clock):
    marker = tmp_path / "evaluated"
    definition = write_benchmark(
        tmp_path,
        '<step name="a"/>',
        f'<patternset name="s"><pattern name="d" mode="python">os.mkdir("{marker}")</pattern></patternset>',
        '<analyser name="n"><use>s</use><analyse step="a"/></analyser>',
    )
    run = bench.start(definition)
    run.engine.advance()
    while run.engine.state.has_open_jobs:
        fake_clock.sleep(0.02)
        run.engine.refresh()
    with pytest.warns(corehours.CorehoursWarning, match="not finished"):
        corehours.load(run.directory)
    assert not marker.exists()
    run.wait()
    assert marker.exists()
