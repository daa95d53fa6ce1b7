"""The workload files that `corehours workload` writes. Their jobs have a submit time, but no start time."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
lazy import hashlib

import polars as pl

from corehours.errors import InputError
from corehours.model.tables import Machine
from corehours.readers import Format, TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File, open_text
lazy from corehours.model import workload_file
lazy from corehours.model.row_frames import build_typed_frame

_FORMAT_PATTERN = r"""(?m)^[ {]*["']?format["']? *: *["']?corehours-workload\b"""


def _matches_head(head: str) -> bool:
    return "corehours-workload" in head and bool(re.search(_FORMAT_PATTERN, head))


def _read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    source_map = context.source_map
    for file in files:
        text = open_text(file.stream).read(workload_file.MAX_BYTES + 1)
        if len(text) > workload_file.MAX_BYTES:
            raise InputError(f"{file.name}: the file exceeds the limit of {workload_file.MAX_BYTES >> 20} MiB")
        workload = workload_file.parse_workload(text, file.name)
        source_map.machines[file.name] = Machine(workload.capacity)
        source_map.add_file(file.name, "job")
        # Every workload has a job 1 at offset 0, so only the content tells two workloads apart.
        digest = hashlib.sha256(workload_file.format_workload(workload).encode()).hexdigest()[:32]
        rows = [_build_job_row(job, number, digest) for number, job in enumerate(workload.jobs, 1)]
        positions = pl.int_range(source_map.position, source_map.position + len(rows), dtype=pl.Int64)
        source_map.position += len(rows)
        yield "jobs", build_typed_frame(rows, rows[0]).with_columns(position=positions)


def _build_job_row(job: workload_file.WorkloadJob, number: int, digest: str) -> dict[str, Any]:
    return {
        "scheduler": "workload",
        "job_id": str(number),
        "fingerprint": f"{digest}.{number}",
        "state": "unknown",
        "started": True,
        "submit_time": job.offset,
        "duration": job.duration,
        "cores": job.cores,
        "gpus": job.gpus,
        "node_list": None,
        "requested_walltime": job.time_limit,
        "requested_memory": job.requested_memory,
        "used_cpu_time": job.cpu_time,
        "cpu_time_complete": True,
        "max_used_memory": max(job.memory, default=None),
        "memory_basis": "job" if job.memory else None,
    }


# A workload repeats jobs of its source, so beside that source in a directory it is not read.
FORMATS = [Format("workload", "workload", _matches_head, _read_files, export_signature=lambda _: True)]
