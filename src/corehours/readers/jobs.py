"""Build rows of the `jobs` table, applying the rules that are common to all formats."""

from datetime import UTC, datetime

import polars as pl

from corehours.model.schema import COLUMNS, UNFINISHED_STATES
from corehours.readers.blocks import copy_strings
from corehours.readers.rows import Rows
from corehours.readers.values import mask_non_positive

_REQUIRE_START = ("start_time", "duration", "used_cpu_time", "max_used_memory", "node_list", "exit_code", "signal")
_REQUIRE_END = ("end_time", "exit_code", "signal", "consumed_energy")
_HAS_ENDED = ~pl.col("state").is_in(UNFINISHED_STATES)

Column = pl.Expr | pl.Series | str


def infer_state(exit_code: pl.Expr, signal: pl.Expr) -> pl.Expr:
    """Return the state of an ended job whose record has no state, from its `exit_code` and `signal`."""
    return (
        pl.when((exit_code != 0) | signal.is_not_null())
        .then(pl.lit("failed"))
        .when(exit_code == 0)
        .then(pl.lit("completed"))
        .otherwise(pl.lit("unknown"))
    )


def build_memory_columns(resident: pl.Expr, virtual: pl.Expr) -> dict[str, pl.Expr]:
    """Return `max_used_memory` and `memory_basis`: the peak `resident` size if measured, else the `virtual` one."""
    return {
        "max_used_memory": pl.coalesce(mask_non_positive(resident), mask_non_positive(virtual)),
        "memory_basis": pl.when(resident > 0).then(pl.lit("job")).when(virtual > 0).then(pl.lit("virtual")),
    }


def jobs(rows: Rows, scheduler: str, parsed_fields: dict[str, pl.Series], **columns: Column) -> pl.DataFrame:
    """Return the valid `rows` as jobs.

    `columns` must include `state` and `started`, and may refer to the fields of `rows` and to `parsed_fields`.
    """
    expressions = {name: pl.lit(value) if isinstance(value, pl.Series) else value for name, value in columns.items()}
    frame = rows.fields.with_columns(**parsed_fields)
    frame = frame.select("position", **expressions, **rows.get_raw_columns(scheduler))
    frame = frame.cast({name: COLUMNS[name].kind.dtype for name in columns if name in COLUMNS}, strict=False)
    frame = apply_job_rules(frame, rows.context.options.is_live)
    frame = frame.with_columns(cpu_time_complete=pl.col("state") == "completed")
    if not rows.is_valid.all():
        frame = frame.filter(rows.is_valid)
    return copy_strings(frame).with_columns(scheduler=pl.lit(scheduler))


def apply_job_rules(frame: pl.DataFrame, is_live: bool) -> pl.DataFrame:
    """Fill in the missing durations of the jobs in `frame`, and remove the values that a job cannot have."""
    frame = _fill_durations(frame, is_live)
    return frame.with_columns(_mask_inapplicable_values(frame))


def _fill_durations(frame: pl.DataFrame, is_live: bool) -> pl.DataFrame:
    """Derive each missing `duration` from the start and end. In a live response, a running job has run until now."""
    if "duration" not in frame:
        frame = frame.with_columns(duration=pl.lit(None, pl.Float64))
    if "start_time" not in frame or "end_time" not in frame:
        return frame
    elapsed: pl.Expr = pl.when(_HAS_ENDED).then((pl.col("end_time") - pl.col("start_time")).dt.total_seconds())
    if is_live:
        elapsed_until_now = (pl.lit(datetime.now(UTC)) - pl.col("start_time")).dt.total_seconds()
        elapsed = elapsed.fill_null(pl.when(pl.col("state") == "running").then(elapsed_until_now))
    return frame.with_columns(pl.col("duration").fill_null(elapsed))


def _mask_inapplicable_values(frame: pl.DataFrame) -> list[pl.Expr]:
    """Return expressions that set to null the values that a job cannot have; schedulers write zeros for them.

    A job that never started has no usage, an unfinished job has no end, and a signalled job has no exit code.
    """
    has_started = pl.col("started").fill_null(True)
    conditions = dict.fromkeys(_REQUIRE_START, has_started)
    conditions["duration"] &= pl.col("duration") >= 0
    for name in _REQUIRE_END:
        conditions[name] = conditions.get(name, pl.lit(True)) & _HAS_ENDED
    if "signal" in frame:
        conditions["exit_code"] &= pl.col("signal").is_null()
    return [pl.when(condition).then(name) for name, condition in conditions.items() if name in frame]
