"""Compute a budget: choose the allocations, load the jobs that they require, and note which jobs are missing."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from corehours.analysis.budgets import coverage
from corehours.analysis.budgets.allocations import (
    DECAY_HORIZON_HALF_LIVES,
    find_selected_allocations,
    has_allocations,
    list_allocations,
    list_members,
)
from corehours.analysis.budgets.charges import iter_charges
from corehours.analysis.budgets.figures import compute_history, compute_states
from corehours.analysis.result_types import cast_to_schema
from corehours.errors import MissingDataError, format_count, log_note, warn
from corehours.model.filters import parse_offset, select_all_jobs
from corehours.model.intervals import END, START
from corehours.model.scheduler_facts import load_scheduler_facts
from corehours.model.schema import COLUMNS
from corehours.model.selection import Selection
from corehours.model.tables import Tables
from corehours.model.time_axis import Clock, TimeSpec

RESULT_COLUMNS = (
    "account", "since", "until", "unit", "amount", "used", "remaining", "committed", "burn_rate", "exhaustion_time",
    "status", "attribute", "cluster", "used_share",
)  # fmt: skip

_HISTORY_SCHEMA = pl.Schema({"allocation": pl.UInt32, "remaining": pl.Float64, "time": pl.Float64})
_BURN_SECONDS = 720 * 3600
_BIN_COUNT = 360
_BINS_PER_HALF_LIFE = 16

_BASE_OFFSET, _NOW, _DECAY_RATE = map(pl.col, ("base_offset", "now", "decay_rate"))


@dataclass(frozen=True)
class BurnDown:
    budget: pl.DataFrame  # the result of `compute_budget`, with the index `allocation` and `decay_rate` per second
    history: pl.DataFrame  # the `remaining` of each `allocation` at each offset `time`; it is linear in between
    at: float
    clock: Clock


def compute_budget(selection: Selection, at: TimeSpec | float | None = None) -> pl.DataFrame:
    """Return the result of `Trace.budget`, which documents the parameters."""
    return compute_burn_down(selection, at, has_history=False).budget.select(RESULT_COLUMNS)


def compute_burn_down(
    selection: Selection, at: TimeSpec | float | None = None, *, has_history: bool = True
) -> BurnDown:
    """Return the budget and, with `has_history`, its history. For a decaying limit, that requires much older jobs."""
    if not has_allocations(selection.tables):
        sources = " or ".join(filter(None, (facts.allocation_source for facts in load_scheduler_facts().values())))
        raise MissingDataError(
            f"there are no allocations: set `allocations` in the site file, or query or import from {sources}"
        )
    if selection.tables.has_jobs and selection.tables.clock.is_relative:
        raise MissingDataError("a budget requires dates, and the source does not record when its jobs ran")
    timestamp = _resolve_time(selection.tables, at)
    allocations = list_allocations(selection.tables, timestamp)
    members = list_members(selection.tables, allocations, timestamp)
    allocations = _add_offsets(allocations, selection.tables.clock, timestamp, has_history)
    allocations = allocations.filter(pl.col("since_offset") < selection.until, pl.col("until_offset") > selection.since)
    selection = _load_charged_jobs(selection, allocations, timestamp)
    tables, clock = selection.tables, selection.tables.clock
    allocations = find_selected_allocations(selection, allocations, members, timestamp)
    allocations = _add_offsets(allocations, clock, timestamp, has_history)  # a new query has a new origin
    at_offset = clock.to_offset(timestamp)
    if allocations.is_empty():
        schema = {name: COLUMNS[name].kind.dtype for name in RESULT_COLUMNS}
        budget = pl.DataFrame(schema=schema | {"allocation": pl.UInt32, "decay_rate": pl.Float64})
        return BurnDown(budget, _HISTORY_SCHEMA.to_frame(), at_offset, clock)

    allocations = _mark_gaps(tables, allocations)
    states, histories = [], [_HISTORY_SCHEMA.to_frame()]
    for charges in iter_charges(tables, allocations, members, _choose_edges(tables, allocations)):
        states.append(compute_states(charges, at_offset))
        if has_history:
            histories.append(compute_history(charges, states[-1]))
    budget = pl.concat(states).sort("allocation")
    budget = budget.with_columns(exhaustion_time=clock.to_timestamp_column(pl.col("exhaustion_offset").round()))
    budget = cast_to_schema(budget.select(*RESULT_COLUMNS, "allocation", "decay_rate"))
    return BurnDown(budget, pl.concat(histories), at_offset, clock)


def _resolve_time(tables: Tables, at: TimeSpec | float | None) -> datetime:
    if at is not None and at != "now":
        return tables.clock.to_timestamp(parse_offset(tables, at))
    if import_time := coverage.find_last_import_time(tables):
        log_note(
            f"the budget is for the last import, at {tables.clock.format_offset(tables.clock.to_offset(import_time))}"
        )
        return import_time
    return datetime.now(UTC)


def _add_offsets(allocations: pl.DataFrame, clock: Clock, at: datetime, has_history: bool) -> pl.DataFrame:
    """Add each allocation's times as offsets. `now` is `at` clipped to the allocation.

    `start` and `end` bound the jobs that the budget requires, and `history_start` those that are shown.
    """
    since = pl.col("since_offset")
    half_life = math.log(2) / _DECAY_RATE
    # Without a start, the history is as long as the burn rate's interval. Decayed usage soon becomes invisible.
    history_length = (
        pl.when(_DECAY_RATE > 0)
        .then((2 * DECAY_HORIZON_HALF_LIVES * half_life).clip(0, _BURN_SECONDS))
        .when(pl.col("is_limit") & since.is_infinite())
        .then(_BURN_SECONDS)
    )
    decay_start = pl.when(has_history & (_DECAY_RATE > 0)).then(
        pl.max_horizontal(since, pl.col("history_start") - DECAY_HORIZON_HALF_LIVES * half_life)
    )
    return (
        allocations.with_columns(
            since_offset=clock.to_offset_column("since").fill_null(-math.inf),
            until_offset=clock.to_offset_column("until").fill_null(math.inf),
            base_offset=clock.to_offset_column("base_time").fill_null(-math.inf),
        )
        .with_columns(now=pl.lit(round(clock.to_offset(at), 6)).clip(since, "until_offset"), at=clock.to_offset(at))
        .with_columns(
            burn_start=pl.max_horizontal(since, _NOW - _BURN_SECONDS),
            history_start=pl.max_horizontal(since, _NOW - history_length),
        )
        .with_columns(
            start=pl.min_horizontal(_BASE_OFFSET, "burn_start", "history_start", decay_start),
            end=pl.max_horizontal(_BASE_OFFSET, _NOW),
        )
    )


def _load_charged_jobs(selection: Selection, allocations: pl.DataFrame, at: datetime) -> Selection:
    """Return `selection` on tables that have the jobs of all users for the time of `allocations`, if it is live."""
    clock = selection.tables.clock
    start = pl.when(START.is_finite()).then(START).otherwise("burn_start")
    first_time, last_time = allocations.filter(START < END).select(start.min(), END.max()).row(0)
    if first_time is None:
        first_time = last_time = clock.to_offset(at)
    # A job that runs at `at` is committed even to an allocation that has not begun.
    if (allocations["until_offset"] > clock.to_offset(at)).any():
        last_time = max(last_time, clock.to_offset(at))
    tolerance = timedelta(seconds=coverage.TOLERANCE_SECONDS)
    return select_all_jobs(selection, clock.to_timestamp(first_time), clock.to_timestamp(last_time), tolerance)


def _mark_gaps(tables: Tables, allocations: pl.DataFrame) -> pl.DataFrame:
    """Add whether the source has the jobs that each figure requires, and start each history after its last gap."""
    gaps = coverage.list_gaps(tables)
    at = pl.col("at")
    required_intervals = {
        "is_used_known": (pl.min_horizontal(_BASE_OFFSET, _NOW), END),
        "is_burn_rate_known": (pl.col("burn_start"), _NOW),
        "is_committed_known": (at - 2 * coverage.TOLERANCE_SECONDS - 1, pl.when(at < pl.col("until_offset")).then(at)),
    }
    for gap in gaps:
        is_affected = pl.any_horizontal(gap.affects_interval(*interval) for interval in required_intervals.values())
        if count := allocations.filter(is_affected).height:
            warn(f"figures of {format_count(count, 'allocation')} are unknown: {gap.reason}")
            break
    gap_ends = (pl.when(gap.affects_interval(START, _NOW)).then(pl.min_horizontal(gap.end, _NOW)) for gap in gaps)
    allocations = allocations.with_columns(
        **{
            name: ~pl.any_horizontal(False, *(gap.affects_interval(*interval) for gap in gaps))
            for name, interval in required_intervals.items()
        },
        history_start=pl.max_horizontal("history_start", *gap_ends),
    )
    summed = allocations.filter("is_used_known", ~pl.col("is_limit"), START < END)
    if not summed.is_empty():
        first_time, last_time = summed.select(START.filter(START.is_finite()).min(), END.max()).row(0)
        coverage.report_suspect_gaps(tables, math.inf if first_time is None else first_time, last_time)
    return allocations


def _choose_edges(tables: Tables, allocations: pl.DataFrame) -> pl.Series:
    """Return bins that no bound of an allocation, price or usage factor divides, and that are fine enough to plot."""
    bound_columns = ["start", "end", "now", "base_offset", "burn_start", "history_start"]
    edges = [pl.Series([-math.inf, math.inf]), *allocations.select(bound_columns)]
    rate_tables = [tables.site.prices]
    if allocations["is_limit"].any():
        rate_tables = [tables.get_table("usage_factors").collect()]
    for table in rate_tables:
        edges.extend(table.select(map(tables.clock.to_offset_column, ["start_time", "end_time"])))
    first_time, last_time = allocations.select(
        pl.when(START.is_finite()).then(START).otherwise(0).min(), END.max()
    ).row(0)
    edges.append(pl.linear_space(first_time, last_time, _BIN_COUNT + 1, eager=True))
    for now, decay_rate in allocations.filter(_DECAY_RATE > 0).select(_NOW, _DECAY_RATE).unique().rows():
        steps = pl.int_range(3 * DECAY_HORIZON_HALF_LIVES * _BINS_PER_HALF_LIFE, eager=True)
        edges.append(now - steps * (math.log(2) / decay_rate / _BINS_PER_HALF_LIFE))
    return pl.concat([edge.alias("edge") for edge in edges]).drop_nulls().unique().sort()
