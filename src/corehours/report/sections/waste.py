"""The section on the core hours that were lost to failures and to oversized requests."""

from functools import partial

import polars as pl

from corehours.analysis.accounting.waste import stream_waste
from corehours.charts.jobs import plot_waste
from corehours.charts.plots import Plots
from corehours.errors import format_count
from corehours.model.partitions import fold_frames
from corehours.model.selection import Selection
from corehours.report.section import Section, format_percentage

# Each completes the sentence "N% of the core hours ...".
_CAUSE_DESCRIPTIONS = {
    "failed": "went to jobs that failed",
    "timeout": "went to jobs that timed out",
    "out_of_memory": "went to jobs that ran out of memory",
    "node_fail": "went to jobs whose nodes failed",
    "suspect_node": "went to jobs that failed on suspect nodes",
    "unused_nodes": "went to nodes that jobs allocated but did not use",
    "too_many_cores_per_gpu": "went to idle cores that kept other jobs from GPUs",
    "too_much_memory_per_gpu": "were lost to unused memory that kept other jobs from GPUs",
    "idle_cores": "went to cores that jobs allocated but left idle",
    "idle_gpus": "went to jobs that left their GPUs idle",
    "oversized_memory": "were lost to memory that jobs requested but did not use",
}
_MIN_REPORTED_WASTE_SHARE = 0.01
_MAX_WASTE_FINDINGS = 3


def build_waste_section(selection: Selection, total_core_hours: float | None) -> Section:
    section = Section("waste", "Waste")
    waste = stream_waste(selection)
    totals = fold_frames(iter(waste.select_columns(["cause", "user", "lost_core_hours"])), _sum_by_cause_and_user)
    if total_core_hours:
        section.findings += _describe_waste(totals, total_core_hours)
    section.add_chart(partial(plot_waste, totals))
    suggestions = waste.select_columns(["user", "name", "jobs", "cause", "lost_core_hours", "suggestion"])
    section.add_table("Waste by job group", suggestions)
    section.add_chart(Plots(selection).efficiency)
    return section


def _sum_by_cause_and_user(waste: pl.DataFrame) -> pl.DataFrame:
    return waste.drop_nulls("lost_core_hours").group_by("cause", "user", maintain_order=True).sum()


def _describe_waste(waste_by_user: pl.DataFrame, total_core_hours: float) -> list[str]:
    """Return a finding for each of the largest causes of waste."""
    findings = []
    for (cause,), users in waste_by_user.partition_by("cause", as_dict=True).items():
        share = float(users["lost_core_hours"].sum()) / total_core_hours
        if share < _MIN_REPORTED_WASTE_SHARE:
            continue
        finding = f"{format_percentage(share)} of the core hours {_CAUSE_DESCRIPTIONS[str(cause)]}"
        if not users["user"].has_nulls():
            top_count = count_majority(users["lost_core_hours"])
            verb = "accounts" if top_count == 1 else "account"
            extent = "all" if top_count == users.height else "most"
            finding += f"; {format_count(top_count, 'user')} {verb} for {extent} of that"
        findings.append((share, f"{finding}."))
    return [finding for _, finding in sorted(findings, reverse=True)[:_MAX_WASTE_FINDINGS]]


def count_majority(amounts: pl.Series) -> int:
    """Return the smallest number of `amounts` whose sum exceeds half of the total."""
    return int((amounts.sort(descending=True, nulls_last=True).cum_sum() <= amounts.sum() / 2).sum()) + 1
