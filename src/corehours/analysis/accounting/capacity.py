"""Decide which capacity utilization is measured against: the user's number, the clusters' or the pilots'."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from corehours.analysis.accounting import nesting
from corehours.analysis.accounting.site_match import drop_other_machines
from corehours.errors import UsageError
from corehours.model import timelines
from corehours.model.capacity import IS_UNKNOWN_MARKER
from corehours.model.expressions import has_rows
from corehours.model.intervals import LENGTH
from corehours.model.job_extent import JobExtent
from corehours.model.jobs.derived import RESOURCE_COLUMNS
from corehours.model.jobs.lookup import TimeRange
from corehours.model.partitions import split_selection
from corehours.model.selection import Selection

_PILOT_GROUPS = ("source", "session", "pilot")  # columns that are constant within a pilot
_AMOUNT = pl.col("amount")


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """The capacity of one resource. It has a constant `amount`, recorded `rows`, or neither if it is unknown."""

    origin: Literal["user", "cluster", "pilots"] | None
    clusters: pl.Series  # those that the selection is about; null stands for the jobs that belong to none
    markers: pl.DataFrame  # the intervals in which a `role` is unknown; see `model.capacity`
    amount: float | None = None
    rows: pl.DataFrame | None = None  # intervals with the role `provided` or `down`; an open bound is infinite
    excluded_rows: pl.DataFrame | None = None  # the clusters' rows that are outside the selected queues and nodes

    def is_known_for_each(self, column: str) -> bool:
        """Return whether each value of `column`, such as each node or each pilot, has its own capacity."""
        if self.rows is None:
            return False
        has_no_node = self.rows["node_list"].is_null()
        if self.origin == "cluster":
            # A row without a node is a change in the cluster's size, and is harmless.
            return column == "cluster" or (column == "node" and not has_no_node.all())
        # A pilot without a node list would lose its tasks when grouped by node.
        return column in _PILOT_GROUPS or (column == "node" and not has_no_node.any())


def validate_capacity(amount: float | None, resource: str = "cpu") -> None:
    if amount is not None and not 0 < amount < math.inf:
        raise UsageError(f"`capacity=` must be a number of {RESOURCE_COLUMNS[resource]} above 0, not {amount}")


def resolve_capacity(
    selection: Selection, resource: str, amount: float | None, *, includes_host_jobs: bool = True
) -> Capacity:
    """Return the user's `amount`, else the pilots' capacity if all selected work ran in pilots, else the clusters'.

    Without `includes_host_jobs`, the batch job that a pilot ran in counts as work outside the pilots.
    """
    validate_capacity(amount, resource)
    tables = selection.tables
    clusters = list_selected_clusters(selection)
    rows = (
        tables.capacity.filter(pl.col("resource") == resource, pl.col("entity").is_null())
        .join(clusters.to_frame().lazy(), "cluster", "semi", nulls_equal=True)
        .with_columns(*timelines.CLOSE_OPEN_BOUNDS, node_list="node")
        .collect()
    )
    markers, rows = rows.filter(IS_UNKNOWN_MARKER), rows.remove(IS_UNKNOWN_MARKER)
    if amount is not None:
        return Capacity(origin="user", clusters=clusters, markers=markers, amount=amount)
    if tables.has_sessions:
        sessions = replace(selection, tables=tables.select_sessions())
        holds = sessions.tables.holds.filter(sessions.is_on_selected_cluster, resource=resource)
        if includes_host_jobs and tables.has_jobs:
            holds = nesting.subtract_nested_holds(sessions.tables, resource, holds, split_idle=False)
        pilot_rows = _select_pilot_capacity(sessions, resource, holds)
        if pilot_rows is not None and not _has_other_batch_jobs(selection, resource):
            has_pilot_work = not tables.pilots.capacity.is_empty() and has_rows(holds.filter(sessions.is_selected))
            if has_pilot_work or rows.is_empty():
                return Capacity(origin="pilots", clusters=clusters, markers=markers.clear(), rows=pilot_rows)
    if not tables.window and tables.recorded_clusters.is_empty() and not tables.machine.cores:
        rows = drop_other_machines(selection, rows)
    is_selected = match_selected_nodes(selection)
    if not rows.filter(is_selected)["amount"].count():
        return Capacity(origin=None, clusters=clusters, markers=markers)
    return Capacity(
        origin="cluster",
        clusters=clusters,
        markers=markers,
        rows=rows.filter(is_selected),
        excluded_rows=rows.remove(is_selected),
    )


def list_selected_clusters(selection: Selection) -> pl.Series:
    """Return the selected clusters among those that the source has records of. The site file may describe more."""
    tables = selection.tables
    clusters = pl.concat([JobExtent(tables).list_clusters(), tables.recorded_clusters]).to_frame()
    return clusters.filter(True, *selection.cluster_conditions).select(tables.cluster_name.unique().sort()).to_series()


def match_selected_nodes(selection: Selection) -> pl.Expr:
    is_selected = pl.lit(True)
    if selection.queues is not None:
        is_selected &= pl.col("queues").list.set_intersection(list(selection.queues)).list.len() > 0
    if selection.nodes is not None:
        is_selected &= pl.col("node").is_in(list(selection.nodes))
    return is_selected.fill_null(False)


def _has_other_batch_jobs(selection: Selection, resource: str) -> bool:
    """Return whether a selected batch job that hosts no pilot held `resource` at any time."""
    if not selection.tables.has_jobs:
        return False
    job_filter = replace(selection.job_filter, time_range=TimeRange()).add_condition(~selection.tables.is_host_job)
    return any(split_selection(selection, job_filter=job_filter).map_step(_has_selected_holds, resource))


def _has_selected_holds(partition: Selection, resource: str) -> bool:
    return has_rows(partition.tables.holds.filter(partition.is_selected, resource=resource))


def _select_pilot_capacity(selection: Selection, resource: str, holds: pl.LazyFrame) -> pl.DataFrame | None:
    """Return what the selected pilots provided, plus what their batch jobs held outside them.

    Return None if a pilot's size is unknown, or if a selected batch job hosts no pilot.
    """
    tables, is_in_scope = selection.tables, selection.match_entities(selection.capacity_conditions)
    pilot_rows = tables.pilots.capacity.filter(pl.col("resource") == resource, is_in_scope)
    if pilot_rows["amount"].has_nulls() or has_rows(
        holds.filter(nesting.is_outside_pilots(tables), selection.is_selected)
    ):
        return None
    host_job_rows = holds.filter(nesting.is_host_job(tables), is_in_scope)
    return (
        pl.concat([pilot_rows.with_columns(node_list="node", duration=LENGTH).lazy(), host_job_rows], how="diagonal")
        .with_columns(_AMOUNT * selection.node_share, role=pl.lit("provided"))
        .drop_nulls("amount")
        .select("entity", "role", "node_list", "amount", "start", "end")
        .collect()
    )
