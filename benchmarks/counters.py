"""Compare `series` on Kronos results with `json.loads`, and time `measure` and the import of its files.

Takes about five minutes and 3 GB of disk.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import COREHOURS, Target, build_parser, check_targets, measure_alternately

import corehours

# (jobs, ranks per job, frames per rank). The targets apply to the first and the last.
RUN_SIZES = ((800, 64, 100), (20, 512, 500), (20_000, 1, 20))
STORED_MEASUREMENT_COUNTS = (20, 200)
PROCESS_COUNTS = (1, 8, 200)
WARMUP_SECONDS = 5
SAMPLING_SECONDS = 20

JSON_LOADS_SCRIPT = """import sys, json, pathlib
for path in pathlib.Path(sys.argv[1]).rglob("*.kresults"): json.loads(path.read_bytes())"""
API_SCRIPT = "import sys, corehours; corehours.load(sys.argv[1]).series('flops', nbins=1000)"
# Creates argv[1] processes that share 1 GiB of memory and have 10 MiB of private memory each.
PROCESS_TREE_SCRIPT = """import os, sys, time
shared = b"x" * (1 << 30)
for _ in range(int(sys.argv[1]) - 1):
    if not os.fork(): break
private = b"y" * (10 << 20)
time.sleep(30)"""


def generate_kronos_run(directory: Path, job_count: int, rank_count: int, frame_count: int, seed: int) -> Path:
    run_directory = directory / f"kronos_{job_count}_{rank_count}_{frame_count}_{seed}"
    if not run_directory.exists():
        generator = Path(__file__).with_name("kronos_run.py")
        options = [f"--jobs={job_count}", f"--ranks={rank_count}", f"--frames={frame_count}", f"--seed={seed}"]
        subprocess.run([sys.executable, generator, *options, f"--out={run_directory}"], check=True)
    return run_directory


def measure_series(input_directory: Path, seed: int, round_count: int) -> list[Target]:
    labels = [f"{jobs:,} x {ranks} x {frames}" for jobs, ranks, frames in RUN_SIZES]
    commands = {}
    for label, size in zip(labels, RUN_SIZES, strict=True):
        run_directory = generate_kronos_run(input_directory, *size, seed)
        commands[f"json.loads, {label}"] = [sys.executable, "-c", JSON_LOADS_SCRIPT, run_directory]
        commands[f"series, {label}"] = [COREHOURS, "series", run_directory, "--metric=flops", "--nbins=1000"]
        commands[f"series from Python, {label}"] = [sys.executable, "-c", API_SCRIPT, run_directory]
    measurements = measure_alternately(commands, round_count)
    series = measurements[f"series, {labels[0]}"]
    ratios = [
        measurements[f"series, {label}"].seconds / measurements[f"json.loads, {label}"].seconds for label in labels
    ]
    return [
        Target("time ratio: 1,000 bins / json.loads", ratios[0], "<=", 1),
        Target("the same, with 20,000 small jobs", ratios[-1], "<=", 1.2),
        Target("GB for 1,000 bins", series.megabytes / 1000, "<=", 1),
    ]


def import_measurement(store: Path, index: int) -> float:
    """Import a copy of the tests' measurement under a new id, and return the seconds that this took."""
    header, *frames = (Path(__file__).parents[1] / "tests/corpus/version-1.measured").read_text().splitlines()
    fields = json.loads(header)
    fields |= {"id": f"{index:032x}", "started": fields["started"] + 60 * index}
    path = store.with_name(f"command-{index}.measured")
    path.write_text("\n".join([json.dumps(fields), *frames, ""]))
    start_time = time.perf_counter()
    corehours.import_into(store, path)
    return time.perf_counter() - start_time


def measure_stored_measurements(directory: Path, round_count: int) -> list[Target]:
    """Import measurements one at a time, and compare a small with a large store."""
    stores = {count: directory / f"store-{count}" for count in STORED_MEASUREMENT_COUNTS}
    for count, store in stores.items():
        for index in range(count):
            import_measurement(store, index)
    # The number of imports is a multiple of eight, so that their mean includes the merging of files.
    rounds = [[import_measurement(store, count + index) for count, store in stores.items()] for index in range(16)]
    small_import, large_import = map(statistics.mean, zip(*rounds, strict=True))
    print(f"{'import into the small and the large store':48}{small_import:8.2f} s{large_import:8.2f} s")
    commands = {
        f"series, {count} stored measurements": [COREHOURS, "series", store, "--metric=cpu_time", "--by=job"]
        for count, store in stores.items()
    }
    small_series, large_series = measure_alternately(commands, round_count).values()
    return [
        Target("import: ten times the stored measurements", large_import / small_import, "<=", 1.25),
        Target("series: ten times the stored measurements", large_series.seconds / small_series.seconds, "<=", 1.25),
    ]


def read_cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def measure_sampling_cpu_percent(output_path: Path, process_count: int) -> float:
    """Return the percentage of a core that `measure` uses while it samples `process_count` processes."""
    command = [COREHOURS, "measure", "-o", output_path, sys.executable, "-c", PROCESS_TREE_SCRIPT, str(process_count)]
    with subprocess.Popen(command) as process:
        time.sleep(WARMUP_SECONDS)
        initial_cpu_seconds = read_cpu_seconds(process.pid)
        time.sleep(SAMPLING_SECONDS)
        cpu_seconds = read_cpu_seconds(process.pid) - initial_cpu_seconds
    return cpu_seconds / SAMPLING_SECONDS * 100


def measure_overhead(output_path: Path, round_count: int) -> list[Target]:
    commands = {"true": ["true"], "measure true": [COREHOURS, "measure", "-o", output_path, "true"]}
    baseline, wrapped = measure_alternately(commands, round_count * 7).values()
    targets = [Target("seconds that measure adds", wrapped.seconds - baseline.seconds, "<=", 0.1)]
    for process_count in PROCESS_COUNTS:
        cpu_percent = measure_sampling_cpu_percent(output_path, process_count)
        targets.append(Target(f"% of a core to sample {process_count} processes", cpu_percent, "<=", 1))
    return targets


def main() -> None:
    options = build_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        targets = measure_series(options.inputs or Path(temporary_directory), options.seed, options.rounds)
        targets += measure_stored_measurements(Path(temporary_directory), options.rounds)
        targets += measure_overhead(Path(temporary_directory, "measured"), options.rounds)
    check_targets(targets)


if __name__ == "__main__":
    main()
