"""Draw a stratified sample that keeps each stratum's share of the rows, and exactly its share of the total."""

import random
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

_CANDIDATE_COUNT = 8
_MIN_OWED_DRAWS = 0.25
_MAX_OMITTED_SHARE = 0.02
_AMOUNT = pl.col("amount")


def draw_sample(rows: pl.DataFrame, sample_size: int, seed: int) -> pl.DataFrame:
    """Return `sample_size` of `rows`, in their original order. They have `stratum`, `amount` and `weight`.

    A stratum's draws are proportional to its weights, each of which is at most 1.
    Each stratum is sorted by `amount` and divided into as many quantile bins as it has draws. Of a few random rows of
    a bin, the one closest to the bin's mean is drawn. Its `amount` is replaced by that mean, times a factor that gives
    the stratum its exact share. A plain random draw would miss that share widely, because the amounts are heavy-tailed.
    """
    generator = random.Random(seed)
    strata = rows.select("stratum", _AMOUNT).with_row_index("row").partition_by("stratum", as_dict=True)
    draws = []
    for stratum, draw_count, total in _allocate_draws(rows, sample_size).iter_rows():
        members = strata[stratum,].sort(_AMOUNT, maintain_order=True)
        indexes, means = zip(*_iter_draws(members["amount"], draw_count, generator), strict=True)
        factor = total / sum(means) if total else 0
        draws.append(pl.DataFrame([members["row"].gather(list(indexes)), pl.Series("amount", means) * factor]))
    sample = pl.concat(draws).sort("row")
    return rows[sample["row"]].with_columns(sample["amount"])


def _iter_draws(amounts: pl.Series, bin_count: int, generator: random.Random) -> Iterator[tuple[int, float]]:
    """Yield the index of the drawn row and the mean, for each bin of the sorted `amounts`."""
    for start, stop in pairwise(len(amounts) * index // bin_count for index in range(bin_count + 1)):
        mean = amounts.slice(start, stop - start).sum() / (stop - start)
        candidates = generator.sample(range(start, stop), min(_CANDIDATE_COUNT, stop - start))
        errors = {index: abs(amounts.item(index) - mean) for index in candidates}
        yield min(errors, key=errors.__getitem__), float(mean)


def _allocate_draws(rows: pl.DataFrame, sample_size: int) -> pl.DataFrame:
    """Return each `stratum` that is drawn from, with its `draw_count` and the `total` that its sample must have."""
    weight, total = pl.col("weight"), pl.col("total")
    strata = rows.group_by("stratum").agg(weight.sum(), row_count=pl.len().cast(pl.Int64), total=_AMOUNT.sum())
    strata = strata.sort("total", "stratum").with_columns(pl.col("weight", "total") * sample_size / weight.sum())
    # A draw from a stratum that is owed a small fraction of one would have to shrink by that fraction.
    is_rare = weight < _MIN_OWED_DRAWS
    is_negligible = is_rare & ((total * is_rare).cum_sum() <= total.sum() * _MAX_OMITTED_SHARE)
    strata = strata.remove(is_negligible & ~is_negligible.all()).tail(sample_size)
    # Each stratum has one draw. The others go to those that are owed more; cumulative rounding keeps their sum.
    owed_draws = (weight - 1).clip(0).cum_sum()
    spare_draws = (owed_draws / owed_draws.last() * (sample_size - strata.height)).fill_nan(0).round().cast(pl.Int64)
    draw_count = (1 + spare_draws - spare_draws.shift(fill_value=0)).clip(upper_bound="row_count")
    return strata.select("stratum", draw_count.alias("draw_count"), total)
