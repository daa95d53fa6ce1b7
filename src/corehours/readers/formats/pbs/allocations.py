"""Correct the allocation in a job's E or R record with its other records in the accounting log.

Only the S record has the resources of the nodes that a job holds exclusively. After a job has released nodes, the E
record has the allocation of the first phase and the usage of the last. A `u` record ends a phase, a `c` record starts
the next, and an `e` record ends the last.
"""

import polars as pl

PHASE_RECORD_TYPES = ["u", "c", "e"]

_ATTEMPT_KEY = ["job_id", "start_time"]
_RESOURCES = ("cores", "gpus")
_TYPE, _RECORD_TIME = pl.col("record_type"), pl.col("record_time")
_ELAPSED = (pl.col("end_time") - pl.col("start_time")).dt.total_seconds()


def correct_allocations(jobs: pl.DataFrame, log_records: pl.DataFrame) -> pl.DataFrame:
    """Return `jobs`, corrected by `log_records`: job rows with a `record_type`, in chronological order."""
    if log_records.is_empty():
        return jobs
    log_records = log_records.rename({"end_time": "record_time"})
    start_records = log_records.filter(_TYPE == "S", pl.col("requested_cores").is_not_null())
    assigned = start_records.select(*_ATTEMPT_KEY, *_RESOURCES, "requested_cores").unique(_ATTEMPT_KEY, keep="last")
    jobs = jobs.update(assigned, on=_ATTEMPT_KEY, maintain_order="left")
    phase_records = log_records.filter(_TYPE.is_in(PHASE_RECORD_TYPES).any().over(_ATTEMPT_KEY))
    if phase_records.is_empty():
        return jobs
    resized_jobs = jobs.join(phase_records, _ATTEMPT_KEY, "semi").unique(_ATTEMPT_KEY)
    totals = _average_resources(resized_jobs, phase_records).join(_sum_usage(resized_jobs, phase_records), _ATTEMPT_KEY)
    return jobs.update(totals, on=_ATTEMPT_KEY, include_nulls=True, maintain_order="left")


def _average_resources(jobs: pl.DataFrame, phase_records: pl.DataFrame) -> pl.DataFrame:
    """Return each job's cores and GPUs, averaged over its phases by their length and rounded; null until it ends."""
    # If the `c` records are in a file that was not read, the `e` record still describes the last phase.
    is_phase_start = (_TYPE == "c") | ((_TYPE == "e") & ~(_TYPE == "c").any().over(_ATTEMPT_KEY))
    phase_start = _RECORD_TIME - pl.duration(seconds=pl.when(_TYPE == "e").then("duration").fill_null(0))
    phases = pl.concat(
        [
            jobs.select(*_ATTEMPT_KEY, *_RESOURCES, phase_start="start_time"),
            phase_records.filter(is_phase_start).select(*_ATTEMPT_KEY, *_RESOURCES, phase_start=phase_start),
        ]
    ).join(jobs.select(*_ATTEMPT_KEY, "end_time"), _ATTEMPT_KEY, maintain_order="left")
    start = pl.col("phase_start").clip("start_time", "end_time")
    weight = (start.shift(-1).fill_null(pl.col("end_time")) - start).dt.total_seconds()
    return phases.group_by(_ATTEMPT_KEY).agg(
        pl.when(pl.col(name).first().is_not_null(), pl.col("end_time").first().is_not_null())
        .then(((pl.col(name) * weight).sum() / weight.sum()).fill_nan(pl.col(name).first()).round())
        .cast(jobs[name].dtype)
        .alias(name)
        for name in _RESOURCES
    )


def _sum_usage(jobs: pl.DataFrame, phase_records: pl.DataFrame) -> pl.DataFrame:
    """Return each job's duration and CPU time. Without all phases, they are end minus start, and null."""
    is_phase_end = _TYPE.is_in(["u", "e"])
    cpu_times = pl.col("used_cpu_time").filter(is_phase_end)
    sums = phase_records.group_by(_ATTEMPT_KEY).agg(
        has_all_phases=(_TYPE == "S").any() & (_TYPE == "e").any(),
        duration=pl.col("duration").filter(is_phase_end).sum(),
        used_cpu_time=pl.when(~cpu_times.has_nulls()).then(cpu_times.sum()),
    )
    # A sum that exceeds the elapsed time by more than its rounding errors is one of cumulative values.
    is_total = pl.col("has_all_phases") & (pl.col("duration") <= _ELAPSED + 2)
    return sums.join(jobs.select(*_ATTEMPT_KEY, "end_time"), _ATTEMPT_KEY).select(
        *_ATTEMPT_KEY,
        duration=pl.when(is_total).then("duration").otherwise(_ELAPSED),
        used_cpu_time=pl.when(is_total).then("used_cpu_time"),
    )
