"""Query a Slurm cluster's capacity: its current nodes, its past nodes and sizes, and the downtime of its nodes."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl

from corehours.errors import SchedulerError, warn
from corehours.model import intervals, timelines
from corehours.model.intervals import END, START
from corehours.model.nodelists import node_ranges
from corehours.model.table_registry import conform_to_table
from corehours.readers.formats.slurm import values
from corehours.schedulers.query import Query
from corehours.schedulers.slurm import client
from corehours.schedulers.slurm.privacy import can_see_all_jobs

_RESOURCES = ["cpu", "gpu"]


def fetch_capacity(query: Query) -> pl.DataFrame:
    """Return rows of the table `capacity`, as `model.capacity` describes them, for each cluster of `query`."""
    has_all_jobs = not (query.users or query.jobs) and can_see_all_jobs(query)
    parts = []
    for cluster in _list_clusters(query):
        # With some jobs missing, the capacity that they used would count as idle.
        cluster_parts = [] if has_all_jobs else [_build_markers("provided", math.inf)]
        try:
            cluster_parts += _fetch_intervals(replace(query, cluster=query.cluster and cluster), cluster)
        except SchedulerError as error:
            warn(f"cannot query the capacity: {error}")
        parts += [rows.with_columns(cluster=pl.lit(cluster, pl.String)) for rows in cluster_parts]
    rows = pl.concat([_build_markers("provided", 0).clear(), *parts], how="diagonal_relaxed")
    rows = timelines.convert_to_dated_rows(rows).with_columns(source=pl.lit("sacct"))
    return conform_to_table(rows.lazy(), "capacity").collect()


def _list_clusters(query: Query) -> list[str | None]:
    """Return the names of the queried clusters as sacct prints them, or None in place of names that are unknown."""
    try:
        if query.cluster is None:
            return [client.read_setting("scontrol", "ClusterName").lower() or None]
        if query.cluster.lower() == "all":
            return [*client.read_lines(["sacctmgr", "-nP", "show", "cluster", "format=cluster"])]
    except SchedulerError:
        return [None]
    return [*dict.fromkeys(query.cluster.lower().split(","))]


def _build_markers(role: str, end: float) -> pl.DataFrame:
    """Return the rows that mark the amounts of `role` as unknown until `end`."""
    return pl.DataFrame({"resource": _RESOURCES, "role": role, "start": -math.inf, "end": float(end)})


def _fetch_intervals(query: Query, cluster: str | None) -> list[pl.DataFrame]:
    nodes = _fetch_nodes(query)
    try:
        events = _fetch_events(query, cluster)
    except SchedulerError as error:
        warn(f"the cluster is assumed to have had its current nodes, and any that were down count as idle: {error}")
        provided = nodes.with_columns(start=-math.inf, end=math.inf, role=pl.lit("provided"))
        return [provided, _build_markers("down", math.inf)]
    cluster_events = events.filter(node="")
    # If the site does not account for GPUs, their past number is unknown.
    totals = cluster_events.drop_nulls("amount").select("resource", "amount", START, END)
    provided = nodes.join(_find_memberships(nodes["node"].unique(), cluster_events.filter(resource="cpu")), "node")
    return [
        provided.with_columns(role=pl.lit("provided")),
        totals.with_columns(role=pl.lit("total")),
        _build_downtime(events.filter(pl.col("node") != ""), nodes, totals).with_columns(role=pl.lit("down")),
        _build_markers("down", query.since.timestamp()),
    ]


def _find_memberships(current_nodes: pl.Series, cluster_events: pl.DataFrame) -> pl.DataFrame:
    """Return the intervals in which each of the `current_nodes` was part of the cluster."""
    nodes = current_nodes.to_frame("node")
    if cluster_events.is_empty():
        return nodes.with_columns(start=-math.inf, end=math.inf)
    # The database learns of a new node some minutes after sinfo lists it, so the newest event has all current nodes.
    is_newest = START == START.max()
    has_all_nodes = is_newest | (pl.col("node_list") == "")
    events = cluster_events.with_columns(end=pl.when(is_newest).then(math.inf).otherwise(END))
    earlier_events = events.remove(has_all_nodes)
    earlier_members = earlier_events.with_columns(node=node_ranges.expand_node_lists(earlier_events["node_list"]))
    members = [
        nodes.join(events.filter(has_all_nodes).select(START, END), how="cross"),
        earlier_members.select("node", START, END).explode("node"),
    ]
    return intervals.merge_intervals(pl.concat(members), ["node"])


def _build_downtime(node_events: pl.DataFrame, nodes: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    """Return the amount of each node and resource that was down or drained, over time."""
    key, amount, size = ["node", "resource"], pl.col("amount"), pl.col("size")
    sizes = nodes.select(*key, size=amount)
    # Slurm may leave the event of a removed node open, so it ends when the cluster next shrinks.
    cpu_counts = totals.filter(resource="cpu").sort("start")
    removals = cpu_counts.filter(amount.diff() < 0).select(removal_time="start")
    is_left_open = size.is_null() & END.is_infinite()
    events = (
        node_events.join(sizes, key, "left")
        .sort("start")
        .join_asof(removals, left_on="start", right_on="removal_time", strategy="forward")
        .with_columns(
            # The event of a degraded node lists only the drained part. That of a removed node is all that is known.
            amount=pl.when(pl.col("is_degraded") | size.is_null()).then(amount.fill_null(0)).otherwise(size),
            end=pl.when(is_left_open).then(pl.coalesce("removal_time", "end")).otherwise("end"),
        )
    )
    # Events may overlap, but no more than the entire node can be down.
    limits = events.group_by(key).agg(limit=size.fill_null(amount).max())
    return (
        intervals.sweep_amounts(events, key)
        .filter(amount > 0)
        .join(limits, key)
        .select(*key, "start", "end", amount.clip(upper_bound="limit"))
    )


def _fetch_nodes(query: Query) -> pl.DataFrame:
    """Return a row for each current node and resource."""
    cluster_options = client.build_cluster_options(query.cluster)
    command = ["sinfo", *cluster_options, "--all", "--noheader", "--Node", "--format=%N|%R|%c|%Z|%m|%G"]
    listing = _read_table(command, ["node", "queue", "cpu", "threads", "memory", "gres"])
    if listing.is_empty():
        raise SchedulerError("sinfo lists no nodes")
    nodes = listing.group_by("node").agg(pl.exclude("queue").first(), queues=pl.col("queue").sort())
    return _unpivot_resources(
        nodes.select(
            "node",
            "queues",
            cpu=values.parse_quantity(nodes["cpu"]).fill_null(0),
            gpu=values.count_gres_gpus(nodes["gres"]).fill_null(0),
            threads_per_core=values.parse_quantity(nodes["threads"]),
            memory=values.parse_quantity(nodes["memory"] + "M"),
        )
    )


def _fetch_events(query: Query, cluster: str | None) -> pl.DataFrame:
    """Return the intervals in which a node was down and, with an empty `node`, those of each size of the cluster."""
    if cluster is None:
        raise SchedulerError("the cluster's name is unknown, so its events cannot be queried; pass `cluster=`")
    start = client.format_timestamp(query.since)
    end = client.format_timestamp(max(query.until, datetime.now(UTC)) + timedelta(seconds=1))
    command = ["sacctmgr", "-nP", "show", "event", f"cluster={cluster}", f"start={start}", f"end={end}"]
    events = _read_table(
        [*command, "format=nodename,start,end,state,tres,clusternodes"],
        ["node", "start", "end", "state", "tres", "node_list"],
    )
    amounts = values.parse_tres(events["tres"]).struct.unnest()
    return _unpivot_resources(
        events.select(
            "node",
            "node_list",
            START.cast(pl.Int64, strict=False).cast(pl.Float64),
            END.cast(pl.Int64, strict=False).cast(pl.Float64).fill_null(math.inf),
            amounts["cpu"],
            amounts["gpu"],
            is_degraded=pl.col("state").str.starts_with("DEG"),
        )
    ).filter(START < END)


def _read_table(command: list[str], columns: list[str]) -> pl.DataFrame:
    return pl.DataFrame(client.read_rows(command, len(columns)), dict.fromkeys(columns, pl.String), orient="row")


def _unpivot_resources(table: pl.DataFrame) -> pl.DataFrame:
    """Replace the columns `cpu` and `gpu` with `resource` and `amount`."""
    other_columns = [name for name in table.columns if name not in _RESOURCES]
    return table.unpivot(_RESOURCES, index=other_columns, variable_name="resource", value_name="amount")
