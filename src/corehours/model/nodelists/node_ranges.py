"""Node lists as ranges of node indices, so that a job on many nodes costs no more to analyse than a job on one."""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from corehours.errors import InputError
from corehours.model import intervals
from corehours.model.intervals import END, LENGTH, START
from corehours.model.nodelists import folding

MAX_NODES = 10_000_000

_BLOCK_SIZE = 64
# The nodes of one name pattern differ only in their last number.
_NAME_PATTERN = ["head", "tail", "digits"]


class NodeRanges(NamedTuple):
    """The sorted `names` of all nodes, and the `ranges` of indices into them that make up each node list.

    `ranges` has the columns `start`, `end` (exclusive) and `node_list`. The ranges of one list do not overlap.
    """

    names: pl.Series
    ranges: pl.DataFrame

    @classmethod
    def from_node_lists(cls, node_lists: pl.Series, selected_nodes: Collection[str] | None = None) -> NodeRanges:
        """Index the nodes in `node_lists`, or only those that are also in `selected_nodes`."""
        distinct_lists = node_lists.drop_nulls().unique()
        # There are many lists, but they repeat the same few ranges of node numbers.
        number_ranges = _parse_number_ranges(distinct_lists)
        number_ranges = number_ranges.with_columns(range=pl.struct(*_NAME_PATTERN, "start", "end").hash())
        distinct_ranges = number_ranges.unique("range")
        all_nodes = intervals.merge_intervals(distinct_ranges, _NAME_PATTERN)
        all_nodes = all_nodes.sort(build_natural_sort_key(pl.col("head")), "tail", "start", "digits")
        # A node's index is its number plus the `index_offset` of the merged range that contains it.
        all_nodes = all_nodes.with_columns(index_offset=LENGTH.cum_sum() - END, pattern=pl.struct(_NAME_PATTERN).hash())
        offsets = distinct_ranges.sort("start").join_asof(
            all_nodes.select("pattern", "start", "index_offset"), on="start", by="pattern", check_sortedness=False
        )
        name = pl.concat_str("head", folding.format_number(START), "tail", ignore_nulls=True)
        names = _explode_ranges(all_nodes).select(name).to_series()
        index_ranges = number_ranges.join(offsets.select("range", "index_offset"), "range").select(
            "list", pl.col("start", "end") + pl.col("index_offset")
        )
        index_ranges = intervals.merge_intervals(index_ranges, ["list"])
        result = cls(names, index_ranges.select(START, END, node_list=distinct_lists.gather(index_ranges["list"])))
        return result if selected_nodes is None else result.select_nodes(selected_nodes)

    def select_nodes(self, selected_nodes: Collection[str]) -> NodeRanges:
        """Keep only `selected_nodes`, and reindex them consecutively."""
        is_selected = self.names.is_in(list(selected_nodes))
        new_indices = pl.concat([pl.Series([0]), is_selected.cast(pl.Int64).cum_sum()])
        ranges = self.ranges.with_columns(
            start=new_indices.gather(self.ranges["start"]), end=new_indices.gather(self.ranges["end"])
        )
        return NodeRanges(self.names.filter(is_selected), ranges.filter(START < END))

    def count_nodes(self, node_lists: pl.Series) -> pl.Series:
        """Return the number of indexed nodes in each of the `node_lists`, or null where there are none."""
        counts = self.ranges.group_by("node_list").agg(node_count=LENGTH.sum())
        return node_lists.to_frame("node_list").join(counts, "node_list", "left", maintain_order="left")["node_count"]


def build_natural_sort_key(name: pl.Expr) -> pl.Expr:
    """Return a key that sorts `r9` before `r10`, by padding each number in `name` to 15 digits."""
    return name.str.replace_all("[0-9]+", "0" * 15 + "${0}").str.replace_all("0*([0-9]{15})", "${1}")


def _parse_number_ranges(node_lists: pl.Series) -> pl.DataFrame:
    """Return the ranges of last numbers in each `list`. A node has the same _NAME_PATTERN however it was written."""
    unnumbered, ranges = folding.parse_last_axes(node_lists)
    folded_heads = ranges["head"].filter(ranges["head"].str.contains("[", literal=True)).unique()
    if not folded_heads.is_empty():
        expansions = pl.DataFrame({"head": folded_heads, "expanded_head": expand_node_lists(folded_heads)})
        ranges = ranges.join(expansions, "head", "left").explode("expanded_head")
        ranges = ranges.with_columns(head=pl.coalesce("expanded_head", "head"))
    # In `n[08-12]`, only 08 and 09 need padding. The rest are the same nodes as `n[10-12]`.
    first_unpadded = pl.when("is_padded").then(10 ** (pl.col("digits").cast(pl.Int64) - 1)).otherwise(0)
    parts = [
        unnumbered.with_columns(start=0, end=1, digits=None),
        ranges.filter("is_padded").with_columns(END.clip(upper_bound=first_unpadded)),
        ranges.with_columns(START.clip(lower_bound=first_unpadded), digits=0),
    ]
    ranges = pl.concat((part.select("list", *_NAME_PATTERN, "start", "end") for part in parts), how="vertical_relaxed")
    return ranges.filter(START < END).with_columns(
        pl.col("start", "end").cast(pl.Int64), pattern=pl.struct(_NAME_PATTERN).hash()
    )


def _explode_ranges(ranges: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each integer in each range, with that integer in `start`."""
    if ranges.select(LENGTH.cast(pl.Float64).sum()).item() > MAX_NODES:
        raise InputError(f"the jobs' node lists exceed the limit of {MAX_NODES:,} nodes")
    return ranges.with_columns(pl.int_ranges(START, END)).explode("start")


def expand_node_lists(node_lists: pl.Series) -> pl.Series:
    """Return the list of node names for each of the `node_lists`."""
    names, ranges = NodeRanges.from_node_lists(node_lists)
    rows = node_lists.to_frame("node_list").with_row_index("row")
    nodes = _explode_ranges(rows.join(ranges, "node_list", maintain_order="left_right").drop("node_list"))
    names_by_row = nodes.with_columns(names=names.gather(nodes["start"])).group_by("row").agg("names")
    return rows.join(names_by_row, "row", "left", maintain_order="left")["names"].alias(node_lists.name)


def compute_selected_fraction(node_lists: pl.Series, selected_nodes: Collection[str]) -> pl.Series:
    """Return the fraction of each list's nodes that are in `selected_nodes`."""
    all_nodes = NodeRanges.from_node_lists(node_lists)
    selected_counts = all_nodes.select_nodes(selected_nodes).count_nodes(node_lists).fill_null(0)
    return selected_counts / all_nodes.count_nodes(node_lists)


def distribute_over_nodes(
    rows: pl.DataFrame, node_column: str, amount_column: str, selected_nodes: Collection[str] | None
) -> pl.DataFrame:
    """Distribute each row's amount evenly over the selected nodes of its list, and return one row per node.

    `node_column` holds node lists in `rows`, and single nodes in the result. Amounts are summed where all other
    columns are equal. A row without nodes is kept, with a null node.
    """
    nodes = NodeRanges.from_node_lists(rows[node_column], selected_nodes)
    group_columns = [column for column in rows.columns if column not in (node_column, amount_column)]
    rows = rows.with_columns(node_count=nodes.count_nodes(rows[node_column]))
    amounts_per_node = rows.select(
        group=pl.struct(group_columns), node_list=node_column, amount=pl.col(amount_column) / pl.col("node_count")
    )
    # Each node index is a bin of width 1.
    edges = pl.int_range(len(nodes.names) + 2, eager=True)
    totals = intervals.spread_over_bins(amounts_per_node.join(nodes.ranges, "node_list"), edges, ["group"])
    node_rows = totals.select(
        pl.col("group").struct.unnest(),
        nodes.names.gather(totals["bin"]).alias(node_column),
        pl.col("total").alias(amount_column),
    )
    rows_without_nodes = rows.filter(pl.col("node_count").is_null()).drop("node_count", node_column)
    return pl.concat([node_rows, rows_without_nodes], how="diagonal")


def count_occupied_nodes(allocations: pl.DataFrame, selected_nodes: Collection[str] | None) -> pl.DataFrame:
    """Convert `allocations` (`node_list`, `start`, `end`) to intervals whose `amount`s sum to the occupied nodes.

    A node that several allocations share counts once.
    """
    ranges = NodeRanges.from_node_lists(allocations["node_list"], selected_nodes).ranges
    node_count = ranges.select(END.max().fill_null(0)).item()
    block_edges = pl.int_range(0, node_count + 2 * _BLOCK_SIZE, _BLOCK_SIZE, eager=True)
    # In `pieces`, `start` and `end` are node indices within one block.
    timed_ranges = allocations.select("node_list", time_start=START, time_end=END).join(ranges, "node_list")
    pieces = intervals.split_intervals(timed_ranges, block_edges)
    times = {"start": "time_start", "end": "time_end"}
    # A fully allocated block is one row. Clipping the block's sum removes the nodes that others share meanwhile.
    full_blocks = pieces.filter(LENGTH == _BLOCK_SIZE).select("bin", **times).with_columns(amount=_BLOCK_SIZE)
    single_nodes = pieces.filter(LENGTH < _BLOCK_SIZE).select(node=pl.int_ranges(START, END), **times).explode("node")
    single_nodes = intervals.merge_intervals(single_nodes, ["node"]).select(
        START, END, bin=pl.col("node") // _BLOCK_SIZE, amount=1
    )
    block_sums = intervals.sweep_amounts(pl.concat([full_blocks, single_nodes], how="diagonal_relaxed"), ["bin"])
    return block_sums.select(START, END, pl.col("amount").clip(upper_bound=_BLOCK_SIZE))
