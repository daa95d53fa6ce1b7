"""Read the output of `sacct --json`, by converting each job and step to the fields of sacct's text."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
lazy import msgspec

from corehours.errors import InputError
from corehours.readers import Format, TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.formats.slurm import records
from corehours.readers.io.files import File
from corehours.readers.io.frame_spool import spool_frame
from corehours.readers.io.spool import open_spool
from corehours.readers.signatures import starts_with
lazy from corehours.readers.formats.slurm import json_fields
lazy from corehours.readers.json_scanner import InvalidJsonError, RawScanner, iter_text_pieces

_DOCUMENT_START_PATTERN = r'(?m)^[ \t]*\{\s*"(?:meta|jobs|errors|warnings)"\s*:'
_SIGNATURE_PATTERN = (
    r'\{\s*"(?:meta|jobs|errors|warnings)"\s*:(?s:.*?)'
    r'"(?:allocation_nodes|association|tres"\s*:\s*\{\s*"allocated)"\s*:'
)
_TYPE_BY_KEY: dict[str, Any] = {"errors": list[dict[str, Any]] | None}
_ROWS_PER_CHUNK = 40_000  # of jobs and steps
_MAX_RAW_ROWS_PER_CHUNK = 10_000


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    return records.build_job_batches((chunk for file in files for chunk in _iter_records(file, context)), context)


def _iter_records(file: File, context: ReadContext) -> Iterator[records.Records]:
    context.source_map.add_file(file.name, "job")
    # A shell prompt may precede the document.
    document_start = re.search(_DOCUMENT_START_PATTERN, file.head)
    start = document_start.start() if document_start else 0
    scanner = RawScanner(map(str.encode, iter_text_pieces(file, start)), file.head.count("\n", 0, start) + 1)
    versions: list[str] = []
    with open_spool() as spool:
        # Slurm's version may follow the jobs, whose GPU usage depends on it.
        try:
            chunks = [
                (spool_frame(spool, fields), spool_frame(spool, raw_columns))
                for fields, raw_columns in _convert_jobs(_iter_raw_jobs(scanner, versions), context)
            ]
        except ValueError as error:
            raise InputError(f"{file.name}: {error}") from error
        for fields, raw_columns in chunks:
            parsed = records.parse_records(fields.collect(), context)
            # The raw columns are the JSON keys, not the sacct fields that they were converted to.
            jobs = parsed.jobs.select(pl.exclude("^slurm_.*$"), version=pl.lit(min(versions, default=None), pl.String))
            if context.options.all_columns:
                jobs = jobs.join(raw_columns.collect(), "position", "left", maintain_order="left")
            yield parsed._replace(jobs=jobs)


def _iter_raw_jobs(scanner: RawScanner, versions: list[str]) -> Iterator[bytes]:
    """Yield the undecoded jobs of concatenated responses, and append the Slurm version of each to `versions`.

    Raises ValueError for other text.
    """
    while True:
        job_count: int | None = None
        errors: Any = None
        for key in scanner.iter_keys():
            if key == "jobs" and scanner.peek_token() == "[":
                job_count = 0
                for job_count, raw_job in enumerate(scanner.iter_items(), 1):
                    if job_count == 1 and b'"job_state"' in raw_job:
                        raise ValueError(
                            "this JSON is from squeue or scontrol; use `sacct --json`, or `scontrol show job`"
                        )
                    yield raw_job
                continue
            try:
                value = msgspec.json.decode(scanner.read_value(), type=_TYPE_BY_KEY.get(key, Any))
            except msgspec.DecodeError as error:
                raise InvalidJsonError(f"`{key}`: {error}") from error
            match key, value:
                case "meta", {"slurm": {"release": str(version)}} | {"Slurm": {"release": str(version)}}:
                    versions.append(version)
                case "errors", _:
                    errors = value
        if errors and not job_count:
            causes = "; ".join(str(error.get("description") or error.get("error")) for error in errors)
            raise ValueError(f"sacct reported an error instead of jobs: {causes}")
        if job_count is None:
            raise ValueError("JSON without a list of `jobs`")
        if not scanner.skip_to("{}"):
            return


def _convert_jobs(raw_jobs: Iterable[bytes], context: ReadContext) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield chunks of sacct's fields and of raw columns. There is at least one, which gives the result its columns."""
    field_rows: list[dict[str, Any]] = []
    raw_column_rows: list[dict[str, Any]] = []

    def pop_chunk() -> tuple[pl.DataFrame, pl.DataFrame]:
        raw_names = {name: pl.String for row in raw_column_rows for name in row}
        fields = pl.DataFrame(field_rows, {"position": pl.Int64, **dict.fromkeys(json_fields.FIELD_NAMES, pl.String)})
        raw_columns = pl.DataFrame(raw_column_rows, {**raw_names, "position": pl.Int64})
        field_rows.clear()
        raw_column_rows.clear()
        return fields.with_columns(pl.when(pl.col(pl.String) != "").then(pl.col(pl.String))), raw_columns

    for raw_job in raw_jobs:
        if len(field_rows) >= _ROWS_PER_CHUNK or len(raw_column_rows) >= _MAX_RAW_ROWS_PER_CHUNK:
            yield pop_chunk()
        position = {"position": context.source_map.position}
        try:
            for row in json_fields.convert_job(raw_job):
                row |= position
                field_rows.append(row)
            if context.options.all_columns:
                raw_column_rows.append(json_fields.flatten_job(raw_job) | position)
        except ValueError as error:
            context.diagnostics.add_errors(pl.DataFrame([position]), str(error))
        context.source_map.position += 1
    yield pop_chunk()


FORMATS = [
    Format(
        "sacct-json",
        "slurm",
        lambda head: bool(re.search(_DOCUMENT_START_PATTERN, head)),
        read_files,
        signature=starts_with(_SIGNATURE_PATTERN),
    )
]
