"""A job's use of CPU, memory, GPUs and time, against its request and against similar jobs."""

from collections.abc import Callable, Iterator

import polars as pl

from corehours.analysis.explanation.subject import Finding
from corehours.common.units import format_bytes, format_duration, format_number
from corehours.errors import format_count
from corehours.model.expressions import divide_or_null
from corehours.model.tables import Tables

_MIN_SIMILAR_JOBS = 3  # for the statement that a job was slow
_SLOWDOWN = 1.25
_MEMORY_SCOPES = {
    "step": " in its largest step",
    "task": " in one task",
    "virtual": " of virtual memory",
}
_format_share = "{:.0%}".format


def describe_usage(tables: Tables, parts: pl.DataFrame, similar_jobs: pl.DataFrame) -> Iterator[Finding]:
    """Describe those `parts` of a job that started. `similar_jobs` are completed. Both are rows of `Tables.jobs`."""
    parts = parts.filter(pl.col("started").ne_missing(False))
    if parts.is_empty():
        if similar_jobs["duration"].count():
            span = _format_range(similar_jobs["duration"], format_duration)
            yield Finding("time", "time_usage", f"{format_count(similar_jobs.height, 'similar job')} took {span}")
        return
    is_running = (parts["state"] == "running").all()
    finished_parts = parts if is_running else parts.filter(pl.col("state").ne_missing("running"))
    descriptions = {
        "cpu": ("used_cpu_time", "CPU time", _describe_cpu),
        "memory": ("max_used_memory", "peak memory", _describe_memory),
        "gpu": ("gpu_efficiency", "GPU load", _describe_gpus),
        "time": ("duration", "duration", _describe_time),
    }
    for topic, (column, quantity, describe) in descriptions.items():
        if topic == "gpu" and not parts["gpus"].sum():
            continue
        if message := describe(finished_parts, similar_jobs):
            yield Finding(topic, f"{topic}_usage", message)
        elif is_running:
            yield Finding(topic, "not_recorded", f"the {quantity} is recorded when the job ends")
        else:
            yield Finding(topic, "not_recorded", tables.append_column_hint(column, f"the record has no {quantity}"))
    durations = similar_jobs["duration"].drop_nulls()
    if parts.height == 1 and len(durations) >= _MIN_SIMILAR_JOBS and parts["duration"].count():
        median, high = durations.quantile(0.5, "linear") or 0, durations.quantile(0.9, "higher") or 0
        if median and (duration := parts["duration"].item()) > max(_SLOWDOWN * median, high):
            message = f"ran {format_number(duration / median)} times as long as the median of the similar jobs"
            yield Finding("time", "slower_than_similar_jobs", message)


def _describe_cpu(jobs: pl.DataFrame, similar_jobs: pl.DataFrame) -> str | None:
    if jobs["cpu_efficiency"].count():
        jobs = jobs.drop_nulls("cpu_efficiency")
        busy_cores = _format_range(jobs["cpu_efficiency"] * jobs["cores"], format_number)
        cores = _format_range(jobs["cores"], str)
        message = f"{busy_cores} of {cores} {'core' if cores == '1' else 'cores'} busy"
        message += f" ({_format_range(jobs['cpu_efficiency'], _format_share)})"
    else:
        jobs = jobs.filter(pl.col("cores").is_null(), pl.col("used_cpu_time") > 0, pl.col("duration") > 0)
        if jobs.is_empty():
            return None
        busy_cores = _format_range(jobs["used_cpu_time"] / jobs["duration"], format_number)
        message = f"{busy_cores} of an unknown number of cores busy"
    if not jobs["cpu_time_complete"].all():
        message = f"at least {message}, as the CPU time of some processes may be missing"
    return message + _format_median(similar_jobs["cpu_efficiency"], _format_share)


def _describe_memory(jobs: pl.DataFrame, similar_jobs: pl.DataFrame) -> str | None:
    jobs = jobs.drop_nulls("max_used_memory")
    if jobs.is_empty():
        return None
    basis = jobs["memory_basis"][0]
    message = f"peak {_format_range(jobs['max_used_memory'], format_bytes)}{_MEMORY_SCOPES.get(basis, '')}"
    if jobs["memory_efficiency"].count():
        limits = jobs.select(pl.coalesce("allocated_memory", "requested_memory")).to_series()
        message += (
            f" of {_format_range(limits, format_bytes)} ({_format_range(jobs['memory_efficiency'], _format_share)})"
        )
    peaks = similar_jobs.filter(pl.col("memory_basis").eq_missing(basis))["max_used_memory"]
    return message + _format_median(peaks, format_bytes)


def _describe_gpus(jobs: pl.DataFrame, similar_jobs: pl.DataFrame) -> str | None:
    peak = divide_or_null(pl.col("peak_gpus"), pl.col("gpus"))
    label, load = ("mean", pl.col("gpu_efficiency")) if jobs["gpu_efficiency"].count() else ("peak", peak)
    loads = jobs.select(load).to_series()
    if loads.count() == 0:
        return None
    message = f"{label} load {_format_range(loads, _format_share)} on {format_count(jobs['gpus'][0], 'GPU')}"
    if jobs["max_used_gpu_memory"].count():
        message += f", peak GPU memory {_format_range(jobs['max_used_gpu_memory'], format_bytes)}"
        message += f" of {_format_range(jobs['gpu_memory'], format_bytes)}" if jobs["gpu_memory"].count() else ""
    return message + _format_median(similar_jobs.select(load).to_series(), _format_share)


def _describe_time(jobs: pl.DataFrame, similar_jobs: pl.DataFrame) -> str | None:
    if jobs["duration"].count() == 0:
        return None
    message = _format_range(jobs["duration"], format_duration)
    if jobs["time_efficiency"].count():
        limits = _format_range(jobs["requested_walltime"], format_duration)
        message += f" of {limits} ({_format_range(jobs['time_efficiency'], _format_share)})"
    return message + _format_median(similar_jobs["duration"], format_duration)


def _format_range(values: pl.Series, format_value: Callable[[float], str]) -> str:
    sorted_values = values.drop_nulls().sort()
    return " to ".join(dict.fromkeys(map(format_value, (sorted_values[0], sorted_values[-1]))))


def _format_median(values: pl.Series, format_value: Callable[[float], str]) -> str:
    median = values.quantile(0.5, "linear")
    if median is None:
        return ""
    label = "1 similar job:" if values.count() == 1 else f"median of {values.count():,} similar jobs:"
    return f"; {label} {format_value(median)}"
