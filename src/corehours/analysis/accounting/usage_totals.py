"""Aggregate the pieces of jobs into the columns of `usage`."""

from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting.energy_notes import EnergyGaps, find_energy_gaps
from corehours.analysis.accounting.pieces import build_pieces, split_pieces
from corehours.analysis.accounting.sums import merge_sums
from corehours.analysis.accounting.usage_amounts import AMOUNTS, RATIO_AMOUNTS, add_amounts, list_input_columns
from corehours.analysis.accounting.usage_bins import Bins, Extent, RegularBins, find_extent, merge_extents
from corehours.analysis.groups import GroupKeys
from corehours.analysis.quantiles import Quantile, QuantileMerger, list_values, shrink_values
from corehours.errors import format_count, warn
from corehours.model.expressions import divide_or_null, round_total, sum_or_null
from corehours.model.partitions import split_selection
from corehours.model.schema import FAILURE_STATES, UNFINISHED_STATES
from corehours.model.selection import Selection
lazy from corehours.analysis.accounting.node_totals import sum_by_node

# The result columns, in two parts. With periods, `start` and `end` are between them.
LEADING_COLUMNS = (
    "jobs", "core_hours", "gpu_hours", "billing_hours", "cpu_hours", "cpu_efficiency", "failed_core_hours",
    "median_wait",
)  # fmt: skip
TRAILING_COLUMNS = (
    "node_hours", "cost", "unpriced_core_hours", "energy_kwh", "measured_energy_share", "emissions_kg", "failure_rate",
    "median_queue_wait", "p90_wait",
)  # fmt: skip

_SUMMED_AMOUNTS = (*AMOUNTS, *RATIO_AMOUNTS)
_IS_COUNTED = pl.col("is_counted")
_IS_INCOMPLETE = pl.col("started").ne_missing(False) & (pl.col("cores").is_null() | pl.col("duration").is_null())
_STATE = pl.col("state")
_COUNTS = {
    "jobs": _IS_COUNTED,
    "ended_jobs": _IS_COUNTED & ~_STATE.is_in([*UNFINISHED_STATES, "unknown"]),
    "failed_jobs": _IS_COUNTED & _STATE.is_in(FAILURE_STATES),
}
_RATIOS = {
    "cpu_efficiency": ("rated_cpu_hours", "rated_core_hours"),
    "measured_energy_share": ("measured_energy_kwh", "energy_kwh"),
    "failure_rate": ("failed_jobs", "ended_jobs"),
}
_WAIT_QUANTILES = {
    "median_wait": Quantile("wait", 0.5),
    "median_queue_wait": Quantile("queue_wait", 0.5),
    "p90_wait": Quantile("queue_wait", 0.9),
}


class UsageTotals(NamedTuple):
    rows: pl.DataFrame  # one for each `bin` and group
    extent: Extent  # of the pieces, if they were split into bins
    energy_gaps: list[EnergyGaps]


class _PartialTotals(NamedTuple):
    sums: pl.DataFrame  # and the lists of waits, unless they are by node
    incomplete_job_count: int
    extent: Extent
    energy_gaps: EnergyGaps


def sum_usage(selection: Selection, keys: GroupKeys, bins: Bins | RegularBins | None = None) -> UsageTotals:
    """Total the selected jobs by `keys` and `bin`: the label of one of `bins`, or else 0.

    A job counts once in each of its groups.
    """
    groups = ["bin", *keys]
    # Jobs wait for a queue, not for a node.
    waits = None if "node" in keys.values() else QuantileMerger(groups, _WAIT_QUANTILES)
    partials = []

    def extract_sums(partial: _PartialTotals) -> pl.DataFrame:
        partials.append(partial._replace(sums=pl.DataFrame()))
        return waits.add_values(partial.sums) if waits else partial.sums

    results = split_selection(selection, relative_size=0.7).map_cached_step(_sum_partition, keys, bins)
    totals = merge_sums(map(extract_sums, results), groups)
    if waits:
        totals = totals.join(waits.compute_quantiles(), groups, "left", nulls_equal=True)
    else:
        totals = totals.with_columns(**dict.fromkeys(_WAIT_QUANTILES, None))
    if job_count := sum(partial.incomplete_job_count for partial in partials):
        warn(f"the core hours exclude {format_count(job_count, 'job')} whose cores or duration are not recorded")
    ratios = {
        name: divide_or_null(pl.col(numerator), pl.col(denominator))
        for name, (numerator, denominator) in _RATIOS.items()
    }
    totals = totals.with_columns(round_total(pl.col(_SUMMED_AMOUNTS))).with_columns(**ratios)
    return UsageTotals(
        totals.select(*groups, *LEADING_COLUMNS, *TRAILING_COLUMNS),
        merge_extents(partial.extent for partial in partials),
        [partial.energy_gaps for partial in partials],
    )


def _sum_partition(partition: Selection, keys: GroupKeys, bins: Bins | RegularBins | None) -> _PartialTotals:
    columns = [*list_input_columns(partition.tables, _SUMMED_AMOUNTS), "wait", "queue_wait"]
    # A piece has its whole node list in place of a node.
    key_columns = {key: "node_list" if name == "node" else name for key, name in keys.items()}
    pieces = build_pieces(partition, columns, key_columns)
    pieces = pieces.with_columns(map(shrink_values, pieces.select("wait", pl.coalesce("queue_wait", "wait"))))
    energy_gaps = find_energy_gaps(partition, pieces)
    extent = None
    if bins is None:
        sums = _sum_pieces(partition, pieces.lazy().with_columns(bin=pl.lit(0, pl.Int64)), keys)
    else:
        pieces = partition.drop_untimed_rows(pieces)
        extent = find_extent(pieces)
        edges, labels = bins.resolve_bins(partition, extent)
        sums = _sum_pieces(partition, split_pieces(pieces, edges), keys)
        sums = sums.with_columns(bin=labels.gather(sums["bin"])).drop_nulls("bin")
    incomplete_job_count = pieces.select(pl.col("entity").filter(_IS_INCOMPLETE).n_unique()).item()
    return _PartialTotals(sums, incomplete_job_count, extent, energy_gaps)


def _sum_pieces(partition: Selection, pieces: pl.LazyFrame, keys: GroupKeys) -> pl.DataFrame:
    groups = ["bin", *keys]
    is_counted = pl.lit(True)
    if "is_split" in pieces.collect_schema():
        is_counted = ~pl.col("is_split") | pl.struct(pl.when("is_split").then("entity"), *groups).is_first_distinct()
    rows = add_amounts(pieces.with_columns(is_counted=is_counted), partition.tables, _SUMMED_AMOUNTS)
    rows = rows.with_columns(pl.when(_IS_COUNTED).then(pl.col("wait", "queue_wait")), **_COUNTS)
    sums = [sum_or_null(pl.col(_SUMMED_AMOUNTS)), pl.col(*_COUNTS).sum()]
    node_key = next((key for key, name in keys.items() if name == "node"), None)
    if node_key is None:
        return rows.group_by(groups).agg(*sums, *map(list_values, ("wait", "queue_wait"))).collect(engine="in-memory")
    totals = rows.group_by(groups).agg(sums).collect().rename({node_key: "node_list"})
    other_groups = [group for group in groups if group != node_key]
    return sum_by_node(totals, other_groups, _SUMMED_AMOUNTS, list(_COUNTS), partition.nodes).rename({"node": node_key})
