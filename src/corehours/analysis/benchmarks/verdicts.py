"""Turn the confidence interval of each change into a verdict."""

import polars as pl

from corehours.analysis.benchmarks.statistics import DEFAULT_NOISE, MIN_RUNS_FOR_DRIFT
from corehours.errors import log_note, warn


def add_verdicts(pairs: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Add `verdict`, `reason`, and `lacks_direction` for a significant change in a metric without `better`."""
    change, low, high, better = pl.col("change"), pl.col("low"), pl.col("high"), pl.col("better")
    failure_count, later_count = pl.col("failure_count"), pl.col("later_count")
    lacks_before, lacks_after = pl.col("mean_before").is_null(), pl.col("mean_after").is_null()
    has_changed = ((low > 0) | (high < 0)) & (change.abs() > threshold)
    failure_reason = (
        pl.when(failure_count < later_count)
        .then(pl.format("in {} of {} repeats, {}", failure_count, later_count, "failure_reason"))
        .otherwise("failure_reason")
    )
    noise_reason = pl.coalesce(
        pl.format("a verdict needs about {} repeats on each side", "repeats_needed"),
        pl.format("a verdict needs about {} runs on each side", "runs_needed"),
        pl.lit("the change is too close to the threshold"),
    )
    # The first rule that applies decides.
    rules = [
        _build_rule(failure_count > 0, "missing", failure_reason),
        _build_rule(later_count == 0, "missing", "not in the later run"),
        _build_rule(
            lacks_after & ~lacks_before, "missing", pl.col("later_reason").fill_null("no value in the later run")
        ),
        _build_rule(lacks_after, "unclear", "no value in either run"),
        _build_rule(lacks_before, "unclear", "no value in the reference"),
        _build_rule(pl.col("has_unit_change"), "unclear", pl.format("the unit has changed: {}", "units")),
        _build_rule(has_changed & better.is_null(), "unclear", "it has changed, but the better direction is unknown"),
        _build_rule(has_changed & ((change > 0) == (better == "higher")), "better"),
        _build_rule(has_changed, "worse"),
        _build_rule((low >= -threshold) & (high <= threshold), "same"),
        _build_rule(pl.lit(True), "unclear", noise_reason),
    ]
    lacks_direction = (has_changed & better.is_null() & ~pl.col("has_unit_change")).fill_null(False)
    return pairs.with_columns(pl.coalesce(rules).struct.unnest(), lacks_direction=lacks_direction)


def _build_rule(condition: pl.Expr, verdict: str, reason: str | pl.Expr | None = None) -> pl.Expr:
    reason_text = reason if isinstance(reason, pl.Expr) else pl.lit(reason, pl.String)
    return pl.when(condition).then(pl.struct(verdict=pl.lit(verdict), reason=reason_text))


def report_limitations(pairs: pl.DataFrame, noise: float | None) -> None:
    """Warn about verdicts that lack a direction, and note if the drift is assumed or poorly known."""
    if metrics := sorted(set(pairs.filter("lacks_direction")["metric"])):
        warn(f"{', '.join(metrics)} changed, but the better direction is unknown; set it with `higher=` or `lower=`")
    # The number of reference runs, where the later side has one.
    effective_run_count = pl.col("run_count_before") + pl.col("run_count_after") - 1
    min_run_count = pairs.drop_nulls("change").select(effective_run_count.min()).item()
    if min_run_count == 1 and noise is None:
        log_note(f"assuming {DEFAULT_NOISE:.0%} noise between runs; set `noise=`, or add reference runs with `before=`")
    elif min_run_count and 1 < min_run_count < MIN_RUNS_FOR_DRIFT:
        log_note(f"the drift estimate is rough with so few runs; pass {MIN_RUNS_FOR_DRIFT} or more as the reference")
