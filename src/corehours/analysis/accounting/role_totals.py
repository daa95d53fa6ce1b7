"""Sum resource intervals by role, and divide what was provided into its parts."""

import polars as pl

from corehours.analysis.accounting.resource_intervals import ROLE, SECONDS
from corehours.analysis.accounting.resource_scope import ResourceScope
from corehours.analysis.accounting.waiting import IDLE_WHILE_WAITING
from corehours.errors import warn
from corehours.model.expressions import divide_or_null, round_total

_ROLES = ("provided", "busy", "overhead", "other", "down", "unknown", IDLE_WHILE_WAITING)
IS_CAPACITY = ROLE.is_in(["provided", "unknown"])
_SORT_RANKS = {"busy": 0, "overhead": 0, "other": 1, "down": 1, "idle": 2}  # The unclassified idle time comes last.


def sum_by_role(
    rows: pl.DataFrame, scope: ResourceScope, bins: pl.DataFrame | None = None, *, has_waits: bool = False
) -> pl.DataFrame:
    """Return a column for each role's `seconds`, plus `idle` and `utilization`.

    There is one row for each `bin` and each group that has its own capacity. Without such groups, empty `bins` are
    kept.
    """
    keys = [*scope.capacity_keys] if bins is None else ["bin", *scope.capacity_keys]
    sums = [round_total(pl.when(ROLE == role).then(SECONDS).sum()).alias(role) for role in _ROLES]
    totals = rows.lazy().group_by(keys).agg(sums).collect() if keys else rows.select(sums)
    if bins is not None:
        totals = bins.join(totals, "bin", "inner" if scope.capacity_keys else "left", maintain_order="left")
    totals = _add_idle_and_utilization(totals.with_columns(pl.col(_ROLES).fill_null(0)), scope)
    waiting, idle = pl.col(IDLE_WHILE_WAITING), pl.col("idle")
    waiting = pl.when(waiting < 1e-9 * pl.col("provided")).then(0.0).otherwise(waiting.clip(upper_bound=idle).round(6))
    return totals.with_columns(pl.when(has_waits, idle.is_not_null()).then(waiting).alias(IDLE_WHILE_WAITING))


def _add_idle_and_utilization(totals: pl.DataFrame, scope: ResourceScope) -> pl.DataFrame:
    """Add the two derived columns to `totals`, and replace the totals that are unknown with null."""
    provided = pl.col("provided")
    is_capacity_known = pl.lit(scope.is_capacity_known) & (pl.col("unknown") < 1e-9)
    if scope.capacity.origin == "cluster" and scope.capacity_keys:
        # The jobs ran on a node that the capacity does not list.
        is_capacity_known &= (provided != 0) | (pl.col("busy") + pl.col("other") == 0)
    totals = totals.with_columns(
        pl.when(is_capacity_known).then(provided),
        pl.when(scope.is_work_known).then(pl.col("busy", "overhead", "other")),
    )
    unused = provided - pl.col("busy") - pl.col("overhead") - pl.col("other")
    if totals.select((unused < -1e-6 * provided).any()).item():
        warn("more was held than was provided: the capacity is too small, or the cores are oversubscribed")
    # A full cluster must show exactly 0 idle time, not a rounding error.
    unused = pl.when(unused < 1e-9 * provided).then(0.0).otherwise(unused)
    # A node can be marked down while its last jobs are still running.
    down = pl.col("down").clip(upper_bound=unused)
    return totals.with_columns(
        other=pl.when(scope.are_other_jobs_visible).then("other"),
        down=pl.when(pl.lit(scope.is_downtime_known) | (down > 0)).then(down),
        idle=pl.when(scope.are_other_jobs_visible).then(round_total(unused - down)),
        utilization=divide_or_null(pl.col("busy"), provided),
    )


def divide_capacity(rows: pl.DataFrame, scope: ResourceScope, bins: pl.DataFrame) -> pl.DataFrame:
    """Return the `seconds` and `share` of each activity or group in each `bin`: largest first, and idle time last.

    `rows` must have one row for each bin, group, role and activity.
    """
    totals = sum_by_role(rows, scope, bins)
    total_keys = ["bin", *scope.capacity_keys]
    parts = rows.remove(IS_CAPACITY).with_columns(round_total(SECONDS))
    classified_idle = parts.filter(ROLE == "idle").group_by(total_keys).agg(classified=SECONDS.sum())
    remaining_idle = totals.join(classified_idle, total_keys, "left", nulls_equal=True).select(
        *total_keys,
        activity=pl.lit("idle"),
        seconds=(pl.col("idle") - pl.col("classified").fill_null(0)).round(6).clip(0),
    )
    sort_rank = ROLE.replace_strict(_SORT_RANKS, default=3)
    return (
        pl.concat([parts.filter((SECONDS.abs() > 1e-6) | (ROLE == "busy")), remaining_idle], how="diagonal")
        .sort(*total_keys, sort_rank, -SECONDS, *scope.group_keys, "activity")
        .join(
            totals.select(*{*bins.columns, *total_keys}, "provided"),
            total_keys,
            nulls_equal=True,
            maintain_order="left",
        )
        .with_columns(share=divide_or_null(SECONDS, pl.col("provided")))
    )
