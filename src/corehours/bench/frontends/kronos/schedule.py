"""Parse a schedule, and convert its jobs, kernels and dependencies."""

import json
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import msgspec

from corehours.bench.frontends.kronos import documents
from corehours.bench.frontends.replay.jobs import Kernel, SyntheticJob, build_transfer_kernel
from corehours.errors import InputError
from corehours.model.workload_file import MAX_JOBS

_TAG = "KRONOS-KSCHEDULE-MAGIC"
_VERSIONS = (1, 3)
_MAX_MESSAGE_BYTES = 2**31 - 1
# For each kernel, the metric that sums its operations or, in KiB, its size.
_OPERATION_METRICS = {"cpu": "flops", "mkdir": "n_mkdir"}
_SIZE_METRICS = {
    "read": "kb_read",
    "write": "kb_write",
    "mpi-collective": "kb_collective",
    "mpi-pairwise": "kb_pairwise",
}


def is_schedule(text: str, file_name: str) -> bool:
    return file_name.lower().endswith(".kschedule") or _TAG in text


def parse_jobs(text: str, file_name: str) -> list[SyntheticJob]:
    """Return the jobs of the schedule `text`, each as often as it is repeated, or raise InputError."""
    try:
        entries = _parse_entries(text)
        indexes_by_name = defaultdict(list)
        for index, entry in enumerate(entries):
            if entry.metadata and entry.metadata.job_name is not None:
                indexes_by_name[str(entry.metadata.job_name)].append(index)
        jobs = [_convert_job(entry, index, indexes_by_name, len(entries)) for index, entry in enumerate(entries)]
        TopologicalSorter({index: job.dependencies for index, job in enumerate(jobs)}).prepare()
    except json.JSONDecodeError as error:
        raise InputError(f"{file_name}, line {error.lineno}: truncated or invalid JSON ({error.msg})") from error
    except CycleError as error:
        cycle = " -> ".join(map(str, error.args[1]))
        raise InputError(f"{file_name}: these jobs depend on each other in a cycle: {cycle}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file_name}: {error}") from error
    return jobs


def _parse_entries(text: str) -> list[documents.Job]:
    schedule = msgspec.convert(json.loads(text), documents.Schedule, strict=False)
    if schedule.tag != _TAG:
        raise ValueError(f"not a Kronos schedule: expected the tag {_TAG}, found {schedule.tag!r:.60}")
    if schedule.version not in _VERSIONS:
        raise ValueError(f"version {schedule.version:g} of the schedule format is not supported, only 1 and 3")
    for key, section in (("prologue", schedule.prologue), ("epilogue", schedule.epilogue)):
        if section and section.get("tasks"):
            raise ValueError(f"`{key}` scripts are not supported; remove the key, and run them yourself")
    entries = [_parse_entry(fields, index) for index, fields in enumerate(schedule.jobs)]
    if not 0 < (job_count := sum(entry.repeat for entry in entries)) <= MAX_JOBS:
        raise ValueError(f"the schedule has {job_count:,} jobs; expected 1 to {MAX_JOBS:,}")
    return [entry for entry in entries for _ in range(entry.repeat)]


def _parse_entry(fields: dict[str, Any], index: int) -> documents.Job:
    if (job_class := fields.get("job_class", "synapp")) != "synapp":
        raise ValueError(f"jobs[{index}]: the `job_class` {job_class!r:.60} is not supported, only synthetic jobs")
    try:
        return msgspec.convert(fields, documents.Job, strict=False)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        if path.endswith("].name`") and cause.startswith("Invalid value "):
            cause = f"the kernel {cause.removeprefix('Invalid value ')} is not supported"
        elif cause.startswith("Object contains unknown field "):
            cause = f"the key {cause.removeprefix('Object contains unknown field ')} is not supported"
        raise ValueError(f"jobs[{index}]{path.rstrip('`')}: {cause}") from error


def _convert_job(
    entry: documents.Job, index: int, indexes_by_name: dict[str, list[int]], job_count: int
) -> SyntheticJob:
    metadata = entry.metadata or documents.Metadata()
    kernels = [*_convert_kernel(kernel, entry.num_procs) for frame in entry.frames for kernel in frame]
    if any(kernel.size > kernel.operations * _MAX_MESSAGE_BYTES for kernel in kernels if kernel.name.startswith("mpi")):
        raise ValueError(f"job {index}: MPI messages of 2 GiB or more are not supported")
    job = SyntheticJob(
        offset=entry.start_delay,
        rank_count=entry.num_procs,
        kernels=kernels,
        planned=_sum_kernels(kernels),
        name=None if metadata.job_name is None else str(metadata.job_name).replace("\0", ""),
        label=None if metadata.workload_name is None else str(metadata.workload_name),
    )
    for dependency in entry.depends:
        match dependency:
            case documents.Event("Time", documents.EventInfo(timestamp=float(timestamp))):
                job.offset = max(job.offset, timestamp)
            case documents.Event("Complete", documents.EventInfo(job=int() | str() as key)) | (int() | str() as key):
                job.dependencies += _find_jobs(key, indexes_by_name, job_count, index)
            case documents.Event(event_type):
                raise ValueError(
                    f"job {index}: the event {event_type!r:.60} is not supported, only `Time` with `info.timestamp` "
                    "and `Complete` with `info.job`"
                )
    return job


def _find_jobs(
    key: int | str, indexes_by_name: dict[str, list[int]], job_count: int, dependent_index: int
) -> list[int]:
    """Return the jobs that have the name `key`, or else the job that has that number."""
    if isinstance(key, str) and key in indexes_by_name:
        return indexes_by_name[key]
    if str(key).isdecimal() and int(key) < job_count:
        return [int(key)]
    raise ValueError(f"job {dependent_index} depends on the job {key!r:.60}, which does not exist")


def _convert_kernel(kernel: documents.ScheduleKernel, rank_count: int) -> Iterator[Kernel]:
    match kernel:
        case documents.Cpu(flops):
            yield Kernel("cpu", round(flops))
        case documents.Memory(kibibytes):
            yield Kernel("memory", size=round(kibibytes * 1024) * rank_count)
            yield Kernel("memory")
        case documents.Mpi():
            if kernel.n_collective or kernel.kb_collective:
                yield build_transfer_kernel("mpi-collective", kernel.n_collective, kernel.kb_collective, 0)
            if kernel.n_pairwise or kernel.kb_pairwise:
                yield build_transfer_kernel("mpi-pairwise", kernel.n_pairwise, kernel.kb_pairwise, 0)
        case documents.FileRead(kibibytes, count, uses_mmap) if kibibytes:
            yield build_transfer_kernel("read", count, kibibytes, int(uses_mmap))
        case documents.FileWrite(kibibytes, count, file_count) if kibibytes:
            yield build_transfer_kernel("write", count, kibibytes, max(file_count, 1))
        case documents.FileSystemMetadata(count):
            yield Kernel("mkdir", count)


def _sum_kernels(kernels: list[Kernel]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for name, operations, size, _ in kernels:
        if name in _OPERATION_METRICS:
            totals[_OPERATION_METRICS[name]] += operations
        elif name in _SIZE_METRICS:
            totals[_SIZE_METRICS[name]] += size / 1024
        else:
            totals["memory"] = max(totals["memory"], size)
    return dict(totals)
