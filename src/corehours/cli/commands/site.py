"""The commands that create and check the site file."""

from typing import Any

import click

import corehours
from corehours.cli.base_command import OUTPUT_PATH, BaseCommand
from corehours.cli.options import SOURCE_OPTIONS
from corehours.cli.table_command import TableResult, table_command
from corehours.errors import log_note

_SOURCE_PARAMETERS = ("sources", "site", "timezone", "format", "scheduler", "cluster")
_SOURCE_OPTIONS = (
    *(option for option in SOURCE_OPTIONS if option.name in _SOURCE_PARAMETERS),
    click.Option(["--since"], metavar="TIME", help="Start of the scheduler query. Default: 30 days ago."),
)


def _move_yaml_argument(sources: tuple[str, ...], options: dict[str, Any], name: str) -> tuple[str, ...]:
    """Make an argument such as `site.yaml` the value of the absent option `name`, and return the other `sources`."""
    if options[name] is None:
        options[name] = next((source for source in sources if source.endswith((".yaml", ".yml"))), None)
        return tuple(source for source in sources if source != options[name])
    return sources


@click.command(cls=BaseCommand, params=[*_SOURCE_OPTIONS])
@click.option(
    "-o",
    "file",
    type=OUTPUT_PATH,
    metavar="FILE",
    help="Write to FILE, or - for standard output. Default: the --site FILE, or the user's own site.yaml.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def init(sources: tuple[str, ...], **options: Any) -> None:
    """Write a commented site file from the scheduler, a store or a log.

    \b
    corehours site init
    corehours site init /data/jobs -o /etc/corehours/site.yaml
    """
    sources = _move_yaml_argument(sources, options, "file")
    if path := corehours.init_site(*sources, **options):
        log_note(f"the site file is {path}; complete it, then run `corehours site check`")


@table_command(*_SOURCE_OPTIONS)
def check(sources: tuple[str, ...], **options: Any) -> TableResult:
    """List the mistakes in the site file, and the jobs that it does not describe.

    Finds jobs on unknown nodes or clusters, accounts and users without attributes, and jobs without a price. The exit
    status is 1 if there is any problem.

    \b
    corehours site check
    corehours site check sacct.txt --site site.yaml
    """
    sources = _move_yaml_argument(sources, options, "site")
    problems = corehours.check_site(*sources, **options)
    if problems.is_empty():
        log_note("the site file has no problems")
    return TableResult(problems, has_failed=not problems.is_empty())


@click.group("site", commands=[init, check])
def site_group() -> None:
    """Create and check the site file.

    It holds the time zone, the store, the nodes, prices and power of each cluster, and the tables of departments and
    allocations.

    \b
    corehours site init
    corehours site check
    """


COMMANDS = [site_group]
