"""Look up the hardware of the nodes that each job ran on, as it was when the job started."""

import math

import polars as pl

from corehours.model import timelines
from corehours.model.expressions import divide_or_null
from corehours.model.intervals import END, START
from corehours.model.tables import Tables
lazy from corehours.model.nodelists.node_ranges import NodeRanges

_CORES, _GPUS, _MEMORY = (
    pl.col("cpu").struct["amount"],
    pl.col("gpu").struct["amount"],
    pl.col("cpu").struct["memory"],
)
_PROPERTIES = {
    "threads_per_core": pl.col("cpu").struct["threads_per_core"],
    "node_cores": _CORES,
    "node_gpus": _GPUS,
    "node_memory": _MEMORY,
    "memory_per_core": divide_or_null(_MEMORY, _CORES),
    "cores_per_gpu": divide_or_null(_CORES, _GPUS),
    "memory_per_gpu": divide_or_null(_MEMORY, _GPUS),
    "idle_watts_per_core": divide_or_null(pl.col("cpu").struct["idle_watts"], _CORES),
    "idle_watts_per_gpu": pl.col("gpu").struct["idle_watts"],
}


def add_node_hardware(tables: Tables, jobs: pl.DataFrame) -> pl.DataFrame:
    """Add the largest value of each of _PROPERTIES among a job's nodes, or null.

    `jobs` needs `cluster`, `node_list` and `start`.
    """
    unknown_properties = [pl.lit(None, pl.Float64).alias(name) for name in _PROPERTIES]
    node_types = _list_node_types(tables)
    if node_types.is_empty():
        return jobs.with_columns(unknown_properties)
    # Jobs on the same nodes share one lookup, unless some hardware changed between their starts.
    period = pl.when(START.is_not_null()).then(
        pl.lit(node_types["start"].unique().sort()).search_sorted(START, "right")
    )
    keys = jobs.select(tables.cluster_name, "node_list", START, period=period).with_columns(
        key=pl.struct("cluster", "node_list", "period").hash()
    )
    allocations = keys.filter(pl.col("key").is_first_distinct()).with_columns(unknown_properties)
    ranges = NodeRanges.from_node_lists(allocations["node_list"])
    for node_type in node_types.rows(named=True):
        node_lists = ranges.select_nodes(node_type["node"]).ranges["node_list"]
        is_in_interval = START.is_between(node_type["start"], node_type["end"], "left")
        ran_on_type = (
            pl.col("cluster").eq_missing(node_type["cluster"])
            & is_in_interval.fill_null(node_type["start"] == -math.inf and node_type["end"] == math.inf)
            & pl.col("node_list").is_in(node_lists.implode())
        )
        allocations = allocations.with_columns(ran_on_type=ran_on_type).with_columns(
            pl.max_horizontal(name, pl.when("ran_on_type").then(pl.lit(node_type[name], pl.Float64)))
            for name in _PROPERTIES
        )
    hardware = keys.select("key").join(allocations.select("key", *_PROPERTIES), "key", "left", maintain_order="left")
    return jobs.with_columns(hardware.drop("key"))


def _list_node_types(tables: Tables) -> pl.DataFrame:
    """Return the list of each cluster's nodes that had the same hardware in the same interval.

    A description holds until the node's next one. The first also applies before it, as a live query has only that.
    """
    key = ("cluster", "node")
    description = pl.struct("amount", "threads_per_core", "memory", "idle_watts")
    nodes = (
        tables.cluster_capacity.filter(pl.col("node").is_not_null(), role="provided")
        .with_columns(timelines.CLOSE_OPEN_BOUNDS)
        .sort("start")
        .with_columns(pl.when(resource=name).then(description).alias(name) for name in ("cpu", "gpu"))
        .with_columns(pl.col("cpu", "gpu").forward_fill().over(key))
        .unique([*key, "start"], keep="last", maintain_order=True)
        .select(*key, START, **_PROPERTIES)
        .filter(pl.col("node_cores") > 0)
        .with_columns(end=START.shift(-1, fill_value=math.inf).over(key))
        .with_columns(start=END.shift(fill_value=-math.inf).over(key))
        .collect()
    )
    return timelines.merge_equal_rows(nodes).group_by("cluster", "start", "end", *_PROPERTIES).agg("node")
