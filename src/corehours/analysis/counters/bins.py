"""Build the time bins of a counter series. A bin includes its end, which is its `time`."""

import math
from collections.abc import Iterable
from itertools import pairwise

import polars as pl

from corehours.common.units import parse_duration, parse_positive_duration
from corehours.errors import UsageError, warn
from corehours.model import time_axis
from corehours.model.intervals import END
from corehours.model.selection import Selection

BinEnds = str | Iterable[str | float]

CLOCK_RESOLUTION = 1e-6  # seconds


def build_bins(
    selection: Selection, *, ends: BinEnds | None, every: str | float | None, bin_count: int | None
) -> pl.DataFrame:
    """Return `bin`, `start`, `end` and `time` of the bins that one of `ends`, `every` and `bin_count` defines."""
    if ends is not None:
        return _build_uneven_bins(selection, _parse_bin_ends(ends))
    clock = selection.tables.clock
    start, end = _compute_time_range(selection)
    if every is not None:
        every = time_axis.normalize_bin_size(every)
        # The last even bin is cut off at `end`, but its `time` is where it would have ended.
        time = END if every in time_axis.PERIODS else END.shift(fill_value=start) + parse_positive_duration(every)
        return clock.build_bins(every, start, end).with_columns(time=time.round(6))
    if not bin_count or not 0 < bin_count <= min(time_axis.MAX_BINS, round((end - start) / CLOCK_RESOLUTION)):
        raise UsageError(f"`nbins=` must be from 1 to {time_axis.MAX_BINS:,}, with bins of at least a microsecond")
    return clock.build_bins((end - start) / bin_count, start, end).head(bin_count).with_columns(time=END)


def find_overrun(bins: pl.DataFrame, frames: pl.DataFrame) -> float | None:
    """Return the end of `frames` if they continue after the last of the `bins`."""
    frames_end: float | None = frames.select(END.max().round(6)).item()
    return frames_end if frames_end is not None and frames_end > bins["end"][-1] + 2 * CLOCK_RESOLUTION else None


def extend_bins(bins: pl.DataFrame, frames_end: float) -> pl.DataFrame:
    """Append one bin up to `frames_end`, so that the total is preserved."""
    bins_end = bins["end"][-1]
    warn(f"the bins end at {bins_end:g} s, but the frames continue to {frames_end:g} s; one more bin holds the rest")
    extra_bin = bins.tail(1).with_columns(pl.col("bin") + 1, start=bins_end, end=frames_end, time=frames_end)
    return pl.concat([bins, extra_bin])


def _compute_time_range(selection: Selection) -> tuple[float, float]:
    """Return the selected time, or else that of all jobs with counters, so that all classes get the same bins."""
    tables = selection.tables
    owners = tables.counter_owners.lazy().join(tables.recorded_tracks.select("fingerprint"), "fingerprint", "semi")
    first_start, last_end = owners.select(pl.min("job_start"), pl.max("job_end")).collect().row(0)
    start = selection.window_start if math.isfinite(selection.window_start) else first_start or 0.0
    end = selection.until if math.isfinite(selection.until) else last_end or 0.0
    return start, max(end, start + CLOCK_RESOLUTION)


def _build_uneven_bins(selection: Selection, ends: list[float]) -> pl.DataFrame:
    first_start = selection.window_start if math.isfinite(selection.window_start) else 0.0
    ends = [end for end in ends if end > first_start]
    if not ends:
        raise UsageError(f"`bins=` requires an end after {first_start:g} s, where the first bin starts")
    bins = pl.DataFrame({"start": [first_start, *ends[:-1]], "end": ends, "time": ends})
    return bins.with_columns(bin=pl.int_range(pl.len()))


def _parse_bin_ends(ends: BinEnds) -> list[float]:
    """Convert a comma-separated string or an iterable of durations to increasing seconds from the origin."""
    offsets = []
    for end in ends.strip(", ").split(",") if isinstance(ends, str) else ends:
        offset = parse_duration(end.strip() if isinstance(end, str) else end)
        if offset is None or not 0 <= offset < 1e12:
            raise UsageError(f"invalid end {end!r} in `bins=`; expected times from the run's start, such as 60,2m,1h")
        offsets.append(float(offset))
    for previous, current in pairwise(offsets):
        if current <= previous:
            raise UsageError(f"`bins=` must increase, but {current:g} follows {previous:g}")
    return offsets
