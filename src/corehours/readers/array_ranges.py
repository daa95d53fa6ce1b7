"""Expand the task ranges of job arrays, such as `4-9:2,12`."""

import polars as pl

from corehours.errors import InputError
from corehours.readers.context import ReadContext

MAX_TASKS = 10_000_000  # over all records; the largest single array that a scheduler allows has 4,000,001

_RANGE_PATTERN = "[0-9]{1,9}(?:-[0-9]{1,9}(?::[1-9][0-9]{0,8})?)?"
RANGE_LIST_PATTERN = f"{_RANGE_PATTERN}(?:,{_RANGE_PATTERN})*"


def expand_ranges(records: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Return one row per task, with the range list in the `tasks` column replaced by the task's index."""
    ranges = records.with_columns(pl.col("tasks").str.split(",")).explode("tasks")
    first = _extract_integer("^([0-9]+)")
    last = _extract_integer("-([0-9]+)").fill_null(first)
    stride = _extract_integer(":([0-9]+)").fill_null(1)
    context.diagnostics.add_errors(ranges.filter(last < first), "a range of array tasks runs backwards")
    task_count = ((last - first) // stride + 1).clip(0)
    over_limit = ranges.filter(task_count.cum_sum() > MAX_TASKS)
    if not over_limit.is_empty():
        location = context.source_map.format_location(over_limit["position"][0])
        raise InputError(f"{location}: the ranges up to here name over {MAX_TASKS:,} array tasks, which is the limit")
    return ranges.with_columns(tasks=pl.int_ranges(first, last + 1, stride)).explode("tasks")


def _extract_integer(pattern: str) -> pl.Expr:
    return pl.col("tasks").str.extract(pattern).cast(pl.Int64)
