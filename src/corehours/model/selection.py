"""The part of a trace that an analysis is about. `filters` builds one from a user's arguments."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from corehours.errors import MissingDataError, format_count, warn
from corehours.model import intervals
from corehours.model.jobs.lookup import JobFilter, TimeRange
from corehours.model.table_registry import TABLES
from corehours.model.tables import Tables
lazy from corehours.model.nodelists import node_ranges

# These have the same values in recorded and derived jobs. A node list is folded.
_RECORDED_COLUMNS = frozenset(TABLES["jobs"].columns) - {"node_list"}
_MAX_OFFSET = 3e10  # seconds; a timestamp this far from any origin is valid
_OFFSET_TOLERANCE = 1  # seconds, for the rounding between offsets and timestamps


@dataclass
class RowCounts:
    """How many rows had and lacked a `start` and `end` where an analysis needed them."""

    timed: int = 0
    untimed: int = 0


@dataclass(frozen=True)
class Selection:
    """Conditions on entities, time and nodes. `tables` stays complete, because unselected work is not idle time."""

    tables: Tables
    conditions: tuple[pl.Expr, ...] = ()  # on the columns of `tables.entities`
    since: float = -math.inf  # in seconds from the origin
    until: float = math.inf
    queues: frozenset[str] | None = None
    nodes: frozenset[str] | None = None
    capacity_conditions: tuple[
        pl.Expr, ...
    ] = ()  # those of the conditions that also select which pilots provide capacity
    filters: tuple[tuple[str, Any], ...] = ()  # the name and the value of each argument that made the conditions
    job_id_condition: pl.Expr | None = None  # the one of the conditions that lists job ids
    job_ids: frozenset[str] | None = None  # those that it lists
    row_counts: RowCounts | None = None  # in a partition, receives what `drop_untimed_rows` would report

    def add_condition(self, condition: pl.Expr, *, limits_capacity: bool = False) -> Self:
        """Return a copy that also requires `condition`. A null result counts as false."""
        condition = condition.fill_null(False)
        capacity_conditions = (*self.capacity_conditions, condition) if limits_capacity else self.capacity_conditions
        return replace(self, conditions=(*self.conditions, condition), capacity_conditions=capacity_conditions)

    def replace_tables(self, tables: Tables) -> Self:
        """Return a selection of the same `entity` numbers in `tables`, whose other columns may differ."""

        def resolve_conditions(conditions: tuple[pl.Expr, ...]) -> tuple[pl.Expr, ...]:
            return (self.match_entities(conditions),) if conditions else ()

        return replace(
            self,
            tables=replace(tables, repeat_query=None),  # Another query would have other numbers.
            conditions=(*resolve_conditions(self.conditions), *self.cluster_conditions),
            capacity_conditions=resolve_conditions(self.capacity_conditions),
            job_id_condition=None,
            job_ids=None,
        )

    def narrow_jobs(self, job_filter: JobFilter) -> Self:
        """Return this selection on one partition with all jobs that match `job_filter`, which must be few."""
        return replace(self, tables=self.tables.select_jobs(job_filter))

    @property
    def time_range(self) -> TimeRange:
        """A range that includes the selected time."""
        bounds = (self.window_start - _OFFSET_TOLERANCE, self.until + _OFFSET_TOLERANCE)
        return TimeRange(
            *(self.tables.clock.to_timestamp(time) if abs(time) < _MAX_OFFSET else None for time in bounds)
        )

    @property
    def job_filter(self) -> JobFilter:
        """A filter that keeps at least the selected jobs that waited or ran in the selected time."""
        columns = _RECORDED_COLUMNS - self.tables.site.attributes.keys()
        conditions = tuple(
            condition for condition in self.conditions if columns.issuperset(condition.meta.root_names())
        )
        has_ids = any(condition is self.job_id_condition for condition in conditions)
        return JobFilter(conditions, self.time_range, self.job_ids if has_ids else None)

    @property
    def machine_filter(self) -> JobFilter:
        """A filter that keeps at least all jobs that waited or ran on the selected clusters in the selected time."""
        return JobFilter(self.cluster_conditions, self.time_range)

    @property
    def arguments(self) -> list[tuple[str, str]]:
        """The name and the text of each of `filters`."""
        return [
            (name, ", ".join(map(str, value)) if isinstance(value, list | tuple | set | pl.Series) else str(value))
            for name, value in self.filters
        ]

    @property
    def window_start(self) -> float:
        """The start of the selected time: `since`, or the start of a live query's window if that is later."""
        window = self.tables.window
        return max(self.since, self.tables.clock.to_offset(window[0])) if window else self.since

    @property
    def has_time_limits(self) -> bool:
        return math.isfinite(self.window_start) or math.isfinite(self.until)

    @property
    def node_share(self) -> pl.Expr:
        """The fraction of a row's `node_list` that is selected."""
        return compute_node_share(self.nodes)

    @property
    def weight(self) -> pl.Expr:
        """The fraction of a row that is in the selected time and `nodes`. The row must overlap that time."""
        if not self.has_time_limits:
            return self.node_share
        return self.node_share * intervals.compute_overlap_fraction(self.window_start, self.until)

    @property
    def entities(self) -> pl.LazyFrame:
        """The entities that satisfy the conditions, regardless of the selected time."""
        return self.tables.entities.filter(True, *self.conditions)

    @property
    def jobs(self) -> pl.LazyFrame:
        """The jobs that satisfy the conditions, regardless of the selected time."""
        tables = self.tables
        self.report_missing_jobs()
        columns = {*condition.meta.root_names() for condition in self.conditions}
        if columns <= _RECORDED_COLUMNS or columns <= set(tables.jobs.collect_schema()):
            return tables.jobs.filter(True, *self.conditions)
        return tables.jobs.filter(self.is_selected)

    @property
    def is_selected(self) -> pl.Expr:
        """Whether a row's `entity` satisfies the conditions."""
        return self.match_entities(self.conditions)

    @property
    def is_on_selected_cluster(self) -> pl.Expr:
        """Whether a row's `entity` is on a selected cluster. Work elsewhere uses none of that cluster's capacity."""
        return self.match_entities(self.cluster_conditions)

    @property
    def cluster_conditions(self) -> tuple[pl.Expr, ...]:
        """The conditions that refer to no column but `cluster`."""
        return tuple(condition for condition in self.conditions if set(condition.meta.root_names()) == {"cluster"})

    def partition_conditions(self) -> tuple[tuple[pl.Expr, ...], tuple[pl.Expr, ...]]:
        """Return the conditions that hold for an entire job, and those that depend on a dated attribute."""
        is_constant = self.tables.site.dated_attributes.keys().isdisjoint
        return (
            tuple(condition for condition in self.conditions if is_constant(condition.meta.root_names())),
            tuple(condition for condition in self.conditions if not is_constant(condition.meta.root_names())),
        )

    def match_entities(self, conditions: tuple[pl.Expr, ...]) -> pl.Expr:
        """Return a predicate, for any table with an `entity` column, that the entity satisfies all `conditions`."""
        if not conditions:
            return pl.lit(True)
        entity_ids = self.tables.entities.filter(conditions).select("entity").collect().to_series()
        return pl.col("entity").is_in(entity_ids.implode())

    def drop_untimed_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Drop the rows without a `start` or `end`, with a warning. Raise MissingDataError if that drops all."""
        timed_rows = rows.drop_nulls(["start", "end"])
        counts = RowCounts(timed_rows.height, rows.height - timed_rows.height)
        if self.row_counts is None:
            self.report_untimed_rows(counts)
        else:  # A step may pass the same jobs several times.
            self.row_counts.timed = max(self.row_counts.timed, counts.timed)
            self.row_counts.untimed = max(self.row_counts.untimed, counts.untimed)
        return timed_rows

    def report_missing_jobs(self) -> None:
        """Warn if the trace has only sessions. An analysis of jobs calls this, since its partitions have no session."""
        if self.tables.has_sessions and not self.tables.has_jobs:
            warn("a session has no batch jobs; see `entities` and `utilization`, or add the cluster's accounting")

    def report_untimed_rows(self, counts: RowCounts) -> None:
        if not counts.untimed:
            return
        if not counts.timed and not (self.has_time_limits and self._has_timed_jobs()):
            raise MissingDataError(
                self.tables.append_column_hint("start_time", "the source does not record when its jobs ran")
            )
        warn(f"{format_count(counts.untimed, 'record')} left out: the source does not record when they ran")

    def _has_timed_jobs(self) -> bool:
        """Return whether the trace has timed jobs, which pruning may have omitted."""
        return self.tables.job_source.get_statistics("last_run_end")["last_run_end"].count() > 0

    def filter_to_window(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Keep the rows that overlap the selected time."""
        return (
            self.drop_untimed_rows(rows).filter(intervals.overlaps_window(self.window_start, self.until))
            if self.has_time_limits
            else rows
        )

    def add_weights(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Keep the rows that overlap the selected time, and add `weight`: their fraction in that time and `nodes`."""
        if self.has_time_limits:
            rows = self.filter_to_window(rows.collect(engine="in-memory")).lazy()
        return rows.with_columns(weight=self.weight)


def compute_node_share(nodes: frozenset[str] | None) -> pl.Expr:
    """Return the fraction of a row's `node_list` that is in `nodes`. None selects all nodes."""
    if nodes is None:
        return pl.lit(1.0)
    return pl.col("node_list").map_batches(
        lambda node_lists: node_ranges.compute_selected_fraction(node_lists, nodes), pl.Float64, is_elementwise=True
    )
