"""Campaign files."""

import json
import shutil

import pytest
import yaml

import corehours
from corehours import bench
from support.samples import ROOT, select_rows


def test_ubench_campaign_is_one_run(run_bench, unclebench):
    result = run_bench(f"campaign -f {unclebench}/campaign.yaml --output json")
    assert result.exit_status == 1
    assert [row["benchmark"] for row in json.loads(result.stdout)] == ["nodescan"] * 2 + ["sumsq"] * 4
    assert "nodescan  1 completed, 1 failed" in result.stderr
    assert "FAILED" in result.stderr
    for name in ("sumsq", "nodescan"):
        expected = (unclebench / "expected" / f"campaign-{name}.csv").read_text()
        assert run_bench(f"results --table {name} --output csv").stdout == expected
    assert corehours.load(bench.find().directory).sql("select distinct name from results").height == 2


def test_native_campaign_is_compared_with_its_reference(run_cli, write_file, tmp_path):
    write_file(
        "name: a",
        "build: echo 1 >one",
        'run: echo rate=$(($(cat "$SOURCE_DIR/rate") + $REPEAT))',
        "repeat: 3",
        "metrics: {rate: {pattern: rate=(.*), better: higher}}",
        name="a.yaml",
    )
    campaign_file = write_file("benchmarks: [a.yaml]", name="campaign.yaml")
    command = ("bench", "campaign", campaign_file, "--scheduler=local", "--output=json")
    write_file(1000, name="rate")
    assert run_cli(*command, "--run-dir", tmp_path / "before").exit_status == 0
    write_file(500, name="rate")
    result = run_cli(*command, "-r", tmp_path / "before")
    assert result.exit_status == 1
    [row] = json.loads(result.stdout)
    assert (row["before"], row["after"], row["verdict"]) == (1002, 502, "worse")


@pytest.mark.usefixtures("compiler")
def test_example_campaign_completes(tmp_path):
    campaign_file = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "campaign.yaml"
    campaign = yaml.safe_load(campaign_file.read_text())
    # The full-size example takes seconds of CPU time.
    for benchmark in campaign["benchmarks"].values():
        benchmark.setdefault("parameters", {}).update(repeat=1, warmup=0)
    campaign["benchmarks"]["stream"]["parameters"]["mib"] = 8
    campaign_file.write_text(yaml.safe_dump(campaign, sort_keys=False))
    results = bench.campaign(campaign_file, scheduler="local")
    states = select_rows(results, "benchmark state")
    assert list(dict.fromkeys(states)) == [("stream", "completed"), ("flops", "completed")]
