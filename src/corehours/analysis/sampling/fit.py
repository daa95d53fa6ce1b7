"""Report how close a sample is to the recorded jobs: the shares of the jobs and the hours in several groupings."""

from collections.abc import Mapping

import polars as pl

from corehours.model.jobs.derived import SIZE_CLASSES

# The upper bound of each group.
_DURATION_BOUNDS = {"up to 1m": 60, "1m-10m": 600, "10m-1h": 3600, "1h-6h": 21_600, "6h-1d": 86_400, "over 1d": None}
_GAP_BOUNDS = {"up to 0.01x": 0.01, "0.01x-0.1x": 0.1, "0.1x-1x": 1, "1x-10x": 10, "over 10x": None}
_QUARTER_BOUNDS = {"first": 0.25, "second": 0.5, "third": 0.75, "fourth": None}
_ARRIVAL_GROUPINGS = ("arrival_gap", "arrival_quarter")


def compare_shares(recorded: pl.DataFrame, sampled: pl.DataFrame) -> pl.DataFrame:
    """Return the result of `Trace.workload`. The frames have `size_class`, `label`, `duration`, `amount`, `arrival`."""
    arrival = pl.col("arrival") - pl.min("arrival")
    groupings = {
        "size": pl.col("size_class").cast(pl.String).cast(pl.Enum(SIZE_CLASSES)),
        "label": pl.col("label"),
        "duration": _assign_groups(pl.col("duration"), _DURATION_BOUNDS),
        "arrival_gap": _assign_groups(arrival.diff() / arrival.diff().mean(), _GAP_BOUNDS),
        "arrival_quarter": _assign_groups(arrival / arrival.max(), _QUARTER_BOUNDS),
    }
    parts = []
    for name, group in groupings.items():
        # Only the number of arrivals is kept over time, so their hours are not compared.
        has_hours = name not in _ARRIVAL_GROUPINGS
        shares = _compute_shares(recorded, group, "", has_hours=has_hours).join(
            _compute_shares(sampled, group, "sampled_", has_hours=has_hours), "class", "full", coalesce=True
        )
        job_shares = pl.col("job_share", "sampled_job_share").fill_null(0)
        hour_shares = pl.when(has_hours).then(pl.col("hour_share", "sampled_hour_share").fill_null(0))
        columns = (pl.lit(name).alias("grouping"), pl.col("class").cast(pl.String), job_shares, hour_shares)
        parts.append(shares.sort("class").select(columns))
    return pl.concat(parts)


def _assign_groups(value: pl.Expr, upper_bounds: Mapping[str, float | None]) -> pl.Expr:
    """Return the first group whose bound is not below `value`. It is null if `value` is null or NaN."""
    value = value.fill_nan(None)
    index = pl.sum_horizontal((value > bound for bound in upper_bounds.values() if bound), ignore_nulls=False)
    return pl.lit(pl.Series(list(upper_bounds), dtype=pl.Enum(list(upper_bounds)))).gather(index)


def _compute_shares(jobs: pl.DataFrame, group: pl.Expr, prefix: str, *, has_hours: bool) -> pl.DataFrame:
    jobs = jobs.select("amount", group.alias("class"))
    if not has_hours:
        jobs = jobs.drop_nulls("class")
    totals = jobs.group_by("class").agg(job_share=pl.len(), hour_share=pl.sum("amount"))
    shares = pl.col("job_share", "hour_share")
    return totals.select("class", (shares / shares.sum()).name.prefix(prefix)).drop_nulls("class")
