"""Itemize the cost of jobs by the price that applied."""

import polars as pl

from corehours.analysis.accounting.pieces import build_pieces, split_at_changes
from corehours.analysis.accounting.sums import merge_sums
from corehours.analysis.accounting.usage_amounts import add_amounts, list_input_columns
from corehours.analysis.groups import GroupKeys, create_group_keys, restore_group_names
from corehours.model.expressions import round_total, sum_or_null
from corehours.model.names import Names, parse_names
from corehours.model.partitions import map_partitions
from corehours.model.pricing import PRICE_KEYS
from corehours.model.selection import Selection
from corehours.model.site import PRICE_RATES

_AMOUNTS = ("core_hours", "gpu_hours", "node_hours", "billing_hours", "cost")


def compute_charges(selection: Selection, by: Names = ()) -> pl.DataFrame:
    """Return the hours and the `cost` for each group of `by` and each price. Unpriced hours have a null price.

    A price is described by `price_cluster`, `price_queue`, `price_qos`, `price_account`, `start_time`, `end_time` and
    its rates. `billing_hour` includes the usage factor of the QOS.
    """
    keys = create_group_keys(parse_names(by))
    totals = merge_sums(map_partitions(selection, _sum_charges, keys), [*keys, "price"])
    descriptions = selection.tables.pricing.prices.select(
        pl.col(PRICE_KEYS).name.prefix("price_"), "start_time", "end_time", *PRICE_RATES, price=pl.int_range(pl.len())
    )
    totals = (
        totals.join(descriptions, "price", "left")
        .sort(*keys, "price", nulls_last=True)
        .select(*keys, pl.exclude(*keys, "price", *_AMOUNTS), round_total(pl.col(_AMOUNTS)))
    )
    return restore_group_names(totals, keys)


def _sum_charges(partition: Selection, keys: GroupKeys) -> pl.DataFrame:
    """Return the amounts for each group of `keys` and each `price`, an index into the prices."""
    tables = partition.tables
    prices = tables.pricing.prices
    pieces = build_pieces(partition, list_input_columns(tables, _AMOUNTS), keys)
    pieces = split_at_changes(pieces, pl.concat([prices["start_time"], prices["end_time"]]), tables.clock)
    # One price applies to all of a piece, so the mean of the prices' indices is its index.
    index = (
        tables.pricing.average_prices({"price": pl.int_range(pl.len())}).struct.field("price").round().cast(pl.Int64)
    )
    return (
        add_amounts(pieces.lazy().with_columns(index), tables, _AMOUNTS)
        .group_by(*keys, pl.when(pl.col("cost").is_not_null()).then("price"))
        .agg(sum_or_null(pl.col(name)) for name in _AMOUNTS)
        .collect()
    )
