"""Choose which of the many columns of `usage` the terminal shows by default, and explain the null ones."""

import polars as pl

from corehours.errors import log_note
from corehours.model.names import parse_names
from corehours.model.schema import COMPARED_STATISTICS, COMPARED_TOTALS

_SETTING_BY_COLUMN = {
    "cost": "`prices`",
    "energy_kwh": "`idle_watts` and `peak_watts`",
    "emissions_kg": "`idle_watts`, `peak_watts`, `pue` and `carbon_intensity`",
}
_SHOWN_CHANGES = ("core_hours", "gpu_hours", "cost", "energy_kwh", "emissions_kg")
_SHOWN_EARLIER_TOTALS = ("core_hours", "cost")


def list_hidden_columns(usage: pl.DataFrame) -> list[str]:
    """Return the columns that repeat another one, and in a comparison all but those of the main totals."""
    # The median that is shown always counts from the same time as `p90_wait`.
    has_equal_medians = usage["median_wait"].equals(usage["median_queue_wait"])
    hidden_columns = ["median_queue_wait" if has_equal_medians else "median_wait"]
    if not usage["cost"].count() or not usage["unpriced_core_hours"].sum():
        hidden_columns.append("unpriced_core_hours")
    if "previous_jobs" in usage:
        hidden_columns += ["previous_period_name", "median_wait", "median_queue_wait", "p90_wait", "cpu_efficiency"]
        hidden_columns += ["billing_hours", "cpu_hours", "failed_core_hours", "node_hours", "failure_rate"]
        compared_columns = (*COMPARED_TOTALS, *COMPARED_STATISTICS)
        hidden_columns += [f"previous_{name}" for name in compared_columns if name not in _SHOWN_EARLIER_TOTALS]
        hidden_columns += [f"{name}_change" for name in COMPARED_TOTALS if name not in _SHOWN_CHANGES]
    return hidden_columns


def explain_null_columns(usage: pl.DataFrame, requested_columns: list[str]) -> None:
    """Name the settings that would supply each of `requested_columns` that is null in every row."""
    requested_names = {name.removeprefix("-") for name in parse_names(requested_columns)}
    for name, setting in _SETTING_BY_COLUMN.items():
        if name in requested_names and usage.height and not usage[name].count():
            log_note(f"`{name}` is unknown; it needs {setting} in the site file")
