"""Merge the grouped sums of partitions."""

from collections.abc import Iterator, Sequence

import polars as pl

from corehours.model.expressions import sum_or_null
from corehours.model.partitions import fold_frames


def merge_sums(partial_sums: Iterator[pl.DataFrame], groups: Sequence[str]) -> pl.DataFrame:
    """Sum all other columns of `partial_sums` by `groups`. A sum of only nulls is null."""
    sums = sum_or_null(pl.exclude(groups))
    return fold_frames(partial_sums, lambda rows: rows.group_by(groups).agg(sums).select(rows.columns))
