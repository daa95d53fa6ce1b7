"""Measure the time between two points: for each entity, as the union over all entities, or as statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from corehours.analysis.events.partitioning import UnionMerger, map_in_time_order, prune_jobs
from corehours.analysis.events.ranges import build_ranges
from corehours.analysis.groups import GroupKeys, create_group_keys, restore_group_names
from corehours.analysis.listing import map_entities
from corehours.analysis.options import require_at_most_one
from corehours.analysis.quantiles import Quantile, QuantileMerger, list_values
from corehours.analysis.result_types import cast_to_schema
from corehours.errors import UsageError, log_note, warn
from corehours.model import event_points, intervals
from corehours.model.batches import collect_batches
from corehours.model.event_points import PointSpec
from corehours.model.filters import match_events, require_entity_columns
from corehours.model.intervals import END, LENGTH, START
from corehours.model.names import Names, parse_names
from corehours.model.selection import Selection
from corehours.model.sessions import definitions
from corehours.model.sessions.definitions import Definitions, DefinitionsSpec
from corehours.model.tables import Tables

_RANGE_TOTALS = (START.min(), END.max(), LENGTH.sum().round(6).alias("duration"))
_MAX_LISTED_DURATIONS = 3  # in the note about missing durations
_DURATION, _COUNT, _TOTAL = map(pl.col, ("duration", "count", "total"))
# Merges the statistics of partitions. `squares` is the sum of the squared deviations from the mean.
_MERGED_STATISTICS = (
    _COUNT.sum(),
    _TOTAL.sum(),
    (pl.col("squares") + _COUNT * (_TOTAL / _COUNT - _TOTAL.sum() / _COUNT.sum()) ** 2).sum(),
    pl.min("min"),
    pl.max("max"),
)


@dataclass(frozen=True)
class _Durations:
    """The durations to measure. A range has the position of its duration in `duration_index`."""

    predicates: list[tuple[pl.Expr, pl.Expr]]  # of each one's start and end events
    names: list[str] | None = None  # None for a single pair of points
    types: tuple[str, ...] = ()  # of the entities that they apply to; empty for all

    @classmethod
    def from_points(cls, tables: Tables, start: PointSpec, end: PointSpec) -> _Durations:
        return cls([(match_events(tables, start), match_events(tables, end))])

    @classmethod
    def from_set(cls, tables: Tables, duration_set: Definitions) -> _Durations:
        """A point that the source lacks is only a warning."""
        if not duration_set.durations:
            raise UsageError(f"{duration_set.name} defines no durations")
        for name, points in duration_set.durations.items():
            for point in points:
                if message := event_points.describe_unknown_point(point, tables.event_names, tables.event_states):
                    warn(f"{duration_set.name}, duration {name}: the source has {message}")
        predicates = [
            (match_events(tables, start, must_exist=False), match_events(tables, end, must_exist=False))
            for start, end in duration_set.durations.values()
        ]
        return cls(predicates, list(duration_set.durations), duration_set.types)

    def prune_jobs(self, selection: Selection) -> Selection:
        return prune_jobs(selection, [is_start for is_start, _ in self.predicates])

    def find_ranges(self, partition: Selection) -> pl.DataFrame:
        """Return the closed ranges with their `duration_index`, clipped to the selected time."""
        if self.types:
            partition = partition.add_condition(pl.col("type").is_in(self.types))
        events = partition.tables.compact_events.filter(partition.is_selected)
        if len(self.predicates) > 1:
            events = events.collect().lazy()
        rows = pl.concat(
            build_ranges(events, *predicates).with_columns(duration_index=pl.lit(index, pl.Int64))
            for index, predicates in enumerate(self.predicates)
        )
        return intervals.clip_intervals(rows.drop_nulls("end"), partition.window_start, partition.until)

    def replace_index_with_name(self, result: pl.DataFrame) -> pl.DataFrame:
        if self.names is None:
            return result.drop("duration_index")
        names = pl.Series(self.names, dtype=pl.String).gather(result["duration_index"])
        return result.with_columns(duration_index=names).rename({"duration_index": "name"})


class _EntityCounts(NamedTuple):
    """The numbers of entities, in the column `len`."""

    selected: pl.DataFrame  # by `type` and group
    measured: pl.DataFrame  # by `duration_index` and `type`

    @classmethod
    def from_rows(cls, entities: pl.DataFrame, totals: pl.DataFrame) -> _EntityCounts:
        return cls(entities.group_by(pl.exclude("entity")).len(), totals.group_by("duration_index", "type").len())

    def merge_with(self, other: _EntityCounts | None) -> _EntityCounts:
        pairs = zip(self, other, strict=True) if other else ()
        return _EntityCounts(*[pl.concat(pair).group_by(pl.exclude("len")).sum() for pair in pairs] or self)

    def count_expected(self, keys: list[str]) -> pl.DataFrame:
        """Count the entities that should have each duration: all of each type in which at least one has it."""
        counts = self.measured.drop("len").join(self.selected, "type")
        return counts.group_by("duration_index", *keys).agg(expected_count=pl.sum("len").cast(pl.Int64))


def iter_durations(
    selection: Selection,
    start: PointSpec | None = None,
    end: PointSpec | None = None,
    *,
    set: DefinitionsSpec | None = None,
    union: bool = False,
    stats: bool = False,
    by: Names | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the result of `Trace.durations`, which documents the parameters, in batches."""
    stats = stats or by is not None
    require_at_most_one(union=union, stats=stats)
    if set is None and start is not None and end is not None:
        durations = _Durations.from_points(selection.tables, start, end)
    elif set is not None and start is None and end is None:
        durations = _Durations.from_set(selection.tables, definitions.load_definitions(set))
    else:
        raise UsageError("pass either both `start=` and `end=`, or `set=`")
    selection = durations.prune_jobs(selection)
    if stats:
        results = iter([_compute_statistics(selection, durations, parse_names(by or []))])
    elif union:
        results = iter([_sum_union(selection, durations)])
    else:
        results = _iter_entity_totals(selection, durations)
    return (cast_to_schema(durations.replace_index_with_name(result)) for result in results)


compute_durations = collect_batches(iter_durations)


def iter_ranges(
    selection: Selection, start: PointSpec, end: PointSpec, *, union: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield the result of `Trace.ranges`, which documents the parameters, in batches."""
    durations = _Durations.from_points(selection.tables, start, end)
    selection = durations.prune_jobs(selection)
    if union:
        return (rows.select(START, END) for rows in _iter_union(selection, durations))
    return map_entities(selection, _list_ranges, durations)


compute_ranges = collect_batches(iter_ranges)


def _list_ranges(partition: Selection, durations: _Durations) -> pl.DataFrame:
    entities = partition.tables.entities.select("entity", "uid", "source").collect()
    rows = entities.join(durations.find_ranges(partition), "entity", maintain_order="left_right")
    return rows.select("uid", "start", "end", "source")


def _merge_ranges(partition: Selection, durations: _Durations) -> pl.DataFrame:
    return intervals.merge_intervals(durations.find_ranges(partition), ["duration_index"])


def _iter_union(selection: Selection, durations: _Durations) -> Iterator[pl.DataFrame]:
    merger = UnionMerger(["duration_index"])
    return (merger.add_intervals(*result) for result in map_in_time_order(selection, _merge_ranges, durations))


def _sum_union(selection: Selection, durations: _Durations) -> pl.DataFrame:
    parts = _iter_union(selection, durations)
    totals = pl.concat(
        rows.group_by("duration_index").agg(START.min(), END.max(), duration=LENGTH.sum()) for rows in parts
    )
    totals = totals.group_by("duration_index").agg(START.min(), END.max(), _DURATION.sum().round(6))
    return totals.sort("duration_index").select(pl.lit(None, pl.String).alias("uid"), pl.all())


def _iter_entity_totals(selection: Selection, durations: _Durations) -> Iterator[pl.DataFrame]:
    counts = None
    for totals, partial_counts in map_entities(selection, _sum_by_entity, durations):
        counts = partial_counts.merge_with(counts)
        yield totals
    assert counts is not None
    _report_missing_durations(durations.names, counts)


def _sum_by_entity(partition: Selection, durations: _Durations) -> tuple[pl.DataFrame, _EntityCounts]:
    totals = durations.find_ranges(partition).lazy().group_by("entity", "duration_index").agg(*_RANGE_TOTALS).collect()
    entities = _select_entities(partition, {})
    names = partition.tables.entities.select("entity", "uid", "source").with_row_index("entity_index")
    rows = names.join(totals.lazy(), "entity").sort("entity_index", "duration_index")
    rows = rows.select("uid", "duration_index", "start", "end", "duration", "source")
    return rows.collect(), _EntityCounts.from_rows(entities, totals.join(entities, "entity"))


def _compute_statistics(selection: Selection, durations: _Durations, by: list[str]) -> pl.DataFrame:
    require_entity_columns(selection.tables, by)
    keys = create_group_keys(by)
    groups = ["duration_index", *keys]
    medians, unions = QuantileMerger(groups, {"median": Quantile("duration", 0.5)}), UnionMerger(groups)
    totals: list[pl.DataFrame] = []
    union_totals: list[pl.DataFrame] = []
    counts = None
    for result, watermark in map_in_time_order(selection, _summarize_groups, durations, keys):
        statistics, ranges, partial_counts = result
        totals = [pl.concat([*totals, medians.add_values(statistics)]).group_by(groups).agg(_MERGED_STATISTICS)]
        lengths = unions.add_intervals(ranges, watermark).select(*groups, union=LENGTH)
        union_totals = [pl.concat([*union_totals, lengths]).group_by(groups).sum()]
        counts = partial_counts.merge_with(counts)
    assert counts is not None
    rows = counts.count_expected(list(keys))
    for columns in (*totals, medians.compute_quantiles(), *union_totals):
        rows = rows.join(columns, groups, "left", nulls_equal=True)
    count = _COUNT.fill_null(0)
    rows = rows.with_columns(
        mean=_TOTAL / _COUNT, std=pl.when(_COUNT > 1).then((pl.col("squares") / (_COUNT - 1)).sqrt())
    )
    figures = pl.col("total", "mean", "std", "min", "median", "max", "union").round(6)
    rows = rows.sort(groups).select(*groups, count, (pl.col("expected_count") - count).alias("missing"), figures)
    return restore_group_names(rows, keys, reserved_names=["name"])


def _summarize_groups(
    partition: Selection, durations: _Durations, keys: GroupKeys
) -> tuple[pl.DataFrame, pl.DataFrame, _EntityCounts]:
    """Return the statistics of each group, its ranges, and the counts of entities."""
    entities = _select_entities(partition, keys)
    groups = ["duration_index", *keys]
    rows = durations.find_ranges(partition).join(entities, "entity")
    totals = rows.lazy().group_by("entity", "type", *groups).agg(LENGTH.sum().round(6).alias("duration")).collect()
    statistics = totals.group_by(groups).agg(
        list_values("duration"),
        count=pl.len().cast(pl.Int64),
        total=_DURATION.sum(),
        squares=_DURATION.var(ddof=0) * pl.len(),
        min=_DURATION.min(),
        max=_DURATION.max(),
    )
    return statistics, rows.select(*groups, START, END), _EntityCounts.from_rows(entities, totals)


def _select_entities(partition: Selection, keys: GroupKeys) -> pl.DataFrame:
    entities = partition.entities.select("entity", "type", "start", "end", **keys).collect()
    return partition.filter_to_window(entities).drop("start", "end")


def _report_missing_durations(names: list[str] | None, counts: _EntityCounts) -> None:
    actual_counts = counts.measured.group_by("duration_index").agg(pl.sum("len"))
    rows = counts.count_expected([]).join(actual_counts, "duration_index").sort("duration_index")
    shortfalls = [
        f"{names[index] if names else 'the duration'} is missing for {expected - actual:,} of {expected:,} entities"
        for index, expected, actual in rows.rows()
        if actual < expected
    ]
    if not shortfalls:
        return
    message = "; ".join(shortfalls[:_MAX_LISTED_DURATIONS])
    if (unlisted_count := len(shortfalls) - _MAX_LISTED_DURATIONS) > 0:
        message += f"; `stats=True` shows these and {unlisted_count} more"
    log_note(message)
