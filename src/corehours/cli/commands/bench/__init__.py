"""The `bench` command group."""

import click

from corehours.cli.commands.bench import comparison, launch, replay, runs


@click.group(commands=[*launch.COMMANDS, *replay.COMMANDS, *runs.COMMANDS, *comparison.COMMANDS])
def bench() -> None:
    """Run and compare benchmarks, and find slow or faulty nodes.

    A RUN is a run directory, or an id from `bench list`. The default is your latest run.

    \b
    corehours bench run examples/stream.yaml
    """


COMMANDS = [bench]
