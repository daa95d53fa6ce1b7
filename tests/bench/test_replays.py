"""`bench replay` on the local scheduler and a fake one. The fake clock skips the gaps between the arrivals."""

import json

import pytest

import corehours
from corehours import bench
from corehours.errors import UsageError
from corehours.model.workload_file import parse_workload
from corehours.schedulers.backend import Node
from corehours.schedulers.pbs.backend import PbsBackend
from support.clocks import install_fake_clock
from support.definitions import write_platform
from support.fake_scheduler import install_fake_scheduler
from support.labs import wait_until
from support.replays import read_submissions, write_schedule, write_workload
from support.samples import select_rows

SKIPPED_TIME_TOLERANCE = 20  # real seconds pass too, and many on a busy machine


def get_offsets(submissions):
    return [time - submissions[0][0] for time, _ in submissions]


def get_totals(table):
    return {metric: (planned, replayed) for metric, planned, replayed in select_rows(table, "metric planned replayed")}


def test_dry_run_shows_cost_and_creates_nothing(run_cli, tmp_path):
    path = write_workload(tmp_path, {"cores": 2, "duration": 1800, "time_limit": 7200}, {"offset": 9, "duration": 3540})
    options = ["--scheduler=local", "--cores-per-node=2", "--run-dir", tmp_path / "run", "--dry-run", "--output=json"]
    result = run_cli("bench", "replay", path, *options)
    assert [(row["offset"], row["cores"], row["max_core_hours"]) for row in result.rows] == [(0, 2, 4), (9, 1, 1)]
    assert "hold 1.98 core hours" in result.stderr
    assert "at most 5 core hours" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("job", "message"), [({"cores": 3}, "needs 3 cores, but the machine has 2"), ({"memory": "900T"}, "uses 900 TiB")]
)
def test_job_that_cannot_fit_is_refused(tmp_path, job, message):
    with pytest.raises(UsageError, match=message):
        bench.start_replay(write_workload(tmp_path, job), scheduler="local", cores_per_node=2)


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["local", "pbs"])
def test_jobs_are_submitted_at_their_offsets(compiler, tmp_path, monkeypatch, scheduler):
    install_fake_clock(monkeypatch)
    install_fake_scheduler(tmp_path, monkeypatch)
    path = write_workload(tmp_path, {"offset": 170}, {"offset": 0}, {"offset": 100})
    run = bench.start_replay(path, scheduler=scheduler, cores_per_node=4)
    assert get_totals(run.wait())["jobs"] == (3, 3)
    submissions = read_submissions(run)
    assert [task_id for _, task_id in submissions] == [2, 3, 1]
    assert get_offsets(submissions) == pytest.approx([0, 100, 170], abs=SKIPPED_TIME_TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("is_cancelled", [False, True])
def test_resume_keeps_the_gaps_after_a_pause(compiler, tmp_path, monkeypatch, is_cancelled):
    clock = install_fake_clock(monkeypatch)
    path = write_workload(tmp_path, {"offset": 0}, {"offset": 5000}, {"offset": 5100})
    run = bench.start_replay(path, scheduler="local")

    def interrupt_after_first_job(counts):
        if counts["completed"]:
            assert bench.runs()["state"].to_list() == ["running"]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run.wait(interrupt_after_first_job)
    assert bench.runs()["state"].to_list() == ["interrupted"]
    if is_cancelled:
        assert run.cancel()["state"].to_list() == ["completed", "cancelled", "cancelled"]
    clock.advance(100_000)
    resume_time = clock.now()
    assert get_totals(bench.find(run.directory).resume())["jobs"] == (3, 3)
    delays = [time - resume_time for time, _ in read_submissions(run)[1:]]
    assert delays == pytest.approx([0, 100], abs=SKIPPED_TIME_TOLERANCE)


@pytest.mark.slow
def test_synthetic_job_reproduces_its_phases(compiler, tmp_path):
    job = {"cores": 2, "duration": 3, "cpu_share": [0, 0, 0.1], "memory": ["0", "40M", "0"], "kb_write": [0, 512, 0]}
    run = bench.start_replay(write_workload(tmp_path, job, {"cores": 2}), scheduler="local", cores_per_node=2)
    totals = get_totals(run.wait())
    assert totals["kb_write"] == (512, 512)
    assert totals["memory"] == pytest.approx((40, 40), abs=2)
    trace = corehours.load(run)
    first, second = trace.jobs().to_dicts()
    assert 3 <= first["duration"] < 6
    assert first["end_time"] <= second["start_time"], "the second job waits for the cores of the first"
    assert second["wait"] >= 3
    # Sampling the run gives the phases back.
    trace.filter(job=first["job_id"]).workload(tmp_path / "again.yaml")
    [sampled] = parse_workload((tmp_path / "again.yaml").read_text(), "").jobs
    assert sampled.cpu_time == pytest.approx(0.2, abs=0.1)
    assert sum(sampled.cpu_share[5:]) > 2 * sum(sampled.cpu_share[:3])
    assert (sum(sampled.kb_write[:2]), sum(sampled.kb_write)) == pytest.approx((0, 512), abs=0.01)
    assert not list(run.directory.rglob("scratch"))


@pytest.mark.slow
def test_cancelled_job_leaves_no_scratch_files(compiler, tmp_path):
    run = bench.start_replay(write_workload(tmp_path, {"duration": 100, "kb_read": 64}), scheduler="local")
    wait_until(lambda: run.engine.advance() or list(run.directory.glob("cases/*/scratch/rank-0.csv")))
    assert run.cancel()["state"].to_list() == ["cancelled"]
    assert not list(run.directory.rglob("scratch"))
    assert corehours.load(run).jobs()["state"].to_list() == ["cancelled"]


@pytest.mark.slow
def test_failed_job_fails_the_replay_and_its_comparison(compiler, run_cli, tmp_path):
    kernel = {"name": "file-write", "kb_write": 4096, "n_write": 1}
    path = write_schedule(tmp_path, {"frames": [[kernel]], "metadata": {"workload_name": "io"}}, {"depends": [0]})
    replay = ["bench", "replay", path, "--scheduler=local", "--run-dir"]
    assert [run_cli(*replay, tmp_path / name).exit_status for name in ("old", "new")] == [0, 0]
    result = run_cli(*replay, tmp_path / "full", "--platform", write_platform(tmp_path, setup="ulimit -f 1024"))
    assert (result.exit_status, "2 jobs did not complete" in result.stderr) == (1, True)
    assert not list((tmp_path / "full").rglob("scratch"))

    comparison = bench.compare(tmp_path / "old", tmp_path / "new").filter(metric="makespan")
    assert comparison["class"].to_list() == ["all_classes", "io"]
    assert comparison["after"][0] == get_totals(bench.find(tmp_path / "new").wait())["makespan"][1]
    result = run_cli("bench", "compare", tmp_path / "old", tmp_path / "full", "--output=json")
    assert (result.exit_status, {row["after"] for row in json.loads(result.stdout)}) == (1, {None})


def test_gpus_are_requested_where_the_scheduler_lists_them(tmp_path, monkeypatch):
    path = write_workload(tmp_path, {"cores": 2, "gpus": 3}, {"cores": 2})
    with pytest.warns(corehours.CorehoursWarning, match="1 GPU job will request only cores"):
        bench.replay(path, scheduler="local", cores_per_node=2, dry_run=True)

    install_fake_scheduler(tmp_path, monkeypatch)
    nodes = [Node(name, "idle", "gpu", cores=4, gpus=2) for name in ("gpu1", "gpu2")]
    monkeypatch.setattr(PbsBackend, "list_nodes", lambda _: nodes)
    jobs = bench.replay(path, scheduler="pbs", dry_run=True)
    assert jobs["nodes"].to_list() == [2, 1]
    assert jobs["script"].str.contains("ngpus=2").to_list() == [True, False]
    nodes.pop()
    with pytest.raises(UsageError, match="needs 3 GPUs, but the machine has at most 2"):
        bench.replay(path, scheduler="pbs", dry_run=True)
