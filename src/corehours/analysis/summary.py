"""The overview of a trace, composed of several analyses."""

import polars as pl

from corehours.analysis.accounting.usage import compute_usage
from corehours.analysis.accounting.utilization import compute_utilization
from corehours.analysis.result_types import cast_to_schema
from corehours.model.batches import RowStream
from corehours.model.selection import Selection
lazy from corehours.analysis.accounting.waste import stream_waste
lazy from corehours.analysis.events.durations import compute_durations


def compute_summary(selection: Selection, *, capacity: float | None = None) -> dict[str, RowStream]:
    """Return the main result tables by name. Pilot sessions without batch jobs have no usage or waste."""
    tables = selection.tables
    if tables.has_sessions and not tables.has_jobs:
        results = {
            "entities": _count_entities_by_state(selection),
            "utilization": compute_utilization(selection, capacity=capacity),
            "durations": compute_durations(selection, set="pilot", stats=True),
        }
        return {name: RowStream.from_frame(result) for name, result in results.items()}
    return {
        "jobs": RowStream.from_frame(compute_usage(selection, "state")),
        "usage": RowStream.from_frame(compute_usage(selection)),
        "utilization": RowStream.from_frame(compute_utilization(selection, capacity=capacity)),
        "waste": stream_waste(selection),
    }


def _count_entities_by_state(selection: Selection) -> pl.DataFrame:
    counts = selection.entities.drop_nulls("state").group_by("type", "state").agg(entities=pl.len())
    return cast_to_schema(counts.sort("type", -pl.col("entities").cast(pl.Int64), "state").collect())
