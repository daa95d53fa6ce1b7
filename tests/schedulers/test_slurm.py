"""Slurm's live queries and backend against small scripts, for the sites and versions that the lab cannot imitate."""

import re

import pytest

import corehours
from corehours import CorehoursWarning, UsageError
from corehours.errors import SchedulerError
from corehours.jobspec import Platform
from corehours.schedulers.registry import create_backend
from support.samples import select_rows

DAY_START = 1_704_067_200
DENY = 'echo "Access/permission denied" >&2; exit 1'
SIZE_LIMIT = 'echo "sacct: error: Query result exceeds size limit" >&2; exit 1'
ONE_JOB = f'echo "JobID|State|Start|End|AllocTRES"; echo "1|COMPLETED|{DAY_START}|{DAY_START + 100}|cpu=1,gres/gpu=1"'


@pytest.fixture
def read_calls(install_command, tmp_path):
    """Fake a cluster with one job and one node of four cores. Return a function that lists the commands called."""
    log = tmp_path / "calls"
    bodies = {
        "sacct": f'case "$*" in *--noheader*) ;; *) {ONE_JOB};; esac',
        "sinfo": "echo 'n1|p|4|1|1000|gpu:2'",
        "squeue": "",
        "scontrol": "echo 'ClusterName = lab'",
        "sacctmgr": 'case "$*" in *config*) echo "PrivateData = none";; *"show cluster"*) echo lab; echo other;; esac',
    }
    for name, body in bodies.items():
        install_command(name, f'echo "{name} $* [$SLURM_CLUSTERS]" >> {log}; {body}')
    return lambda pattern: re.findall(f"(?m)^(?:{pattern}) .*", log.read_text())


def load_first_day(**options):
    return corehours.load(since="2024-01-01", until="2024-01-02", timezone="UTC", **options)


@pytest.mark.parametrize(("cluster", "option"), [(None, "--local"), ("other", "--clusters=other")])
def test_jobs_and_capacity_come_from_the_same_single_cluster(cluster, option, read_calls, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "third")
    load_first_day(cluster=cluster).utilization(summary=True)
    calls = read_calls("sacct|sinfo|squeue")
    assert {call.split()[0] for call in calls if option in call.split()} == {"sacct", "sinfo", "squeue"}
    assert [call for call in calls if option not in call.split() or "third" in call] == []


def test_unknown_cluster_is_an_error(read_calls, install_command):
    with pytest.raises(SchedulerError, match=r"'lba'.*lab"):
        load_first_day(cluster="lba")
    install_command("sacctmgr", DENY)
    install_command("sinfo", "echo \"sinfo: error: No cluster 'lba' known by database.\" >&2; exit 1")
    with pytest.raises(SchedulerError, match="'lba'"):
        load_first_day(cluster="lba")


def test_result_size_limit_halves_the_window_and_the_id_list(read_calls, install_command):
    too_large = "*--jobs=1,2*|*01T00:00:00*02T00:00:01*"
    install_command("sacct", f'case "$*" in *--noheader*) ;; {too_large}) {SIZE_LIMIT};; *) {ONE_JOB};; esac')
    assert load_first_day().jobs()["job_id"].to_list() == ["1"]
    with pytest.warns(CorehoursWarning, match="no job 2"):
        assert corehours.load(job="1,2").jobs()["job_id"].to_list() == ["1"]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("n1", 0, 30, "DEG", "cpu=2"), ("n1", 0, 50, "DEG", "gres/gpu=1"), ("n1", 0, 70, "DEG", "mem=1M")], (60, 50)),
        ([("n1", 0, 30, "DEG", "cpu=2"), ("n1", 20, 40, "DOWN", "cpu=4")], (120, 40)),
        ([("removed", 0, 10, "DOWN", "cpu=8,gres/gpu=1"), ("removed", 5, 20, "DRAIN", "cpu=8,gres/gpu=1")], (160, 20)),
        ([("removed", 900, None, "DOWN", "cpu=8,gres/gpu=1")], (800, 100)),
    ],
    ids=["degraded", "degraded and down", "removed", "removed while down"],
)
def test_downtime_amounts(events, expected, read_calls, install_command):
    cluster_sizes = [("", 0, 1000, "", "cpu=12,gres/gpu=3"), ("", 1000, None, "", "cpu=4,gres/gpu=2")]
    script = "; ".join(
        f"echo '{node}|{DAY_START + start}|{DAY_START + end if end else 'Unknown'}|{state}|{tres}|'"
        for node, start, end, state, tres in [*cluster_sizes, *events]
    )
    install_command("sacctmgr", f'case "$*" in *event*) {script};; *) echo "PrivateData = none";; esac')
    trace = load_first_day()
    assert tuple(trace.utilization(summary=True, resource=name)["down"].item() for name in ("cpu", "gpu")) == expected


@pytest.mark.parametrize(
    ("controller_setting", "listed_users", "expected_idle"),
    [("jobs", "ada", None), ("none", "", None), ("none", "ada", 4 * 86_400 - 100)],
)
def test_private_jobs_are_detected_without_sacctmgr(
    controller_setting, listed_users, expected_idle, read_calls, install_command, monkeypatch
):
    monkeypatch.setattr("os.geteuid", lambda: 1)
    install_command("sacctmgr", DENY)
    install_command("scontrol", f"echo 'PrivateData = {controller_setting}'; echo 'ClusterName = lab'")
    install_command("sacct", f'case "$*" in *=User*) echo {listed_users};; *--noheader*) ;; *) {ONE_JOB};; esac')
    with pytest.warns(CorehoursWarning, match="permission denied"):
        summary = load_first_day().utilization(summary=True, capacity=4)
    assert select_rows(summary, "busy idle") == [(100, expected_idle)]


def test_private_jobs_are_detected_without_sinfo(read_calls, install_command, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1)
    install_command("sacctmgr", "echo 'PrivateData = jobs'")
    install_command("sinfo", DENY)
    with pytest.warns(CorehoursWarning, match="cannot query the capacity"):
        assert load_first_day().utilization(summary=True, capacity=4)["idle"].item() is None


def create_slurm_backend(tmp_path, *options):
    return create_backend("slurm", Platform(options=options), tmp_path, "ada")


def test_degraded_node_is_unavailable(install_command, tmp_path):
    install_command("sinfo", "echo 'n1|p*|degraded|4|8000|(null)|(null)'")
    assert [node.state for node in create_slurm_backend(tmp_path).query_nodes()] == ["unavailable"]


@pytest.mark.parametrize("options", [["--clusters=other"], ["--cluster other"], ["-Mother"], ["-M", "other"], []])
def test_backend_polls_the_cluster_that_it_submits_to(options, read_calls, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "third" if options else "other")
    backend = create_slurm_backend(tmp_path, *options)
    assert backend.fetch_cluster_name() == "other"
    assert [*backend.query_queue(), *backend.query_nodes()] == []
    assert ["--clusters=other" in call for call in read_calls("squeue|sinfo")] == [True, True]
    assert backend.build_cancel_command(["7"]) == ["scancel", "--clusters=other", "7"]


def test_backend_uses_the_local_cluster_by_default_and_rejects_several(read_calls, tmp_path):
    assert create_slurm_backend(tmp_path).fetch_cluster_name() == "lab"
    with pytest.raises(UsageError, match="exactly one cluster"):
        create_slurm_backend(tmp_path, "--clusters=lab,other").fetch_cluster_name()


@pytest.mark.parametrize(
    ("reply", "expected"), [("echo slurm 23.02.7", None), ("echo slurm 25.05.1", 0.9), (DENY, 0.9)]
)
def test_gpu_peak_depends_on_the_version_of_sacct(reply, expected, read_calls, install_command):
    times = f"COMPLETED|{DAY_START}|{DAY_START + 100}"
    lines = [
        "JobID|State|Start|End|AllocTRES|TRESUsageInTot",
        f"1|{times}|gres/gpu=4|",
        f"1.0|{times}||gres/gpuutil=90",
    ]
    job = "; ".join(f"echo '{line}'" for line in lines)
    install_command("sacct", f'case "$*" in --version) {reply};; *--noheader*) ;; *AdminComment*) {job};; esac')
    assert load_first_day().jobs()["peak_gpus"].to_list() == [expected]
