"""The particulars of the PBS and LSF backends, against the fake scheduler."""

import subprocess

import pytest

import corehours
from corehours import bench
from corehours.errors import SchedulerError
from corehours.jobspec import Platform
from corehours.journal.state import Submission
from corehours.schedulers.registry import create_backend
from support.clocks import install_fake_clock
from support.definitions import NUMBER_METRIC, write_definition, write_platform
from support.fake_scheduler import install_fake_scheduler
from support.samples import select_rows

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def fake_scheduler(tmp_path, monkeypatch):
    install_fake_clock(monkeypatch)
    return install_fake_scheduler(tmp_path, monkeypatch)


def test_pbs_divides_exclusive_host_among_ranks(tmp_path):
    script = 'echo n=$OMP_NUM_THREADS; [ "$PLACEMENT" = place=scatter:exclhost ]'
    definition = write_definition(tmp_path, script, resources={"cores": 4, "ranks": 2}, metrics=NUMBER_METRIC)
    results = bench.run(definition, scheduler="pbs", nodes="cn1.example.org")
    assert select_rows(results, "n state") == [(2, "completed")]


def test_pbs_omits_throttle_that_has_no_effect(fake_scheduler, tmp_path):
    fake_scheduler.configure(rejects_array_throttle=True)
    definition = write_definition(tmp_path, "true", repeat=3)
    results = bench.run(definition, scheduler="pbs", jobs=2, platform=write_platform(tmp_path, max_array=2))
    assert results["job_id"].to_list() == ["100[1].head", "100[2].head", "101.head"]
    assert set(results["state"]) == {"completed"}


@pytest.mark.parametrize("scheduler", ["pbs", "lsf"])
def test_job_logs_are_in_submission_directory(scheduler, tmp_path):
    platform_path = write_platform(tmp_path, setup="echo $PBS_ARRAY_INDEX")
    bench.run(
        write_definition(tmp_path, "true", repeat=2),
        scheduler=scheduler,
        platform=platform_path,
        run_dir=tmp_path / "run",
    )
    assert {log.name: log.read_text() for log in tmp_path.glob("run/*/*/*.log")} == {"1.log": "1\n", "2.log": "2\n"}


@pytest.mark.parametrize(("scheduler", "cancel_command"), [("pbs", "qdel"), ("lsf", "bkill")])
def test_cancelling_ended_job_is_not_an_error(scheduler, cancel_command, fake_scheduler, tmp_path):
    submission = Submission(1, "ended", scheduler, 0, [[0]], {1}, id="100")
    create_backend(scheduler, Platform(), tmp_path, "ada").cancel_jobs(submission, [1])
    assert fake_scheduler.calls == [cancel_command]


@pytest.mark.parametrize("scheduler", ["pbs", "lsf"])
def test_nodes_are_idle_busy_or_unavailable(scheduler, tmp_path):
    nodes = create_backend(scheduler, Platform(), tmp_path, "ada").list_nodes()
    assert [(node.state, node.cores) for node in nodes] == [("idle", 4), ("idle", 4), ("busy", 4), ("unavailable", 4)]


@pytest.mark.parametrize(
    ("queue_hosts", "node_count"), [("all", 4), ("compute/", 4), ("cn1+2 cn3+", 2), ("cn1+1 others", 4)]
)
def test_lsf_lists_hosts_of_queue(queue_hosts, node_count, fake_scheduler, tmp_path):
    fake_scheduler.configure(queue_hosts=queue_hosts)
    nodes = create_backend("lsf", Platform(partition="normal"), tmp_path, "ada").list_nodes()
    assert [node.hardware_type for node in nodes] == ["4 cores, 7G, Intel_EM64T"] * node_count


@pytest.mark.parametrize("scheduler", ["pbs", "lsf"])
def test_cluster_name_comes_from_server(scheduler, fake_scheduler, tmp_path):
    fake_scheduler.configure(cluster_name="orion")
    assert create_backend(scheduler, Platform(), tmp_path, "ada").fetch_cluster_name() == "orion"


def test_pbs_without_history_still_lists_unfinished_jobs(fake_scheduler):
    fake_scheduler.configure(has_job_history=False, hold_reason="held")
    subprocess.run(["qsub", "-f", "-N", "md"], input=b"true", check=True, capture_output=True)
    with pytest.warns(corehours.CorehoursWarning, match="keeps no job history"):
        trace = corehours.load(scheduler="pbs", job="100")
    assert select_rows(trace.jobs(), "job_id state") == [("100.head", "pending")]


def test_pbs_without_history_reads_timeout_from_job_log(fake_scheduler, tmp_path):
    fake_scheduler.configure(has_job_history=False)
    results = bench.run(write_definition(tmp_path, "sleep 60", resources={"time": "1s"}), scheduler="pbs")
    assert results["state"].to_list() == ["timeout"]


def test_pbs_subjob_deleted_while_queued_is_cancelled(fake_scheduler, tmp_path):
    fake_scheduler.configure(hold_reason="held")
    subprocess.run(["qsub", "-f", "-N", "md", "-J", "1-2"], input=b"true", check=True, capture_output=True)
    subprocess.run(["qdel", "100[2].head"], check=True)
    submission = Submission(1, "md", "pbs", 0, [[0], [1]], {1, 2}, id="100[].head")
    attempts = create_backend("pbs", Platform(), tmp_path, "ada").fetch_attempts([(submission, 2)], 0)
    assert [attempt.state for attempt in attempts["100[2].head"]] == ["cancelled"]


@pytest.mark.parametrize(("exclusive", "expected_cores"), [(True, 4), (False, 1)])
def test_pbs_exclusive_job_holds_all_cores_of_its_host(exclusive, expected_cores, tmp_path):
    bench.run(write_definition(tmp_path, "true", resources={"exclusive": exclusive}), scheduler="pbs")
    assert corehours.load(scheduler="pbs", job="100").jobs()["cores"].to_list() == [expected_cores]


def test_pbs_hardware_type_ignores_memory_unit(tmp_path):
    nodes = create_backend("pbs", Platform(partition="workq"), tmp_path, "ada").list_nodes()
    assert {node.hardware_type for node in nodes} == {"4 cores, 8 GiB"}


def test_pbs_rejects_unknown_queue(tmp_path):
    with pytest.raises(SchedulerError, match="Unknown queue nowhere"):
        create_backend("pbs", Platform(partition="nowhere"), tmp_path, "ada").list_nodes()
