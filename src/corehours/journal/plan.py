"""The plan of a run: a graph of tasks, each one step with one set of parameters. Every definition compiles to it."""

from msgspec import Struct, field

from corehours.jobspec import Resources
from corehours.journal.result_tables import Analysis, Report

MAX_TASKS = 1_000_000

# The built-in columns of the case table, which follow `case`, `repeat`, the parameters and the metrics.
MAIN_COLUMNS = ("state", "job_id", "node_list", "duration", "core_hours", "reason")
DETAIL_COLUMNS = (
    "exit_code",
    "command_time",
    "submit_time",
    "start_time",
    "used_cpu_time",
    "max_used_memory",
    "host",
    "cpu_model",
    "kernel_version",
    "loaded_modules",
    "definition_hash",
    "command_line",
    "case_dir",
)
RESERVED_COLUMNS = {"benchmark", "case", "repeat", "requested_nodes", *MAIN_COLUMNS, *DETAIL_COLUMNS}


class Metric(Struct, frozen=True, omit_defaults=True):
    """How to extract a number from the output of a case. The field names are the keys of a definition file."""

    pattern: str
    file: str = "stdout"
    pick: str = "first"
    unit: str | None = None
    better: str | None = None
    min: float | None = None
    max: float | None = None


class CompletionFiles(Struct):
    """The files that signal the end of the work that `command` started, which may outlast the command."""

    done_file: str
    error_file: str | None
    output_file: str = field(name="output")  # the file that holds the command's output
    command: str
    is_synchronous: bool = field(name="is_here")  # the command leaves no background work, except in a batch job


class Arrival(Struct, omit_defaults=True):
    """When a job of a replay is submitted, and what it is planned to do."""

    offset: float  # in seconds from the replay's origin
    rank_count: int  # the request may have more cores, to fill its nodes evenly
    planned: dict[str, float]  # its `duration`, and metrics of its step
    label: str | None = None


class Task(Struct, omit_defaults=True):
    """A node of the plan's graph. Its id is its index in the plan, and a task with a `case` is a row of the results.

    A task runs a script, waits for its `completion_files`, or performs an `analysis`. The tasks that share a
    directory form a work package.
    """

    step: str
    directory: str = field(name="folder")  # relative to the run directory
    parameters: dict[str, str] = {}
    directory_variables: dict[str, str] = field(
        name="folders", default_factory=dict
    )  # variables that name task directories
    needs: list[int] = []  # the tasks that must have completed
    resources: Resources = Resources()
    case: int | None = None
    repeat: int = 1
    after: list[int] = []  # the tasks that must have ended, in any state
    script: str | None = None  # replaces the step's script; calls the functions in the step's `library`
    completion_files: CompletionFiles | None = field(name="awaits", default=None)
    analysis: Analysis | None = None
    work_task_id: int | None = field(
        name="job", default=None
    )  # the task that does the work of this case, if it is another
    log_files: list[str] = field(name="outputs", default_factory=list)  # for the log, besides stdout and stderr
    # The files that the work package creates or waits for in a directory that outlasts the run.
    external_files: list[str] = field(name="outside", default_factory=list)
    arrival: Arrival | None = None

    @property
    def has_script(self) -> bool:
        return not (self.completion_files or self.analysis)


class Step(Struct, omit_defaults=True):
    """The settings that the tasks of one step share."""

    script: str
    is_local: bool = False  # runs on the submit host, whatever the run's scheduler
    warmup: int = 0
    metrics: dict[str, Metric] = {}
    variables: dict[str, str] = {}
    measure: bool = False
    concurrency_limit: int | None = field(name="at_once", default=None)  # how many of its tasks may run concurrently
    report: Report | None = None
    library: str = ""  # a file of shell functions, relative to the run directory
    # Set only in a run of several benchmarks.
    benchmark: str | None = None
    definition_hash: str | None = None


class Plan(Struct, omit_defaults=True):
    name: str
    definition: str  # the path of the definition file
    definition_hash: str
    steps: dict[str, Step]
    # Only for a replay: the cores and the bytes of memory of a node. They limit the concurrent local jobs.
    replay_cores: int | None = None
    replay_memory: int | None = None

    @property
    def is_replay(self) -> bool:
        return self.replay_cores is not None

    @property
    def metrics(self) -> dict[str, Metric]:
        return {name: metric for step in self.steps.values() for name, metric in step.metrics.items()}

    @property
    def benchmarks(self) -> list[str]:
        """The names of the benchmarks in a run of several; empty in a run of one."""
        return list(dict.fromkeys(step.benchmark for step in self.steps.values() if step.benchmark))
