"""Running UncleBench's installed benchmarks."""

import pytest

import corehours
from corehours import bench
from support.samples import select_rows


@pytest.mark.parametrize(
    ("benchmark", "options", "expected_file", "exit_status"),
    [
        ("sumsq", "", "sumsq-desk.csv", 0),
        ("nodescan", "", "nodescan-desk.csv", 1),
        (
            "sumsq",
            "-w 3 -c comp_v:0,1 variant_v:1 GB_per_node:2 cores_per_NUMA_region:4",
            "sumsq-desk-overrides.csv",
            0,
        ),
    ],
)
def test_table_matches_unclebench(run_bench, unclebench, benchmark, options, expected_file, exit_status):
    assert run_bench(f"run --foreground -p desk -b {benchmark} {options}").exit_status == exit_status
    result = run_bench(f"results -p desk -b {benchmark} --as-defined --output csv")
    assert result.stdout == (unclebench / "expected" / expected_file).read_text()
    assert result.exit_status == exit_status


@pytest.mark.usefixtures("run_bench")
def test_metrics_belong_to_their_own_case():
    results = bench.run("nodescan", platform="desk")
    assert select_rows(results, "row col bw")[1::3] == [(1, 11, 112.5), (11, 1, 1102.5)]
    assert select_rows(results.filter(row=2, col=11), "bw state reason") == [(None, "failed", "no pattern matched")]


def test_override_must_apply_to_only_one_benchmark(run_bench):
    result = run_bench("run -p desk -b sumsq nodescan -c row:1 variant_v:1 --output json")
    cases = [(row["benchmark"], row["row"] or row["variant_name"]) for row in result.rows]
    assert cases == [("sumsq", "odd")] * 2 + [("nodescan", 1)] * 2
    assert "row does not apply to sumsq" in result.stderr


def test_native_and_installed_benchmarks_share_overrides(run_bench, write_file):
    definition = write_file("name: native", "run: 'true'", "parameters: {size: 1}", name="native.yaml")
    result = run_bench(
        f"run {definition} -p desk -b nodescan --scheduler local --set size=2 -c row:1 col:1 --output json"
    )
    assert [(row["size"], row["row"]) for row in result.rows] == [(2, None), (None, 1)]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("run -p desk -b sumsq -c comp_w:1", "no parameter 'comp_w'; did you mean comp_v"),
        ("run -p desk -b sumsq nodescan -c rov:1", "sumsq, nodescan: no parameter 'rov'; did you mean row"),
        ("run -p dsk -b sumsq", "did you mean desk"),
        ("run -p desk -b sumq", "did you mean sumsq"),
        ("run -p desk -b sumsq -w cn1", "requires a $submit that accepts sbatch's option -w"),
        ("run -b sumsq", "select a platform with --platform"),
        ("results -p desk -b sumsq", "has no runs"),
    ],
)
def test_usage_error_creates_no_directory(run_bench, unclebench, command_line, message):
    result = run_bench(command_line)
    assert message in result.stderr
    assert result.exit_status == 2
    assert not (unclebench / "runs").exists()


@pytest.mark.usefixtures("unclebench")
def test_run_requires_fetched_sources():
    with pytest.raises(corehours.UsageError, match="run: corehours bench fetch -b sumsq"):
        bench.start("sumsq", platform="desk")
