"""The `bench` command that replays a workload."""

from typing import Any

import click

import corehours
from corehours.cli.base_command import INPUT_PATH
from corehours.cli.commands.bench.options import CREATION_OPTIONS, MAX_WAIT_OPTION, detach_option
from corehours.cli.commands.bench.progress import execute_run
from corehours.cli.table_command import TableResult, table_command


@table_command(click.Argument(["replayed_file"], type=INPUT_PATH, metavar="FILE"), *CREATION_OPTIONS, MAX_WAIT_OPTION)
@click.option(
    "--cores-per-node", type=int, metavar="N", help="Cores to use on each node. Default: the partition's usual size."
)
@click.option("--time-limit", metavar="DURATION", help="Time limit of the jobs of a schedule, which specifies none.")
@detach_option
@click.option("--dry-run", is_flag=True, help="Show the jobs and their cost, and submit nothing.")
def replay(replayed_file: str, *, detach: bool, dry_run: bool, **options: Any) -> TableResult | None:
    """Run a workload as synthetic jobs, and compare the replay with its plan.

    FILE is a workload that `corehours workload` wrote, or a Kronos .kschedule file.

    \b
    corehours bench replay mix.yaml --partition compute --dry-run
    corehours bench replay mix.yaml --partition compute --run-dir runs/new --detach
    """
    if dry_run:
        return TableResult(corehours.bench.replay(replayed_file, dry_run=True, **options), hidden_columns=["script"])
    return execute_run(corehours.bench.start_replay(replayed_file, **options), detach=detach)


COMMANDS = [replay]
