"""The tables of a replay: its cost before it runs, and afterwards the comparison with its plan."""

import polars as pl

from corehours.bench.results.dry_run import preview_run
from corehours.common.units import format_duration, format_number
from corehours.errors import log_note
from corehours.journal import rows
from corehours.journal.plan import Task
from corehours.journal.records import Header
from corehours.journal.replay_totals import sum_replay
from corehours.journal.state import RunState
from corehours.model.expressions import divide_or_null
from corehours.schedulers import registry
from corehours.schedulers.backend import Backend

_TOTAL_DTYPES = {"metric": pl.String, "planned": pl.Float64, "replayed": pl.Float64, "unit": pl.String}
_JOB_DTYPES = {"case": pl.Int64, "offset": pl.Float64, "nodes": pl.Int64, "cores": pl.Int64, "duration": pl.Float64}


def compare_with_plan(state: RunState) -> pl.DataFrame:
    """Return the result of `bench.replay`, without the metrics that are neither planned nor measured."""
    totals = sum_replay(state, rows.compute_core_hours(state, registry.format_job_id))
    change = divide_or_null(pl.col("replayed"), pl.col("planned")) - 1
    return (
        pl.DataFrame(totals, _TOTAL_DTYPES, orient="row")
        .filter(pl.coalesce("planned", "replayed").is_not_null())
        .select("metric", "planned", "replayed", change.alias("change"), "unit")
    )


def preview_replay(header: Header, tasks: list[Task], backend: Backend) -> pl.DataFrame:
    """Return one row per job, and report the planned and the maximum cost in notes."""
    job_rows = [
        (task.case, arrival.offset, request.nodes, request.nodes * request.cores, arrival.planned.get("duration"))
        for task in tasks
        if (arrival := task.arrival) and (request := task.resources)
    ]
    jobs = pl.DataFrame(job_rows, _JOB_DTYPES, orient="row").with_columns(
        core_hours=pl.col("cores") * pl.col("duration") / 3600
    )
    if not jobs["duration"].has_nulls():
        end = jobs.select((pl.col("offset") + pl.col("duration")).max()).item()
        core_hours = format_number(sum(jobs["core_hours"]))
        log_note(f"the replay is planned to hold {core_hours} core hours, and to take {format_duration(end)} or more")
    return jobs.hstack(preview_run(header, tasks, backend).select("max_core_hours", "script"))
