"""The output of the real ARC of lab/, and of GNU time, which that lab installs."""

import subprocess

import pytest

import corehours
from support.labs import CLUSTER_MARKS, USE_ONE_CPU_SECOND, Lab, wait_until
from support.samples import select_rows

pytestmark = CLUSTER_MARKS

ARC = Lab("arc")


def has_two_finished_jobs():
    output = ARC.run_command("arcstat", "-a", "-l")
    return output.count("End Time") == output.count("Exit Code") == 2


@pytest.fixture(scope="module")
def job_script():
    """Run two jobs of one script, whose argument is its exit code, and yield the script's path."""
    with ARC.start_cluster():
        path = ARC.directory / "job.sh"
        path.write_text(f"{USE_ONE_CPU_SECOND}; sleep 2; exit $1\n")
        for code in (0, 3):
            description = f'&(executable="/bin/sh")(arguments="{path}" "{code}")(jobname="exit {code}")(count=1)'
            ARC.run_command("arcsub", "-C", "login01", "-e", description)
        wait_until(has_two_finished_jobs, timeout=180)
        yield path


def test_diag_files_give_state_duration_and_cpu_time(job_script):
    jobs = corehours.load(*(ARC.directory / "control").glob("job.*.diag")).jobs().sort("exit_code")
    assert select_rows(jobs, "state exit_code") == [("completed", 0), ("failed", 3)]
    assert jobs["duration"].is_between(2.9, 30).all()  # one CPU second takes longer on a loaded machine
    assert jobs["used_cpu_time"].to_list() == pytest.approx([1, 1], abs=0.2)


def test_arcstat_gives_name_state_and_duration(job_script, write_file):
    jobs = corehours.load(write_file(ARC.run_command("arcstat", "-a", "-l"))).jobs().sort("name")
    assert select_rows(jobs, "name state exit_code") == [("exit 0", "completed", 0), ("exit 3", "failed", 3)]
    assert jobs["duration"].is_between(2, 30).all()


@pytest.mark.parametrize("options", [[], ["-v"]])
def test_gnu_time_gives_exit_code_cpu_time_and_page_faults(options, job_script, write_file):
    report = subprocess.run(["/usr/bin/time", *options, "sh", job_script, "3"], capture_output=True).stderr
    jobs = corehours.load(write_file(report), all_columns=True).jobs(all_columns=True)
    assert select_rows(jobs, "exit_code used_cpu_time") == [(3, pytest.approx(1, abs=0.2))]
    assert int(jobs["gnutime_minor_page_faults"].item()) > 0
