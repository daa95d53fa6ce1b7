"""The section on performance counters, from profiled workloads and measured commands."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePath

import polars as pl

from corehours.charts.counters import plot_class_rates
from corehours.charts.plots import Plots
from corehours.common.units import format_bytes, format_duration, format_number
from corehours.errors import MissingDataError, format_count
from corehours.model.jobs.classes import ALL_CLASSES
from corehours.model.selection import Selection
from corehours.report.section import Section, format_percentage
lazy from corehours.analysis.counters.classes import compute_classes
lazy from corehours.analysis.listing import stream_jobs

_PLOTTED_METRICS = (
    "cpu_time", "flops", "memory", "kb_mem", "gpu_load", "gpu_memory", "gpu_power", "kb_read", "kb_write",
    "kb_pairwise", "kb_collective",
)  # fmt: skip
_JOB_COLUMNS = ("job_id", "name", "label", "state", "cores", "nodes", "duration", "used_cpu_time", "max_used_memory")
_CLASS_COLUMNS = ("class", "kind", "source", "relative", "rate", "unit", "jobs", "bytes", "elapsed", "operations")


def build_counter_section(selection: Selection) -> Section:
    section = Section("counters", "Counters")
    selection = _select_jobs_with_counters(selection)
    jobs = stream_jobs(selection).collect()
    if jobs.is_empty():
        return section
    if finding := _describe_jobs(jobs):
        section.findings.append(finding)
    metrics = [metric for metric in _PLOTTED_METRICS if metric in selection.tables.metrics]
    for metric in metrics:
        show_running_jobs = metric == metrics[-1] and jobs.height > 1
        section.add_chart(partial(Plots(selection).series, metric, jobs=show_running_jobs))
    with suppress(MissingDataError):  # The source records no operations.
        classes = compute_classes(selection)
        section.findings += _describe_operations(classes.filter(pl.col("class") == ALL_CLASSES))
        section.add_chart(lambda: plot_class_rates(classes))
        section.add_table("Totals and rates by class", classes.select(_CLASS_COLUMNS))
    section.add_table("Jobs", jobs.select(_JOB_COLUMNS))
    return section


def _select_jobs_with_counters(selection: Selection) -> Selection:
    tables = selection.tables
    entities = pl.concat(table.select("entity") for table in (tables.tracks, tables.operations)).unique().collect()
    job_ids = frozenset(tables.counter_owners["job_id"])
    # The ids add nothing to the result, but they prune the chunks.
    selection = selection.add_condition(pl.col("entity").is_in(entities.to_series().implode()))
    selection = selection.add_condition(pl.col("job_id").is_in(job_ids))
    return replace(selection, job_id_condition=selection.conditions[-1], job_ids=job_ids)


def _describe_jobs(jobs: pl.DataFrame) -> str | None:
    if jobs.height == 1:
        duration, cpu_time, peak_memory = jobs.select("duration", "used_cpu_time", "max_used_memory").row(0)
        if duration and cpu_time is not None:
            mean_cores = format_number(cpu_time / duration)
            memory = f", with a peak memory of {format_bytes(peak_memory)}" if peak_memory else ""
            return f"The command ran for {format_duration(duration)} and used {mean_cores} cores on average{memory}."
    if core_hours := jobs["core_hours"].sum():
        return f"{format_count(jobs.height, 'job')} with counters used {format_number(float(core_hours))} core hours."
    return None


def _describe_operations(totals: pl.DataFrame) -> list[str]:
    """Name the kind of operation that dominates the first run, and the one whose rate differs most in another run."""
    first_run = totals.filter(pl.col("source") == totals["source"][0])
    kind, share = first_run.select("kind", pl.col("elapsed") / pl.sum("elapsed")).top_k(1, by="elapsed").row(0)
    findings = [f"The ranks spent the most time on {kind}: {format_percentage(share)} of the recorded time."]
    changes = totals.filter(pl.col("relative") != 1)
    if not changes.is_empty():
        largest = changes.top_k(1, by=pl.col("relative").log().abs()).row(0, named=True)
        findings.append(
            f"The largest change is in {largest['kind']}: in {PurePath(largest['source']).name}, it ran at "
            f"{format_percentage(largest['relative'])} of the first run's rate."
        )
    return findings
