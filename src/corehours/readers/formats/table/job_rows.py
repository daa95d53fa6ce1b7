"""Build rows of the table `jobs` from a table's rows, and infer the columns that it lacks."""

import polars as pl

from corehours.model.schema import COLUMNS, Kind
from corehours.readers import jobs, timestamps
from corehours.readers.blocks import copy_strings
from corehours.readers.column_mapping import MAPPABLE_COLUMNS
from corehours.readers.context import ReadContext
from corehours.readers.formats.table import records
from corehours.readers.formats.table.batch import Batch, Notation
from corehours.readers.formats.table.columns import ColumnPlan
from corehours.readers.formats.table.conversion import convert_column, convert_raw_field
from corehours.readers.formats.table.times import convert_timestamps
from corehours.readers.values import mask_non_positive

# In other tools' tables, 0 means that these were not requested or not measured.
_POSITIVE_COLUMNS = ("requested_walltime", "requested_memory", "allocated_memory", "max_used_memory", "consumed_energy")
# The ids of array tasks, such as `7_1` and `7[1]`, and those of Grid Engine and HTCondor.
_ARRAY_TASK_PATTERN = r"^([0-9]+)(?:_[0-9\[]|\[|\.[0-9]+$)"
_STATE, _JOB_ID = pl.col("state"), pl.col("job_id")


def build_jobs(rows: pl.DataFrame, plan: ColumnPlan, notation: Notation, context: ReadContext) -> pl.DataFrame:
    """Return the valid jobs among `rows`, which have a `position` and the columns of `plan`, named by their indices."""
    rows = records.drop_non_records(rows, plan)
    if rows.is_empty():
        return rows.select("position")
    batch = Batch(rows, plan, notation, context)
    frame = rows.select("position").with_columns(**_convert_columns(batch))
    frame = records.drop_invalid_rows(frame, batch.is_valid, plan, context)
    missing_columns = [name for name in MAPPABLE_COLUMNS if name not in frame]
    frame = frame.with_columns(pl.lit(None, COLUMNS[name].kind.dtype).alias(name) for name in missing_columns)
    if not plan.is_export:
        frame = records.drop_steps(frame, context)
    if notation.is_text:
        frame = records.restore_ids(frame, context)
    if not plan.is_export:
        records.warn_repeated_ids(frame, context)
        frame = frame.with_columns(mask_non_positive(pl.col(name)) for name in _POSITIVE_COLUMNS)
        frame = frame.with_columns(
            _STATE.fill_null(pl.lit("unknown") if "state" in plan.rules else _infer_state()),
            pl.col("scheduler").fill_null(pl.lit("table")),
        )
    inferred_columns = _infer_export_columns(frame) if plan.is_export else _infer_table_columns()
    inferred_columns |= {"started": _infer_started(), "array_id": _JOB_ID.str.extract(_ARRAY_TASK_PATTERN)}
    frame = frame.with_columns(**{name: column for name, column in inferred_columns.items() if name in missing_columns})
    if not plan.is_export:
        frame = jobs.apply_job_rules(frame, is_live=False)
    frame = frame.select("position", *MAPPABLE_COLUMNS, *plan.raw_indices)
    return copy_strings(frame) if notation.is_text else frame


def _convert_columns(batch: Batch) -> dict[str, pl.Series]:
    """Return the job columns and raw fields of `batch`. `core_hours` is there only to show the decimal mark."""
    plan = batch.plan
    timestamp_names = [name for name in plan.rules if COLUMNS[name].kind == Kind.TIMESTAMP]
    candidates = {name: convert_timestamps(batch, name) for name in timestamp_names}
    columns = {name: earlier for name, (earlier, _) in candidates.items()}
    unused_names = {"core_hours", *(["wait", "memory_efficiency"] if "memory_basis" in plan.rules else [])}
    other_names = [name for name in plan.rules if name not in columns and name not in unused_names]
    columns |= {name: convert_column(batch, name) for name in other_names}
    if candidates.keys() >= {"start_time", "end_time"}:
        columns["start_time"], columns["end_time"] = timestamps.resolve_interval(
            candidates["start_time"], candidates["end_time"], columns.get("duration"), columns.get("submit_time")
        )
    return columns | {name: convert_raw_field(batch, index) for name, index in plan.raw_indices.items()}


def _infer_state() -> pl.Expr:
    return jobs.infer_state(pl.col("exit_code"), pl.col("signal"))


def _infer_started() -> pl.Expr:
    """Test whether a job ran. The result is null if neither its times nor its state show that."""
    has_run = pl.col("start_time").is_not_null() | (pl.col("duration") > 0).fill_null(False)
    return (
        pl.when(_STATE == "pending")
        .then(False)
        .when(has_run)
        .then(True)
        .when(_STATE.is_in(["completed", "running"]))
        .then(True)
        # The other rows show that a start time would have been recorded.
        .when(pl.col("submit_time").is_not_null() & pl.col("start_time").is_not_null().any())
        .then(False)
    )


def _infer_table_columns() -> dict[str, pl.Expr]:
    return {
        "cpu_time_complete": _STATE == "completed",
        "memory_basis": pl.when(pl.col("max_used_memory").is_not_null()).then(pl.lit("job")),
    }


def _infer_export_columns(frame: pl.DataFrame) -> dict[str, pl.Expr]:
    """Recover from the derived columns what the default export of release 0.1 lacks."""
    columns: dict[str, pl.Expr] = {}
    if "wait" in frame:
        lacks_times = pl.col("submit_time").is_null() | pl.col("start_time").is_null()
        columns["recorded_wait"] = pl.when(lacks_times).then("wait")
    if "memory_efficiency" in frame:
        columns["memory_basis"] = pl.when(pl.col("memory_efficiency").is_not_null()).then(pl.lit("resident"))
    return columns
