"""Aggregate the records of a parallel job's tasks into the record of the job's master."""

from collections.abc import Iterable, Iterator

import polars as pl

from corehours.errors import format_count
from corehours.model.jobs.attempts import mark_duplicates
from corehours.readers import TableBatch
from corehours.readers.blocks import FrameBuffer
from corehours.readers.context import ReadContext

_AGGREGATED_COLUMNS = ["used_cpu_time", "max_used_memory", "node_list"]


def build_job_batches(parsed_blocks: Iterable[pl.DataFrame], context: ReadContext) -> Iterator[TableBatch]:
    """Yield batches of the jobs in `parsed_blocks`. A task precedes its master, so it may wait for a later batch."""
    buffer = FrameBuffer()
    for records in parsed_blocks:
        if buffer.row_count >= context.options.batch_size:
            jobs, orphan_tasks = _aggregate_tasks(buffer.pop_rows(), is_last=False)
            buffer.append_frame(orphan_tasks)
            yield "jobs", jobs
        buffer.append_frame(records)
    if not buffer.schema:
        return
    jobs, orphan_tasks = _aggregate_tasks(buffer.pop_rows(), is_last=True)
    if not orphan_tasks.is_empty():
        location = context.source_map.format_location(orphan_tasks["position"][0])
        task_count = format_count(orphan_tasks.height, "parallel task")
        context.diagnostics.add_warning(
            f"{location}: {task_count} omitted, because the source has no record of the job"
        )
    yield "jobs", jobs


def _aggregate_tasks(records: pl.DataFrame, is_last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the jobs with their tasks' CPU time, peak memory and hosts, and the tasks that have no master yet."""
    is_task = records["is_task"]
    if is_task.has_nulls():
        is_task = is_task.fill_null(_detect_unmarked_tasks(records))
    if not is_task.any():
        return records.drop("is_task"), records.clear()
    masters = records.filter(~is_task).drop("is_task")
    tasks = records.filter(is_task)
    master_positions = _find_master_positions(tasks, masters, is_last)
    has_tasks = pl.col("position").is_in(master_positions.implode())

    members = pl.concat(
        [
            tasks.select(_AGGREGATED_COLUMNS).with_columns(position=master_positions),
            masters.select(*_AGGREGATED_COLUMNS, "position").filter(has_tasks),
        ]
    )
    hosts = pl.col("node_list").drop_nulls().unique()
    totals = (
        members.drop_nulls("position")
        .group_by("position")
        .agg(
            pl.sum("used_cpu_time").round(6),
            pl.max("max_used_memory"),
            hosts.str.join(","),
            nodes=hosts.len().cast(pl.Int64),
        )
    )
    # The largest record's peak does not cover the entire job.
    covers_one_record = has_tasks & (pl.col("memory_basis") == "job")
    masters = masters.with_columns(
        memory_basis=pl.when(covers_one_record).then(pl.lit("step")).otherwise("memory_basis")
    )
    return masters.update(totals, on="position"), tasks.filter(master_positions.is_null())


def _find_master_positions(tasks: pl.DataFrame, masters: pl.DataFrame, is_last: bool) -> pl.Series:
    """Return the position of the next master with each task's job id. In the last batch, an earlier one counts too."""
    candidates = masters.select("job_id", "position", master_position="position")
    following = tasks.join_asof(candidates, on="position", by="job_id", strategy="forward", check_sortedness=False)
    if not is_last:
        return following["master_position"]
    preceding = tasks.join_asof(candidates, on="position", by="job_id", strategy="backward", check_sortedness=False)
    return following["master_position"].fill_null(preceding["master_position"])


def _detect_unmarked_tasks(records: pl.DataFrame) -> pl.Series:
    """Mark the records that ran within a later record of their job. Son of Grid Engine's qacct marks no tasks."""
    start, end = pl.col("start_time"), pl.col("end_time")
    is_candidate = records["is_task"].is_null() & mark_duplicates(records["job_id"].hash())
    is_enclosed = (start.cum_min(reverse=True).shift(-1) <= start) & (end.cum_max(reverse=True).shift(-1) >= end)
    candidates = records.filter(is_candidate).with_columns(is_enclosed=is_enclosed.over("job_id").fill_null(False))
    # A master that is recorded twice is not a task of its own copy.
    duplicate_key = ["job_id", "submit_time", "start_time", "end_time", "node_list", "used_cpu_time"]
    is_task = candidates.select(pl.col("is_enclosed").all().over(duplicate_key)).to_series()
    return is_candidate.scatter(is_candidate.arg_true(), is_task)
