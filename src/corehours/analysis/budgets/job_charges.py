"""Charge the jobs of one partition to allocations, with the amounts of `usage`.

The allocations here also have the offsets `start` and `end`, between which jobs are charged to them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting.pieces import build_pieces, split_pieces
from corehours.analysis.accounting.usage_amounts import AMOUNTS, add_amounts, list_input_columns
from corehours.analysis.budgets.allocations import match_members
from corehours.model.expressions import divide_or_null, sum_or_null
from corehours.model.intervals import END, LENGTH, START
from corehours.model.rates import average_rate
from corehours.model.schema import TIMESTAMP
from corehours.model.selection import RowCounts, Selection
from corehours.model.tables import Tables

CHARGE = pl.col("charge")


@dataclass(frozen=True)
class ChargeRules:
    """How jobs are charged to `allocations`, which share an attribute and a unit."""

    allocations: pl.DataFrame
    members: pl.DataFrame
    edges: pl.Series  # of the bins, as offsets
    usage_factors: pl.DataFrame  # those that apply and differ from 1

    @property
    def attribute(self) -> str:
        return str(self.allocations["attribute"][0])

    @property
    def unit(self) -> str:
        return str(self.allocations["unit"][0])


class PartialCharges(NamedTuple):
    sums: pl.DataFrame  # `charge`, its `moment` in time and `piece_count`, for each `allocation` and `bin`
    incomplete_job_count: int  # of those whose amount is wholly or partly unknown


def sum_charges(partition: Selection, rules: ChargeRules) -> PartialCharges:
    pieces = _build_charged_pieces(partition, rules).lazy()
    charge = {"charge": sum_or_null(CHARGE), "moment": (CHARGE * (START + END) / 2).sum()}
    sums = pieces.group_by("bin", "member", "job_cluster").agg(**charge, piece_count=pl.len().cast(pl.Int64))
    sums = _match_allocations(sums.with_columns(start=pl.lit(rules.edges).gather(pl.col("bin"))), rules)
    incomplete_jobs = _match_allocations(pieces.filter("is_incomplete"), rules).select(pl.col("entity").n_unique())
    return PartialCharges(
        sums.select("allocation", "bin", *charge, "piece_count").collect(), incomplete_jobs.collect().item()
    )


def list_charge_rates(partition: Selection, rules: ChargeRules, bins: pl.DataFrame) -> pl.DataFrame:
    """Return the `amount` per second of each piece that is charged to an `allocation` of `bins` in its `bin`."""
    # The pass of `sum_charges` has reported the untimed jobs.
    pieces = _build_charged_pieces(replace(partition, row_counts=RowCounts()), rules).lazy()
    members = rules.members.join(bins.select("allocation", target_bin="bin"), "allocation")
    target_bins = members.lazy().select("allocation", "member", bin="target_bin")
    pieces = pieces.filter(CHARGE > 0, LENGTH > 0).join(target_bins, ["member", "bin"], "semi")
    pieces = match_members(pieces, members).join(bins.lazy(), ["allocation", "bin"], "semi")
    return pieces.select("allocation", START, END, amount=CHARGE / LENGTH).collect()


def list_commitments(partition: Selection, rules: ChargeRules, at: float) -> pl.DataFrame:
    """Return the `charge` that each job that runs at `at` can still add to an `allocation`. Null is unbounded."""
    tables = partition.tables
    input_columns = _list_input_columns(tables, rules)
    is_running = pl.col("started").ne_missing(False) & (START <= at) & ((END > at) | (pl.col("state") == "running"))
    jobs = partition.jobs.filter(is_running).with_columns(deadline=START + pl.col("requested_walltime"))
    jobs = tables.site.add_attributes(jobs, pl.lit(tables.clock.to_timestamp(at), TIMESTAMP))
    jobs = jobs.select(*input_columns, "deadline", member=rules.attribute, job_cluster="cluster")
    bounds = rules.allocations.lazy().select("allocation", "since_offset", "until_offset")
    jobs = match_members(jobs, rules.members).join(bounds, "allocation")
    start = pl.max_horizontal(at, "since_offset")
    end = pl.when(pl.col("until_offset") <= at).then(at).otherwise(pl.col("deadline").clip(None, "until_offset"))
    jobs = jobs.with_columns(start=start, end=end).filter((LENGTH > 0).fill_null(True))
    # A job can still use all its cores, and fail. Its power is assumed to stay as it was.
    assumptions = {
        "used_cpu_time": pl.col("cores") * LENGTH,
        "state": pl.lit("failed"),
        "energy_kwh": divide_or_null(pl.col("energy_kwh") * LENGTH, pl.col("duration")),
    }
    jobs = jobs.with_columns(
        **{name: value for name, value in assumptions.items() if name in input_columns},
        duration=LENGTH,
        weight=1.0,
    )
    return _add_charge(jobs, tables, rules).select("allocation", CHARGE).collect()


def _list_input_columns(tables: Tables, rules: ChargeRules) -> list[str]:
    amount_columns = list_input_columns(tables, [rules.unit] if rules.unit in AMOUNTS else [])
    factor_columns = ["cluster", "qos"] if rules.usage_factors.height else []
    return sorted({*amount_columns, *factor_columns, "start", "end", "started", "cores", "duration"})


def _build_charged_pieces(partition: Selection, rules: ChargeRules) -> pl.DataFrame:
    keys = {"member": rules.attribute, "job_cluster": "cluster"}
    pieces = partition.drop_untimed_rows(build_pieces(partition, _list_input_columns(partition.tables, rules), keys))
    charges = _add_charge(split_pieces(pieces, rules.edges), partition.tables, rules)
    is_incomplete = CHARGE.is_null()
    if rules.unit == "cost":
        is_incomplete |= pl.col("unpriced_core_hours").fill_null(0) > 0
    return charges.select("entity", "bin", *keys, START, END, CHARGE, is_incomplete=is_incomplete).collect()


def _add_charge(pieces: pl.LazyFrame, tables: Tables, rules: ChargeRules) -> pl.LazyFrame:
    if rules.unit not in AMOUNTS:
        return pieces.with_columns(charge=pl.lit(None, pl.Float64))
    charge = pl.col(rules.unit)
    # A record that has the billing weight has the entire allocation, so its null GPU count means no GPUs.
    if rules.unit == "gpu_hours" and any(map(tables.job_source.count_values, ("gpus", "billing"))):
        charge = pl.when(pl.col("gpus").is_null()).then(0.0).otherwise(charge)
    if rules.usage_factors.height:
        # Averaging the excess makes the factor 1 wherever no row applies.
        excess = average_rate(rules.usage_factors, pl.col("usage_factor") - 1, ["cluster", "qos"], tables.clock)
        charge *= 1 + excess.fill_null(0)
    return add_amounts(pieces, tables, [rules.unit]).with_columns(charge=charge)


def _match_allocations(rows: pl.LazyFrame, rules: ChargeRules) -> pl.LazyFrame:
    """Return each of `rows` once for each `allocation` that it is charged to, in that allocation's interval."""
    bounds = rules.allocations.lazy().select("allocation", first_time="start", last_time="end")
    matches = match_members(rows, rules.members).join(bounds, "allocation")
    return matches.filter(START >= pl.col("first_time"), START < pl.col("last_time"))
