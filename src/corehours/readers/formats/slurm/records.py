"""Turn rows of sacct's fields into jobs: separate jobs from steps, parse both, and combine them in batches."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import polars as pl

from corehours.errors import InputError
from corehours.model.jobs.gpu_peaks import HAS_SEVERAL_GPUS_PER_NODE
from corehours.readers import TableBatch
from corehours.readers.blocks import FrameBuffer
from corehours.readers.context import ReadContext
from corehours.readers.formats.slurm import arrays, job_columns, jobstats, resizes, step_totals, steps
from corehours.readers.formats.slurm.fields import (
    ID_FIELDS,
    ID_PATTERN,
    JOB_ONLY_FIELDS,
    NULL_VALUES,
    STEP_ONLY_FIELDS,
    TIME_LIMIT_FIELDS,
)
from corehours.readers.rows import Rows

_JOB_ID = pl.col("job_id")
_HAS_TRUNCATED_ID = _JOB_ID.str.ends_with("+").fill_null(True)


class Records(NamedTuple):
    """The parsed jobs and steps of one block of input."""

    jobs: pl.DataFrame
    steps: pl.DataFrame


def parse_records(fields: pl.DataFrame, context: ReadContext, *, detect_unmarked_steps: bool = False) -> Records:
    """Parse `fields`, which has a `position` and sacct's fields as text, with null for an empty value.

    An optional `is_valid` column is false for a job that has nothing but an id, and only collects its steps.
    With `detect_unmarked_steps`, a row may be a step even though its id has no step suffix.
    """
    rows = Rows(fields, context, NULL_VALUES, fields.get_column("is_valid", default=None))
    rows.parse_field(_validate_ids, *ID_FIELDS, vital=True)
    if id_field := rows.find_field(*ID_FIELDS):
        rows.require(id_field, "the job id")
    rows.fields = _split_ids(rows, id_field)
    is_step = pl.col("step").is_not_null()
    if detect_unmarked_steps:
        is_step |= _is_unmarked_step(rows).fill_null(False) & rows.is_valid
    rows.fields = rows.fields.with_columns(is_step=is_step, cut_id=_HAS_TRUNCATED_ID)
    step_mask = rows.fields["is_step"]
    return Records(
        jobs=job_columns.parse_jobs(rows.filter_rows(~step_mask)),
        steps=steps.parse_steps(rows.filter_rows(step_mask & rows.is_valid, steps.INPUT_COLUMNS)),
    )


def _validate_ids(ids: pl.Series) -> pl.Series:
    return ids.set(~ids.str.contains(f"^{ID_PATTERN}$"), None)


def _split_ids(rows: Rows, id_field: str | None) -> pl.DataFrame:
    """Return the fields with `job_id` and `step`, which are the parts of `id_field` before and after its dot."""
    full_id = rows.text(id_field)
    # The dots in a truncated task list, such as `5_[1,3,...]`, do not mark a step.
    dot_index = pl.when(~full_id.str.ends_with("]")).then(full_id.str.find(".", literal=True))
    return rows.fields.with_columns(step=dot_index).with_columns(
        job_id=full_id.str.slice(0, pl.col("step")), step=full_id.str.slice(pl.col("step") + 1)
    )


def _is_unmarked_step(rows: Rows) -> pl.Expr:
    """Detect from its other fields a step whose id a table has truncated, or a spreadsheet turned from 12.0 to 12."""
    has_ambiguous_id = _HAS_TRUNCATED_ID | (_JOB_ID == _JOB_ID.shift())
    is_placeholder_job = rows.text("jobname").eq_missing(job_columns.PLACEHOLDER_JOB_NAME)
    if rows.find_field(*JOB_ONLY_FIELDS):
        return has_ambiguous_id.fill_null(True) & rows.text(*JOB_ONLY_FIELDS).is_null() & ~is_placeholder_job

    has_time_limit_field = rows.find_field(*TIME_LIMIT_FIELDS) is not None
    is_step = has_ambiguous_id & pl.any_horizontal(
        *(rows.text(name).is_not_null() for name in STEP_ONLY_FIELDS),
        rows.text("jobname").is_in(["batch", "extern"]),
        rows.text("jobidraw").str.contains(".", literal=True),
        has_time_limit_field & rows.text(*TIME_LIMIT_FIELDS).is_null() & ~is_placeholder_job,
    )
    uncertain_positions = rows.fields.filter(_HAS_TRUNCATED_ID & ~is_step.fill_null(False) & rows.is_valid)["position"]
    for file_name in rows.context.source_map.get_file_names(uncertain_positions).unique():
        rows.context.diagnostics.add_warning(
            f"{file_name}: job ids are truncated, so steps may be counted as jobs; use `sacct -P`, or add User"
        )
    # `1234567_100+` below `1234567_100` is a step, whatever its name.
    last_complete_id = pl.when(~_HAS_TRUNCATED_ID).then(_JOB_ID).forward_fill()
    return is_step | (_HAS_TRUNCATED_ID & last_complete_id.str.starts_with(_JOB_ID.str.strip_suffix("+")))


def build_job_batches(parsed_blocks: Iterable[Records], context: ReadContext) -> Iterator[TableBatch]:
    """Yield batches of the jobs in `parsed_blocks`, with their steps' usage and with one row per array task."""
    job_buffer, step_buffer = FrameBuffer(), FrameBuffer()

    def build_batch(is_last: bool) -> TableBatch:
        jobs = _require_consistent_ids(job_buffer.pop_rows(), context)
        jobs = resizes.adjust_resized_jobs(jobs.drop("has_raw_id").with_columns(scheduler=pl.lit("slurm")))
        jobs, orphan_steps = step_totals.add_step_usage(jobs, step_buffer.pop_rows())
        step_buffer.append_frame(orphan_steps)
        if is_last:
            context.diagnostics.add_errors(orphan_steps, "a step whose job has no record")
        jobs = jobstats.apply_summaries(_mask_peaks_of_old_versions(jobs, context))
        return "jobs", arrays.expand_arrays(jobs, context)

    for block_jobs, block_steps in parsed_blocks:
        if job_buffer.row_count >= context.options.batch_size and not block_jobs.is_empty():
            # The steps above this block's first job belong to the previous batch.
            is_in_previous_batch = block_steps["position"] < block_jobs["position"][0]
            step_buffer.append_frame(block_steps.filter(is_in_previous_batch))
            yield build_batch(is_last=False)
            block_steps = block_steps.filter(~is_in_previous_batch)
        job_buffer.append_frame(block_jobs)
        step_buffer.append_frame(block_steps)
    if job_buffer.schema:
        yield build_batch(is_last=True)


def _mask_peaks_of_old_versions(jobs: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Set to null the `peak_gpus` that cover only the last GPU of each node, as they did before Slurm 24.05.1.

    The version is that of a live query, or the one that a reader has put in the working column `version`.
    """
    if jobs["peak_gpus"].count():
        version = pl.col("version") if "version" in jobs else pl.lit(context.options.get_scheduler_version(), pl.String)
        is_old = (version.str.extract(r"([0-9]{2}\.[0-9]{2}\.[0-9]+)") < "24.05.1").fill_null(False)
        jobs = jobs.with_columns(pl.when(~(is_old & HAS_SEVERAL_GPUS_PER_NODE)).then("peak_gpus"))
    return jobs.drop("version", strict=False)


def _require_consistent_ids(jobs: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Return `jobs`, or raise InputError if a job may be present under both its JobID and its JobIDRaw.

    Array task `5_1` may be `6` in a file that has only JobIDRaw, and nothing in either file links the two.
    """
    has_raw_id = jobs["has_raw_id"]
    if has_raw_id.all() or not has_raw_id.any():
        return jobs
    time_columns = ["submit_time", "start_time", "end_time"]
    task_times = jobs.filter(_JOB_ID.str.contains("[_+]")).select(time_columns)
    raw_id_jobs = jobs.filter(has_raw_id).select("position", *time_columns)
    duplicates = raw_id_jobs.join(task_times, time_columns, "semi", nulls_equal=True)
    if not duplicates.is_empty():
        location = context.source_map.format_location(duplicates["position"].sort()[0])
        raise InputError(
            f"{location}: this job has only a JobIDRaw, and may be an array task that another file has under its "
            "JobID; export both files with JobID"
        )
    return jobs
