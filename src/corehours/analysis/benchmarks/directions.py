"""Decide whether higher or lower values of each metric are better."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import polars as pl

from corehours.errors import UsageError, format_unknown_name, log_note

_TIME_UNIT = r"(?:[mnuµμ]?s|[mnuµμ]?secs?|(?:milli|micro|nano)?seconds?|min|minutes?|h|hours?)"
_WORK_UNIT = r"(?:[kmgtpe]?i?(?:b|bits?|bytes?|flops?|ops?|up)|it|iterations?|(?:time)?steps?)"
# Only unambiguous units are listed. A rate of anything else, such as errors, could be better in either direction.
_UNIT_PATTERNS = {
    "lower": rf"(?i)^{_TIME_UNIT}(?:/(?:op|it|iteration|(?:time)?step))?$",
    "higher": rf"(?i)^(?:{_WORK_UNIT}/{_TIME_UNIT}|[kmgtpe]?(?:flops|iops|bps|teps|ups)|[nuµμ]s/day)$",
}


def resolve_directions(results: pl.DataFrame, higher: Sequence[str] = (), lower: Sequence[str] = ()) -> pl.DataFrame:
    """Set the column `better` from the user's metric names, else from the definition, else from the unit.

    The names in `higher` and `lower` may contain shell wildcards.
    """
    user_directions = _match_metrics(set(results["metric"].drop_nulls()), {"higher": higher, "lower": lower})
    user_direction = pl.col("metric").replace_strict(user_directions, default=None, return_dtype=pl.String)
    results = results.with_columns(better=pl.coalesce(user_direction, "better"))
    # A standard deviation has the unit of its metric, but not its direction.
    is_unresolved = pl.col("better").is_null() & ~pl.col("metric").str.ends_with("_std")
    for direction, unit_pattern in _UNIT_PATTERNS.items():
        is_inferred = is_unresolved & pl.col("unit").str.strip_chars().str.contains(unit_pattern)
        if metrics := sorted(set(results.filter(is_inferred)["metric"])):
            log_note(f"inferred from the unit that {direction} is better for {', '.join(metrics)}")
        results = results.with_columns(better=pl.when(is_inferred).then(pl.lit(direction)).otherwise("better"))
    return results


def _match_metrics(metrics: set[str], patterns_by_direction: dict[str, Sequence[str]]) -> dict[str, str]:
    """Return the direction of each of the `metrics` that a pattern matches."""
    directions: dict[str, str] = {}
    for direction, patterns in patterns_by_direction.items():
        for pattern in patterns:
            matching_metrics = [metric for metric in metrics if metric == pattern or fnmatchcase(metric, pattern)]
            if not matching_metrics:
                raise UsageError(format_unknown_name("metric", pattern, metrics))
            for metric in matching_metrics:
                if directions.setdefault(metric, direction) != direction:
                    raise UsageError(f"the metric {metric} matches both `higher=` and `lower=`")
    return directions
