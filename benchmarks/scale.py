"""Time whole-history queries on a store of 10,000,000 jobs beside DuckDB. Takes about ten minutes and 3 GB of disk."""

import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import polars as pl
from large_store import END, START
from polars.testing import assert_frame_equal
from timing import COREHOURS, Command, Target, build_parser, check_targets, measure_alternately, run_generator

from corehours.store.snapshots import open_snapshot

MIN_SPEEDUP = 2
MAX_GROWTH = 11  # of the time, for ten times the jobs
MAX_MEGABYTES = 1000
DAY = 86_400_000_000  # microseconds
DUCKDB_SCRIPT = "import sys, duckdb; duckdb.sql(open(sys.argv[1]).read())"

# An equality join on the month is twice as fast as a join on the overlap. Unlike `usage`, this computes no energy.
USAGE_QUERY = f"""
WITH runs AS (
    SELECT user, state, cores, gpus, nodes, billing, duration, used_cpu_time,
        epoch(start_time) - epoch(submit_time) AS wait,
        epoch(start_time) - epoch(eligible_time) AS queue_wait,
        epoch_us(if(started, start_time, submit_time)) AS run_start,
        CASE WHEN NOT started THEN run_start WHEN end_time > start_time THEN epoch_us(end_time)
            ELSE run_start + (duration * 1e6)::BIGINT END AS run_end
    FROM jobs
), splits AS (
    SELECT *, unnest(generate_series(count_months(run_start), count_months(greatest(run_start, run_end - 1)))) AS month
    FROM runs
), months AS (
    SELECT count_months(epoch_us(day)) AS month, strftime(day, '%Y-%m') AS period_name,
        epoch_us(day) AS month_start, epoch_us(day + INTERVAL 1 MONTH) AS month_end
    FROM generate_series(TIMESTAMP '{START:%F}', TIMESTAMP '{END:%F}', INTERVAL 1 MONTH) AS series(day)
), pieces AS (
    SELECT *,
        least(run_end, month_end) - greatest(run_start, month_start) AS overlap,
        if(run_end > run_start, overlap / (run_end - run_start), 1) AS share,
        duration * share / 3600 AS hours
    FROM splits JOIN months USING (month)
), totals AS (
    SELECT month, user, count(*) AS jobs, sum(cores * hours) AS core_hours, sum(gpus * hours) AS gpu_hours,
        sum(billing * hours) AS billing_hours, sum(nodes * hours) AS node_hours,
        sum(used_cpu_time * share) / 3600 AS cpu_hours,
        sum(if(state IN ('failed', 'timeout', 'out_of_memory', 'node_fail'), cores * hours, 0)) AS failed_core_hours,
        median(wait) AS median_wait, quantile_cont(queue_wait, [0.5, 0.9]) AS queue_waits
    FROM pieces GROUP BY ALL
)
SELECT period_name, totals.* EXCLUDE (month, queue_waits), queue_waits[1] AS median_queue_wait,
    queue_waits[2] AS p90_wait
FROM totals JOIN months USING (month) ORDER BY month, core_hours DESC
"""
# Grouping the jobs by their first and last day before the split is a third faster than splitting each job. The stores
# record no capacity, so `busy` is the only amount that is known.
UTILIZATION_QUERY = f"""
WITH runs AS (
    SELECT cores * duration AS core_seconds,
        epoch_us(start_time) - origin AS run_start,
        run_start + if(end_time > start_time, epoch_us(end_time) - epoch_us(start_time), (duration * 1e6)::BIGINT)
            AS run_end,
        core_seconds / (run_end - run_start) AS rate
    FROM jobs, (SELECT epoch_us(min(start_time)) AS origin FROM jobs) WHERE started
), spans AS (
    SELECT run_start // {DAY} AS first_day, (run_end - 1) // {DAY} AS last_day, max(run_end) AS last_end,
        sum(rate) * {DAY} AS full_day, sum(rate * (run_start % {DAY})) AS before_start,
        sum(rate * ({DAY} - 1 - (run_end - 1) % {DAY})) AS after_end
    FROM runs WHERE run_end > run_start GROUP BY ALL
), days AS (
    SELECT day, max(last_end) AS last_end,
        sum(full_day - if(day = first_day, before_start, 0) - if(day = last_day, after_end, 0)) AS core_seconds
    FROM (SELECT *, unnest(generate_series(first_day, last_day)) AS day FROM spans) GROUP BY day
)
SELECT day * 86400 AS time, core_seconds * 1e6 / least({DAY}, max(last_end) OVER () - day * {DAY}) AS busy
FROM days ORDER BY day
"""
MACROS = "CREATE MACRO count_months(time) AS date_diff('month', DATE '1970-01-01', make_timestamp(time));"


class Comparison(NamedTuple):
    arguments: list[str]  # of corehours
    query: str  # on the view `jobs`; its columns are among those of corehours
    keys: list[str]  # identify a row


COMPARISONS = [
    Comparison(["usage", "--every=month"], USAGE_QUERY, ["period_name", "user"]),
    Comparison(["utilization", "--every=1d"], UTILIZATION_QUERY, ["time"]),
]


def build_commands(comparison: Comparison, store: Path, directory: Path) -> tuple[Command, Command]:
    """Return the commands of corehours and of DuckDB. They write `corehours.csv` and `duckdb.csv` to `directory`."""
    paths = [str(path) for path in open_snapshot(store).list_paths("jobs")]
    script = directory / "query.sql"
    script.write_text(
        f"{MACROS} CREATE VIEW jobs AS FROM read_parquet({paths});"
        f"COPY ({comparison.query}) TO '{directory / 'duckdb.csv'}'"
    )
    command: Command = [COREHOURS, *comparison.arguments, store, "--timezone=UTC", "-o", directory / "corehours.csv"]
    return command, [sys.executable, "-c", DUCKDB_SCRIPT, script]


def verify_results(directory: Path, keys: list[str]) -> None:
    actual, expected = (
        pl.read_csv(directory / f"{name}.csv", infer_schema_length=None).sort(keys) for name in ("corehours", "duckdb")
    )
    assert_frame_equal(actual.select(expected.columns), expected, check_dtypes=False, rel_tol=1e-9, abs_tol=1e-6)


def compare_with_duckdb(comparison: Comparison, stores: list[Path], directory: Path, round_count: int) -> list[Target]:
    """Time the query on a store and on one with a tenth of its jobs, without and with cached partial results."""
    name = " ".join(comparison.arguments)
    measurements = []
    for store in stores:
        command, duckdb_command = build_commands(comparison, store, directory)
        # The first run includes the time to fill the cache.
        clear_cache = ["sh", "-c", 'rm -rf "$XDG_CACHE_HOME" && exec "$@"', "sh"]
        commands = {"first run": [*clear_cache, *command], "repeated": command, "DuckDB": duckdb_command}
        print(f"\n{name}, {store.name}")
        measurements.append(measure_alternately(commands, round_count))
        verify_results(directory, comparison.keys)
    small, large = measurements
    targets = []
    for run in ("first run", "repeated"):
        targets += [
            Target(f"{name}, {run}: speedup", large["DuckDB"].seconds / large[run].seconds, ">=", MIN_SPEEDUP),
            Target(f"{name}, {run}: growth", large[run].seconds / small[run].seconds, "<=", MAX_GROWTH),
            Target(f"{name}, {run}: MB", large[run].megabytes, "<=", MAX_MEGABYTES),
        ]
    return targets


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--jobs", type=int, default=10_000_000, help="number of jobs (default: %(default)s)")
    parser.add_argument("--stores", type=Path, nargs=2, help="existing stores of large_store.py, the smaller first")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        os.environ["XDG_CACHE_HOME"] = str(directory / "cache")
        stores = options.stores or [
            run_generator("large_store", options.inputs or directory, f"--jobs={count}", f"--seed={options.seed}")[0]
            for count in (options.jobs // 10, options.jobs)
        ]
        targets = [*compare_with_duckdb(item, stores, directory, options.rounds) for item in COMPARISONS]
    check_targets(targets)


if __name__ == "__main__":
    main()
