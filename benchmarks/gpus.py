"""Time the reading of Jobstats summaries and, on a machine with an NVIDIA GPU, measure the overhead of sampling it.

Takes about three minutes and 400 MB of disk.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jobstats_log
from timing import COREHOURS, Target, build_parser, check_targets, measure_alternately

JOB_COUNT = 1_000_000
WARMUP_SECONDS = 5
SAMPLING_SECONDS = 20

# This is how Jobstats' own tools decode a summary. It computes nothing.
DECODE_SCRIPT = """import base64, gzip, json, sys
for line in open(sys.argv[1]):
    if summary := line.partition("JS1:")[2]: json.loads(gzip.decompress(base64.b64decode(summary)))"""


def measure_jobstats(directory: Path, seed: int, round_count: int) -> Target:
    log = directory / "jobstats.txt"
    with log.open("w") as stream:
        stream.writelines(jobstats_log.iter_lines(JOB_COUNT, seed))
    commands = {
        "decoding with the standard library": [sys.executable, "-c", DECODE_SCRIPT, log],
        "jobs": [COREHOURS, "jobs", "--strict", log, "-o", directory / "jobs.parquet"],
    }
    baseline, jobs = measure_alternately(commands, round_count).values()
    return Target("time ratio: jobs / decoding the summaries", jobs.seconds / baseline.seconds, "<=", 1)


def read_tree_cpu_seconds(pid: int) -> float:
    """Return the CPU time of the process `pid` and of its children, with all their threads."""
    child_pids = subprocess.check_output(["pgrep", "--parent", str(pid)]).split()
    # This is the clock id of clock_getcpuclockid(3).
    return sum(time.clock_gettime(~member << 3 | 2) for member in (pid, *map(int, child_pids)))


def measure_sampling(output_path: Path) -> Target:
    """Measure `measure` together with its process that samples the first GPU."""
    command = [COREHOURS, "measure", "-o", output_path, "sleep", str(WARMUP_SECONDS + SAMPLING_SECONDS + 1)]
    with subprocess.Popen(command, env={"CUDA_VISIBLE_DEVICES": "0", **os.environ}) as process:
        time.sleep(WARMUP_SECONDS)
        initial_cpu_seconds = read_tree_cpu_seconds(process.pid)
        time.sleep(SAMPLING_SECONDS)
        cpu_seconds = read_tree_cpu_seconds(process.pid) - initial_cpu_seconds
    if '["gpu"' not in output_path.read_text():
        sys.exit("measure sampled no GPU")
    return Target("% of a core for measure with GPUs", cpu_seconds / SAMPLING_SECONDS * 100, "<=", 1)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--only-sampling", action="store_true", help="skip Jobstats, and fail without a GPU")
    options = parser.parse_args()
    targets = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        if not options.only_sampling:
            targets.append(measure_jobstats(Path(temporary_directory), options.seed, options.rounds))
        if options.only_sampling or Path("/dev/nvidiactl").exists():
            targets.append(measure_sampling(Path(temporary_directory, "measured")))
        else:
            print("This machine has no NVIDIA GPU, so the overhead of sampling one is not measured.")
    check_targets(targets)


if __name__ == "__main__":
    main()
