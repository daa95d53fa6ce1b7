"""From a log to a workload, to its replay on the real Slurm of lab/, and to the simulation of that replay."""

import random

import pytest

import corehours
from corehours import bench
from support.definitions import write_platform
from support.labs import CLUSTER_MARKS, Lab
from support.replays import write_schedule, write_workload
from support.samples import select_rows

pytestmark = CLUSTER_MARKS


def format_log():
    """Return 300 jobs that overload a machine four times as large as the lab, so that waits decide the makespan.

    They last long enough to hide the start-up of a job, and hardly compute, so that other load does not matter.
    """
    generator = random.Random(1)
    lines = ["; UnixStartTime: 1700000000", "; MaxProcs: 96"]
    for number in range(1, 301):
        cores = generator.choices([4, 8, 16, 32], [7, 8, 12, 3])[0]
        duration = generator.randint(12, 24)
        lines.append(f"{number} {number // 10 * 5} 0 {duration} {cores} 0.05 2048 {cores} 110 -1 1 1 1 1 1 1 -1 -1")
    return lines


def test_replay_holds_planned_hours_and_simulation_predicts_its_makespan(load_lines, tmp_path):
    workload_file, site_file = tmp_path / "mix.yaml", tmp_path / "site.yaml"
    load_lines(*format_log()).workload(workload_file, jobs=30, target_capacity=24)
    with Lab("slurm").start_cluster():
        run = bench.start_replay(workload_file, scheduler="slurm")
        totals = {metric: values for metric, *values in select_rows(run.wait(), "metric planned replayed")}
        corehours.init_site(file=site_file, scheduler="slurm")
    assert totals["jobs"] == [30, 30], run.results()["reason"].to_list()
    planned_hours, replayed_hours = totals["core_hours"]
    assert replayed_hours == pytest.approx(planned_hours, rel=0.2)
    assert corehours.load(run).jobs()["nodes"].max() == 2

    # The site file has the scheduling settings of the lab, and the workload the 24 cores of its default partition.
    workload = corehours.load(workload_file, site=site_file)
    schedule = workload.simulate(per_job=True, calibrate=False).join(workload.jobs()["job_id", "duration"], "job_id")
    jobs = select_rows(schedule, "start_time duration")
    predicted_makespan = max(start_time.timestamp() + duration for start_time, duration in jobs)
    makespan_without_waits, makespan = totals["makespan"]
    assert makespan > 1.5 * makespan_without_waits
    assert predicted_makespan == pytest.approx(makespan, rel=0.15)


def test_mpi_kernel_runs_on_two_nodes_with_default_and_platform_launcher(tmp_path, monkeypatch):
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    kernel = {"name": "mpi", "n_collective": 2, "kb_collective": 64, "n_pairwise": 2, "kb_pairwise": 128}
    path = write_schedule(tmp_path, {"num_procs": 3, "frames": [[kernel]]})
    with Lab("slurm").start_cluster():
        for platform in (None, write_platform(tmp_path, launcher="srun --mpi=pmix")):
            run = bench.start_replay(path, scheduler="slurm", platform=platform, cores_per_node=2, time_limit="1m")
            totals = dict(select_rows(run.wait(), "metric replayed"))
            assert (totals["jobs"], totals["kb_pairwise"]) == (1, 128), run.results()["reason"].to_list()
            assert corehours.load(run).jobs()["nodes"].to_list() == [2]


def test_job_holds_its_gpus(tmp_path):
    path = write_workload(tmp_path, {"gpus": 4}, {"cores": 2, "gpus": 1})
    with Lab("slurm").start_cluster():
        run = bench.start_replay(path, scheduler="slurm", partition="gpu")
        run.wait()
    assert select_rows(corehours.load(run).jobs(), "state nodes gpus") == [("completed", 2, 4), ("completed", 1, 1)]
