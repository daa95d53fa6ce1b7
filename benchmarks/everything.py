"""Time every command, reader and stress workload at three input sizes. Takes about 20 minutes.

Each row has the command's time for the tiny, usual and tenfold input. The other columns describe the tenfold input:
peak memory, growth (time relative to the usual input), the time of the Python API, and the time relative to the
baseline, which is a Python process that imports Polars and reads the input's bytes.
"""

import re
import tempfile
from functools import cache
from pathlib import Path

from cases import SIZES, Case, format_python_command, list_cases, measure_shell_command
from inputs import InputFactory
from timing import Measurement, Target, build_parser, check_targets, compile_bytecode

BASELINE_SCRIPT = """import polars, pathlib
root = pathlib.Path(source)
for path in root.rglob("*") if root.is_dir() else [root]:
    if path.is_file():
        with path.open("rb") as stream:
            while stream.read(1 << 20): pass"""


def measure_median(command: str, source: Path, round_count: int) -> Measurement:
    measurements = sorted(measure_shell_command(command, source) for _ in range(round_count))
    return measurements[round_count // 2]


@cache
def measure_baseline(source: Path, round_count: int) -> Measurement:
    return measure_median(format_python_command(BASELINE_SCRIPT), source, round_count)


def run_case(case: Case, round_count: int) -> float:
    """Measure `case`, print its row, and return its growth."""
    sources = [case.make_input(size) for size in SIZES]
    # Measuring the baselines also loads the inputs into the page cache.
    *_, baseline = [measure_baseline(source, round_count) for source in sources]
    tiny, usual, tenfold = (measure_median(case.format_cli_command(), source, round_count) for source in sources)
    api = measure_median(case.format_api_command(), sources[-1], round_count)
    growth = tenfold.seconds / usual.seconds
    print(
        f"{case.name:40}{tiny.seconds:7.2f}{usual.seconds:7.2f}{tenfold.seconds:9.2f}{tenfold.megabytes:7.0f}"
        f"{growth:8.1f}{api.seconds:8.2f}{tenfold.seconds / baseline.seconds:11.1f}",
        flush=True,
    )
    return growth


def main() -> None:
    parser = build_parser(__doc__, default_rounds=1)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases whose name matches")
    options = parser.parse_args()
    compile_bytecode()
    print(f"{'':40}   tiny  usual  tenfold     MB  growth  Python  /baseline")
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = InputFactory(Path(options.inputs or temporary_directory).resolve(), options.seed)
        cases = [case for case in list_cases(inputs) if re.search(options.only, case.name)]
        if not cases:
            parser.error(f"no case name matches {options.only!r}")
        growth, name = max((run_case(case, options.rounds), case.name) for case in cases)
    check_targets([Target(f"maximum growth: {name}", growth, "<=", 11)])


if __name__ == "__main__":
    main()
