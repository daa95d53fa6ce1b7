"""Read the output of PBS's commands: `qstat -f`, as text or as JSON, and tracejob."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import polars as pl

from corehours.readers import Format, TableBatch, keyed
from corehours.readers.context import ReadContext
from corehours.readers.formats.pbs import qstat, records, tracejob
from corehours.readers.formats.pbs.attributes import DELETED_SUBSTATE, FINAL_STATE_FIELD
from corehours.readers.io.files import File
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with, starts_with_indented_report

_STATE_BY_CODE = {
    **dict.fromkeys(["Q", "H", "W", "T"], "pending"),
    **dict.fromkeys(["R", "E", "S", "U", "B"], "running"),
    "M": "unknown",  # moved to another server
}
_FINISHED_CODES = ["F", "C", "X"]


def _read_text(
    parse_content: Callable[[str, File], Iterable[keyed.Record]], files: Iterable[File], context: ReadContext
) -> Iterator[TableBatch]:
    return _iter_batches(keyed.from_texts(files, context, parse_content), context)


def _read_json(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    return _iter_batches(keyed.from_files(files, context, qstat.parse_json, "job"), context)


def _iter_batches(frames: Iterable[pl.DataFrame], context: ReadContext) -> Iterator[TableBatch]:
    for fields in frames:
        if not fields.is_empty():
            is_array_parent = pl.col("id").str.contains(records.ARRAY_PARENT_PATTERN)
            yield "jobs", _parse_jobs(Rows(fields.filter(~is_array_parent), context))


def _parse_jobs(rows: Rows) -> pl.DataFrame:
    state_code = rows.text("job_state")
    recorded_state = (
        pl.when(state_code.is_in(_FINISHED_CODES))
        .then(rows.text(FINAL_STATE_FIELD))
        .otherwise(state_code.replace_strict(_STATE_BY_CODE, default="unknown"))
    )
    host_prefix = "^[^:/]+:"
    jobs = records.parse_jobs(
        rows,
        recorded_state,
        is_deleted=rows.text("substate").eq_missing(DELETED_SUBSTATE),
        pending_reason=pl.when(recorded_state == "pending").then(_derive_pending_reason(rows)),
        stdout_path=rows.text("output_path").str.replace(host_prefix, ""),
        stderr_path=rows.text("error_path").str.replace(host_prefix, ""),
    )
    return records.mark_deleted_jobs(jobs, pl.col("is_deleted")).drop("is_deleted")


def _derive_pending_reason(rows: Rows) -> pl.Expr:
    """Return the scheduler's comment, which for a held or waiting job may be missing or outdated."""
    state_code, comment = rows.text("job_state"), rows.text("comment")
    # A dependency sets a system hold. The type `beforeok` is that of the job which others wait for.
    has_dependency = rows.text("hold_types").str.contains("s") & rows.text("depend").str.contains("after|^on:")
    return (
        pl.when(state_code == "H", has_dependency)
        .then("held: depend=" + rows.text("depend"))
        .when(state_code == "H")
        .then(pl.concat_str(pl.lit("held"), comment, separator=": ", ignore_nulls=True))
        .when(state_code == "W", rows.text("execution_time").is_not_null())
        .then("Execution_Time=" + rows.text("execution_time"))
        .otherwise(comment)
    )


FORMATS = [
    Format(
        "pbs-qstat",
        "pbs",
        qstat.is_qstat_text,
        partial(_read_text, qstat.parse_text),
        signature=starts_with_indented_report("Job Id:"),
    ),
    Format(
        "pbs-json",
        "pbs",
        qstat.is_qstat_json,
        _read_json,
        signature=starts_with(r'\{[^{]*"pbs_version"[^{]*"Jobs"\s*:'),
    ),
    Format(
        "tracejob",
        "pbs",
        tracejob.is_tracejob,
        partial(_read_text, tracejob.parse_text),
        signature=starts_with("Job: [0-9]"),
    ),
]
