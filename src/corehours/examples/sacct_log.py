"""Format the synthetic jobs as `sacct --parsable2` prints them at the time of the export."""

from collections.abc import Iterable, Iterator

from corehours.examples.cluster import CLUSTER_NAME, COMPUTE, DAY, EXPORT_TIME, parse_local_time, to_local_time
from corehours.examples.workload import Job

# fmt: off
_FIELDS = (
    "JobID", "Cluster", "JobName", "User", "Account", "Partition", "QOS", "State", "ExitCode", "Submit", "Eligible",
    "Start", "End", "Elapsed", "Timelimit", "TotalCPU", "NCPUS", "NNodes", "NTasks", "NodeList", "ReqTRES",
    "AllocTRES", "TRESUsageInTot", "ConsumedEnergyRaw",
)
# fmt: on
_FIRST_JOB_ID = 100_000
_EXIT_CODE_BY_STATE = {"FAILED": "1:0", "OUT_OF_MEMORY": "0:125", "NODE_FAIL": "1:0"}
_STEP_STATE_BY_JOB_STATE = {"TIMEOUT": "CANCELLED", "NODE_FAIL": "CANCELLED"}
_ENERGY_ACCOUNTING_START = parse_local_time("2026-04-01")  # from then on, for the whole nodes of COMPUTE


def format_sacct_log(jobs: Iterable[Job]) -> str:
    empty_record = dict.fromkeys(_FIELDS, "")
    return "".join("|".join((empty_record | record).values()) + "\n" for record in _build_records(jobs))


def _build_records(jobs: Iterable[Job]) -> Iterator[dict[str, str]]:
    """Yield the header, and the record of each job followed by that of its step."""
    yield {name: name for name in _FIELDS}
    for job_number, job in enumerate(sorted(jobs, key=lambda job: job.submit_time), _FIRST_JOB_ID):
        job_id = str(job_number) if job.array_index is None else f"{job_number - job.array_index}_{job.array_index}"
        submission = _describe_submission(job)
        if job.start_time is None:
            pending_fields = {"State": "PENDING", "ExitCode": "0:0", "Start": "Unknown", "End": "Unknown"}
            yield {"JobID": job_id, **submission, **pending_fields, "Elapsed": "00:00:00", "NodeList": "None assigned"}
            continue
        execution = _describe_execution(job, job.start_time)
        yield {"JobID": job_id, **submission, **execution, "AllocTRES": submission["ReqTRES"]}
        if execution["State"] != "RUNNING":
            step_name = "batch" if job.node_count == 1 else "0"
            yield {"JobID": f"{job_id}.{step_name}", **execution, **_describe_step(job)}


def _describe_submission(job: Job) -> dict[str, str]:
    application = job.application
    cores = job.node_count * application.cores
    gpu_tres = f",gres/gpu={job.node_count * job.gpus_per_node}" if job.gpus_per_node else ""
    return {
        "Cluster": CLUSTER_NAME,
        "JobName": application.name,
        "User": job.user,
        "Account": job.project.account,
        "Partition": application.queue.name,
        "QOS": job.qos,
        "Submit": _format_timestamp(job.submit_time),
        "Eligible": _format_timestamp(job.eligible_time),
        "Timelimit": _format_duration(job.time_limit),
        "NCPUS": str(cores),
        "NNodes": str(job.node_count),
        "ReqTRES": f"billing={cores},cpu={cores}{gpu_tres},mem={_compute_memory_gib(job)}G,node={job.node_count}",
    }


def _describe_execution(job: Job, start_time: int) -> dict[str, str]:
    queue = job.application.queue
    fields = {
        "Start": _format_timestamp(start_time),
        "Elapsed": _format_duration(job.elapsed),
        "NNodes": str(job.node_count),
        "NodeList": queue.format_node_list(job.node_indices),
    }
    if job.elapsed < job.duration:
        return fields | {"State": "RUNNING", "ExitCode": "0:0", "End": "Unknown", "TotalCPU": "00:00:00"}
    joules = 0
    if queue is COMPUTE and start_time >= _ENERGY_ACCOUNTING_START:
        # Real power is not linear in the load, so a measurement differs from the estimate.
        watts = queue.idle_watts + (queue.peak_watts - queue.idle_watts) * 0.95 * job.cpu_efficiency**0.8
        joules = round(watts * job.node_count * job.duration)
    return fields | {
        "State": job.state,
        "ExitCode": _EXIT_CODE_BY_STATE.get(job.state, "0:0"),
        "End": _format_timestamp(start_time + job.duration),
        "TotalCPU": _format_duration(round(job.cpu_efficiency * job.node_count * job.application.cores * job.duration)),
        "ConsumedEnergyRaw": str(joules),
    }


def _describe_step(job: Job) -> dict[str, str]:
    usage = f"mem={round(job.memory_share * _compute_memory_gib(job) * 1024)}M"
    if job.gpus_per_node:
        usage = f"gres/gpuutil={round(100 * job.gpu_load * job.node_count * job.gpus_per_node)},{usage}"
    return {
        "JobName": "batch" if job.node_count == 1 else job.application.name,
        "State": _STEP_STATE_BY_JOB_STATE.get(job.state, job.state),
        "NTasks": str(job.node_count),
        "TRESUsageInTot": usage,
    }


def _compute_memory_gib(job: Job) -> int:
    queue = job.application.queue
    return job.node_count * queue.memory_gib * job.reserved_cores // queue.cores


def _format_timestamp(timestamp: int) -> str:
    """Include the UTC offset, so that the log has the same meaning in every time zone."""
    return to_local_time(timestamp).isoformat() if timestamp < EXPORT_TIME else "Unknown"


def _format_duration(total_seconds: int) -> str:
    days, seconds = divmod(total_seconds, DAY)
    clock_time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{days}-{clock_time}" if days else clock_time
