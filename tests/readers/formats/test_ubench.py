"""Reading UncleBench result files, including those that corehours exports."""

import json
import shutil

import pytest
import yaml

import corehours
from corehours.errors import CorehoursWarning, InputError
from support.definitions import write_definition
from support.samples import ROOT

RECORDED = ROOT / "tests/corpus/unclebench/recorded"
JOB = {
    "job_id_ubench": "4711",
    "job_name": "hpl",
    "job_elasped": "1-00:01:05",
    "job_nodelist": ["cn01", "cn02"],
    "job_submit_time": "2020-04-06T15:11:35",
    "job_start_time": "2020-04-06T15:20:00",
    "jube_benchmark_start": "2020-04-06T15:11:34",
    "submit": "sbatch",
}


def get_metric_values(trace, metric):
    rows = trace.table("results").filter(metric=metric).select("parameters", "repeat", "value").rows()
    return [(*json.loads(parameters).values(), repeat, value) for parameters, repeat, value in rows]


@pytest.fixture
def load_packages(write_file):
    """Load a results file with the given work packages, source with the parameter n=1 unless it overrides it."""

    def load_packages(*packages, **options):
        runs = {str(index): {"context_fields": ["n"], "n": "1", **package} for index, package in enumerate(packages)}
        document = {"Benchmark_name": "hpl", "Date": "Mon Apr  6 15:11:34 2020", "runs": runs}
        return corehours.load(write_file(yaml.safe_dump(document)), **{"timezone": "Europe/Paris", **options})

    return load_packages


def test_results_have_values_and_units():
    trace = corehours.load(RECORDED / "sumsq")
    results = trace.table("results")
    assert get_metric_values(trace, "total")[1] == ("1", "2", "odd", "gcc-plain", 1, 166650)
    assert set(results.select("metric", "unit").rows()) == {("mean", "units"), ("terms", None), ("total", None)}
    assert (results.height, results["run"].n_unique(), trace.jobs().height) == (12, 1, 0)


def test_mixed_cases_are_separated_by_result_table_or_else_null():
    with_table = corehours.load(RECORDED / "nodescan")
    assert [row[-1] for row in get_metric_values(with_table, "bw")] == [102.5, 112.5, 202.5, None, 1102.5, 1112.5]
    assert with_table.table("results").filter(metric="bw")["state"][3] == "failed"
    with pytest.warns(CorehoursWarning, match=r"line \d+: run [14]: UncleBench mixed"):
        without_table = corehours.load(RECORDED / "nodescan/bench_results.yaml")
    assert [row[-1] for row in get_metric_values(without_table, "bw")] == [102.5, None, 202.5, None, None, 1112.5]


def test_log_is_placeholder_until_results_are_imported(tmp_path):
    log = RECORDED / "sumsq/ubench.log"
    [row] = corehours.load(log, timezone="Europe/Paris").table("results").to_dicts()
    assert (row["name"], row["state"], str(row["submit_time"])) == ("sumsq", "unknown", "2027-01-04 16:59:43+00:00")
    for source in (log, shutil.make_archive(tmp_path / "old", "gztar", RECORDED / "sumsq"), log):
        corehours.import_into(tmp_path / "store", source)
    assert corehours.load(tmp_path / "store").table("results")["state"].to_list() == ["completed"] * 12


def test_only_iterations_are_repeats(load_packages):
    two_rows = {"results_bench": {"t": ["3", "4"]}}
    assert get_metric_values(
        load_packages(*({**two_rows, "jube_wp_iteration": iteration} for iteration in ("0", "1"))), "t"
    ) == [("1", 1, 3), ("1", 2, 4)]
    assert get_metric_values(
        load_packages(*({"results_bench": {"t": "3"}, "jube_wp_iteration": iteration} for iteration in ("0", "1"))), "t"
    ) == [("1", 1, 3)]
    expected = [("1", "1", 1, 3), ("1", "2", 1, 4)]
    assert get_metric_values(load_packages(two_rows), "t") == expected
    with pytest.warns(CorehoursWarning, match="differ only in size"):
        assert get_metric_values(load_packages(two_rows | {"size": "8"}, two_rows | {"size": "9"}), "t") == expected


def test_failed_package_is_missing_in_comparison(load_packages):
    completed = load_packages({"results_bench": {"t": "3"}})
    failed = load_packages({"results_bench": "failed"})
    with pytest.warns(CorehoursWarning):
        assert set(corehours.bench.compare(completed, failed)["verdict"]) == {"missing"}


def test_benchmark_with_only_log_is_missing_in_comparison(tmp_path):
    shutil.copytree(RECORDED, tmp_path / "later")
    (tmp_path / "later/sumsq/bench_results.yaml").unlink()
    with pytest.warns(CorehoursWarning):
        result = corehours.bench.compare(RECORDED, tmp_path / "later")
    assert result.filter(benchmark="sumsq", verdict="missing").height == 12


def test_recorded_job_is_read_unless_unrelated(load_packages):
    package = JOB | {"results_bench": {"t": "3"}}
    trace = load_packages(package)
    [job] = trace.jobs().to_dicts()
    assert (job["job_id"], job["duration"], job["node_list"], job["cores"]) == ("4711", 86_465, "cn[01-02]", None)
    assert (str(job["start_time"]), trace.table("results")["job_id"][0]) == ("2020-04-06 13:20:00+00:00", "4711")
    printed_number = {"job_id_ubench": "3", "results_bench": {"t": "3"}}
    for unrelated_package in (
        printed_number,
        package | {"submit": "bash"},
        package | {"job_submit_time": "2019-01-01T00:00:00"},
    ):
        trace = load_packages(unrelated_package)
        assert (trace.jobs().height, trace.table("results")["job_id"][0]) == (0, None)


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        ({"results_bench": {"t": "1,5"}}, "not a number"),
        ({}, "no results_bench"),
        ({"results_bench": {"t": ["1", "2"], "u": "1"}}, "differ in length"),
        ({"results_bench": {"t": {"a": "b"}}}, "takes one value"),
        ({"results_bench": "failed", "context_fields": ["m"]}, "context field m"),
    ],
)
def test_invalid_package_is_reported_and_others_are_read(package, cause, load_packages):
    packages = {"results_bench": {"t": "3"}}, package | {"n": "2"}
    with pytest.warns(CorehoursWarning, match=rf"line \d+: .*{cause}"):
        assert get_metric_values(load_packages(*packages), "t")[0] == ("1", 1, 3)
    with pytest.raises(InputError, match=cause):
        load_packages(*packages, strict=True)


def test_invalid_yaml_error_names_file_and_line(write_file):
    with pytest.raises(InputError, match=r"log1.txt, line \d: not valid YAML"):
        corehours.load(write_file("Benchmark_name: x", "runs: {"))


def test_ambiguous_or_localized_date_is_not_guessed(write_file):
    with pytest.raises(InputError, match=r"log1.txt: '01/02/2020 10:00:00' may have the day or the month first"):
        corehours.load(write_file("Benchmark_name : x", "Date : 01/02/2020 10:00:00"))
    with pytest.warns(CorehoursWarning, match="cannot parse the date"):
        corehours.load(write_file("Benchmark_name : x", "Date : lun. avril 6 15:11:34 2020"))


def assert_round_trip(trace, directory):
    trace.export(directory, to="ubench")
    reloaded = corehours.load(directory, timezone=trace.timezone, strict=True)
    expected, actual = (
        source.table("results").drop("source", "reason").sort("run", "case", "repeat", "metric")
        for source in (trace, reloaded)
    )
    assert actual.rows() == expected.rows()
    return reloaded


def test_round_trip_preserves_results_and_jobs(load_packages, tmp_path):
    assert_round_trip(corehours.load(RECORDED), tmp_path / "a")
    assert_round_trip(load_packages({"results_bench": "failed"}), tmp_path / "b")
    trace = load_packages(JOB | {"results_bench": {"t": "3"}})
    assert assert_round_trip(trace, tmp_path / "c").jobs().drop("source").equals(trace.jobs().drop("source"))


def test_native_run_round_trips_in_unclebench_layout(run_cli, tmp_path):
    parameters = {"id": ["1", "11"], "b": ["1", "11", "no: [é"]}
    metrics = {"n": {"pattern": r"n=(\S+)", "unit": "MB/s", "better": "higher"}}
    script = "echo n=$id.$REPEAT; [ $CASE$REPEAT != 62 ]"
    definition = write_definition(tmp_path, script, parameters=parameters, metrics=metrics, repeat=2)
    run_cli("bench", "run", definition, "--scheduler=local", "--run-dir", tmp_path / "run")
    assert_round_trip(corehours.load(tmp_path / "run"), tmp_path / "a")
    assert run_cli("export", tmp_path / "run", "--to=ubench", "-o", tmp_path / "a").exit_status == 0
    [file] = (tmp_path / "a").rglob("bench_results.yaml")
    package = yaml.safe_load(file.read_text())["runs"]["1"]
    assert (package["context_fields"], package["results_bench"]) == (["id", "b"], {"n[MB/s]": ["1.1", "1.2"]})
    assert file.with_name("ubench.log").read_text().startswith("Benchmark_name  : test \n")
