"""Run benchmark jobs through Grid Engine."""

import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
lazy from xml.etree.ElementTree import Element

from corehours import nodes
from corehours.errors import SchedulerError
from corehours.jobspec import Resources
from corehours.journal.state import Submission
from corehours.schedulers import commands
from corehours.schedulers.backend import JOB_SCRIPT, SHELL, JobRequest, Node, NodeState, QueuedJob
from corehours.schedulers.batch import BatchBackend, format_walltime, to_mebibytes
from corehours.schedulers.sge.accounting import QSTAT, get_common_directory
lazy from corehours.readers import xml
lazy from corehours.readers.io.files import File

type Attributes = dict[str, str]

# The letters: disabled (d, D), unknown (u), error (E), ambiguous configuration (c) and orphaned (o).
DOWN_STATE = re.compile("[dDuEco]")


class _Complex(NamedTuple):
    """The definition of a requestable resource in `qconf -sc`."""

    relation: str
    consumable: str


class GridEngineBackend(BatchBackend):
    directive_prefix = "#$"
    array_index_variable = "SGE_TASK_ID"
    launcher = "mpirun"
    submission_id_pattern = r"(?m)^([0-9]+)(?:\.[0-9:-]+)?$"
    submit_limit_pattern = r"jobs are allowed per|to submit a job with more than"
    cancel_command = "qdel"
    cluster_variables = ("SGE_ROOT", "SGE_CELL")

    @staticmethod
    def format_job_id(submission: Submission, index: int) -> str:
        return f"{submission.id}.{index}" if len(submission.jobs) > 1 else str(submission.id)

    def build_directives(self, request: JobRequest) -> list[str]:
        directives = [f"-N {request.name}"]
        if request.is_array:
            directives.append(f"-t 1-{request.job_count}")
            if request.concurrency_limit:
                directives.append(f"-tc {request.concurrency_limit}")
        log_name = "$TASK_ID" if request.is_array else "1"
        directives += [
            f"-S {SHELL} -cwd -j y -o {log_name}.log",
            # -V would expose the entire environment to every user. `-w e` rejects a job that no queue can run.
            "-v PATH,LD_LIBRARY_PATH -w e",
            *self._iter_resource_directives(request.resources),
        ]
        site_options = {
            "-q": self._format_queues(request.resources.node_list),
            "-P": self.platform.account,
            "-ar": self.platform.reservation,
        }
        return directives + [f"{option} {value}" for option, value in site_options.items() if value]

    def _iter_resource_directives(self, resources: Resources) -> Iterator[str]:
        if (slots := resources.nodes * resources.cores) > 1:
            default_environment = "smp" if resources.nodes == 1 else "mpi"
            yield f"-pe {self.platform.parallel_environment or default_environment} {slots}"
        if resources.time:
            yield f"-l h_rt={format_walltime(resources.time)}"
        if resources.memory:
            yield f"-l h_vmem={to_mebibytes(self._scale_request('h_vmem', resources.memory, resources.cores))}M"
        if resources.gpus:
            # Round down, or the sum over the slots would exceed the GPUs of the node.
            gpus = math.floor(self._scale_request("gpu", resources.gpus, resources.cores) * 1e4) / 1e4
            yield f"-l gpu={gpus:g}"
        if resources.exclusive:
            # A site offers exclusive nodes by defining a resource with the relation EXCL.
            names = [name for name, definition in self._complexes.items() if definition.relation == "EXCL"]
            if names:
                yield f"-l {names[0]}=true"

    def _scale_request(self, resource: str, amount_per_node: float, slots_per_node: int) -> float:
        """Return the amount to request, which applies to each slot unless the site consumes it per job or host."""
        definition = self._complexes.get(resource)
        if definition and definition.consumable in ("JOB", "HOST"):
            return amount_per_node
        return amount_per_node / slots_per_node

    @cached_property
    def _complexes(self) -> dict[str, _Complex]:
        try:
            rows = [line.split() for line in commands.read_lines(["qconf", "-sc"])]
        except SchedulerError:
            return {}
        # Columns: name shortcut type relop requestable consumable.
        return {row[0]: _Complex(relation=row[3], consumable=row[5]) for row in rows if len(row) >= 6}

    def _format_queues(self, node_list: str | None) -> str | None:
        """Return the value of `-q`: the platform's queues, restricted to `node_list` if that is set."""
        if not node_list:
            return self.platform.partition
        queues = (self.platform.partition or "*").split(",")
        return ",".join(f"{queue}@{host}" for queue in queues for host in nodes.expand(node_list))

    def build_submit_command(self, submission: Submission, request: JobRequest) -> list[str]:
        return ["qsub", "-terse", JOB_SCRIPT]

    def build_drain_command(self, node_list: str) -> str:
        return shlex.join(["qmod", "-d", ",".join(f"*@{host}" for host in nodes.expand(node_list))])

    def query_cluster_name(self) -> str | None:
        directory = get_common_directory()
        if directory is None or not os.access(directory / "cluster_name", os.R_OK):
            return None
        return (directory / "cluster_name").read_text(errors="replace").strip() or None

    def query_queue(self) -> Iterator[QueuedJob]:
        for job in read_elements([*QSTAT, "-g", "d", "-u", self.user], "job_list"):
            submission_id = job.findtext("JB_job_number") or ""
            index = job.findtext("tasks")
            job_id = f"{submission_id}.{index}" if index else submission_id
            name = job.findtext("JB_name") or ""
            state_letters = job.findtext("state") or ""
            if "E" in state_letters:
                yield QueuedJob(submission_id, job_id, name, "stuck", f"it is in the error state {state_letters}")
            else:
                yield QueuedJob(submission_id, job_id, name, "pending" if "q" in state_letters else "running")

    def query_accounting(self, submissions: Sequence[Submission]) -> Iterator[File]:
        for pattern in {_build_qacct_pattern(submission) for submission in submissions}:
            yield from commands.answer(
                ["qacct", "-j", pattern], nothing=".*(?:not found|no jobs running since startup)"
            )

    def query_nodes(self) -> Iterator[Node]:
        requested_queues = self.platform.partition.split(",") if self.platform.partition else None
        for host in read_elements(["qhost", "-q", "-xml"], "host"):
            queues = {queue.get("name"): parse_attributes(queue) for queue in host.iter("queue")}
            selected = [queue for name, queue in queues.items() if not requested_queues or name in requested_queues]
            if selected:
                state = _classify_node(selected, list(queues.values()))
                hardware_type = _describe_hardware(parse_attributes(host.iter("hostvalue")))
                cores = max(int(queue.get("slots") or 0) for queue in selected) or None
                yield Node(host.get("name", ""), state, hardware_type, cores)


def _build_qacct_pattern(submission: Submission) -> str:
    """Return a name pattern that matches all submissions of the same run, or the id if the name is unknown."""
    return f"{submission.name.rpartition('-')[0]}-*" if submission.name else str(submission.id)


def read_elements(command: list[str], tag: str) -> Iterable[Element]:
    return xml.iter_elements("\n".join(commands.read_lines(command)), command[0], tag)


def parse_attributes(elements: Iterable[Element]) -> Attributes:
    return {element.get("name", ""): element.text or "" for element in elements}


def _classify_node(selected_queues: list[Attributes], all_queues: list[Attributes]) -> NodeState:
    """Return the state of a host from its queue instances. A job in any queue makes the host busy."""
    usable_queues = [
        queue
        for queue in selected_queues
        if not DOWN_STATE.search(queue.get("state_string", "")) and queue.get("slots_resv", "0") == "0"
    ]
    if not usable_queues:
        return "unavailable"
    has_jobs = any(queue.get("slots_used", "0") != "0" for queue in all_queues)
    accepts_jobs = any(not queue.get("state_string") for queue in usable_queues)
    return "idle" if accepts_jobs and not has_jobs else "busy"


def _describe_hardware(host: Attributes) -> str:
    memory = re.sub(r"\.[0-9]+", "", host.get("mem_total", "-"))
    return f"{host.get('num_proc')} cores, {memory}, {host.get('arch_string')}"
