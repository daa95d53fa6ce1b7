"""Split jobs into pieces: at the bounds of the selected time, at changes of dated attributes, and at period boundaries.

A piece has its job's columns, except that `start` and `end` are its own, and `weight` is its share of the job. Its part
of any amount is the job's amount times `weight`. Prices and other rates need no split; see `model.rates`.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from corehours.analysis.groups import GroupKeys
from corehours.model import intervals
from corehours.model.intervals import END, LENGTH, START
from corehours.model.selection import Selection
from corehours.model.time_axis import Clock

WEIGHT = pl.col("weight")


def build_pieces(selection: Selection, columns: Iterable[str], keys: GroupKeys) -> pl.DataFrame:
    """Return the result of `scan_pieces` in memory."""
    return scan_pieces(selection, columns, keys).collect(engine="streaming")


def scan_pieces(selection: Selection, columns: Iterable[str], keys: GroupKeys) -> pl.LazyFrame:
    """Return the pieces of the selected jobs in the selected time, with the job `columns` and the group `keys`.

    A dated attribute among `keys` or in a condition has one value in each piece, and the condition selects pieces.
    Only then can a job have several pieces, which share its `entity`, and the result has the column `is_split`.
    """
    tables = selection.tables
    dated_names = set(tables.site.dated_attributes)
    job_conditions, piece_conditions = selection.partition_conditions()
    piece_columns = dict.fromkeys(
        [*columns, "entity", "start", "end", *(["node_list"] if selection.nodes is not None else [])]
    )
    late_columns = {*keys.values(), *(name for rule in piece_conditions for name in rule.meta.root_names())}
    attributes = {name: tables.site.attributes[name] for name in sorted(dated_names & late_columns)}
    if not attributes:
        return _clip_to_selection(selection, selection.jobs.select(*piece_columns, **keys))

    # The other keys are copied first, because `start` and `end` can be keys too.
    job_keys = {key: name for key, name in keys.items() if name not in attributes}
    input_columns = {*piece_columns, *late_columns, *(attribute.key for attribute in attributes.values())} - dated_names
    jobs = replace(selection, conditions=job_conditions).jobs.select(*input_columns, **job_keys)
    change_times = pl.concat(attribute.change_times for attribute in attributes.values())
    pieces = _clip_to_selection(selection, jobs).collect(engine="streaming")
    pieces = split_at_changes(pieces, change_times, tables.clock)
    time = tables.clock.to_timestamp_column(START)
    return (
        pieces.lazy()
        .with_columns(**{name: attribute.look_up_value(time) for name, attribute in attributes.items()})
        .filter(True, *piece_conditions)
        .select(*piece_columns, "weight", "is_split", **{key: key if key in job_keys else keys[key] for key in keys})
    )


def split_pieces(pieces: pl.DataFrame, edges: pl.Series) -> pl.LazyFrame:
    """Split the timed `pieces` at `edges`, and add each one's `bin`. Time outside the edges is dropped."""
    is_inside = intervals.overlaps_window(edges[0], edges[-1])
    rows = pieces.filter(is_inside).with_columns(START.clip(lower_bound=edges[0]), full_length=LENGTH)
    bins = edges.search_sorted(rows["start"], side="right").cast(pl.Int64) - 1
    bin_end, full_length = pl.col("bin_end"), pl.col("full_length")
    rows = rows.with_columns(bin=bins, bin_end=edges.gather(bins + 1))
    # Few pieces cross an edge. Each piece therefore stays in its row as its first part, and only the others are added.
    remainders = intervals.split_intervals(rows.filter(END > bin_end).with_columns(start=bin_end), edges)
    parts = pl.concat([rows.with_columns(END.clip(upper_bound=bin_end)), remainders])
    share = pl.when(full_length > 0).then(LENGTH / full_length).otherwise(1.0)
    return parts.lazy().with_columns(WEIGHT * share).drop("full_length", "bin_end")


def _clip_to_selection(selection: Selection, jobs: pl.LazyFrame) -> pl.LazyFrame:
    if not selection.has_time_limits:
        return jobs.with_columns(weight=selection.weight)
    timed_jobs = selection.filter_to_window(jobs.collect(engine="streaming")).lazy()
    clipped_bounds = pl.col("start", "end").clip(selection.window_start, selection.until)
    return timed_jobs.with_columns(clipped_bounds, weight=selection.weight)


def split_at_changes(pieces: pl.DataFrame, change_times: pl.Series, clock: Clock) -> pl.DataFrame:
    """Split `pieces` at the timestamps `change_times`, and set `is_split` in the results. Untimed pieces are kept."""
    offsets = change_times.drop_nulls().unique().sort().to_frame("time").select(clock.to_offset_column("time"))
    edges = pl.concat([pl.Series([-math.inf]), offsets.to_series(), pl.Series([math.inf])])
    first_bins, end_bins = intervals.find_bin_ranges(pieces, edges)
    pieces = pieces.with_columns(is_split=(pl.lit(end_bins - first_bins > 1) & (END > START)).fill_null(False))
    split_jobs = split_pieces(pieces.filter("is_split"), edges).drop("bin").collect()
    return pl.concat([pieces.filter(~pl.col("is_split")), split_jobs])
