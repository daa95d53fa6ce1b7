"""Divide clusters into pools: the nodes of the queues that are connected through shared nodes.

A job that waits in a queue could use only the nodes of that pool. The default pool of a cluster has its other capacity,
such as nodes with unknown queues, which any job may have waited for.
"""

from dataclasses import dataclass

import polars as pl

from corehours.model import intervals
lazy from corehours.model.nodelists.node_ranges import NodeRanges

_POOL = pl.col("pool")
_NODES_SCHEMA = pl.Schema({"cluster": pl.String(), "node": pl.String(), "queues": pl.List(pl.String)})


@dataclass(frozen=True)
class QueuePools:
    """A pool is a number that is unique among all clusters."""

    defaults: dict[str | None, int]  # of each cluster
    by_queue: dict[tuple[str | None, str], int]
    by_node: pl.DataFrame  # cluster, node, pool

    @classmethod
    def from_clusters(cls, clusters: pl.Series, nodes: pl.DataFrame | None = None) -> QueuePools:
        """Connect the `queues` of each `node` of each `cluster` in `nodes`. Without them, each cluster is one pool."""
        nodes = _NODES_SCHEMA.to_frame() if nodes is None else nodes
        memberships = nodes.select("cluster", "node", queue="queues").explode("queue").drop_nulls(["node", "queue"])
        labels = memberships.unique().with_columns(pool=pl.struct("cluster", "queue").rank("dense") + len(clusters))
        node_minimum, queue_minimum = (_POOL.min().over("cluster", name) for name in ("node", "queue"))
        while not labels.equals(spread := labels.with_columns(node_minimum).with_columns(queue_minimum)):
            labels = spread
        queue_pools, node_pools = (labels.drop(name).unique().sort(pl.all()) for name in ("node", "queue"))
        by_queue = {(cluster, queue): pool for cluster, queue, pool in queue_pools.rows()}
        return cls({cluster: pool for pool, cluster in enumerate(clusters)}, by_queue, node_pools)

    @property
    def has_nodes(self) -> bool:
        return not self.by_node.is_empty()

    def find_resource_pools(self, rows: pl.DataFrame) -> pl.Expr:
        """Return the `pool` of each of the `rows`, from its `cluster` and `node_list` where these matter."""
        pools = pl.lit(None, pl.UInt32)
        for cluster, default in self.defaults.items():
            is_in_cluster = pl.col("cluster").eq_missing(cluster) if len(self.defaults) > 1 else pl.lit(True)
            pool = pl.lit(default, pl.UInt32)
            if not (nodes := self.by_node.filter(pl.col("cluster").eq_missing(cluster))).is_empty():
                node_lists = rows.select("node_list", is_in_cluster=is_in_cluster).filter("is_in_cluster")["node_list"]
                names, ranges = NodeRanges.from_node_lists(node_lists, nodes["node"].to_list())
                # A job's nodes are all in its queue, so any of them gives the pool.
                first_nodes = ranges.unique("node_list", keep="first")
                first_nodes = first_nodes.select("node_list", node=names.gather(first_nodes["start"])).join(
                    nodes, "node"
                )
                pool = pl.col("node_list").replace_strict(first_nodes["node_list"], first_nodes["pool"], default=pool)
            pools = pl.when(is_in_cluster).then(pool).otherwise(pools)
        return pools.alias("pool")

    def list_wait_keys(self, cluster_name: pl.Expr) -> list[pl.Expr]:
        """Return the columns of jobs that `merge_waits` needs."""
        return [cluster_name, pl.col("queue")] if self.has_nodes or len(self.defaults) > 1 else []

    def merge_waits(self, waits: pl.DataFrame) -> dict[int, pl.DataFrame]:
        """Return the union of the `waits` that apply to each pool."""
        if "queue" not in waits:
            return {} if waits.is_empty() else {0: intervals.merge_intervals(waits)}
        parts: dict[int, list[pl.DataFrame]] = {}
        for (cluster, queue), queue_waits in waits.partition_by("cluster", "queue", as_dict=True).items():
            merged_waits = intervals.merge_intervals(queue_waits)
            for pool in self._list_pools(cluster, queue):
                parts.setdefault(pool, []).append(merged_waits)
        return {pool: intervals.merge_intervals(pl.concat(frames)) for pool, frames in parts.items()}

    def _list_pools(self, cluster: str | None, queues: str | None) -> set[int]:
        """Return the pools that a job waits for. A pending job may name several `queues`, and null means any."""
        pools = {
            pool
            for (pool_cluster, queue), pool in self.by_queue.items()
            if pool_cluster == cluster and (queues is None or queue in queues.split(","))
        }
        return pools | {self.defaults[cluster]}
