"""Back-test the advice of `waste` on generated workloads, and on the logs at PATH. Takes a few minutes."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import corehours

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.backtest import generate_job_groups, run_backtest

MAX_KILLED_SHARE = 0.02
GROUP_COUNT = 1000
# With two parts, the advice is never renewed. With twenty, it is renewed nineteen times.
PART_COUNTS = (2, 3, 5, 10, 20)


def load_log(path: Path, use_executables: bool) -> corehours.Trace:
    """Load `path`. A log without any final state is taken to have only completed jobs."""
    jobs = corehours.load(path, all_columns=use_executables).jobs(all_columns=use_executables)
    if (jobs["state"] == "unknown").all():
        jobs = jobs.with_columns(state=pl.lit("completed"))
    if "swf_program" in jobs:
        # A name with digits would have the same stem for all executables.
        letters = pl.col("swf_program").replace("-1", None).str.replace_many(list("0123456789"), list("ghijklmnop"))
        jobs = jobs.with_columns(name=letters).drop("^swf_.*$")
    return corehours.load(jobs)


def iter_traces(arguments: argparse.Namespace) -> Iterator[tuple[str, corehours.Trace]]:
    for seed in range(arguments.seed, arguments.seed + 3):
        yield f"generated, seed {seed}", generate_job_groups(seed, GROUP_COUNT)
    for path in arguments.paths:
        for file in sorted(path.glob("*.swf*")) if path.is_dir() else [path]:
            yield file.name, load_log(file, arguments.executables)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="a log, or a directory of SWF files")
    parser.add_argument("--seed", type=int, default=101, help="the seed of the first generated workload")
    parser.add_argument("--executables", action="store_true", help="use SWF's executable numbers as job names")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", corehours.CorehoursWarning)
    print(
        "| Workload | Parts | Later jobs | Advised | Killed | Requested hours saved | Requested memory saved "
        "| Killed if larger requests are lowered too |"
    )
    print("|---|---|---|---|---|---|---|---|")
    has_missed_target = False
    for name, trace in iter_traces(arguments):
        for part_count in PART_COUNTS:
            result, unconditional_result = run_backtest(trace, part_count)
            has_missed_target |= result.killed_share > MAX_KILLED_SHARE
            print(
                f"| {name} | {part_count} | {result.later_jobs:,} | {result.advised_jobs:,} "
                f"| {result.killed_jobs:,} ({result.killed_share:.1%}) | {result.saved_time_share:.2%} "
                f"| {result.saved_memory_share:.1%} | {unconditional_result.killed_jobs:,} of "
                f"{unconditional_result.advised_jobs:,} ({unconditional_result.killed_share:.1%}) |"
            )
    if has_missed_target:
        print(f"missed: more than {MAX_KILLED_SHARE:.0%} of the advised jobs would have been killed")
    return int(has_missed_target)


if __name__ == "__main__":
    sys.exit(main())
