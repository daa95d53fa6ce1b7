"""Write the library's errors, warnings and notes to standard error, with options in place of Python parameters."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import click

from corehours.common import progress
from corehours.errors import CorehoursWarning
lazy from corehours.cli.progress_line import ProgressLine
lazy from corehours.common.escaping import escape_control_characters

# The parameters for which a search of the other commands would find no option, or the wrong one.
_FALLBACK_OPTIONS = {"before": "--reference", "nodes": "-w"}

# A message quotes the user's text, such as a job name, so a quoted string matches as a whole and is left unchanged.
_PARAMETER_OR_QUOTED_TEXT = r"""(?x)
    (?<![^\s(]) `(?P<name>[a-z_]+) = (?P<value>[^`]*)` (?=[.,;:)]*(?:\s|$))
    | (?<!\w) (?P<quote>['"]) (?:\\.|(?!(?P=quote))[^\\])* (?P=quote)
"""


class MessageWriter(logging.Handler):
    """Writes each distinct message once. It is the `obj` of the Click context, where a command registers itself."""

    def __init__(self, program: click.Group) -> None:
        super().__init__()
        self.running_command: click.Command | None = None
        self._program = program
        self._written_messages: set[str] = set()

    def write_message(self, severity: str, message: str) -> None:
        if message not in self._written_messages:
            self._written_messages.add(message)
            text = translate_parameters(message, self._program, self.running_command)
            with progress.hide_progress():
                click.echo(f"{severity}: {escape_control_characters(text)}", err=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.write_message("note", record.getMessage())

    @contextmanager
    def capture_library_messages(self) -> Iterator[None]:
        """Write the library's warnings, log records and progress while the context is active."""
        logger = logging.getLogger("corehours")
        logger.addHandler(self)
        logger.setLevel(logging.INFO)
        try:
            with warnings.catch_warnings(), _display_progress():
                warnings.simplefilter("always", CorehoursWarning)
                warnings.showwarning = lambda message, *_, **__: self.write_message("warning", str(message))
                yield
        finally:
            logger.removeHandler(self)


@contextmanager
def _display_progress() -> Iterator[None]:
    if sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        with closing(ProgressLine(sys.stderr)) as line, progress.install_display(line):
            yield
    else:
        yield


def translate_parameters(message: str, program: click.Group, running_command: click.Command | None) -> str:
    """Replace each Python parameter in `message` by its option: `` `every=1s` `` becomes `--every 1s`.

    An option is found by the name under which Click passes its value, so that name must be the library's parameter.
    The options of `running_command` take precedence over those of the other commands of `program`.
    """

    def format_option(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if name is None:
            return match[0]
        option = (
            _find_option(name, [running_command] if running_command else [])
            or _FALLBACK_OPTIONS.get(name)
            or _find_option(name, _iter_commands(program))
        )
        if option is None:
            return match[0]
        return option if value in ("", "True") else f"{option} {value.strip('\'"')}"

    return re.sub(_PARAMETER_OR_QUOTED_TEXT, format_option, message) if "`" in message else message


def _find_option(parameter_name: str, commands: Iterable[click.Command]) -> str | None:
    """Return the first option of `commands` that sets `parameter_name`, in its long spelling if it has one."""
    for command in commands:
        for parameter in command.params:
            if isinstance(parameter, click.Option) and parameter.name == parameter_name:
                return next((spelling for spelling in parameter.opts if spelling.startswith("--")), parameter.opts[0])
    return None


def _iter_commands(group: click.Group) -> Iterator[click.Command]:
    for name in group.list_commands(click.Context(group)):
        command = group.commands[name]
        if isinstance(command, click.Group):
            yield from _iter_commands(command)
        else:
            yield command
