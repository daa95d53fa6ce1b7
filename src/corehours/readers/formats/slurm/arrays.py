"""Expand a record for several array tasks, such as `123_[4-9,12%2]`, to one row per task."""

import polars as pl

from corehours.readers import array_ranges
from corehours.readers.context import ReadContext

# Slurm truncates a long list to `1,3,...`. `%2` limits the number of concurrent tasks.
_TASK_LIST_PATTERN = (
    rf"^[0-9]+_\[(?<tasks>{array_ranges.RANGE_LIST_PATTERN})(?<ellipsis>,[-:0-9]*\.\.\.)?(?:%[0-9]+)?\]$"
)


def expand_arrays(jobs: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Add `array_id` to `jobs`, and replace each row that lists several tasks with one row per task."""
    jobs = jobs.with_columns(array_id=pl.col("job_id").str.extract("^([0-9]+)_"))
    has_task_list = jobs["job_id"].str.ends_with("]").fill_null(False)
    if not has_task_list.any():
        return jobs
    task_list = pl.col("job_id").str.extract_groups(_TASK_LIST_PATTERN)
    arrays = jobs.filter(has_task_list).with_columns(task_list.struct.unnest())
    is_unparsed = pl.col("tasks").is_null()
    context.diagnostics.add_errors(
        arrays.filter(is_unparsed | pl.col("ellipsis").is_not_null()),
        "the list of array tasks is incomplete; set SLURM_BITSTR_LEN=0 for sacct",
    )
    tasks = array_ranges.expand_ranges(arrays.drop_nulls("tasks"), context)
    tasks = tasks.with_columns(job_id=pl.format("{}_{}", "array_id", "tasks"))
    frames = [jobs.filter(~has_task_list), tasks, arrays.filter(is_unparsed)]
    return pl.concat(frame.select(jobs.columns) for frame in frames).sort("position", maintain_order=True)
