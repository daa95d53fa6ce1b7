"""Find the time for which a source lacks jobs, so that a sum over that time is not mistaken for the usage."""

import math
from datetime import datetime
from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting.run_times import list_first_times, list_last_ends
from corehours.errors import warn
from corehours.model import intervals
from corehours.model.expressions import has_rows
from corehours.model.intervals import END, START
from corehours.model.jobs.lookup import JobFilter
from corehours.model.partitions import fold_frames, map_partitions
from corehours.model.selection import Selection
from corehours.model.tables import Tables

# A scheduler's commands run one after another, so their responses are this far apart at most.
TOLERANCE_SECONDS = 60
_MIN_SUSPECT_SECONDS = 3600
_MIN_PAUSE_SECONDS = _MIN_SUSPECT_SECONDS / 2


class Gap(NamedTuple):
    """An interval of offsets in which jobs are known to be missing."""

    start: float
    end: float
    reason: str
    is_missing_for: pl.Expr = pl.lit(True)  # a condition on allocations

    def affects_interval(self, start: pl.Expr, end: pl.Expr) -> pl.Expr:
        overlap = end.clip(self.start, self.end) - start.clip(self.start, self.end)
        return self.is_missing_for & (overlap > TOLERANCE_SECONDS).fill_null(False)


def find_last_import_time(tables: Tables) -> datetime | None:
    """Return the time of a store's last live import, unless it also has later jobs from logs."""
    if tables.window or tables.coverage.is_empty():
        return None
    # An import reads the counts and records the changes of settings shortly after it has queried the jobs.
    times = [
        tables.coverage.lazy().select(time="end_time"),
        tables.get_table("account_usage").select(time="timestamp"),
        *(
            tables.get_table(table).select(time=pl.max_horizontal("start_time", "end_time"))
            for table in ("accounts", "account_limits", "usage_factors")
        ),
    ]
    last_time: datetime = pl.concat(times).max().collect().item()
    last_end = tables.job_source.get_statistics("last_end_time").select(pl.max("last_end_time")).item()
    return None if last_end and (last_end - last_time).total_seconds() > _MIN_SUSPECT_SECONDS else last_time


def list_gaps(tables: Tables) -> list[Gap]:
    clock = tables.clock
    gaps = []
    if tables.window:
        start, end = map(clock.to_offset, tables.window)
        gaps.append(Gap(-math.inf, start, "a query of the scheduler needs a start; set the allocation's `since`"))
        gaps.append(Gap(end, math.inf, f"the scheduler's records end at {clock.format_offset(end)}"))
        if tables.history_start:
            end = clock.to_offset(tables.history_start)
            gaps.insert(0, Gap(start, end, f"the scheduler has no job that ended before {clock.format_offset(end)}"))
    elif not tables.coverage.is_empty():
        # An allocation of the site file is for all clusters, and some of those may be new or retired.
        gaps += _list_import_gaps(tables, None)
        gaps += (gap for cluster in tables.coverage["cluster"].unique() for gap in _list_import_gaps(tables, cluster))
    elif not tables.has_jobs:
        gaps.append(Gap(-math.inf, math.inf, "the source has no jobs"))
    if not tables.are_all_jobs_visible:
        users = tables.job_source.list_values("user")
        is_visible_user = (pl.col("attribute") == "user") & pl.col("account").is_in(users.implode())
        gaps.insert(0, Gap(-math.inf, math.inf, "the scheduler hides other users' jobs", ~is_visible_user))
    return gaps


def _list_import_gaps(tables: Tables, cluster: str | None) -> list[Gap]:
    """Return the intervals that no live import of `cluster` covered, and in which no job from a log ended."""
    clock = tables.clock
    is_on_cluster = pl.lit(True) if cluster is None else pl.col("cluster") == cluster
    imports = tables.coverage.filter(is_on_cluster).select(
        start=clock.to_offset_column("start_time"), end=clock.to_offset_column("end_time")
    )
    imports = intervals.merge_intervals(imports)
    gaps = []
    for start, end in zip([-math.inf, *imports["end"]], [*imports["start"], math.inf], strict=True):
        # A scheduler's response may extend a little beyond the queried interval.
        if not _has_job_end(tables, is_on_cluster, start + _MIN_SUSPECT_SECONDS, end - _MIN_SUSPECT_SECONDS):
            bounds = [f"{word} {clock.format_offset(time)}" for word, time in (("after", start), ("before", end))
                      if math.isfinite(time)]  # fmt: skip
            advice = "import them with `import --since`" if math.isfinite(end) else "import them, or set `at=`"
            reason = f"the store lacks the jobs {' and '.join(bounds)}; {advice}"
            gaps.append(Gap(start, end, reason, pl.col("cluster").eq_missing(cluster)))
    return gaps


def _has_job_end(tables: Tables, is_on_cluster: pl.Expr, start: float, end: float) -> bool:
    """Return whether a job that started has an `end_time` from the offset `start` to `end`."""
    if start > end:
        return False
    to_offset = tables.clock.to_offset_column
    statistics = tables.job_source.get_statistics("first_started_end_time", "last_end_time").filter(
        is_on_cluster, to_offset("first_started_end_time") <= end, to_offset("last_end_time") >= start
    )
    job_filter = JobFilter((is_on_cluster, pl.col("started"), to_offset("end_time").is_between(start, end)))
    return any(has_rows(tables.select_jobs(job_filter, [chunk]).jobs) for chunk in statistics["chunk"].unique())


def report_suspect_gaps(tables: Tables, first_time: float, last_time: float) -> None:
    """Warn if the jobs begin long after `first_time` or end long before `last_time`, or if a cluster has none.

    A log does not state which time it covers. An interval without jobs is suspect if it is much longer than any pause
    between the log's jobs.
    """
    clock, selection = tables.clock, Selection(tables)
    first_starts = list_first_times(selection, "start", 1)
    if first_starts.is_empty():
        return
    clusters = tables.job_source.list_values("cluster")
    if len(tables.site.clusters) > 1 and (missing := sorted(set(tables.site.clusters) - set(clusters))):
        warn(f"the source has no jobs of the cluster {', '.join(missing)}, so `used` omits any that ran there")
    # The time that a query or an import covered is known to have had no other jobs.
    known_times = [*(tables.window or ()), *tables.coverage["start_time"], *tables.coverage["end_time"]]
    first_start = min([*first_starts, *map(clock.to_offset, known_times)])
    last_end = max([first_start, *list_last_ends(selection, 1), *map(clock.to_offset, known_times)])
    if max(first_start - first_time, last_time - last_end) <= _MIN_SUSPECT_SECONDS:
        return
    max_pause = 2 * _find_longest_pause(selection)
    if first_start - first_time > max_pause:
        warn(
            f"the source begins at {clock.format_offset(first_start)}, but an allocation began at "
            f"{clock.format_offset(first_time)}; `used` omits any jobs in between, so add their records"
        )
    if last_time - last_end > max_pause:
        warn(
            f"the source ends at {clock.format_offset(last_end)}, but the budget is for "
            f"{clock.format_offset(last_time)}; `used` and `burn_rate` omit any jobs in between, so set `at=`"
        )


def _find_longest_pause(selection: Selection) -> float:
    """Return the longest time between the starts of consecutive jobs, or _MIN_PAUSE_SECONDS if that is longer."""
    bursts = fold_frames(map_partitions(selection, _list_bursts), intervals.merge_intervals)
    return float(bursts.select((START - END.shift()).max().fill_null(0)).item() + _MIN_PAUSE_SECONDS)


def _list_bursts(partition: Selection) -> pl.DataFrame:
    """Return the intervals in which some job started at most _MIN_PAUSE_SECONDS ago."""
    starts = partition.jobs.select(START, end=START + _MIN_PAUSE_SECONDS).drop_nulls().collect()
    return intervals.merge_intervals(starts)
