"""Measure a command from Python."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from corehours.common.units import parse_positive_duration
from corehours.errors import UsageError
from corehours.measurement import destination
from corehours.measurement.launch import detect_launch


def measure(
    command: Sequence[str | os.PathLike[str]], file: str | os.PathLike[str], *, every: str | float | None = None
) -> int:
    """Run `command`, and record its resource usage in `file`. Return its exit code, or the negated signal number.

    `every` is the duration of a frame. A separate process does the measuring, so the caller's signal handlers and child
    processes are not affected.
    """
    if isinstance(command, str) or not command:
        raise UsageError("the command must be a list of arguments, such as ['sh', '-c', 'make && make check']")
    destination.require_replaceable(Path(file), detect_launch())
    options = [] if every is None else [f"--every={parse_positive_duration(every):f}"]
    return subprocess.call([sys.executable, "-P", "-m", "corehours", "measure", "-o", file, *options, "--", *command])
