"""Reduce the counters of sampled jobs to a few equally long phases."""

from collections import defaultdict

import polars as pl

from corehours.model import counters
from corehours.model.tables import Tables
from corehours.model.workload_file import IO_KEYS

PHASE_COUNT = 10

# For each metric, the key of the workload file that it fills.
_KEYS = {"cpu_time": "cpu_share", "memory": "memory", "kb_mem": "memory", **{key: key for key in IO_KEYS}}


def compute_profiles(tables: Tables, jobs: pl.DataFrame) -> dict[int, dict[str, list[float]]]:
    """Return the profiles of those `jobs` that have counters, by `entity` and key.

    `jobs` has the recorded `cores` and `duration`, which the profiles refer to.
    """
    if tables.metrics.isdisjoint(_KEYS):
        return {}
    tracks = tables.tracks.filter(pl.col("metric").is_in(list(_KEYS)))
    tracks = tracks.join(jobs.lazy().select("entity", "cores", "duration"), "entity").with_row_index("track")
    phase_length, phase, value = pl.col("duration") / PHASE_COUNT, pl.col("phase"), pl.col("value")
    # In phases. The last one includes the frames that end after the job, whose duration may be rounded.
    start, end = ((time / phase_length).round(6) for time in (pl.col("time") - pl.col("elapsed"), pl.col("time")))
    first_phase = start.floor().clip(0, PHASE_COUNT - 1).cast(pl.Int64)
    phase_stop = end.ceil().cast(pl.Int64).clip(first_phase + 1, PHASE_COUNT)
    overlap = pl.when(phase == phase_stop - 1).then(end).otherwise(phase + 1) - pl.max_horizontal(start, phase)
    amount = (value * (overlap / (end - start)).fill_nan(1)).sum()
    is_gauge = pl.col("metric").is_in(counters.GAUGE_METRICS)
    unit_factor = (
        pl.when(metric="cpu_time").then(1 / (pl.col("cores") * phase_length)).when(metric="kb_mem").then(1024)
    ).otherwise(1)
    phases = (
        counters.explode_frames(tracks)
        .with_columns(value * unit_factor, phase=pl.int_ranges(first_phase, phase_stop))
        .explode("phase")
        .group_by("entity", "metric", "phase", "track")
        .agg(pl.when(is_gauge.first()).then(value.max()).otherwise(amount).alias("value"))
        .group_by("entity", "metric", "phase")
        .agg(value.sum())
    )
    profiles: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0] * PHASE_COUNT))
    for entity, metric, index, total in phases.collect().iter_rows():
        profiles[entity][_KEYS[metric]][index] = min(total, 1) if metric == "cpu_time" else total
    return profiles
