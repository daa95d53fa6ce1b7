"""Run a scheduler's commands, so that a failure is never mistaken for an empty response."""

import io
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from corehours.common.subprocesses import CommandError, CommandStartError, EnvironmentChanges, run_command
from corehours.errors import MissingCommandError, SchedulerError, warn
lazy from corehours.model.scheduler_facts import load_scheduler_facts
lazy from corehours.readers.io.files import File, unpack_stream

DEFAULT_ENVIRONMENT = frozendict(TZ="UTC", LC_ALL="C")

# A command can report on stderr that its server failed or rejected the query, and still exit with status 0.
_SERVER_ERROR_PATTERN = r"(?i)\b(?:error|fatal):.*(?:database|connect|contact)"


@contextmanager
def capture_output(
    command: Sequence[str],
    environment: EnvironmentChanges = DEFAULT_ENVIRONMENT,
    nothing: str | None = None,
    ignored_error: str | None = None,
) -> Iterator[IO[bytes]]:
    """Run `command`, and yield its standard output as a temporary file. Raise SchedulerError if it failed.

    `nothing` is a pattern for the message by which the command reports that there are no jobs; the output is then
    empty. `ignored_error` is a pattern for an error message that leaves the rest of the output valid.
    """
    with tempfile.TemporaryFile() as stdout:
        try:
            process = run_command(command, environment=environment, stdout=stdout, check=False)
        except CommandStartError as error:
            raise MissingCommandError(str(error)) from error
        except CommandError as error:
            raise SchedulerError(str(error)) from error
        stdout.seek(0)
        stdout_head = _decode_as_one_line(stdout.read(200))
        stderr = _decode_as_one_line(process.stderr[:1000])
        has_server_error = bool(stderr) and _is_server_error(stderr)
        if nothing and (re.match(nothing, stdout_head) or (not stdout_head and re.search(nothing, stderr))):
            stdout.truncate(0)
        elif ignored_error and re.search(ignored_error, f"{stderr} {stdout_head}") and not has_server_error:
            pass
        elif process.returncode or has_server_error:
            message = stderr or stdout_head or "no message"
            raise SchedulerError(f"{command[0]} failed (exit status {process.returncode}): {message}")
        elif stderr:
            warn(f"{command[0]} wrote to stderr: {stderr}")
        stdout.seek(0)
        yield stdout


def _is_server_error(message: str) -> bool:
    patterns = (pattern for facts in load_scheduler_facts().values() for pattern in facts.server_error_patterns)
    return any(re.search(pattern, message) for pattern in (_SERVER_ERROR_PATTERN, *patterns))


def _decode_as_one_line(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())


def answer(
    command: Sequence[str],
    environment: EnvironmentChanges = DEFAULT_ENVIRONMENT,
    nothing: str | None = None,
    ignored_error: str | None = None,
) -> Iterator[File]:
    """Yield the output of `command` as a file for the readers, unless it is blank. See `capture_output`."""
    with capture_output(command, environment, nothing, ignored_error) as stdout:
        yield from (file for file in unpack_stream(command[0], stdout) if file.head.strip())


def read_lines(
    command: Sequence[str], environment: EnvironmentChanges = DEFAULT_ENVIRONMENT, nothing: str | None = None
) -> list[str]:
    """Return the stripped, non-blank lines of the output of `command`. See `capture_output`."""
    with capture_output(command, environment, nothing) as stdout, io.TextIOWrapper(stdout, "utf-8", "replace") as text:
        return [line.strip() for line in text if line.strip()]
