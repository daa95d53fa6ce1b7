"""Run benchmark jobs through LSF."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence

from corehours import nodes
from corehours.journal.state import Submission
from corehours.schedulers import commands
from corehours.schedulers.backend import JobRequest, Node, NodeState, QueuedJob
from corehours.schedulers.batch import DRAIN_REASON, BatchBackend, find_in_output, to_mebibytes
from corehours.schedulers.lsf.accounting import NO_JOBS_MESSAGE, run_bacct
lazy from corehours.readers.io.files import File

_BJOBS_FORMAT = "jobid jobindex stat pend_reason job_name delimiter='|'"
_BJOBS_LINE = re.compile(r"([0-9]+)\|([0-9]+|-)\|([A-Z]+)\|([^|]*)\|(.*?)(?:\[[0-9]+\])?")
_PENDING_STATUSES = ("PEND", "PSUSP", "WAIT")
_FINAL_STATUSES = ("DONE", "EXIT", "ZOMBI")
_STUCK_REASON = re.compile("(?i)dependency condition invalid or never satisfied|cannot be satisfied")
_IN_SERVICE_STATUSES = ("ok", "closed_Full", "closed_Excl", "closed_Busy", "closed_Cu_excl")


class LsfBackend(BatchBackend):
    directive_prefix = "#BSUB"
    array_index_variable = "LSB_JOBINDEX"
    launcher = "mpirun"
    submission_id_pattern = "Job <([0-9]+)> is submitted"
    submit_limit_pattern = "(?i)pending job threshold reached|job array index too large"
    cancel_command = "bkill"
    cluster_variables = ("LSF_ENVDIR",)

    @staticmethod
    def format_job_id(submission: Submission, index: int) -> str:
        return f"{submission.id}[{index}]" if len(submission.jobs) > 1 else str(submission.id)

    def build_directives(self, request: JobRequest) -> list[str]:
        platform, resources = self.platform, request.resources
        if request.is_array:
            directives = [f'-J "{request.name}[1-{request.job_count}]{request.throttle_suffix}"', "-o %I.log"]
        else:
            directives = [f'-J "{request.name}"', "-o 1.log"]
        directives += [f"-n {resources.nodes * resources.cores}", f'-R "span[ptile={resources.cores}]"']
        if resources.time:
            directives.append(f"-W {math.ceil(resources.time / 60)}")
        if resources.memory:
            directives.append(f'-R "rusage[mem={to_mebibytes(resources.memory)}MB/host]"')
        if resources.gpus:
            directives.append(f'-gpu "num={resources.gpus}"')
        if resources.exclusive:
            directives.append("-x")
        if resources.node_list:
            directives.append(f'-m "{" ".join(nodes.expand(resources.node_list))}"')
        site_options = {"-q": platform.partition, "-P": platform.account, "-U": platform.reservation}
        return directives + [f"{option} {value}" for option, value in site_options.items() if value]

    def build_submit_command(self, submission: Submission, request: JobRequest) -> list[str]:
        # Without LSB_NTRIES, bsub retries indefinitely when a limit is exceeded.
        return ["env", "-u", "BSUB_QUIET", "LSB_NTRIES=1", "bsub"]

    def build_drain_command(self, node_list: str) -> str:
        return shlex.join(["badmin", "hclose", "-C", DRAIN_REASON, *nodes.expand(node_list)])

    def query_cluster_name(self) -> str | None:
        return find_in_output(["lsid"], r"^My cluster name is (\S+)")

    def query_queue(self) -> Iterator[QueuedJob]:
        command = ["bjobs", "-noheader", "-u", self.user, "-o", _BJOBS_FORMAT]
        for line in commands.read_lines(command, nothing=NO_JOBS_MESSAGE):
            if not (match := _BJOBS_LINE.fullmatch(line)):
                continue
            submission_id, index, status, reason, name = match.groups()
            if status not in _FINAL_STATUSES:
                job_id = submission_id if index in ("0", "-") else f"{submission_id}[{index}]"
                yield QueuedJob(submission_id, job_id, name, _classify_job(status, reason), reason)

    def query_accounting(self, submissions: Sequence[Submission]) -> Iterator[File]:
        return run_bacct(*(str(submission.id) for submission in submissions))

    def query_nodes(self) -> Iterator[Node]:
        hosts = _query_queue_hosts(self.platform.partition) if self.platform.partition else []
        hardware_types = _query_hardware_types()
        # Columns: HOST_NAME STATUS JL/U MAX NJOBS. Without -X, a condensed host group is a single row.
        for name, status, _, slots, used_slots, *_ in read_table(["bhosts", "-w", "-X", *hosts], min_columns=5):
            cores = int(slots) if slots.isdecimal() else None
            yield Node(name, _classify_node(status, used_slots), hardware_types.get(name, ""), cores)


def _classify_job(status: str, reason: str) -> str:
    if _STUCK_REASON.search(reason):
        return "stuck"
    return "pending" if status in _PENDING_STATUSES else "running"


def _classify_node(status: str, used_slots: str) -> NodeState:
    if status == "ok" and used_slots == "0":
        return "idle"
    return "busy" if status in _IN_SERVICE_STATUSES else "unavailable"


def _query_queue_hosts(queue: str) -> list[str]:
    """Return the hosts and host groups of `queue`, or an empty list if it may use all hosts."""
    lines = commands.read_lines(["bqueues", "-l", queue])
    entries = next((line.split()[1:] for line in lines if line.startswith("HOSTS:")), [])
    # A host group ends in a slash, and a preference level follows a plus sign.
    hosts = [re.sub(r"/?(\+[0-9]*)?$", "", entry) for entry in entries]
    return [] if "all" in hosts or "others" in hosts else hosts


def _query_hardware_types() -> dict[str, str]:
    # Columns: HOST_NAME type model cpuf ncpus maxmem.
    return {
        name: f"{cores} cores, {re.sub(r'\.[0-9]+', '', memory)}, {model}"
        for name, _, model, _, cores, memory, *_ in read_table(["lshosts", "-w"], min_columns=6)
    }


def read_table(command: list[str], min_columns: int) -> list[list[str]]:
    """Return the cells of each row that `command` prints below its header."""
    rows = [line.split() for line in commands.read_lines(command)[1:]]
    return [row for row in rows if len(row) >= min_columns]
