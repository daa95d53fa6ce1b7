"""The numbering of entities and the origin of the clock."""

from datetime import UTC, datetime

import polars as pl
import pytest

from corehours.model.table_registry import conform_to_table
from corehours.model.tables import Tables

START_TIME = datetime(2024, 1, 1, tzinfo=UTC)


def build_tables(**columns_by_table):
    recorded = {name: conform_to_table(pl.LazyFrame(columns), name) for name, columns in columns_by_table.items()}
    return Tables(recorded, "UTC", pl.DataFrame(), pl.DataFrame(), {})


def test_jobs_are_numbered_after_recorded_entities_with_gaps():
    tables = build_tables(
        jobs={"job_id": ["b", "a"], "start_time": [START_TIME] * 2}, entities={"entity": [0, 5], "uid": ["x", "y"]}
    )
    entities = tables.get_table("entities")
    assert entities.select("uid", "entity").collect().rows() == [("b", 6), ("a", 7), ("x", 0), ("y", 5)]
    assert entities.filter(tables.is_job).select("uid", tables.job_index).collect().rows() == [("b", 0), ("a", 1)]


@pytest.mark.parametrize(("start_time", "is_relative"), [(START_TIME, False), (datetime(1970, 3, 1, tzinfo=UTC), True)])
def test_relative_times_have_offsets_but_no_timestamps(start_time, is_relative):
    tables = build_tables(jobs={"job_id": ["a"], "start_time": [start_time]})
    assert tables.clock.is_relative == is_relative
    assert tables.events.select("time", "timestamp").collect().rows() == [(0, None if is_relative else start_time)]
