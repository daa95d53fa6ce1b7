"""Loading the runs to compare, and the `bench compare` command."""

import json
from xml.etree import ElementTree

import pytest

from corehours import bench
from support.benchmark_results import combine_cases
from support.comparisons import make_case, scale_baseline
from support.samples import ROOT


def test_command_accepts_directories_ids_and_stores(run_cli, run_benchmark, tmp_path):
    first = run_benchmark(1000, run_dir=tmp_path / "good/a")
    second = run_benchmark(1001, run_dir=tmp_path / "good/b")
    slow = run_benchmark(900, run_dir=tmp_path / "slow")
    assert run_cli("bench", "compare", first, second, "--noise=0", "--output=json").rows[0]["verdict"] == "same"
    assert run_cli("import", tmp_path / "good", "--store", tmp_path / "store").exit_status == 0
    for reference in ([tmp_path / "good"], [tmp_path / "store"], ["-r", 2, "-b", "test", "-i", 1]):
        exit_status, stdout, stderr = run_cli("bench", "compare", *reference, slow, "--output=json")
        [row] = json.loads(stdout)
        assert (exit_status, row["verdict"], row["history"]) == (1, "worse", pytest.approx([1000.2, 1001.2, 900.2]))
        assert "slow: definition" in stderr
        assert "runs of test differ in their definition" in stderr
    assert "1,000 1,001 900" in run_cli("bench", "compare", 1, 2, 3).stdout
    assert run_cli("bench", "compare", first, slow, "--threshold=20%").exit_status == 0


def test_run_objects_are_labelled_by_directory(run_benchmark):
    before, *after = (bench.find(run_benchmark(value)) for value in (1000, 1001, 900))
    result = bench.compare(before, *after, noise=0)
    assert result.select("later", "verdict").rows() == [
        (str(after[0].directory), "same"),
        (str(after[1].directory), "worse"),
    ]


def test_junit_report_escapes_parameter_values(tmp_path):
    markup = '<a href="x">&\x1b'
    before = combine_cases(
        make_case(tag=markup), make_case(tag="removed"), make_case(tag="same"), make_case(tag="noisy")
    )
    after = combine_cases(
        make_case(scale_baseline(0.5), tag=markup), make_case(tag="same"), make_case([50, 150], tag="noisy")
    )
    bench.compare(before, after, noise=0, junit=tmp_path / "report.xml")
    root = ElementTree.parse(tmp_path / "report.xml").getroot()
    assert [root.get(count) for count in ("tests", "failures", "skipped")] == ["4", "2", "1"]
    testcase = root.find("testsuite/testcase")
    assert testcase.get("name") == 'triad [tag=<a href="x">&\\x1b]'
    assert testcase.find("failure").get("message").startswith("worse: 100 → 50, -50.0%")


def test_invalid_arguments_are_reported(run_cli, run_benchmark, tmp_path, subtests):
    directory = run_benchmark(1, parameters={"tag": ["x"]})
    for arguments, message in [
        (["--context=tga"], "did you mean tag"),
        (["--higher=m"], "no metric 'm'"),
        (["--higher=n", "--lower=n"], "both"),
        (["-b", "tset"], "did you mean test"),
        (["--noise=much"], "--noise is a percentage"),
        (["--threshold=nan"], "0% or more"),
        (["--confidence=100%"], "99.99%"),
        (["nowhere"], "nowhere is not a file"),
        ([ROOT / "examples/sacct.txt"], "no benchmark results"),
    ]:
        with subtests.test(message):
            result = run_cli("bench", "compare", directory, 1, *arguments, "--repository", tmp_path / "none")
            assert (result.exit_status, result.stdout) == (2, "")
            assert message in result.stderr


def test_unclear_verdict_fails_on_request(run_cli, run_benchmark):
    arguments = ["bench", "compare", run_benchmark(1000), run_benchmark(990), "--noise=5%", "--output=json"]
    assert [row["verdict"] for row in run_cli(*arguments).rows] == ["unclear"]
    exit_status, _, _ = run_cli(*arguments, "--fail-on-unclear")
    assert exit_status == 1
