"""Measure the wall time and peak memory of processes, and check the results against targets."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

BIN_DIRECTORY = Path(sys.executable).parent
COREHOURS = BIN_DIRECTORY / "corehours"
# The site file of this machine must not affect a timing.
os.environ["COREHOURS_SITE"] = "none"

type Command = Sequence[str | Path]

_COMPILE_SCRIPT = """import compileall, importlib.util, sys, sysconfig
[package_directory] = importlib.util.find_spec("corehours").submodule_search_locations
compileall.compile_dir(sysconfig.get_path("purelib"), quiet=2)
if not compileall.compile_dir(package_directory, quiet=2):
    sys.exit(f"cannot compile {package_directory}")
print(package_directory)"""


class Measurement(NamedTuple):
    seconds: float
    megabytes: float


class Target(NamedTuple):
    name: str
    value: float
    operator: Literal[">=", "<="]
    bound: float

    @property
    def is_met(self) -> bool:
        return self.value >= self.bound if self.operator == ">=" else self.value <= self.bound


def build_parser(description: str, default_rounds: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=1, help="random seed of the generated inputs")
    parser.add_argument("--rounds", type=int, default=default_rounds, help="runs per command (default: %(default)s)")
    parser.add_argument("--inputs", type=Path, help="an existing directory in which to cache the generated inputs")
    return parser


def run_generator(script_name: str, directory: Path, *options: str) -> tuple[Path, Any]:
    """Return the output path and the expected totals of a generator. Run it unless `directory` has them cached."""
    output_path = directory / "_".join([script_name, *(option.lstrip("-") for option in options)])
    totals_path = Path(f"{output_path}.totals")
    if not totals_path.exists():
        command = [sys.executable, Path(__file__).with_name(f"{script_name}.py"), *options, f"--out={output_path}"]
        totals_path.write_bytes(subprocess.check_output(command))
    return output_path, json.loads(totals_path.read_bytes())


def run_query(*arguments: str | Path) -> list[dict[str, Any]]:
    """Run corehours with `arguments` and return the result rows."""
    return json.loads(subprocess.check_output([COREHOURS, *arguments, "--output=json"]))


def compile_bytecode(python: str | Path = sys.executable) -> Path:
    """Compile the corehours package and the libraries installed for `python`, and return the package directory.

    Timings would otherwise include compilation: in every run, if PYTHONDONTWRITEBYTECODE is set.
    """
    return Path(subprocess.check_output([python, "-P", "-c", _COMPILE_SCRIPT], text=True).strip())


def measure_command(command: Command, cwd: str | None = None) -> Measurement:
    """Run `command` once. Exit with its stderr if it fails."""
    # A process inherits the peak memory of its parent, so the parent is GNU time, which is small.
    timed_command = ["/usr/bin/time", "--format=%M", *command]
    start_time = time.perf_counter()
    process = subprocess.run(timed_command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd=cwd, text=True)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        sys.exit(f"command failed: {' '.join(map(str, command))}\n{process.stderr[-2000:]}")
    peak_kib = int(process.stderr.split()[-1])
    return Measurement(seconds, peak_kib * 1024 / 1e6)


def measure_alternately(commands: Mapping[str, Command], round_count: int) -> dict[str, Measurement]:
    """Print and return each command's median time and maximum memory over `round_count` runs.

    The commands alternate, so that a temporary slowdown of the machine affects all of them.
    """
    compile_bytecode()
    rounds = [{name: measure_command(command) for name, command in commands.items()} for _ in range(round_count)]
    measurements = {}
    for name in commands:
        seconds = statistics.median(results[name].seconds for results in rounds)
        megabytes = max(results[name].megabytes for results in rounds)
        measurements[name] = Measurement(seconds, megabytes)
        print(f"{name:48}{seconds:8.2f} s{megabytes:8.0f} MB", flush=True)
    return measurements


def check_targets(targets: Sequence[Target]) -> None:
    """Print each value with its bound, and exit with status 1 if any target is missed."""
    print()
    for target in targets:
        verdict = "met" if target.is_met else "MISSED"
        print(f"{target.name:48}{target.value:8.2f}   {target.operator} {target.bound:<6g}{verdict}")
    if not all(target.is_met for target in targets):
        sys.exit(1)
