"""The sections on pilot sessions: an overview if there are several, and the details of the first few."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from corehours.charts.panel import capitalize_first
from corehours.charts.plots import Plots
from corehours.charts.time_series import choose_bin_width
from corehours.charts.utilization import plot_shares
from corehours.common.units import format_number
from corehours.errors import UsageError, format_count
from corehours.model.selection import Selection
from corehours.model.sessions.definitions import DEFAULT_BUSY_ACTIVITY
from corehours.model.sessions.lifecycle import load_lifecycle
from corehours.report.section import Section, convert_to_core_hours, format_percentage
lazy from corehours.analysis.accounting.utilization import compute_utilization
lazy from corehours.analysis.events.durations import compute_durations
lazy from corehours.analysis.sql import stream_query
lazy from corehours.model.filters import filter_selection, match_events

_MAX_DETAILED_SESSIONS = 2
_RATE_BINS = 100
_DEFAULT_DURATION = 60  # The seconds assumed for the rate chart of a session without capacity.
_IDLE_DESCRIPTIONS = {
    "warm": "cores idle before their first task",
    "gaps": "cores idle between tasks",
    "drain": "cores idle after their last task",
    "idle": "idle cores",
}
_STATE_COUNTS_QUERY = (
    "SELECT type, state, count(*) AS entities FROM entities WHERE state IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2"
)
_GPU_CAPACITY_QUERY = "SELECT count(*) FROM capacity WHERE resource = 'gpu' AND amount > 0"


def build_session_sections(selection: Selection) -> Iterator[Section]:
    selection = _exclude_accounting(selection)
    sessions = selection.entities.select(pl.col("session").drop_nulls().unique(maintain_order=True)).collect()
    names = sessions["session"].to_list()
    if len(names) == 1:
        yield _build_session_section(selection, names[0], finding_prefix="")
    elif names:
        yield _build_overview_section(selection, len(names))
        for name in names[:_MAX_DETAILED_SESSIONS]:
            session = selection.add_condition(pl.col("session") == name, limits_capacity=True)
            yield _build_session_section(session, name, f"in {name}, ")


def _exclude_accounting(selection: Selection) -> Selection:
    """Return `selection` without batch jobs and the cluster's capacity, so that its totals are those of the pilots."""
    tables = selection.tables
    recorded = {name: rows for name, rows in tables.recorded.items() if name != "jobs"}
    if isinstance(capacity := recorded.get("capacity"), pl.DataFrame | pl.LazyFrame):
        recorded["capacity"] = capacity.drop_nulls("entity")
    session_tables = replace(tables, recorded=recorded)
    origin_offset = tables.clock.to_offset(session_tables.clock.origin)
    return replace(
        replace(selection, tables=tables.select_sessions()).replace_tables(session_tables),
        since=selection.since - origin_offset,
        until=selection.until - origin_offset,
        queues=None,  # A pilot has the queue of its batch job, and the conditions have applied that.
    )


def _build_overview_section(selection: Selection, session_count: int) -> Section:
    section = Section("sessions", "Sessions")
    if session_count > _MAX_DETAILED_SESSIONS:
        section.add_text(
            f"The first {_MAX_DETAILED_SESSIONS} of {session_count:,} sessions are shown in detail below. "
            "Select others with --session."
        )
    summaries = compute_utilization(selection, by="session", summary=True)
    section.add_chart(lambda: plot_shares(summaries, group_columns=["session"]))
    section.add_table("Provided and consumed hours, by session", _convert_summaries_to_hours(summaries))
    return section


def _build_session_section(selection: Selection, name: str, finding_prefix: str) -> Section:
    section = Section("sessions", f"Session {name}")
    plots = Plots(selection)
    resources = ["cpu", "gpu"] if stream_query(selection, _GPU_CAPACITY_QUERY).collect().item() else ["cpu"]
    summaries = pl.concat(
        compute_utilization(selection, resource=resource, summary=True).with_columns(resource=pl.lit(resource))
        for resource in resources
    )
    cpu_summary = summaries.row(0, named=True)
    breakdown = compute_utilization(selection, split_idle=True)
    state_counts = stream_query(selection, _STATE_COUNTS_QUERY).collect()
    task_counts = state_counts.filter(~pl.col("type").is_in(["pilot", "job"]))

    duration = _DEFAULT_DURATION
    if cpu_summary["provided"]:
        duration = (cpu_summary["end_time"] - cpu_summary["start_time"]).total_seconds()
        findings = _describe_utilization(cpu_summary, breakdown)
        section.findings += [capitalize_first(finding_prefix + finding) for finding in findings]
    section.findings.append(_describe_tasks(task_counts))

    section.add_table("Provided and consumed hours", _convert_summaries_to_hours(summaries))
    for resource in resources:
        section.add_chart(partial(plots.utilization, resource=resource, by="activity"))
        section.add_chart(partial(plots.map, resource))
    section.add_chart(lambda: plot_shares(breakdown))
    section.add_table("Utilization by activity", convert_to_core_hours(breakdown))
    if task_types := task_counts["type"].unique().to_list():
        _add_tasks(section, filter_selection(selection, type=task_types), duration)
    section.add_table("Pilot durations", _compute_duration_statistics(selection, "pilot"))
    section.add_table("Entities by last state", state_counts)
    return section


def _add_tasks(section: Section, tasks: Selection, session_duration: float) -> None:
    plots, lifecycle = Plots(tasks), load_lifecycle()
    section.add_chart(plots.states)
    section.add_chart(lambda: plots.durations(set="task"))
    section.add_table("Task durations", _compute_duration_statistics(tasks, "task"))
    stage_events = lifecycle.concurrency_stages.items()
    if stages := {label: (start, end) for label, (start, end) in stage_events if _has_events(tasks, start, end)}:
        section.add_chart(lambda: plots.concurrency(named=stages))
    if events := {label: event for label, event in lifecycle.rate_events.items() if _has_events(tasks, event)}:
        section.add_chart(lambda: plots.rate(events, choose_bin_width(session_duration, _RATE_BINS)))


def _has_events(selection: Selection, *events: str) -> bool:
    """Return whether the sources record all `events`."""
    try:
        for event in events:
            match_events(selection.tables, event)
    except UsageError:
        return False
    return True


def _compute_duration_statistics(selection: Selection, duration_set: str) -> pl.DataFrame:
    return compute_durations(selection, set=duration_set, stats=True).filter(pl.col("count") > 0)


def _convert_summaries_to_hours(summaries: pl.DataFrame) -> pl.DataFrame:
    hours = (pl.col("provided", "consumed", "busy", "overhead", "idle") / 3600).name.suffix("_hours")
    return summaries.select(pl.col("^session|resource$"), hours, "utilization")


def _describe_utilization(summary: dict[str, Any], breakdown: pl.DataFrame) -> list[str]:
    """Return the findings on the session's core hours. They start in lower case, so that a prefix can be added."""
    provided = summary["provided"]
    busy, overhead, idle = (format_percentage(summary[role] / provided) for role in ("busy", "overhead", "idle"))
    findings = [
        f"tasks used {busy} of the {format_number(provided / 3600)} core hours provided. "
        f"Runtime overhead was {overhead}, and {idle} was idle."
    ]
    losses = breakdown.filter(pl.col("activity") != DEFAULT_BUSY_ACTIVITY)
    if not losses.is_empty():
        activity, share = losses.top_k(1, by="seconds").select("activity", "share").row(0)
        description = _IDLE_DESCRIPTIONS.get(activity, f"the activity {activity}")
        findings.append(f"the largest loss, {format_percentage(share)}, is due to {description}.")
    return findings


def _describe_tasks(task_counts: pl.DataFrame) -> str:
    task_count = int(task_counts["entities"].sum())
    success_state = load_lifecycle().success_state
    done_count = int(task_counts.filter(state=success_state)["entities"].sum())
    return f"{done_count:,} of {format_count(task_count, 'task')} ended in the state {success_state}."
