"""Run benchmark jobs through Slurm."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property

from corehours.errors import MissingCommandError, SchedulerError, UsageError
from corehours.journal.state import Submission
from corehours.schedulers.backend import (
    JOB_SCRIPT,
    AccountingUnavailableError,
    JobRequest,
    Node,
    NodeState,
    QueuedJob,
)
from corehours.schedulers.batch import DRAIN_REASON, BatchBackend, format_walltime, to_mebibytes
from corehours.schedulers.query import Query
from corehours.schedulers.slurm import client
from corehours.schedulers.slurm.accounting import fetch_requested_jobs
lazy from corehours.readers.io.files import File

_SQUEUE_LINE = re.compile(r"(([0-9]+)(?:_[0-9]+)?)\|([A-Z_]+)\|([^|]*)\|(.*)")
_CLUSTER_OPTION = re.compile(r"(?m)^(?:--clusters?[=\n]|-M\n?)(.+)")  # in arguments joined by newlines
_GPU_GRES = re.compile(r"(?:^|,)gpu:(?:[^:,]+:)*([0-9]+)(?=[,(]|$)")
# Any other state counts as running.
_JOB_STATES = {
    "PENDING": "pending",
    "EXPEDITING": "pending",
    "REQUEUED": "pending",
    "REQUEUE_HOLD": "pending",
    "REQUEUE_FED": "pending",
    "RESV_DEL_HOLD": "pending",
    "SPECIAL_EXIT": "pending",
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "out_of_memory",
    "NODE_FAIL": "node_fail",
    "BOOT_FAIL": "node_fail",
    "PREEMPTED": "preempted",
}
_STUCK_REASON = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w*Per(Job|Node)|QOSMin|JobHoldMaxRequeue|ReservationDeleted"
    r"|.*requeued.held"
)
# A degraded node has drained cores, memory or GPUs, so it cannot run a job that needs the entire node.
_UNAVAILABLE_STATE = re.compile(r"down|drain|degraded|fail|maint|reserved|inval|unknown|future|reboot|.*[*$]")


class SlurmBackend(BatchBackend):
    directive_prefix = "#SBATCH"
    array_index_variable = "SLURM_ARRAY_TASK_ID"
    launcher = "srun"
    submission_id_pattern = r"(?m)^(?:Submitted batch job )?([0-9]+)(?:;\S+| on cluster \S+)?$"
    submit_limit_pattern = r"(?:MaxSubmit|GrpSubmit)Job|Invalid job array specification|temporarily unavailable"
    cancel_command = "scancel"
    cluster_variables = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_CLUSTERS")

    @property
    def _site_options(self) -> list[str]:
        return [argument for option in self.platform.options for argument in shlex.split(option)]

    @cached_property
    def _selected_cluster(self) -> str | None:
        """The cluster that the platform's options or the environment select instead of the local one."""
        names = _CLUSTER_OPTION.findall("\n".join(self._site_options))
        name = names[-1] if names else os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
        if name and ("," in name or name == "all"):
            raise UsageError(f"sbatch's --clusters or SLURM_CLUSTERS is {name!r}; a run needs exactly one cluster")
        return name or None

    @property
    def _cluster_options(self) -> list[str]:
        return client.build_cluster_options(self._selected_cluster) if self._selected_cluster else []

    def query_cluster_name(self) -> str | None:
        return self._selected_cluster or client.read_setting("scontrol", "ClusterName") or None

    @staticmethod
    def format_job_id(submission: Submission, index: int) -> str:
        return f"{submission.id}_{index}" if len(submission.jobs) > 1 else str(submission.id)

    def build_directives(self, request: JobRequest) -> list[str]:
        platform, resources = self.platform, request.resources
        directives = [f"--job-name={request.name}"]
        if request.is_array:
            directives += [f"--array=1-{request.job_count}{request.throttle_suffix}", "--output=%a.log"]
        else:
            directives.append("--output=1.log")
        directives += [
            f"--nodes={resources.nodes}",
            f"--ntasks-per-node={resources.ranks}",
            f"--cpus-per-task={resources.cores // resources.ranks}",
        ]
        if resources.time:
            directives.append(f"--time={format_walltime(resources.time)}")
        if resources.memory:
            directives.append(f"--mem={to_mebibytes(resources.memory)}M")
        if resources.gpus:
            directives.append(f"--gres=gpu:{resources.gpus}")
        if resources.exclusive:
            directives.append("--exclusive")
        optional_values = {
            "--nodelist": resources.node_list,
            "--partition": platform.partition,
            "--account": platform.account,
            "--qos": platform.qos,
            "--reservation": platform.reservation,
        }
        return directives + [f"{option}={value}" for option, value in optional_values.items() if value]

    def build_submit_command(self, submission: Submission, request: JobRequest) -> list[str]:
        # Repeat the directives as arguments: the user's SBATCH_ variables override a directive, but not an argument.
        # Slurm expands % in the entire output path, including the working directory, so pass that escaped.
        log_directory = str(self.run_directory / submission.directory).replace("%", "%%")
        options = [
            directive.replace("--output=", f"--output={log_directory}/") for directive in self.build_directives(request)
        ]
        options += [*self._cluster_options, *self._site_options]
        # From 22.05 to 23.11, srun does not inherit the job's --cpus-per-task.
        cores_per_rank = request.resources.cores // request.resources.ranks
        variables = [f"SRUN_CPUS_PER_TASK={cores_per_rank}"] if cores_per_rank > 1 else []
        return ["env", "-u", "SBATCH_WAIT", *variables, "sbatch", "--parsable", *options, JOB_SCRIPT]

    def build_cancel_command(self, job_ids: Sequence[str]) -> list[str]:
        return [self.cancel_command, *self._cluster_options, *job_ids]

    def build_drain_command(self, node_list: str) -> str:
        return shlex.join(
            [
                "scontrol",
                *self._cluster_options,
                "update",
                f"NodeName={node_list}",
                "State=DRAIN",
                f"Reason={DRAIN_REASON}",
            ]
        )

    def query_queue(self) -> Iterator[QueuedJob]:
        # Slurm lists a finished job for some minutes, which gives its final state even at a site without accounting.
        command = [
            "squeue",
            *self._cluster_options,
            "--noheader",
            "--all",
            "--array",
            "--states=all",
            f"--user={self.user}",
        ]
        for line in client.read_lines([*command, "--format=%i|%T|%r|%j"]):
            if match := _SQUEUE_LINE.fullmatch(line):
                job_id, submission_id, slurm_state, reason, name = match.groups()
                state = _JOB_STATES.get(slurm_state, "running")
                if state == "pending" and _STUCK_REASON.match(reason):
                    state = "stuck"
                yield QueuedJob(submission_id, job_id, name, state, reason.removeprefix("None"))

    def query_accounting(self, submissions: Sequence[Submission]) -> Iterator[File]:
        job_ids = tuple(str(submission.id) for submission in submissions)
        query = Query.from_interval(None, None, jobs=job_ids, cluster=self._selected_cluster)
        try:
            yield from fetch_requested_jobs(query)
        except SchedulerError as error:
            if isinstance(error, MissingCommandError) or "storage is disabled" in str(error):
                raise AccountingUnavailableError from error
            raise

    def query_nodes(self) -> Iterator[Node]:
        command = [
            "sinfo",
            *client.build_cluster_options(self._selected_cluster),
            "--noheader",
            "--Node",
            "--format=%N|%P|%T|%c|%m|%f|%G",
        ]
        if self.platform.partition:
            rows = client.read_rows([*command, f"--partition={self.platform.partition}"], column_count=7)
        else:
            rows = client.read_rows(command, column_count=7)
            # An asterisk marks the default partition. If there is none, all partitions count.
            rows = [row for row in rows if row[1].endswith("*")] or rows
        for name, _, state, cores, mebibytes, features, gres in rows:
            gres_without_sockets = re.sub(r"\(S:.*?\)", "", gres)
            properties = [f"{cores} cores", f"{round(int(mebibytes) / 1024)} GiB", features, gres_without_sockets]
            hardware_type = ", ".join(value for value in properties if value != "(null)")
            memory = int(mebibytes) << 20 if int(mebibytes) > 1 else None  # 1 is the default if memory is not set up
            gpus = sum(map(int, _GPU_GRES.findall(gres_without_sockets)))
            yield Node(name, self._classify_node(state), hardware_type, int(cores), memory, gpus)

    def _classify_node(self, state: str) -> NodeState:
        is_in_reservation = self.platform.reservation and state in ("reserved", "maint")
        if state == "idle" or is_in_reservation:
            return "idle"
        return "unavailable" if _UNAVAILABLE_STATE.match(state) else "busy"
