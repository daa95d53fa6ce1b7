"""The effect of a platform's settings on the job script."""

import re

import pytest

import corehours
from corehours import bench
from support.definitions import write_definition, write_platform
from support.samples import select_rows

EXPECTED_DIRECTIVES = {
    "slurm": {
        "--array=1-3", "--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=2", "--time=00:30:00", "--mem=2048M",
        "--exclusive",
    },
    "sge": {"-t 1-3", "-pe mpi 8", "-l h_rt=00:30:00", "-l h_vmem=512M", "-q fast", "-P climate"},
    "pbs": {
        "-J 1-3", "-l select=2:ncpus=4:mpiprocs=2:ompthreads=2:mem=2048mb", "-l place=scatter:exclhost",
        "-l walltime=00:30:00", "-A climate",
    },
    "lsf": {"-n 8", '-R "span[ptile=4]"', "-W 30", "-x", "-q fast", "-P climate"},
}  # fmt: skip


@pytest.mark.parametrize("scheduler", EXPECTED_DIRECTIVES)
def test_dry_run_returns_the_script_and_its_maximum_cost(tmp_path, monkeypatch, home, scheduler):
    monkeypatch.setenv("PATH", str(tmp_path))
    resources = {"nodes": 2, "cores": 4, "ranks": 2, "time": "30m", "memory": "2G"}
    definition = write_definition(tmp_path, "true", resources=resources, repeat=3)
    platform_file = write_platform(
        tmp_path, scheduler=scheduler, partition="fast", account="climate", modules="gcc mpi/5"
    )
    [(script, max_core_hours)] = select_rows(bench.dry_run(definition, platform=platform_file), "script max_core_hours")
    assert EXPECTED_DIRECTIVES[scheduler] <= set(re.findall(r"(?m)^#\S+ (.*)", script))
    assert "module load gcc mpi/5" in script
    assert max_core_hours == 3 * 2 * 4 * 0.5
    assert not (home / "runs").exists()


def test_partition_with_a_line_break_is_rejected(tmp_path):
    with pytest.raises(corehours.InputError, match="is not a valid partition name"):
        bench.dry_run(write_definition(tmp_path, "true"), scheduler="local", partition="a\nrm x")
