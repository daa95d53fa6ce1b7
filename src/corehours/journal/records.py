"""The lines of a run journal: a header, then events. Timestamps are seconds since the epoch."""

from msgspec import Struct, field

from corehours.jobspec import Attempt, Platform
from corehours.journal.plan import Plan, Step, Task
from corehours.journal.result_tables import Row

FORMAT_NAME = "corehours-run"
FORMAT_VERSION = 1
REPLAY_FORMAT_VERSION = 2  # adds `Task.arrival` and `OriginSet`; an older release would ignore the offsets
LOCAL = "local"  # the scheduler that every run can use besides the site's


class ScreeningConfig(Struct):
    """What is needed to resume a screening at any point."""

    slice_size: int = field(name="size")
    threshold: float
    hardware_types: dict[str, str] = field(name="kinds")  # of the nodes to test, in the order of their slices
    excluded_nodes: dict[str, str] = field(name="left_out")  # the other nodes, each with the reason
    overrides: dict[str, list[str]]


class Header(Struct, omit_defaults=True):
    """The first line of a journal."""

    format: str
    version: int
    id: str
    creation_time: float = field(name="created")
    user: str
    command_line: str
    scheduler: str
    platform: Platform
    plan: Plan
    concurrency_limit: int | None = field(name="at_once", default=None)
    pack: bool = False
    # How many seconds jobs may be pending while no job of the run is running.
    max_wait: float | None = field(name="patience", default=None)
    screening: ScreeningConfig | None = field(name="screen", default=None)

    def get_scheduler(self, step: Step) -> str:
        return LOCAL if step.is_local else self.scheduler


class TaskResult(Struct, omit_defaults=True):
    """The final state of a task, with the measurements from its record file."""

    task_id: int = field(name="task")
    state: str
    reason: str | None = None
    is_unfinished: bool = False  # it was interrupted or never started, so `resume` runs it again
    metrics: dict[str, float] = {}
    exit_code: int | None = None
    start_time: float | None = None
    duration: float | None = None
    command_time: float | None = None
    used_cpu_time: float | None = None
    max_used_memory: int | None = None
    host: str | None = None
    cpu_model: str | None = None
    kernel_version: str | None = None
    loaded_modules: str | None = None
    text_metrics: dict[str, str] = field(name="texts", default_factory=dict)  # the matches that are not numbers
    rows: list[Row] = []  # of the tables that the definition declares


class _Event(Struct, tag_field="event", omit_defaults=True):
    pass


class TasksPlanned(_Event, tag="planned"):
    tasks: list[Task]


class SubmissionStarted(_Event, tag="submitting"):
    """Written before the submit command runs, so that a kill cannot leave an unrecorded job."""

    submission: int
    time: float
    scheduler: str
    jobs: list[list[int]]  # the task ids of each job: one, unless the job is packed
    is_adopted: bool = False  # a task's command submitted the job, under a name that we did not choose
    cluster: str | None = None  # job ids are valid only on this cluster


class SubmissionAccepted(_Event, tag="submitted"):
    submission: int
    time: float
    id: str


class SubmissionWithdrawn(_Event, tag="withdrawn"):
    """The scheduler does not have the submission."""

    submission: int


class JobsDequeued(_Event, tag="gone"):
    """Jobs have left the queue, but their accounting records have not arrived yet."""

    submission: int
    time: float
    job_indexes: list[int] = field(name="jobs")


class CancellationRequested(_Event, tag="stopping"):
    """Jobs are to be cancelled, and their tasks get `state` and `reason`."""

    submission: int
    job_indexes: list[int] = field(name="jobs")
    state: str
    reason: str


class TasksFinished(_Event, tag="finished"):
    results: list[TaskResult]


class JobEnded(_Event, tag="ended"):
    """A job has ended. Its tasks that have no result are submitted again."""

    submission: int
    job_index: int = field(name="job")
    attempts: list[Attempt]
    results: list[TaskResult]


class TasksReset(_Event, tag="again"):
    """The results of tasks are discarded, so that they run again."""

    task_ids: list[int] = field(name="tasks")


class OriginSet(_Event, tag="origin"):
    """The offsets of a replay's further submissions count from `time`."""

    time: float


Event = (
    TasksPlanned
    | SubmissionStarted
    | SubmissionAccepted
    | SubmissionWithdrawn
    | JobsDequeued
    | CancellationRequested
    | TasksFinished
    | JobEnded
    | TasksReset
    | OriginSet
)
