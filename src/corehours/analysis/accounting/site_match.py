"""Check that the nodes of the site file are those that the jobs ran on."""

from dataclasses import replace

import polars as pl

from corehours.errors import format_count, log_note, warn
from corehours.model.jobs.lookup import JobFilter
from corehours.model.partitions import fold_frames, split_selection
from corehours.model.selection import Selection
lazy from corehours.model.nodelists.node_ranges import NodeRanges, build_natural_sort_key

_USED_NODES = pl.Schema({"cluster": pl.String, "node": pl.String})


def drop_other_machines(selection: Selection, site_rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the `site_rows` of each cluster whose jobs all ran on other nodes, as in a log from another site.

    Warn about the other nodes that were used in the selected time.
    """
    if site_rows.is_empty():
        return site_rows
    tables = selection.tables
    job_filter = replace(selection.machine_filter, required_column="node_list")
    partitioning = split_selection(selection, job_filter=job_filter)
    all_used_nodes = fold_frames(partitioning.map_cached_step(_list_used_nodes), pl.DataFrame.unique)
    for cluster in site_rows["cluster"].drop_nulls().unique().sort():
        listed_nodes = tables.site.capacity.filter(role="provided", cluster=cluster)["node"]
        used_nodes = all_used_nodes.filter(cluster=cluster)
        unlisted_nodes = used_nodes.remove(pl.col("node").is_in(listed_nodes.implode()))
        if len(unlisted_nodes) == len(used_nodes) and _is_other_machine(selection, cluster, listed_nodes):
            log_note(f"no job ran on a node that the site file lists for cluster {cluster!r}")
            site_rows = site_rows.filter(pl.col("cluster") != cluster)
        elif len(unlisted_nodes):
            first_node = unlisted_nodes.sort(build_natural_sort_key(pl.col("node")))["node"][0]
            warn(
                f"jobs ran on {format_count(len(unlisted_nodes), 'node')} that the site file's capacity lacks, such as "
                f"{first_node!r}; `corehours site check` lists them"
            )
    return site_rows


def _is_other_machine(selection: Selection, cluster: str, listed_nodes: pl.Series) -> bool:
    """Return whether the jobs of `cluster` name nodes, and at no time one of the `listed_nodes`."""
    job_filter = JobFilter((selection.tables.cluster_name == cluster,), required_column="node_list")
    has_nodes = False
    for used_nodes in split_selection(selection, job_filter=job_filter).map_cached_step(_list_used_nodes):
        if used_nodes["node"].is_in(listed_nodes.implode()).any():
            return False
        has_nodes |= not used_nodes.is_empty()
    return has_nodes


def _list_used_nodes(partition: Selection) -> pl.DataFrame:
    tables = partition.tables
    jobs = tables.jobs.filter(pl.col("started").ne_missing(False)).select(tables.cluster_name, "node_list")
    parts = [_USED_NODES.to_frame()]
    for (cluster,), rows in jobs.drop_nulls().collect(engine="in-memory").group_by("cluster"):
        nodes = NodeRanges.from_node_lists(rows["node_list"]).names
        parts.append(nodes.to_frame("node").select(pl.lit(cluster).alias("cluster"), "node"))
    return pl.concat(parts)
