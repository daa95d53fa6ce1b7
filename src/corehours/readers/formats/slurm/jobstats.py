"""Add the Jobstats summaries in AdminComment to their jobs.

A summary comes from control groups, so unlike Slurm's figures it covers killed steps and all nodes.
"""

import threading

import polars as pl

from corehours.model.schema import UNFINISHED_STATES
from corehours.readers.rows import Rows
lazy from corehours.readers.formats.slurm import jobstats_summaries

_NO_DATA_COMMENTS = ["JS1:Short", "JS1:None"]
_COLUMN_PREFIX = "jobstats_"
# By how much a summary's duration may differ from its job's, if an epilog computes it before Slurm records the end.
_DURATION_TOLERANCE = 120
# zlib releases the GIL for each summary. Threads that pass it back and forth so often are slower than one alone.
_DECODING_LOCK = threading.Lock()


def parse_summaries(rows: Rows) -> list[pl.Series]:
    """Return the working columns that `apply_summaries` needs; none if no row has a summary."""
    if rows.is_blank("admincomment"):
        return []
    # Other text may follow: an administrator's note, or the part of a Comment before a delimiter that it contains.
    comments = rows.fields["admincomment"].str.strip_chars().str.extract("^JS1:[A-Za-z0-9+/=]*", 0)
    row_indices = (~comments.is_in(_NO_DATA_COMMENTS)).arg_true()
    if row_indices.is_empty():
        return []
    schema, parse_summary = jobstats_summaries.ROW_SCHEMA, jobstats_summaries.parse_summary
    summaries = []
    causes = {}
    with _DECODING_LOCK:
        for index, comment in enumerate(comments.gather(row_indices).to_list()):
            try:
                summaries.append(parse_summary(comment))
            except ValueError as error:
                summaries.append((None,) * len(schema))
                causes[index] = f"the Jobstats summary in AdminComment is ignored: {error}"
    if causes:
        invalid_rows = rows.fields.select("position")[row_indices.gather(list(causes))]
        rows.context.diagnostics.add_errors(invalid_rows, pl.lit(pl.Series(list(causes.values()))))
    columns = (
        pl.Series(_COLUMN_PREFIX + name, values, pl.Float64 if dtype.is_numeric() else dtype).cast(dtype, strict=False)
        for (name, dtype), values in zip(schema.items(), zip(*summaries, strict=True), strict=True)
    )
    summary_indices = pl.repeat(None, len(comments), dtype=pl.UInt32, eager=True)
    summary_indices.scatter(row_indices, pl.int_range(len(row_indices), dtype=pl.UInt32, eager=True))
    return [column.gather(summary_indices) for column in columns]


def apply_summaries(jobs: pl.DataFrame) -> pl.DataFrame:
    """Replace the working columns of `parse_summaries` by job columns. `jobs` already has the usage of its steps."""
    if f"{_COLUMN_PREFIX}nodes" not in jobs:
        return jobs

    def get_column(name: str) -> pl.Expr:
        return pl.col(_COLUMN_PREFIX + name)

    # All attempts of a requeued job, and all sizes of a resized one, may have the comment of one of them.
    durations = (pl.col("duration"), (pl.col("end_time") - pl.col("start_time")).dt.total_seconds())
    difference = pl.min_horizontal((duration - get_column("duration")).abs() for duration in durations)
    applies = (
        pl.col("started")
        & ~pl.col("state").is_in(UNFINISHED_STATES)
        & (difference <= _DURATION_TOLERANCE).fill_null(True)
        & (get_column("nodes") > 0)
    )
    has_all_nodes = applies & (get_column("nodes") >= pl.col("nodes").fill_null(1))
    gpus = pl.col("gpus").fill_null(pl.when(applies, get_column("gpus") > 0).then(get_column("gpus")))
    has_all_loads = applies & (get_column("load_count") >= gpus.fill_null(1))
    has_all_gpu_memory = applies & (get_column("gpu_memory_count") >= gpus.fill_null(1))
    # Both sources can only miss usage: Slurm that of killed steps, and Jobstats that between its samples.
    cpu_time = pl.when(has_all_nodes).then(get_column("used_cpu_time"))
    memory = pl.when(has_all_nodes).then(get_column("max_used_memory"))
    slurm_memory = pl.when(memory.is_null() | (pl.col("memory_basis") != "virtual")).then("max_used_memory")
    return jobs.with_columns(
        gpus=gpus,
        used_cpu_time=pl.max_horizontal("used_cpu_time", cpu_time),
        cpu_time_complete=pl.col("cpu_time_complete") | cpu_time.is_not_null(),
        max_used_memory=pl.max_horizontal(slurm_memory, memory),
        memory_basis=pl.when(memory.is_null()).then("memory_basis").otherwise(pl.lit("job")),
        gpu_efficiency=pl.when(has_all_loads).then(get_column("gpu_efficiency").round(6)),
        unused_gpus=pl.when(has_all_loads).then(get_column("unused_gpus")),
        max_used_gpu_memory=pl.when(has_all_gpu_memory).then(get_column("max_used_gpu_memory")),
        gpu_memory=pl.when(has_all_gpu_memory).then(get_column("gpu_memory")),
        unused_nodes=pl.when(has_all_nodes).then(get_column("unused_nodes")),
        node_usage=pl.when(has_all_nodes).then(get_column("node_usage")),
    ).drop(f"^{_COLUMN_PREFIX}.*$")
