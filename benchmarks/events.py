"""Check the memory of the analyses of events and counters on a store of 10,000,000 jobs, and that they prune it."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from counters import generate_kronos_run
from timing import COREHOURS, Target, build_parser, check_targets, measure_alternately, run_generator

JOB_COUNT = 10_000_000
WEEK = ["--since=2026-12-20", "--until=2026-12-27"]
EVENT_QUERIES = (
    "durations --from=submit --to=start",
    "durations --from=start --to=end --by=user",
    "concurrency --count=cores",
    "concurrency --count=nodes --peak",
    "rate --name=submit --every=1d",
)
COUNTER_QUERIES = ("series --metric=flops --nbins=1000", "classes")


def main() -> None:
    options = build_parser(__doc__, default_rounds=1).parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_directory = options.inputs or Path(temporary_directory)
        generator_options = ("large_store", input_directory, f"--jobs={JOB_COUNT}", f"--seed={options.seed}")
        run_directory = generate_kronos_run(input_directory, 200, 64, 100, options.seed)
        stores = {
            "large": shutil.copytree(run_generator(*generator_options)[0], Path(temporary_directory, "large")),
            "small": shutil.copytree(
                run_generator(*generator_options, "--fortnight")[0], Path(temporary_directory, "small")
            ),
        }
        for store in stores.values():
            subprocess.run([COREHOURS, "import", run_directory, "--store", store], capture_output=True, check=True)
        narrow_queries = [*COUNTER_QUERIES, " ".join(["concurrency", *WEEK])]
        queries = [(query, "large") for query in EVENT_QUERIES]
        queries += [(query, size) for query in narrow_queries for size in stores]
        commands = {
            f"{query}, {size}": [COREHOURS, *query.split(), stores[size], "--output=csv"] for query, size in queries
        }
        measurements = measure_alternately(commands, options.rounds)
    gigabytes = max(measurement.megabytes for measurement in measurements.values()) / 1000
    targets = [Target("GB of the largest query", gigabytes, "<=", 1)]
    for query in narrow_queries:
        ratio = measurements[f"{query}, large"].seconds / measurements[f"{query}, small"].seconds
        targets.append(Target(f"{query.split()[0]}: ten years / a fortnight", ratio, "<=", 1.5))
    check_targets(targets)


if __name__ == "__main__":
    main()
