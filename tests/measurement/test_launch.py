import pytest

from corehours.measurement.launch import detect_launch


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("JOB_ID=5 NCPUS=4", (None, 0, 1, None)),
        ("PBS_JOBID=5.head NCPUS=8 PMI_RANK=0 PMI_SIZE=1", ("5.head", 0, 1, 8)),
        ("PBS_JOBID=5.head NCPUS=8 PMI_RANK=1 PMI_SIZE=2", ("5.head", 1, 2, 4)),
        ("PBS_JOBID=5.head PMI_RANK=1 PMI_SIZE=2", ("5.head", 1, 2, None)),
        ("LSB_JOBID=5 LSB_DJOB_NUMPROC=8 PMI_RANK=1 PMI_SIZE=3", ("5", 1, 3, 3)),
        ("LSB_JOBID=5 LSB_DJOB_NUMPROC=8 PMI_RANK=2 PMI_SIZE=3", ("5", 2, 3, 2)),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_CPUS_ON_NODE=4", ("7", 0, 1, 4)),
        ("SLURM_JOB_ID=7 SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 SLURM_CPUS_PER_TASK=3", ("7", 2, 4, 3)),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1", ("7", 0, 1, None)),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8", (None, 5, 8, 1)),
        ("SLURM_JOB_ID=9 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=0", ("7_0", 0, 1, None)),
        ("JOB_ID=5 SGE_TASK_ID=undefined NSLOTS=2", ("5", 0, 1, 2)),
        ("JOB_ID=5 SGE_TASK_ID=3", ("5.3", 0, 1, None)),
        ("LSB_JOBID=5 LSB_JOBINDEX=3", ("5[3]", 0, 1, None)),
    ],
)
def test_job_id_rank_and_cores_come_from_environment(variables, expected):
    launch = detect_launch(dict(assignment.split("=") for assignment in variables.split()))
    assert (launch.batch_job, launch.rank, launch.ranks, launch.cores) == expected


def test_pbs_ranks_share_the_cores_of_all_requested_processes(tmp_path):
    (tmp_path / "nodes").write_text("cn1\ncn1\ncn2\ncn2\n")
    variables = {"PBS_JOBID": "5.head", "NCPUS": "4", "PBS_NODEFILE": str(tmp_path / "nodes")}
    assert detect_launch(variables | {"PMI_RANK": "3", "PMI_SIZE": "4"}).cores == 4
