"""Decide which columns of a result people see, and in which order. The data formats have all columns instead."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from corehours.model.schema import TIMESTAMP
from corehours.model.time_axis import FIRST_CALENDAR_TIME

# The data formats have these columns last. For people, each follows the first of its predecessors that is present.
_PREDECESSORS = {
    "period_name": ("period", "timestamp"),
    "cost": ("gpu_hours", "core_hours"),
    "energy_kwh": ("cost", "gpu_hours", "core_hours"),
    "measured_energy_share": ("energy_kwh",),
    "energy_basis": ("energy_kwh",),
    "emissions_kg": ("measured_energy_share", "energy_basis", "energy_kwh"),
    "p90_wait": ("median_wait",),
    "idle_while_waiting": ("idle",),
    "used_share": ("used",),
    "unit": ("median_value",),
}
_MIN_DATED_BIN_SECONDS = 60


@dataclass(frozen=True)
class Display:
    """What formatting a result for people requires, besides the result."""

    timezone: str
    currency: str | None = None
    units: Mapping[str, str] = frozendict()  # of the columns whose unit depends on the command's options
    origin: datetime | None = None  # if set, offsets of days are shown as the dates that they denote
    user_columns: Collection[str] = ()  # named by the user, so the schema does not apply to them
    requested_columns: Sequence[str] = ()  # if set, exactly these are shown


def list_visible_columns(result: pl.DataFrame, display: Display) -> list[str]:
    """Return the names of the columns to show, without those that are entirely null or that repeat another."""
    if display.requested_columns:
        return list(display.requested_columns)
    names = _order_columns(result.columns, display.user_columns)
    if result.is_empty():
        return names
    hidden_names = {name for name in names if result[name].null_count() == result.height}
    # The first column identifies the rows, even as a group of nulls.
    if result[names[0]].dtype == pl.String or len(hidden_names) == len(names):
        hidden_names.discard(names[0])
    hidden_names |= _list_redundant_columns(result.drop(*hidden_names, *display.user_columns, strict=False))
    return [name for name in names if name not in hidden_names]


def _order_columns(names: list[str], user_columns: Collection[str]) -> list[str]:
    """Move each column of _PREDECESSORS, and each comparison with an earlier period, beside its related column."""
    ordered = list(names)
    moves = [*_PREDECESSORS.items()]
    for name in names:
        moves += [(f"previous_{name}", (name,)), (f"{name}_change", (name,))]
    for name, predecessors in moves:
        predecessor = next((other for other in predecessors if other in names), None)
        if predecessor and name in names and name not in user_columns and names.index(name) > names.index(predecessor):
            ordered.remove(name)
            ordered.insert(ordered.index(predecessor) + 1, name)
    return ordered


def _list_redundant_columns(result: pl.DataFrame) -> set[str]:
    dtypes = result.schema
    names = set()
    if dtypes.get("period_name") == pl.String and not result["period_name"].has_nulls():
        names |= {"period", "timestamp"}
    if dtypes.get("start") == dtypes.get("end") == pl.Float64:
        if dtypes.get("period") == TIMESTAMP:
            names |= {"start", "end"}
        elif dtypes.get("timestamp") == TIMESTAMP and _has_dated_bins(result):
            names |= {"time", "start", "end"}
    if dtypes.get("attribute") == pl.String and "account" in dtypes and (result["attribute"] == "account").all():
        names.add("attribute")
    return names


def _has_dated_bins(result: pl.DataFrame) -> bool:
    """Return whether the timestamps identify the bins better than offsets do, which holds for all but short bins."""
    is_dated = (pl.col("timestamp") >= FIRST_CALENDAR_TIME).fill_null(False).all()
    # A calendar period starts on a whole minute, even if the window contains only seconds of it.
    is_coarse = ((pl.col("end") - pl.col("start")).max() >= _MIN_DATED_BIN_SECONDS) | (
        pl.col("timestamp") == pl.col("timestamp").dt.truncate("1m")
    ).all()
    return bool(result.select(is_dated & is_coarse).item())
