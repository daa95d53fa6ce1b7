"""Time `explain` on a store of 2,000,000 Slurm jobs against the start-up. Takes about five minutes and 2 GB of disk."""

import subprocess
import sys
import tempfile
from pathlib import Path

from logs import write_log
from site_file import write_site
from timing import COREHOURS, Command, Target, build_parser, check_targets, measure_alternately, run_query

MAX_RATIO = 2
TINY_LOG = Path(__file__).parent.parent / "examples" / "sacct.txt"


def find_job(store: Path, state: str, first_id: int) -> str:
    """Return the id of a job in `state` from `first_id` on, and exit unless `explain` reports that state."""
    query = f"SELECT job_id FROM jobs WHERE state = '{state}' AND CAST(job_id AS BIGINT) >= {first_id} LIMIT 1"
    [job] = run_query("sql", query, store)
    if state not in [row["finding"] for row in run_query("explain", job["job_id"], store)]:
        sys.exit(f"explain does not report that job {job['job_id']} is {state}")
    return str(job["job_id"])


def measure_ratios(store: Path, job_ids: dict[str, str], site: str | Path, round_count: int) -> list[Target]:
    """Return each command's time as a multiple of that of `jobs` on a tiny log with the same `site`."""
    suffix = "" if site == "none" else ", site file"
    commands: dict[str, Command] = {f"start-up{suffix}": ["jobs", TINY_LOG]}
    commands |= {f"explain, {state} job{suffix}": ["explain", job_id, store] for state, job_id in job_ids.items()}
    commands[f"jobs --job{suffix}"] = ["jobs", store, "--job", job_ids["completed"]]
    commands = {name: [COREHOURS, *arguments, "--site", site] for name, arguments in commands.items()}
    (_, start_up), *others = measure_alternately(commands, round_count).items()
    return [Target(f"{name} / start-up", other.seconds / start_up.seconds, "<=", MAX_RATIO) for name, other in others]


def main() -> None:
    parser = build_parser(__doc__, default_rounds=9)
    parser.add_argument("--jobs", type=int, default=2_000_000, help="number of jobs (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        store = (options.inputs or directory) / f"explain-store.{options.jobs}.{options.seed}"
        if not store.exists():
            log, _ = write_log(directory, "slurm", options.jobs, options.seed)
            import_log = [COREHOURS, "import", log, "--timezone=UTC", "--store", store]
            subprocess.run(import_log, check=True, capture_output=True)
        # A job in the middle has neighbors on both sides, and a failure adds the test of its nodes.
        job_ids = {state: find_job(store, state, options.jobs // 2) for state in ("completed", "failed")}
        sites: list[str | Path] = ["none", write_site(directory)]
        check_targets([*measure_ratios(store, job_ids, site, options.rounds) for site in sites])


if __name__ == "__main__":
    main()
