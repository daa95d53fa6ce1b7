"""`site init` reads the scheduling settings of the real Slurm of lab/."""

import subprocess

import pytest

import corehours
from corehours.model.scheduling import RunningLimit, Scheduling
from support.labs import CLUSTER_MARKS, wait_until
from support.site_files import parse_site
from support.slurm_user import SLURM

pytestmark = CLUSTER_MARKS

SETTINGS = """
PriorityType=priority/multifactor
PriorityWeightAge=1000
PriorityMaxAge=2-0
PriorityWeightJobSize=200
PriorityFavorSmall=YES
PriorityWeightFairshare=5000
PriorityDecayHalfLife=14-0
PriorityWeightQOS=300
PriorityWeightPartition=40
PartitionName=debug Nodes=node0006 PriorityJobFactor=4 PriorityTier=2 QOS=small
"""
ACCOUNTING_CHANGES = (
    "add qos small GrpTRES=cpu=2048 MaxJobsPU=2",
    "modify qos urgent set MaxTRESPU=cpu=8,node=2 MaxJobsPA=3",
    "add account earth Fairshare=3 GrpTRES=cpu=16",
    "modify account climate set Parent=earth MaxJobs=5",
    "modify user ada where Account=climate set MaxJobs=7 GrpTRES=cpu=12",
)


def read_scheduling(path):
    site, problems = parse_site(corehours.init_site(file=path, force=True))
    assert problems == []
    return site.get_scheduling("lab")


def is_controller_up():
    return subprocess.run(["scontrol", "ping"], capture_output=True).returncode == 0


@pytest.mark.filterwarnings("ignore:the scheduler knows of no such jobs")  # The accounting may lag behind the job.
def test_site_init_reads_policy_weights_and_limits(tmp_path):
    with SLURM.start_cluster():
        SLURM.run_command("sbatch", "--wait", "--output=/dev/null", "--wrap=true")
        assert read_scheduling(tmp_path / "site.yaml") == Scheduling(policy="easy", priority="fifo")
        for change in ACCOUNTING_CHANGES:
            SLURM.run_command("sacctmgr", "-iQ", *change.split())
        SLURM.run_command("scontrol", "shutdown", "slurmctld")
        wait_until(lambda: not is_controller_up())
        with (SLURM.directory / "etc" / "slurm.conf").open("a") as config:
            config.write(SETTINGS)
        SLURM.run_command("slurmctld")
        wait_until(is_controller_up)
        scheduling = read_scheduling(tmp_path / "site.yaml")
    # The higher tier adds more than all other terms can: 1000 + 200 + 5000 + 300 + 40.
    assert scheduling._replace(limits=()) == Scheduling(
        policy="easy",
        priority="multifactor",
        age_weight=1000,
        max_age=2 * 86400,
        size_weight=-200,
        fair_share_weight=5000,
        fair_share_by="account",
        half_life=14 * 86400,
        shares={"climate": 75, "materials": 25},
        queue_priorities={"compute": 10, "gpu": 10, "debug": 40 + 6543},
        qos_priorities={"urgent": 300},
    )
    expected_limits = [
        RunningLimit({"qos": ("urgent",)}, ("user",), max_cores=8),
        RunningLimit({"qos": ("urgent",)}, ("account",), max_jobs=3),
        RunningLimit({"qos": ("small",)}, max_cores=2048),
        RunningLimit({"qos": ("small",)}, ("user",), max_jobs=2),
        RunningLimit({"queue": ("debug",)}, max_cores=2048),
        RunningLimit({"queue": ("debug",)}, ("user",), max_jobs=2),
        RunningLimit({"account": ("earth", "climate")}, max_cores=16),
        RunningLimit({"account": ("climate",)}, ("user",), max_jobs=5),
        RunningLimit({"user": ("ada",), "account": ("climate",)}, max_cores=12, max_jobs=7),
    ]
    assert sorted(scheduling.limits, key=repr) == sorted(expected_limits, key=repr)
