"""Describe a trace as a workload for modelling: its jobs, their sizes, and each job's metrics over time."""

from collections.abc import Iterator

import polars as pl

from corehours.analysis.counters.frames import VALUE, is_gauge, select_frames
from corehours.analysis.counters.partitioning import split_tracks
from corehours.model import counters
from corehours.model.intervals import END, LENGTH, START
from corehours.model.partitions import split_selection
from corehours.model.schema import UNFINISHED_STATES
from corehours.model.selection import Selection

_JOB_COLUMNS = ("entity", "name", "label", "user", "submit_time", "cores")


def iter_workload_jobs(selection: Selection) -> Iterator[pl.DataFrame]:
    """Yield the selected jobs or, for pilot sessions alone, the tasks. `ran` marks those that started and ended."""
    tables = selection.tables
    return split_selection(selection, includes_sessions=not tables.has_jobs, relative_size=0.5).map_step(_list_jobs)


def _list_jobs(selection: Selection) -> pl.DataFrame:
    tables = selection.tables
    if tables.has_sessions and not tables.has_jobs:
        jobs = _convert_tasks_to_jobs(selection)
    else:
        has_run = pl.col("started").ne_missing(False) & ~pl.col("state").is_in(UNFINISHED_STATES).fill_null(False)
        jobs = selection.jobs.select(*_JOB_COLUMNS, "nodes", "duration", START, END, ran=has_run)
    return selection.filter_to_window(jobs.with_columns(start_time=tables.clock.to_timestamp_column(START)).collect())


def _convert_tasks_to_jobs(selection: Selection) -> pl.LazyFrame:
    """Describe each task as a job that lasts while the task's command runs."""
    tables = selection.tables
    busy_holds = tables.holds.filter(selection.is_selected, role="busy", resource="cpu")
    node_count = pl.col("node_list").drop_nulls().n_unique()
    extents = busy_holds.group_by("entity").agg(START.min(), END.max(), nodes=pl.when(node_count > 0).then(node_count))
    return (
        tables.entities.with_columns(pl.col("name").fill_null(pl.col("uid")), label="group", submit_time="start_time")
        .select(_JOB_COLUMNS)
        .join(extents, "entity", maintain_order="left")
        .with_columns(duration=LENGTH.round(6), ran=True)
    )


def compute_job_signals(selection: Selection, metric: str) -> pl.DataFrame:
    """Return lists of `times` and `values` for each job with `metric`. Over ranks, a gauge takes the maximum."""
    return pl.concat(split_tracks(selection, metric).map_step(_list_signals, metric))


def _list_signals(partition: Selection, metric: str) -> pl.DataFrame:
    frames = select_frames(partition, metric, "entity", "ranks", "time").lazy()
    value = VALUE / pl.col("ranks") if metric in counters.JOB_WIDE_METRICS else VALUE
    samples = frames.group_by("entity", "time").agg(value.max() if is_gauge(metric) else value.sum())
    return samples.sort("entity", "time").group_by("entity").agg(times="time", values="value").collect()
