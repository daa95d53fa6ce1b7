"""Find the allocations that overlap in both nodes and time, at a cost logarithmic in their number of nodes.

The node indices are divided into cells, level by level from large cells to single nodes. A range that fills a cell
shares a node with every other range in that cell, so only their times need comparing. The rest go to the next level.
"""

import polars as pl

from corehours.model.intervals import END, LENGTH, START

_CELLS_PER_LEVEL = 8
_TIME_BITS = 36  # for seconds. A key has the cell in its higher bits, so that times of different cells never overlap.
_MAX_TIME = 2.0 ** (_TIME_BITS - 2)

_FIRST, _LAST = pl.col("first_key"), pl.col("end_key")


def find_overlapping(allocations: pl.DataFrame, is_obstacle: pl.Expr | None = None) -> pl.Series:
    """Return the `job` of each of `allocations` that overlaps another one, for which `is_obstacle` must hold.

    An allocation is a range of node indices from `start` to `end`, held from the offset `time_start` to `time_end`.
    Times may be infinite, and count in whole seconds. The ranges of one job must be disjoint.
    """
    times = (pl.col("time_start", "time_end").clip(-_MAX_TIME, _MAX_TIME) + _MAX_TIME).cast(pl.Int64)
    pieces = allocations.select("job", START, END, times, is_obstacle=True if is_obstacle is None else is_obstacle)
    pieces = pieces.filter(pl.col("time_start") < pl.col("time_end"))
    cell_size, longest_range = 1, pieces.select(LENGTH.max().fill_null(0)).item()
    while cell_size * _CELLS_PER_LEVEL <= longest_range:
        cell_size *= _CELLS_PER_LEVEL
    jobs = []
    while cell_size:
        cell = pl.col("cell")
        pieces = (
            pieces.with_columns(cell=pl.int_ranges(START // cell_size, (END - 1) // cell_size + 1))
            .explode("cell")
            .with_columns(START.clip(lower_bound=cell * cell_size), END.clip(upper_bound=(cell + 1) * cell_size))
            .with_columns(is_full=LENGTH == cell_size)
        )
        jobs.append(_find_overlaps_in_cells(pieces))
        pieces = pieces.filter(~pl.col("is_full"))
        cell_size //= _CELLS_PER_LEVEL
    return pl.concat(jobs)


def _find_overlaps_in_cells(pieces: pl.DataFrame) -> pl.Series:
    """Return the `job` of the `pieces` that overlap an obstacle of their cell in time, if one of the two fills it."""
    cell, is_full, is_obstacle = pl.col("cell"), pl.col("is_full"), pl.col("is_obstacle")

    def mark_overlaps(is_candidate: pl.Expr) -> pl.Expr:
        latest_end = pl.when(is_candidate).then(_LAST).otherwise(0).cum_max().shift()
        next_start = pl.when(is_candidate).then(_FIRST).shift(-1).backward_fill()
        return ((latest_end > _FIRST) | (next_start < _LAST)).fill_null(False)

    return (
        pieces.lazy()
        .filter(cell.is_in(pieces.filter(is_full)["cell"].unique().implode()))
        .select(
            "job",
            is_full,
            is_obstacle,
            first_key=cell * 2**_TIME_BITS + pl.col("time_start"),
            end_key=cell * 2**_TIME_BITS + pl.col("time_end"),
        )
        .sort(_FIRST)
        .filter(mark_overlaps(is_obstacle & is_full) | (is_full & mark_overlaps(is_obstacle)))
        .select("job")
        .collect(engine="in-memory")
        .to_series()
    )
