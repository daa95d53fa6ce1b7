"""Build one job and its tracks from the ranks of each measured command."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from posixpath import basename, dirname
from typing import Any

import polars as pl

from corehours.errors import format_count
from corehours.measurement.record import GAUGE_COLUMNS, IO_COLUMNS
from corehours.model import counters, intervals
from corehours.model.expressions import sum_or_null
from corehours.readers import TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.formats.measurement import gpu_frames
from corehours.readers.formats.measurement.rank_files import Footer, RankFile, parse_frames

# Their ranks are started by daemons or on other nodes, and so are outside the measured process tree.
_LAUNCHERS = {"srun", "mpirun", "mpiexec", "mpiexec.hydra", "aprun", "jsrun", "ibrun"}
_HEADER_COLUMNS = ("user", "group", "cluster", "account", "queue", "batch_job")
_FOOTER_COUNTERS = [name for name in Footer.__struct_fields__ if name not in ("exit_code", "signal", "largest_process")]
_CUMULATIVE_COLUMNS = ("cpu_time", "system_time", *IO_COLUMNS)
_RANK_SCHEMA = {
    name: counters.TRACK_SCHEMA[name] for name in ("source", "fingerprint", "ranks", "rank", "node", "start_time")
}


def _compute_increments(column: str) -> pl.Expr:
    return pl.col(column) - pl.col(column).shift(fill_value=0)


_METRICS = {
    "cpu_time": _compute_increments("cpu_time").round(6),
    **{
        name.replace("bytes", "kb"): _compute_increments(name) / (1024 if "bytes" in name else 1) for name in IO_COLUMNS
    },
    **{name: pl.col(name) for name in GAUGE_COLUMNS},
}


class CommandCollector:
    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._rank_files: dict[str, RankFile] = {}  # by the ID in the header

    def add_rank(self, rank_file: RankFile) -> None:
        """Add `rank_file`. Of two copies of one measurement, keep the longer, which is the later one."""
        stored = self._rank_files.get(rank_file.header.id)
        if stored is None or _get_progress(rank_file) > _get_progress(stored):
            self._rank_files[rank_file.header.id] = rank_file

    def iter_batches(self) -> Iterator[TableBatch]:
        source_map = self._context.source_map
        job_rows = []
        rank_rows = []
        all_rank_files = []
        for rank_files in _group_by_launch(list(self._rank_files.values())):
            source = _get_source(rank_files[0])
            source_map.group_files(source, "measure", [rank_file.file_name for rank_file in rank_files])
            source_map.add_file(source, "job")
            job_rows.append({"position": source_map.position, **self._build_job_row(source, rank_files)})
            source_map.position += 1
            all_rank_files += rank_files
            headers = [rank_file.header for rank_file in rank_files]
            for header in headers:
                start_time = datetime.fromtimestamp(header.started, UTC)
                rank_rows.append((source, headers[0].id, headers[0].ranks, header.rank, header.host, start_time))
        ranks = pl.DataFrame(rank_rows, _RANK_SCHEMA, orient="row").with_row_index("file_index")
        frames, gpu_rows = parse_frames(all_rank_files, self._context.diagnostics)
        tracks = _build_tracks(frames, ranks, _METRICS)
        jobs = _add_totals(pl.DataFrame(job_rows, infer_schema_length=None).cast({pl.Null: pl.Int64}), frames, ranks)
        if not gpu_rows.is_empty():
            gpu_rows = gpu_frames.assign_shares(gpu_frames.clip_to_ranks(gpu_rows, frames), ranks)
            tracks = pl.concat([tracks, _build_gpu_tracks(gpu_frames.sum_by_rank(gpu_rows), ranks)])
            jobs = jobs.join(gpu_frames.sum_by_job(gpu_rows), "fingerprint", "left", maintain_order="left")
        yield "tracks", tracks
        yield "jobs", jobs if self._context.options.all_columns else jobs.select(pl.exclude("^measure_.*$"))

    def _build_job_row(self, source: str, rank_files: list[RankFile]) -> dict[str, Any]:
        """Return the columns of a job that come from the headers and footers, and warn if some are missing."""
        header = rank_files[0].header
        footers = [rank_file.footer for rank_file in rank_files if rank_file.footer]
        has_ended = len(footers) >= max(header.ranks, len(rank_files))
        if len(rank_files) < header.ranks:
            self._context.diagnostics.add_warning(
                f"{source} has only {len(rank_files):,} of {format_count(header.ranks, 'rank')}; "
                "the totals lack the others"
            )
        elif not has_ended:
            self._context.diagnostics.add_warning(
                f"{source} has no exit status: the command was killed or is still running, so the totals are partial"
            )
        program = basename(header.command[0])
        hosts = sorted({rank_file.header.host for rank_file in rank_files})
        core_counts = [rank_file.header.cores for rank_file in rank_files]
        return {
            "scheduler": "measure",
            "job_id": basename(source.removesuffix(f"/task-{header.array_index}")),
            "fingerprint": header.id,
            "name": program,
            **{name: getattr(header, name) for name in _HEADER_COLUMNS},
            **_get_exit_columns(footers, has_ended),
            "cores": None if None in core_counts else sum(filter(None, core_counts)) or None,
            "nodes": len(hosts),
            "node_list": ",".join(hosts),
            "started": True,
            "cpu_time_complete": has_ended and program not in _LAUNCHERS,
            "measure_command": shlex.join(header.command),
            "measure_ranks": header.ranks,
            "measure_largest_process": max(filter(None, (footer.largest_process for footer in footers)), default=None),
            **{
                f"measure_{name}": sum(getattr(footer, name) for footer in footers) if has_ended else None
                for name in _FOOTER_COUNTERS
            },
        }


def _get_progress(rank_file: RankFile) -> tuple[int, bool]:
    return len(rank_file.frame_lines), rank_file.footer is not None


def _get_source(rank_file: RankFile) -> str:
    """Return the directory of a file that is named for its rank, or else the file itself."""
    if basename(rank_file.file_name).startswith(f"rank-{rank_file.header.rank}.jsonl"):
        return dirname(rank_file.file_name) or "."
    return rank_file.file_name


def _get_exit_columns(footers: list[Footer], has_ended: bool) -> dict[str, Any]:
    # A launcher kills the other ranks when one fails, so an exit code is closer to the cause than a signal.
    if exit_code := max((footer.exit_code or 0 for footer in footers), default=0):
        return {"state": "failed", "exit_code": exit_code, "signal": None}
    if signal := next((footer.signal for footer in footers if footer.signal), None):
        return {"state": "failed", "exit_code": None, "signal": signal}
    if has_ended:
        return {"state": "completed", "exit_code": 0, "signal": None}
    return {"state": "unknown", "exit_code": None, "signal": None}


def _group_by_launch(rank_files: list[RankFile]) -> list[list[RankFile]]:
    """Group the ranks of each command, in rank order.

    Ranks belong together if they share a directory, a launch ID and a rank count. Groups in different directories are
    merged if they have the same non-empty launch ID and no rank in common.
    """
    groups: dict[object, dict[int, RankFile]] = {}
    for rank_file in rank_files:
        header = rank_file.header
        group = groups.setdefault((dirname(rank_file.file_name), header.launch, header.ranks), {})
        if header.ranks == 1 or header.rank in group:
            groups[header.id] = {header.rank: rank_file}
        else:
            group[header.rank] = rank_file
    launches: list[dict[int, RankFile]] = []
    latest_launches: dict[object, dict[int, RankFile]] = {}
    for group in filter(None, groups.values()):
        header = next(iter(group.values())).header
        launch = latest_launches.get((header.launch, header.ranks)) if header.launch else None
        if launch and launch.keys().isdisjoint(group):
            launch |= group
        else:
            launches.append(group)
            latest_launches[header.launch, header.ranks] = group
    return [[launch[rank] for rank in sorted(launch)] for launch in launches]


def _build_gpu_tracks(frames: pl.DataFrame, ranks: pl.DataFrame) -> pl.LazyFrame:
    """Return the tracks of the GPU metrics. They start later than their rank, when its first GPU was sampled."""
    first_starts = frames.group_by("file_index").agg(pl.min("start"))
    delay = pl.duration(microseconds=(pl.col("start") * 1e6).round())
    ranks = ranks.join(first_starts, "file_index").with_columns(pl.col("start_time") + delay)
    frames = frames.with_columns(pl.col("time") - pl.min("start").over("file_index"))
    return _build_tracks(frames, ranks, {name: pl.col(name) for name in gpu_frames.METRICS})


def _build_tracks(frames: pl.DataFrame, ranks: pl.DataFrame, metrics: dict[str, pl.Expr]) -> pl.LazyFrame:
    """Return one track for each rank and each of `metrics` that has values."""
    tracks = (
        frames.lazy()
        .group_by("file_index", maintain_order=True)
        .agg(
            has_values=values.count() > 0,
            length=pl.len().cast(pl.Int64),
            durations=_compute_increments("time").round(6),
            values=values.fill_null(0),
        )
        .filter("has_values")
        .join(ranks.lazy(), "file_index", maintain_order="left")
        .with_columns(metric=pl.lit(metric))
        for metric, values in metrics.items()
    )
    return pl.concat(tracks).select(counters.TRACK_SCHEMA.names())


def _add_totals(jobs: pl.DataFrame, frames: pl.DataFrame, ranks: pl.DataFrame) -> pl.DataFrame:
    """Add the columns that come from the frames: start, end, CPU time, I/O counters and peak memory."""
    time, start_time = pl.col("time"), pl.col("start_time")
    last_frames = frames.group_by("file_index").agg(time.max(), pl.max(*_CUMULATIVE_COLUMNS))
    totals = (
        ranks.join(last_frames, "file_index", "left")
        .group_by("fingerprint")
        .agg(
            start_time.min(),
            *(sum_or_null(pl.col(name)).round(6).alias(f"measure_{name}") for name in _CUMULATIVE_COLUMNS),
            end_time=(start_time + pl.duration(microseconds=(time * 1e6).round())).max(),
        )
    )
    peak_memory = pl.max_horizontal("sampled_peak", "measure_largest_process")
    return (
        jobs.join(totals, "fingerprint", "left", maintain_order="left")
        .join(_compute_peak_memory(frames, ranks), "fingerprint", "left", maintain_order="left")
        .with_columns(
            pl.col(f"measure_{name}" for name in IO_COLUMNS).cast(pl.Int64),
            duration=(pl.col("end_time") - start_time).dt.total_microseconds() / 1e6,
            used_cpu_time="measure_cpu_time",
            measure_user_time=(pl.col("measure_cpu_time") - pl.col("measure_system_time")).round(6).clip(0),
            max_used_memory=peak_memory,
            memory_basis=pl.when(peak_memory.is_not_null()).then(pl.lit("job")),
        )
        .drop("sampled_peak", "measure_cpu_time")
    )


def _compute_peak_memory(frames: pl.DataFrame, ranks: pl.DataFrame) -> pl.DataFrame:
    """Return the `sampled_peak` of each command: the maximum over time of the memory of all its ranks."""
    start_time = pl.col("start_time")
    offset = (start_time - start_time.min().over("fingerprint")).dt.total_microseconds()
    offsets = ranks.select("file_index", "fingerprint", offset=offset)
    end = pl.col("offset") + (pl.col("time") * 1e6).round()
    memory_intervals = frames.join(offsets, "file_index", maintain_order="left").select(
        "fingerprint", start=end.shift().over("file_index").fill_null(pl.col("offset")), end=end, amount="memory"
    )
    memory_over_time = intervals.sweep_amounts(memory_intervals.drop_nulls(), ["fingerprint"])
    return memory_over_time.group_by("fingerprint").agg(sampled_peak=pl.max("amount"))
