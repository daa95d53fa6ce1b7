"""Run directories that UncleBench created."""

import json

import pytest

import corehours
from corehours import bench


@pytest.fixture
def run_directory(unclebench):
    return unclebench / "recorded/sumsq"


def test_find_names_the_creator_of_a_foreign_run(run_directory):
    with pytest.raises(corehours.UsageError, match=r"sumsq .* UncleBench"):
        bench.find(run_directory)


def test_as_defined_prints_the_recorded_table(run_cli, run_directory):
    table_file = run_directory / "ubench_results.dat"
    command = ("bench", "results", run_directory, "--as-defined")
    assert run_cli(*command, "--output=csv").stdout == table_file.read_text()
    table_file.write_text("nodes,custom_nodes_id,duration\n7,cn[10,13-17],long\n")
    assert run_cli(*command).stdout.split()[3:] == ["7", "cn[10,13-17]", "long"]
    table_file.write_text("a,b\n\n1,2,3\n")
    assert "ubench_results.dat, line 3: expected 2 cells, found 3" in run_cli(*command).stderr


def test_results_need_neither_table_nor_work_packages(run_cli, run_directory):
    (run_directory / "ubench_results.dat").unlink()
    assert "has no result table" in run_cli("bench", "results", run_directory, "--as-defined").stderr
    assert "has no workpackages.xml" in run_cli("bench", "log", run_directory).stderr
    rows = run_cli("bench", "results", run_directory, "--output=json").rows
    assert {row["metric"] for row in rows} == {"total", "terms", "mean"}


def test_results_are_repaired_from_the_table(run_cli, unclebench):
    result = run_cli("bench", "results", unclebench / "recorded/nodescan", "--output=json")
    assert result.exit_status == 1
    bandwidths = {
        tuple(json.loads(row["parameters"]).values()): row["value"]
        for row in json.loads(result.stdout)
        if row["metric"] == "bw"
    }
    assert bandwidths["1", "1", "11"] == 112.5
    assert bandwidths["1", "11", "1"] == 1102.5
