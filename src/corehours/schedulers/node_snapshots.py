"""Capacity from a list of the current nodes, for the schedulers that keep no history of them."""

import math
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import polars as pl

from corehours.errors import CorehoursError, warn
from corehours.model.table_registry import conform_to_table, create_empty_table
from corehours.readers import values
from corehours.schedulers.query import Query


class NodeSnapshot(NamedTuple):
    """One node as the scheduler lists it now. None is unknown."""

    node: str
    cpu: int | None
    gpu: int | None
    memory: str | None  # with its unit, such as `8gb`
    threads_per_core: int | None
    queues: list[str] | None
    is_down: bool


_SCHEMA = pl.Schema(
    {"node": pl.String, "cpu": pl.Float64, "gpu": pl.Float64, "memory": pl.String}
    | {"threads_per_core": pl.Int64, "queues": pl.List(pl.String), "is_down": pl.Boolean}
)


def fetch_snapshot(query: Query, list_nodes: Callable[[], Iterable[NodeSnapshot]]) -> pl.DataFrame:
    """Return rows of the table `capacity` that start now, because a snapshot states nothing about the past."""
    try:
        nodes = pl.DataFrame(list(list_nodes()), _SCHEMA, orient="row")
    except CorehoursError as error:
        warn(f"cannot query the capacity: {error}")
        return create_empty_table("capacity")
    nodes = nodes.with_columns(memory=values.parse_size(nodes["memory"]), queues=pl.col("queues").list.sort())
    properties = [name for name in nodes.columns if name not in ("cpu", "gpu")]
    provided = nodes.unpivot(["cpu", "gpu"], index=properties, variable_name="resource", value_name="amount")
    provided = provided.drop_nulls("amount").with_columns(role=pl.lit("provided"))
    down = provided.filter("is_down", pl.col("amount") > 0).select("node", "resource", "amount", role=pl.lit("down"))
    rows = pl.concat([provided.drop("is_down"), down], how="diagonal").with_columns(
        cluster=pl.lit(query.cluster, pl.String),
        # Rounding up keeps the snapshot out of the queried interval, of which it would cover less than a second.
        start_time=datetime.fromtimestamp(math.floor(time.time()) + 1, UTC),
    )
    return conform_to_table(rows.lazy(), "capacity").collect()


def parse_count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
