"""The jobs that the tests use, and their nodes as ranges of indices."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from corehours.model.expressions import hash_columns
from corehours.model.intervals import END, LENGTH, START
from corehours.model.jobs.job_groups import GROUP_INPUT_COLUMNS, add_job_groups
from corehours.model.nodelists.node_ranges import NodeRanges
from corehours.model.schema import UNFINISHED_STATES
from corehours.model.selection import Selection
from corehours.model.tables import Tables

_JOB_COLUMNS = ("entity", "queue", "state", "node_list", "start", "end", "duration")


class Allocations(NamedTuple):
    """An allocation is a distinct node list of one cluster."""

    jobs: pl.DataFrame  # with `allocation`, `job_group`, and `context`: a key for user, queue, node type and size
    ranges: pl.DataFrame  # `allocation`, and the `start` and `end` of each of its ranges of node indices
    nodes: pl.DataFrame  # `index`, `cluster` and `node`, in order of `index`
    epoch_count: int  # of which the jobs are one

    def list_members(self, indices: Iterable[int]) -> pl.DataFrame:
        """Return a row for each `allocation` and each node `index` of `indices` that it contains."""
        sorted_indices = pl.Series("index", sorted(indices), pl.Int64)
        positions = pl.int_ranges(*(sorted_indices.search_sorted(self.ranges[bound]) for bound in ("start", "end")))
        members = self.ranges.select("allocation", position=positions).explode("position").drop_nulls()
        return members.select("allocation", sorted_indices.gather(members["position"]))


def index_allocations(selection: Selection, epoch_count: int) -> Allocations:
    """Index the nodes of all jobs that ended and overlap the selected time, whether or not they are selected."""
    tables = selection.tables
    jobs = (
        tables.jobs.filter(pl.col("node_list").is_not_null(), pl.col("started").ne_missing(False))
        .filter(~pl.col("state").is_in(UNFINISHED_STATES))
        .select({*_JOB_COLUMNS, *GROUP_INPUT_COLUMNS})
    )
    state = pl.col("state")
    rows = (
        add_job_groups(selection.add_weights(jobs))
        .with_columns(cluster=tables.cluster_name)
        .select(
            *("entity", "cluster", "node_list", "job_group", "is_named", "start", "duration"),
            allocation=hash_columns(pl.col("cluster"), pl.col("node_list")),
            context=hash_columns(pl.col("cluster"), pl.col("user"), pl.col("queue")),
            time=pl.coalesce("end", "start"),
            is_completed=state == "completed",
            is_failed=state.is_in(["failed", "node_fail"]),
            is_timeout=state == "timeout",
        )
        .collect(engine="in-memory")
    )
    nodes, ranges = _index_nodes(rows.select("allocation", "cluster", "node_list").unique("allocation"))
    shapes = ranges.group_by("allocation").agg(START.min(), size_class=LENGTH.sum().log(2).ceil())
    node_type = pl.lit(_classify_nodes(tables, nodes).gather(shapes["start"]))
    shapes = shapes.select("allocation", shape=hash_columns(node_type, pl.col("size_class")))
    rows = rows.drop("cluster", "node_list").join(shapes, "allocation", maintain_order="left")
    return Allocations(rows.with_columns(pl.col("context") ^ pl.col("shape")).drop("shape"), ranges, nodes, epoch_count)


def _index_nodes(allocations: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `Allocations.nodes` and `ranges`. Clusters have separate indices, as they may use the same node names."""
    node_parts, range_parts = [], []
    node_count = 0
    for part in allocations.sort("cluster").partition_by("cluster") or [allocations]:
        names, ranges = NodeRanges.from_node_lists(part["node_list"])
        node_parts.append(names.to_frame("node").with_columns(cluster=pl.lit(part["cluster"].first(), pl.String)))
        range_parts.append(ranges.join(part, "node_list").select("allocation", pl.col("start", "end") + node_count))
        node_count += len(names)
    return pl.concat(node_parts).with_columns(index=pl.int_range(pl.len())), pl.concat(range_parts)


def _classify_nodes(tables: Tables, nodes: pl.DataFrame) -> pl.Series:
    """Return a key for the type of each node: the letters of a numbered name, and its CPUs and memory if known."""
    hardware = (
        tables.cluster_capacity.filter(pl.col("node").is_not_null(), resource="cpu", role="provided")
        .group_by("cluster", "node")
        .agg(pl.max("amount"), pl.max("memory").log(2).round())  # Equal nodes report slightly different memory.
        .collect()
    )
    letters = pl.col("node").str.extract("^([^0-9]*)[0-9]")
    nodes = nodes.join(hardware, ["cluster", "node"], "left", nulls_equal=True, maintain_order="left")
    return nodes.select(pl.struct(letters, "amount", "memory").hash()).to_series()


def sum_by_node(rows: pl.DataFrame, ranges: pl.DataFrame, by: str | None = None) -> pl.DataFrame:
    """Sum the numeric columns of `rows` for each node `index` of their `allocation`, and each value of `by`.

    A running sum over the bounds of the `ranges` avoids a row for each job and node.
    """
    keys = [by] if by else []
    amounts = pl.exclude("allocation", "start", "end", "index", *keys)
    totals = rows.lazy().group_by("allocation", *keys).agg(amounts.sum().cast(pl.Float64)).with_columns(depth=1.0)
    totals = totals.join(ranges.lazy(), "allocation")
    changes = pl.concat([totals.select(*keys, amounts, index=START), totals.select(*keys, -amounts, index=END)])
    index = pl.col("index")
    return (
        changes.group_by(*keys, index)
        .sum()
        .sort(*keys, index)
        .select(*keys, amounts.cum_sum().round(6).abs(), index=pl.int_ranges(index, index.shift(-1, fill_value=0)))
        .filter(pl.col("depth") > 0)
        .drop("depth")
        .explode("index")
        .collect()
    )
