"""Build the case table of a run: one row per case and repeat, with a column for each parameter and metric."""

from pathlib import Path

import polars as pl

from corehours.analysis.benchmarks.parameters import build_parameter_column
from corehours.bench.runner.poller import QueuedJobs
from corehours.journal import rows
from corehours.journal.plan import DETAIL_COLUMNS, MAIN_COLUMNS
from corehours.journal.records import TaskResult
from corehours.journal.state import RunState
from corehours.model.row_frames import build_typed_frame
from corehours.schedulers import registry


def build_case_table(state: RunState, run_directory: Path, queued_jobs: QueuedJobs) -> pl.DataFrame:
    """Return the cases in the order of the plan, followed by the failed tasks that belong to no case."""
    plan = state.header.plan
    cases = sorted(
        rows.iter_case_rows(state, registry.format_job_id, queued_jobs), key=lambda row: row.task.case is None
    )
    frame = build_typed_frame(
        [
            case.columns
            | {"command_line": state.header.command_line, "case_dir": f"{run_directory}/{case.task.directory}"}
            for case in cases
        ],
        ["name", "case", "repeat", *MAIN_COLUMNS, *DETAIL_COLUMNS],
    )
    columns = [frame["name"].alias("benchmark")] if plan.benchmarks else []
    columns += [frame["case"], frame["repeat"]]
    for name in dict.fromkeys(*case.task.parameters for case in cases):
        # In a campaign, one benchmark's parameter may have the name of another's metric.
        column_name = f"{name}_parameter" if name in plan.metrics else name
        columns.append(build_parameter_column(column_name, [case.task.parameters.get(name) for case in cases]))
    columns += (_build_metric_column(name, [case.result for case in cases]) for name in plan.metrics)
    return pl.DataFrame([*columns, *frame.select(*MAIN_COLUMNS, *DETAIL_COLUMNS)])


def _build_metric_column(name: str, results: list[TaskResult | None]) -> pl.Series:
    """Return a column of floats, or of strings if any value is not a number."""
    numbers = pl.Series(name, [result and result.metrics.get(name) for result in results], pl.Float64)
    texts = pl.Series(name, [result and result.text_metrics.get(name) for result in results], pl.String)
    return texts.fill_null(numbers.cast(pl.String)) if texts.count() else numbers
