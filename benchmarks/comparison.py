"""Measure the false positive rate, the detection rate and the run time of `bench compare` on simulated results."""

import argparse
import sys
import time
from pathlib import Path
from random import Random

import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from corehours.bench import compare
from support.benchmark_results import simulate_run

# (drift between runs, number of reference runs)
SCENARIOS = ((0, 1), (0, 10), (0.01, 1), (0.01, 2), (0.01, 5), (0.01, 10))
SLOWDOWN = 0.05


def estimate_rates(rng: Random, drift: float, reference_count: int, trial_count: int) -> tuple[float, float]:
    """Return the fractions of trials with a false `worse` verdict, and with SLOWDOWN detected."""
    false_positives = detections = 0
    for _ in range(trial_count):
        reference = pl.concat(simulate_run(rng, drift) for _ in range(reference_count))
        if "worse" in compare(reference, simulate_run(rng, drift))["verdict"]:
            false_positives += 1
        if compare(reference, simulate_run(rng, drift, SLOWDOWN))["verdict"][0] == "worse":
            detections += 1
    return false_positives / trial_count, detections / trial_count


def measure_large_comparison(rng: Random) -> None:
    """Print the time to compare a run of 1,000 cases with ten reference runs."""
    cases = pl.select(case=pl.int_range(1000)).with_columns(parameters=pl.format('{{"size": "{}"}}', "case"))
    runs = [simulate_run(rng).drop(cases.columns).join(cases, how="cross") for _ in range(11)]
    start_time = time.perf_counter()
    compare(runs[:10], runs[10])
    print(f"\n{sum(run.height for run in runs):,} values in {time.perf_counter() - start_time:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=1000, help="trials per row (default: %(default)s)")
    trial_count = parser.parse_args().trials
    print("| Drift | Reference runs | Any false `worse` | 5% slowdown detected |\n|---|---|---|---|")
    for drift, reference_count in SCENARIOS:
        rng = Random(1)
        false_positive_rate, detection_rate = estimate_rates(rng, drift, reference_count, trial_count)
        print(f"| {drift:.0%} | {reference_count} | {false_positive_rate:.1%} | {detection_rate:.1%} |", flush=True)
    measure_large_comparison(rng)


if __name__ == "__main__":
    main()
