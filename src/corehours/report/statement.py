"""Build the statement of one owner from that owner's rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from corehours.common.escaping import escape_control_characters
from corehours.common.units import format_number
from corehours.errors import format_count
from corehours.model.selection import Selection
from corehours.model.site import PRICE_RATES, PRICE_SELECTORS
from corehours.output.display import Display
from corehours.report import header
from corehours.report.document import Document
from corehours.report.key_figures import KeyFigures, Totals
from corehours.report.notes import Notes
from corehours.report.section import USAGE_COLUMNS, Section, split_paragraphs
from corehours.report.sections.budgets import add_budget_table
from corehours.report.table import format_column_name

_USAGE_COLUMNS = (
    "period_name", "account", "user", "jobs", "core_hours", "gpu_hours", "cost", "unpriced_core_hours", "energy_kwh",
    "measured_energy_share", "emissions_kg", "cpu_efficiency",
)  # fmt: skip
_SHOWN_USAGE_COLUMNS = ("period_name", "account", "user", *USAGE_COLUMNS, "cpu_efficiency")
_SHOWN_JOB_COLUMNS = (
    "job_id", "name", "user", "state", "start_time", "core_hours", "gpu_hours", "cost", "energy_kwh", "energy_basis",
)  # fmt: skip
_CHARGE_SCHEMA = pl.Schema(
    {"applies_to": pl.String(), "since": pl.Datetime("us", "UTC"), "until": pl.Datetime("us", "UTC")}
    | {"quantity": pl.Float64(), "unit": pl.String(), "price": pl.Float64(), "cost": pl.Float64()}
)


class StatementContext(NamedTuple):
    """What all statements have in common. A statement uses the bounds and the settings of `selection`, not its rows."""

    selection: Selection
    column: str
    notes: Notes
    metadata: list[str]
    budget_time: str


class OwnerResults(NamedTuple):
    """One owner's rows. A table that does not apply is empty."""

    totals: Totals
    months: pl.DataFrame
    charges: pl.DataFrame
    accounts: pl.DataFrame
    users: pl.DataFrame
    jobs: pl.DataFrame
    budgets: pl.DataFrame


def build_statement(context: StatementContext, owner: str | None, results: OwnerResults) -> Document:
    selection, notes, noun = context.selection, context.notes, format_column_name(context.column)
    tables = selection.tables
    subject = f"jobs with no {noun}" if owner is None else f"{noun} {escape_control_characters(owner)}"
    return Document(
        title=f"Statement for {subject}",
        period=header.format_period(selection, *results.jobs.select(pl.min("start"), pl.max("end")).row(0)),
        metadata=context.metadata,
        display=Display(tables.timezone, tables.site.currency),
        sections=[section for section in _build_sections(context, results) if section.elements],
        key_figures=KeyFigures(results.totals),
        introduction=split_paragraphs(notes.texts.get("introduction", "")),
        conclusion=split_paragraphs(notes.texts.get("conclusion", "")),
        warnings=list(_describe_omissions(results)),
        has_downloads=False,  # The workbook has the same tables, with all their rows.
    )


def _build_sections(context: StatementContext, results: OwnerResults) -> Iterator[Section]:
    tables = context.selection.tables
    cost = Section("cost", "Cost")
    selectors = ("cluster", *PRICE_SELECTORS) if len(tables.site.clusters) > 1 else PRICE_SELECTORS
    items = [*_list_items(charge, selectors) for charge in results.charges.iter_rows(named=True)]
    cost.add_table(
        "Prices applied",
        pl.DataFrame(items, _CHARGE_SCHEMA),
        formatters={"price": partial(_format_price, currency=tables.site.currency)},
    )
    yield cost

    budgets = Section("budgets", "Budget")
    add_budget_table(budgets, results.budgets, context.budget_time)
    yield budgets

    usage = Section("usage", "Usage")
    for noun, rows in {"month": results.months, "account": results.accounts, "user": results.users}.items():
        if noun != context.column and (noun == "month" or rows[noun].count()):
            rows = rows[[name for name in _USAGE_COLUMNS if name in rows]]
            usage.add_table(f"Usage by {noun}", rows, shown_columns=_SHOWN_USAGE_COLUMNS, bar_column="core_hours")
    yield usage

    jobs = Section("jobs", "Jobs")
    jobs.add_table(
        "Jobs",
        results.jobs.drop("start", "end"),
        subtitle="The largest first. The amounts are each job's part of this statement. The workbook lists every job",
        shown_columns=_SHOWN_JOB_COLUMNS,
    )
    yield jobs


def _list_items(charge: dict[str, Any], selectors: Sequence[str]) -> list[dict[str, Any]]:
    """Return a line for each rate of a row of `compute_charges`, or one for its core hours if it has no price."""
    if charge["cost"] is None:
        hours = charge["core_hours"]
        return [{"applies_to": "jobs without a price", "quantity": hours, "unit": "core hours"}] if hours else []
    values = [(name, charge[f"price_{name}"]) for name in selectors]
    scope = {
        "applies_to": ", ".join(f"{name} {value}" for name, value in values if value is not None) or "all jobs",
        "since": charge["start_time"],
        "until": charge["end_time"],
    }
    return [
        scope | {"quantity": hours, "unit": format_column_name(f"{rate}s"), "price": price, "cost": hours * price}
        for rate in PRICE_RATES
        if (price := charge[rate]) is not None and (hours := charge[f"{rate}s"])
    ]


def _format_price(price: float, currency: str | None) -> str:
    """Format `price` with all its digits, so that the owner can recompute the cost."""
    digits = f"{price:,.2f}" if round(price, 2) == price else f"{price:,.12f}".rstrip("0")
    return f"{digits} {currency}" if currency else digits


def _describe_omissions(results: OwnerResults) -> Iterator[str]:
    jobs = results.jobs
    if job_count := jobs["core_hours"].null_count():
        yield f"The core hours exclude {format_count(job_count, 'job')} whose cores or duration are not recorded."
    for name, subject in {"energy_kwh": "energy excludes", "emissions_kg": "emissions exclude"}.items():
        hours = float(jobs.filter(pl.col(name).is_null())["core_hours"].sum())
        if hours and results.totals[name] is not None:
            yield f"The {subject} {format_number(hours)} core hours that have no figure."
