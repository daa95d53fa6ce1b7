"""Parse the output of tracejob, by replaying each job's log messages into the attributes that qstat would show."""

import re
from collections.abc import Iterator
from typing import Any

from corehours.readers import keyed
from corehours.readers.formats.pbs.attributes import DELETED_SUBSTATE, FINAL_STATE_FIELD, convert_attributes
from corehours.readers.formats.pbs.records import NODE_FAILURE_PATTERN, RELEASED_NODES_FIELD
from corehours.readers.io.files import File
from corehours.readers.pasted_text import PasteCleaner

type Attributes = dict[str, str]

_PASTE_CLEANER = PasteCleaner(r"Job: (?=\S)", user_text="job name = [^,\n]*|jobname=[^ \n]*(?= )")
_EVENT_PATTERN = r"(?m)^([0-9]{2}/[0-9]{2}/[0-9]{4} [0-9:]{8})(?:\.[0-9]+)?\s+[A-Z]\s+(.*)"
_ATTRIBUTE_BY_LABEL = {"owner": "job_owner", "job name": "jobname", "queue": "queue"}
# The attributes that describe one attempt, and are discarded when the job starts again.
_ATTEMPT_PREFIXES = ("end", "Exit_status", "resources_used.", "exec_host", "start", RELEASED_NODES_FIELD)


def is_tracejob(head: str) -> bool:
    return _PASTE_CLEANER.matches_head(head, "^Job: [0-9]", _EVENT_PATTERN)


def parse_text(content: str, _file: File) -> Iterator[keyed.Record]:
    text = _PASTE_CLEANER.clean_text(content)
    jobs = keyed.parse_sections(text, f"(?m)^{_PASTE_CLEANER.anchor}", "Job Queued at request", _parse_job_section)
    # A parse error has no `attempts`.
    return ((line, fields) for line, job in jobs for fields in job.get("attempts", [job]))


def _parse_job_section(section: str) -> dict[str, Any]:
    attempts = [{"job_state": "Q"}]
    for timestamp, message in re.findall(_EVENT_PATTERN, _join_wrapped_lines(section)):
        _apply_event(attempts, timestamp, message)
    if attempts == [{"job_state": "Q"}]:
        return {keyed.ERROR_KEY: "the job has no events"}
    job_id = section.split()[1]
    # The owner in a "Job Queued" message takes precedence over the user in an accounting record.
    owned_attempts = ({"job_owner": attempt.get("user", "")} | attempt for attempt in attempts)
    return {"attempts": [convert_attributes(job_id, attempt.items()) for attempt in owned_attempts]}


def _apply_event(attempts: list[Attributes], timestamp: str, message: str) -> None:
    """Update the last of `attempts` with the log `message`. A rerun appends an attempt."""
    attempt = attempts[-1]
    if message.startswith("Job Queued"):
        pairs = re.findall(r"(owner|job name|queue) = (.*?)(?=, (?:job name|queue) = |$)", message)
        attempt |= {"ctime": timestamp} | {_ATTRIBUTE_BY_LABEL[label]: value for label, value in pairs}
    elif message.startswith("Job Run at"):
        attempts[-1] = _reset_attempt(attempt) | {"job_state": "R", "start": timestamp} | _parse_exec_vnode(message)
    elif message.startswith("Job Rerun at") and attempt["job_state"] == "R":
        attempts.append(_reset_attempt(attempt))
        attempt |= {"job_state": "F", FINAL_STATE_FIELD: "requeued", "end": timestamp}
    elif message.startswith("Obit received") and attempt["job_state"] == "Q" and len(attempts) > 1:
        attempts[-2]["end"] = timestamp
    elif re.match("dequeuing from .* state COMPLETE", message):
        attempt["job_state"] = "C"
    elif re.match("Job (?:to be )?deleted", message):
        attempt |= {"job_state": "F", "substate": DELETED_SUBSTATE, "end": attempt.get("end", timestamp)}
        if re.match(NODE_FAILURE_PATTERN, message):
            attempt[FINAL_STATE_FIELD] = "node_fail"
    elif re.match(r"(?:\S+=\S* )*Exit_status=|user=", message):
        record = {name: value.strip('"') for name, value in re.findall(r'([\w.]+)=("[^"]*"|\S*)', message)}
        _apply_record(attempts, timestamp, record)


def _apply_record(attempts: list[Attributes], timestamp: str, record: Attributes) -> None:
    """Copy an accounting record, or the server's summary of a job's usage, to the one of `attempts` it describes."""
    # The R record of a rerun may follow the start of the next attempt.
    matching_attempts = (
        attempt for attempt in attempts if "start" in record and attempt.get("start") == record["start"]
    )
    is_queued_again = len(attempts) > 1 and attempts[-1]["job_state"] == "Q" and "Exit_status" in record
    attempt = next(matching_attempts, attempts[-2 if is_queued_again else -1])
    if "Exit_status" in record:
        attempt |= {"job_state": "F", "end": timestamp}
    has_same_start = "start" in record and attempt.get("start") == record["start"]
    if has_same_start and attempt.get("exec_host") != record.get("exec_host"):
        attempt[RELEASED_NODES_FIELD] = "True"
    attempt |= record
    if RELEASED_NODES_FIELD in attempt:
        # These cover only the time since the last release.
        attempt |= {"resources_used.walltime": "", "resources_used.cput": ""}


def _reset_attempt(attempt: Attributes) -> Attributes:
    """Return the attributes of a queued job that had `attempt`."""
    return {name: value for name, value in attempt.items() if not name.startswith(_ATTEMPT_PREFIXES)} | {
        "job_state": "Q"
    }


def _join_wrapped_lines(section: str) -> str:
    """Join the lines that tracejob wraps between words and continues in the message column."""
    return re.sub(r"\n {20,}+(?=\S)", " ", "\n".join(line.rstrip() for line in section.split("\n")))


def _parse_exec_vnode(message: str) -> dict[str, str]:
    """Return `exec_host` and the GPU count for a message that ends in `(n1:ncpus=2)+(n2[0]:ncpus=4:ngpus=1)`.

    A truncated list is ignored. If the trace includes accounting records, those replace these values.
    """
    vnodes = re.findall(r"[(+]([\w.-]+)(?:\[[0-9]+\])?(:[^+)]*)", message) if message.endswith(")") else []
    attributes = {"exec_host": "+".join(f"{host}/0*{_sum_resource('ncpus', resources)}" for host, resources in vnodes)}
    if vnodes and ":ngpus=" in message:
        attributes["Resource_List.ngpus"] = str(_sum_resource("ngpus", message))
    return attributes


def _sum_resource(name: str, text: str) -> int:
    return sum(map(int, re.findall(f":{name}=([0-9]{{1,9}})", text)))
