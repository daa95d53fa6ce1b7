"""The amounts that add up over any partition of jobs into groups and periods: hours, cost, energy and emissions."""

from collections.abc import Collection, Sequence

import polars as pl

from corehours.analysis.accounting.pieces import WEIGHT, build_pieces, split_pieces
from corehours.analysis.accounting.sums import merge_sums
from corehours.analysis.groups import GroupKeys, create_group_keys, restore_group_names
from corehours.model.expressions import round_total, sum_or_null
from corehours.model.jobs.derived import USED_CORE_SECONDS
from corehours.model.partitions import map_partitions
from corehours.model.schema import FAILURE_STATES
from corehours.model.selection import Selection
from corehours.model.site import ALLOCATION_UNITS
from corehours.model.tables import Tables
lazy from corehours.analysis.accounting.emissions import build_emissions

_HOURS = pl.col("duration") / 3600
_CORE_HOURS = USED_CORE_SECONDS / 3600
_CPU_HOURS = pl.col("used_cpu_time") / 3600
_STATE = pl.col("state")
_HAS_EFFICIENCY = pl.col("cpu_efficiency").is_not_null()
_COST_AMOUNTS = ("cost", "unpriced_core_hours")

# The summed columns of `usage`.
AMOUNTS = ALLOCATION_UNITS
# The numerators and denominators of its ratios that are not among those.
RATIO_AMOUNTS = ("rated_cpu_hours", "rated_core_hours", "measured_energy_kwh")


def sum_amounts(selection: Selection, amounts: Sequence[str], by: Sequence[str], edges: pl.Series) -> pl.DataFrame:
    """Return the sums of `amounts` for each `bin` of the offsets `edges` and each group of `by` in which a job ran."""
    keys = create_group_keys(by)
    totals = merge_sums(map_partitions(selection, _sum_partition, amounts, keys, edges), ["bin", *keys])
    totals = totals.with_columns(round_total(pl.col(amounts))).sort("bin", *keys, nulls_last=True)
    return restore_group_names(totals, keys)


def _sum_partition(partition: Selection, amounts: Sequence[str], keys: GroupKeys, edges: pl.Series) -> pl.DataFrame:
    pieces = build_pieces(partition, list_input_columns(partition.tables, amounts), keys)
    parts = add_amounts(split_pieces(partition.drop_untimed_rows(pieces), edges), partition.tables, amounts)
    return parts.group_by("bin", *keys).agg(sum_or_null(pl.col(name)) for name in amounts).collect()


def list_input_columns(tables: Tables, amounts: Collection[str]) -> list[str]:
    """Return the job columns from which `add_amounts` computes `amounts`."""
    expressions = _build_job_amounts(tables)
    columns = {*expressions[name].meta.root_names() for name in amounts if name not in _COST_AMOUNTS}
    if not set(amounts).isdisjoint(_COST_AMOUNTS):
        columns.update(tables.pricing.input_columns)
    return sorted(columns)


def add_amounts(pieces: pl.LazyFrame, tables: Tables, amounts: Collection[str]) -> pl.LazyFrame:
    """Add each piece's part of `amounts`, at the prices and carbon intensity of its own time. Null is unknown."""
    if not set(amounts).isdisjoint(_COST_AMOUNTS):
        pieces = tables.pricing.add_cost(pieces)
    expressions = _build_job_amounts(tables)
    return pieces.with_columns((expressions[name] * WEIGHT).alias(name) for name in amounts)


def _build_job_amounts(tables: Tables) -> dict[str, pl.Expr]:
    """Return each amount of an entire job, at the rates from `start` to `end`."""
    energy = measured_energy = emissions = pl.lit(None, pl.Float64)
    if tables.energy.is_available:
        energy = pl.col("energy_kwh")
        measured_energy = energy * (pl.col("energy_basis") == "measured")
        emissions = build_emissions(tables)
    return {
        "core_hours": _CORE_HOURS,
        "gpu_hours": pl.col("gpus") * _HOURS,
        "node_hours": pl.when(pl.col("started").not_()).then(0).otherwise(pl.col("nodes") * _HOURS),
        "billing_hours": pl.col("billing") * _HOURS,
        "cpu_hours": _CPU_HOURS,
        "failed_core_hours": pl.when(_STATE != "unknown").then(_CORE_HOURS * _STATE.is_in(FAILURE_STATES)),
        **{name: pl.col(name) for name in _COST_AMOUNTS},
        "energy_kwh": energy,
        "emissions_kg": emissions,
        "rated_cpu_hours": _CPU_HOURS * _HAS_EFFICIENCY,
        "rated_core_hours": _CORE_HOURS * _HAS_EFFICIENCY,
        "measured_energy_kwh": measured_energy,
    }
