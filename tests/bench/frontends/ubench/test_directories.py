"""UncleBench's platform, benchmark and run directories."""

import stat

import pytest

from corehours import bench


def test_runs_are_selected_by_platform_benchmark_and_id(run_bench, write_file):
    run_bench("run -p desk -b nodescan -c row:1 col:1")
    run_bench(f"run -p desk -b nodescan -f {write_file('row: 11', 'col: [1, 11]')}")
    runs = run_bench("list -p desk -b nodescan --output json").rows
    assert [(row["id"], row["cases"]) for row in runs] == [(0, 1), (1, 2)]
    assert [row["bw"] for row in run_bench("results -p desk -b nodescan -i 0 --output json").rows] == [102.5]
    assert "bandwidth 1112.5" in run_bench("log -p desk -b nodescan").stdout
    parameters = run_bench("params -p desk -b nodescan --output json").rows
    assert {"name": "row", "value": "1,2,11", "kind": "parameter"} in parameters


def test_benchmark_copy_is_writable_and_excludes_runs(run_bench, unclebench):
    source_directory = unclebench / "benchmarks/nodescan"
    (source_directory / "benchmark_runs/000000/000000_execute").mkdir(parents=True)
    (source_directory / "benchmark_runs/000000/ubench.log").touch()
    (source_directory / "dangling").symlink_to("missing")
    source_directory.chmod(0o555)
    for _ in range(2):
        assert run_bench("run -p desk -b nodescan -c row:1 col:1").exit_status == 0
    home_directory = unclebench / "runs/desk/nodescan"
    assert home_directory.stat().st_mode & stat.S_IWUSR
    assert (home_directory / "probe.sh").read_text() == (source_directory / "probe.sh").read_text()
    assert list(home_directory.glob("*/*/ubench.log")) == []


@pytest.mark.usefixtures("run_bench")
def test_platform_family_and_user_config_file(unclebench, monkeypatch, tmp_path):
    family = unclebench / "platform" / "desk"
    (family / "Big").mkdir()
    (family / "Big/nodetype.xml").write_text('<jube><parameter name="cores_per_NUMA_region">8</parameter></jube>')
    parameter = '<parameter name="cores_per_NUMA_region" type="int">2</parameter>'
    include = '<include from="nodetype.xml" path="parameter" tag="big,small"/>'
    (family / "platform.xml").write_text((family / "platform.xml").read_text().replace(parameter, include))
    monkeypatch.delenv("UBENCH_RUN_DIR_BENCH")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".unclebench").mkdir()
    (tmp_path / ".unclebench/ubench.conf").write_text("[WORK_DIR]\nUBENCH_RUN_DIR_BENCH = ~/configured\n")
    assert bench.run("sumsq", platform="big", nodes="2", set={"variant_v": 0})["tasks"].to_list() == [16]
    assert bench.find().directory == tmp_path / "configured/big/sumsq/benchmark_runs/000000"
