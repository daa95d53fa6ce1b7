"""Decide which rows of a table are jobs, and check that their ids identify them."""

import polars as pl

from corehours.errors import InputError
from corehours.model.jobs import attempts
from corehours.model.scheduler_facts import load_scheduler_facts
from corehours.readers.context import ReadContext
from corehours.readers.formats.table.columns import ColumnPlan

_ATTEMPT_KEY = ("job_id", "cluster", "submit_time", "start_time")
_MAIN_COLUMNS = ("state", "submit_time", "start_time", "end_time", "duration", "cores", "nodes")
_TOTAL_PATTERN = r"(?i)^(?:grand )?(?:totals?|sum):?$"
_STATE, _JOB_ID = pl.col("state"), pl.col("job_id")


def drop_non_records(rows: pl.DataFrame, plan: ColumnPlan) -> pl.DataFrame:
    """Drop the rows that are blank or repeat the header."""
    id_index, _ = plan.rules["job_id"]
    if id_index is None or rows[str(id_index)].dtype != pl.String:
        return rows
    ids = rows[str(id_index)]
    is_header = ids == plan.titles[id_index]
    if not (ids.has_nulls() or is_header.any() or (ids == "").any()):
        return rows
    is_blank = pl.all_horizontal(
        (pl.col(name) == "").fill_null(True) if dtype == pl.String else pl.col(name).is_null()
        for name, dtype in rows.drop("position").schema.items()
    )
    return rows.filter(~is_blank & ~is_header.fill_null(False))


def drop_invalid_rows(frame: pl.DataFrame, is_valid: pl.Series, plan: ColumnPlan, context: ReadContext) -> pl.DataFrame:
    """Keep the rows that are `is_valid` and identify a job. An export has no id if its source had none."""
    has_state = _STATE.is_not_null() if "state" in frame else pl.lit(False)
    is_total = pl.when(~has_state).then(_JOB_ID).str.contains(_TOTAL_PATTERN).fill_null(False)
    has_only_our_names = plan.is_export or ("scheduler" in frame and not plan.is_mapped)
    lacks_id = (_JOB_ID.is_null() & ~(has_state & has_only_our_names)) | is_total
    if main_columns := [name for name in _MAIN_COLUMNS if name in frame and not plan.is_export]:
        lacks_id |= pl.all_horizontal(pl.col(main_columns).is_null())  # such as a row of units
    is_unidentified = frame.select(lacks_id).to_series() & is_valid
    if is_valid.all() and not is_unidentified.any():
        return frame
    context.diagnostics.add_errors(
        frame.filter(is_unidentified), "no job id, or no state, time or size, so the record is skipped"
    )
    return frame.filter(is_valid & ~is_unidentified)


def drop_steps(frame: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Drop the steps of a table made from a scheduler's export. They would count the hours of their jobs again."""
    dotted_ids = frame["job_id"].filter(frame["job_id"].str.contains(".", literal=True))
    for scheduler, facts in load_scheduler_facts().items():
        if facts.step_id_pattern and dotted_ids.str.contains(facts.step_id_pattern).any():
            table_name = context.source_map.get_file_names(frame["position"].head(1)).item()
            context.diagnostics.add_warning(
                f"{table_name}: the rows of {scheduler.title()}'s job steps are skipped, with their memory peaks"
            )
            return frame.filter(~_JOB_ID.str.contains(".", literal=True))
    return frame


def warn_repeated_ids(frame: pl.DataFrame, context: ReadContext) -> None:
    """Warn about rows that will be merged, because the column for `job_id` may be the id of an array."""
    candidates = frame.select("position", *_ATTEMPT_KEY).filter(attempts.mark_duplicates(frame["job_id"].hash()))
    repeated_rows = candidates.filter(~pl.struct(_ATTEMPT_KEY).is_first_distinct())
    if not repeated_rows.is_empty():
        position, job_id = repeated_rows.select("position", "job_id").row(0)
        context.diagnostics.add_warning(
            f"{context.source_map.format_location(position)}: job {job_id} occurs again with the same times, and may "
            "count only once; if these are distinct jobs, map job_id to a column with unique values"
        )


def restore_ids(frame: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Undo the conversion of ids to decimal numbers, by a spreadsheet or by pandas. Only HTCondor's end with `.0`."""
    is_htcondor = pl.col("scheduler").eq_missing("htcondor")
    ids = pl.col("job_id", "array_id")
    if not frame.select(pl.any_horizontal(ids.str.contains_any([".", ","]), is_htcondor).any()).item():
        return frame
    frame = frame.with_columns(ids.str.replace(r"^([0-9]+),([0-9]+)$", "$1.$2"))
    _reject_merged_ids(frame, context)
    frame = frame.with_columns(ids.str.replace(r"^([0-9]+)\.0$", "$1"))
    return frame.with_columns(
        job_id=pl.when(is_htcondor).then(_JOB_ID.str.replace("^[0-9]+$", "$0.0")).otherwise(_JOB_ID)
    )


def _reject_merged_ids(frame: pl.DataFrame, context: ReadContext) -> None:
    """Raise InputError if a spreadsheet has taken ids for decimal numbers, so that 7.1 and 7.10 would be merged."""
    tasks = frame.select("position", *_ATTEMPT_KEY).filter(_JOB_ID.str.contains(r"^[0-9]+\.[0-9]+$"))
    duplicates = tasks.filter(~pl.struct(_ATTEMPT_KEY).is_first_distinct())
    if not duplicates.is_empty() and not tasks["job_id"].str.ends_with("0").any():
        position, job_id = duplicates.select("position", "job_id").row(0)
        raise InputError(
            f"{context.source_map.format_location(position)}: job {job_id} occurs twice, and one may be {job_id}0; "
            "in the spreadsheet, import the column job_id as text"
        )
