"""The parts of `sacct --json` that are read. The field names are Slurm's keys.

Later versions of Slurm write a number as `{set, infinite, number}` and a state as a list. Both forms are accepted
everywhere.
"""

from typing import Any

from msgspec import Struct, field


class OptionalNumber(Struct, gc=False):
    set: bool = True
    infinite: bool = False
    number: int | float | None = None


Number = int | float | OptionalNumber | None
StateNames = str | list[str] | None


class CpuTime(Struct, gc=False):
    seconds: Number = None
    microseconds: Number = None


class Times(Struct, gc=False):
    submission: Number = None
    eligible: Number = None
    start: Number = None
    end: Number = None
    elapsed: Number = None
    limit: Number = None  # in minutes
    total: CpuTime = field(default_factory=CpuTime)
    user: CpuTime = field(default_factory=CpuTime)
    system: CpuTime = field(default_factory=CpuTime)


class TresEntry(Struct, gc=False):
    type: str = ""
    name: str | None = None
    count: Number = None


class TresUsage(Struct, gc=False):
    max: list[TresEntry] | None = None
    total: list[TresEntry] | None = None


class StepTres(Struct, gc=False):
    requested: TresUsage = field(default_factory=TresUsage)  # despite its key, this is the measured usage


class Count(Struct, gc=False):
    count: Number = None


class StepIdentity(Struct, gc=False):
    id: Any = None  # a string, or an object with `step_id`


class Step(Struct, gc=False):
    step: StepIdentity = field(default_factory=StepIdentity)
    state: StateNames = None
    time: Times = field(default_factory=Times)
    nodes: Count = field(default_factory=Count)
    tasks: Count = field(default_factory=Count)
    tres: StepTres = field(default_factory=StepTres)


class JobTres(Struct, gc=False):
    allocated: list[TresEntry] | None = None
    requested: list[TresEntry] | None = None


class JobState(Struct, gc=False):
    current: StateNames = None
    reason: str | None = None


class Comments(Struct, gc=False):
    administrator: str | None = None
    job: str | None = None


class Signal(Struct, gc=False):
    id: Number = None  # since Slurm 23.11
    signal_id: Number = None


class ExitStatus(Struct, gc=False):
    return_code: Number = None
    signal: Signal | None = None


class ParentJob(Struct, gc=False):
    """A job's membership of an array or of a heterogeneous job."""

    job_id: Number = None
    task_id: Number = None
    task: str | None = None  # several array tasks, as ranges or as a hexadecimal bitmask
    job_offset: Number = None


class Requirements(Struct, gc=False):
    cpus: Number = field(default=None, name="CPUs")


class Association(Struct, gc=False):
    user: str | None = None  # remains set after the user's account has been deleted


class Job(Struct, gc=False):
    job_id: int
    state: JobState
    time: Times
    cluster: str | None = None
    name: str | None = None
    user: str | None = None
    group: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    nodes: str | None = None
    stdout_expanded: str | None = None
    stderr_expanded: str | None = None
    allocation_nodes: Number = None
    association: Association | None = None
    comment: Comments = field(default_factory=Comments)
    array: ParentJob = field(default_factory=ParentJob)
    het: ParentJob = field(default_factory=ParentJob)
    exit_code: ExitStatus = field(default_factory=ExitStatus)
    required: Requirements = field(default_factory=Requirements)
    tres: JobTres = field(default_factory=JobTres)
    steps: list[Step] | None = None
