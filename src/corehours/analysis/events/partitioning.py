"""Visit partitions in time order, and merge their results without holding them all."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Concatenate

import polars as pl

from corehours.model import intervals
from corehours.model.chunks.source import get_partition_rows
from corehours.model.expressions import has_rows
from corehours.model.intervals import END
from corehours.model.jobs.derived import JOB_EVENTS, derive_job_events
from corehours.model.partitions import Partitioning, split_selection
from corehours.model.schema import EVENT_COLUMNS
from corehours.model.selection import Selection

_FIRST_EVENT_STATISTICS = ("first_submit_time", "first_start_time", "first_end_time")
_RELATIVE_SIZE = 0.5  # A job has three events.
_EDGE_TOLERANCE = 1e-5  # seconds, for the rounding of sample times


def prune_jobs(selection: Selection, predicates: Iterable[pl.Expr]) -> Selection:
    """Return `selection` such that it reads no batch jobs, if none can have an event that matches `predicates`."""
    tables = selection.tables
    if not (tables.has_sessions and tables.has_jobs):
        return selection
    states = tables.job_source.list_values("state").to_frame().lazy()
    sample_jobs = states.with_columns(entity=0, **{f"{name}_time": pl.lit(tables.clock.origin) for name in JOB_EVENTS})
    events = pl.concat([pl.LazyFrame(schema=EVENT_COLUMNS), *derive_job_events(sample_jobs)], how="diagonal_relaxed")
    if has_rows(events.filter(pl.any_horizontal(predicates))):
        return selection
    # The entities of sessions have no scheduler, and the statistics of a chunk list those of its jobs.
    return selection.add_condition(pl.col("scheduler").is_null())


def map_in_time_order[**P, T](
    selection: Selection, step: Callable[Concatenate[Selection, P], T], *args: P.args, **kwargs: P.kwargs
) -> Iterator[tuple[T, float]]:
    """Yield the result of `step` for each partition, with its watermark: no later partition has an event before it.

    So a merge can finish everything before the watermark, and hold only the rest.
    """
    tables = selection.tables
    partitioning = split_selection(selection, includes_sessions=True)
    groups: list[Sequence[int] | None] = list(partitioning.chunk_groups[:1])
    watermarks = []
    if selection.row_counts is None and (chunks := [*(group or ()) for group in partitioning.chunk_groups]):
        first_times = dict(
            tables.job_source.get_statistics(*_FIRST_EVENT_STATISTICS)
            .group_by("chunk")
            .agg(time=pl.min_horizontal(_FIRST_EVENT_STATISTICS).min())
            .select("chunk", tables.clock.to_offset_column("time").fill_null(math.inf))
            .rows()
        )
        chunks.sort(key=first_times.__getitem__)
        job_groups = tables.job_source.group_chunks(chunks, int(get_partition_rows() * _RELATIVE_SIZE))
        groups = [*(group for group in groups if group is None), *map(sorted, job_groups)]
        watermarks = [min(map(first_times.__getitem__, group or ())) for group in groups[1:]]
    results = Partitioning(selection, partitioning.job_filter, groups).map_step(step, *args, **kwargs)
    return zip(results, [*watermarks, math.inf], strict=True)


class UnionMerger:
    """Merges the intervals of each group of `by`, from partitions in time order."""

    def __init__(self, by: Sequence[str] = ()) -> None:
        self._by = by
        self._pending: list[pl.DataFrame] = []

    def add_intervals(self, rows: pl.DataFrame, watermark: float) -> pl.DataFrame:
        """Return the merged intervals that no later partition can extend."""
        merged = intervals.merge_intervals(pl.concat([*self._pending, rows]), self._by)
        self._pending = [merged.filter(END >= watermark)]
        return merged.filter(END < watermark)


def keep_sampled_rows(frames: Iterable[pl.DataFrame], period: float) -> pl.DataFrame:
    """Reduce a step function, sorted by `time`, to the rows that samples every `period` from its start can hit."""
    kept_frames = []
    first_time = None
    for frame in frames:
        first_time = frame["time"].first() if first_time is None else first_time
        offset = pl.col("time") - pl.lit(first_time, pl.Float64)
        precedes_sample = (offset - _EDGE_TOLERANCE) // period != (offset.shift(-1) + _EDGE_TOLERANCE) // period
        kept_frames.append(frame.filter(precedes_sample.fill_null(True)))
    return pl.concat(kept_frames)
