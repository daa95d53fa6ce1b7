"""Convert the jobs of a workload file to synthetic jobs."""

from collections.abc import Iterator

from corehours.bench.frontends.replay.jobs import Kernel, SyntheticJob, build_transfer_kernel
from corehours.model.workload_file import WorkloadJob, parse_workload

_DEFAULT_OPERATION_KIBIBYTES = 1024
_TIME_LIMIT_MARGIN = 60  # in seconds, for the start of the job and for I/O that is slower than planned


def parse_jobs(text: str, file_name: str) -> list[SyntheticJob]:
    return list(map(_convert_job, parse_workload(text, file_name).jobs))


def _convert_job(job: WorkloadJob) -> SyntheticJob:
    # A job whose CPU time is unknown runs at full load, but that is no planned figure.
    planned = {
        "duration": job.duration,
        "cpu_time": job.cpu_time,
        "memory": max(job.memory, default=None),
        **{key: sum(getattr(job, key)) for key in ("kb_read", "kb_write") if getattr(job, key)},
    }
    return SyntheticJob(
        offset=job.offset,
        rank_count=job.cores,
        gpus=job.gpus or 0,
        kernels=list(_iter_kernels(job)),
        planned={key: value for key, value in planned.items() if value is not None},
        time_limit=max(job.time_limit or 0, job.duration + _TIME_LIMIT_MARGIN),
        requested_memory=job.requested_memory,
    )


def _iter_kernels(job: WorkloadJob) -> Iterator[Kernel]:
    """Yield for each phase its memory, its I/O, and then the kernel that computes or waits until the phase ends."""
    phase_length = job.duration / job.phase_count
    cpu_time = 0.0
    for index, cpu_share in enumerate(job.get_profile("cpu_share") or [1] * job.phase_count):
        if job.memory:
            yield Kernel("memory", size=job.get_profile("memory")[index], option=1)
        for name, option in (("read", 0), ("write", 1)):
            sizes, counts = job.get_profile(f"kb_{name}"), job.get_profile(f"n_{name}")
            if sizes and sizes[index]:
                count = counts[index] if counts else sizes[index] / _DEFAULT_OPERATION_KIBIBYTES
                yield build_transfer_kernel(name, count, sizes[index], option)
        cpu_time += cpu_share * job.cores * phase_length
        yield Kernel("hold", (index + 1) * phase_length, cpu_time)
