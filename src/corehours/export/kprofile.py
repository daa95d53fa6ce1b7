"""Write a workload profile for the Kronos modeller. Unknown values are omitted, so that the modeller fills them in."""

import json
import os
from datetime import UTC, datetime
from pathlib import PurePath
from typing import IO

import polars as pl

from corehours.analysis.counters import workload
from corehours.errors import format_count, warn
from corehours.model import counters
from corehours.model.selection import Selection

_PRIORITY = 8  # Out of 10, so that a measured time series takes precedence over one that the modeller generates.
_KRONOS_METRICS = ("flops", "n_read", "kb_read", "n_write", "kb_write", "kb_mem", *counters.JOB_WIDE_METRICS)
# For each metric that Kronos models: its name in Kronos, and the divisor that converts to the unit of Kronos.
_CONVERSIONS = {name: (name, 1) for name in _KRONOS_METRICS} | {"memory": ("kb_mem", 1024)}
_SERIES_SCHEMA = {
    "entity": pl.Int64(),
    "times": pl.List(pl.Float64),
    "values": pl.List(pl.Float64),
    "metric": pl.String(),
}


def write_kprofile(selection: Selection, stream: IO[bytes]) -> None:
    """Write the selected jobs that ran and have ended, one per line, with their time series."""
    time_series = _encode_time_series(selection)
    sources = selection.tables.sources["source"].head(3)
    header = {
        "tag": "KRONOS-KPROFILE-MAGIC",
        "version": 1,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "uid": os.getuid(),
        "workload_tag": "+".join(PurePath(source).name or source for source in sources),
    }
    stream.write(f'{json.dumps(header).removesuffix("}")}, "profiled_jobs": ['.encode())
    separator = "\n"
    omitted_count = 0
    for jobs in workload.iter_workload_jobs(selection):
        finished_jobs = jobs.filter(pl.col("ran"))
        omitted_count += jobs.height - finished_jobs.height
        for job_object in _encode_jobs(finished_jobs, time_series):
            stream.write(f"{separator}{job_object}".encode())
            separator = ",\n"
    stream.write(b"\n]}\n")
    if omitted_count:
        warn(f"{format_count(omitted_count, 'job')} omitted: a Kronos workload has only jobs that ran and have ended")


def _encode_time_series(selection: Selection) -> pl.DataFrame:
    """Return, for each `entity`, the members of its `time_series` object as JSON, and its `last_sample_time`."""
    frames = [pl.DataFrame(schema=_SERIES_SCHEMA)]
    for metric in sorted(selection.tables.metrics.intersection(_CONVERSIONS)):
        kronos_name, divisor = _CONVERSIONS[metric]
        series = workload.compute_job_signals(selection, metric)
        frames.append(series.with_columns(pl.col("values") / divisor, metric=pl.lit(kronos_name)))
    series_object = pl.struct("times", "values", priority=_PRIORITY).struct.json_encode()
    return (
        pl.concat(frames)
        .group_by("entity")
        .agg(
            series_members=pl.format('"{}":{}', "metric", series_object).str.join(","),
            last_sample_time=pl.col("times").list.last().max(),
        )
    )


def _encode_jobs(jobs: pl.DataFrame, time_series: pl.DataFrame) -> pl.Series:
    """Return a JSON object for each job. Members are encoded one by one, so that null members can be omitted."""
    fields = {
        "job_name": pl.col("name"),
        "label": pl.col("label"),
        "user": pl.col("user"),
        "time_queued": pl.col("submit_time").dt.epoch("us") / 1e6,
        "time_start": pl.col("start_time").dt.epoch("us") / 1e6,
        # The modeller rejects a job with a sample after its end.
        "duration": pl.max_horizontal("duration", "last_sample_time"),
        "ncpus": pl.col("cores"),
        "nnodes": pl.col("nodes"),
    }
    members = [
        pl.when(value.is_not_null()).then(
            pl.struct(value.alias(key)).struct.json_encode().str.strip_prefix("{").str.strip_suffix("}")
        )
        for key, value in fields.items()
    ]
    series_member = pl.lit('"time_series":{') + pl.col("series_members").fill_null("") + "}"
    job_object = "{" + pl.concat_str(*members, series_member, separator=",", ignore_nulls=True) + "}"
    return jobs.join(time_series, "entity", "left", maintain_order="left").select(job_object).to_series()
