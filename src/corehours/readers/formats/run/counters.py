"""The counters of a replay's synthetic jobs: a CSV file for each case, with a row for each rank and kernel."""

from collections.abc import Iterator
from posixpath import basename, dirname
from typing import Any

import polars as pl

from corehours.journal import rows
from corehours.journal.state import RunState
from corehours.model import counters, schema
from corehours.model.row_frames import build_typed_frame
from corehours.model.table_registry import TABLES
from corehours.readers import TableBatch, json_documents
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File

_DTYPES = {
    "rank": pl.Int64(),
    "node": pl.String(),
    "start": pl.Float64(),
    "end": pl.Float64(),
    "kernel": pl.String(),
    **dict.fromkeys(("count", "bytes", "cpu_time", "memory"), pl.Float64()),
}
_KERNEL, _COUNT, _BYTES = pl.col("kernel"), pl.col("count"), pl.col("bytes")
_TRANSFER_KERNELS = ("read", "write", "mpi-pairwise", "mpi-collective")
_METRICS = {
    "cpu_time": pl.col("cpu_time"),
    "memory": pl.col("memory"),
    "flops": pl.when(kernel="cpu").then(_COUNT),
    "n_mkdir": pl.when(kernel="mkdir").then(_COUNT),
    **{f"n_{name.removeprefix('mpi-')}": pl.when(kernel=name).then(_COUNT) for name in _TRANSFER_KERNELS},
    **{f"kb_{name.removeprefix('mpi-')}": pl.when(kernel=name).then(_BYTES / 1024) for name in _TRANSFER_KERNELS},
}


class CounterCollector:
    """Joins the counter files with their journal, which may come before or after them in an archive."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._runs: dict[str, tuple[str, RunState]] = {}  # by run directory, the source's name and the state
        self._counters: dict[str, dict[str, pl.DataFrame]] = {}  # by run directory and file name

    def add_run(self, journal_name: str, source: str, state: RunState) -> None:
        self._runs[dirname(journal_name)] = source, state

    def add_file(self, file: File) -> None:
        try:
            frame = pl.read_csv(json_documents.read_content(file), schema=_DTYPES)
        except pl.exceptions.PolarsError as error:
            cause = f"invalid counters ({str(error).splitlines()[0]})"
            self._context.diagnostics.add_file_error(file.name, None, cause)
        else:
            self._counters.setdefault(dirname(dirname(file.name)), {})[file.name] = frame

    def iter_batches(self) -> Iterator[TableBatch]:
        for directory, (source, state) in self._runs.items():
            if files := self._counters.get(directory):
                self._context.source_map.group_files(source, "run", list(files))
                yield from self._iter_run_batches(source, state, {basename(name): files[name] for name in files})

    def _iter_run_batches(self, source: str, state: RunState, files: dict[str, pl.DataFrame]) -> Iterator[TableBatch]:
        """Yield the counters, and for each file a command that links them to the batch job, as `measure` does."""
        assert self._context.options.format_job_id
        commands: list[dict[str, Any]] = []
        frames = []
        for task, result, case in rows.iter_case_rows(state, self._context.options.format_job_id):
            frame = files.get(f"case-{task.case}.counters")
            if frame is not None and result and result.state == "completed":
                fingerprint = f"{state.header.id}.{task.case}"
                frames.append(frame.with_columns(fingerprint=pl.lit(fingerprint)))
                commands.append(case | {"scheduler": "replay", "fingerprint": fingerprint, "batch_job": case["job_id"]})
        if not commands:
            return
        source_map = self._context.source_map
        source_map.add_file(source, "job")
        columns = ("scheduler", "fingerprint", "batch_job", "job_id", "state", "start_time", "duration", "node_list")
        yield "jobs", build_typed_frame(commands, columns).with_columns(position=pl.lit(source_map.position, pl.Int64))
        source_map.position += 1
        kernels = pl.concat(frames).lazy()
        kernels = kernels.with_columns(source=pl.lit(source), ranks=pl.n_unique("rank").over("fingerprint"))
        yield "tracks", _build_tracks(kernels)
        yield "operations", _sum_operations(kernels).collect()


def _build_tracks(kernels: pl.LazyFrame) -> pl.LazyFrame:
    """Return a track for each rank and each metric of its kernels. A frame lasts until the next kernel starts."""
    start = pl.col("start")
    tracks = (
        kernels.with_columns(value=values)
        .group_by("source", "fingerprint", "ranks", "rank", "node", maintain_order=True)
        .agg(
            metric=pl.lit(metric),
            start_time=(start.first() * 1e6).round().cast(pl.Int64).cast(schema.TIMESTAMP),
            length=pl.len(),
            durations=(start.shift(-1).fill_null(pl.col("end")) - start).round(6),
            values=pl.col("value").fill_null(0),
            has_values=pl.col("value").count() > 0,
        )
        .filter("has_values")
        for metric, values in _METRICS.items()
    )
    return pl.concat(tracks).select(counters.TRACK_SCHEMA.names()).cast(counters.TRACK_SCHEMA)


def _sum_operations(kernels: pl.LazyFrame) -> pl.LazyFrame:
    # Every rank records every MPI operation of the job, but only its own time.
    copy_count = pl.when(_KERNEL.str.starts_with("mpi-")).then("ranks").otherwise(1)
    return (
        kernels.filter(_COUNT > 0)
        .group_by("source", "fingerprint", kind=_KERNEL, maintain_order=True)
        .agg(
            operations=(_COUNT / copy_count).sum(),
            bytes=pl.when(_KERNEL.first().is_in(_TRANSFER_KERNELS)).then((_BYTES / copy_count).sum()),
            elapsed=(pl.col("end") - pl.col("start")).sum(),
        )
        .select(TABLES["operations"].columns)
    )
