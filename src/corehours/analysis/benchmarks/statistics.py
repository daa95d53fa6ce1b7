"""The confidence interval of a change, from the noise within runs and the drift between runs."""

import math
from functools import cache
from statistics import NormalDist

import polars as pl

DEFAULT_NOISE = 0.01  # The relative standard deviation between runs, if there are too few runs to measure it.
MIN_RUNS_FOR_DRIFT = 5  # This many runs estimate the drift without help from the repeats.
_MAX_DEGREES_OF_FREEDOM = 1000  # Beyond this, Student's t distribution hardly changes.


def _evaluate_incomplete_beta(x: float, a: float, b: float) -> float:
    """Return the regularized incomplete beta function by its hypergeometric series, which is fast for x <= 0.5."""
    total, term, index = 0.0, 1.0, 0
    while term > 1e-17 * total:
        total += term
        term = term * x * (a + b + index) / (a + 1 + index)
        index += 1
    log_scale = math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b)
    return total * math.exp(a * math.log(x) + b * math.log1p(-x) + log_scale)


@cache
def compute_critical_t(degrees_of_freedom: float, alpha: float) -> float:
    """Return the two-sided critical value of Student's t distribution at the significance level `alpha`.

    It is found by bisection, because SciPy would be a large dependency for one function.
    """
    lower_bound, upper_bound = 1e-6, 1e15
    while upper_bound > lower_bound * (1 + 1e-9):
        t = math.sqrt(lower_bound * upper_bound)
        denominator = degrees_of_freedom + t * t
        if t * t > degrees_of_freedom:
            p_value = _evaluate_incomplete_beta(degrees_of_freedom / denominator, degrees_of_freedom / 2, 0.5)
        else:
            p_value = 1 - _evaluate_incomplete_beta(t * t / denominator, 0.5, degrees_of_freedom / 2)
        if p_value > alpha:
            lower_bound = t
        else:
            upper_bound = t
    return upper_bound


def summarize_side(values: pl.DataFrame, keys: list[str], side: str) -> pl.DataFrame:
    """Summarize the `value`s of one `side`, "before" or "after", in columns that have it as their suffix.

    Each `run` has the same weight, however many repeats it has.
    """
    value, repeat_count = pl.col("value"), pl.col("repeat_count")
    runs = values.group_by(*keys, "run", maintain_order=True).agg(
        value.mean(), variance=value.var(), repeat_count=pl.len()
    )
    degrees_of_freedom = (repeat_count - 1).sum().cast(pl.Float64)
    pooled_variance = (pl.col("variance") * (repeat_count - 1)).sum() / degrees_of_freedom
    summary = runs.group_by(keys).agg(
        mean=value.mean(),
        run_means=value,
        run_count=pl.len().cast(pl.Float64),
        repeat_count=1 / (1 / repeat_count).mean(),  # the harmonic mean
        between_variance=value.var().fill_null(0),
        within_variance=pl.when(degrees_of_freedom > 0).then(pooled_variance),
        within_degrees_of_freedom=degrees_of_freedom,
    )
    return summary.select(*keys, pl.exclude(keys).name.suffix(f"_{side}"))


class _Side:
    """Expressions for the summary of one side. Its variances are relative: divided by the square of its scale."""

    def __init__(self, side: str, other_side: str) -> None:
        def scale_variance(name: str, side: str) -> pl.Expr:
            return pl.col(f"{name}_{side}") / pl.col(f"scale_{side}") ** 2

        self.run_count = pl.col(f"run_count_{side}")
        self.degrees_of_freedom = pl.col(f"within_degrees_of_freedom_{side}")
        # A side without repeats is assumed to be as noisy as the other.
        self.repeat_variance = pl.coalesce(
            scale_variance("within_variance", side), scale_variance("within_variance", other_side), 0
        )
        self.run_mean_variance = self.repeat_variance / pl.col(f"repeat_count_{side}")
        # The sum of squares between runs that the noise of the repeats does not explain.
        self.drift_squares = (self.run_count - 1) * (scale_variance("between_variance", side) - self.run_mean_variance)


def add_confidence_intervals(pairs: pl.DataFrame, *, threshold: float, confidence: float, noise: float) -> pl.DataFrame:
    """Add `change`, `low`, `high`, `repeats_needed` and `runs_needed` to rows with the summaries of both sides.

    All intervals hold simultaneously with the given `confidence` (Bonferroni). `noise` is the assumed drift, as a
    relative standard deviation, where each side has one run. A change from 0 is infinite.
    """
    before, after = pl.col("mean_before"), pl.col("mean_after")
    # Noise grows with the value, so positive values are compared by their ratio, and others by their difference.
    is_ratio = (before > 0) & (after > 0)
    scale = pl.when(before != 0).then(before.abs()).otherwise(1)
    pairs = pairs.with_columns(scale_before=scale, scale_after=pl.when(is_ratio).then(after).otherwise(scale))
    pairs = _add_variance(pairs, noise)
    alpha = (1 - confidence) / max(pairs["variance"].count(), 1)
    margin = pl.lit(_compute_critical_values(pairs, alpha)) * pl.col("variance").sqrt()

    def shift_change(offset: pl.Expr) -> pl.Expr:
        relative_difference = (after - before + offset * scale) / before.abs()
        return pl.when(is_ratio).then(after / before * offset.exp() - 1).otherwise(relative_difference.fill_nan(0))

    pairs = pairs.with_columns(change=shift_change(pl.lit(0.0)), low=shift_change(-margin), high=shift_change(margin))
    return _add_required_sample_sizes(pairs, threshold, alpha)


def _add_variance(pairs: pl.DataFrame, noise: float) -> pl.DataFrame:
    """Add the relative `variance` of the change, its `degrees_of_freedom`, and the `sample_variance`.

    A sample is a run if the drift is measured or assumed (`samples_are_runs`), and otherwise a repeat.
    """
    before, after = _Side("before", "after"), _Side("after", "before")
    run_degrees = before.run_count + after.run_count - 2
    repeat_degrees = before.degrees_of_freedom + after.degrees_of_freedom
    measured_drift = (pl.sum_horizontal(before.drift_squares, after.drift_squares) / run_degrees).clip(0)
    drift = pl.when(run_degrees > 0).then(measured_drift).otherwise(noise**2)
    variance = (drift + before.run_mean_variance) / before.run_count
    variance += (drift + after.run_mean_variance) / after.run_count
    summed_mean_variance = before.run_mean_variance + after.run_mean_variance
    welch_terms = [side.run_mean_variance**2 / side.degrees_of_freedom for side in (before, after)]
    welch_degrees = (
        pl.when(before.degrees_of_freedom * after.degrees_of_freedom > 0)
        .then(variance**2 / (welch_terms[0] + welch_terms[1]))
        .otherwise(repeat_degrees * (variance / summed_mean_variance) ** 2)
    )
    # With strict degrees of freedom, two runs would hide even a halving that one run shows. The repeats bound the
    # noise from below, so they can substitute for a few runs.
    drift_degrees = pl.max_horizontal(run_degrees, repeat_degrees.clip(0, MIN_RUNS_FOR_DRIFT - 1))
    samples_are_runs = (run_degrees > 0) | bool(noise)
    return pairs.with_columns(
        variance=variance,
        degrees_of_freedom=pl.when(run_degrees > 0).then(drift_degrees).otherwise(welch_degrees),
        samples_are_runs=samples_are_runs,
        sample_variance=pl.when(samples_are_runs)
        .then(drift + summed_mean_variance / 2)
        .otherwise((before.repeat_variance + after.repeat_variance) / 2),
    )


def _compute_critical_values(pairs: pl.DataFrame, alpha: float) -> pl.Series:
    """Return each row's critical t. Degrees of freedom are rounded down to two digits, so that few are distinct."""
    degrees = pl.col("degrees_of_freedom").fill_nan(_MAX_DEGREES_OF_FREEDOM).clip(1, _MAX_DEGREES_OF_FREEDOM) + 1e-9
    step = 10 ** (degrees.log10().floor() - 1)
    rounded_degrees = pairs.select((degrees / step).floor() * step).to_series()
    critical_values = {value: compute_critical_t(value, alpha) for value in rounded_degrees.drop_nulls().unique()}
    return rounded_degrees.replace_strict(critical_values, default=None, return_dtype=pl.Float64)


def _add_required_sample_sizes(pairs: pl.DataFrame, threshold: float, alpha: float) -> pl.DataFrame:
    """Estimate how many repeats, or runs, each side would need for a verdict if the change stayed the same."""
    change_size, samples_are_runs = pl.col("change").abs(), pl.col("samples_are_runs")
    z = NormalDist().inv_cdf(alpha / 2)
    margin = pl.when(change_size > threshold).then(change_size / (1 + change_size)).otherwise(threshold - change_size)
    # The last term is Guenther's correction for a variance that is itself estimated.
    estimate = (2 * pl.col("sample_variance") * (z / margin) ** 2 + z**2 / 4).ceil().cast(pl.Int64, strict=False)
    run_count = pl.min_horizontal("run_count_before", "run_count_after")
    repeat_count = pl.min_horizontal("repeat_count_before", "repeat_count_after")
    current_size = pl.when(samples_are_runs).then(run_count).otherwise(repeat_count).round().cast(pl.Int64)
    required_size = pl.when(pl.col("variance").is_not_null()).then(estimate.clip(lower_bound=current_size + 1))
    return pairs.with_columns(
        repeats_needed=pl.when(~samples_are_runs).then(required_size),
        runs_needed=pl.when(samples_are_runs).then(required_size),
    )
