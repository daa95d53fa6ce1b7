"""The commands that import into a store and maintain it."""

import logging
import sys
from typing import Any

import click
lazy import polars as pl

import corehours
from corehours.cli.base_command import INPUT_PATH, BaseCommand
from corehours.cli.options import (
    OUTPUT_OPTIONS,
    SELECTION_OPTIONS,
    SITE_FILE_OPTION,
    SOURCE_OPTIONS,
    convert_empty_to_none,
)
from corehours.cli.table_command import TableResult, table_command
from corehours.errors import log_note
from corehours.output.target import OutputTarget
lazy from corehours.output.display import Display
lazy from corehours.site.defaults import SiteDefaults

_STORE_PARAMETERS = (click.Argument(["store"], type=INPUT_PATH, required=False), SITE_FILE_OPTION)
_IMPORT_OPTIONS = [option for option in SOURCE_OPTIONS if option.name != "dask"]
_DELETE_FILTERS = ("user", "account", "queue", "state", "job", "where", "since", "until", "session", "timezone")
_DELETE_OPTIONS = [option for option in (*SELECTION_OPTIONS, *SOURCE_OPTIONS) if option.name in _DELETE_FILTERS]


@click.command("import", cls=BaseCommand, params=[*_IMPORT_OPTIONS, *OUTPUT_OPTIONS])
@click.option("--store", metavar="DIR", help="Store directory, created if it does not exist. Default: the site's.")
@click.option("--since", metavar="TIME", help="Start of the scheduler query. Default: the end of the last import.")
@click.option("--until", metavar="TIME", help="End of the scheduler query.")
@click.option(
    "--keep-commands", is_flag=True, help="Also store command lines and environments, which may contain secrets."
)
def import_(
    store: str | None, sources: tuple[str, ...], output_format: str | None, file: str | None, **options: Any
) -> None:
    """Merge jobs into a store, for long-term history.

    Every command accepts a store as a source. An import from the scheduler also records the nodes, their downtime and
    the accounts' limits. Without a terminal, it writes only warnings and errors, unless you specify --output.

    \b
    corehours import --store /data/jobs          # in cron
    corehours import old-logs/ --store /data/jobs
    """
    target = OutputTarget.from_options(output_format, file, sources)
    # cron mails every line of output, so only warnings and errors are written there.
    is_quiet = not (sources or output_format or file or sys.stdout.isatty() or sys.stderr.isatty())
    if is_quiet:
        logging.getLogger("corehours").setLevel(logging.WARNING)
    counts = corehours.import_into(store, *sources, **options)
    if not is_quiet:
        target.write_result(counts, Display("UTC"))


@table_command(*_STORE_PARAMETERS)
def check(store: str | None, site: str | None) -> TableResult:
    """List the missing and damaged files of a store.

    Reads every file and writes nothing. The exit status is 1 if a file is damaged.

    \b
    corehours store check /data/jobs
    """
    problems = corehours.check_store(store, site=site)
    if problems.is_empty():
        log_note(f"{store or 'the store'} is intact")
    return TableResult(problems, has_failed=not problems.is_empty())


@table_command(*_STORE_PARAMETERS)
@click.option("--accept-loss", is_flag=True, help="Continue without the rows of damaged data files.")
def repair(store: str | None, site: str | None, accept_loss: bool) -> pl.DataFrame:
    """Rebuild the log of a store from its files.

    Lists the problems that it has repaired. A damaged data file cannot be rebuilt: restore it from a backup, or specify
    --accept-loss and import its sources again.

    \b
    corehours store repair /data/jobs
    """
    problems = corehours.repair_store(store, accept_loss=accept_loss, site=site)
    if problems.is_empty():
        log_note(f"{store or 'the store'} is intact")
    return problems


@table_command(*_STORE_PARAMETERS)
def log(store: str | None, site: str | None) -> TableResult:
    """List the imports and other changes of a store, the newest first.

    \b
    corehours store log /data/jobs --limit 10
    """
    return TableResult(corehours.read_store_log(store, site=site), timezone=SiteDefaults.from_argument(site).timezone)


@table_command(*_STORE_PARAMETERS)
@click.option("--version", type=int, metavar="N", help="Revert version N and all later ones. Default: the newest.")
def undo(store: str | None, site: str | None, version: int | None) -> TableResult:
    """Revert the last import or other change.

    Lists the reverted changes. The undo is itself a change, so a second undo restores them. `store log` shows which
    versions can be undone.

    \b
    corehours store undo /data/jobs
    corehours store undo /data/jobs --version 41
    """
    changes = corehours.undo_store_changes(store, version=version, site=site)
    return TableResult(changes, timezone=SiteDefaults.from_argument(site).timezone)


@table_command(*_STORE_PARAMETERS, *_DELETE_OPTIONS)
@click.option(
    "--run", multiple=True, metavar="IDS", callback=convert_empty_to_none, help="Select benchmark results by run id."
)
@click.option("--purge", is_flag=True, help="Also delete all earlier versions from the disk. This cannot be undone.")
def delete(store: str | None, **options: Any) -> pl.DataFrame:
    """Delete selected jobs, sessions or benchmark results.

    Deletes the jobs that `corehours jobs` lists with the same options, and their counters.

    \b
    corehours store delete /data/jobs --where "cluster = 'test'"
    corehours store delete /data/jobs --user ada --purge
    """
    return corehours.delete_from_store(store, **options)


@table_command(*_STORE_PARAMETERS)
def redact(store: str | None, site: str | None) -> pl.DataFrame:
    """Remove stored command lines and environments.

    Also deletes all earlier versions of the store from the disk, so no change can be undone afterwards.

    \b
    corehours store redact /data/jobs
    """
    return corehours.redact_store(store, site=site)


@table_command(*_STORE_PARAMETERS)
def compact(store: str | None, site: str | None) -> pl.DataFrame:
    """Sort the stored jobs into files by cluster and time.

    Migrates a store of an earlier release, and removes the deletion vectors that scattered updates leave. Prints the
    numbers of data files. Daily imports need no compaction.

    \b
    corehours store compact /data/jobs
    """
    return corehours.compact_store(store, site=site)


@click.group("store", commands=[check, repair, log, undo, delete, redact, compact])
def store_group() -> None:
    """Check, repair and correct a store.

    The default STORE is that of the site file.

    \b
    corehours store log /data/jobs
    corehours store undo /data/jobs
    """


COMMANDS = [import_, store_group]
