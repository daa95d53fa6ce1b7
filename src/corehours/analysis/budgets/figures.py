"""Derive the figures of each allocation, and the history of what remained of it, from its charges."""

import polars as pl

from corehours.analysis.budgets.charges import Charges
from corehours.analysis.budgets.job_charges import CHARGE
from corehours.errors import format_count, warn
from corehours.model.expressions import divide_or_null, round_total, sum_or_null
from corehours.model.intervals import END, START

_DAY = 86_400
_MAX_PROJECTION_SECONDS = 100 * 365 * _DAY
# A scheduler may truncate its count to minutes, and add the running jobs only every few minutes.
_READING_ERROR = 1 / 60 + pl.col("amount") * 0.001

_AMOUNT, _USED, _BURN_RATE, _DECAY_RATE = map(pl.col, ("amount", "used", "burn_rate", "decay_rate"))
_BASE_OFFSET, _NOW = pl.col("base_offset"), pl.col("now")


def _add_decayed_charges(charges: Charges) -> pl.DataFrame:
    """Return the totals of `charges`, with `decayed_charge`: what remains of each at its allocation's `now`."""
    times = charges.allocations.select("allocation", "now", "base_offset", "burn_start", "decay_rate")
    totals = charges.totals.join(times, "allocation", maintain_order="left")
    return totals.with_columns(decayed_charge=CHARGE * (_DECAY_RATE * (pl.col("time") - _NOW)).exp())


def compute_states(charges: Charges, at: float) -> pl.DataFrame:
    """Return the allocations of `charges` with their figures at the offset `at`."""

    def sum_between(amounts: pl.Expr, start: pl.Expr, end: pl.Expr) -> pl.Expr:
        """The sum is 0 without jobs, and null if the amounts of all jobs are unknown."""
        amounts = amounts.filter(START >= start, START < end)
        return pl.when(amounts.len() == 0).then(0.0).otherwise(sum_or_null(amounts))

    decayed_charge = pl.col("decayed_charge")
    sums = (
        _add_decayed_charges(charges)
        .group_by("allocation")
        .agg(
            # At most one of the two intervals is not empty.
            change=sum_between(decayed_charge, _BASE_OFFSET, _NOW) - sum_between(decayed_charge, _NOW, _BASE_OFFSET),
            recent_charges=sum_between(CHARGE, pl.col("burn_start"), _NOW),
            past_charges=CHARGE.filter(START < _NOW).sum(),
        )
    )
    states = _join_sums(_join_sums(charges.allocations, sums), charges.sum_commitments(at))
    base_age = pl.when(_DECAY_RATE > 0).then(_NOW - _BASE_OFFSET).otherwise(0)
    count = round_total(pl.col("base_usage") * (-_DECAY_RATE * base_age).exp() + pl.col("change"))
    # Less than nothing means that the usage was reset between `now` and a later reading.
    if reset_count := states.filter(count < -_READING_ERROR).height:
        warn(f"the usage of {format_count(reset_count, 'limit')} is unknown at that time, because it was reset later")
    count = pl.when(count >= -_READING_ERROR).then(count.clip(0))
    burn_days = (_NOW - pl.col("burn_start")) / _DAY
    states = states.with_columns(
        used=pl.when("is_used_known").then(count),
        # Missing jobs can only add to the usage.
        is_exhausted=(count >= _AMOUNT) & (pl.col("is_used_known") | (_BASE_OFFSET <= _NOW)),
        burn_rate=pl.when("is_burn_rate_known").then(round_total(divide_or_null(pl.col("recent_charges"), burn_days))),
        committed=pl.when("is_committed_known").then(round_total(pl.col("committed"))),
    )
    states = states.with_columns(remaining=round_total(_AMOUNT - _USED), used_share=divide_or_null(_USED, _AMOUNT))
    return _add_status(charges, states)


def _join_sums(allocations: pl.DataFrame, sums: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of `sums`. They are 0 for an allocation without a row, and stay null where they are unknown."""
    names = sums.drop("allocation").columns
    joined = allocations.join(sums.with_columns(has_jobs=True), "allocation", "left", maintain_order="left")
    return joined.with_columns(pl.when("has_jobs").then(pl.col(names)).otherwise(0.0)).drop("has_jobs")


def _add_status(charges: Charges, states: pl.DataFrame) -> pl.DataFrame:
    is_exhausted, until = pl.col("is_exhausted"), pl.col("until_offset")
    target = pl.col("past_charges") + pl.col("remaining")
    targets = states.filter(is_exhausted, _DECAY_RATE == 0, target > 0).select("allocation", target=target)
    states = states.join(charges.find_times(targets), "allocation", "left", maintain_order="left")
    past_time = pl.when(pl.col("time") >= pl.col("history_start")).then("time")

    rate = _BURN_RATE / _DAY
    # Under decay, the usage approaches this level, and never reaches a limit above it.
    steady_usage = rate / _DECAY_RATE
    time_left = (
        pl.when(_DECAY_RATE == 0)
        .then(divide_or_null(pl.col("remaining"), rate))
        .otherwise(divide_or_null(steady_usage - _USED, steady_usage - _AMOUNT).log() / _DECAY_RATE)
    )
    has_ended = _NOW >= until
    projected_time = pl.when(~has_ended, time_left < _MAX_PROJECTION_SECONDS).then(_NOW + time_left)
    is_decided = _USED.is_not_null() & (_BURN_RATE.is_not_null() | has_ended | (_NOW <= pl.col("since_offset")))
    return states.with_columns(
        exhaustion_offset=pl.when(is_exhausted).then(past_time).otherwise(projected_time),
        status=pl.when(is_exhausted)
        .then(pl.lit("exhausted"))
        .when(projected_time < until)
        .then(pl.lit("at_risk"))
        .when(is_decided)
        .then(pl.lit("ok")),
    )


def compute_history(charges: Charges, states: pl.DataFrame) -> pl.DataFrame:
    """Return the remaining amount at both ends of each bin with a job, and at the ends of the history."""
    states = states.filter(_USED.is_not_null(), _NOW <= pl.col("at"))
    totals = _add_decayed_charges(charges).filter(START < _NOW).drop_nulls("charge")
    first_time = pl.when(pl.col("history_start").is_finite()).then("history_start")
    steps = pl.concat(
        [
            totals.select("allocation", time=END, charge="decayed_charge"),
            totals.filter(START.is_finite()).select("allocation", time=START, charge=0.0),
            states.select("allocation", time=first_time, charge=0.0).drop_nulls(),
            states.select("allocation", time=_NOW, charge=0.0),
        ]
    )
    points = steps.group_by("allocation", "time").agg(CHARGE.sum()).sort("allocation", "time")
    points = points.join(states.drop("time"), "allocation", maintain_order="left")
    # The history ends in `used`, which may include usage that no job explains.
    explained_usage = CHARGE.cum_sum().over("allocation") * (_DECAY_RATE * (_NOW - pl.col("time"))).exp()
    used = (explained_usage + _USED - CHARGE.sum().over("allocation")).clip(0)
    points = points.with_columns(remaining=_AMOUNT - used).filter(pl.col("time") >= pl.col("history_start"))
    return points.select("allocation", "remaining", "time")
