"""The section on allocations: what remains of each, and when it runs out."""

from datetime import UTC, datetime
from functools import partial

import polars as pl

from corehours.analysis.budgets.allocations import has_allocations
from corehours.charts import Chart
from corehours.errors import MissingDataError, format_count, warn
from corehours.model.selection import Selection
from corehours.report.review import JobExtent, Review, mute_messages
from corehours.report.section import Section
from corehours.report.table import format_column_name
lazy from corehours.analysis.budgets.budget import RESULT_COLUMNS, BurnDown, compute_burn_down
lazy from corehours.charts.budget import plot_budget

_MAX_CHARTS = 3
_STATUS_DESCRIPTIONS = {"exhausted": "ran out", "at_risk": "will run out early at the current rate"}
_SHOWN_COLUMNS = (
    "account", "attribute", "status", "until", "unit", "amount", "used", "used_share", "remaining", "burn_rate",
    "exhaustion_time",
)  # fmt: skip


def build_budget_section(review: Review) -> Section:
    section = Section("budgets", "Budgets")
    burn_down = compute_final_burn_down(review.selection, review.extent)
    if burn_down is None or burn_down.budget.is_empty():
        return section
    budget = burn_down.budget.sort("used_share", descending=True, nulls_last=True, maintain_order=True)
    section.findings += _describe_statuses(budget["status"])
    add_budget_table(section, budget.select(RESULT_COLUMNS), format_budget_time(burn_down))
    section.add_chart(partial(_plot_most_urgent, burn_down, review.selection.tables.site.currency))
    return section


@mute_messages()  # The table has the allocations that the chart omits.
def _plot_most_urgent(burn_down: BurnDown, currency: str | None) -> Chart:
    return plot_budget(burn_down, currency, max_panels=_MAX_CHARTS)


def compute_final_burn_down(selection: Selection, extent: JobExtent | None) -> BurnDown | None:
    """Return the budgets at the end of the selected time, or of the records if that is earlier. None if unavailable."""
    tables = selection.tables
    if not has_allocations(tables):
        return None
    if tables.window or extent is None:
        is_past = selection.until < tables.clock.to_offset(datetime.now(UTC))
        at = selection.until if is_past else None
    else:
        at = min(selection.until, extent.last_end)
    try:
        return compute_burn_down(selection, at)
    except MissingDataError as error:
        warn(f"the budgets are omitted: {error}")
        return None


def format_budget_time(burn_down: BurnDown) -> str:
    return f"{burn_down.clock.to_local_time(burn_down.at):%F %R}"


def add_budget_table(section: Section, budget: pl.DataFrame, time: str) -> None:
    section.add_table(
        "Allocations",
        budget,
        subtitle=f"As of {time}. The usage counts from the start of each allocation",
        shown_columns=_SHOWN_COLUMNS,
        bar_column="used_share",
        bar_maximum=1,
        formatters={"status": format_column_name, "unit": format_column_name},
    )


def _describe_statuses(statuses: pl.Series) -> list[str]:
    counts = {description: (statuses == status).sum() for status, description in _STATUS_DESCRIPTIONS.items()}
    clauses = [f"{count:,} {description}" for description, count in counts.items() if count]
    return [f"Of {format_count(len(statuses), 'allocation')}, {' and '.join(clauses)}."] if clauses else []
