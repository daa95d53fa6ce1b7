"""The strategies that the option `spread` chooses among, for distributing a frame over the bins that it touches."""

from dataclasses import dataclass
from typing import Protocol

import polars as pl

from corehours.analysis.counters.bins import CLOCK_RESOLUTION
from corehours.model.intervals import END, START

# A frame touches the bins from FIRST_BIN up to, but not including, STOP_BIN.
FIRST_BIN, STOP_BIN = pl.col("first_bin"), pl.col("stop_bin")


@dataclass(frozen=True, kw_only=True)
class FrameLayout:
    """Each frame is distributed evenly from `start` to `end`, along an axis on which the bins have these `edges`."""

    edges: pl.Series
    start: pl.Expr
    end: pl.Expr
    first_counted_bin: pl.Expr  # From this bin on, the frame adds 1 to `processes`.


class SpreadStrategy(Protocol):
    frame_columns: tuple[str, ...]  # the columns that it reads, besides `entity`, `start` and `end`
    min_frame_length: float  # Shorter frames are extended backwards.

    def adjust_frames(self, frames: pl.DataFrame) -> pl.DataFrame:
        """Return `frames` with the `start` and `end` that decide which bins they touch."""

    def build_layout(self, time_edges: pl.Series) -> FrameLayout: ...


class OverlapSpread:
    """Give each bin a part of the frame in proportion to their overlap."""

    frame_columns: tuple[str, ...] = ("track",)
    min_frame_length = CLOCK_RESOLUTION  # An instant on the end of a bin belongs to that bin.

    def adjust_frames(self, frames: pl.DataFrame) -> pl.DataFrame:
        return frames

    def build_layout(self, time_edges: pl.Series) -> FrameLayout:
        bins_start, bins_end = pl.lit(time_edges).gather(FIRST_BIN), pl.lit(time_edges).gather(STOP_BIN)
        touches_several_bins = STOP_BIN > FIRST_BIN + 1
        previous_stop_bin = pl.when(pl.col("track") == pl.col("track").shift()).then(STOP_BIN.shift())
        return FrameLayout(
            edges=time_edges,
            # A frame within one bin is widened to that bin. Most frames then share an interval, and are summed first.
            start=pl.when(touches_several_bins).then(START.clip(lower_bound=bins_start)).otherwise(bins_start),
            end=pl.when(touches_several_bins).then(END.clip(upper_bound=bins_end)).otherwise(bins_end),
            # A process counts once in a bin, however many frames it has there.
            first_counted_bin=pl.max_horizontal(FIRST_BIN, previous_stop_bin),
        )


class EqualSpread:
    """Give each touched bin an equal part of the frame. `processes` counts frames."""

    frame_columns: tuple[str, ...] = ("rank", "time")
    min_frame_length = 0.0  # An instant on the end of a bin belongs to the next bin.

    def adjust_frames(self, frames: pl.DataFrame) -> pl.DataFrame:
        """Start each frame at its job's previous sample, from any rank, or else at the start of the job."""
        previous_end = pl.when(pl.col("entity") == pl.col("entity").shift()).then(END.shift())
        return frames.sort("entity", "time", "rank").with_columns(start=previous_end.fill_null(END - pl.col("time")))

    def build_layout(self, time_edges: pl.Series) -> FrameLayout:
        return FrameLayout(
            edges=build_index_edges(time_edges), start=FIRST_BIN, end=STOP_BIN, first_counted_bin=FIRST_BIN
        )


SPREAD_STRATEGIES: dict[str, SpreadStrategy] = {"overlap": OverlapSpread(), "kronos": EqualSpread()}


def build_index_edges(time_edges: pl.Series) -> pl.Series:
    """Return the edges 0, 1, 2, ... of the same bins, along an axis on which each bin has the width 1."""
    return pl.int_range(len(time_edges), eager=True).cast(pl.Float64)
