import shutil

import pytest

import corehours
from corehours import bench
from corehours.bench.frontends import load_synthetic_jobs
from corehours.errors import InputError, UsageError
from support.replays import write_schedule
from support.samples import select_rows

MPI_KERNEL = {"name": "mpi", "n_collective": 4, "kb_collective": 64, "n_pairwise": 8, "kb_pairwise": 128}


def test_repeats_delays_and_dependencies(tmp_path):
    events = [{"type": "Time", "info": {"timestamp": 7}}, {"type": "Complete", "info": {"app": "x", "job": 2}}]
    path = write_schedule(
        tmp_path,
        {"metadata": {"job_name": "model"}, "repeat": 2},
        {"depends": ["model"], "start_delay": 2.5},
        {"depends": [0, *events], "start_delay": 3},
    )
    _, jobs = load_synthetic_jobs(path)
    assert [(job.offset, job.dependencies) for job in jobs] == [(0, []), (0, []), (2.5, [0, 1]), (7, [0, 2])]


@pytest.mark.parametrize(
    ("job", "keys", "message"),
    [
        ({"job_class": "forecast"}, {}, r"jobs\[0\]: the `job_class` 'forecast' is not supported"),
        ({"frames": [[{"name": "memory_persist", "kb_mem": 1}]]}, {}, "the kernel 'memory_persist' is not supported"),
        ({"frames": [[{"name": "file-read", "kb_read": 1, "n_read": 1, "files": []}]]}, {}, "key `files` is not"),
        ({"frames": [[{"name": "cpu", "flops": -1}]]}, {}, r"jobs\[0\].frames\[0\]\[0\].flops: Expected"),
        ({"depends": [{"type": "NotifyMetadata", "info": {}}]}, {}, "the event 'NotifyMetadata' is not supported"),
        ({"depends": [1]}, {}, "depends on the job 1, which does not exist"),
        ({"depends": [0]}, {}, "cycle: 0 -> 0"),
        ({"repeat": 10**9}, {}, "1,000,000,000 jobs"),
        ({}, {"prologue": {"tasks": [{"script": "a.sh"}]}}, "`prologue` scripts are not supported"),
        ({}, {"version": 4}, "version 4"),
    ],
)
def test_unsupported_schedule_is_refused_by_name(tmp_path, job, keys, message):
    with pytest.raises(InputError, match=f"run.kschedule: .*{message}"):
        load_synthetic_jobs(write_schedule(tmp_path, job, **keys))


def test_mpi_kernel_is_refused_without_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("MPICC", "absent-mpicc")
    with pytest.raises(UsageError, match="the kernel `mpi` needs an MPI compiler, but absent-mpicc"):
        bench.start_replay(write_schedule(tmp_path, {"frames": [[MPI_KERNEL]]}), scheduler="local")


@pytest.mark.slow
def test_kernels_are_divided_among_ranks_and_can_be_analysed(compiler, tmp_path):
    name = "$(touch injected) 'solver'"
    frames = [
        [{"name": "cpu", "flops": 3001}, {"name": "memory", "kb_mem": 10240}],
        [{"name": "file-read", "kb_read": 600, "n_read": 2, "mmap": True}, {"name": "fs_metadata", "n_mkdir": 7}],
        [{"name": "file-write", "kb_write": 1000, "n_write": 10, "n_files": 4}],
    ]
    path = write_schedule(
        tmp_path,
        {"metadata": {"job_name": name, "workload_name": "model"}, "num_procs": 3, "frames": frames},
        {"metadata": {"workload_name": "post"}, "depends": [name]},
    )
    run = bench.start_replay(path, scheduler="local", cores_per_node=4)
    totals = {row["metric"]: row["replayed"] for row in run.wait().to_dicts()}
    assert (totals["jobs"], totals["flops"], totals["kb_read"], totals["kb_write"]) == (2, 4001, 600, 1000)
    assert 30 < totals["memory"] < 45
    assert run.results()["job_name"][0] == name
    assert not list(run.directory.rglob("injected"))

    trace = corehours.load(shutil.make_archive(tmp_path / "packed", "gztar", run.directory))
    model, post = trace.jobs().to_dicts()
    assert model["end_time"] <= post["start_time"]
    assert select_rows(trace.classes().filter(**{"class": "model"}), "kind operations bytes") == [
        ("cpu", 3001, None),
        ("read", 2, 600 * 1024),
        ("write", 10, 1000 * 1024),
        ("mkdir", 7, None),
    ]
    assert trace.filter(label="model").series("flops", by="rank")["value"].to_list() == [1001, 1000, 1000]


@pytest.mark.cluster
def test_mpi_kernel_runs_with_open_mpi(tmp_path, monkeypatch):
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    path = write_schedule(tmp_path, {"num_procs": 3, "frames": [[MPI_KERNEL]]})
    run = bench.start_replay(path, scheduler="local", cores_per_node=3)
    run.wait()
    assert select_rows(corehours.load(run).classes().filter(**{"class": "all_classes"}), "kind operations bytes") == [
        ("mpi-pairwise", 8, 128 * 1024),
        ("mpi-collective", 4, 64 * 1024),
    ]
