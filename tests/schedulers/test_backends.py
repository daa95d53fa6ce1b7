"""One suite for every backend. Slurm and Grid Engine are the real ones of lab/; PBS and LSF are fakes."""

import os
import random
import re
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

import corehours
from corehours import bench
from support.clocks import install_fake_clock
from support.definitions import NUMBER_METRIC, start_corehours, write_definition, write_platform
from support.fake_scheduler import install_fake_scheduler
from support.labs import CLUSTER_MARKS, Lab, wait_until
from support.samples import ROOT, select_rows

pytestmark = pytest.mark.slow

LABS = {"slurm": Lab("slurm"), "sge": Lab("gridengine")}
FAKE_SCHEDULERS = ("pbs", "lsf")
SHELL_SENSITIVE_VALUES = [
    "two  words",
    'it\'s "so"',
    "$(touch injected) `id` $HOME",
    "one\ntwo\n",
    "a;b|c&d*",
    "é\\n%s",
    "",
    "-n",
]


def select_lab(name):
    """Return a decorator that runs a test only against the lab of the scheduler `name`."""
    return pytest.mark.parametrize("scheduler", [pytest.param(name, marks=CLUSTER_MARKS)], indirect=True)


@pytest.fixture(
    scope="module", params=["local", *FAKE_SCHEDULERS, *(pytest.param(name, marks=CLUSTER_MARKS) for name in LABS)]
)
def scheduler(request):
    if request.param in LABS:
        with LABS[request.param].start_cluster():
            yield request.param
    else:
        yield request.param


@pytest.fixture
def run_options(scheduler, tmp_path, monkeypatch):
    if scheduler in FAKE_SCHEDULERS:
        install_fake_scheduler(tmp_path, monkeypatch)
        install_fake_clock(monkeypatch)
    return {"scheduler": scheduler, "run_dir": tmp_path / "a run's 100%j"}


def test_each_case_has_result_and_accounting(scheduler, run_options, tmp_path):
    # A lab reports whole seconds at best. The fakes report one second, whatever the job uses.
    cpu_time = {"local": 0.2, "pbs": 0, "lsf": 0}.get(scheduler, 1)
    script = f"[ $x != 1 ] || perl -e '$x = 1 x 30e6; 1 while (times)[0] + (times)[1] < {cpu_time}'; echo n=$x"
    script += "; [ $x != 2 ] || { echo sorry >&2; exit 3; }"
    results = bench.run(
        write_definition(tmp_path, script, parameters={"x": [1, 2, "many"]}, metrics=NUMBER_METRIC), **run_options
    )
    assert select_rows(results, "x n state exit_code") == [
        ("1", 1, "completed", 0),
        ("2", None, "failed", 3),
        ("many", None, "failed", 0),
    ]
    assert results["reason"][:2].to_list() == [None, "exit code 3: sorry"]
    assert re.match("n: .*'many'.* not a number", results["reason"][2])
    case = results.row(0, named=True)
    assert case["submit_time"] <= case["start_time"]
    assert 0.9 < case["used_cpu_time"] / (cpu_time or 1) < 3
    assert 28e6 < case["max_used_memory"] < 200e6
    assert case["kernel_version"] == os.uname().release
    assert all(case[column] for column in ("node_list", "host", "cpu_model", "core_hours", "definition_hash"))
    trace = corehours.load(run_options["run_dir"])
    assert select_rows(trace.jobs(), "job_id") == select_rows(results, "job_id")
    assert trace.usage(total=True)["core_hours"][0] == pytest.approx(results["core_hours"].sum())


def test_parameter_values_are_not_interpreted_by_shell(run_options, tmp_path):
    definition = write_definition(tmp_path, 'printf %s "$x" >value', parameters={"x": SHELL_SENSITIVE_VALUES})
    results = bench.run(definition, pack=True, **run_options)
    assert results["x"].to_list() == SHELL_SENSITIVE_VALUES
    values = [(run_options["run_dir"] / f"cases/case-{case}.1/value").read_text() for case in results["case"]]
    assert values == SHELL_SENSITIVE_VALUES
    assert list(tmp_path.rglob("injected")) == []


@pytest.mark.parametrize(
    ("example", "overrides", "metric"),
    [("stream", {"mib": 4}, "triad"), ("flops", {"warmup": 0}, "gflops"), ("io", {"mib": 4}, "write")],
)
def test_example_definitions_run_on_every_backend(run_options, compiler, example, overrides, metric):
    results = bench.run(ROOT / "examples" / f"{example}.yaml", set={"repeat": 1, **overrides}, **run_options)
    assert select_rows(results, "state reason") == [("completed", None)] * 2
    assert results[metric].min() > 0


def test_packed_cases_share_one_job_and_run_sequentially(scheduler, run_options, tmp_path):
    script = 'mkdir "$SOURCE_DIR/busy"; sleep $x; rmdir "$SOURCE_DIR/busy"'
    definition = write_definition(tmp_path, script, parameters={"x": [0.1, 0.2, 30]}, resources={"time": "1s"})
    results = bench.run(definition, pack=True, **run_options)
    assert results["state"].to_list() == ["completed", "completed", "timeout"]
    assert results["job_id"].n_unique() == (3 if scheduler == "local" else 1)


def test_job_over_time_limit_has_state_timeout(scheduler, run_options, tmp_path):
    # LSF's limits are whole minutes, so the fake does not enforce them.
    script = "echo timeout >$OUTCOME_FILE; exit 140" if scheduler == "lsf" else "sleep 300"
    results = bench.run(write_definition(tmp_path, script, resources={"time": "1s"}), **run_options)
    [(state, reason)] = select_rows(results, "state reason")
    assert state == "timeout"
    assert "time limit" in reason


def test_cancelled_run_can_be_resumed(run_options, tmp_path):
    script = 'touch "$SOURCE_DIR/started"; [ -e "$SOURCE_DIR/resumed" ] || sleep 200; echo n=$x'
    bench.start(
        write_definition(tmp_path, script, parameters={"x": [1, 2]}, metrics=NUMBER_METRIC), **run_options
    ).detach()
    wait_until((tmp_path / "started").exists)
    assert bench.find().cancel()["state"].to_list() == ["cancelled"] * 2
    (tmp_path / "resumed").touch()
    assert select_rows(bench.find().resume(), "n state") == [(1, "completed"), (2, "completed")]


def test_each_case_runs_once_although_runner_is_killed(run_options, tmp_path):
    generator = random.Random(1)
    run_directory = run_options["run_dir"]
    definition = write_definition(
        tmp_path, 'echo $x >>"$SOURCE_DIR/ran"', parameters={"x": list(range(8))}, exclusive=False
    )
    # With one job per array, there are many submissions during which a kill can arrive.
    bench.start(definition, platform=write_platform(tmp_path, max_array=1), **run_options)
    journal = run_directory / "corehours-run.jsonl"
    for _ in range(5):
        journal_size = journal.stat().st_size
        runner = start_corehours("bench", "resume", run_directory)
        while runner.poll() is None and journal.stat().st_size == journal_size:
            time.sleep(0.001)
        time.sleep(generator.uniform(0, 0.03))
        with suppress(ProcessLookupError):
            os.killpg(runner.pid, signal.SIGKILL)
        if runner.wait() == 0:  # the run has finished
            break
    assert select_rows(bench.find(run_directory).resume(), "x state") == [(x, "completed") for x in range(8)]
    assert Counter((tmp_path / "ran").read_text().split()) == dict.fromkeys("01234567", 1)


def test_rejected_submission_fails_each_case(scheduler, run_options, tmp_path):
    if scheduler == "local":
        with pytest.raises(corehours.UsageError, match="2 nodes"):
            bench.run(write_definition(tmp_path, "true"), nodes="2", **run_options)
        return
    results = bench.run(write_definition(tmp_path, "true", repeat=2), partition="nowhere", **run_options)
    assert results["state"].to_list() == ["failed"] * 2
    assert results["reason"].str.contains("(?i)(refused|rejected) the job: .*(queue|partition)").all()


def test_idle_nodes_are_listed(scheduler, run_options):
    expected = {
        "local": [os.uname().nodename],
        "pbs": ["cn1", "cn2"],
        "lsf": ["cn1", "cn2"],
        "slurm": corehours.nodes.expand("node[0006-0008,0020-0021,0030]"),
        "sge": ["node01", "node02"],
    }[scheduler]
    wait_until(lambda: len(bench.idle_nodes(scheduler=scheduler)) >= len(expected))
    assert bench.idle_nodes(scheduler=scheduler) == expected


@select_lab("slurm")
def test_srun_gives_rank_requested_cores(run_options, tmp_path):
    script = "$LAUNCHER sh -c 'echo n=$SLURM_CPUS_ON_NODE'"
    results = bench.run(
        write_definition(tmp_path, script, resources={"cores": 2}, metrics=NUMBER_METRIC), **run_options
    )
    assert results["n"].to_list() == [2]


@select_lab("sge")
@pytest.mark.parametrize("consumable", ["JOB", "YES"])
def test_grid_engine_gpu_request_follows_consumable_setting(consumable, run_options, tmp_path):
    lab = LABS["sge"]
    path = lab.directory / "complexes"
    path.write_text(re.sub(r"(?m)^(gpu(?: +\S+){4}) +\S+", rf"\1 {consumable}", lab.run_command("qconf", "-sc")) + "\n")
    lab.run_command("qconf", "-Mc", path)
    results = bench.run(write_definition(tmp_path, "true", resources={"cores": 3, "gpus": 2}), **run_options)
    assert select_rows(results, "state reason") == [("completed", None)]
    assert select_rows(corehours.load(scheduler="sge").filter(job=results["job_id"][0]).jobs(), "gpus") == [(2,)]


@select_lab("sge")
def test_grid_engine_array_limit_and_qstat_defaults_lose_no_job(run_options, tmp_path):
    lab = LABS["sge"]
    path = lab.directory / "global"
    path.write_text(re.sub("(max_aj_tasks) .*", r"\1 2", lab.run_command("qconf", "-sconf")) + "\n")
    lab.run_command("qconf", "-Mconf", path)
    (lab.directory / "root/default/common/sge_qstat").write_text("-s r\n")
    assert (
        bench.run(write_definition(tmp_path, "true", repeat=3), **run_options)["state"].to_list() == ["completed"] * 3
    )
    held_id = lab.run_command("qsub", "-terse", "-h", "-b", "y", "true")
    assert select_rows(corehours.load(scheduler="sge").filter(job=held_id).jobs(), "state") == [("pending",)]
