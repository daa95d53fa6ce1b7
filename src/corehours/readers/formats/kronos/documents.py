"""The fields of Kronos's JSON documents that are read. Time series stay raw JSON until a query needs them."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

Count = Annotated[int, Meta(ge=0, lt=2**31)]
NonNegative = Annotated[float, Meta(ge=0)]
Seconds = Annotated[float, Meta(ge=0, le=1e11)]


class OperationStats(Struct, gc=False):
    count: NonNegative | None = None
    elapsed: NonNegative | None = None
    bytes: NonNegative | None = None


class Rank(Struct, gc=False):
    rank: Count | None = None
    host: str | None = None
    stats: dict[str, OperationStats] | None = None
    time_series: dict[str, Raw] | None = None


class GlobalSection(Struct):
    """Results for the job as a whole."""

    stats: dict[str, Any] | None = None
    time_series: dict[str, Raw] | None = None


class TimeSeries(Struct):
    times: list[Seconds]
    values: list[float | None]


class ProfiledJob(Struct):
    job_name: str | None = None
    name: str | None = None  # the key of `job_name` in older files
    label: str | None = None
    user: str | int | None = None
    time_queued: Seconds | None = None
    time_start: Seconds | None = None
    duration: Seconds | None = None
    ncpus: Count | None = None
    nnodes: Count | None = None
    time_series: dict[str, TimeSeries | None] | None = None


class Document(Struct, rename="camel"):
    """The results of one job, or a workload if it has `profiled_jobs`."""

    tag: str | None = None
    version: float = 1
    created: str | None = None
    uid: str | int | None = None
    app_name: str | None = None
    app_version: str | float | None = None
    kronos_version: str | None = None
    ranks: list[Rank] | None = None
    global_section: GlobalSection | None = field(default=None, name="global")
    workload_tag: str | None = field(default=None, name="workload_tag")
    profiled_jobs: list[ProfiledJob] | None = field(default=None, name="profiled_jobs")


class Metadata(Struct):
    job_name: str | int | None = None
    workload_name: str | int | None = None


class JobInput(Struct):
    """The `input.json` of a job, which is its entry in the schedule."""

    metadata: Metadata | None = None
    job_class: str | None = None
    job_num: str | int | float | None = None
    num_procs: Count | None = None
