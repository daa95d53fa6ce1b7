"""Itemize the totals of `usage` by job."""

from collections.abc import Sequence

import polars as pl

from corehours.analysis.accounting.pieces import build_pieces
from corehours.analysis.accounting.usage_amounts import add_amounts, list_input_columns
from corehours.model.expressions import round_total, sum_or_null
from corehours.model.partitions import split_selection
from corehours.model.selection import Selection


def list_job_amounts(selection: Selection, by: str, columns: Sequence[str], amounts: Sequence[str]) -> pl.DataFrame:
    """Return `owner`, a value of the column `by`, with the `columns` of each job and its `amounts` in that group.

    A dated attribute can give a job several owners. The largest jobs come first; `amounts` must have `core_hours`.
    """
    jobs = pl.concat(split_selection(selection, relative_size=0.5).map_step(_list_partition, by, columns, amounts))
    return jobs.sort(-pl.col("core_hours"), "entity", nulls_last=True).drop("entity")


def _list_partition(partition: Selection, by: str, columns: Sequence[str], amounts: Sequence[str]) -> pl.DataFrame:
    pieces = build_pieces(partition, list_input_columns(partition.tables, amounts), {"owner": by})
    return (
        add_amounts(pieces.lazy(), partition.tables, amounts)
        .group_by("owner", "entity")
        .agg(round_total(sum_or_null(pl.col(amounts))))
        .join(partition.tables.jobs.select("entity", *columns), "entity")
        .collect()
    )
