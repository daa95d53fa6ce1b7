"""The figures at the top of a report or a statement, with their change since an earlier period."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from corehours.common.escaping import escape_control_characters
from corehours.common.units import format_duration, format_money, format_number, format_with_prefix
from corehours.model.schema import COLUMNS
from corehours.report.section import format_percentage

# A row of `usage`, optionally with `period_name`, `utilization` and `gpu_utilization`.
type Totals = Mapping[str, Any]

_LABELS = {
    "utilization": "Utilization",
    "core_hours": "Core hours",
    "gpu_hours": "GPU hours",
    "jobs": "Jobs",
    "median_queue_wait": "Median wait",
    "cost": "Cost",
    "energy_kwh": "Job energy",
    "emissions_kg": "Job emissions",
}
_TABLE_COLUMNS = (
    "period_name", "utilization", "gpu_utilization", "jobs", "core_hours", "gpu_hours", "cost", "unpriced_core_hours",
    "energy_kwh", "measured_energy_share", "emissions_kg", "failure_rate", "median_queue_wait", "p90_wait",
)  # fmt: skip
_MAX_COMPARABLE_UNPRICED_SHARE = 0.01


class Card(NamedTuple):
    label: str
    number: str
    unit: str
    detail: str | None
    change: str | None
    later_value: str | None  # The value that `change` refers to, if that is not `number`.


class Comparison(NamedTuple):
    later: Totals
    earlier: Totals


@dataclass(frozen=True)
class KeyFigures:
    totals: Totals
    comparison: Comparison | None = None  # Its later period is that of `totals`, or the last part of it.

    def format_cards(self, currency: str | None) -> list[Card]:
        """Return a card for each figure that is known. A cluster without GPUs has none for GPU hours."""
        return [
            Card(
                label,
                *_format_value(name, self.totals[name], currency),
                detail=_format_detail(name, self.totals),
                change=_format_change(name, self.comparison) if self.comparison else None,
                later_value=self._format_later_value(name),
            )
            for name, label in _LABELS.items()
            if self.totals.get(name) is not None and (name != "gpu_hours" or self.totals[name])
        ]

    def describe_comparison(self) -> str | None:
        if self.comparison is None:
            return None
        later, earlier = (totals["period_name"] for totals in self.comparison)
        if self.comparison.later is self.totals:
            return f"Changes are from {earlier}."
        return f"Totals of the whole period. Below each are the figure for {later} and its change from {earlier}."

    def _format_later_value(self, name: str) -> str | None:
        later = self.comparison.later if self.comparison else self.totals
        if later is self.totals or later.get(name) is None:
            return None
        number, unit = (format_number(later[name]), "") if name == "cost" else _format_value(name, later[name], None)
        return f"{re.sub(r'^[0-9]+-(?=Q)', '', later['period_name'])}: {number} {unit.removesuffix(' CO₂e')}".strip()

    def build_table(self) -> pl.DataFrame:
        """Return a row for each period, with the figures that are known."""
        rows = [self.totals]
        if self.comparison:
            rows += [totals for totals in (self.comparison.later, self.comparison.earlier) if totals is not self.totals]
        columns = {name: [totals.get(name) for totals in rows] for name in _TABLE_COLUMNS}
        series = [pl.Series(name, values, COLUMNS[name].kind.dtype) for name, values in columns.items()]
        return pl.DataFrame([column for column in series if column.null_count() < len(rows)])


def _format_value(name: str, value: float, currency: str | None) -> tuple[str, str]:
    """Return the number and the unit of the figure `name`."""
    match name:
        case "utilization":
            return f"{value:.1%}", ""
        case "median_queue_wait":
            return format_duration(value), ""
        case "cost":
            return format_money(value, None), escape_control_characters(currency or "")
        case "energy_kwh":
            number, unit = format_with_prefix(value * 1000, "Wh").split()
            return number, unit
        case "emissions_kg":
            return (format_number(value / 1000), "t CO₂e") if value >= 1000 else (format_number(value), "kg CO₂e")
    return format_number(value), ""


def _format_change(name: str, comparison: Comparison) -> str | None:
    later, earlier = comparison.later.get(name), comparison.earlier.get(name)
    if later is None or earlier is None:
        return None
    if name == "utilization":
        return f"{(later - earlier) * 100:+z.1f} points"
    if name == "median_queue_wait":
        return f"{'+' if later >= earlier else ''}{format_duration(later - earlier)}"
    if name == "cost" and (_is_partly_unpriced(comparison.later) or _is_partly_unpriced(comparison.earlier)):
        return None
    return f"{later / earlier - 1:+z,.1%}" if earlier else None


def _is_partly_unpriced(totals: Totals) -> bool:
    return (totals["unpriced_core_hours"] or 0) > _MAX_COMPARABLE_UNPRICED_SHARE * (totals["core_hours"] or 0)


def _format_detail(name: str, totals: Totals) -> str | None:
    match name:
        case "core_hours" if (efficiency := totals["cpu_efficiency"]) is not None:
            return f"{format_percentage(efficiency)} CPU efficiency"
        case "utilization":
            return "of the cores"
        case "gpu_hours" if (utilization := totals.get("gpu_utilization")) is not None:
            return f"{format_percentage(utilization)} of the GPUs"
        case "jobs" if (failure_rate := totals["failure_rate"]) is not None:
            return f"{format_percentage(failure_rate)} failed"
        case "median_queue_wait" if (wait := totals["p90_wait"]) is not None:
            return f"90% within {format_duration(wait)}"
        case "cost" if hours := totals["unpriced_core_hours"]:
            return f"{format_number(hours)} core hours have no price"
        case "energy_kwh" if (share := totals["measured_energy_share"]) is not None:
            parts = {"measured": share, "estimated": 1 - share}
            digits = 0 if share in (0, 1) or 0.01 < share < 0.99 else 1
            return ", ".join(f"{part:.{digits}%} {basis}" for basis, part in parts.items() if part)
        case "emissions_kg":
            return "including PUE"
    return None
