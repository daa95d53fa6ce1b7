"""Add the usage of an earlier period, and the change since then, to the totals of `usage`."""

import polars as pl

from corehours.analysis.accounting.earlier_periods import find_earlier_bins
from corehours.analysis.accounting.usage_bins import Bins
from corehours.analysis.accounting.usage_totals import sum_usage
from corehours.analysis.groups import GroupKeys
from corehours.model.expressions import divide_or_null, round_total
from corehours.model.schema import COMPARED_STATISTICS, COMPARED_TOTALS
from corehours.model.selection import Selection

_COMPARED_COLUMNS = (*COMPARED_TOTALS, *COMPARED_STATISTICS)


def add_comparison(
    selection: Selection,
    totals: pl.DataFrame,
    keys: GroupKeys,
    compare: str,
    every: str | float | None,
    bins: pl.DataFrame | None,
) -> pl.DataFrame:
    """Add the columns `previous_*` and `*_change` to `totals`, and a row for each group that only ran earlier."""
    groups = ["bin", *keys]
    earlier_totals = totals.clear()
    earlier_names = pl.DataFrame(schema={"bin": pl.Int64, "previous_period_name": pl.String})
    if earlier := find_earlier_bins(selection, compare, every, bins):
        earlier_totals = _sum_earlier_usage(earlier.selection, earlier.bins, keys)
        earlier_names = earlier.bins.select("bin", previous_period_name="name")
    earlier_totals = earlier_totals.select(*groups, pl.col(_COMPARED_COLUMNS).name.prefix("previous_"))
    rows = totals.join(earlier_totals, groups, "full", nulls_equal=True, coalesce=True).join(
        earlier_names, "bin", "left"
    )

    # A group without jobs in a covered period used nothing. That is 0 for each total that the other period records.
    is_only_later = pl.col("previous_jobs").is_null() & pl.col("bin").is_in(earlier_names["bin"].implode())
    is_only_earlier = pl.col("jobs").is_null()
    zero_filled_columns = []
    comparison_columns = [pl.col("previous_period_name")]
    for name in _COMPARED_COLUMNS:
        current, previous = pl.col(name), pl.col(f"previous_{name}")
        comparison_columns.append(previous)
        if name in COMPARED_TOTALS:
            change = divide_or_null(current.cast(pl.Float64) - previous, previous)
            comparison_columns.append(round_total(change).alias(f"{name}_change"))
        if name in (*COMPARED_TOTALS, "unpriced_core_hours"):
            zero_filled_columns.append(current.fill_null(pl.when(is_only_earlier).then(previous * 0)))
            zero_filled_columns.append(previous.fill_null(pl.when(is_only_later).then(current * 0)))
    return rows.with_columns(zero_filled_columns).select(*totals.columns, *comparison_columns)


def _sum_earlier_usage(selection: Selection, bins: pl.DataFrame, keys: GroupKeys) -> pl.DataFrame:
    """Return the usage in each of the disjoint `bins`, which need not be adjacent."""
    edges = pl.concat([bins["start"], bins["end"]]).unique().sort()
    labels = edges.replace_strict(bins["start"], bins["bin"], default=None)
    return sum_usage(selection, keys, Bins(edges, labels)).rows
