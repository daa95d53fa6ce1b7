"""Compare synthetic `results` tables."""

from corehours.analysis.benchmarks.comparison import ComparisonOptions, compare_results, conform_results
from support.benchmark_results import build_run

BASELINE = [100, 100.1, 99.9, 100.05, 99.95]  # the repeats of a metric with little noise


def scale_baseline(factor):
    return [value * factor for value in BASELINE]


def make_case(values=BASELINE, name="stream", state="completed", **parameters):
    return build_run(values, name, parameters, state=state)


def compare_tables(before, *after, noise=0, **options):
    """Compare each table in `after` with `before`, which is one table or a list of them.

    Synthetic runs do not drift, so `noise` is 0. None selects the product's default.
    """
    references = [conform_results(table) for table in (before if isinstance(before, list) else [before])]
    later = {f"run {number}": conform_results(table) for number, table in enumerate(after, 1)}
    return compare_results(references, later, ComparisonOptions(noise=noise, **options))


def compare_one_metric(*tables, **options):
    """Return the only row of the comparison as a dict."""
    [row] = compare_tables(*tables, **options).to_dicts()
    return row
