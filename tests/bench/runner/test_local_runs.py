"""Running, following and resuming benchmarks on the local scheduler."""

import json
import os
import shutil
import signal

import pytest

import corehours
from corehours import bench
from support.definitions import NUMBER_METRIC, start_corehours, write_definition, write_platform
from support.labs import wait_until
from support.samples import CORPUS, select_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def run_locally(tmp_path):
    return lambda script, **keys: bench.run(write_definition(tmp_path, script, **keys), scheduler="local")


def test_build_runs_once_per_value_of_referenced_parameters(run_locally, tmp_path):
    build = 'echo "$opt$(printenv size)" >>"$SOURCE_DIR/built"; echo "echo n=$opt" >program'
    parameters = {"opt": [2, 3], "size": [10, 20]}
    results = run_locally('sh "$BUILD_DIR/program"', build=build, parameters=parameters, metrics=NUMBER_METRIC)
    assert select_rows(results, "opt size n") == [(2, 10, 2), (2, 20, 2), (3, 10, 3), (3, 20, 3)]
    assert (tmp_path / "built").read_text() == "2\n3\n"


def test_failed_build_fails_only_dependent_cases(run_locally):
    results = run_locally("true", build="[ $x = 1 ] || { echo no compiler >&2; exit 4; }", parameters={"x": [1, 2]})
    assert results["state"].to_list() == ["completed", "failed"]
    assert results["reason"][1].endswith("exit code 4: no compiler")


def test_warmups_run_first_and_have_no_row(run_locally):
    script = 'echo >>"$SOURCE_DIR/count"; echo n=$(wc -l <"$SOURCE_DIR/count")'
    assert select_rows(run_locally(script, warmup=2, repeat=2, metrics=NUMBER_METRIC), "repeat n") == [(1, 3), (2, 4)]


def test_metrics_are_picked_and_checked_against_limits(run_locally):
    metrics = {pick: {"pattern": r"t=(\S+)", "pick": pick} for pick in ("first", "last", "max", "mean")}
    metrics |= {"low": {"pattern": r"(\d+)", "file": "other", "min": 8}, "absent": "nothing (.)"}
    results = run_locally("echo t=2 t=6D0 t=1; echo 7 >other", metrics=metrics)
    assert select_rows(results, "first last max mean low absent state") == [(2, 1, 6, 3, 7, None, "failed")]
    assert results["reason"][0] == "low is 7, below its min of 8; absent: the pattern did not match in stdout"


def test_jobs_option_runs_cases_concurrently(tmp_path):
    script = 'touch "$SOURCE_DIR/$x"; until [ -e "$SOURCE_DIR/$((1 - x))" ]; do sleep 0.05; done'
    definition = write_definition(tmp_path, script, parameters={"x": [0, 1]}, resources={"time": "20s"})
    assert set(bench.run(definition, scheduler="local", jobs=2)["state"]) == {"completed"}


def test_each_case_has_separate_job_and_peak_memory(run_locally):
    case_numbers = range(1, 41)  # more than the worker forks in one batch
    script = "echo n=${COREHOURS_JOB_ID#*_}; [ $x != 3 ] || perl -e '$x = 1 x 50e6'; [ $x != 5 ] || kill -9 0"
    results = run_locally(script, parameters={"x": list(case_numbers)}, metrics=NUMBER_METRIC)
    assert select_rows(results, "x n") == [(x, None if x == 5 else x) for x in case_numbers]
    assert results.filter(results["max_used_memory"] > 8e6)["x"].to_list() == [3]


def test_shell_startup_files_do_not_affect_cases(run_locally, write_file, tmp_path, monkeypatch):
    write_file("export x=2", name=".bashrc")
    for name, value in {"HOME": tmp_path, "BASH_ENV": write_file("echo welcome"), "SHLVL": 0}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("SSH_CLIENT", raising=False)
    assert select_rows(run_locally("echo n=${x:-1}", metrics=NUMBER_METRIC), "n state") == [(1, "completed")]


def test_setup_runs_per_job_with_distinct_pid(tmp_path):
    platform_file = write_platform(tmp_path, setup=f"mkdir {tmp_path}/scratch.$$")
    results = bench.run(write_definition(tmp_path, "true", repeat=3), scheduler="local", platform=platform_file)
    assert set(results["state"]) == {"completed"}
    assert len(list(tmp_path.glob("scratch.*"))) == 3


def test_commands_follow_detached_run(run_cli, tmp_path):
    script = "echo output $x; sleep 0.1; exit $x"
    definition = write_definition(tmp_path, script, parameters={"x": [0, 1]}, resources={"time": "2m"})
    assert run_cli("bench", "run", definition, "--scheduler=local", "--detach").exit_status == 0
    log_lines = run_cli("bench", "log", "--follow").stdout.splitlines()
    assert [line for line in log_lines if line.startswith("output")] == ["output 0", "output 1"]
    assert "output 0" not in run_cli("bench", "log", "1", "--case=2").stdout
    for command in ("wait", "results"):
        result = run_cli("bench", command, "--output=json")
        assert result.exit_status == 1
        assert [row["state"] for row in json.loads(result.stdout)] == ["completed", "failed"]
    [run_row] = run_cli("bench", "list", "--output=json").rows
    assert [run_row[key] for key in ("id", "state", "cases", "completed")] == [1, "failed", 2, 1]
    assert len(run_cli("bench", "status", run_row["run_dir"], "--output=json").rows) == 2
    parameter_rows = run_cli("bench", "params", "--output=json").rows
    assert {"name": "resources.time", "value": "2m 00s", "kind": "setting"} in parameter_rows
    assert run_cli("bench", "status", "7").exit_status == 2


def test_resume_reruns_failures_only_on_request(run_locally, tmp_path):
    run_locally('[ -e "$SOURCE_DIR/fixed" ]')
    (tmp_path / "fixed").touch()
    assert bench.find().resume()["state"][0] == "failed"
    assert bench.find().resume(failed=True)["state"][0] == "completed"


def test_sigint_cancels_local_cases(tmp_path):
    script = 'echo $$ >"$SOURCE_DIR/staged"; mv "$SOURCE_DIR"/{staged,pid}; exec sleep 200'
    process = start_corehours("bench", "run", write_definition(tmp_path, script, repeat=2), "--scheduler=local")
    wait_until((tmp_path / "pid").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert bench.find().status()["state"].to_list() == ["cancelled"] * 2
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_run_loads_from_directory_archive_and_store(tmp_path):
    definition = write_definition(tmp_path, "sleep 0.1; echo n=$x", parameters={"x": [1, 2]}, metrics=NUMBER_METRIC)
    bench.run(definition, scheduler="local", run_dir=tmp_path / "run", measure=True)
    archive = shutil.make_archive(tmp_path / "archive", "gztar", tmp_path, "run")
    for _ in range(2):
        corehours.import_into(tmp_path / "store", tmp_path / "run")
    for source in (tmp_path / "run", archive, tmp_path / "store"):
        trace = corehours.load(source)
        results = trace.sql("select parameters, value from results order by value")
        assert results.rows() == [('{"x": "1"}', 1), ('{"x": "2"}', 2)]
        assert trace.usage(total=True)["jobs"][0] == 2
        assert trace.series("cpu_time")["job_id"].n_unique() == 2


def test_non_empty_run_directory_is_rejected(tmp_path):
    with pytest.raises(corehours.UsageError, match="is not empty"):
        bench.run(write_definition(tmp_path, "true"), scheduler="local", run_dir=tmp_path)


def test_run_of_format_1_opens_and_resumes(tmp_path):
    directory = shutil.copytree(CORPUS / "version-1.run", tmp_path / "run")
    assert select_rows(bench.find(directory).results(), "x n state") == [(1, 1, "completed"), (2, None, "failed")]
    (directory / "run.sh").write_text("echo n=$x")
    assert select_rows(bench.find(directory).resume(failed=True), "x n job_id") == [(1, 1, "1_1"), (2, 2, "2_1")]
