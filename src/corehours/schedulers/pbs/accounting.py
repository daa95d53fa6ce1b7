"""Query the jobs that a PBS or Torque server still lists."""

import io
import re
from collections.abc import Iterator, Sequence

from corehours.errors import SchedulerError, log_note, warn
from corehours.schedulers import commands
from corehours.schedulers.pbs.listings import Attributes, parse_blocks, query_nodes
from corehours.schedulers.query import Query
lazy from corehours.readers.io.files import File, unpack_stream

QSTAT = ("qstat", "-f", "-t")  # all attributes, and each subjob of an array
_EXCLUSIVE_PLACEMENT_PATTERN = r"(?m)^    Resource_List\.place = .*\bexcl"
_HOST = "resources_available.host"


def fetch_accounting(_: Query) -> Iterator[File]:
    log_note("qstat has only the finished jobs that the server still retains; the accounting logs have them all")
    # For Torque, -x selects XML output. Torque lists the finished jobs that it retains without any option.
    if not _is_pbs_pro():
        yield from commands.answer(QSTAT)
        return
    try:
        yield from run_qstat(["-x"])
    except SchedulerError as error:
        if not is_history_disabled(error):
            raise
        warn("this PBS keeps no job history, so finished jobs are missing")
        yield from run_qstat([])


def run_qstat(arguments: Sequence[str], ignored_error: str | None = None) -> Iterator[File]:
    """Yield the output of PBS Pro's qstat, with the resources of the nodes that each job holds exclusively."""
    with commands.capture_output([*QSTAT, *arguments], ignored_error=ignored_error) as stdout:
        listing = stdout.read().decode(errors="replace")
    if re.search(_EXCLUSIVE_PLACEMENT_PATTERN, listing):
        vnodes = query_nodes("-av")
        listing = "".join(_add_assigned_resources(report, vnodes) for report in re.split("(?m)^(?=Job Id:)", listing))
    if listing.strip():
        yield from unpack_stream("qstat", io.BytesIO(listing.encode()))


def _add_assigned_resources(report: str, vnodes: dict[str, Attributes]) -> str:
    """Add to the `report` of an exclusive job the `resource_assigned` values that only its S record has."""
    if not re.search(_EXCLUSIVE_PLACEMENT_PATTERN, report):
        return report
    _, job = next(parse_blocks(report, heading_prefix="Job Id: *"))
    names = set(re.findall(r"[(+]([^():+]+):", job.get("exec_vnode", "")))
    if not names or not names <= vnodes.keys():
        return report
    if "exclhost" in job["Resource_List.place"]:
        hosts = {vnodes[name].get(_HOST, name) for name in names}
        names = {name for name, vnode in vnodes.items() if vnode.get(_HOST, name) in hosts}
    heading, *lines = report.split("\n")
    for resource in ("ncpus", "ngpus"):
        # A value such as `@n1` refers to the resource of another vnode.
        amounts = (vnodes[name].get(f"resources_available.{resource}", "") for name in names)
        if total := sum(int(amount) for amount in amounts if amount.isdecimal()):
            lines.insert(0, f"    resource_assigned.{resource} = {total}")
    return "\n".join([heading, *lines])


def is_history_disabled(error: SchedulerError) -> bool:
    return "job history" in str(error)


def _is_pbs_pro() -> bool:
    # Some versions of Torque print their version on standard error.
    with commands.capture_output(["qstat", "--version"], nothing="(?i)version:") as stdout:
        return b"pbs_version" in stdout.read()
