"""Compare `report` with `utilization`, on 2,000,000 jobs and on 100,000 tasks.

Takes about 15 minutes and 5 GB of disk.
"""

import tempfile
from pathlib import Path

from logs import write_log
from timing import COREHOURS, Target, build_parser, check_targets, measure_alternately, run_generator

JOB_COUNT = 2_000_000
TASK_COUNT = 100_000


def main() -> None:
    options = build_parser(__doc__).parse_args()
    targets = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_directory = options.inputs or Path(temporary_directory)
        report_path = Path(temporary_directory, "report.html")
        log, _ = write_log(input_directory, "slurm", JOB_COUNT, options.seed)
        session, _ = run_generator(
            "radical_session", input_directory, f"--tasks={TASK_COUNT}", f"--seed={options.seed}"
        )
        for label, arguments in (("jobs", [log, "--capacity=140000"]), ("tasks", [session])):
            commands = {
                f"utilization of {label}": [COREHOURS, "utilization", *arguments],
                f"report on {label}": [COREHOURS, "report", *arguments, "-o", report_path],
            }
            utilization, report = measure_alternately(commands, options.rounds).values()
            targets += [
                Target(
                    f"seconds for the report on {label}", report.seconds, "<=", round(2 * utilization.seconds + 3, 1)
                ),
                Target(f"file size in MB of the report on {label}", report_path.stat().st_size / 1e6, "<=", 5),
            ]
    check_targets(targets)


if __name__ == "__main__":
    main()
