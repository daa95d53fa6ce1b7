"""Measure how often `nodes health` names a faulty node, and how often a healthy one, in seeded simulations."""

import argparse
from collections import Counter

from node_simulation import SCENARIOS, simulate_log
from timing import Target, check_targets

import corehours

TARGET_JOB_COUNT = 100_000  # Smaller logs have too few jobs on each node to show every fault.


def measure_rates(scenario: str, job_count: int, seeds: range) -> dict[str, float]:
    """Return the share of the runs that named each faulty node, and that named `no healthy` node."""
    counts = Counter[str]()
    for seed in seeds:
        jobs, faults = simulate_log(scenario, job_count, seed)
        suspects = set(corehours.load(jobs, site="none").node_health().filter(verdict="suspect")["node"])
        counts.update({fault: int(node in suspects) for fault, node in faults.items()})
        counts["no healthy"] += suspects <= set(faults.values())
    return {name: count / len(seeds) for name, count in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1000, help="the first seed (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=100, help="seeds for each case (default: %(default)s)")
    parser.add_argument("--jobs", type=int, nargs="+", default=[20_000, 50_000, 100_000], help="sizes of the log")
    options = parser.parse_args()
    targets = []
    for job_count in options.jobs:
        for scenario in SCENARIOS:
            rates = measure_rates(scenario, job_count, range(options.seed, options.seed + options.runs))
            print(f"{job_count:,} jobs, {scenario}: {rates}", flush=True)
            targets += [
                Target(f"{job_count:,} jobs, {scenario}: {name} node named", rate, ">=", 0.95)
                for name, rate in rates.items()
                if name == "no healthy" or job_count >= TARGET_JOB_COUNT
            ]
    check_targets(targets)


if __name__ == "__main__":
    main()
