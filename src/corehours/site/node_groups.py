"""Convert a cluster's node groups and outages to rows of the table `capacity`."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from corehours.common.config_files import parse_integer, parse_memory_size, require_text
from corehours.model.jobs.derived import RESOURCE_COLUMNS
from corehours.model.site import INTERVAL_SCHEMA
from corehours.model.table_registry import TABLES
from corehours.site.entries import Entry, parse_names, parse_node_names, parse_number
from corehours.site.problems import ProblemList
from corehours.site.validity import Validity, find_overlaps
lazy from corehours import nodes

_WATT_KEYS = {"cpu": ("idle_watts", "peak_watts"), "gpu": ("gpu_idle_watts", "gpu_peak_watts")}


class NodeEntry(NamedTuple):
    """A node group or an outage. `rows` has the capacity columns that each node has, for each resource."""

    node_names: list[str]
    validity: Validity
    location: str
    rows: list[dict[str, Any]]


def parse_node_groups(cluster: Entry, timezone: str) -> list[NodeEntry]:
    groups = [_parse_node_group(entry, timezone) for entry in cluster.iter_entries("node_groups", "a node group")]
    _report_overlaps([group for group in groups if group.rows], cluster.problems)
    return groups


def _parse_node_group(entry: Entry, timezone: str) -> NodeEntry:
    node_names = entry.parse_required_value("nodes", parse_node_names) or []
    validity = entry.parse_validity(timezone)
    amounts = {
        "cpu": entry.parse_value("cores", parse_integer),
        "gpu": entry.parse_value("gpus", partial(parse_integer, minimum=0)),
    }
    node_columns = {
        "role": "provided",
        "queues": entry.parse_value("queues", parse_names),
        "threads_per_core": entry.parse_value("threads_per_core", parse_integer),
        "memory": entry.parse_value("memory", parse_memory_size),
    }
    rows = []
    for resource, amount in amounts.items():
        idle_watts, peak_watts = _parse_watts(entry, *_WATT_KEYS[resource])
        if resource == "cpu" or (amount, idle_watts, peak_watts) != (None, None, None):
            watts = {"idle_watts": idle_watts, "peak_watts": peak_watts}
            rows.append({"resource": resource, "amount": amount, **watts, **node_columns})
    return NodeEntry(node_names, validity, entry.location, rows if entry.is_valid else [])


def _parse_watts(entry: Entry, idle_key: str, peak_key: str) -> tuple[float | None, float | None]:
    idle_watts, peak_watts = entry.parse_value(idle_key, parse_number), entry.parse_value(peak_key, parse_number)
    if idle_watts is not None and peak_watts is not None and peak_watts < idle_watts:
        message = f"{peak_key} ({peak_watts:g}) must not be below {idle_key} ({idle_watts:g})"
        entry.problems.add_problem(entry.get_location(peak_key), message)
    return idle_watts, peak_watts


def _report_overlaps(groups: Sequence[NodeEntry], problems: ProblemList) -> None:
    records = [(group.node_names, *group.validity, index) for index, group in enumerate(groups)]
    rows = pl.DataFrame(records, {"node": pl.List(pl.String), **INTERVAL_SCHEMA, "group": pl.Int64}, orient="row")
    overlaps = find_overlaps(rows.explode("node"), ["node"])
    for index, other_index, names in overlaps.group_by("group", "group_other").agg("node").sort("group").rows():
        problems.add_problem(
            groups[index].location,
            f"the node group at {groups[other_index].location} also has {nodes.fold(','.join(names))} at the same "
            "time; list a node once with all its queues, or separate the groups with since and until",
        )


def parse_outages(cluster: Entry, timezone: str) -> list[NodeEntry]:
    outages = []
    for entry in cluster.iter_entries("outages", "an outage"):
        node_names = entry.parse_required_value("nodes", parse_node_names) or []
        entry.parse_value("reason", require_text)
        validity = entry.parse_validity(timezone)
        if validity == Validity() and entry.is_valid:
            entry.problems.add_problem(entry.location, "an outage needs since, until or both")
        rows = [{"role": "down", "resource": resource} for resource in RESOURCE_COLUMNS]
        outages.append(NodeEntry(node_names, validity, entry.location, rows))
    return outages


def report_unknown_nodes(outages: Iterable[NodeEntry], known_names: Collection[str], problems: ProblemList) -> None:
    for outage in outages:
        if unknown_names := [name for name in outage.node_names if name not in known_names]:
            problems.add_problem(
                outage.location,
                f"the outage is on {nodes.fold(','.join(unknown_names))}, but the cluster's nodes are "
                f"{nodes.fold(','.join(known_names))}; correct the name, or add a node group",
            )


def build_capacity_rows(entries: Sequence[NodeEntry], cluster: str, source: str) -> pl.DataFrame:
    """Return a row for each node and resource of `entries`."""
    schema = TABLES["capacity"].recorded_schema
    records = [
        {"source": source, "cluster": cluster, "node": entry.node_names, **row}
        | {"start_time": entry.validity.since, "end_time": entry.validity.until}
        for entry in entries
        for row in entry.rows
    ]
    return pl.DataFrame(records, {**schema, "node": pl.List(pl.String)}).explode("node")
