"""Records of the schedulers that cannot run here, written from their manuals.

Times are given in seconds after ORIGIN. By default a job is submitted at 0, starts at 100 and ends at 160.
"""

import json
import subprocess
import sys
from datetime import timedelta

from support.samples import ORIGIN, ROOT

EPOCH = int(ORIGIN.timestamp())


def generate_accounting_log(path, scheduler, job_count, *options):
    """Write a seeded accounting log of `job_count` jobs to `path`, and return its expected totals."""
    script = ROOT / "benchmarks" / "accounting_log.py"
    command = [sys.executable, script, f"--format={scheduler}", f"--jobs={job_count}", f"--out={path}", *options]
    return json.loads(subprocess.check_output(command))


def format_pbs_record(seconds, record_type, message="", job="7.srv"):
    """Return one record of a PBS accounting log."""
    return f"{ORIGIN + timedelta(seconds=seconds):%m/%d/%Y %H:%M:%S};{record_type};{job};{message}"


def format_pbs_start_message(start=100, hosts="n1/0*4"):
    """Return the message of a PBS start (S) record."""
    return f"user=ada jobname=md queue=q ctime={EPOCH} start={EPOCH + start} exec_host={hosts}"


def format_pbs_end_record(exit_status=0, start=100, end=160, attributes="", hosts="n1/0*4", job="7.srv"):
    """Return a PBS end (E) record, with `attributes` appended to its message."""
    usage = f"end={EPOCH + end} Exit_status={exit_status} resources_used.walltime={end - start}"
    return format_pbs_record(end, "E", f"{format_pbs_start_message(start, hosts)} {usage} {attributes}", job)


def format_sge_record(
    job_number=7,
    failed=0,
    exit_status=0,
    start=100,
    end=160,
    host="n1",
    pe_taskid="NONE",
    category="-l h_rt=600",
    extra_fields="",
    ticks_per_second=1,
):
    """Return one record of a Grid Engine accounting file. Univa's versions append `extra_fields`."""
    timestamps = ":".join(str((EPOCH + seconds) * ticks_per_second) for seconds in (0, start, end))
    return (
        f"q:{host}:g:ada:md:{job_number}:sge:0:{timestamps}:{failed}:{exit_status}:{end - start}:{'0:' * 17}"
        f"NONE:d:mpi:4:0:30:0:0:{category}:0:{pe_taskid}:2048:0:0{extra_fields}"
    )


def format_lsf_record(
    job_id=7,
    job_status=64,
    wait_status=0,
    exit_info=0,
    hosts='2 "n1" "3*n2"',
    name="md",
    array_index=0,
    start_epoch=EPOCH + 100,
):
    """Return a JOB_FINISH record of LSF's lsb.acct. `job_status` is 64 for DONE and 32 for EXIT."""
    return (
        f'"JOB_FINISH" "10.1" {EPOCH + 160} {job_id} 1 0 4 {EPOCH} 0 0 {start_epoch} "ada" "q" "" "" "" "h" "/" "" '
        f'"o" "" "f" 0 {hosts} {job_status} 1.0 "{name}" "run" 20.5 9.5 {"0 " * 17}"" "p" {wait_status} 4 "" "" '
        f'{array_index} 2 0 "" "" "" "" 0 "" {exit_info} "" -1 "" "" "" "" -1 "" "" 0 "" 0 "" "" '
        '1 1032 "0" 0 600 0 0 ""'
    )


def format_classad(**overrides):
    """Return an HTCondor job ClassAd in the `-long` format. An override of None removes the attribute."""
    attributes = {
        "ClusterId": 7,
        "ProcId": 2,
        "JobStatus": 4,
        "Owner": '"ada"',
        "Cmd": '"/bin/md"',
        "QDate": EPOCH,
        "JobStartDate": EPOCH + 100,
        "CompletionDate": EPOCH + 160,
        "RemoteWallClockTime": "60.0",
        "RequestCpus": 4,
        "ExitCode": 0,
    } | overrides
    return "".join(f"{name} = {value}\n" for name, value in attributes.items() if value is not None)


QSTAT = """\
Job Id: 7.srv
    Job_Name = a long na
\tme
    Job_Owner = ada@login
    resources_used.walltime = 00:01:00
    job_state = F
    ctime = Mon Jan  1 00:00:00 2024
    stime = Mon Jan  1 00:01:40 2024
    obittime = Mon Jan  1 00:02:40 2024
    exec_host = n1/0*4
    Variable_List = TOKEN=hunter2
    Exit_status = 0

Job Id: 8.srv
    Job_Owner = ada@login
    job_state = H
    ctime = Mon Jan  1 00:00:00 2024
    Resource_List.ncpus = 16
"""

BACCT = """\
Accounting information about jobs that are:
------------------------------------------------------------------------------

Job <7>, Job Name <md>, User <ada>, Project <p>, Status <EXIT>, Queue <q>, Comm
                          and <run>
Mon Jan  1 00:00:00 2024: Submitted from host <h>, CWD <$HOME>;
Mon Jan  1 00:01:40 2024: Dispatched 4 Task(s) on Host(s) <n1> <3*n2>, Allocate
                          d 4 Slot(s) on Host(s) <n1> <3*n2>;
Mon Jan  1 00:02:40 2024: Completed <exit>; TERM_RUNLIMIT: job killed.

Accounting information about this job:
     CPU_T     WAIT     TURNAROUND   STATUS     HOG_FACTOR    MEM    SWAP
     30.00      100            160     exit         0.1875     2M      0M
"""
