"""The parts of `explain` that depend on the scheduler: pending reasons, directives and the names of output files."""

import pytest

from corehours.model.jobs.output_names import parse_job_argument
from corehours.schedulers.directives import RequestChange
from corehours.schedulers.pending_reasons import classify_pending_reason
from corehours.schedulers.registry import build_directives

PBS_JOB = "Job Id: 1.pbs\n    Job_Name = a\n    Job_Owner = user1@login\n    job_state = {}"
SGE_JOB = (
    "<job_info><queue_info/><job_info><job_list><JB_job_number>1</JB_job_number><state>{}</state><slots>1</slots>"
    "</job_list></job_info></job_info>"
)
LSF_JOB = (
    "Job <1>, User <user1>, Project <p>, Status <PEND>, Queue <q>, Command <a>\n"
    "Mon Jan  5 10:00:00 2026: Submitted from host <login>, CWD <$HOME>;\n PENDING REASONS:\n {};\n"
)


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        (PBS_JOB.format("H\n    Hold_Types = s\n    depend = afterok:7.pbs"), "dependency"),
        (PBS_JOB.format("H\n    Hold_Types = u\n    comment = Not Running: Not enough free nodes available"), "hold"),
        (PBS_JOB.format("W\n    Execution_Time = Mon Jan  5 10:00:00 2026"), "begin_time"),
        (PBS_JOB.format("Q\n    comment = Not Running: Insufficient amount of resource: ncpus"), "machine_full"),
        (PBS_JOB.format("Q\n    comment = Not Running: User has reached queue q running job limit."), "limit"),
        (SGE_JOB.format("hqw"), "dependency_or_hold"),
        (SGE_JOB.format("Eqw"), "cannot_start"),
        (SGE_JOB.format("qw"), None),
        (LSF_JOB.format("Job dependency condition not satisfied"), "dependency"),
        ('ClusterId = 1\nProcId = 0\nJobStatus = 5\nHoldReason = "over the memory limit"', "hold"),
    ],
)
def test_listing_gives_pending_reason(load_lines, listing, expected):
    assert classify_pending_reason(load_lines(listing).jobs()["pending_reason"].item()) == expected


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("DependencyNeverSatisfied afterok:1(failed)", "cannot_start"),
        ("QOSMaxWallDurationPerJobLimit", "cannot_start"),
        ("MaxCpuPerAccount", "limit"),
        ("ReqNodeNotAvail, Reserved for maintenance", "nodes_unavailable"),
        ("Not Running: Insufficient amount of queue resource: ncpus", "limit"),
        ("Not Running: Insufficient amount of resource: Qlist", None),
        ("Prolog", None),
    ],
)
def test_classify_pending_reason(reason, expected):
    assert classify_pending_reason(reason) == expected


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        ("pbs", ["#PBS -l select=2:ncpus=4:mem=6gb:ngpus=1", "#PBS -l walltime=25:30:00"]),
        ("sge", ["#$ -pe smp 8", "#$ -l h_vmem=1536M", "#$ -l h_rt=25:30:00"]),
        ("lsf", ["#BSUB -n 8", '#BSUB -R "span[ptile=4]"', '#BSUB -R "rusage[mem=6GB/host]"', "#BSUB -W 25:30"]),
        ("htcondor", ["request_cpus = 4", "request_memory = 6GB"]),
        ("swf", []),
    ],
)
def test_directives_use_syntax_of_scheduler(scheduler, expected):
    request = RequestChange(2, cores=4, gpus=1, memory=6 << 30, walltime=91_800, changes={"cores", "walltime"})
    assert [line for line in build_directives(scheduler, request) if not line.startswith("# ")] == expected


@pytest.mark.parametrize(
    ("argument", "expected_id"),
    [
        (123, "123"),
        ("123.pbs.example", "123.pbs.example"),
        ("run-7/slurm-123.out", "123"),
        ("slurm-123_4.out", "123_4"),
        ("run-2-123.err", "123"),
        ("md2.sh.o123", "123"),
        ("md.e123.4", "123.4"),
        ("md.o123-4", "123[4]"),
        ("123[4].pbs.OU", "123[4]"),
    ],
)
def test_parse_job_argument(argument, expected_id):
    assert expected_id in parse_job_argument(argument)[1]
