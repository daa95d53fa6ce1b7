"""The command that records the resource usage of another command."""

from pathlib import Path

import click

from corehours.cli.base_command import BaseCommand
from corehours.common.units import parse_positive_duration
from corehours.errors import UsageError
lazy from corehours.measurement import wrapper


@click.command(cls=BaseCommand, context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "file",
    required=True,
    metavar="FILE",
    help="Measurement file. A directory for several ranks or array tasks.",
)
@click.option(
    "--every", metavar="DURATION", help="Sampling interval. Default: 1s, and shorter during the first ten seconds."
)
@click.argument("command", nargs=-1, required=True)
def measure(file: str, every: str | None, command: tuple[str, ...]) -> None:
    """Record the resource usage of a command and its children.

    \b
    corehours measure -o solver.measured -- ./solver input.nml
    srun corehours measure -o solver.measured -- ./solver input.nml
    """
    if file in ("-", ""):
        raise UsageError("-o needs a file, because standard output belongs to the measured command")
    wrapper.wrap_command(command, Path(file), None if every is None else parse_positive_duration(every))


COMMANDS = [measure]
