"""Convert the jobs of `sacct --json` to the fields of sacct's text."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from corehours.readers.formats.slurm.json_schema import (
    CpuTime,
    ExitStatus,
    Job,
    Number,
    OptionalNumber,
    Signal,
    StateNames,
    Step,
    Times,
    TresEntry,
)

# fmt: off
FIELD_NAMES = (
    "jobid", "cluster", "jobname", "user", "group", "account", "partition", "state", "exitcode", "submit", "start",
    "end", "elapsedraw", "timelimitraw", "totalcpu", "nnodes", "reqcpus", "nodelist", "reqtres", "alloctres",
    "stdout_expanded", "stderr_expanded", "ntasks", "maxrss", "tresusageintot", "qos", "eligible", "admincomment",
    "comment", "reason",
)
# fmt: on


@lru_cache(maxsize=4096)  # Most values are 0, or repeat in a job's steps.
def _format_duration(total_microseconds: int) -> str:
    total_seconds, microseconds = divmod(total_microseconds, 10**6)
    days, seconds = divmod(total_seconds, 86_400)
    return f"{days}-{seconds // 60}:{seconds % 60:02d}.{microseconds:06d}"


# Numbers at or above these limits are Slurm's NO_VAL and INFINITE markers.
_LIMIT_32_BIT = 0xFFFF_FFFE
_LIMIT_64_BIT = 2**62
_TERMINAL_FLAGS = ("REQUEUED", "RESIZING", "REVOKED")
_JOB_DECODER = msgspec.json.Decoder(Job)
# An allocation's `mem` is in MiB. In a step's usage, `mem` is in bytes and `cpu` in milliseconds.
_ALLOCATION_FORMATTERS = {"mem": lambda count: f"{count}M"}
_USAGE_FORMATTERS: dict[str, Callable[[int], str]] = {"cpu": lambda count: _format_duration(count * 1000)}


def convert_job(raw_job: bytes) -> list[dict[str, Any]]:
    """Return the fields of a job, followed by those of each step. Raises ValueError if `raw_job` is invalid."""
    try:
        job = _JOB_DECODER.decode(raw_job)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}, so the record is skipped") from error
    job_id = _format_job_id(job)
    job_fields = {
        "jobid": job_id,
        "cluster": job.cluster,
        "jobname": job.name,
        "user": job.user or (job.association.user if job.association else None),
        "group": job.group,
        "account": job.account,
        "partition": job.partition,
        "qos": job.qos,
        "admincomment": job.comment.administrator,
        "comment": job.comment.job,
        "reason": job.state.reason,
        "state": _select_state(job.state.current),
        "exitcode": _format_exit_status(job.exit_code),
        "submit": _format_number(job.time.submission),
        "eligible": _format_number(job.time.eligible),
        "timelimitraw": _format_number(job.time.limit),
        "nnodes": _format_number(job.allocation_nodes),
        "reqcpus": _format_number(job.required.cpus),
        "nodelist": job.nodes,
        "reqtres": _format_tres(job.tres.requested, _ALLOCATION_FORMATTERS),
        "alloctres": _format_tres(job.tres.allocated, _ALLOCATION_FORMATTERS),
        "stdout_expanded": job.stdout_expanded,
        "stderr_expanded": job.stderr_expanded,
        **_convert_times(job.time),
    }
    return [job_fields, *(_convert_step(job_id, step) for step in job.steps or ())]


def flatten_job(raw_job: bytes) -> dict[str, str]:
    """Return all values of a job, except its steps, under names such as `slurm_time_eligible`."""
    return dict(_iter_leaf_values("slurm", msgspec.json.decode(raw_job)))


def _iter_leaf_values(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and "number" in value:
        value = value["number"] if value.get("set") and not value.get("infinite") else None
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_leaf_values(f"{name}_{key.lower()}", child)
    elif value not in (None, "", []) and name != "slurm_steps":
        yield name, value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _convert_step(job_id: str, step: Step) -> dict[str, str | None]:
    step_id = step.step.id.get("step_id") if isinstance(step.step.id, dict) else step.step.id
    usage = step.tres.requested
    max_rss = next((entry.count for entry in usage.max or () if entry.type == "mem"), None)
    return {
        "jobid": f"{job_id}.{str(step_id).rpartition('.')[2]}",
        "state": _select_state(step.state),
        "nnodes": _format_number(step.nodes.count),
        "ntasks": _format_number(step.tasks.count),
        "maxrss": _format_number(max_rss, _LIMIT_64_BIT),
        "tresusageintot": _format_tres(usage.total, _USAGE_FORMATTERS),
        **_convert_times(step.time),
    }


def _format_job_id(job: Job) -> str:
    """Return the id as sacct's JobID field shows it: `5_1`, `5_[1-3]`, `8+0` or `9`."""
    if array_id := _get_number(job.array.job_id):
        if (task_id := _get_number(job.array.task_id)) is not None:
            return f"{array_id}_{task_id}"
        if task_list := job.array.task:
            if task_list.startswith("0x"):
                bits = reversed(f"{int(task_list.partition('%')[0], 16):b}")
                task_list = ",".join(str(index) for index, bit in enumerate(bits) if bit == "1")
            return f"{array_id}_[{task_list.strip('[]')}]"
    if (leader_id := _get_number(job.het.job_id)) and (offset := _get_number(job.het.job_offset)) is not None:
        return f"{leader_id}+{offset}"
    return str(job.job_id)


def _format_exit_status(status: ExitStatus) -> str | None:
    signal = status.signal or Signal()
    signal_number = _get_number(signal.id) or _get_number(signal.signal_id)
    code = _get_number(status.return_code)
    if code is None and not signal_number:
        return None
    return f"{code or 0}:{signal_number or 0}"


def _get_number(value: Number, limit: int = _LIMIT_32_BIT) -> int | None:
    """Return `value` as an integer, or None if it is unset, infinite, negative or not below `limit`."""
    if type(value) is OptionalNumber:  # `isinstance` is slow for a class with a metaclass.
        value = value.number if value.set and not value.infinite else None
    return int(value) if value is not None and 0 <= value < limit else None  # type: ignore[arg-type, operator]


def _format_number(value: Number, limit: int = _LIMIT_32_BIT) -> str | None:
    return None if (number := _get_number(value, limit)) is None else str(number)


def _select_state(names: StateNames) -> str | None:
    """Return the state that sacct's text would show.

    The database stores some terminal states as a flag alone, which the list shows after base state 0, PENDING.
    """
    if not isinstance(names, list):
        return names
    base_state = names[0] if names else None
    return next((name for name in names if name in _TERMINAL_FLAGS), base_state)


def _convert_times(times: Times) -> dict[str, str | None]:
    cpu_microseconds = _to_microseconds(times.total) or _to_microseconds(times.user) + _to_microseconds(times.system)
    return {
        "start": _format_number(times.start) or "0",
        "end": _format_number(times.end) or "0",
        "elapsedraw": _format_number(times.elapsed),
        "totalcpu": _format_duration(cpu_microseconds),
    }


def _to_microseconds(cpu_time: CpuTime) -> int:
    seconds = _get_number(cpu_time.seconds, _LIMIT_64_BIT) or 0
    return seconds * 10**6 + (_get_number(cpu_time.microseconds, _LIMIT_64_BIT) or 0)


def _format_tres(entries: list[TresEntry] | None, formatters: Mapping[str, Callable[[int], str]]) -> str:
    """Return `entries` as a TRES list. `formatters` converts the counts of the types that have a unit."""
    items = []
    for entry in entries or ():
        if (count := _get_number(entry.count, _LIMIT_64_BIT)) is not None:
            key = f"{entry.type}/{entry.name}" if entry.name else entry.type
            items.append(f"{key}={formatters[key](count) if key in formatters else count}")
    return ",".join(items)
