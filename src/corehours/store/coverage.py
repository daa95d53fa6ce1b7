"""The time for which a store has all jobs of each cluster. Outside it, a lack of jobs does not mean an idle machine."""

from collections.abc import Iterable

import polars as pl

from corehours.model import intervals, timelines
from corehours.model.tables import COVERAGE_SCHEMA
from corehours.store.commits import StoreState

_TIMELINE_SCHEMA = pl.Schema({"cluster": pl.String, "start": pl.Float64, "end": pl.Float64})


def get_coverage(*states: StoreState) -> pl.DataFrame:
    """Return the coverage of `states` as a timeline with the column `cluster`."""
    return build_timeline(row for state in states for row in state.coverage)


def list_covered_intervals(states: Iterable[StoreState]) -> pl.DataFrame:
    """Return the value of `Tables.coverage` for stores with `states`."""
    return timelines.convert_to_dated_rows(get_coverage(*states)).select(COVERAGE_SCHEMA.names())


def add_coverage(state: StoreState, added: pl.DataFrame) -> None:
    state.coverage = timelines.merge_equal_rows(pl.concat([get_coverage(state), added])).rows()


def remove_coverage(state: StoreState, removed: pl.DataFrame) -> None:
    remaining = timelines.subtract_timeline(get_coverage(state), removed, ["cluster"])
    state.coverage = intervals.merge_intervals(remaining, ["cluster"]).rows()


def build_timeline(rows: Iterable[tuple[str | None, float, float]]) -> pl.DataFrame:
    """Convert (cluster, start, end) tuples, in seconds since the epoch."""
    return pl.DataFrame(list(rows), _TIMELINE_SCHEMA, orient="row")
