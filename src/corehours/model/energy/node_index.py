"""Sum the time-dependent quantities of nodes over each job's node list, without a row for each job and node."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from corehours.model import intervals
from corehours.model.intervals import END, LENGTH, START
from corehours.model.nodelists.node_ranges import NodeRanges
from corehours.model.rates import COVERAGE, average_rates
from corehours.model.time_axis import Clock

_INTERVAL_COLUMNS = ("node", "start", "end")


class NodeSums(NamedTuple):
    """The sums over the nodes of some jobs: job `i` has the row `indices[i]` of `rows`."""

    rows: pl.DataFrame
    indices: pl.Series


class NodeIndex(NamedTuple):
    """Numbers the nodes and the distinct node lists of some jobs. The column `list` is an index into `lists`."""

    lists: pl.Enum
    nodes: pl.DataFrame  # `node`, `node_index`
    ranges: pl.DataFrame  # `list`, and its disjoint ranges of node indices from `start` to `end`

    @classmethod
    def from_node_lists(cls, node_lists: pl.Series) -> NodeIndex:
        distinct_lists = node_lists.unique().drop_nulls()
        lists = pl.Enum(distinct_lists)
        names, ranges = NodeRanges.from_node_lists(distinct_lists)
        return cls(
            lists,
            names.to_frame("node").with_columns(node_index=pl.int_range(pl.len())),
            ranges.select(START, END, list=pl.col("node_list").cast(lists).to_physical().cast(pl.UInt32)),
        )

    def encode_lists(self, node_lists: pl.Series) -> pl.Series:
        return node_lists.cast(self.lists).to_physical().cast(pl.UInt32).alias("list")

    def select_lists(self, list_indices: pl.Series) -> NodeIndex:
        """Return an index with the same numbers, in which only the lists in `list_indices` have nodes."""
        return self._replace(ranges=self.ranges.filter(pl.col("list").is_in(list_indices.unique().implode())))

    def compute_mean_sums(self, jobs: pl.DataFrame, node_rows: pl.DataFrame, clock: Clock) -> NodeSums:
        """Return each quantity of `node_rows`, summed over each job's nodes and averaged over its interval.

        `jobs` has `list`, `start` and `end`. `node_rows` has `node`, `start`, `end` and the quantities. A sum is null
        if no row applies. The result also has the `node_count` of each job.
        """
        quantities = node_rows.drop(_INTERVAL_COLUMNS).columns
        lists, steps = self._build_profiles(node_rows, quantities)
        # The nodes of most lists do not change while any job runs, so all jobs on such a list share its row.
        is_timed = not jobs.is_empty() and not jobs["start"].has_nulls() and not jobs["end"].has_nulls()
        first_start, last_end = jobs.select(START.min(), END.max()).row(0) if is_timed else (-math.inf, math.inf)
        constant_steps = steps.filter(START <= first_start, END >= last_end).drop("start", "end")
        lists = lists.join(constant_steps, "profile", "left", maintain_order="left")
        is_changing = lists["profile"].is_not_null() & lists[quantities[0]].is_null()
        job_indices = is_changing.gather(jobs["list"]).arg_true()
        changing_jobs = jobs.select("list", START, END)[job_indices]
        changing_jobs = changing_jobs.hstack(lists.select("profile", "node_count")[changing_jobs["list"]])
        steps = steps.with_columns(
            start_time=clock.to_timestamp_column(pl.when(START.is_finite()).then(START)),
            end_time=clock.to_timestamp_column(pl.when(END.is_finite()).then(END)),
        )
        means = average_rates(steps, {name: pl.col(name) for name in quantities}, ["profile"], clock)
        changing_sums = changing_jobs.select("node_count", means=means).unnest("means").drop(COVERAGE)
        row_indices = pl.int_range(lists.height, lists.height + len(job_indices), dtype=pl.UInt32, eager=True)
        return NodeSums(
            pl.concat([lists.select(changing_sums.columns), changing_sums], rechunk=True),
            jobs["list"].clone().scatter(job_indices, row_indices),
        )

    def _build_profiles(self, node_rows: pl.DataFrame, quantities: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the `node_count` and `profile` of every list, and the steps of each profile's sums over time.

        Nodes with the same rows have the same type. Lists with the same number of each type have the same profile.
        """
        node_rows = node_rows.join(self.nodes, "node").with_columns(
            node_type=pl.struct("start", "end", *quantities).hash().bitwise_xor().over("node_index")
        )
        type_counts = self._count_node_types(node_rows).with_columns(
            profile=pl.struct("node_type", "node_count").hash().bitwise_xor().over("list").rank("dense")
        )
        type_rows = node_rows.filter(pl.col("node_index") == pl.min("node_index").over("node_type"))
        components = type_counts.unique(["profile", "node_type"]).join(type_rows, "node_type")
        steps = sweep_columns(components.with_columns(pl.col(quantities) * pl.col("node_count")), quantities, "profile")
        lists = (
            pl.select(list=pl.int_range(len(self.lists.categories), dtype=pl.UInt32))
            .join(self.ranges.group_by("list").agg(node_count=LENGTH.sum()), "list", "left", maintain_order="left")
            .join(type_counts.select("list", "profile").unique("list"), "list", "left", maintain_order="left")
        )
        return lists.cast({"profile": pl.String}), steps.cast({"profile": pl.String})

    def _count_node_types(self, node_rows: pl.DataFrame) -> pl.DataFrame:
        """Return the `node_count` of each `node_type` in each `list`. Adjacent nodes of one type form one block."""
        node_types = self.nodes.join(node_rows.unique("node_index"), "node_index", "left", maintain_order="left")
        blocks = node_types["node_type"].rle().struct.unnest()
        edges = pl.concat([pl.Series([0]), blocks["len"].cast(pl.Int64).cum_sum()])
        pieces = intervals.split_intervals(self.ranges, edges)
        pieces = pieces.with_columns(node_type=blocks["value"].gather(pieces["bin"])).drop_nulls("node_type")
        return pieces.group_by("list", "node_type").agg(node_count=LENGTH.sum())


def sweep_columns(rows: pl.DataFrame, columns: Sequence[str], *by: str) -> pl.DataFrame:
    """Sum the `columns` of `rows` over time, for each group of `by`. Return a row for each step, gaps included."""
    amounts = pl.col(columns).cast(pl.Float64).fill_null(0)
    changes = pl.concat([rows.select(*by, START, amounts), rows.select(*by, END.alias("start"), -amounts)])
    is_same_group = pl.all_horizontal(True, *(pl.col(key) == pl.col(key).shift(-1) for key in by))
    # Each group's changes sum to 0, so one cumulative sum serves all groups. Rounding removes its error.
    return (
        changes.sort(*by, "start")
        .with_columns(pl.col(columns).cum_sum().round(6), end=pl.when(is_same_group).then(START.shift(-1)))
        .filter(START < END)
    )
