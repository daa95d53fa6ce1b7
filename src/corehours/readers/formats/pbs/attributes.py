"""Convert the attributes that qstat and tracejob print to the keys of the accounting log."""

from collections.abc import Iterable
from typing import Any

from corehours.readers import keyed
from corehours.readers.formats.pbs.records import RELEASED_NODES_FIELD

DELETED_SUBSTATE = "91"
# The field for the state of a finished job or attempt, if its exit status is missing or does not determine it.
FINAL_STATE_FIELD = "ending"

# If several attributes map to one key, the last takes precedence.
_ACCOUNTING_KEYS = {
    "job_name": "jobname",
    "egroup": "group",
    "account_name": "account",
    "stime": "start",
    "start_time": "start",
    "history_timestamp": "end",  # the only end time in versions without obittime
    "obittime": "end",
    "comp_time": "end",
}
_EXECUTION_KEYS = {"stime", "start", "obittime", "end", "history_timestamp", "exit_status", "substate"}
# Later versions print "Subjob finished" for every outcome.
_STATE_BY_SUBJOB_COMMENT = {"Subjob failed": "failed", "Subjob terminated": "cancelled"}


def convert_attributes(job_id: str, attributes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the fields of the job `job_id`, or a parse error if `attributes` has no `job_state`."""
    fields = {name.lower(): value for name, value in attributes}
    # This is the user's entire environment, which may contain secrets.
    fields.pop("variable_list", None)
    fields |= {key: fields[name] for name, key in _ACCOUNTING_KEYS.items() if name in fields}
    if "job_state" not in fields:
        return {keyed.ERROR_KEY: "truncated record: job_state is missing"}
    if _is_placeholder_subjob(job_id, fields):
        fields = {key: value for key, value in fields.items() if key not in _EXECUTION_KEYS}
        fields[FINAL_STATE_FIELD] = _STATE_BY_SUBJOB_COMMENT.get(str(fields.get("comment")))
    elif _was_deleted_while_queued(fields):
        # After a rerun, qstat keeps the times and the exit status of the earlier attempt.
        deletion_time = fields.get("history_timestamp" if "stime" in fields else "end")
        fields = {key: value for key, value in fields.items() if key not in _EXECUTION_KEYS}
        fields |= {FINAL_STATE_FIELD: "cancelled", "end": deletion_time}
    elif _has_released_nodes(fields):
        fields[RELEASED_NODES_FIELD] = True
    return fields | {"id": job_id, "user": str(fields.get("job_owner", "")).partition("@")[0]}


def _is_placeholder_subjob(job_id: str, fields: dict[str, Any]) -> bool:
    """Detect a subjob that the server has no record of: qstat shows its array's attributes, a state and a comment."""
    has_array_attributes = "stime" in fields or str(fields.get("comment")).startswith("Subjob ")
    return "[" in job_id and not _has_run(fields) and has_array_attributes


def _was_deleted_while_queued(fields: dict[str, Any]) -> bool:
    """Detect a job that was deleted after a rerun, or because its dependency failed."""
    if fields["job_state"] != "F" or _has_run(fields):
        return False
    has_earlier_attempt = "stime" in fields and str(fields.get("substate")) == DELETED_SUBSTATE
    return has_earlier_attempt or ("depend" in fields and "exit_status" not in fields)


def _has_run(fields: dict[str, Any]) -> bool:
    return "exec_host" in fields or "resources_used.walltime" in fields


def _has_released_nodes(fields: dict[str, Any]) -> bool:
    """Detect a job whose exec_vnode is only the last allocation. Its comment and its used ncpus describe the first."""
    has_fewer_chunks = str(fields.get("comment")).count(")+(") > str(fields.get("exec_vnode")).count(")+(")
    used_cores = fields.get("resources_used.ncpus")
    return has_fewer_chunks and used_cores not in (None, fields.get("resource_list.ncpus"))
