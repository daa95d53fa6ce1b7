"""Select the frames of one metric, and assign them to groups.

A frame is what one rank did, or held, during one interval. A track is one rank's sequence of frames for one metric.
"""

from dataclasses import dataclass
from typing import Self

import polars as pl

from corehours.analysis.groups import GroupKeys, create_group_keys, restore_group_names
from corehours.model import counters, intervals
from corehours.model.expressions import divide_or_null
from corehours.model.filters import require_entity_columns
from corehours.model.intervals import END, START
from corehours.model.selection import Selection
from corehours.model.tables import Tables

VALUE, ELAPSED = pl.col("value"), pl.col("elapsed")
RANK_COLUMNS = ("rank", "node")  # the groups that come from a frame itself, not from its job


def select_tracks(selection: Selection) -> pl.LazyFrame:
    """Return the tracks of the selected jobs on the selected nodes. A track without a node is always kept."""
    tracks = selection.tables.tracks.filter(selection.is_selected)
    if selection.nodes is None:
        return tracks
    return tracks.filter(pl.col("node").is_in(list(selection.nodes)).fill_null(True))


def select_frames(selection: Selection, metric: str, *columns: str) -> pl.DataFrame:
    """Return `columns`, `value`, `elapsed`, `start` and `end` of each frame. The column `track` numbers the tracks."""
    tracks = select_tracks(selection).filter(pl.col("metric") == metric).with_row_index("track")
    return counters.explode_frames(tracks).select(*columns, "value", "elapsed", "start", "end").collect()


def clip_frames(selection: Selection, metric: str, frames: pl.DataFrame) -> pl.DataFrame:
    """Return the part of each frame that lies in the selected time. The value of a gauge is not scaled."""
    if not selection.has_time_limits:
        return frames
    start, end = selection.window_start, selection.until
    # A frame of length 0 on either bound is kept.
    frames = selection.drop_untimed_rows(frames).filter((START < end) | (END == end), (END > start) | (START == start))
    share = intervals.compute_overlap_fraction(start, end)
    value = VALUE if is_gauge(metric) else VALUE * share
    return frames.with_columns(value, ELAPSED * share, START.clip(start, end), END.clip(start, end))


def is_gauge(metric: str) -> bool:
    """Return whether `metric` measures how much was held, such as memory, instead of how much was done."""
    return metric in counters.GAUGE_METRICS


def build_rate_column(metric: str) -> pl.Expr:
    """Return `rate`, the value per elapsed second. It is null for a gauge."""
    return pl.when(not is_gauge(metric)).then(divide_or_null(VALUE, ELAPSED)).alias("rate")


@dataclass(frozen=True)
class FrameGroups:
    """The groups that `by` names. Grouping by rank implies grouping by job, since each job numbers its own ranks."""

    tables: Tables
    keys: GroupKeys
    is_by_job: bool

    @classmethod
    def from_names(cls, tables: Tables, by: list[str]) -> Self:
        names = ["job_id" if name == "job" else name for name in by]
        is_by_job = "job_id" in names or "rank" in names
        if is_by_job:
            names = ["source", "job_id", *names]
        require_entity_columns(tables, (name for name in names if name not in RANK_COLUMNS))
        return cls(tables, create_group_keys(dict.fromkeys(names)), is_by_job)

    @property
    def columns(self) -> list[str]:
        """The columns to group and sort by. Job ids are not unique, and as text they do not sort in job order."""
        return ["job_index", *self.keys] if self.is_by_job else list(self.keys)

    def add_key_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add `columns` to `rows`, which have `entity` and the `RANK_COLUMNS`."""
        if not self.keys:
            return rows
        job_keys = {key: name for key, name in self.keys.items() if name not in RANK_COLUMNS}
        rank_keys = {key: name for key, name in self.keys.items() if name in RANK_COLUMNS}
        jobs = self.tables.jobs.select("entity", **job_keys).collect()
        rows = rows.join(jobs, "entity", maintain_order="left").with_columns(**rank_keys)
        return rows.with_columns(job_index=self.tables.job_index) if self.is_by_job else rows

    def restore_names(self, result: pl.DataFrame) -> pl.DataFrame:
        """Rename the key columns of `result`. Where `source` only distinguishes jobs, it becomes the last column."""
        result = restore_group_names(result, self.keys)
        return result.select(pl.exclude("job_index", "source"), "source") if self.is_by_job else result
