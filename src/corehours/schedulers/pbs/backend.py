"""Run benchmark jobs through PBS Pro or OpenPBS."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from corehours import nodes
from corehours.errors import SchedulerError
from corehours.jobspec import Attempt, Resources
from corehours.journal.state import Submission
from corehours.schedulers import commands
from corehours.schedulers.backend import (
    JOB_SCRIPT,
    SHELL,
    AccountingUnavailableError,
    JobRequest,
    Node,
    NodeState,
    QueuedJob,
)
from corehours.schedulers.batch import DRAIN_REASON, BatchBackend, find_in_output, format_walltime, to_mebibytes
from corehours.schedulers.pbs.accounting import QSTAT, is_history_disabled, run_qstat
from corehours.schedulers.pbs.listings import Attributes, parse_blocks, query_nodes
lazy from corehours.readers.io.files import File

_JOB_ENDED_ERROR = "(?i)unknown job id|job has finished"
_JOB_STATES = dict.fromkeys("QHWT", "pending") | dict.fromkeys("RESUM", "running")  # by the letter in job_state
_STUCK_COMMENT = re.compile("(?i)can never run|too many failed attempts")
_UNAVAILABLE_STATE = re.compile("(?i)down|offline|unknown|stale|resv|maintenance|unresolvable")
# The node writes this to the log of a job that it kills.
_LIMIT_MESSAGE = re.compile(rb"(?m)^=>> PBS: job killed: (walltime|cput|v?mem) .*exceeded limit")
_BYTES_BY_PREFIX = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


class PbsBackend(BatchBackend):
    directive_prefix = "#PBS"
    array_index_variable = "PBS_ARRAY_INDEX"
    launcher = "mpiexec"
    submission_id_pattern = r"(?m)^([0-9]+(?:\[\])?(?:\.[\w.-]+)?)$"
    submit_limit_pattern = r"(?i)would exceed|maximum number of jobs|array job exceeds"
    cancel_command = "qdel"
    cluster_variables = ("PBS_DEFAULT", "PBS_SERVER")

    @staticmethod
    def format_job_id(submission: Submission, index: int) -> str:
        return str(submission.id).replace("[]", f"[{index}]")

    def build_directives(self, request: JobRequest) -> list[str]:
        platform, resources = self.platform, request.resources
        directives = [f"-N {request.name}"]
        if request.is_array:
            directives += [f"-J 1-{request.job_count}{request.throttle_suffix}", "-r y"]
        log_name = "^array_index^" if request.is_array else "1"
        # A host may have several vnodes, and `excl` would reserve only the selected ones.
        placement = "scatter:exclhost" if resources.exclusive else "scatter"
        directives += [
            f"-S {SHELL} -j oe -o {log_name}.log",
            f"-l select={_format_select(resources)}",
            f"-l place={placement}",
        ]
        if resources.time:
            directives.append(f"-l walltime={format_walltime(resources.time)}")
        site_options = {"-q": platform.reservation or platform.partition, "-A": platform.account}
        return directives + [f"{option} {value}" for option, value in site_options.items() if value]

    def build_submit_command(self, submission: Submission, request: JobRequest) -> list[str]:
        # -V would expose the entire environment in qstat's output. Without -f, qsub leaves a background process.
        return ["qsub", "-f", "-v", "PATH", JOB_SCRIPT]

    def build_drain_command(self, node_list: str) -> str:
        return shlex.join(["pbsnodes", "-o", "-C", DRAIN_REASON, *nodes.expand(node_list)])

    def query_cluster_name(self) -> str | None:
        return find_in_output(["qstat", "-Bf"], r"^Server: (\S+)")

    def query_queue(self) -> Iterator[QueuedJob]:
        # qstat ignores -f when -u is present, so qselect lists the user's jobs.
        submission_ids = commands.read_lines(["qselect", "-u", self.user])
        if not submission_ids:
            return
        with commands.capture_output([*QSTAT, *submission_ids], ignored_error=_JOB_ENDED_ERROR) as stdout:
            listing = stdout.read().decode(errors="replace")
        for job_id, attributes in parse_blocks(listing, heading_prefix="Job Id: *"):
            if state := _JOB_STATES.get(attributes.get("job_state", "")):
                comment = attributes.get("comment", "")
                if state == "pending" and _STUCK_COMMENT.search(comment):
                    state = "stuck"
                submission_id = re.sub(r"\[[0-9]+\]", "[]", job_id)
                yield QueuedJob(submission_id, job_id, attributes.get("Job_Name", ""), state, comment)

    def fetch_attempts(self, jobs: Sequence[tuple[Submission, int]], max_age: float) -> dict[str, list[Attempt]]:
        """Return the attempts of `jobs`, with the states that only the logs of the jobs show."""
        log_paths = {
            self.format_job_id(submission, index): self.run_directory / submission.directory / f"{index}.log"
            for submission, index in jobs
        }
        try:
            attempts = super().fetch_attempts(jobs, max_age)
        except AccountingUnavailableError:
            states = {job_id: _read_limit_state(path) for job_id, path in log_paths.items()}
            if any(states.values()):
                return {job_id: [Attempt(state)] for job_id, state in states.items() if state}
            raise
        for job_id, (*_, attempt) in attempts.items():
            # PBS has no record of a subjob that was deleted while queued, and only a job that ran has a log.
            if attempt.state == "unknown" and "[" in job_id and not log_paths[job_id].exists():
                attempt.state = "cancelled"
        return attempts

    def query_accounting(self, submissions: Sequence[Submission]) -> Iterator[File]:
        try:
            yield from run_qstat(["-x", *(str(submission.id) for submission in submissions)], _JOB_ENDED_ERROR)
        except SchedulerError as error:
            if is_history_disabled(error):
                raise AccountingUnavailableError from error
            raise

    def query_nodes(self) -> Iterator[Node]:
        if self.platform.partition:
            commands.read_lines(["qstat", "-Q", self.platform.partition])  # fails for an unknown queue
        all_nodes = query_nodes("-a")
        # A queue with dedicated nodes uses only those. Any other queue uses the nodes that belong to no queue.
        has_dedicated_nodes = any(node.get("queue") == self.platform.partition for node in all_nodes.values())
        queue = self.platform.partition if has_dedicated_nodes else None
        for name, attributes in all_nodes.items():
            if attributes.get("queue") == queue:
                cores = int(attributes.get("resources_available.ncpus") or 0) or None
                yield Node(name, _classify_node(attributes), _describe_hardware(attributes), cores)


def _read_limit_state(log_path: Path) -> str | None:
    """Return the state of a job whose log at `log_path` says that PBS killed it at a limit, and otherwise None."""
    match = _LIMIT_MESSAGE.search(log_path.read_bytes()) if log_path.is_file() else None
    if match is None:
        return None
    return "out_of_memory" if match[1].endswith(b"mem") else "timeout"


def _format_select(resources: Resources) -> str:
    """Return the value of `-l select`, which has one chunk for each node."""
    # Without ompthreads, each rank would start a thread for every core of its node.
    chunk = f"ncpus={resources.cores}:mpiprocs={resources.ranks}:ompthreads={resources.cores // resources.ranks}"
    if resources.memory:
        chunk += f":mem={to_mebibytes(resources.memory)}mb"
    if resources.gpus:
        chunk += f":ngpus={resources.gpus}"
    if not resources.node_list:
        return f"{resources.nodes}:{chunk}"
    # The resource `host` is the short host name, even if the node's name has a domain.
    return "+".join(f"1:host={host.partition('.')[0]}:{chunk}" for host in nodes.expand(resources.node_list))


def _classify_node(attributes: Attributes) -> NodeState:
    state = attributes.get("state", "")
    if state == "free" and "jobs" not in attributes:
        return "idle"
    return "unavailable" if _UNAVAILABLE_STATE.search(state) else "busy"


def _describe_hardware(attributes: Attributes) -> str:
    memory = attributes.get("resources_available.mem", "-")
    # pbsnodes prints the size as it was set, but in kb for a host with several vnodes.
    if size := re.fullmatch("([0-9]+)([kmgt]?)b?", memory.lower()):
        memory = f"{round(int(size[1]) * _BYTES_BY_PREFIX[size[2]] / 2**30)} GiB"
    description = f"{attributes.get('resources_available.ncpus', '')} cores, {memory}"
    if (gpus := attributes.get("resources_available.ngpus", "0")) != "0":
        description += f", {gpus} GPUs"
    return description
