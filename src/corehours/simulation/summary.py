"""Statistics of the waits in each schedule, the baseline's error, and each scenario's change with its uncertainty."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from corehours.model.expressions import divide_or_null, round_total
from corehours.model.intervals import START
from corehours.simulation.calibration.evidence import build_capacity_steps
from corehours.simulation.calibration.record import PERIOD
from corehours.simulation.experiment import Outcome
from corehours.simulation.inputs import Floats, Machine

_ARRIVAL, _DURATION = pl.col("arrival"), pl.col("duration")
WAIT = (START - _ARRIVAL).clip(0)
RECORDED_WAIT = (pl.col("recorded_start") - _ARRIVAL).clip(0)
_MIN_SLOWDOWN_DURATION = 10
WAIT_STATISTICS = {
    "mean_wait": WAIT.mean(),
    "median_wait": WAIT.median(),
    "p90_wait": WAIT.quantile(0.9, "linear"),
    "mean_bounded_slowdown": ((WAIT + _DURATION) / _DURATION.clip(_MIN_SLOWDOWN_DURATION)).clip(1).mean(),
}
_RESAMPLE_COUNT = 1000
_CONFIDENCE = 0.9
_MIN_PERIOD_COUNT = 8  # A shorter log is divided into this many periods.
_MIN_SAMPLED_PERIODS = 3  # that a group must have jobs in


def aggregate_jobs(jobs: pl.DataFrame, keys: Sequence[str], /, **aggregates: pl.Expr) -> pl.DataFrame:
    """Return `aggregates` of the selected `jobs` for each group of `keys`, or in one row."""
    selected_jobs = jobs.lazy().filter("is_selected")
    rows = selected_jobs.group_by(keys).agg(**aggregates) if keys else selected_jobs.select(**aggregates)
    return rows.collect(engine="in-memory")


def join_groups(left: pl.DataFrame, right: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return left.join(right, keys, "left", nulls_equal=True) if keys else left.hstack(right)


def summarize_outcome(outcome: Outcome, keys: Sequence[str], window: tuple[float, float]) -> pl.DataFrame:
    rows = aggregate_jobs(
        outcome.jobs,
        keys,
        jobs=pl.len(),
        **{name: round_total(statistic) for name, statistic in WAIT_STATISTICS.items()},
        core_hours=round_total((pl.col("cores") * _DURATION).sum() / 3600),
    )
    rows = join_groups(rows, _compute_utilization(outcome, keys, window), keys)
    return rows.with_columns(capacity=sum(map(_count_peak_cores, outcome.machines)))


def _count_peak_cores(machine: Machine) -> int:
    """Return the most cores in service at once, so that a node and its replacement count once."""
    steps = build_capacity_steps(machine, include_downtime=True)
    return round(steps.values[1:][steps.times < np.inf].max())


def _compute_utilization(outcome: Outcome, keys: Sequence[str], window: tuple[float, float]) -> pl.DataFrame:
    """Return the `utilization` from each cluster's first start to its last end, within `window`.

    The jobs that arrived before `window` count too, because they fill the machine at its start.
    """
    start, end = START.clip(*window), (START + _DURATION).clip(*window)
    spans = outcome.jobs.group_by("model").agg(start.min(), end=end.max()).sort("model")
    provided = sum(
        build_capacity_steps(outcome.machines[index], include_downtime=True)
        .integrate(np.array([first_start]), np.array([last_end]))
        .item()
        for index, first_start, last_end in spans.rows()
    )
    utilization = round_total(divide_or_null((pl.col("cores") * (end - start)).sum(), pl.lit(provided)))
    return aggregate_jobs(outcome.jobs.with_columns(is_selected="matches_filters"), keys, utilization=utilization)


def compute_wait_error(outcome: Outcome, keys: Sequence[str] = ()) -> pl.DataFrame:
    """Return `wait_error`: the error of `calibration.record`, for the selected jobs of each group of `keys`."""
    jobs = outcome.jobs.select(
        *keys, "model", "is_selected", period=(_ARRIVAL - _ARRIVAL.min()) // PERIOD, excess=WAIT - RECORDED_WAIT,
        recorded=RECORDED_WAIT,
    )  # fmt: skip
    periods = aggregate_jobs(jobs, [*keys, "model", "period"], excess=pl.sum("excess"), recorded=pl.sum("recorded"))
    error = divide_or_null(pl.col("excess").abs().sum(), pl.sum("recorded"))
    return aggregate_jobs(periods.with_columns(is_selected=True), keys, wait_error=round_total(error))


def compute_change(pairs: Sequence[tuple[Outcome, Outcome]], keys: Sequence[str]) -> pl.DataFrame:
    """Return `mean_wait_change` from a baseline to a scenario, with the bounds `change_low` and `change_high`.

    Each of `pairs` has the two outcomes under one model, and the first gives the change. The interval covers the middle
    90% of a paired bootstrap over periods under that model, and the change under each other model.
    A job that fits on only one of the two machines counts in neither outcome.
    """
    is_comparable = ~pl.col("entity").is_in(sorted(pairs[0][0].unfit_entities ^ pairs[0][1].unfit_entities))
    baseline = pairs[0][0].jobs.filter("is_selected")
    first_arrival, last_arrival = baseline.select(_ARRIVAL.min(), last=_ARRIVAL.max()).row(0)
    width = min(PERIOD, (last_arrival - first_arrival + 1) / _MIN_PERIOD_COUNT)
    period_count = int((last_arrival - first_arrival) // width) + 1
    period = ((_ARRIVAL - first_arrival) // width).clip(0, period_count - 1).cast(pl.Int64)
    groups = aggregate_jobs(baseline, keys, job_count=pl.len()).with_row_index("row")

    def sum_periods(outcome: Outcome) -> Floats:
        """Return the total wait and the job count, each for every group and period."""
        sums = aggregate_jobs(
            outcome.jobs.with_columns(period=period, is_selected=pl.col("is_selected") & is_comparable),
            [*keys, "period"],
            wait=WAIT.sum(),
            jobs=pl.len(),
        )
        sums = sums.join(groups, keys, nulls_equal=True) if keys else sums.with_columns(row=0)
        totals = np.zeros((2, groups.height, period_count))
        totals[:, sums["row"].to_numpy(), sums["period"].to_numpy()] = sums.select("wait", "jobs").to_numpy().T
        return totals

    def compute_ratios(before: Floats, after: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = (after[0] / after[1]) / (before[0] / before[1])
        return np.where(np.isfinite(ratios), ratios, np.nan)

    sums = [(sum_periods(before), sum_periods(after)) for before, after in pairs]
    changes = [compute_ratios(before.sum(axis=2), after.sum(axis=2)) - 1 for before, after in sums]
    before, after = sums[0]
    weights = np.random.default_rng(0).multinomial(period_count, [1 / period_count] * period_count, _RESAMPLE_COUNT).T
    samples = (
        pl.Series(compute_ratios(before @ weights, after @ weights) - 1)
        .arr.to_list()
        .list.eval(pl.element().drop_nans())
    )
    low, high = (
        samples.list.eval(pl.element().quantile(share)).list.first().to_numpy()
        for share in ((1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2)
    )
    has_interval = ((before[1] > 0).sum(axis=1) >= _MIN_SAMPLED_PERIODS) & ~np.isnan(changes[0])
    columns = {
        "mean_wait_change": changes[0],
        "change_low": np.where(has_interval, np.fmin.reduce([low, *changes]), np.nan),
        "change_high": np.where(has_interval, np.fmax.reduce([high, *changes]), np.nan),
    }
    rows = pl.DataFrame(columns, nan_to_null=True).select(pl.all().round(10))
    return rows.with_columns(groups[key] for key in keys)
