"""Read the Standard Workload Format: 18 numbers per line, where -1 means unknown."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
lazy from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from corehours.model.tables import Machine
from corehours.readers import Format, TableBatch, cells, values
from corehours.readers.blocks import Block, iter_blocks, map_in_parallel
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
from corehours.readers.jobs import build_memory_columns, jobs
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with
from corehours.readers.values import from_epoch, mask_non_positive

_NUMERIC_FIELDS = (
    "submit",  # seconds after the header's UnixStartTime
    "wait",
    "run",
    "processors",
    "cpu_time",  # per processor
    "memory",  # KiB per processor
    "requested_processors",
    "requested_time",
    "requested_memory",  # KiB per processor
    "status",
)
_FIELD_NAMES = (
    "job",
    *_NUMERIC_FIELDS,
    "user",
    "group",
    "program",
    "queue",
    "partition",
    "preceding_job",
    "think_time",
)
_CATEGORY_FIELDS = ("user", "group", "queue")
# Statuses 2 to 4 mark the segments of a preempted job: one that continues, and a last one that completed or failed.
_STATE_BY_STATUS = ["failed", "completed", "preempted", "completed", "failed", "cancelled", "unknown"]
_UNKNOWN_STATUS = _STATE_BY_STATUS.index("unknown")
_JOB_HASH = pl.col("job_id").hash().alias("job_hash")
_RECORD_PATTERN = r"(?m)^[ \t]*(?:-?[0-9][0-9.]*[ \t]+){17}-?[0-9][0-9.]*[ \t]*$"
_HEADER_PATTERN = r"\s*(?:;.*\s+)*?;\s*(?:Version: 2|(?:UnixStartTime|MaxJobs|MaxRecords|MaxProcs|MaxNodes):)"
_EXPORT_HEADER = r"; Version: 2\.2\n; MaxJobs: ([0-9]+)\n; MaxRecords: \1\n(?:; UnixStartTime: [0-9]+\n1 0 |\Z)"


@dataclass(frozen=True)
class _Layout:
    start_epoch: float | None
    record_prefix = b""
    has_byte_offsets = False


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    blocks = iter_blocks(files, context, lambda file: (_read_header(file, context), 0))
    segment_frames = []
    summary_frames = []
    for frame in map_in_parallel(lambda block: _parse_block(block, context), blocks):
        summaries = frame.remove("is_segment").drop("is_segment")
        summary_frames.append(summaries.select("position", _JOB_HASH))
        yield "jobs", summaries
        if frame["is_segment"].any():
            segment_frames.append(frame.filter("is_segment").drop("is_segment"))
    if segment_frames:
        segments = pl.concat(segment_frames, how="diagonal")
        yield "jobs", _merge_segments(_drop_summarized(segments, pl.concat(summary_frames), context), context)


def _read_header(file: File, context: ReadContext) -> _Layout:
    """Record the machine that the header of `file` describes, and return its layout."""

    def find_value(label: str, pattern: str) -> str | None:
        match = re.search(rf"(?mi)^[ \t]*;[ \t]*{label}:[ \t]*({pattern})(?!\S)", file.head)
        return match[1] if match else None

    cores = find_value("MaxProcs", "[1-9][0-9]{0,9}")
    timezone = find_value("TimeZoneString", r"\S+")
    try:
        timezone = timezone and ZoneInfo(timezone).key
    except ZoneInfoNotFoundError, ValueError, OSError:
        context.diagnostics.add_warning(f"{file.name}: the TimeZoneString {timezone!r} is unknown, and is ignored")
        timezone = None
    context.source_map.machines[file.name] = Machine(int(cores) if cores else None, timezone)
    start_epoch = find_value("UnixStartTime", r"[0-9]{1,11}(?:\.[0-9]*)?")
    return _Layout(float(start_epoch) if start_epoch else None)


def _parse_block(block: Block[_Layout], context: ReadContext) -> pl.DataFrame:
    field_names = list(_FIELD_NAMES) if context.options.all_columns else ["job", *_CATEGORY_FIELDS, *_NUMERIC_FIELDS]
    fields, has_exact_cells = cells.read_exact_cells(
        [_normalize_spaces(block.pieces)], " ", _FIELD_NAMES, field_names, block.position, max_empty_cells=1
    )
    is_record = ~fields["job"].str.starts_with(";").fill_null(True)
    context.diagnostics.add_errors(fields.filter(is_record & ~has_exact_cells), f"expected {len(_FIELD_NAMES)} fields")
    rows = Rows(fields.filter(is_record & has_exact_cells), context)
    return _parse_jobs(rows, block.layout.start_epoch)


def _normalize_spaces(pieces: list[bytes]) -> bytes:
    """Join `pieces` without leading or repeated spaces. Filtering bytes is ten times as fast as replacing text."""
    byte = pl.first()
    data = pl.Series([b"".join(pieces).replace(b"\t", b" ")]).cast(pl.List(pl.UInt8)).explode()
    follows_whitespace = ((byte == ord(" ")) | (byte == ord("\n"))).shift(fill_value=True)
    normalized = data.to_frame().filter((byte != ord(" ")) | ~follows_whitespace).to_series()
    return bytes(normalized.implode().cast(pl.Binary).item())


def _parse_jobs(rows: Rows, start_epoch: float | None) -> pl.DataFrame:
    numbers = {name: rows.value(values.parse_number, name, vital=True) for name in _NUMERIC_FIELDS}
    parsed = {name: column.set(column < 0, None) for name, column in numbers.items()}
    processors, requested_processors = pl.col("processors"), pl.col("requested_processors")
    status, wait, run_time = pl.col("status"), pl.col("wait"), pl.col("run")
    state_index = status.clip(0, _UNKNOWN_STATUS).fill_null(_UNKNOWN_STATUS).cast(pl.Int8)
    submit_epoch = pl.col("submit") + pl.lit(start_epoch, pl.Float64)
    return jobs(
        rows,
        "swf",
        parsed,
        job_id="job",
        **{name: pl.when(pl.col(name) != "-1").then(name) for name in _CATEGORY_FIELDS},
        state=pl.lit(pl.Series(_STATE_BY_STATUS)).gather(state_index),
        is_segment=status.is_between(2, 4).fill_null(False),
        started=run_time.is_not_null() | wait.is_not_null(),
        # Epoch 0 is valid: converters that know no date write `UnixStartTime: 0`, and submit the first job at 0.
        submit_time=from_epoch(submit_epoch, earliest=0),
        start_time=from_epoch(submit_epoch + wait, earliest=0),
        end_time=from_epoch(submit_epoch + wait + run_time, earliest=0),
        **({"recorded_wait": wait, "recorded_submit": pl.col("submit")} if start_epoch is None else {}),
        duration=run_time,
        used_cpu_time=pl.col("cpu_time") * processors,
        **build_memory_columns((pl.col("memory") * processors * 1024).round(), pl.lit(0)),
        cores=pl.coalesce(processors, requested_processors),
        requested_cores=requested_processors,
        requested_walltime=mask_non_positive(pl.col("requested_time")),
        requested_memory=mask_non_positive((pl.col("requested_memory") * requested_processors * 1024).round()),
    )


def _drop_summarized(segments: pl.DataFrame, summaries: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Drop the `segments` of each job that has a summary line in the same file. The header is no reliable guide."""
    segments = segments.with_columns(_JOB_HASH)
    summaries = summaries.join(segments, "job_hash", "semi")
    segments, summaries = (
        frame.with_columns(file=context.source_map.get_file_names(frame["position"])) for frame in (segments, summaries)
    )
    return segments.join(summaries, ["file", "job_hash"], "anti", maintain_order="left").drop("file", "job_hash")


def _merge_segments(segments: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Merge each job's `segments` into the row that its summary line would give."""
    usage = pl.col("duration", "used_cpu_time")
    aggregates = (
        pl.when(usage.is_not_null().all()).then(usage.sum()),
        pl.col("state", "cpu_time_complete").last(),
        pl.col("max_used_memory").max(),
    )
    job_key = [context.source_map.get_file_names(segments["position"]), "job_id"]
    merged = segments.with_columns(aggregate.over(job_key) for aggregate in aggregates)
    merged = merged.filter(pl.struct(job_key).is_first_distinct())
    return merged.with_columns(end_time=pl.col("start_time") + pl.duration(seconds=pl.col("duration").floor()))


def _is_swf(head: str) -> bool:
    return bool(re.search(_RECORD_PATTERN, head) or re.match(r";\s*Version: 2", head))


def _has_signature(file: File) -> bool:
    """Any table of 18 numbers resembles SWF, so require its file extension or a field of its header."""
    return bool(re.search(r"(?i)\.swf(?:\.\w+)?$", file.name) or re.match(_HEADER_PATTERN, file.head))


FORMATS = [
    Format(
        "swf",
        "swf",
        _is_swf,
        read_files,
        signature=_has_signature,
        export_signature=starts_with(_EXPORT_HEADER),
        column_hints={"submit_time": "an SWF file needs a header line such as `; UnixStartTime: 0`"},
    )
]
