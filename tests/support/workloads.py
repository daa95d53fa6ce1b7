"""Seeded random workloads, and a writer for each format that records jobs."""

import json
import random
import time
from collections.abc import Callable
from dataclasses import replace
from runpy import run_path
from types import SimpleNamespace
from typing import NamedTuple
from xml.sax.saxutils import escape

from support.samples import ROOT

# The benchmarks' log generator supplies the base workload and the writers of the accounting logs.
generator = SimpleNamespace(**run_path(str(ROOT / "benchmarks" / "accounting_log.py")))
JOB_NAMES = ["md", "1234", "né_Ångström", "流体", "a.b-c+d", "x=1", "R&D<2>", "it's", "50%", "a,b"]
_LINE_WIDTH = 79


def generate_workload(seed, job_count):
    """Yield `job_count` jobs whose ids, names, durations and exit codes include edge cases."""
    rng = random.Random(seed)
    first_id = rng.choice([1, 9_999_990])
    for job in generator.generate_jobs(job_count, seed, first_id):
        duration = rng.choice([job.duration, 1, 59, 3600, 86_400, 40 * 86_400])
        yield replace(
            job,
            name=rng.choice(JOB_NAMES),
            duration=duration,
            limit=(duration // 3600 + 1) * 3600,
            cpu_seconds=rng.randint(1, duration * job.cores),
            exit_code=rng.choice([0, 0, 1, 127]),
        )


def _format_epoch(epoch, time_format="%a %b %e %H:%M:%S %Y"):
    return time.strftime(time_format, time.gmtime(epoch))


def _format_fields(template, fields):
    """Return one line per item of `fields`, formatted as `template.format(key, value)`."""
    return "".join(template.format(key, value) + "\n" for key, value in fields.items())


def _wrap_lines(text, indent):
    """Break each line at 79 columns, even within a word, and prefix the continuation with `indent`."""
    lines = []
    for line in text.splitlines():
        while len(line) > _LINE_WIDTH:
            lines.append(line[:_LINE_WIDTH])
            line = indent + line[_LINE_WIDTH:]
        lines.append(line)
    return "\n".join(lines) + "\n"


def _get_slurm_state(job):
    return "FAILED" if job.exit_code else "COMPLETED"


def _format_slurm_times(job):
    submit, start, end = map(generator.format_timestamp, (job.submit, job.start, job.end))
    return f"SubmitTime={submit} StartTime={start} EndTime={end}"


def _format_scontrol(job):
    return (
        f"JobId={job.number} JobName={job.name}\n"
        f"   UserId={job.user}(1) GroupId=users(1)\n"
        f"   JobState={_get_slurm_state(job)} ExitCode={job.exit_code}:0\n"
        f"   RunTime={generator.format_slurm_duration(job.duration)}\n"
        f"   {_format_slurm_times(job)}\n"
        f"   NodeList={','.join(job.hosts)}\n"
        f"   NumNodes={job.nodes} NumCPUs={job.cores}\n\n"
    )


def _format_jobcomp(job):
    return (
        f"JobId={job.number} UserId={job.user}(1) GroupId=users(1) Name={job.name} JobState={_get_slurm_state(job)} "
        f"Partition=q NodeList={','.join(job.hosts)} ProcCnt={job.cores} {_format_slurm_times(job)} "
        f"ExitCode={job.exit_code}:0 \n"
    )


def _build_sacct_object(job):
    times = {"submission": job.submit, "start": job.start, "end": job.end, "elapsed": job.duration}
    return {
        "job_id": job.number,
        "name": job.name,
        "user": job.user,
        "state": {"current": [_get_slurm_state(job)]},
        "exit_code": {"return_code": {"set": True, "infinite": False, "number": job.exit_code}},
        "time": times | {"total": {"seconds": job.cpu_seconds}},
        "tres": {"allocated": [{"type": "cpu", "count": job.cores}]},
    }


def _build_sge_usage(job):
    outcome = {"slots": job.cores, "failed": 0, "exit_status": job.exit_code}
    return outcome | {"ru_wallclock": job.duration, "cpu": job.cpu_seconds, "maxvmem": job.rss_kib * 1024}


def _format_qacct(job):
    identity = {"qname": job.queue, "owner": job.user, "jobname": job.name, "jobnumber": job.number}
    epochs = {"qsub_time": job.submit, "start_time": job.start, "end_time": job.end}
    times = {name: _format_epoch(epoch) for name, epoch in epochs.items()}
    return "=" * 62 + "\n" + _format_fields("{:12} {:<20}", identity | times | _build_sge_usage(job))


def _format_sge_jsonl(job):
    identity = {"job_number": job.number, "job_name": job.name, "owner": job.user}
    times = {"submission_time": job.submit * 10**6, "start_time": job.start * 10**6, "end_time": job.end * 10**6}
    return json.dumps(identity | times | _build_sge_usage(job)) + "\n"


def _build_pbs_attributes(job):
    return {
        "Job_Name": job.name,
        "Job_Owner": f"{job.user}@login",
        "resources_used.cput": generator.format_hms(job.cpu_seconds),
        "resources_used.walltime": generator.format_hms(job.duration),
        "job_state": "F",
        "ctime": _format_epoch(job.submit),
        "stime": _format_epoch(job.start),
        "obittime": _format_epoch(job.end),
        "exec_host": "+".join(f"{host}/0*{job.cores // job.nodes}" for host in job.hosts),
        "Exit_status": job.exit_code,
    }


def _format_pbs_qstat(job):
    attributes = _format_fields("    {} = {}", _build_pbs_attributes(job))
    return f"Job Id: {job.number}.orion\n" + _wrap_lines(attributes, "\t") + "\n"


def _build_pbs_document(jobs):
    return {"pbs_version": "23", "Jobs": {f"{job.number}.orion": _build_pbs_attributes(job) for job in jobs}}


def _format_tracejob(job):
    cpu_time, walltime = generator.format_hms(job.cpu_seconds), generator.format_hms(job.duration)
    events = [
        (job.submit, f"Job Queued at request of {job.user}@h, owner = {job.user}@h, job name = {job.name}, queue = q"),
        (job.start, "Job Run at request of root@orion"),
        (job.end, f"Exit_status={job.exit_code} resources_used.cput={cpu_time} resources_used.walltime={walltime}"),
    ]
    lines = "".join(f"{_format_epoch(epoch, '%m/%d/%Y %H:%M:%S')}  S    {message}\n" for epoch, message in events)
    return f"\nJob: {job.number}.orion\n\n{lines}"


def _format_bjobs(job):
    hosts = " ".join(f"<{job.cores // job.nodes}*{host}>" for host in job.hosts)
    status = "EXIT" if job.exit_code else "DONE"
    end_event = f"Exited with exit code {job.exit_code}" if job.exit_code else "Done successfully"
    report = (
        f"\nJob <{job.number}>, Job Name <{job.name}>, User <{job.user}>, Project <{job.account}>, Status <{status}>, "
        f"Queue <{job.queue}>\n"
        f"{_format_epoch(job.submit)}: Submitted from host <login>;\n"
        f"{_format_epoch(job.start)}: Started {job.cores} Task(s) on Host(s) {hosts};\n"
        f"{_format_epoch(job.end)}: {end_event}. The CPU time used is {job.cpu_seconds}.0 seconds.\n"
        f"{'-' * 78}\n"
    )
    return _wrap_lines(report, " " * 26)


def _build_htcondor_object(job):
    identity = {"ClusterId": job.number, "ProcId": 0, "Owner": job.user, "JobBatchName": job.name}
    times = {"QDate": job.submit, "JobStartDate": job.start, "CompletionDate": job.end}
    usage = {"RemoteWallClockTime": job.duration, "RemoteUserCpu": job.cpu_seconds, "RequestCpus": job.cores}
    return identity | times | usage | {"JobStatus": 4, "ExitCode": job.exit_code}


def _format_usage_record(job):
    fields = {
        "LocalJobId": job.number,
        "JobName": escape(job.name),
        "LocalUserId": job.user,
        "Processors": job.cores,
        "WallDuration": f"PT{job.duration}S",
        "CpuDuration": f"PT{job.cpu_seconds}S",
        "ExitStatus": job.exit_code,
        "SubmitTime": f"{generator.format_timestamp(job.submit)}Z",
        "StartTime": f"{generator.format_timestamp(job.start)}Z",
        "EndTime": f"{generator.format_timestamp(job.end)}Z",
    }
    return f"<UsageRecord>\n{_format_fields('<{0}>{1}</{0}>', fields)}</UsageRecord>\n"


def _format_arcstat(job):
    fields = {
        "Name": job.name,
        "State": "Finished",
        "Exit Code": job.exit_code,
        "Owner": job.user,
        "Requested Slots": job.cores,
        "Submitted": generator.format_timestamp(job.submit),
        "End Time": generator.format_timestamp(job.end),
    }
    for label, seconds in {"Used CPU Time": job.cpu_seconds, "Used Wall Time": job.duration * job.cores}.items():
        fields[label] = f"{seconds // 3600} hours {seconds % 3600} seconds"
    return f"Job: https://ce.example.org/arex/{job.number}\n{_format_fields(' {}: {}', fields)}\n"


def _format_gnutime(job):
    return (
        f'\tCommand being timed: "{job.name}"\n'
        f"\tUser time (seconds): {job.cpu_seconds}.00\n"
        "\tSystem time (seconds): 0.00\n"
        f"\tElapsed (wall clock) time (h:mm:ss or m:ss): {generator.format_hms(job.duration)}\n"
        f"\tExit status: {job.exit_code}\n"
    )


def format_arc_diag(job):
    """Return ARC's diag file for `job`. Each job has a separate file."""
    fields = {
        "WallTime": f"{job.duration}s",
        "UserTime": f"{job.cpu_seconds}s",
        "KernelTime": "0s",
        "Processors": job.cores,
        "exitcode": job.exit_code,
        "LRMSStartTime": _format_epoch(job.start, "%Y%m%d%H%M%SZ"),
        "LRMSEndTime": _format_epoch(job.end, "%Y%m%d%H%M%SZ"),
    }
    return _format_fields("{}={}", fields)


def _format_job_list_element(job):
    fields = {
        "JB_job_number": job.number,
        "JB_name": escape(job.name),
        "JB_owner": job.user,
        "state": "r",
        "JAT_start_time": generator.format_timestamp(job.start),
        "queue_name": f"all.q@{job.hosts[0]}",
        "slots": job.cores,
    }
    return f'<job_list state="running">\n{_format_fields("<{0}>{1}</{0}>", fields)}</job_list>\n'


def format_sge_qstat_xml(jobs):
    """Return the output of Grid Engine's `qstat -xml` while all `jobs` are running."""
    elements = "".join(map(_format_job_list_element, jobs))
    return f"<job_info>\n<queue_info>\n{elements}</queue_info>\n</job_info>\n"


class FormatWriter(NamedTuple):
    write: Callable[[list], str]
    missing_columns: tuple[str, ...] = ()  # the job columns that the format does not record


def _make_text_writer(format_job, header=""):
    return lambda jobs: header + "".join(map(format_job, jobs))


def make_log_writer(scheduler):
    """Return a function that formats jobs as the accounting log of `scheduler`."""
    header, format_job = generator.FORMATS[scheduler]
    return _make_text_writer(format_job, header)


def _make_json_writer(build_document):
    return lambda jobs: json.dumps(build_document(jobs), indent=4, ensure_ascii=False) + "\n"


FORMAT_WRITERS = {
    "sacct": FormatWriter(make_log_writer("slurm")),
    "sacct-json": FormatWriter(_make_json_writer(lambda jobs: {"jobs": list(map(_build_sacct_object, jobs))})),
    "scontrol": FormatWriter(_make_text_writer(_format_scontrol), ("used_cpu_time",)),
    "jobcomp": FormatWriter(_make_text_writer(_format_jobcomp), ("used_cpu_time",)),
    "sge-accounting": FormatWriter(make_log_writer("sge")),
    "sge-jsonl": FormatWriter(_make_text_writer(_format_sge_jsonl)),
    "qacct": FormatWriter(_make_text_writer(_format_qacct)),
    "pbs-accounting": FormatWriter(make_log_writer("pbs")),
    "pbs-qstat": FormatWriter(_make_text_writer(_format_pbs_qstat)),
    "pbs-json": FormatWriter(_make_json_writer(_build_pbs_document)),
    "tracejob": FormatWriter(_make_text_writer(_format_tracejob), ("cores",)),
    "lsb.acct": FormatWriter(make_log_writer("lsf")),
    "bjobs": FormatWriter(_make_text_writer(_format_bjobs)),
    "htcondor": FormatWriter(make_log_writer("htcondor")),
    "htcondor-json": FormatWriter(_make_json_writer(lambda jobs: list(map(_build_htcondor_object, jobs)))),
    "arc-usage": FormatWriter(_make_text_writer(_format_usage_record)),
    "arcstat": FormatWriter(_make_text_writer(_format_arcstat), ("start_time",)),
    "gnutime": FormatWriter(
        _make_text_writer(_format_gnutime), ("user", "cores", "submit_time", "start_time", "end_time")
    ),
    # SWF records CPU time as an average per processor, rounded to two decimals.
    "swf": FormatWriter(make_log_writer("swf"), ("name", "user", "exit_code", "used_cpu_time")),
}
