"""`corehours measure` compared with GNU time, and under a real srun."""

import shlex
import subprocess

import pytest

import corehours
from support.labs import CLUSTER_MARKS, Lab, wait_until
from support.programs import MEASURE_COMMAND, MIB, build_workload, load_job
from support.samples import select_rows

pytestmark = CLUSTER_MARKS

GNU_TIME = ["/usr/bin/time", "-v", "-o"]


@pytest.fixture(scope="module")
def slurm():
    lab = Lab("slurm")
    with lab.start_cluster():
        yield lab


def test_totals_match_gnu_time(path, tmp_path):
    workload = shlex.join(build_workload(cpu_time=0.8, resident_mib=100))
    report_path = tmp_path / "time"
    subprocess.check_call([*MEASURE_COMMAND, "-o", path, *GNU_TIME, report_path, "sh", "-c", f"{workload}; {workload}"])
    job = load_job(path)
    expected = load_job(report_path)
    for column in ("used_cpu_time", "duration", "max_used_memory"):
        assert job[column] == pytest.approx(expected[column], rel=0.02)
    assert job["measure_minor_page_faults"] == pytest.approx(int(expected["gnutime_minor_page_faults"]), rel=0.02)


def test_ranks_on_several_nodes_are_one_job(slurm, path, tmp_path):
    time_each_rank = ["sh", "-c", f'exec {shlex.join(GNU_TIME)} {tmp_path}/time.$SLURM_PROCID "$@"', "sh"]
    workload = build_workload(cpu_time=1, resident_mib=100, written_mib=20, sleep_time=3)
    slurm.run_command(
        "srun", "-N3", "-n4", "--job-name=ranks", *MEASURE_COMMAND, "-o", path, *time_each_rank, *workload
    )
    trace = corehours.load(path)
    [job] = trace.jobs().rows(named=True)
    assert (job["state"], job["cores"], job["nodes"]) == ("completed", 4, 3)
    gnu_time_jobs = corehours.load(*tmp_path.glob("time.*")).jobs()
    assert job["used_cpu_time"] == pytest.approx(gnu_time_jobs["used_cpu_time"].sum(), rel=0.02)
    assert 400 * MIB < job["max_used_memory"] < 460 * MIB
    assert trace.series("kb_write", by="rank")["value"].to_list() == pytest.approx([20 * 1024] * 4, abs=2)

    sacct = ["sacct", "--name=ranks", "-P", "-o"]
    wait_until(lambda: "COMPLETED" in slurm.run_command(*sacct, "State", "-nX"))
    sacct_path = tmp_path / "sacct"
    sacct_path.write_text(slurm.run_command(*sacct, "JobID,State,Start,End,AllocCPUS,NodeList") + "\n")
    accounting = corehours.load(sacct_path)
    combined = corehours.load(sacct_path, path)
    assert select_rows(accounting.jobs(), "node_list") == [(job["node_list"],)]
    assert combined.usage(total=True)["core_hours"].item() == accounting.usage(total=True)["core_hours"].item()
    assert combined.series("cpu_time", by="job")["job_id"].to_list() == accounting.jobs()["job_id"].to_list()


def test_cancelled_job_keeps_its_measurement(slurm, path):
    workload = build_workload(cpu_time=0.3, sleep_time=200)
    command = shlex.join(map(str, ["srun", *MEASURE_COMMAND, "-o", path, *workload]))
    job_id = slurm.run_command("sbatch", "--parsable", "--output=/dev/null", "-N2", f"--wrap={command}")
    wait_until(lambda: sum(rank_file.read_text().count("\n") > 12 for rank_file in path.glob("*")) == 2)
    slurm.run_command("scancel", job_id)
    wait_until(lambda: not slurm.run_command("squeue", "-h"))
    [(signal, cpu_time)] = select_rows(corehours.load(path).jobs(), "signal used_cpu_time")
    assert (signal, cpu_time) == (15, pytest.approx(0.6, abs=0.1))
