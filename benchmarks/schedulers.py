"""Compare the PBS reader with pbsparse, the Grid Engine reader with qacct, and the others with the Slurm reader."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from logs import write_verified_log
from timing import COREHOURS, Target, build_parser, check_targets, measure_alternately

PBS_JOB_COUNT = 200_000
SGE_JOB_COUNT = 2_000_000
THROUGHPUT_JOB_COUNTS = {"slurm": 400_000, "lsf": 500_000, "htcondor": 200_000, "swf": 3_000_000}  # about 300 MB each

PBSPARSE_SCRIPT = """import sys, pbsparse
for _ in pbsparse.get_pbs_records(sys.argv[1], None, True, *sys.argv[2:]): pass"""


def main() -> None:
    options = build_parser(__doc__).parse_args()
    if not shutil.which("qacct"):
        sys.exit("qacct is not on the PATH; run `lab/gridengine up` first")
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_directory = options.inputs or Path(temporary_directory)
        pbs_logs = {
            "PBS": write_verified_log(input_directory, "pbs", PBS_JOB_COUNT, options.seed),
            "scattered PBS": write_verified_log(input_directory, "pbs", PBS_JOB_COUNT, options.seed, "--scattered"),
        }
        throughput_logs = {
            name: write_verified_log(input_directory, name, job_count, options.seed)
            for name, job_count in THROUGHPUT_JOB_COUNTS.items()
        }
        megabytes = {name: log.stat().st_size / 1e6 for name, log in throughput_logs.items()}
        sge_log = write_verified_log(input_directory, "sge", SGE_JOB_COUNT, options.seed)
        store = Path(temporary_directory, "store")
        subprocess.run([COREHOURS, "import", sge_log, "--store", store], stdout=subprocess.DEVNULL, check=True)
        pbsparse = [sys.executable, "-c", PBSPARSE_SCRIPT]
        export_jobs = [COREHOURS, "jobs", "-o", Path(temporary_directory, "jobs.parquet")]
        commands = {
            **{f"pbsparse, {name}": [*pbsparse, log] for name, log in pbs_logs.items()},
            "pbsparse, E records only": [*pbsparse, pbs_logs["PBS"], "E"],
            **{f"jobs, {name}": [*export_jobs, log] for name, log in (pbs_logs | throughput_logs).items()},
            "qacct": ["qacct", "-f", sge_log, "-o"],
            "usage, Grid Engine": [COREHOURS, "usage", sge_log],
            "usage, store": [COREHOURS, "usage", store],
        }
        seconds = {name: result.seconds for name, result in measure_alternately(commands, options.rounds).items()}

    throughputs = {name: size / seconds[f"jobs, {name}"] for name, size in megabytes.items()}
    print("MB/s:", ", ".join(f"{name} {throughput:.0f}" for name, throughput in throughputs.items()))
    targets = [
        Target(f"{name}: speed-up over pbsparse", seconds[f"pbsparse, {name}"] / seconds[f"jobs, {name}"], ">=", 5)
        for name in pbs_logs
    ]
    targets += [
        Target("Grid Engine: speed-up over qacct", seconds["qacct"] / seconds["usage, Grid Engine"], ">=", 1),
        Target("store: speed-up over qacct", seconds["qacct"] / seconds["usage, store"], ">=", 5),
    ]
    targets += [
        Target(f"throughput ratio: {name} / slurm", throughput / throughputs["slurm"], ">=", 0.5)
        for name, throughput in throughputs.items()
        if name != "slurm"
    ]
    check_targets(targets)


if __name__ == "__main__":
    main()
