"""The workload file: jobs with offsets instead of dates, and without names. `workload` writes it as YAML."""

import math
import re
from typing import Any

from msgspec import Struct, structs

from corehours.common import config_files
from corehours.common.config_files import build_input_error
from corehours.common.units import parse_duration
from corehours.errors import InputError

FORMAT_NAME = "corehours-workload"
FORMAT_VERSION = 1
MAX_JOBS = 100_000
MAX_BYTES = 64 << 20
# Each has one value for each of the equally long phases of a job.
IO_KEYS = ("kb_read", "n_read", "kb_write", "n_write")
PROFILE_KEYS = ("cpu_share", "memory", *IO_KEYS)

_MAX_SECONDS = 1e9
_MAX_AMOUNT = 1e15


class WorkloadJob(Struct, kw_only=True):
    """The field names are the keys of the file. Times are in seconds, and an empty profile is unknown."""

    offset: float
    cores: int
    duration: float
    gpus: int | None = None
    time_limit: float | None = None
    requested_memory: int | None = None  # in bytes
    cpu_share: list[float] = []
    memory: list[float] = []  # resident bytes, summed over all cores
    kb_read: list[float] = []
    n_read: list[float] = []
    kb_write: list[float] = []
    n_write: list[float] = []

    @property
    def phase_count(self) -> int:
        return max(1, *(len(getattr(self, key)) for key in PROFILE_KEYS))

    @property
    def cpu_time(self) -> float | None:
        return sum(self.cpu_share) / len(self.cpu_share) * self.cores * self.duration if self.cpu_share else None

    def get_profile(self, key: str) -> list[float]:
        """Return the value of `key` in each phase. A single value is a constant or, for I/O, the job's total."""
        values: list[float] = getattr(self, key)
        if len(values) != 1:
            return values
        return [values[0] / self.phase_count if key in IO_KEYS else values[0]] * self.phase_count


class Workload(Struct):
    capacity: int | None  # the cores of the machine for which it is scaled
    jobs: list[WorkloadJob]


def format_workload(workload: Workload) -> str:
    lines = [f"format: {FORMAT_NAME}", f"version: {FORMAT_VERSION}"]
    if workload.capacity:
        lines.append(f"capacity: {workload.capacity}")
    lines.append("jobs:")
    for job in workload.jobs:
        fields = (f"{key}: {_format_value(key, value)}" for key, value in structs.asdict(job).items() if _is_set(value))
        lines.append(f"  - {{{', '.join(fields)}}}")
    return "\n".join([*lines, ""])


def _is_set(value: object) -> bool:
    return value not in (None, [])


def _format_value(key: str, value: float | list[float]) -> str:
    if isinstance(value, list):
        items = [_format_value(key, item) for item in value]
        return items[0] if len(items) == 1 else f"[{', '.join(items)}]"
    if key.endswith("memory"):
        return f"{math.ceil(value / 2**20)}M" if value else "0"
    return f"{value:.3f}".rstrip("0").removesuffix(".")


def parse_workload(text: str, file_name: str) -> Workload:
    """Parse the content of a workload file, or raise InputError with the line and the cause."""
    document = config_files.parse_yaml(text, file_name)
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise InputError(f"{file_name}: not a workload, which has the line `format: {FORMAT_NAME}`")
    _require_keys(document, "a workload", ("version", "jobs"))
    if (version := config_files.parse_integer(document["version"], "version")) > FORMAT_VERSION:
        raise InputError(f"{file_name}: workload format {version} is newer than this corehours; upgrade corehours")
    config_files.require_mapping(document, "a workload", ("format", "version", "capacity", "jobs"))
    job_nodes = document["jobs"]
    if not isinstance(job_nodes, list) or not 0 < len(job_nodes) <= MAX_JOBS:
        raise build_input_error(job_nodes, f"jobs must be a list of 1 to {MAX_JOBS:,} jobs")
    capacity = config_files.parse_integer(document["capacity"], "capacity") if document.get("capacity") else None
    return Workload(capacity, list(map(_parse_job, job_nodes)))


def _require_keys(node: Any, subject: str, keys: tuple[str, ...]) -> None:
    if missing_keys := [key for key in keys if key not in node]:
        raise build_input_error(node, f"{subject} requires `{missing_keys[0]}`")


def _parse_job(node: Any) -> WorkloadJob:
    config_files.require_mapping(node, "a job", WorkloadJob.__struct_fields__)
    _require_keys(node, "a job", ("offset", "cores", "duration"))
    fields: dict[str, Any] = {}
    for key, value in node.items():
        if key in PROFILE_KEYS:
            fields[str(key)] = [_parse_amount(item, key) for item in config_files.require_text_list(value, key)]
        elif key == "requested_memory":
            fields["requested_memory"] = config_files.parse_memory_size(value, key)
        elif key in ("cores", "gpus"):
            fields[str(key)] = config_files.parse_integer(value, key, minimum=int(key == "cores"))
        else:
            fields[str(key)] = _parse_seconds(value, key)
    job = WorkloadJob(**fields)
    for key in PROFILE_KEYS:
        if 1 < (value_count := len(getattr(job, key))) < job.phase_count:
            raise build_input_error(node, f"{key} has {value_count} values, but the job has {job.phase_count} phases")
    return job


def _parse_seconds(node: Any, key: str) -> float:
    seconds = parse_duration(config_files.require_text(node, key))
    if seconds is None or not 0 <= seconds < _MAX_SECONDS or (seconds == 0 and key != "offset"):
        raise build_input_error(node, f"{key} must be a positive duration such as 90 or 1h 30m, not {node!r}")
    return seconds


def _parse_amount(text: str, key: str) -> float:
    if key == "memory":
        return 0 if text == "0" else config_files.parse_memory_size(text, key)
    maximum = 1 if key == "cpu_share" else _MAX_AMOUNT
    if not re.fullmatch(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?", text) or float(text) > maximum:
        raise build_input_error(text, f"{key} must be a number from 0 to {maximum:g}, not {text!r}")
    return float(text)
