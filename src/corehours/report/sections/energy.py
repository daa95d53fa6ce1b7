"""The section on the machine's energy and emissions, including those of idle nodes."""

from functools import partial

import polars as pl

from corehours.charts.plots import Plots
from corehours.common.units import format_with_prefix
from corehours.report.review import Review
from corehours.report.section import Section, format_percentage
lazy from corehours.analysis.accounting.energy import compute_energy


def build_energy_section(review: Review) -> Section:
    section = Section("energy", "Energy")
    if review.totals["energy_kwh"] is None or review.extent is None:
        return section
    energy = compute_energy(review.selection)
    if idle_share := float(energy.filter(pl.col("activity") == "idle")["share"].sum()):
        total = format_with_prefix(float(energy["energy_kwh"].sum()) * 1000, "Wh")
        section.findings.append(f"Idle resources took {format_percentage(idle_share)} of the machine's {total}.")
    section.add_chart(partial(Plots(review.selection).energy, every=review.chart_period))
    section.add_table(
        "Energy and emissions",
        energy,
        subtitle="The energy excludes PUE, and the emissions include it",
        bar_column="energy_kwh",
    )
    return section
