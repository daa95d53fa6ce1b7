"""What a job requests and what its scheduler recorded. The run journal stores these field names as its keys."""

from msgspec import Struct


class Resources(Struct, frozen=True, omit_defaults=True):
    """The resource request of one job. `cores`, `ranks`, `memory` and `gpus` are per node."""

    nodes: int = 1
    cores: int = 1
    ranks: int = 1
    time: float | None = None  # the time limit, in seconds
    memory: int | None = None  # in bytes
    gpus: int = 0
    exclusive: bool = True
    node_list: str | None = None


class Platform(Struct, frozen=True, omit_defaults=True):
    """The scheduler settings and limits of a site. The field names are the keys of a platform file."""

    name: str | None = None
    scheduler: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    parallel_environment: str | None = None
    options: list[str] = []  # additional scheduler directives
    launcher: str | None = None
    modules: list[str] = []
    setup: str = ""  # shell commands that run at the start of each job
    max_jobs: int | None = None  # how many jobs a user may have in the queue
    max_array: int = 1000
    max_time: float = 4 * 3600  # the time limit of a packed job, in seconds
    accounting_delay: float = 30  # how many seconds to wait for the accounting record of a job that has ended


class Attempt(Struct, omit_defaults=True):
    """The accounting record of one execution of a job. The field names are columns of the `jobs` table."""

    state: str | None = None
    cluster: str | None = None
    account: str | None = None
    queue: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    submit_time: float | None = None
    start_time: float | None = None
    end_time: float | None = None
    duration: float | None = None
    used_cpu_time: float | None = None
    cpu_time_complete: bool | None = None
    max_used_memory: int | None = None
    memory_basis: str | None = None
    cores: int | None = None
    nodes: int | None = None
    node_list: str | None = None
    gpus: int | None = None
    requested_walltime: float | None = None
    requested_memory: int | None = None
