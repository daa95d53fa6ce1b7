"""Compare corehours with radical.analytics on generated sessions. Takes about ten minutes and 2 GB of disk."""

import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import (
    BIN_DIRECTORY,
    COREHOURS,
    Target,
    build_parser,
    check_targets,
    measure_alternately,
    run_generator,
    run_query,
)

TASK_COUNTS = (100, 10_000, 100_000)
STORED_JOB_COUNT, STORED_SESSION_COUNT = 1_000_000, 400

LOAD_SCRIPT = "import sys, corehours; trace = corehours.load(sys.argv[1])"
ANALYSIS_SCRIPT = f"""{LOAD_SCRIPT}
tasks = trace.filter(type="task")
tasks.durations("exec_start", "exec_stop", union=True), tasks.concurrency("exec_start", "exec_stop")
trace.utilization()
"""
# The same operations in the API of radical.analytics. They follow PEER_IMPORTS or ADAPTER_IMPORTS.
RADICAL_LOAD_SCRIPT = "session = ra.Session(sys.argv[1], 'radical.pilot')"
RADICAL_ANALYSIS_SCRIPT = f"""{RADICAL_LOAD_SCRIPT}
pair = [{{ru.EVENT: "exec_start"}}, {{ru.EVENT: "exec_stop"}}]
session.duration(event=pair), session.concurrency(event=pair)
session.utilization([["Exec Cmd", ["exec_cmd"]]], "cpu")
"""
PEER_IMPORTS = "import sys, radical.analytics as ra, radical.utils as ru\n"
ADAPTER_IMPORTS = "import sys, corehours.radical as ra, corehours.radical as ru\n"
READ_BYTES_SCRIPT = """import sys, pathlib, polars
for path in pathlib.Path(sys.argv[1]).rglob('*'): path.is_file() and path.read_bytes()"""


def write_verified_session(directory: Path, task_count: int, seed: int) -> Path:
    """Generate a session, and exit unless corehours reports its expected totals."""
    session, expected = run_generator("radical_session", directory, f"--tasks={task_count}", f"--seed={seed}")
    [actual] = run_query("utilization", session, "--summary")
    if not all(math.isclose(actual[name], expected[name]["cpu"], rel_tol=1e-5) for name in ("provided", "busy")):
        sys.exit(f"wrong totals for {session.name}: expected {expected}, found {actual}")
    return session


def write_shifted_sessions(template: Path, directory: Path) -> None:
    """Write STORED_SESSION_COUNT copies of the session `template`, each a week before the previous one."""
    texts = {path.relative_to(template): path.read_text() for path in template.rglob("*") if path.is_file()}
    for index in range(STORED_SESSION_COUNT):
        shift = index * 7 * 86_400
        for relative_path, text in texts.items():
            path = directory / f"session.{index}" / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(re.sub(r"(?m)^[0-9]{10}", lambda time, shift=shift: str(int(time[0]) - shift), text))


def measure_stored_sessions(input_directory: Path, directory: Path, seed: int, round_count: int) -> list[Target]:
    """Compare a store of jobs with a copy that also has many small sessions."""
    plain_store, _ = run_generator("large_store", input_directory, f"--jobs={STORED_JOB_COUNT}", f"--seed={seed}")
    template, _ = run_generator("radical_session", input_directory, "--tasks=10", f"--seed={seed}")
    write_shifted_sessions(template, directory / "sessions")
    store = shutil.copytree(plain_store, directory / "store with sessions")
    subprocess.run([COREHOURS, "import", directory / "sessions", "--store", store], capture_output=True, check=True)
    queries = {"usage": ["usage"], "usage of a user": ["usage", "--user=u0003"], "utilization": ["utilization"]}
    commands = {}
    for name, arguments in queries.items():
        commands[f"{name}, without sessions"] = [COREHOURS, *arguments, plain_store]
        commands[f"{name}, with sessions"] = [COREHOURS, *arguments, store]
    measurements = measure_alternately(commands, round_count)
    targets = []
    # `utilization` analyses the sessions, and links their pilots to the jobs.
    for name, bound in zip(queries, (1.15, 1.25, 4), strict=True):
        ratio = measurements[f"{name}, with sessions"].seconds / measurements[f"{name}, without sessions"].seconds
        targets.append(Target(f"{name}: with / without {STORED_SESSION_COUNT} sessions", ratio, "<=", bound))
    return targets


def configure_peer(base_directory: str) -> None:
    """Let radical.analytics find its helper programs, write to `base_directory`, and query no remote NTP server."""
    os.environ.update(
        PATH=f"{BIN_DIRECTORY}:{os.environ['PATH']}",
        RADICAL_BASE=base_directory,
        RADICAL_PROFILE="FALSE",
        RADICAL_UTILS_NTPHOST="127.0.0.1",
    )


def main() -> None:
    options = build_parser(__doc__).parse_args()
    python = [sys.executable, "-P", "-c"]
    peer_analysis = [*python, PEER_IMPORTS + RADICAL_ANALYSIS_SCRIPT]
    with tempfile.TemporaryDirectory() as temporary_directory:
        configure_peer(temporary_directory)
        input_directory = options.inputs or Path(temporary_directory)
        small, medium, large = (write_verified_session(input_directory, count, options.seed) for count in TASK_COUNTS)
        store = Path(temporary_directory, "store")
        subprocess.run([COREHOURS, "import", large, "--store", store], stdout=subprocess.DEVNULL, check=True)
        commands = {
            "peer, analysis, 100": [*peer_analysis, small],
            "analysis, 100": [*python, ANALYSIS_SCRIPT, small],
            "Polars and the bytes, 10,000": [*python, READ_BYTES_SCRIPT, medium],
            "peer, load, 10,000": [*python, PEER_IMPORTS + RADICAL_LOAD_SCRIPT, medium],
            "load, 10,000": [*python, LOAD_SCRIPT, medium],
            "analysis, 10,000": [*python, ANALYSIS_SCRIPT, medium],
            "adapter, analysis, 10,000": [*python, ADAPTER_IMPORTS + RADICAL_ANALYSIS_SCRIPT, medium],
            "utilization command, 10,000": [COREHOURS, "utilization", medium],
            "analysis, 100,000": [*python, ANALYSIS_SCRIPT, large],
            "analysis, 100,000 in a store": [*python, ANALYSIS_SCRIPT, store],
        }
        measurements = measure_alternately(commands, options.rounds)
        measurements |= measure_alternately({"peer, analysis, 10,000": [*peer_analysis, medium]}, round_count=1)
        store_targets = measure_stored_sessions(
            input_directory, Path(temporary_directory), options.seed, options.rounds
        )

    def compute_time_ratio(numerator: str, denominator: str) -> float:
        return measurements[numerator].seconds / measurements[denominator].seconds

    floor_ratio = compute_time_ratio("analysis, 10,000", "Polars and the bytes, 10,000")
    analysis_speedup = compute_time_ratio("peer, analysis, 10,000", "analysis, 10,000")
    load_speedup = compute_time_ratio("peer, load, 10,000", "load, 10,000")
    growth = compute_time_ratio("analysis, 100,000", "analysis, 10,000")
    store_ratio = compute_time_ratio("analysis, 100,000 in a store", "analysis, 100,000")
    check_targets(
        [
            Target("time ratio: analysis / Polars and the bytes", floor_ratio, "<=", 2),
            Target("analysis: speed-up over the peer", analysis_speedup, ">=", 30),
            Target("load: speed-up over the peer", load_speedup, ">=", 2),
            Target("time ratio: 100,000 / 10,000 tasks", growth, "<=", 11),
            Target("GB at 100,000 tasks", measurements["analysis, 100,000"].megabytes / 1000, "<=", 2),
            Target("time ratio: store / files", store_ratio, "<=", 0.33),
            *store_targets,
        ]
    )


if __name__ == "__main__":
    main()
