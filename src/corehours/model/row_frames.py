"""Convert rows that were built in Python to a frame with the schema's types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from corehours.model import schema
from corehours.model.nodelists import folding


def build_typed_frame(rows: Sequence[Mapping[str, Any]], columns: Iterable[str]) -> pl.DataFrame:
    """Return `columns` of `rows`, with null for a missing key and with `node_list` folded.

    The timestamps in `rows` are seconds since the epoch.
    """
    dtypes = {name: schema.COLUMNS[name].kind.dtype for name in columns}
    timestamp_columns = [name for name, dtype in dtypes.items() if dtype == schema.TIMESTAMP]
    frame = pl.DataFrame(
        {name: [row.get(name) for row in rows] for name in dtypes},
        dtypes | dict.fromkeys(timestamp_columns, pl.Float64),
    )
    timestamps = (pl.col(timestamp_columns) * 1e6).round().cast(pl.Int64).cast(schema.TIMESTAMP)
    return frame.with_columns(timestamps, folding.fold_node_lists(frame["node_list"]))
