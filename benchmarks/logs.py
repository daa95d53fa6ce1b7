"""Generate accounting logs and verify their totals, so that a benchmark never times an incorrect result."""

import math
import sys
from pathlib import Path

from timing import run_generator, run_query


def write_log(directory: Path, scheduler: str, job_count: int, seed: int, *options: str) -> tuple[Path, dict[str, int]]:
    """Return the path and the expected totals of a generated log. `options` are passed to accounting_log.py."""
    return run_generator(
        "accounting_log", directory, f"--format={scheduler}", f"--jobs={job_count}", f"--seed={seed}", *options
    )


def verify_totals(source: Path, expected: dict[str, int]) -> None:
    """Exit unless `corehours usage` reports the `expected` totals for `source`."""
    [usage] = run_query("usage", source, "--total")
    actual = {
        "jobs": usage["jobs"],
        "core_seconds": usage["core_hours"] * 3600,
        "used_cpu_time": usage["cpu_hours"] * 3600,
    }
    # The tolerance is for SWF, which rounds the CPU time per core.
    if not all(math.isclose(value, expected[name], rel_tol=1e-7) for name, value in actual.items()):
        sys.exit(f"wrong totals for {source.name}: expected {expected}, found {actual}")


def write_verified_log(directory: Path, scheduler: str, job_count: int, seed: int, *options: str) -> Path:
    log_path, expected = write_log(directory, scheduler, job_count, seed, *options)
    verify_totals(log_path, expected)
    return log_path
