"""Resource usage of jobs, totalled by any columns and by period."""

import polars as pl

from corehours.analysis.accounting.energy_notes import report_energy_gaps
from corehours.analysis.accounting.usage_amounts import AMOUNTS
from corehours.analysis.accounting.usage_bins import RegularBins
from corehours.analysis.accounting.usage_totals import LEADING_COLUMNS, TRAILING_COLUMNS, sum_usage
from corehours.analysis.groups import GroupKeys, create_group_keys, restore_group_names
from corehours.analysis.options import require_at_most_one
from corehours.analysis.result_types import cast_to_schema
from corehours.common.units import format_number
from corehours.errors import require_known, warn
from corehours.model.jobs.derived import build_size_order
from corehours.model.names import Names, parse_names
from corehours.model.selection import Selection
from corehours.model.time_axis import normalize_bin_size
lazy from corehours.analysis.accounting.usage_comparison import add_comparison
lazy from corehours.model.nodelists.node_ranges import build_natural_sort_key


def compute_usage(
    selection: Selection,
    by: Names | None = None,
    *,
    total: bool = False,
    every: str | float | None = None,
    compare: str | None = None,
) -> pl.DataFrame:
    """Return the result of `Trace.usage`, which documents the parameters."""
    require_at_most_one(by=by, total=total)
    tables = selection.tables
    groups = [] if total else list(dict.fromkeys(parse_names(by or "user")))
    require_known("column", groups, [*tables.entity_schema, "node"])
    keys = create_group_keys(groups)
    selection.report_missing_jobs()
    if every is None:
        bins = None
        totals, _, energy_gaps = sum_usage(selection, keys)
        if total and totals.is_empty():
            totals = _build_empty_total(selection, totals)
    else:
        every = normalize_bin_size(every)
        periods = RegularBins(every)
        totals, extent, energy_gaps = sum_usage(selection, keys, periods.align_bins(selection))
        bins = periods.build_table(selection, extent)
        totals = totals.with_columns(bin=bins["time"].search_sorted(totals["bin"]).cast(pl.Int64))
    report_energy_gaps(tables, energy_gaps)
    _warn_about_unpriced_hours(selection, totals)
    if compare is not None:
        totals = add_comparison(selection, totals, keys, compare, every, bins)
    totals = totals.sort("bin", *_list_sort_keys(keys), nulls_last=True)
    if every is not None and bins is not None:
        totals = _add_period_columns(selection, totals, keys, every, bins)
    return cast_to_schema(restore_group_names(totals.drop("bin"), keys))


def _build_empty_total(selection: Selection, totals: pl.DataFrame) -> pl.DataFrame:
    """Return the one row of the ungrouped total of no jobs, whose hours are known to be 0."""
    zero_columns = ["bin", "jobs", *(name for name in AMOUNTS if name.endswith("_hours"))]
    if not selection.tables.site.prices.is_empty():
        zero_columns.append("cost")
    return totals.clear(1).with_columns(pl.col(zero_columns).fill_null(0))


def _warn_about_unpriced_hours(selection: Selection, totals: pl.DataFrame) -> None:
    site = selection.tables.site
    if not site.prices.is_empty() and (hours := float(totals["unpriced_core_hours"].sum())):
        warn(
            f"`cost` excludes {format_number(hours)} core hours that match none of the `prices` in "
            f"{site.path or 'the site file'}, or lack the amount that their price charges for"
        )


def _list_sort_keys(keys: GroupKeys) -> list[pl.Expr]:
    """Sort by core hours, largest first. A `size_class`, in order of size, and the keys before it take precedence."""
    sort_keys = [_build_sort_key(key, name) for key, name in keys.items()]
    names = list(keys.values())
    leading_count = names.index("size_class") + 1 if "size_class" in names else 0
    return [*sort_keys[:leading_count], -pl.col("core_hours"), *sort_keys[leading_count:]]


def _build_sort_key(key: str, name: str) -> pl.Expr:
    if name == "size_class":
        return build_size_order(key)
    return build_natural_sort_key(pl.col(key)) if name == "node" else pl.col(key)


def _add_period_columns(
    selection: Selection, totals: pl.DataFrame, keys: GroupKeys, every: str | float, bins: pl.DataFrame
) -> pl.DataFrame:
    clock = selection.tables.clock
    bins = bins.join(totals, "bin", "semi")
    bins = bins.with_columns(
        period=clock.to_timestamp_column(pl.col("time")), period_name=clock.name_bins(every, bins["time"])
    )
    columns = ["period", *keys, *LEADING_COLUMNS, "start", "end", "period_name", *TRAILING_COLUMNS]
    return totals.join(bins.drop("time"), "bin", maintain_order="left").select(*columns, pl.exclude(columns))
