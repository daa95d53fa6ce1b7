"""Choose the nodes for `bench screen`, which compares each node with the median of those that it tests."""

import polars as pl

from corehours import nodes
from corehours.errors import UsageError
from corehours.model.nodelists.node_ranges import build_natural_sort_key

_REFERENCE_COUNT = 2  # for each suspect node, so that the median is that of a healthy one


def build_screening_list(health: pl.DataFrame) -> str:
    """Return the node list of the suspect nodes and their references, from a result of `compute_node_health`."""
    clusters = health.filter(verdict="suspect")["cluster"].unique().sort()
    if len(clusters) > 1:
        names = ", ".join(clusters.fill_null("an unnamed one"))
        raise UsageError(f"suspect nodes are on several clusters ({names}); select one with `where=`")
    rows = (
        health.join(clusters.to_frame(), "cluster", "semi", nulls_equal=True)
        .sort(build_natural_sort_key(pl.col("node")))
        .with_columns(index=pl.int_range(pl.len()), letters=pl.col("node").str.replace_all("[0-9]+", ""))
    )
    selected: list[str] = []
    for node, index, letters in rows.filter(verdict="suspect").select("node", "index", "letters").rows():
        references = rows.filter(~pl.col("node").is_in(selected), verdict="ok")
        distance = [pl.col("letters") != letters, (pl.col("index") - index).abs(), pl.col("index")]
        selected += [node, *references.bottom_k(_REFERENCE_COUNT, by=distance)["node"]]
    return nodes.fold(",".join(selected))
