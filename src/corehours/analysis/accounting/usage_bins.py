"""The time bins of `usage`. Unless the selected time is bounded, they depend on the jobs of all partitions."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting.pieces import scan_pieces
from corehours.model.intervals import END, START
from corehours.model.partitions import map_partitions
from corehours.model.selection import RowCounts, Selection
from corehours.model.time_axis import PERIODS

type Extent = tuple[float, float] | None  # the interval that some pieces cover, if there are any


class Bins(NamedTuple):
    """Bins between the offsets `edges`. Each has one of `labels`, which is the same in every partition."""

    edges: pl.Series
    labels: pl.Series

    def resolve_bins(self, selection: Selection, extent: Extent) -> Bins:
        return self


@dataclass(frozen=True)
class RegularBins:
    """Bins of the size `every`, labelled with the `time` at which they begin."""

    every: str | float

    def build_table(self, selection: Selection, extent: Extent) -> pl.DataFrame:
        """Return the result of `Clock.build_bins` for the selected time or, where that is unbounded, for `extent`."""
        first_start, last_end = extent or (0.0, 1e-3)
        start = selection.window_start if math.isfinite(selection.window_start) else first_start
        end = selection.until if math.isfinite(selection.until) else max(last_end, start)
        return selection.tables.clock.build_bins(self.every, min(start, end), end)

    def resolve_bins(self, selection: Selection, extent: Extent) -> Bins:
        table = self.build_table(selection, extent)
        return Bins(pl.concat([table["start"], pl.Series([math.inf])]), table["time"])

    def align_bins(self, selection: Selection) -> Bins | RegularBins:
        """Return bins that all partitions agree on. Calendar periods are those, but a duration needs a common start."""
        if self.every in PERIODS:
            return self
        is_bounded = math.isfinite(selection.until - selection.window_start)
        extents = [] if is_bounded else map_partitions(selection, _find_partition_extent)
        return self.resolve_bins(selection, merge_extents(extents))


def find_extent(timed_pieces: pl.DataFrame) -> Extent:
    if timed_pieces.is_empty():
        return None
    # Bins exclude their end, and a job of length 0 at the very end must still fall into one.
    first_start, last_end = timed_pieces.select(START.min(), END.max().clip(START.max() + 1e-3)).row(0)
    return first_start, last_end


def merge_extents(extents: Iterable[Extent]) -> Extent:
    known = list(filter(None, extents))
    return (min(start for start, _ in known), max(end for _, end in known)) if known else None


def _find_partition_extent(partition: Selection) -> Extent:
    # The pass that sums the pieces reports the untimed ones.
    pieces = scan_pieces(replace(partition, row_counts=RowCounts()), [], {})
    return find_extent(pieces.select(START, END).drop_nulls().collect())
