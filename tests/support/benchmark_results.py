"""Build tables of benchmark results, from given values or by simulation."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

import polars as pl

_RUN_NUMBERS = count(1)


def build_run(values, name="stream", parameters=None, **columns):
    """Return a run of one case, submitted after all runs built before it.

    `values` are the repeats of the metric `triad`, or a dict of the repeats by metric. `columns` override the defaults.
    """
    run_number = next(_RUN_NUMBERS)
    values_by_metric = values if isinstance(values, dict) else {"triad": values}
    rows = [
        (metric, repeat, value)
        for metric, metric_values in values_by_metric.items()
        for repeat, value in enumerate(metric_values, 1)
    ]
    default_columns = {
        "run": f"r{run_number}",
        "name": name,
        "case": 1,
        "parameters": json.dumps(parameters or {}),
        "better": "higher",
        "state": "completed",
        "submit_time": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=run_number),
    }
    results = pl.DataFrame(rows, {"metric": pl.String, "repeat": pl.Int64, "value": pl.Float64}, orient="row")
    return results.with_columns(**{column: pl.lit(value) for column, value in (default_columns | columns).items()})


def combine_cases(*runs):
    """Combine single-case `runs` into the cases of one run."""
    run_id = runs[0]["run"][0]
    cases = (run.with_columns(run=pl.lit(run_id), case=case) for case, run in enumerate(runs, 1))
    return pl.concat(cases, how="diagonal_relaxed")


def simulate_run(random, drift=0.0, slowdown=0.0, repeats=5):
    """Return a run of 20 metrics with 1% noise and independent `drift`. The `slowdown` affects only `m0`."""
    means = [100 * random.gauss(1, drift) for _ in range(20)]
    means[0] *= 1 - slowdown
    return build_run(
        {f"m{index}": [mean * random.gauss(1, 0.01) for _ in range(repeats)] for index, mean in enumerate(means)}
    )
