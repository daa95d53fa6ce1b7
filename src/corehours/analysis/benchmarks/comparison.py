"""Compare tables of benchmark `results`, with a verdict for each metric of each case."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from corehours.analysis.benchmarks import statistics
from corehours.analysis.benchmarks.differences import describe_differences, find_mixed_references
from corehours.analysis.benchmarks.directions import resolve_directions
from corehours.analysis.benchmarks.matching import IS_LAST_REFERENCE, IS_LATER, match_cases, remove_shared_runs
from corehours.analysis.benchmarks.parameters import expand_case_keys
from corehours.analysis.benchmarks.verdicts import add_verdicts, report_limitations
from corehours.errors import UsageError, format_count, log_note, require_known, warn
from corehours.model.names import Names, parse_names
from corehours.model.table_registry import TABLES, conform_to_table

BAD_VERDICTS = ("worse", "missing")

_CASE_KEY = ["name", "key"]
_METRIC_KEY = [*_CASE_KEY, "metric"]
_STATE = pl.col("state").fill_null("unknown")
_IS_VALID = _STATE.is_in(["completed", "unknown"])


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions:
    """The options of `bench.compare`. `threshold`, `confidence` and `noise` are fractions."""

    threshold: float = 0.02
    confidence: float = 0.95
    noise: float | None = None
    context: Names = ()
    higher: Names = ()
    lower: Names = ()
    benchmark: Names = ()

    def __post_init__(self) -> None:
        for name, fraction in (("threshold", self.threshold), ("noise", self.noise or 0)):
            if not 0 <= fraction < math.inf:
                raise UsageError(f"`{name}=` must be 0% or more, not {fraction * 100:g}%")
        if not 0.5 <= self.confidence <= 0.9999:
            raise UsageError(f"`confidence=` must be from 50% to 99.99%, not {self.confidence * 100:g}%")


def conform_results(results: pl.DataFrame) -> pl.DataFrame:
    """Convert a user's frame to a `results` table. Rows without a `case` that have equal parameters are repeats."""
    require_known("column", ("run", "name", "metric", "value"), results.columns)
    results = conform_to_table(results.lazy(), "results").select(TABLES["results"].columns).collect()
    return results.with_columns(pl.col("case").fill_null(pl.int_range(pl.len())))


def compare_results(
    references: Sequence[pl.DataFrame], later: Mapping[str, pl.DataFrame], options: ComparisonOptions
) -> pl.DataFrame:
    """Compare each table in `later` with all the `references` together, and return the result of `bench.compare`.

    The keys of `later` label its tables in messages and in the column `later`.
    """
    reference = TABLES["results"].merge_rows(pl.concat(references)).drop_nulls("case")
    if benchmarks := parse_names(options.benchmark):
        reference = _select_benchmarks(reference, benchmarks)
        later = {label: _select_benchmarks(results, benchmarks) for label, results in later.items()}
    reference, later = remove_shared_runs(reference, later)
    context = parse_names(options.context)
    pairs = pl.concat(_build_pairs(reference, results, label, context) for label, results in later.items())
    pairs = resolve_directions(pairs, parse_names(options.higher), parse_names(options.lower))
    noise = statistics.DEFAULT_NOISE if options.noise is None else options.noise
    pairs = statistics.add_confidence_intervals(
        pairs, threshold=options.threshold, confidence=options.confidence, noise=noise
    )
    pairs = add_verdicts(pairs, options.threshold)
    report_limitations(pairs, options.noise)
    result = expand_case_keys(_select_result_columns(pairs, has_several_later=len(later) > 1))
    verdict_counts = ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(result["verdict"]).most_common())
    log_note(f"{verdict_counts}, at a threshold of {options.threshold:.1%}")
    return result


def _select_benchmarks(results: pl.DataFrame, benchmarks: list[str]) -> pl.DataFrame:
    """Keep the rows of the `benchmarks`, ignoring case. Each of them must be present."""
    name, lowercase_names = pl.col("name").str.to_lowercase(), [benchmark.lower() for benchmark in benchmarks]
    require_known("benchmark", lowercase_names, results.select(name).to_series())
    return results.filter(name.is_in(lowercase_names))


def _build_pairs(reference: pl.DataFrame, later: pl.DataFrame, label: str, context: Sequence[str]) -> pl.DataFrame:
    """Return a row for each metric of each case, with the statistics of both sides."""
    rows = match_cases(reference, later, label, context)
    pairs = _drop_obsolete_pairs(_group_by_metric(rows), label)
    values = rows.filter(_IS_VALID, pl.col("value").is_finite())
    for side, is_side in (("before", ~IS_LATER), ("after", IS_LATER)):
        summary = statistics.summarize_side(values.filter(is_side), _METRIC_KEY, side)
        pairs = pairs.join(summary, _METRIC_KEY, "left", maintain_order="left")
    for benchmark, attribute in find_mixed_references(rows):
        log_note(f"the reference runs of {benchmark} differ in their {attribute}; any effect of that counts as drift")
    differences = describe_differences(rows)
    for benchmark, description in differences.items():
        if description:
            log_note(f"{benchmark} differs in {label}: {description}")
    return pairs.with_columns(
        later=pl.lit(label), differences=pl.col("name").replace_strict(differences, return_dtype=pl.String)
    )


def _group_by_metric(rows: pl.DataFrame) -> pl.DataFrame:
    unit, reason = pl.col("unit").drop_nulls(), pl.col("reason")
    is_later_failure = IS_LATER & ~_IS_VALID
    state_and_reason = pl.concat_str(_STATE, reason, separator=": ", ignore_nulls=True)
    return rows.group_by(_METRIC_KEY, maintain_order=True).agg(
        unit.last(),
        pl.col("better").drop_nulls().last(),
        has_unit_change=unit.n_unique() > 1,
        units=unit.unique(maintain_order=True).str.join(" → "),
        is_expected=IS_LAST_REFERENCE.any(),
        later_count=IS_LATER.sum(),
        failure_count=is_later_failure.sum(),
        failure_reason=state_and_reason.filter(is_later_failure).first(),
        later_reason=reason.filter(IS_LATER).drop_nulls().first(),
    )


def _drop_obsolete_pairs(pairs: pl.DataFrame, label: str) -> pl.DataFrame:
    """Keep the metrics of the last reference run and of the later run, and warn if those have none in common."""
    is_expected, is_in_later = pl.col("is_expected"), pl.col("later_count") > 0
    is_current = is_expected | is_in_later
    if case_count := pairs.filter(~is_current.any().over(_CASE_KEY)).select(_CASE_KEY).n_unique():
        log_note(f"excluded {format_count(case_count, 'case')} that only older reference runs have")
    if not pairs.select((is_expected & is_in_later).any()).item():
        warn(f"{label} and the reference have no metric of a case in common; `context=` names the parameters to match")
    # A case that failed before it had metrics has one row with a null metric. Any later row of the case supersedes it.
    is_superseded = pl.col("metric").is_null() & ~is_in_later & is_in_later.any().over(_CASE_KEY)
    return pairs.filter(is_current & ~is_superseded)


def _select_result_columns(pairs: pl.DataFrame, *, has_several_later: bool) -> pl.DataFrame:
    # The rows of one metric stay adjacent, so that they read as its history.
    pairs = pairs.with_row_index("row").sort(pl.min("row").over(_METRIC_KEY), "row")
    history = pl.concat_list(pl.col("run_means_before").fill_null([]), pl.col("mean_after").implode().over(_METRIC_KEY))
    has_history = has_several_later or (pairs["run_count_before"] > 1).any()
    has_same_unit, changes = ~pl.col("has_unit_change"), pl.col("change", "low", "high")
    needs_more_samples = (pl.col("verdict") == "unclear") & ~pl.col("lacks_direction") & has_same_unit
    return pairs.select(
        pl.col("name").alias("benchmark"),
        "key",
        *(["later"] if has_several_later else []),
        "metric",
        pl.col("mean_before").alias("before"),
        pl.col("mean_after").alias("after"),
        pl.when(changes.is_finite() & has_same_unit).then(changes),
        "verdict",
        "unit",
        "better",
        pl.when(needs_more_samples).then(pl.col("repeats_needed", "runs_needed")),
        "reason",
        *([history.alias("history")] if has_history else []),
        "differences",
    )
