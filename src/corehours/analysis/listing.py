"""List the selected rows of the model's tables: jobs, entities, events, holds and frames."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Concatenate

import polars as pl

from corehours.analysis.activities import override_activities
from corehours.errors import require_known
from corehours.model.batches import RowStream
from corehours.model.event_points import PointSpec
from corehours.model.filters import match_events
from corehours.model.jobs.derived import JOB_EVENTS, RESOURCE_COLUMNS
from corehours.model.partitions import split_selection
from corehours.model.schema import COMMON_JOB_COLUMNS
from corehours.model.selection import Selection
from corehours.model.sessions.definitions import DefinitionsSpec
from corehours.model.spilling import SortedRows
from corehours.model.table_registry import TABLES

_JOB_COLUMNS = (
    *COMMON_JOB_COLUMNS, "wait", "core_hours", "cpu_efficiency", "memory_efficiency", "time_efficiency", "source",
    "qos", "eligible_time", "queue_wait", "allocated_memory", "cost", "energy_kwh", "energy_basis", "gpu_efficiency",
    "max_used_gpu_memory",
)  # fmt: skip
# These complete the recorded columns, so that a table of jobs can be read back without loss.
DETAIL_JOB_COLUMNS = tuple(name for name in TABLES["jobs"].columns if name not in _JOB_COLUMNS)
_RELATIVE_SIZE = 0.25  # of a partition whose rows have many columns
_EVENT_COLUMNS = ("time", "timestamp", "uid", "type", "name", "state", "component", "thread", "message", "source")
_HOLD_COLUMNS = ("uid", "type", "pilot", "resource", "activity", "role", "node_list", "slots", "amount", "start", "end")


def stream_jobs(selection: Selection, *, all_columns: bool = False) -> RowStream:
    """Return the result of `Trace.jobs`."""
    columns = [*_JOB_COLUMNS, *selection.tables.site.attributes, *DETAIL_JOB_COLUMNS]
    if all_columns:
        excluded_columns = {"entity", "uid", "type", "parent", "start", "end", *columns}
        columns += [name for name in selection.tables.jobs.collect_schema() if name not in excluded_columns]
    selection.report_missing_jobs()
    partitions = split_selection(selection, relative_size=_RELATIVE_SIZE)
    return RowStream(columns, lambda names: partitions.map_step(_list_jobs, names))


def _list_jobs(partition: Selection, columns: Sequence[str]) -> pl.DataFrame:
    return _collect_overlapping(partition, partition.jobs, columns)


def map_entities[**P, T](
    selection: Selection, step: Callable[Concatenate[Selection, P], T], *args: P.args, **kwargs: P.kwargs
) -> Iterator[T]:
    """Yield the result of `step` for each partition of the selected jobs, and then for the other selected entities."""
    tables = selection.tables
    if tables.has_jobs or not tables.has_session_tables:
        yield from split_selection(selection, relative_size=_RELATIVE_SIZE).map_step(step, *args, **kwargs)
    if tables.has_session_tables:
        sessions = replace(selection, tables=tables.select_sessions())
        yield step(sessions.add_condition(~tables.is_job) if tables.has_jobs else sessions, *args, **kwargs)


def stream_entities(selection: Selection) -> RowStream:
    """Return the result of `Trace.entities`."""
    columns = ["uid", "type", "name", "parent", "state", "start", "end", "source"]
    if selection.tables.has_sessions:
        columns += ["cores", "gpus", "node_list", "exit_code", "job_id"]
    return RowStream(columns, lambda names: map_entities(selection, _list_entities, names))


def _list_entities(partition: Selection, columns: Sequence[str]) -> pl.DataFrame:
    # For filtering, the model gives every job an interval. Only the bounds that really occurred are shown.
    never_started, is_running = pl.col("started").eq_missing(False), pl.col("state").eq_missing("running")
    entities = partition.entities.with_columns(
        actual_start=pl.when(~never_started).then("start"), actual_end=pl.when(~never_started & ~is_running).then("end")
    )
    names = {f"actual_{name}" if name in ("start", "end") else name: name for name in columns}
    return _collect_overlapping(partition, entities, list(names)).rename(names)


def _collect_overlapping(selection: Selection, rows: pl.LazyFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Return `columns` of the `rows` that overlap the selected time. A pending job lasts from its submission on."""
    if not selection.has_time_limits:
        return rows.select(columns).collect(engine="in-memory")
    end = pl.when(pl.col("state") == "pending").then(math.inf).otherwise("end")
    return selection.filter_to_window(rows.select(*columns, "start", end=end).collect(engine="in-memory")).select(
        columns
    )


def stream_events(selection: Selection, name: PointSpec | None = None, *, first: bool = False) -> RowStream:
    """Return the result of `Trace.events`. At equal times, the events of sessions come first, and ends last."""
    # Each item of a list is matched separately, so that each must exist in the source.
    conditions = [
        match_events(selection.tables, point) for point in (name if isinstance(name, list) else [name]) if point
    ]
    is_listed = pl.any_horizontal(conditions or [True])
    keys = [pl.col("time"), pl.col("rank")]
    return RowStream.from_batches(
        _EVENT_COLUMNS, lambda: SortedRows(map_entities(selection, _list_events, is_listed, first=first), keys)
    )


def _list_events(partition: Selection, is_listed: pl.Expr, *, first: bool) -> pl.DataFrame:
    tables, time = partition.tables, pl.col("time")
    events = tables.compact_events.filter(partition.is_selected, is_listed)
    if partition.has_time_limits:
        events = events.filter(time >= partition.window_start, time < partition.until)
    if first:
        events = events.sort("time", maintain_order=True, nulls_last=True).unique(
            "entity", keep="first", maintain_order=True
        )
    ranks = {name: rank for rank, name in enumerate(JOB_EVENTS, 1)}
    rank = pl.when(tables.is_job).then(pl.col("name").replace_strict(ranks, default=0)).otherwise(0)
    return tables.expand_events(events).select(*_EVENT_COLUMNS, rank=rank).collect()


def list_holds(
    selection: Selection,
    resource: str | None = None,
    *,
    activities: DefinitionsSpec | None = None,
    entity_columns: Sequence[str] = (),
) -> pl.DataFrame:
    """Return the result of `Trace.holds`, followed by the `entity_columns` of each hold's entity."""
    selection = override_activities(selection, activities)
    resources = [resource] if resource else list(RESOURCE_COLUMNS)
    require_known("resource", resources, RESOURCE_COLUMNS)
    holds = pl.concat(map_entities(selection, _list_holds, resources, entity_columns), how="vertical_relaxed")
    holds = holds.sort("start", "job_order", "entity", "resource", "node_list").drop("job_order", "entity")
    return holds.with_columns(pl.col("start", "end").clip(selection.window_start, selection.until))


def _list_holds(partition: Selection, resources: list[str], entity_columns: Sequence[str]) -> pl.DataFrame:
    tables = partition.tables
    # At equal start times, jobs come first, in reverse input order.
    job_order = pl.when(tables.is_job).then(-tables.job_index).otherwise(1)
    holds = (
        tables.holds.filter(partition.is_selected, pl.col("resource").is_in(resources))
        .filter(partition.node_share > 0)
        .join(tables.entities.select("entity", "uid", "type", "pilot", *entity_columns), "entity")
        .select(*_HOLD_COLUMNS, "source", *entity_columns, "entity", job_order=job_order)
    )
    return partition.filter_to_window(holds.collect())


def list_frames(selection: Selection) -> pl.DataFrame:
    """Return the counter frames of all metrics."""
    frames = selection.tables.frames.filter(selection.is_selected).select("node", "metric", "value", "start", "end")
    return selection.filter_to_window(frames.collect())
