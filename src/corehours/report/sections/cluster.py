"""The sections on a cluster's batch jobs, in the order of a review."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from corehours.analysis.accounting.usage import compute_usage
from corehours.analysis.accounting.utilization import compute_utilization
from corehours.analysis.budgets.allocations import has_allocations
from corehours.charts.plots import Plots
from corehours.charts.time_series import choose_bin_width
from corehours.charts.usage import plot_usage
from corehours.charts.utilization import plot_shares
from corehours.common.escaping import escape_control_characters
from corehours.common.units import format_number
from corehours.errors import format_count
from corehours.model.expressions import divide_or_null
from corehours.report.key_figures import Totals
from corehours.report.review import Review, mute_messages
from corehours.report.section import USAGE_COLUMNS, Section, convert_to_core_hours, format_percentage
from corehours.report.sections.budgets import build_budget_section
from corehours.report.sections.energy import build_energy_section
from corehours.report.sections.waste import build_waste_section, count_majority
from corehours.report.table import format_column_name

_MIN_USERS_FOR_CONCENTRATION = 4
_BREAKDOWN_COLUMNS = (*USAGE_COLUMNS, "cpu_efficiency", "median_queue_wait")
_WAIT_COLUMNS = ("size_class", "jobs", "core_hours", "median_queue_wait", "p90_wait")


def build_cluster_sections(review: Review) -> Iterator[Section]:
    selection = review.selection
    usage_by_column = {column: compute_usage(selection, column) for column in ("user", "account", "queue", "state")}
    usage = _build_usage_section(review, usage_by_column)
    # Without dates or attributes, the breakdown is all that there is on usage.
    breakdown = Section("breakdown", "Users, accounts and queues") if usage.elements else usage
    _add_breakdown(breakdown, review, usage_by_column)
    yield usage
    yield _build_wait_section(review)
    yield build_budget_section(review)
    yield build_energy_section(review)
    if breakdown is not usage:
        yield breakdown
    yield build_waste_section(selection, review.totals["core_hours"])


def describe_missing_settings(review: Review) -> str | None:
    """Return a sentence that names the setting for each key figure or section that the sources do not support."""
    totals, site = review.totals, review.selection.tables.site
    is_missing_by_hint = {
        "node_groups (utilization)": totals["utilization"] is None and review.extent is not None,
        "attributes (departments)": not site.attributes,
        "prices (cost)": totals["cost"] is None,
        "allocations (budgets)": not has_allocations(review.selection.tables),
        "idle_watts and peak_watts (energy)": totals["energy_kwh"] is None,
        "pue and carbon_intensity (emissions)": totals["emissions_kg"] is None,
    }
    hints = [hint for hint, is_missing in is_missing_by_hint.items() if is_missing]
    return f"For more figures, set these in the site file: {', '.join(hints)}." if hints and totals["jobs"] else None


def _build_usage_section(review: Review, usage_by_column: dict[str, pl.DataFrame]) -> Section:
    section = Section("usage", "Usage")
    selection, plots = review.selection, Plots(review.selection)
    section.findings.append(_describe_totals(review.totals, usage_by_column["user"]["user"].count()))
    if review.totals["utilization"] is not None:
        section.findings.append(_describe_utilization(review))
    if summary := review.utilization:
        section.add_chart(partial(plots.utilization, capacity=review.capacity, every=_choose_bin_width(summary)))
    _add_periods(section, review)

    attributes = selection.tables.site.attribute_names
    if period := review.chart_period:
        default_column = "account" if usage_by_column["account"].height > 1 else "user"
        section.add_chart(partial(plots.usage, attributes[0] if attributes else default_column, every=period))
    for attribute in attributes:
        usage = _compute_usage_with_change(review, attribute)
        if attribute == attributes[0]:
            section.findings += _describe_largest_group(usage, review.totals["core_hours"])
        _add_usage_table(section, usage, USAGE_COLUMNS)
    if summary := review.gpu_utilization:
        section.add_chart(partial(plots.utilization, resource="gpu", every=_choose_bin_width(summary)))
    return section


def _choose_bin_width(summary: dict[str, Any]) -> str | float:
    start, end = summary["start_time"], summary["end_time"]
    return choose_bin_width((end - start).total_seconds() if start and end else 1)


def _add_periods(section: Section, review: Review) -> None:
    usage = review.usage_by_period
    if usage.is_empty() or review.extent is None:
        return
    complete_periods = review.list_covered_periods(review.extent.first_start, review.extent.last_end)
    complete_names = {totals["period_name"] for totals in complete_periods}
    incomplete_names = [name for name in usage["period_name"] if name not in complete_names]
    section.add_table(
        f"Usage by {review.period_unit}",
        usage,
        subtitle=f"Covered only in part: {', '.join(incomplete_names)}" if incomplete_names else "",
        shown_columns=("period_name", "utilization", *USAGE_COLUMNS, "median_queue_wait"),
        bar_column="core_hours",
    )


def _compute_usage_with_change(review: Review, attribute: str) -> pl.DataFrame:
    """Return the usage by `attribute`, with the change of its core hours if there is an earlier period."""
    usage = compute_usage(review.selection, attribute)
    if review.earlier_selection is None:
        return usage
    with mute_messages():
        earlier = compute_usage(review.earlier_selection, attribute).select(
            pl.first(), previous_core_hours="core_hours"
        )
    usage = usage.join(earlier, usage.columns[0], "left", nulls_equal=True, maintain_order="left")
    return usage.with_columns(core_hours_change=divide_or_null(pl.col("core_hours"), pl.col("previous_core_hours")) - 1)


def _add_usage_table(section: Section, usage: pl.DataFrame, shown_columns: Sequence[str]) -> None:
    column = usage.columns[0]
    title = f"Usage by {format_column_name(column)}"
    section.add_table(title, usage, shown_columns=(column, *shown_columns), bar_column="core_hours")


def _build_wait_section(review: Review) -> Section:
    section = Section("waits", "Waits")
    if review.totals["median_queue_wait"] is not None:
        section.add_table(
            "Waits by job size",
            compute_usage(review.selection, "size_class").select(_WAIT_COLUMNS),
            subtitle="From the time at which a job became eligible, or else from its submission",
            bar_column="p90_wait",
        )
        section.add_chart(Plots(review.selection).waits)
    return section


def _add_breakdown(section: Section, review: Review, usage_by_column: dict[str, pl.DataFrame]) -> None:
    usage_by_user, core_hours = usage_by_column["user"], review.totals["core_hours"]
    has_many_users = usage_by_user["user"].count() >= _MIN_USERS_FOR_CONCENTRATION
    # With attributes, the finding on the largest group replaces this one.
    if core_hours and has_many_users and not review.selection.tables.site.attributes:
        section.findings.append(_describe_top_users(usage_by_user["core_hours"], core_hours))
    section.add_chart(partial(plot_usage, usage_by_user, review.selection.tables.timezone, ["user"]))
    for column, usage in usage_by_column.items():
        if column == "user" or usage.height > 1:
            _add_usage_table(section, usage, _BREAKDOWN_COLUMNS)
    if review.utilization:
        breakdown = compute_utilization(review.selection, capacity=review.capacity)
        section.add_chart(partial(plot_shares, breakdown))
        section.add_table("Utilization", convert_to_core_hours(breakdown))


def _describe_totals(totals: Totals, user_count: int) -> str:
    jobs = format_count(totals["jobs"], "job")
    if user_count:
        jobs += f" from {format_count(user_count, 'user')}"
    core_hours = "an unknown number of" if totals["core_hours"] is None else format_number(totals["core_hours"])
    return f"{jobs} used {core_hours} core hours."


def _describe_utilization(review: Review) -> str:
    summary, clock = review.utilization, review.selection.tables.clock
    start, end = (clock.format_offset(clock.to_offset(summary[key]))[:16] for key in ("start_time", "end_time"))
    idle = "" if summary["idle"] is None else f"; {format_number(summary['idle'] / 3600)} core hours were idle"
    is_selected_period = math.isfinite(review.selection.until - review.selection.since)
    window = "" if is_selected_period else f" from {start} to {end}"
    return f"These jobs used {format_percentage(summary['utilization'])} of the capacity{window}{idle}."


def _describe_largest_group(usage: pl.DataFrame, total_core_hours: float | None) -> list[str]:
    """Return a finding on the first group of `usage`, unless it is the only one."""
    column = usage.columns[0]
    groups = usage.drop_nulls([column, "core_hours"])
    if groups.height < 2 or not total_core_hours:
        return []
    name, core_hours = groups.select(column, "core_hours").row(0)
    share = format_percentage(core_hours / total_core_hours)
    return [f"The {format_column_name(column)} {escape_control_characters(name)} used the most core hours: {share}."]


def _describe_top_users(user_core_hours: pl.Series, total_core_hours: float) -> str:
    """Describe how concentrated the usage is. `user_core_hours` is in descending order."""
    top_count = count_majority(user_core_hours)
    share = format_percentage(float(user_core_hours.head(top_count).sum()) / total_core_hours)
    return f"{format_count(top_count, 'user')} used {share} of the core hours."
