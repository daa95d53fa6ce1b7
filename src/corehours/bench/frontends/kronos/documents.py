"""The JSON of a schedule. Jobs and kernels reject unknown keys, so that no work is omitted silently."""

from typing import Annotated, Any

from msgspec import Meta, Struct

Amount = Annotated[float, Meta(ge=0, le=1e15)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=0, le=10**15)]


class _Kernel(Struct, tag_field="name", forbid_unknown_fields=True):
    pass


class Cpu(_Kernel, tag="cpu"):
    flops: Annotated[float, Meta(ge=0, le=9e18)]


class Memory(_Kernel, tag="memory"):
    kb_mem: Annotated[float, Meta(ge=0, le=1e11)]


class Mpi(_Kernel, tag="mpi"):
    n_collective: Count = 0
    kb_collective: Amount = 0
    n_pairwise: Count = 0
    kb_pairwise: Amount = 0


class FileRead(_Kernel, tag="file-read"):
    kb_read: Amount
    n_read: Count
    mmap: bool = False
    invalidate: bool = True  # the cache is invalidated in either case


class FileWrite(_Kernel, tag="file-write"):
    kb_write: Amount
    n_write: Count
    n_files: Count = 1


class FileSystemMetadata(_Kernel, tag="fs_metadata"):
    n_mkdir: Count


ScheduleKernel = Cpu | Memory | Mpi | FileRead | FileWrite | FileSystemMetadata


class Metadata(Struct):
    job_name: str | int | None = None
    workload_name: str | int | None = None


class EventInfo(Struct):
    timestamp: Seconds | None = None
    job: int | str | None = None


class Event(Struct):
    type: str
    info: EventInfo


class Job(Struct, forbid_unknown_fields=True):
    num_procs: Annotated[int, Meta(ge=1, le=10**8)]
    frames: list[list[ScheduleKernel]]
    metadata: Metadata | None = None
    repeat: Count = 1
    start_delay: Seconds = 0
    depends: list[int | str | Event] = []
    # These do not change the work.
    timed: bool = True
    job_class: str = "synapp"
    job_num: Any = None


class Schedule(Struct):
    """`scaling_factors` is not read, because the modeller has already applied them to the frames."""

    tag: str
    version: float
    jobs: list[dict[str, Any]]
    prologue: dict[str, Any] | None = None
    epilogue: dict[str, Any] | None = None
