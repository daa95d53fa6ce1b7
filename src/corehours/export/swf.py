"""Write jobs in the Standard Workload Format (SWF), version 2.2."""

from collections import Counter
from itertools import chain
from typing import IO

import polars as pl

from corehours.analysis import listing
from corehours.errors import UsageError, format_count, warn
from corehours.model.schema import UNFINISHED_STATES
from corehours.model.selection import Selection
from corehours.model.spilling import SortedRows

_UNKNOWN = -1
_STATUS_BY_STATE = {"completed": 1, "cancelled": 5, "unknown": _UNKNOWN}
_FAILED_STATUS = 0
_SUBMIT_SECONDS = pl.col("submit_time").dt.epoch("s")
_NAME_COLUMNS = ("user", "group", "name", "queue")
_INPUT_COLUMNS = (
    *_NAME_COLUMNS, "state", "submit_time", "start_time", "end_time", "duration", "cores", "used_cpu_time",
    "max_used_memory", "requested_walltime", "requested_memory",
)  # fmt: skip


def write_swf(selection: Selection, stream: IO[bytes]) -> None:
    """Write the selected jobs that have ended, numbered in order of submission."""
    counts: Counter[str] = Counter()
    jobs = listing.stream_jobs(selection).select_columns(_INPUT_COLUMNS)
    batches = filter(
        len, SortedRows((_select_exportable_jobs(batch, counts) for batch in jobs), [pl.col("submit_time")])
    )
    first_batch = next(batches, None)  # The sort has now read all jobs, so the counts are complete.
    if counts["ended"] and first_batch is None:
        raise UsageError("SWF requires submit or start times, but the source records neither")
    if omitted_count := counts["selected"] - counts["exported"]:
        warn(
            f"{format_count(omitted_count, 'job')} omitted: SWF contains only jobs that have ended and have timestamps"
        )
    stream.write(f"; Version: 2.2\n; MaxJobs: {counts['exported']}\n; MaxRecords: {counts['exported']}\n".encode())
    if first_batch is None:
        return
    first_time, first_number = first_batch.select(_SUBMIT_SECONDS.min()).item(), 1
    stream.write(f"; UnixStartTime: {first_time}\n".encode())
    # SWF has no text fields. Names are numbered from 1 in order of first appearance, unless all are numbers.
    names = {column: pl.Series(dtype=pl.String) for column in _NAME_COLUMNS if counts[f"text {column}"]}
    for batch in chain([first_batch], batches):
        names = {
            column: pl.concat([known, batch[column].drop_nulls()]).unique(maintain_order=True)
            for column, known in names.items()
        }
        numbers = (
            pl.col(column).cast(pl.Enum(known)).to_physical().cast(pl.Int64) + 1 for column, known in names.items()
        )
        records = _build_records(batch.with_columns(numbers), first_number, first_time)
        records.write_csv(stream, separator=" ", include_header=False, float_scientific=False)
        first_number += batch.height


def _select_exportable_jobs(jobs: pl.DataFrame, counts: Counter[str]) -> pl.DataFrame:
    """Return the ended jobs, and update `counts`. A missing start or submit time is derived from later times."""
    ended_jobs = jobs.filter(~pl.col("state").is_in(UNFINISHED_STATES))
    start_time = pl.col("start_time").fill_null(pl.col("end_time") - pl.duration(seconds=pl.col("duration")))
    timed_jobs = ended_jobs.with_columns(start_time, pl.col("submit_time").fill_null(start_time)).drop_nulls(
        "submit_time"
    )
    counts.update(selected=jobs.height, ended=ended_jobs.height, exported=timed_jobs.height)
    for names in timed_jobs.select(_NAME_COLUMNS):
        counts[f"text {names.name}"] += names.count() - names.cast(pl.UInt32, strict=False).count()
    return timed_jobs


def _build_records(jobs: pl.DataFrame, first_number: int, first_time: int) -> pl.DataFrame:
    """Return the 18 numeric fields of each job. CPU time and memory are per core, and memory is in KiB."""
    cores = pl.col("cores")
    fields = {
        "job_number": pl.int_range(pl.len()) + first_number,
        "submit_time": _SUBMIT_SECONDS - first_time,
        "wait_time": (pl.col("start_time").dt.epoch("s") - _SUBMIT_SECONDS).clip(0),
        "run_time": pl.col("duration"),
        "allocated_processors": pl.when(pl.col("duration").is_not_null()).then(cores),
        "average_cpu_time": pl.col("used_cpu_time") / cores,
        "used_memory": pl.col("max_used_memory") / cores / 1024,
        "requested_processors": cores,
        "requested_time": pl.col("requested_walltime"),
        "requested_memory": pl.col("requested_memory") / cores / 1024,
        "status": pl.col("state").replace_strict(_STATUS_BY_STATE, default=_FAILED_STATUS),
        "user_id": pl.col("user"),
        "group_id": pl.col("group"),
        "executable_number": pl.col("name"),
        "queue_number": pl.col("queue"),
        "partition_number": pl.lit(_UNKNOWN),
        "preceding_job_number": pl.lit(_UNKNOWN),
        "think_time": pl.lit(_UNKNOWN),
    }
    records = jobs.select(**{name: field.cast(pl.Float64) for name, field in fields.items()})
    return records.select(pl.when(pl.all().is_finite()).then(pl.all().round(6)).otherwise(_UNKNOWN).name.keep())
