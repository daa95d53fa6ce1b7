"""The command that writes example data."""

import shlex
from pathlib import Path

import click

from corehours.cli.base_command import OUTPUT_PATH, BaseCommand
from corehours.errors import log_note
lazy from corehours.examples.writer import write_examples


@click.command(cls=BaseCommand)
@click.argument("directory", type=OUTPUT_PATH)
@click.option("--seed", default=0, type=click.IntRange(min=0), help="Seed of the random numbers. Default: 0.")
@click.option("--force", is_flag=True, help="Replace example files that exist with other content.")
def examples(directory: str, seed: int, force: bool) -> None:
    """Write a synthetic year of a computing centre, and example benchmarks.

    \b
    corehours examples demo
    corehours summary demo/sacct.txt --site demo/site.yaml
    """
    write_examples(directory, seed=seed, force=force)
    arguments = ["corehours", "summary", str(Path(directory, "sacct.txt")), "--site", str(Path(directory, "site.yaml"))]
    log_note(f"the synthetic data is in {directory}; start with: {shlex.join(arguments)}")


COMMANDS = [examples]
