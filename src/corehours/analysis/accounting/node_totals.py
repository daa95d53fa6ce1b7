"""Sum amounts by node, working on ranges of nodes instead of a row for each job and node."""

from collections.abc import Collection, Sequence

import polars as pl

from corehours.model.expressions import sum_or_null
from corehours.model.intervals import END, START
from corehours.model.nodelists.node_ranges import NodeRanges


def sum_by_node(
    rows: pl.DataFrame,
    keys: Sequence[str],
    amounts: Sequence[str],
    counts: Sequence[str],
    selected_nodes: Collection[str] | None,
) -> pl.DataFrame:
    """Return the sums of `rows` for each `node` and group of `keys`. Rows without a `node_list` have a null `node`.

    Each of `amounts` is divided equally among the selected nodes of a row. Each of `counts` applies to all of them.
    """
    sums = [sum_or_null(pl.col(name)) for name in (*amounts, *counts)]
    nodes = NodeRanges.from_node_lists(rows["node_list"], selected_nodes)
    rows = rows.with_columns(node_count=nodes.count_nodes(rows["node_list"]))
    ranges = rows.with_columns(pl.col(amounts) / pl.col("node_count")).join(nodes.ranges, "node_list")
    rows_without_nodes = rows.filter(pl.col("node_count").is_null())
    totals = [rows_without_nodes.select(*keys, pl.col("node_count").alias("index"), *amounts, *counts)]
    # As in a segment tree, each range decomposes into aligned blocks of 1, 2, 4, ... nodes. Unlike a running total,
    # this never subtracts, so a sum that is 0 or null stays so.
    block_size = 1
    while not ranges.is_empty():
        ranges = ranges.group_by(*keys, "start", "end").agg(sums)
        first_blocks = ranges.filter(START % 2 == 1).with_columns(block=START)
        last_blocks = ranges.filter(END % 2 == 1).with_columns(block=END - 1)
        blocks = pl.concat([first_blocks, last_blocks]).group_by(*keys, "block").agg(sums)
        indices = pl.int_ranges(pl.col("block") * block_size, (pl.col("block") + 1) * block_size)
        totals.append(blocks.with_columns(block=indices).rename({"block": "index"}).explode("index"))
        ranges = ranges.with_columns(start=(START + 1) // 2, end=END // 2).filter(START < END)
        block_size *= 2
    result = pl.concat(totals).group_by(*keys, "index").agg(sums)
    return result.with_columns(node=nodes.names.gather(result["index"])).drop("index")
