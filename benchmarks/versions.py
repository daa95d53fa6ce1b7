"""Compare this checkout with another installation of corehours, on the command-line cases of everything.py.

The two run alternately on the same inputs, which this checkout generates. Each row has the minimum wall time and the
maximum memory of each side. A ratio is this / other, so a ratio above 1 is a regression.
"""

import statistics
import tempfile
from pathlib import Path

from cases import SIZES, Case, list_cases, measure_shell_command
from inputs import InputFactory
from timing import COREHOURS, Measurement, build_parser, compile_bytecode

WORST_CASE_COUNT = 5


def measure_versions(case: Case, size: str, executables: list[Path], round_count: int) -> list[Measurement]:
    """Return the minimum time and the maximum memory of `case` for each of `executables`."""
    source = case.make_input(size)
    commands = [case.format_cli_command(executable) for executable in executables]
    rounds = [[measure_shell_command(command, source) for command in commands] for _ in range(round_count)]
    return [
        Measurement(min(run.seconds for run in runs), max(run.megabytes for run in runs))
        for runs in zip(*rounds, strict=True)
    ]


def print_summary(quantity: str, ratios: dict[str, float]) -> None:
    print(f"\n{quantity} ratio: geometric mean {statistics.geometric_mean(ratios.values()):.3f}, worst cases:")
    for name in sorted(ratios, key=ratios.get, reverse=True)[:WORST_CASE_COUNT]:
        print(f"{ratios[name]:7.2f}  {name}")


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("other_python", type=Path, help="Python interpreter of the other installation")
    parser.add_argument(
        "--only", action="append", metavar="TEXT", help="run only the cases whose name contains TEXT (repeatable)"
    )
    parser.add_argument("--size", choices=SIZES, default="usual", help="input size (default: %(default)s)")
    options = parser.parse_args()
    # Do not resolve symbolic links: the interpreter of a virtual environment links to a file outside it.
    other_executable = options.other_python.absolute().parent / "corehours"
    if not other_executable.is_file():
        parser.error(f"corehours is not installed for {options.other_python}: {other_executable} does not exist")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    time_ratios = {}
    memory_ratios = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        cases = list_cases(InputFactory(Path(options.inputs or temporary_directory).resolve(), options.seed))
        if options.only:
            cases = [case for case in cases if any(text in case.name for text in options.only)]
        if not cases:
            parser.error(f"no case name contains any of {options.only}")
        print(f"this:  {compile_bytecode()}\nother: {compile_bytecode(options.other_python)}\n")
        print(f"{'':40}  this s  other s  ratio  this MB  other MB  ratio")
        for case in cases:
            this, other = measure_versions(case, options.size, [COREHOURS, other_executable], options.rounds)
            time_ratios[case.name] = this.seconds / other.seconds
            memory_ratios[case.name] = this.megabytes / other.megabytes
            print(
                f"{case.name:40}{this.seconds:8.2f}{other.seconds:9.2f}{time_ratios[case.name]:7.2f}"
                f"{this.megabytes:9.0f}{other.megabytes:10.0f}{memory_ratios[case.name]:7.2f}",
                flush=True,
            )
    print_summary("Time", time_ratios)
    print_summary("Memory", memory_ratios)


if __name__ == "__main__":
    main()
