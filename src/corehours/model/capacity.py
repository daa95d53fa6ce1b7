"""Combine the capacity that schedulers recorded with that of the site file, so that nothing counts twice.

For the time in which a scheduler lists the nodes of a cluster, that list is the cluster. The site file gives the nodes
at all other times, and the properties that the list lacks, such as watts. A list without a start is only assumed to
hold in the past, so the site file takes precedence over it. A node is down whenever either says so.

Three kinds of row have no `node`:

- `total` is the size of the whole cluster. It becomes a `provided` row for its difference from the sum of the nodes.
- `provided` with a null `amount`: the scheduler hid other users' jobs.
- `down` with a null `amount`: the downtime was not recorded.
"""

import math

import polars as pl

from corehours.model import intervals, timelines
from corehours.model.intervals import END, START
from corehours.model.table_registry import conform_to_table

NODE_KEY = ("cluster", "resource", "node")
_POOL_KEY = ("cluster", "resource")
_NODE_PROPERTIES = ("amount", "queues", "threads_per_core", "memory", "idle_watts", "peak_watts")
_AMOUNT = pl.col("amount")

HAS_NODE = pl.col("node").is_not_null()
IS_UNKNOWN_MARKER = ~HAS_NODE & _AMOUNT.is_null()


def combine_capacity(recorded_rows: pl.DataFrame, site_rows: pl.DataFrame) -> pl.DataFrame:
    """Return the effective rows of `capacity`. Those of one cluster, node, resource and role are disjoint in time."""
    recorded, site = timelines.convert_to_timeline(recorded_rows), timelines.convert_to_timeline(site_rows)
    # Several stores may have recorded the same cluster.
    has_identity = HAS_NODE | (pl.col("role") == "total")
    recorded = pl.concat(
        [timelines.remove_overlaps(recorded.filter(has_identity), [*NODE_KEY, "role"]), recorded.remove(has_identity)]
    )
    site_nodes, site_outages = site.filter(role="provided"), site.filter(role="down")
    listed = _drop_assumed_rows(recorded.filter(~IS_UNKNOWN_MARKER, role="provided"), site_nodes)
    unlisted = timelines.subtract_timeline(site_nodes, listed, ["cluster"])
    provided = pl.concat([_add_site_properties(listed, site_nodes), unlisted])
    totals = recorded.filter(role="total")
    without_downtime = pl.concat([unlisted, timelines.subtract_timeline(totals, listed, ["cluster"])])
    without_downtime = without_downtime.join(site_outages, "cluster", "anti", nulls_equal=True)
    parts = [
        provided,
        _compute_size_corrections(totals, provided),
        _compute_downtime(recorded.filter(HAS_NODE, role="down"), site_outages, provided.filter(HAS_NODE)),
        recorded.filter(~HAS_NODE, IS_UNKNOWN_MARKER | (pl.col("role") == "down")),
        intervals.merge_intervals(without_downtime, _POOL_KEY).with_columns(role=pl.lit("down")),
    ]
    rows = pl.concat(parts, how="diagonal").sort("cluster", "role", "resource", "node", "start", nulls_last=True)
    return conform_to_table(timelines.convert_to_dated_rows(rows).lazy(), "capacity").collect()


def _drop_assumed_rows(listed: pl.DataFrame, site_nodes: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows of `listed` that have no start, for the clusters whose node sizes are in `site_nodes`."""
    is_assumed = START == -math.inf
    assumed = listed.filter(is_assumed)
    described_clusters = site_nodes.drop_nulls("amount").select("cluster").unique()
    # A later change is a row with a start. It describes only some of the nodes, so it is dropped as well.
    replaced = intervals.merge_intervals(assumed.join(described_clusters, "cluster"), ["cluster"])
    return timelines.subtract_timeline(listed, replaced, ["cluster"])


def _add_site_properties(listed: pl.DataFrame, site_nodes: pl.DataFrame) -> pl.DataFrame:
    """Fill the null properties of the `listed` nodes from `site_nodes`, splitting a row where those change."""
    described = timelines.intersect_timelines(listed, site_nodes, NODE_KEY)
    described = described.with_columns(pl.coalesce(name, f"{name}_right") for name in _NODE_PROPERTIES)
    return pl.concat([described.select(listed.columns), timelines.subtract_timeline(listed, site_nodes, NODE_KEY)])


def _compute_size_corrections(totals: pl.DataFrame, provided: pl.DataFrame) -> pl.DataFrame:
    """Return the rows that bring the sum of `provided` to `totals`, for example for nodes that were removed since."""
    columns = (*_POOL_KEY, START, END)
    sums = intervals.sweep_amounts(provided.drop_nulls("amount"), _POOL_KEY)
    sums = timelines.intersect_timelines(sums, totals.select(columns), _POOL_KEY)
    differences = pl.concat([totals.select(*columns, _AMOUNT), sums.select(*columns, -_AMOUNT)])
    corrections = intervals.sweep_amounts(differences, _POOL_KEY).filter(_AMOUNT != 0)
    return corrections.with_columns(role=pl.lit("provided"))


def _compute_downtime(recorded: pl.DataFrame, site_outages: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Return the amount that was down of each of the `nodes`, and the `recorded` downtime of nodes without a row."""
    nodes = nodes.with_row_index("row")
    sizes = nodes.drop_nulls("amount").select(*NODE_KEY, "row", START, END, size=_AMOUNT)
    outages = pl.concat([recorded, site_outages]).select(*NODE_KEY, START, END, _AMOUNT)
    outages = timelines.intersect_timelines(outages, sizes, NODE_KEY).with_columns(_AMOUNT.fill_null(pl.col("size")))
    downtime = (
        intervals.sweep_amounts(outages, ["row", "size"])
        .filter(_AMOUNT > 0)
        .select("row", START, END, _AMOUNT.clip(upper_bound="size"))
    )
    downtime = timelines.merge_equal_rows(downtime).join(nodes.drop("start", "end", "amount"), "row")
    unsized = timelines.subtract_timeline(recorded.drop_nulls("amount"), sizes, NODE_KEY)
    return pl.concat([downtime.drop("row").with_columns(role=pl.lit("down")), unsized], how="diagonal")
