"""Measure the error of `simulate` with and without calibration, on real logs and on logs with planted parameters.

The error is the sum over 14-day periods of |simulated - recorded total wait|, divided by the recorded total.
"""

import argparse
import statistics
import time
import warnings
from dataclasses import replace
from pathlib import Path

import polars as pl
from planted_log import CORES, PlantedLog

import corehours
from corehours.simulation.calibration.parameters import Calibration
from corehours.simulation.calibration.record import Record
from corehours.simulation.calibration.search import fit_calibration
from corehours.simulation.conversion import build_jobs, build_machine, encode_groups, fetch_jobs
from corehours.simulation.inputs import Machine, Policy
from corehours.simulation.schedule import run_schedule

MAX_MEDIAN_RATIO = 0.5
CAPACITY_SCALE = 1.2
OUTAGE_DAYS = ((20, 21.5), (51, 51.5), (90, 92))
PLANTED_LOGS = {
    "nothing": PlantedLog(),
    "outages": PlantedLog(outage_days=OUTAGE_DAYS),
    "limit for all users": PlantedLog(max_user_cores=64),
    "limit for one user": PlantedLog(max_first_user_jobs=4),
    "90% usable": PlantedLog(usable_share=0.9),
    "all of these": PlantedLog(outage_days=OUTAGE_DAYS, max_user_cores=96, max_first_user_jobs=4, usable_share=0.9),
}


def get_error(result: pl.DataFrame) -> float:
    return result.filter(scenario="baseline")["wait_error"].item()


def measure_error(record: Record, machine: Machine, calibration: Calibration) -> float:
    policy = calibration.apply_to_policy(Policy(), record.groups)
    start = run_schedule(record.jobs, calibration.apply_to_machine(machine), policy).start
    return record.compute_error(start - record.jobs.arrival)


def measure_halves(trace: corehours.Trace) -> list[str]:
    """Return for each half of the time its error: plain, fitted, and with the other half's constant parameters."""
    jobs = fetch_jobs(trace._selection).drop_nulls(["arrival", "start", "duration", "cores"])
    machine = build_machine(trace._selection, None)
    groups = {column: encode_groups(jobs, column) for column in ("user", "queue")}
    is_first = jobs.select(pl.col("arrival") < (pl.min("arrival") + pl.max("arrival")) / 2).to_series().to_numpy()
    records = [
        Record(
            build_jobs(jobs.filter(mask), machine),
            jobs["start"].to_numpy()[mask],
            {column: indexes[mask] for column, indexes in groups.items()},
        )
        for mask in (is_first, ~is_first)
    ]
    fits = [fit_calibration(record, machine, Policy()) for record in records]
    return [
        " / ".join(
            f"{measure_error(record, machine, calibration):.0%}"
            for calibration in (Calibration(), fit, replace(other_fit, outages=fit.outages))
        )
        for record, fit, other_fit in zip(records, fits, reversed(fits), strict=True)
    ]


def report_traces(paths: list[Path], *, include_halves: bool) -> float:
    print("| Log | Jobs | Plain | Calibrated | Ratio | CPU seconds | Halves: plain / fitted / held out |")
    ratios = []
    for path in paths:
        trace = corehours.load(path, site="none")
        plain_error = get_error(trace.simulate(calibrate=False))
        start_time = time.process_time()
        result = trace.simulate()
        seconds = time.process_time() - start_time
        ratios.append(get_error(result) / plain_error)
        cells = [path.name, f"{result['jobs'][1]:,}", f"{plain_error:.0%}", f"{get_error(result):.0%}"]
        cells += [f"{ratios[-1]:.2f}", f"{seconds:.1f}", *(measure_halves(trace) if include_halves else [])]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"median ratio {statistics.median(ratios):.2f}; the target is {MAX_MEDIAN_RATIO}")
    return statistics.median(ratios)


def report_planted_logs(seed_count: int) -> None:
    """Print medians over seeds. The true change of the mean wait comes from generating the log on a larger machine."""
    print("| Planted | Plain | Calibrated | Error of the change: plain | Calibrated | Intervals with the true change |")
    for name, log in PLANTED_LOGS.items():
        rows = []
        for seed in range(seed_count):
            before, after = (corehours.load(replace(log, seed=seed).generate_jobs(x)) for x in (1, CAPACITY_SCALE))
            true_change = after.jobs()["wait"].mean() / before.jobs()["wait"].mean() - 1
            results = [
                before.simulate(capacity=CORES, capacity_scale=CAPACITY_SCALE, calibrate=calibrate)
                for calibrate in (False, True)
            ]
            low, high = results[1].select("change_low", "change_high").row(2)
            change_errors = (abs(result["mean_wait_change"][2] - true_change) for result in results)
            rows.append((*map(get_error, results), *change_errors, low <= true_change <= high))
        *errors, is_covered = zip(*rows, strict=True)
        cells = [name, *(f"{statistics.median(column):.0%}" for column in errors), f"{sum(is_covered)} of {seed_count}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, help="SWF files with MaxProcs in their headers")
    parser.add_argument("--halves", action="store_true", help="also fit on each half, and test on the other")
    parser.add_argument("--seeds", type=int, default=5, help="for each planted log")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", corehours.CorehoursWarning)
    if arguments.seeds:
        report_planted_logs(arguments.seeds)
    if arguments.logs and report_traces(arguments.logs, include_halves=arguments.halves) > MAX_MEDIAN_RATIO:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
