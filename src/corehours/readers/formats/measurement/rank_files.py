"""Parse the measurement of one rank: a header line, one line per frame, and a footer line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec
import polars as pl

from corehours.errors import InputError
from corehours.measurement.gpu_recorder import FRAME_TAG
from corehours.measurement.record import COLUMNS, GAUGE_COLUMNS, VERSION
from corehours.readers import json_documents
from corehours.readers.diagnostics import ParseDiagnostics
from corehours.readers.formats.measurement import gpu_frames
from corehours.readers.io.files import File, open_text

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
SmallCount = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

_MIN_LAST_FRAME_SECONDS = 0.05
_SECONDS = r"[0-9]{1,10}(?:\.[0-9]+)?(?:e-[0-9]+)?"
_FRAME_PATTERN = rf"^\[{_SECONDS},{_SECONDS},{_SECONDS}(?:,(?:[0-9]{{1,18}}|null)){{{len(COLUMNS) - 3}}}\]$"
_GPU_ERROR_PREFIX = '{"gpu_error"'
_IS_GPU_LINE = pl.col("text").str.starts_with(f'["{FRAME_TAG}"') | pl.col("text").str.starts_with(_GPU_ERROR_PREFIX)


class _VersionField(msgspec.Struct):
    version: int


class Header(msgspec.Struct):
    version: int
    id: str
    command: Annotated[list[str], msgspec.Meta(min_length=1)]
    started: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    host: str
    user: str
    group: str
    rank: SmallCount
    ranks: SmallCount
    launch: str | None
    cores: SmallCount | None
    batch_job: str | None
    cluster: str | None
    account: str | None
    queue: str | None
    array_index: SmallCount | None = None


class Footer(msgspec.Struct):
    exit_code: SmallCount | None
    signal: SmallCount | None
    largest_process: Count | None
    minor_page_faults: Count
    major_page_faults: Count
    voluntary_context_switches: Count
    involuntary_context_switches: Count
    file_system_inputs: Count
    file_system_outputs: Count


@dataclass
class RankFile:
    file_name: str
    line_offset: int  # the number of lines before it, if several measurements were concatenated
    header: Header
    footer: Footer | None  # None if the command is still running, or was killed together with `corehours measure`
    frame_lines: str  # with the header's line left empty, so that the line numbers are preserved


def parse_rank_files(file: File, header_pattern: str) -> Iterator[RankFile]:
    """Yield each measurement in `file`. A new one starts at each line that matches `header_pattern`."""
    line_offset = 0
    for content in re.split(f"(?m)^(?={header_pattern})", open_text(file.stream).read()):
        if content.strip():
            yield _parse_rank_file(file.name, content.rstrip(), line_offset)
        line_offset += content.count("\n")


def _parse_rank_file(file_name: str, content: str, line_offset: int) -> RankFile:
    header_line = content.lstrip().partition("\n")[0]
    try:
        version = json_documents.decode_bytes(header_line.encode(), _VersionField).version
        if version > VERSION:
            raise InputError(f"{file_name}: version {version} of the format is newer than this corehours; upgrade it")
        header = json_documents.decode_bytes(header_line.encode(), Header)
    except ValueError as error:
        raise InputError(f"{file_name}, line {line_offset + 1}: {error}") from error
    body = content.replace(header_line, "", 1)
    frame_lines, _, last_line = body.rpartition("\n")
    try:
        footer = json_documents.decode_bytes(last_line.encode(), Footer)
    except ValueError:
        return RankFile(file_name, line_offset, header, None, body)
    return RankFile(file_name, line_offset, header, footer, frame_lines)


def parse_frames(rank_files: list[RankFile], diagnostics: ParseDiagnostics) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the valid frames of the processes and those of the GPUs, and report the others.

    Each has its `file_index` in `rank_files`. Counters are cumulative, so an invalid frame loses only time resolution.
    """
    text, time = pl.col("text"), pl.col("time")
    values = text.str.strip_chars("[]").str.split_exact(",", len(COLUMNS) - 1).struct.rename_fields(COLUMNS)
    lines = (
        pl.LazyFrame({"text": [rank_file.frame_lines for rank_file in rank_files]})
        .with_row_index("file_index")
        .with_columns(text.str.split("\n"))
        .with_columns(line=pl.int_ranges(1, text.list.len() + 1))
        .explode("text", "line")
        .with_columns(text.str.replace_all(" ", "", literal=True).str.strip_chars(), original_text=text)
        .filter(text != "")
    )
    gpu_lines = pl.DataFrame(schema=lines.collect_schema())
    if any(rank_file.header.version > 1 for rank_file in rank_files):
        gpu_lines = lines.filter(_IS_GPU_LINE).collect()
        lines = lines.filter(~_IS_GPU_LINE)
    frames = (
        lines.select("file_index", "line", pl.when(text.str.contains(_FRAME_PATTERN)).then(values).struct.unnest())
        .cast(dict.fromkeys(COLUMNS, pl.Float64), strict=False)
        .collect()
    )
    previous_time = time.cum_max().forward_fill().shift().fill_null(0)
    is_valid = frames.select((time > previous_time).over("file_index").fill_null(False)).to_series()
    for file_index, line, seconds in frames.filter(~is_valid).select("file_index", "line", time).rows():
        cause = "truncated or invalid frame" if seconds is None else "the frame's time is not after the previous one"
        rank_file = rank_files[file_index]
        diagnostics.add_file_error(rank_file.file_name, rank_file.line_offset + line, cause, "line")
    # Bytes that a later frame no longer counts were cancelled before they reached storage.
    completed_writes = pl.col("bytes_disk_write").cum_min(reverse=True).over("file_index")
    frames = _merge_short_last_frames(frames.filter(is_valid).with_columns(completed_writes))
    return frames, _parse_gpu_lines(gpu_lines, rank_files, diagnostics)


def _parse_gpu_lines(lines: pl.DataFrame, rank_files: list[RankFile], diagnostics: ParseDiagnostics) -> pl.DataFrame:
    if lines.is_empty():
        return lines
    is_error = pl.col("text").str.starts_with(_GPU_ERROR_PREFIX)
    for file_index, text in lines.filter(is_error).select("file_index", "original_text").rows():
        cause = text.partition(":")[2].strip(' "}')[:200]
        diagnostics.add_warning(f"{rank_files[file_index].file_name}: the sampling of GPUs stopped early: {cause!r}")
    frames = gpu_frames.parse_lines(lines.filter(~is_error))
    for file_index, line in frames.filter(~pl.col("is_valid")).select("file_index", "line").rows():
        rank_file = rank_files[file_index]
        cause = "truncated, invalid or repeated GPU frame"
        diagnostics.add_file_error(rank_file.file_name, rank_file.line_offset + line, cause, "line")
    return frames.filter("is_valid")


def _merge_short_last_frames(frames: pl.DataFrame) -> pl.DataFrame:
    """Merge a very short last frame with the previous one.

    It includes the rounding remainder of all earlier frames, which would give it an implausibly high rate.
    """
    file_index = pl.col("file_index")
    is_last = file_index.is_last_distinct() & (file_index == file_index.shift())
    is_short_last = (is_last & (pl.col("time").diff() < _MIN_LAST_FRAME_SECONDS)).fill_null(False)
    gauges = (pl.max_horizontal(name, pl.when(is_short_last).then(pl.col(name).shift())) for name in GAUGE_COLUMNS)
    return frames.with_columns(gauges).filter(~is_short_last.shift(-1, fill_value=False))
