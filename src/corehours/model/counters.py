"""Counters over time.

A frame is one sampling interval. A track is one row that holds one rank's values of one metric, for consecutive
frames without gaps. It belongs to the job that has the same `fingerprint`. Readers record tracks instead of frames,
because a large run has tens of millions of frames and an analysis needs those of one metric only.
"""

import polars as pl

from corehours.model.schema import TIMESTAMP
from corehours.model.time_axis import Clock

TRACK_SCHEMA = pl.Schema(
    {
        "source": pl.String(),
        "fingerprint": pl.String(),
        "ranks": pl.Int64(),  # the job's number of ranks
        "rank": pl.Int64(),
        "node": pl.String(),
        "metric": pl.String(),
        "start_time": TIMESTAMP,
        "length": pl.Int64(),  # the number of frames, which is the length of the next two lists
        "durations": pl.List(pl.Float64),
        "values": pl.List(pl.Float64),
    }
)
_GPU_GAUGES = ("gpu_load", "gpu_sm_activity", "gpu_memory", "gpu_power")
# A gauge is the amount in use during a frame. Every other metric is the amount of work done in it.
GAUGE_METRICS = ("memory", "threads", "processes", "kb_mem", *_GPU_GAUGES)
# Every rank logs every MPI operation of its job, so the job's total of these metrics is the mean over its ranks.
JOB_WIDE_METRICS = ("n_pairwise", "kb_pairwise", "n_collective", "kb_collective")


def explode_frames(tracks: pl.LazyFrame) -> pl.LazyFrame:
    """Return one row for each frame with a nonzero value, in track order. An idle GPU's 0 counts towards its mean.

    Each track needs a `start`, in seconds from the trace's origin, and an `offset`, in seconds from its job's start.
    A frame's `time` is its end, in seconds from the job's start.
    """
    end = pl.col("start") + pl.col("time")
    return (
        tracks.with_columns(time=pl.col("durations").list.eval(pl.element().cum_sum()))
        .with_columns(keeps_zeros=pl.col("metric").is_in(_GPU_GAUGES))
        .rename({"durations": "elapsed", "values": "value"})
        .explode("time", "elapsed", "value")
        .filter((pl.col("value") != 0) | pl.col("keeps_zeros"))
        .drop("keeps_zeros")
        .with_columns(time=(pl.col("offset") + pl.col("time")).round(9), start=end - pl.col("elapsed"), end=end)
    )


def assign_tracks(tracks: pl.LazyFrame, owners: pl.DataFrame, clock: Clock) -> pl.LazyFrame:
    """Return the most complete copy of the tracks of `owners`, with their `entity`, `job_id`, `start` and `offset`."""
    tracks = tracks.filter(pl.col("fingerprint").is_in(owners["fingerprint"].implode()))
    start = clock.to_offset_column("start_time")
    return (
        drop_copies(tracks, find_superseded_copies(tracks))
        .join(
            owners.lazy().select("fingerprint", "entity", "job_id", "job_start"), "fingerprint", maintain_order="left"
        )
        .with_columns(start=start, offset=(start - pl.col("job_start")).round(6).fill_null(0))
        .drop("job_start")
    )


def find_superseded_copies(tracks: pl.LazyFrame) -> pl.DataFrame:
    """Return the `source` and `fingerprint` of each superseded copy of a job's tracks.

    The copy with the most frames takes precedence. Among equals, the first does.
    """
    copies = tracks.group_by("source", "fingerprint", maintain_order=True).agg(pl.sum("length")).collect()
    longest_first = copies.sort("length", descending=True, maintain_order=True)
    return longest_first.filter(~pl.col("fingerprint").is_first_distinct()).drop("length")


def drop_copies(tracks: pl.LazyFrame, copies: pl.DataFrame) -> pl.LazyFrame:
    """Drop the tracks that equal a row of `copies` in all its columns."""
    if copies.is_empty():
        return tracks
    return tracks.join(copies.lazy(), copies.columns, "anti", maintain_order="left")
