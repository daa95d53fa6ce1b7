"""Run an external command to completion: without a shell, with a timeout, and with its exit status checked."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from corehours.common.units import format_duration
from corehours.errors import CorehoursError

DEFAULT_TIMEOUT = 3600

type EnvironmentChanges = Mapping[str, str | None]


class CommandError(CorehoursError):
    """A command timed out or returned a non-zero exit status."""


class CommandStartError(CommandError):
    """A command could not be started, so a retry would fail too."""


def run_command(
    command: Sequence[str | Path],
    *,
    environment: EnvironmentChanges = frozendict(),
    working_directory: Path | None = None,
    stdin: bytes = b"",
    stdout: IO[bytes] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    check: bool = True,
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` and capture its output, or write its standard output to the file `stdout`.

    `environment` is applied on top of `os.environ`; a value of None unsets the variable. With `check=False`, the
    caller examines the exit status.
    """
    variables = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    try:
        process = subprocess.run(
            command,
            input=stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=working_directory,
            env=variables,
            timeout=timeout,
        )
    except (OSError, ValueError) as error:
        raise CommandStartError(f"cannot run {command[0]}: {getattr(error, 'strerror', error)}") from error
    except subprocess.TimeoutExpired as error:
        raise CommandError(f"{command[0]} timed out after {format_duration(timeout)}") from error
    if check and process.returncode:
        stderr = " ".join(process.stderr.decode(errors="replace").split())
        raise CommandError(f"{command[0]} failed (exit status {process.returncode}): {stderr[-1000:] or 'no message'}")
    return process
