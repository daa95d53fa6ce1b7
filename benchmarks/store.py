"""Time imports into stores of 10,000,000 jobs, and their maintenance. Takes about 15 minutes and 7 GB of disk."""

import shutil
import statistics
import tempfile
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from logs import verify_totals, write_log
from timing import COREHOURS, Target, build_parser, check_targets, measure_alternately, measure_command, run_generator

JOB_COUNT = 10_000_000
JOBS_PER_DAY = 10_000
OVERLAPPING_JOB_COUNT = 500  # job ids that a daily log shares with the previous one
UPDATE_COUNT = 17_000


def measure_daily_imports(full_store: Path, directory: Path, day_count: int) -> tuple[float, float]:
    """Return the median seconds to import a daily log into `full_store`, and into an empty store in `directory`."""
    full_store_times = []
    empty_store_times = []
    for day in range(day_count):
        first_id = JOB_COUNT + day * (JOBS_PER_DAY - OVERLAPPING_JOB_COUNT)
        log, _ = write_log(directory, "sge", JOBS_PER_DAY, day, f"--first-id={first_id}")
        import_into = [COREHOURS, "import", log, "--store"]
        full_store_times.append(measure_command([*import_into, full_store]).seconds)
        empty_store_times.append(measure_command([*import_into, directory / f"empty{day}"]).seconds)
    return statistics.median(full_store_times), statistics.median(empty_store_times)


def write_updates(store: Path, log_path: Path, job_count: int) -> None:
    """Write a log that adds a field to UPDATE_COUNT jobs from all parts of `store`."""
    jobs = pl.scan_parquet(DeltaTable(store / "jobs").file_uris()).gather_every(job_count // UPDATE_COUNT)
    jobs.select(
        JobID="job_id", Cluster="cluster", State=pl.col("state").str.to_uppercase(), Submit="submit_time",
        Start="start_time", End="end_time", WCKey=pl.lit("corrected"),
    ).sink_csv(log_path, separator="|", datetime_format="%Y-%m-%dT%H:%M:%S")  # fmt: skip


def measure_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def measure_maintenance(original_store: Path, directory: Path, job_count: int) -> list[Target]:
    """Change a copy of a store that large_store.py wrote."""
    store, log_path = shutil.copytree(original_store, directory / "copy"), directory / "updates.txt"
    write_updates(store, log_path, job_count)
    commands = {
        "a job of a store with a log beside it": ["jobs", store, log_path, "--job=1", "--timezone=UTC"],
        "import of scattered updates": ["import", log_path, "--store", store, "--timezone=UTC"],
        "store check": ["store", "check", store],
        "store compact": ["store", "compact", store],
        "store delete": ["store", "delete", store, "--user=u0144", "--purge"],
    }
    targets = []
    for name, arguments in commands.items():
        size = measure_size(store)
        [measurement] = measure_alternately({name: [COREHOURS, *arguments]}, round_count=1).values()
        targets.append(Target(f"GB for {name}", measurement.megabytes / 1000, "<=", 1))
        if arguments[0] == "import":
            targets.append(
                Target("kB of growth for each update", (measure_size(store) - size) / UPDATE_COUNT / 1000, "<=", 1)
            )
    return targets


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--jobs", type=int, default=JOB_COUNT, help="the size of the store that is maintained")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        store = directory / "store"
        log, expected = write_log(options.inputs or directory, "sge", JOB_COUNT, options.seed)
        commands = {"import": [COREHOURS, "import", log, "--store", store]}
        [initial_import] = measure_alternately(commands, round_count=1).values()
        verify_totals(store, expected)
        measure_alternately({"usage": [COREHOURS, "usage", store]}, options.rounds)
        full_seconds, empty_seconds = measure_daily_imports(store, directory, options.rounds * 2)
        generator_options = (f"--jobs={options.jobs}", f"--seed={options.seed}")
        large_store, _ = run_generator("large_store", options.inputs or directory, *generator_options)
        maintenance_targets = measure_maintenance(large_store, directory, options.jobs)
    print(f"daily import: {full_seconds:.2f} s into the full store, {empty_seconds:.2f} s into an empty store")
    check_targets(
        [
            Target("GB for the initial import", initial_import.megabytes / 1000, "<=", 1),
            Target("daily import time ratio: full / empty store", full_seconds / empty_seconds, "<=", 1.5),
            *maintenance_targets,
        ]
    )


if __name__ == "__main__":
    main()
