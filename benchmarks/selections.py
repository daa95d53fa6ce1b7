"""Check that a query on a large store costs what it selects, and that every command stays within its memory.

With 10,000,000 jobs this takes about half an hour and 5 GB of disk.
"""

import os
import tempfile
from pathlib import Path

from large_store import write_site_file
from timing import (
    COREHOURS,
    Command,
    Target,
    build_parser,
    check_targets,
    measure_alternately,
    run_generator,
    run_query,
)

MAX_SLOWDOWN = 1.5  # against a store that has only the fortnight around the selection
MAX_MEGABYTES = 1000
ADDRESS_SPACE_KIB = 4_000_000
WEEK = ["--since=2026-12-20", "--until=2026-12-27"]
WHOLE_HISTORY_COMMANDS = [
    ["summary"],
    ["report", "-o", "report.html"],
    ["usage", "--by=department", "--every=month"],
    ["utilization", "--every=1d"],
    ["energy", "--every=year"],
    ["budget", "--at=2026-12-01"],
    ["waste"],
    ["nodes", "health"],
    ["jobs", "--output=parquet"],
    ["jobs", "--sort=-core_hours", "--limit=10"],
    ["events", "--name=end", "--output=csv"],
    ["durations", "--from=submit", "--to=start", "--stats"],
    ["concurrency", "--peak"],
    ["rate", "--name=submit", "--every=1d"],
    ["sql", "SELECT queue, avg(wait) FROM jobs GROUP BY queue"],
    ["info"],
    ["validate"],
    ["export", "--to=swf"],
]


def compare_selections(store: Path, fortnight: Path, round_count: int) -> list[Target]:
    job = run_query("jobs", fortnight, *WEEK, "--state=completed", "--columns=job_id,user", "--limit=500")[-1]
    queries = {
        "one job": ["jobs", f"--job={job['job_id']}"],
        "one user's week": ["jobs", f"--user={job['user']}", *WEEK, "--output=csv"],
        "summary of a week": ["summary", *WEEK],
        "report of a week": ["report", *WEEK, "-o", "report.html"],
    }
    targets = []
    for name, arguments in queries.items():
        commands = {
            f"{name}, {label}": [COREHOURS, *arguments, path]
            for label, path in (("all", store), ("fortnight", fortnight))
        }
        large, small = measure_alternately(commands, round_count).values()
        targets.append(Target(f"{name}: slowdown", large.seconds / small.seconds, "<=", MAX_SLOWDOWN))
    return targets


def measure_memory(store: Path, fortnight: Path) -> list[Target]:
    """Run each command once on all jobs, under a limit on the address space."""
    limited: Command = ["sh", "-c", f'ulimit -v {ADDRESS_SPACE_KIB} && exec "$@"', "sh", COREHOURS]
    commands = {" ".join(arguments)[:40]: [*limited, *arguments, store] for arguments in WHOLE_HISTORY_COMMANDS}
    export: Command = [COREHOURS, "jobs", fortnight, *WEEK, "-o", "week.parquet"]
    commands = {
        "export of a week": export,
        "usage with that file": [*limited, "usage", store, "week.parquet"],
        **commands,
    }
    measurements = measure_alternately(commands, 1)
    return [Target(f"{name}: MB", result.megabytes, "<=", MAX_MEGABYTES) for name, result in measurements.items()]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--jobs", type=int, default=10_000_000, help="number of jobs (default: %(default)s)")
    parser.add_argument("--stores", type=Path, nargs=2, help="an existing store of large_store.py, and its fortnight")
    parser.add_argument("--skip-memory", action="store_true", help="omit the commands on the whole history")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        arguments = ("large_store", options.inputs or directory, f"--jobs={options.jobs}", f"--seed={options.seed}")
        stores = options.stores or [run_generator(*arguments, *extra)[0] for extra in ([], ["--fortnight"])]
        store, fortnight = (path.resolve() for path in stores)
        write_site_file(directory / "site.yaml", options.jobs)
        os.environ |= {"COREHOURS_SITE": str(directory / "site.yaml"), "COREHOURS_CACHE": "none"}
        os.chdir(directory)
        targets = compare_selections(store, fortnight, options.rounds)
        if not options.skip_memory:
            targets += measure_memory(store, fortnight)
    check_targets(targets)


if __name__ == "__main__":
    main()
