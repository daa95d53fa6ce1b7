"""One metric's frames: as recorded, totalled by rank, job or group, or summed in time bins."""

from collections.abc import Iterator

import polars as pl

from corehours.analysis.counters.binning import bin_metric
from corehours.analysis.counters.bins import BinEnds, build_bins
from corehours.analysis.counters.frames import (
    ELAPSED,
    RANK_COLUMNS,
    VALUE,
    FrameGroups,
    build_rate_column,
    clip_frames,
    is_gauge,
    select_frames,
    select_tracks,
)
from corehours.analysis.counters.partitioning import split_tracks
from corehours.analysis.options import require_at_most_one
from corehours.analysis.result_types import cast_to_schema
from corehours.errors import UsageError
from corehours.model import counters
from corehours.model.batches import collect_batches
from corehours.model.expressions import divide_or_null
from corehours.model.names import Names, parse_names
from corehours.model.partitions import fold_frames
from corehours.model.selection import Selection

_IMBALANCES = pl.col("imbalance", "time_imbalance")


def iter_series(
    selection: Selection,
    metric: str,
    *,
    bins: BinEnds | None = None,
    every: str | float | None = None,
    nbins: int | None = None,
    spread: str = "overlap",
    by: Names | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the result of `Trace.series`, which documents the parameters, in batches."""
    require_at_most_one(bins=bins, every=every, nbins=nbins)
    groups = parse_names(by or [])
    if bins is not None or every is not None or nbins is not None:
        bin_table = build_bins(selection, ends=bins, every=every, bin_count=nbins)
        results = iter([bin_metric(selection, metric, bin_table, spread, groups)])
    elif spread != "overlap":
        raise UsageError("`spread=` requires bins; pass `bins=`, `every=` or `nbins=`")
    elif groups:
        results = iter([_sum_by_group(selection, metric, groups)])
    else:
        results = split_tracks(selection, metric).map_step(_list_samples, metric)
    return map(cast_to_schema, results)


compute_series = collect_batches(iter_series)


def _list_samples(selection: Selection, metric: str) -> pl.DataFrame:
    """Return each job's frames in time order. Those of different ranks are interleaved, never added."""
    frames = select_frames(selection, metric, "entity", "job_id", "time", *RANK_COLUMNS, "source")
    frames = selection.filter_to_window(frames).sort(selection.tables.job_index, "time", "rank")
    return frames.select("job_id", "time", VALUE, ELAPSED, build_rate_column(metric), *RANK_COLUMNS, "source")


def _sum_by_group(selection: Selection, metric: str, by: list[str]) -> pl.DataFrame:
    """Sum the totals of the ranks in each group. A group's imbalance is that of its worst rank."""
    partitioning = split_tracks(selection, metric)
    by = [*by, "node"] if "rank" in by else by
    groups = FrameGroups.from_names(selection.tables, by)
    totals = fold_frames(partitioning.map_step(_sum_partition, metric, by), lambda rows: _merge_totals(rows, groups))
    totals = totals.sort(groups.columns, nulls_last=True)
    return groups.restore_names(
        totals.select(*groups.columns, VALUE, ELAPSED, build_rate_column(metric), "processes", _IMBALANCES)
    )


def _sum_partition(partition: Selection, metric: str, by: list[str]) -> pl.DataFrame:
    ranks = _sum_by_rank(partition, metric).with_columns(
        imbalance=_compute_imbalance(VALUE), time_imbalance=_compute_imbalance(ELAPSED), processes=1
    )
    if "rank" not in by and metric in counters.JOB_WIDE_METRICS:
        ranks = ranks.with_columns(VALUE / pl.col("rank_count"))  # Every rank records each of the job's operations.
    groups = FrameGroups.from_names(partition.tables, by)
    return _merge_totals(groups.add_key_columns(ranks), groups)


def _merge_totals(rows: pl.DataFrame, groups: FrameGroups) -> pl.DataFrame:
    return rows.group_by(groups.columns).agg(VALUE.sum(), ELAPSED.sum(), pl.sum("processes"), _IMBALANCES.max())


def _sum_by_rank(selection: Selection, metric: str) -> pl.DataFrame:
    """Return each rank's `value` and `elapsed`, and its job's `rank_count`. A gauge's value is its mean over time."""
    rank_key = ["entity", *RANK_COLUMNS]
    frames = clip_frames(selection, metric, select_frames(selection, metric, *rank_key))
    time_weighted_mean = divide_or_null((VALUE * ELAPSED).sum(), ELAPSED.sum()).fill_null(VALUE.mean())
    sums = frames.group_by(rank_key).agg(time_weighted_mean if is_gauge(metric) else VALUE.sum(), ELAPSED.sum())
    # Include the ranks that have no frame of this metric, as they are the largest imbalance.
    ranks = select_tracks(selection).group_by(rank_key).agg(pl.max("ranks")).collect()
    ranks = ranks.join(sums.select("entity").unique(), "entity").join(sums, rank_key, "left", nulls_equal=True)
    rank_count = pl.max("ranks") if selection.nodes is None else pl.len()
    ranks = ranks.with_columns(VALUE.fill_null(0), ELAPSED.fill_null(0), rank_count=rank_count.over("entity"))
    return ranks.sort(rank_key)


def _compute_imbalance(amount: pl.Expr) -> pl.Expr:
    """Return the fraction by which a rank's `amount` exceeds the mean over its job's ranks."""
    excess = divide_or_null(amount * pl.col("rank_count"), amount.sum().over("entity")) - 1
    return pl.when(pl.col("rank").is_not_null()).then(excess.round(12) + 0.0)  # Adding 0.0 turns -0.0 into 0.0.
