"""The batch jobs that UncleBench recorded with its results. UncleBench supports only Slurm."""

import re
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from corehours.errors import InputError
from corehours.model.nodelists import folding
from corehours.readers import timestamps, values
from corehours.readers.context import ReadContext

SCHEDULER = "slurm"
_KEYS_BY_COLUMN = {
    "job_id": "job_id_ubench",
    "name": "job_name",
    "duration": "job_elasped",  # UncleBench's spelling
    "submit_time": "job_submit_time",
    "start_time": "job_start_time",
}
_MAX_CLOCK_SKEW = timedelta(minutes=5)


def extract_job(package: dict[str, Any]) -> dict[str, Any] | None:
    """Return the job of a work package, or None if it has none or the job is not its own."""
    job = {column: value for column, key in _KEYS_BY_COLUMN.items() if isinstance(value := package.get(key), str)}
    # Without a duration, the scheduler did not know the ID.
    if "job_id" not in job or "duration" not in job:
        return None
    if "corehours" not in package and _is_unrelated_job(job, package):
        return None
    node_list = package.get("job_nodelist")
    if not isinstance(node_list, list):
        node_list = []
    # The node list of a job that has not started is `None assigned`.
    nodes = [node for node in node_list if isinstance(node, str) and "None" not in node]
    return job | {"node_list": ",".join(nodes) or None, "nodes": len(nodes) or None}


def _is_unrelated_job(job: dict[str, Any], package: dict[str, Any]) -> bool:
    """Return whether the case was run by a shell, not submitted, or `job` was submitted before the run started.

    UncleBench takes any number that a case prints for its job ID, and then records an unrelated job.
    """
    if re.match(r"\s*(?:\S*/)?(?:ba|da|k|z)?sh\b", str(package.get("submit"))):
        return True
    try:
        run_start = datetime.fromisoformat(package["jube_benchmark_start"])
        return datetime.fromisoformat(job["submit_time"]) < run_start - _MAX_CLOCK_SKEW
    except KeyError, TypeError, ValueError:
        return False


def parse_timestamp_column(rows: pl.DataFrame, column: str, context: ReadContext) -> pl.Series:
    """Parse `column`, whose timestamps are in the time zone and locale of the run. Warn about unparsable ones."""
    texts = rows[column]
    file_names = context.source_map.get_file_names(rows["position"])
    try:
        times, _ = timestamps.parse_timestamps(texts, context.options.timezone, lambda: None)
    except timestamps.AmbiguousDateError as error:
        text, row_index = error.args
        raise InputError(
            f"{file_names[row_index]}: {text!r} may have the day or the month first; put the year first"
        ) from error
    is_unparsable = times.is_null() & texts.str.contains("[0-9]")
    for file_name, text in pl.DataFrame([file_names, texts]).filter(is_unparsable).rows():
        context.diagnostics.add_warning(f"{file_name}: cannot parse the date {text!r}")
    return times.alias(column)


def build_jobs_frame(job_rows: list[dict[str, Any]], context: ReadContext) -> pl.DataFrame:
    text_columns = dict.fromkeys([*_KEYS_BY_COLUMN, "node_list", "label"], pl.String)
    frame = pl.DataFrame(job_rows, {**text_columns, "nodes": pl.Int64, "position": pl.Int64})
    days = frame["duration"].str.extract("^([0-9]+)-").cast(pl.Float64).fill_null(0)
    duration = days * 86_400 + values.seconds(frame["duration"].str.replace("^[0-9]+-", ""))
    frame = frame.with_columns(
        *(parse_timestamp_column(frame, column, context) for column in ("submit_time", "start_time")),
        node_list=folding.fold_node_lists(frame["node_list"]),
        scheduler=pl.lit(SCHEDULER),
        state=pl.lit("unknown"),
    )
    return frame.with_columns(duration=pl.when(pl.col("start_time").is_not_null()).then(duration))
