"""Compare corehours with slurm2sql on generated sacct output. Takes about ten minutes and 2 GB of disk."""

import csv
import sys
import tempfile
from pathlib import Path

from inputs import InputFactory
from logs import write_verified_log
from timing import BIN_DIRECTORY, COREHOURS, Target, build_parser, check_targets, measure_alternately

JOB_COUNTS = (20, 200_000, 2_000_000)

READ_BYTES_SCRIPT = "import sys; stream = open(sys.argv[1], 'rb')\nwhile stream.read(1 << 20): pass"
API_SCRIPT = "import sys, corehours; corehours.load(sys.argv[1]).jobs().write_parquet(sys.argv[2])"


def convert_to_csv(log: Path) -> Path:
    """Write a CSV copy of `log`, the only file format that slurm2sql reads. The conversion is not timed."""
    csv_path = log.with_suffix(".csv")
    with log.open() as lines, csv_path.open("w") as stream:
        csv.writer(stream).writerows(line.rstrip("\n").split("|") for line in lines)
    return csv_path


def measure_startup(log: Path, round_count: int) -> Target:
    commands = {"import polars": [sys.executable, "-c", "import polars"], "jobs, 20": [COREHOURS, "jobs", log]}
    baseline, startup = measure_alternately(commands, round_count * 7).values()
    return Target("time ratio: 20 jobs / import polars", startup.seconds / baseline.seconds, "<=", 2)


def measure_queries(medium_log: Path, large_log: Path, output_directory: Path, round_count: int) -> list[Target]:
    parquet_path = output_directory / "jobs.parquet"
    queries = {
        "jobs": ["jobs", "-o", parquet_path],
        "usage": ["usage"],
        "utilization": ["utilization", "--every=1h"],
        "waste": ["waste"],
    }
    slurm2sql = [BIN_DIRECTORY / "slurm2sql", "-q", output_directory / "jobs.db", "--csv-input"]
    commands = {
        "reading the bytes, 200,000": [sys.executable, "-c", READ_BYTES_SCRIPT, medium_log],
        "slurm2sql, 200,000": [*slurm2sql, convert_to_csv(medium_log)],
        "jobs from Python, 200,000": [sys.executable, "-c", API_SCRIPT, medium_log, parquet_path],
        **{f"{name}, 200,000": [COREHOURS, *arguments, medium_log] for name, arguments in queries.items()},
        **{f"{name}, 2,000,000": [COREHOURS, *arguments, large_log] for name, arguments in queries.items()},
    }
    measurements = measure_alternately(commands, round_count)
    peer = measurements["slurm2sql, 200,000"]
    targets = []
    for name in ("jobs", "usage", "utilization"):
        medium = measurements[f"{name}, 200,000"]
        large = measurements[f"{name}, 2,000,000"]
        targets += [
            Target(f"{name}: speed-up over slurm2sql", peer.seconds / medium.seconds, ">=", 50),
            Target(f"{name}: time ratio for ten times the jobs", large.seconds / medium.seconds, "<=", 11),
            Target(f"{name}: GB at 2,000,000 jobs", large.megabytes / 1000, "<=", 2),
        ]
    return targets


def add_submit_line(log: Path, path: Path, submit_line: str) -> Path:
    """Write a copy of `log` to `path`, in which every job has `submit_line` and no step has one."""
    with log.open() as lines, path.open("w") as stream:
        stream.write(f"{next(lines).rstrip()}|SubmitLine\n")
        for line in lines:
            is_step = "." in line.partition("|")[0]
            stream.write(f"{line.rstrip()}|{'' if is_step else submit_line}\n")
    return path


def measure_free_text(log: Path, json_log: Path, directory: Path, round_count: int) -> list[Target]:
    """Measure the cost of delimiters inside a field, and of a character that takes four bytes in a Python string."""
    emoji_log = directory / "emoji.json"
    emoji_log.write_bytes(json_log.read_bytes().replace(b'"name": "', '"name": "\N{ROCKET}'.encode(), 1))
    sources = {
        "no pipes": add_submit_line(log, directory / "plain.txt", "sbatch --wrap=zcat in.gz ; sort ; uniq -c"),
        "pipes": add_submit_line(log, directory / "pipes.txt", "sbatch --wrap=zcat in.gz | sort | uniq -c"),
        "JSON": json_log,
        "JSON with an emoji": emoji_log,
    }
    commands = {f"usage, {name}": [COREHOURS, "usage", "--strict", source] for name, source in sources.items()}
    plain, pipes, ascii_json, emoji_json = measure_alternately(commands, round_count).values()
    return [
        Target("time ratio: pipes in every SubmitLine", pipes.seconds / plain.seconds, "<=", 1.5),
        Target("memory ratio: an emoji in JSON", emoji_json.megabytes / ascii_json.megabytes, "<=", 1.5),
    ]


def main() -> None:
    options = build_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_directory = options.inputs or Path(temporary_directory)
        small, medium, large = (
            write_verified_log(input_directory, "slurm", count, options.seed) for count in JOB_COUNTS
        )
        targets = [measure_startup(small, options.rounds)]
        targets += measure_queries(medium, large, Path(temporary_directory), options.rounds)
        json_log = InputFactory(input_directory, options.seed).make_log("sacct-json", 30_000)
        targets += measure_free_text(medium, json_log, Path(temporary_directory), options.rounds)
    check_targets(targets)


if __name__ == "__main__":
    main()
