"""The use of each node of a job. The column `node_usage` holds it as JSON, so that every file format can store it."""

import polars as pl

from corehours.model.expressions import divide_or_null
from corehours.model.schema import COLUMNS

_FIELD_NAMES = ("node", "cores", "used_cpu_time", "max_used_memory", "allocated_memory", "gpu_efficiency")
_NODE_TYPE = pl.Struct({name: COLUMNS[name].kind.dtype for name in _FIELD_NAMES})


def expand_node_usage(jobs: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each node of those `jobs` that have a `node_usage`. `jobs` also needs `duration`.

    The columns are `job_index` (the row in `jobs`), the keys of `node_usage`, and the node's `cpu_efficiency`.
    """
    return (
        jobs.select("duration", "node_usage")
        .with_row_index("job_index")
        .drop_nulls("node_usage")
        .with_columns(pl.col("node_usage").str.json_decode(pl.List(_NODE_TYPE)))
        .explode("node_usage")
        .unnest("node_usage")
        .select(
            "job_index",
            *_FIELD_NAMES,
            cpu_efficiency=divide_or_null(pl.col("used_cpu_time"), pl.col("cores") * pl.col("duration")),
        )
    )
