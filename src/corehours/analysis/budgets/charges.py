"""Merge the charges of all partitions to a group of allocations."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from corehours.analysis.accounting.sums import merge_sums
from corehours.analysis.accounting.usage_amounts import AMOUNTS
from corehours.analysis.budgets.job_charges import (
    CHARGE,
    ChargeRules,
    list_charge_rates,
    list_commitments,
    sum_charges,
)
from corehours.errors import MissingDataError, format_count, warn
from corehours.model import intervals
from corehours.model.chunks.source import get_partition_rows
from corehours.model.expressions import divide_or_null
from corehours.model.intervals import END, LENGTH, START
from corehours.model.partitions import map_partitions
from corehours.model.selection import Selection
from corehours.model.tables import Tables

_ROUNDING = 1 - 1e-12


@dataclass(frozen=True)
class Charges:
    tables: Tables
    rules: ChargeRules
    # The `charge` and `piece_count` of each `allocation` in each `bin` with a job, its `start`, `end` and mean `time`.
    totals: pl.DataFrame

    @property
    def allocations(self) -> pl.DataFrame:
        return self.rules.allocations

    def find_times(self, targets: pl.DataFrame) -> pl.DataFrame:
        """Return the `time` at which the charges of each `allocation` first add up to its `target`."""
        totals = self.totals.drop_nulls("charge").join(targets, "allocation", maintain_order="left")
        bins = _find_crossing_rows(totals).with_columns(pl.col("target") - pl.col("earlier_charges")).sort("bin")
        batches = bins.with_columns(batch=pl.col("piece_count").cum_sum() // get_partition_rows()).partition_by("batch")
        return pl.concat([bins.clear().select("allocation", "time"), *map(self._find_times_in_bins, batches)])

    def sum_commitments(self, at: float) -> pl.DataFrame:
        """Return the `committed` of each `allocation` with a job that runs at `at`. Null if a job has no bound."""
        charges = pl.concat(
            map_partitions(Selection(self.tables, since=at, until=at), list_commitments, self.rules, at)
        )
        return charges.group_by("allocation").agg(committed=pl.when(~CHARGE.has_nulls()).then(CHARGE.sum()))

    def _find_times_in_bins(self, bins: pl.DataFrame) -> pl.DataFrame:
        selection = _select_charged_jobs(self.tables, self.rules, bins)
        bins = bins.select("allocation", "bin", "target")
        pieces = pl.concat(map_partitions(selection, list_charge_rates, self.rules, bins))
        rates = intervals.sweep_amounts(pieces, ["allocation"])
        rates = rates.with_columns(charge=pl.col("amount") * LENGTH).join(bins, "allocation", maintain_order="left")
        fraction = ((pl.col("target") - pl.col("earlier_charges")) / CHARGE).clip(0, 1)
        return _find_crossing_rows(rates).select("allocation", time=START + LENGTH * fraction)


def iter_charges(
    tables: Tables, allocations: pl.DataFrame, members: pl.DataFrame, edges: pl.Series
) -> Iterator[Charges]:
    """Yield the charges of each group of `allocations` with the same attribute and unit, in the bins of `edges`."""
    for group in allocations.partition_by("attribute", "unit"):
        usage_factors = pl.DataFrame()
        if group["is_limit"][0]:  # They apply to a scheduler's limits, but not to the site file's allocations.
            usage_factors = tables.get_table("usage_factors").filter(pl.col("usage_factor") != 1).collect()
        rules = ChargeRules(group, members.join(group, "allocation", "semi"), edges, usage_factors)
        _require_owner_column(tables, rules.attribute)
        yield Charges(tables, rules, _compute_totals(tables, rules))


def _compute_totals(tables: Tables, rules: ChargeRules) -> pl.DataFrame:
    """Return the `totals` of `Charges`, and warn about the jobs whose amount is wholly or partly unknown."""
    incomplete_job_counts = []

    def iter_sums() -> Iterator[pl.DataFrame]:
        for partial in map_partitions(_select_charged_jobs(tables, rules, rules.allocations), sum_charges, rules):
            incomplete_job_counts.append(partial.incomplete_job_count)
            yield partial.sums

    totals = merge_sums(iter_sums(), ["allocation", "bin"]).sort("allocation", "bin")
    if rules.unit in AMOUNTS and (job_count := sum(incomplete_job_counts)):
        cause = "without a price" if rules.unit == "cost" else f"whose {rules.unit} are unknown"
        warn(f"the budgets in {rules.unit} exclude {format_count(job_count, 'job')} {cause}")
    totals = totals.with_columns(start=rules.edges.gather(totals["bin"]), end=rules.edges.gather(totals["bin"] + 1))
    return totals.with_columns(time=divide_or_null(pl.col("moment"), CHARGE).fill_null(START)).drop("moment")


def _select_charged_jobs(tables: Tables, rules: ChargeRules, rows: pl.DataFrame) -> Selection:
    """Select the jobs that can be charged to an `allocation` of `rows` from its `start` to its `end`."""
    since, until = rows.select(START.min(), END.max()).row(0)
    selection = Selection(tables, since=since, until=until).add_condition(pl.col("started").ne_missing(False))
    if rules.attribute not in ("account", "user"):
        return selection
    members = rules.members.join(rows, "allocation", "semi")["member"]
    return selection.add_condition(pl.col(rules.attribute).is_in(members.unique().sort().implode()))


def _require_owner_column(tables: Tables, attribute: str) -> None:
    attributes = tables.site.attributes
    key = attributes[attribute].key if attribute in attributes else attribute
    if tables.has_jobs and not tables.job_source.count_values(key):
        message = f"the allocations are by {attribute}, but the source does not record the {key} of its jobs"
        raise MissingDataError(tables.append_column_hint(key, message))


def _find_crossing_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the first of each allocation's `rows` in which its charges reach `target`, with its `earlier_charges`."""
    cumulative_charge = CHARGE.cum_sum().over("allocation")
    rows = rows.with_columns(earlier_charges=cumulative_charge - CHARGE)
    # Rounding must not move a crossing at the very end out of reach.
    target = pl.min_horizontal("target", CHARGE.sum().over("allocation")) * _ROUNDING
    return rows.filter(cumulative_charge >= target, CHARGE > 0).unique("allocation", keep="first", maintain_order=True)
