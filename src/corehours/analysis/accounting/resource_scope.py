"""What a utilization view measures: the resource, its capacity, the window and the groups."""

from dataclasses import dataclass, replace

import polars as pl

from corehours.analysis.accounting.capacity import Capacity, resolve_capacity
from corehours.analysis.accounting.window import Window, resolve_window, select_coverage
from corehours.analysis.groups import GroupKeys, create_group_keys
from corehours.errors import UsageError, log_note, require_known
from corehours.model import intervals
from corehours.model.filters import require_entity_columns
from corehours.model.intervals import END, START
from corehours.model.jobs.derived import RESOURCE_COLUMNS
from corehours.model.selection import Selection
lazy from corehours.model.nodelists import node_ranges


@dataclass(frozen=True, kw_only=True)
class ResourceScope:
    resource: str
    capacity: Capacity
    window: Window | None
    coverage: pl.DataFrame  # see `select_coverage`
    by: list[str]
    group_keys: GroupKeys
    capacity_keys: GroupKeys  # the group keys for which each value has its own capacity
    nodes: frozenset[str] | None  # the nodes that the view is restricted to
    split_idle: bool
    hidden_roles: set[str]  # unknown in some of the window; `provided` stands for other users' jobs
    is_work_known: bool = True  # `sum_intervals` determines it

    @property
    def is_capacity_known(self) -> bool:
        return self.window is not None and self.capacity.origin is not None

    @property
    def is_downtime_known(self) -> bool:
        return self.capacity.origin == "cluster" and "down" not in self.hidden_roles

    @property
    def are_other_jobs_visible(self) -> bool:
        return "provided" not in self.hidden_roles

    def split_by_node(self, rows: pl.DataFrame, amount_column: str) -> pl.DataFrame:
        """When grouping by node, divide `amount_column` evenly among the nodes of each row.

        Until this call the key holds whole node lists. Call it once the times are aggregated, as it multiplies rows.
        """
        node_key = next((key for key, name in self.group_keys.items() if name == "node"), None)
        return node_ranges.distribute_over_nodes(rows, node_key, amount_column, self.nodes) if node_key else rows


def resolve_scope(
    selection: Selection,
    resource: str,
    capacity_amount: float | None,
    by: list[str],
    *,
    split_idle: bool,
    instant: float | None,
) -> ResourceScope:
    """With an `instant`, no job of another time is read. The window is still that of `selection`."""
    require_known("resource", [resource], RESOURCE_COLUMNS)
    if columns := [name for name in by if name not in ("activity", "node")]:
        require_entity_columns(selection.tables, columns)
    if split_idle and not selection.tables.has_sessions:
        raise UsageError("`split_idle=True` requires a pilot session: no other source records which cores were held")
    read_selection = selection if instant is None else replace(selection, since=instant, until=instant)
    capacity = resolve_capacity(read_selection, resource, capacity_amount)
    window = resolve_window(selection, capacity)
    hidden_roles = _list_hidden_roles(capacity, window)
    if capacity.origin == "cluster" and ("provided" in hidden_roles or not _overlaps_window(capacity, window)):
        capacity = replace(capacity, origin=None, rows=None, excluded_rows=None)
    group_keys = create_group_keys(name for name in by if name != "activity")
    nodes = selection.nodes
    if selection.queues is not None and capacity.origin == "cluster" and capacity.rows is not None:
        nodes = frozenset(capacity.rows["node"].drop_nulls())
    return ResourceScope(
        resource=resource,
        capacity=capacity,
        window=window,
        coverage=select_coverage(selection, capacity),
        by=by,
        group_keys=group_keys,
        capacity_keys={key: name for key, name in group_keys.items() if capacity.is_known_for_each(name)},
        nodes=nodes,
        split_idle=split_idle,
        hidden_roles=hidden_roles,
    )


def _list_hidden_roles(capacity: Capacity, window: Window | None) -> set[str]:
    markers = capacity.markers.filter(START < window.end, END > window.start) if window else capacity.markers
    hidden_roles = set(markers["role"])
    if "provided" in hidden_roles:
        log_note("other users' jobs are not visible, so the idle time is unknown")
    return hidden_roles


def _overlaps_window(capacity: Capacity, window: Window | None) -> bool:
    if capacity.rows is None or window is None:
        return False
    return capacity.rows.filter(intervals.overlaps_window(*window))["amount"].count() > 0
