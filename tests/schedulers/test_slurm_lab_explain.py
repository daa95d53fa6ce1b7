"""`explain` gives the reason for which the real Slurm of lab/ keeps a job pending, and finds it again afterwards."""

import pytest

import corehours
from support.labs import CLUSTER_MARKS, wait_until
from support.slurm_user import SLURM

pytestmark = CLUSTER_MARKS

# The options of each job, and the causes of its wait. The blocking jobs run until the test cancels them.
JOBS = {
    "dependency": ("--dependency=afterany:{blocker}", ["dependency"]),
    "begin_time": ("--begin=now+3600", ["begin_time"]),
    "hold": ("--hold", ["hold"]),
    "limit": ("--qos=single", ["limit"]),
    "first_in_queue": ("--partition=gpu", ["machine_full"]),
    "second_in_queue": ("--partition=gpu", ["priority", "machine_full"]),
    "too_long": ("--time=5-0", ["cannot_start"]),
}
MIN_WAIT_SECONDS = 8


def submit_job(*options, command="true"):
    return SLURM.run_command("sbatch", "--parsable", "--output=/dev/null", "--time=5", *options, f"--wrap={command}")


def list_wait_findings(job_id, *sources):
    findings = corehours.load(*sources, job=job_id).explain(job_id).filter(topic="wait")
    return dict(findings.filter(~findings["finding"].is_in(["waiting", "waited"])).select("finding", "message").rows())


def read_field(field, job_id):
    return SLURM.run_command("sacct", "-nPX", f"--format={field}", f"--jobs={job_id}")


@pytest.fixture(scope="module")
def observations(tmp_path_factory):
    """Return the findings about each job's wait: while it is pending, after its end, and from a store."""
    store = tmp_path_factory.mktemp("explain") / "store"
    with SLURM.start_cluster():
        SLURM.run_command("sacctmgr", "-iQ", "add", "qos", "single", "MaxJobsPerUser=1")
        SLURM.run_command("sacctmgr", "-iQ", "modify", "user", "root", "set", "QOS+=single")
        blockers = [
            submit_job("--partition=gpu", "--nodes=2", "--exclusive", command="sleep 300"),
            submit_job("--qos=single", command="sleep 300"),
        ]
        wait_until(lambda: all(read_field("State", job_id) == "RUNNING" for job_id in blockers))
        job_ids = {name: submit_job(option.format(blocker=blockers[0])) for name, (option, _) in JOBS.items()}
        clock_job = submit_job(command=f"sleep {MIN_WAIT_SECONDS}")
        wait_until(lambda: read_field("State", clock_job) == "COMPLETED")
        pending = {name: list_wait_findings(job_id) for name, job_id in job_ids.items()}

        SLURM.run_command("scontrol", "update", f"JobId={job_ids['begin_time']}", "StartTime=now")
        SLURM.run_command("scontrol", "release", job_ids["hold"])
        SLURM.run_command("scancel", *blockers, job_ids.pop("too_long"))
        wait_until(lambda: all(read_field("State", job_id) == "COMPLETED" for job_id in job_ids.values()))
        finished = {name: list_wait_findings(job_id) for name, job_id in job_ids.items()}
        corehours.import_into(store)
    stored = {name: list_wait_findings(job_id, store) for name, job_id in job_ids.items()}
    return {"pending": pending, "finished": finished, "stored": stored}


@pytest.mark.parametrize("name", JOBS)
def test_pending_job_has_current_reason(observations, name):
    assert list(observations["pending"][name]) == JOBS[name][1]


def test_pending_reason_names_dependency_and_limit(observations):
    assert "afterany:1" in observations["pending"]["dependency"]["dependency"]
    assert "QOSMaxJobsPerUserLimit" in observations["pending"]["limit"]["limit"]


@pytest.mark.parametrize("source", ["finished", "stored"])
def test_finished_job_has_recorded_reason(observations, source):
    assert {name: list(findings) for name, findings in observations[source].items()} == {
        "dependency": ["dependency"],
        "begin_time": ["begin_time"],
        "hold": ["hold"],
        "limit": ["limit"],
        "first_in_queue": ["machine_full"],
        "second_in_queue": ["machine_full"],
    }
