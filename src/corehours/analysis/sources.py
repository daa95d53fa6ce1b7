"""Describe the sources of a trace."""

import polars as pl

from corehours.analysis.listing import map_entities
from corehours.analysis.result_types import cast_to_schema
from corehours.model.intervals import END, START
from corehours.model.partitions import fold_frames
from corehours.model.selection import Selection

_TIMESTAMPS = pl.col("submit_time", "start_time", "end_time")


def describe_sources(selection: Selection, *, damaged: bool = False) -> pl.DataFrame:
    """Return the result of `Trace.info`, which documents the parameters."""
    tables = selection.tables
    if damaged:
        return tables.parse_errors.drop("whole")
    totals = fold_frames(map_entities(selection, _summarize_entities), _merge_summaries)
    user_count = pl.col("users").list.len()
    summaries = [
        totals.lazy().select(
            *("source", "start_time", "end_time"),
            runtime=(END - START).round(6),
            jobs="jobs",
            users=pl.when(user_count > 0).then(user_count),
            entities="entities",
            entity_types=pl.col("entity_types").list.sort().list.join(", "),
            events="events",
            event_names=pl.when(pl.col("events") > 0).then(pl.col("event_names").list.sort().list.join(", ")),
        ),
        tables.tracks.group_by("source").agg(metric_names=_join_distinct_values("metric")),
        tables.parse_errors.lazy().group_by(source="whole").agg(damaged=pl.len()),
    ]
    sources = tables.sources.lazy()
    for summary in summaries:
        sources = sources.join(summary, "source", "left", maintain_order="left")
    return cast_to_schema(sources.with_columns(pl.col("jobs", "entities", "events", "damaged").fill_null(0)).collect())


def _summarize_entities(partition: Selection) -> pl.DataFrame:
    entities = partition.entities.select("source", "entity", "type", "user", "start", "end", _TIMESTAMPS)
    entities = partition.filter_to_window(entities.collect()).lazy()
    events = partition.tables.compact_events.select("entity", "name").join(
        entities.select("entity", "source"), "entity"
    )
    event_counts = events.group_by("source", "name").len().cast({"name": pl.String})
    totals = entities.group_by("source").agg(
        start_time=pl.min("start_time"),
        end_time=pl.max_horizontal(_TIMESTAMPS).max(),
        start=pl.when(pl.col("start_time").is_not_null()).then(START).min(),
        end=END.max(),
        jobs=(pl.col("type") == "job").sum(),
        entities=pl.len(),
        users=pl.col("user").unique(),
        entity_types=pl.col("type").unique(),
    )
    event_totals = event_counts.group_by("source").agg(events=pl.sum("len"), event_names="name")
    return totals.join(event_totals, "source", "left").cast({pl.UInt32: pl.Int64}).collect()


def _merge_summaries(summaries: pl.DataFrame) -> pl.DataFrame:
    return summaries.group_by("source").agg(
        pl.min("start_time"),
        pl.max("end_time"),
        START.min(),
        END.max(),
        pl.sum("jobs", "entities"),
        pl.col("users", "entity_types").explode().drop_nulls().unique(),
        pl.sum("events"),
        pl.col("event_names").explode().drop_nulls().unique(),
    )


def _join_distinct_values(column: str) -> pl.Expr:
    return pl.col(column).drop_nulls().unique().sort().str.join(", ")
