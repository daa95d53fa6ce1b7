"""Read Nextflow's trace file, with any selection of fields, and with formatted or raw values."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from corehours.errors import InputError
from corehours.readers import TableBatch, values
from corehours.readers.context import ReadContext
from corehours.readers.formats.workflows import records
from corehours.readers.formats.workflows.records import Header, Record, parse_amount, parse_count
from corehours.readers.io.files import File
from corehours.readers.jobs import build_memory_columns
from corehours.readers.rows import Rows

_DISTINCTIVE_FIELDS = frozenset({"native_id", "realtime", "peak_rss", "peak_vmem"})
_FIELDS = _DISTINCTIVE_FIELDS | {
    "task_id", "hash", "process", "module", "container", "tag", "name", "status", "exit", "submit", "start", "complete",
    "duration", "%cpu", "%mem", "rss", "vmem", "rchar", "wchar", "syscr", "syscw", "read_bytes", "write_bytes",
    "attempt", "workdir", "script", "scratch", "queue", "cpus", "memory", "disk", "time", "env", "error_action",
    "vol_ctxt", "inv_ctxt", "hostname", "cpu_model", "accelerator", "accelerator_type",
}  # fmt: skip
_MULTILINE_FIELDS = ("script", "env")  # These may contain secrets, so they are not read.
_STATES = {
    "NEW": "pending",
    "SUBMITTED": "pending",
    "RUNNING": "running",
    "COMPLETED": "completed",
    "CACHED": "completed",
    "FAILED": "failed",
    "ABORTED": "cancelled",
}
_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PATTERN = "^" + "".join(rf"(?:(?<{unit}>[0-9]+(?:\.[0-9]+)?) ?{unit} *)?" for unit in _SECONDS_PER_UNIT) + "$"
_NO_EXIT_CODE = 2**31 - 1


def is_trace(head: str) -> bool:
    return _find_header(head) is not None


def has_signature(file: File) -> bool:
    return records.is_first_line(_find_header(file.head), file.head)


def _find_header(text: str) -> Header | None:
    return records.find_header(text, _is_header)


def _is_header(names: Sequence[str]) -> bool:
    known_names = _FIELDS.intersection(names)
    is_distinctive = bool(known_names & _DISTINCTIVE_FIELDS) or {"task_id", "hash"} <= known_names
    return is_distinctive and len(known_names) > max(len({*names} - {""}) * 2 / 3, 1)


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    for rows in records.iter_rows(files, context, _parse_text):
        yield "workflow_tasks", _parse_tasks(rows)


def _parse_text(content: str, file: File) -> Iterator[Record]:
    header = _find_header(file.head)
    if header is None:
        raise InputError(
            f"{file.name}, line 1: expected a header with Nextflow's fields, such as native_id or realtime"
        )
    lines = list(enumerate(content.split("\n")))[header.line_index + 1 :]
    if any(name in header.names for name in _MULTILINE_FIELDS):
        rows = _split_multiline_records(lines, header)
    else:
        rows = ((index, records.split_line(line, header)) for index, line in lines)
    return filter(None, (records.build_record(index, cells, header) for index, cells in rows))


def _split_multiline_records(lines: list[tuple[int, str]], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's line index and cells. Those from the first to the last of _MULTILINE_FIELDS are empty.

    Nextflow does not escape these fields, so the other cells are counted from the start and the end of a record.
    """
    indices = [index for index, name in enumerate(header.names) if name in _MULTILINE_FIELDS]
    field_count = len(header.names)
    leading_count, trailing_count = indices[0], field_count - indices[-1] - 1
    rows: list[tuple[int, list[str]]] = []
    for line_index, line in lines:
        cells = line.split(header.separator)
        if (not rows or len(rows[-1][1]) >= field_count) and len(cells) > max(leading_count, 1):
            rows.append((line_index, cells))
        elif rows:
            rows[-1][1].extend(cells[1:])
    for line_index, cells in rows:
        if len(cells) >= field_count:
            cells[leading_count : len(cells) - trailing_count] = [""] * (field_count - leading_count - trailing_count)
        yield line_index, cells


def _parse_tasks(rows: Rows) -> pl.DataFrame:
    rows.fields = rows.fields.drop(_MULTILINE_FIELDS, strict=False)
    if name_field := rows.find_field("name", "process"):
        rows.require(name_field, f"the {name_field}")
    parsed = {
        "state": rows.value(_parse_state, "status", vital=True),
        "run_seconds": rows.value(_parse_duration, "realtime", vital=True),
        "total_seconds": rows.value(_parse_duration, "duration"),
        "time_limit": rows.value(_parse_duration, "time"),
        "cpu_percent": rows.value(lambda text: parse_amount(text.str.strip_chars_end("% ")), "%cpu"),
        "cores": rows.value(parse_count, "cpus", vital=True),
        "code": rows.value(parse_count, "exit"),
        **{f"{name}_bytes": rows.value(_parse_size, name) for name in ("peak_rss", "peak_vmem", "memory")},
        **_parse_times(rows),
    }
    submit, start, state, run_seconds = map(pl.col, ("submit_time", "start_time", "state", "run_seconds"))
    total_duration = pl.duration(milliseconds=pl.col("total_seconds") * 1000)
    exit_code = pl.when(pl.col("code") != _NO_EXIT_CODE).then("code")
    name = pl.coalesce(rows.text("name"), rows.text("process") + " (" + rows.text("tag") + ")", rows.text("process"))
    is_cached = rows.text("status").str.to_uppercase().eq_missing("CACHED")
    # Without a hash, only its measurements distinguish a task from that of another run.
    measurements = (pl.when(rows.text("hash").is_null()).then(name) for name in parsed)
    row_number = pl.int_range(pl.len()).over(*parsed, name, records.get_file_names(rows).alias("file"))
    return records.build_tasks(
        rows,
        "nextflow",
        parsed,
        [
            *(rows.text(field) for field in ("hash", "native_id", "task_id")),
            *(name, is_cached, *measurements),
            pl.when(rows.text("hash", "native_id", "task_id").is_null()).then(row_number),
        ],
        job_id=pl.coalesce(rows.text("native_id", "hash", "task_id"), name),
        batch_job=rows.text("native_id"),
        name=name,
        workflow_step=pl.coalesce(rows.text("process"), name.str.replace(r"(?s) \(.*", "")),
        is_cached=is_cached,
        state=state.fill_null(exit_code.replace_strict({0: "completed", None: "unknown"}, default="failed")),
        started=pl.when(state == "pending")
        .then(False)
        .when(run_seconds.is_not_null() | start.is_not_null())
        .then(True),
        exit_code=exit_code,
        submit_time=submit,
        start_time=start,
        end_time=pl.coalesce("end_time", submit + total_duration),
        duration=run_seconds,
        used_cpu_time=(pl.col("cpu_percent") / 100 * run_seconds).round(6),
        **build_memory_columns(pl.col("peak_rss_bytes"), pl.col("peak_vmem_bytes")),
        cores=values.mask_non_positive(pl.col("cores")),
        queue=rows.text("queue"),
        requested_walltime=values.mask_non_positive(pl.col("time_limit")),
        requested_memory=values.mask_non_positive(pl.col("memory_bytes")),
    )


def _parse_times(rows: Rows) -> dict[str, pl.Series]:
    """Parse the timestamps. A raw one is Unix time in milliseconds."""
    seconds = pl.col("^(submit|start|complete)$").str.replace(r"^([0-9]{10})[0-9]{3}$", "${1}")
    time_rows = Rows(rows.fields.with_columns(seconds), rows.context, is_valid=rows.is_valid)
    submit_time = time_rows.parse_timestamps("submit")[0]
    start_time, end_time = time_rows.parse_interval("start", "complete", None, submit_time=submit_time)
    rows.is_valid = time_rows.is_valid
    return {"submit_time": submit_time, "start_time": start_time, "end_time": end_time}


def _parse_state(text: pl.Series) -> pl.Series:
    return text.str.to_uppercase().replace_strict(_STATES, default=None, return_dtype=pl.String)


def _parse_duration(text: pl.Series) -> pl.Series:
    """Parse `1d 4h 56m 8s`, `5.2s`, `515ms`, or a raw number of milliseconds, as seconds."""
    terms = text.str.replace(",", ".", literal=True).str.extract_groups(_DURATION_PATTERN).struct.unnest()
    seconds = [pl.col(unit).cast(pl.Float64) * factor for unit, factor in _SECONDS_PER_UNIT.items()]
    formatted = terms.select(pl.when(pl.coalesce(seconds).is_not_null()).then(pl.sum_horizontal(seconds)))
    durations = formatted.to_series().fill_null(values.integer(text) / 1000).round(3)
    return durations.set(~durations.is_between(0, 2**33), None)


def _parse_size(text: pl.Series) -> pl.Series:
    return values.parse_size(text.str.replace(r",([0-9]{1,2} ?[A-Za-z])", ".${1}"))
