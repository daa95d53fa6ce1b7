"""Live queries and `bench run` as an ordinary user of the real Slurm of lab/, with and without `PrivateData=jobs`."""

import subprocess

import pytest

from support.definitions import NUMBER_METRIC, write_definition, write_platform
from support.labs import CLUSTER_MARKS, wait_until
from support.slurm_user import HOME, SLURM, copy_interpreter, hide_jobs, run_as_ada

pytestmark = CLUSTER_MARKS

CORES_BY_USER = {"ada": 1, "grace": 2}


@pytest.fixture(scope="module", params=[False, True], ids=["public jobs", "private jobs"])
def has_private_jobs(request):
    """Start a cluster on which each user of CORES_BY_USER has a running job named `hold`."""
    with SLURM.start_cluster():
        copy_interpreter()
        if request.param:
            hide_jobs()
        for user, core_count in CORES_BY_USER.items():
            options = ["--job-name=hold", "--output=/dev/null", "--time=9", f"--cpus-per-task={core_count}"]
            SLURM.run_command("-u", user, "sbatch", *options, "--wrap=sleep 500")
        wait_until(lambda: SLURM.run_command("sacct", "-anPX", "-o", "JobName,State").count("hold|RUNNING") == 2)
        yield request.param


def test_jobs_and_import_have_the_visible_users(has_private_jobs):
    expected = {"ada": 1} if has_private_jobs else CORES_BY_USER
    run_as_ada("import", "--store=store")
    for source in (["--cluster=lab"], ["store"]):
        jobs = run_as_ada("jobs", *source)
        assert {job["user"]: job["cores"] for job in jobs if job["name"] == "hold"} == expected


def test_idle_cores_are_unknown_if_jobs_are_private(has_private_jobs):
    [row] = run_as_ada("utilization", "--at=now")
    assert (row["provided"], row["busy"], row["idle"]) == ((None, 1, None) if has_private_jobs else (32, 3, 29))


def test_live_jobs_have_a_qos_and_an_estimate_and_idle_energy_needs_all_jobs(has_private_jobs):
    group = '{nodes: "node[0006-0030],gpu[01-02]", idle_watts: 100, peak_watts: 400}'
    (HOME / "watts.yaml").write_text(f"clusters: {{lab: {{node_groups: [{group}]}}}}")
    wait_until(lambda: all(job["duration"] for job in run_as_ada("jobs", "--name=hold")))
    [job] = run_as_ada("jobs", "--user=ada", "--name=hold", "--site=watts.yaml")
    assert (job["qos"], job["queue_wait"], job["energy_basis"]) == ("normal", job["wait"], "estimated")
    assert job["energy_kwh"] == pytest.approx(400 / 4 * job["duration"] / 3.6e6)  # one of four cores, at full load
    activities = [row["activity"] for row in run_as_ada("energy", "--site=watts.yaml")]
    assert activities == (["allocated"] if has_private_jobs else ["allocated", "idle"])


def test_unknown_cluster_is_an_error(has_private_jobs, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        run_as_ada("import", "--store=empty", "--cluster=lba")
    assert "'lba'" in capfd.readouterr().err


@pytest.mark.parametrize("options", [[], ["--clusters=lab"]], ids=["local cluster", "named cluster"])
def test_benchmark_runs(options, has_private_jobs):
    definition = write_definition(HOME, "srun echo n=$size", parameters={"size": [3, 5]}, metrics=NUMBER_METRIC)
    platform = write_platform(HOME, scheduler="slurm", options=options)
    rows = run_as_ada("bench", "run", definition, "--platform", platform)
    assert [(row["state"], row["n"]) for row in rows] == [("completed", 3), ("completed", 5)]
