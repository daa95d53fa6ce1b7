"""The public functions that read sources, import them into a store, and maintain the store."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import polars as pl

from corehours.errors import UsageError, warn
from corehours.ingest import loader
from corehours.model import time_axis
from corehours.model.names import Names, parse_names
from corehours.model.selection import Selection
from corehours.model.time_axis import TimeSpec
from corehours.readers.context import ReadOptions
from corehours.readers.io.files import Document, Frame, Source, is_path
from corehours.site.defaults import SiteDefaults
from corehours.site.discovery import NO_SITE, SiteSpec
from corehours.trace import Trace
lazy from corehours.bench.runner.engine import poll_runs
lazy from corehours.ingest import deletion, importer
lazy from corehours.journal.state import RunState
lazy from corehours.model.dask_executor import DaskExecutor
lazy from corehours.readers.column_mapping import ColumnMapping, MappingSpec, parse_mapping
lazy from corehours.schedulers import Query, registry
lazy from corehours.store import history, repair, snapshots
lazy from corehours.store.deletion import remove_stored_command_lines
lazy from corehours.store.jobs import compact_jobs

_JOURNAL_FILE_NAME = "corehours-run.jsonl"  # importing it from `journal` would slow down every load


def load(
    *sources: Source | Frame | Document,
    site: SiteSpec | None = None,
    format: str | None = None,
    mapping: MappingSpec | None = None,
    timezone: str | None = None,
    strict: bool = False,
    all_columns: bool = False,
    permissive: bool = False,
    ranks_per_node: int | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    since: TimeSpec | None = None,
    until: TimeSpec | None = None,
    period: str | int | None = None,
    user: Names | None = None,
    job: Names | None = None,
    session: Names | None = None,
    dask: object = None,
) -> Trace:
    """Read `sources` into one Trace. Without a source, read the site's store, or query the scheduler of this machine.

    `site` is the path of the site file, or `none` to use none. The default is `$COREHOURS_SITE`, or else `site.yaml`
    in the user's or the system's configuration directory.

    A source is a file, a directory, an archive, a store, `-` for standard input, a Polars or pandas frame of jobs, or
    a dict with Kronos results. `mapping` names the columns of tables that have other names than `Trace.jobs`.
    `format` overrides the detection of file formats. `timezone` applies to timestamps without a UTC offset and to
    calendar periods; the default is the site's, or else the local one. `strict` turns the warning about an invalid
    record into an error. `all_columns` also reads the raw fields of the format, such as `slurm_qos`.

    `scheduler` selects the scheduler to query. `cluster` is the cluster to query, or the cluster of records that name
    none. `since`, `until`, `period`, `user`, `job` and `session` select as in `Trace.filter`. Here they also narrow the
    query to a scheduler or a store, which is faster, but `user` and `job` then leave the utilization of the machine
    unknown.

    For Kronos runs, `permissive` skips the jobs that have no results, and `ranks_per_node` derives the node count of a
    job from its ranks instead of its hosts.

    `dask` runs the analyses on a Dask cluster. It is the scheduler's address or scheduler file, or a `Client`.
    """
    defaults = SiteDefaults.from_argument(site)
    has_default_timezone = timezone is None and defaults.timezone is None
    timezone = defaults.resolve_timezone(timezone)
    since, until = time_axis.resolve_period(period, since, until, timezone)
    site_facts = defaults.load_site(timezone)
    if sources and scheduler:
        raise UsageError("`scheduler=` queries a live scheduler and takes no source; use `format=` for a file's format")
    column_mapping = _parse_mapping(mapping, sources)
    where = None
    if not sources and not scheduler and (sources := defaults.list_default_sources()) and cluster:
        # The store takes the role of the live query, which covers only this cluster.
        where = pl.col("cluster").fill_null(cluster) == cluster
    if sources:
        options = ReadOptions(
            timezone=timezone,
            strict=strict,
            all_columns=all_columns,
            mapping=column_mapping,
            permissive=permissive,
            ranks_per_node=ranks_per_node,
            run_states=_poll_runs(sources),
        )
        session_patterns = parse_names(session or [])
        tables = loader.load_sources(
            sources, options, format=format, cluster=cluster, session_patterns=session_patterns
        )
        if has_default_timezone and tables.machine.timezone:
            tables = replace(tables, timezone=tables.machine.timezone)
        if dask is not None:
            tables = replace(tables, executor=DaskExecutor(dask))
    elif dask is not None:
        raise UsageError("`dask=` needs a store or files as the source, not a live scheduler")
    else:
        # Parsed once, so that `7d` is the same timestamp in the query and in the selection.
        since, until = _parse_bound(since, timezone), _parse_bound(until, timezone)
        query = Query.from_interval(
            since,
            until,
            users=tuple(parse_names(user or [])),
            jobs=tuple(parse_names(job or [])),
            cluster=cluster,
            all_columns=all_columns,
        )
        tables = replace(
            loader.load_live(registry.find_accounting_scheduler(scheduler), query, strict), timezone=timezone
        )
    if tables.is_empty and sources:
        warn(f"there are no jobs or events in {', '.join(tables.sources['source'])}")
    elif tables.is_empty:
        warn("the scheduler knows of no such jobs")
    tables = defaults.attach_site(tables, site_facts)
    return Trace(Selection(tables)).filter(since=since, until=until, user=user, job=job, session=session, where=where)


def import_into(
    store: str | os.PathLike[str] | None = None,
    *sources: Source | Frame,
    site: SiteSpec | None = None,
    format: str | None = None,
    mapping: MappingSpec | None = None,
    timezone: str | None = None,
    strict: bool = False,
    permissive: bool = False,
    ranks_per_node: int | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    since: TimeSpec | None = None,
    until: TimeSpec | None = None,
    keep_commands: bool = False,
) -> pl.DataFrame:
    """Import `sources` into the directory `store`, which is created if necessary, and return the row counts.

    Without a source, query the scheduler of this machine from `since`, or else from where the last import ended,
    up to `until`. `keep_commands` also stores the jobs' command lines and environments, which may contain secrets.
    The other parameters are those of `load`. Here and in the functions that maintain a store, the default `store` is
    that of the site file `site`.

    Result columns: `table`, `added`, `updated`, `unchanged`.
    """
    if sources and (scheduler or since or until):
        raise UsageError("`scheduler=`, `since=` and `until=` are for a live scheduler; a source is imported in full")
    defaults = SiteDefaults.from_argument(site)
    timezone = defaults.resolve_timezone(timezone)
    store_directory = defaults.resolve_store(store)
    options = ReadOptions(
        timezone=timezone if sources else "UTC",
        strict=strict,
        all_columns=True,
        mapping=_parse_mapping(mapping, sources),
        batch_size=importer.BATCH_SIZE,
        is_live=not sources,
        permissive=permissive,
        ranks_per_node=ranks_per_node,
        run_states=_poll_runs(sources),
    )
    settings = importer.ImportSettings(options, format=format, cluster=cluster, keep_commands=keep_commands)
    if sources:
        return importer.import_sources(store_directory, sources, settings)
    interval = _parse_bound(since, timezone), _parse_bound(until, timezone)
    return importer.import_live(store_directory, registry.find_accounting_scheduler(scheduler), settings, *interval)


def check_store(store: str | os.PathLike[str] | None = None, *, site: SiteSpec | None = None) -> pl.DataFrame:
    """Read every file of `store`, and return a row for each one that is missing or damaged. Nothing is written.

    Result columns: `file`, `problem`, `rows_lost`. The last is true for a data file, which no repair can recover.
    """
    return repair.check_store(_resolve_store(store, site))


def repair_store(
    store: str | os.PathLike[str] | None = None, *, site: SiteSpec | None = None, accept_loss: bool = False
) -> pl.DataFrame:
    """Rebuild the damaged logs of `store` from its other files, and return what `check_store` found before.

    A damaged data file is an error, unless `accept_loss` allows the store to continue without its rows.

    Result columns: `file`, `problem`, `rows_lost`.
    """
    return repair.repair_store(_resolve_store(store, site), accept_loss)


def read_store_log(store: str | os.PathLike[str] | None = None, *, site: SiteSpec | None = None) -> pl.DataFrame:
    """Return a row for each import or other change of `store`, the newest first. The counts are jobs and sessions.

    Result columns: `version`, `time`, `command`, `added`, `updated`, `deleted`, `undoable`, `description`.
    """
    return history.list_changes(snapshots.open_snapshot(_resolve_store(store, site)))


def undo_store_changes(
    store: str | os.PathLike[str] | None = None, *, site: SiteSpec | None = None, version: int | None = None
) -> pl.DataFrame:
    """Revert the change `version` of `store` and all later ones, and return them. The default is the newest change.

    The undo is itself a change, so it can be undone.

    Result columns: `version`, `time`, `command`, `added`, `updated`, `deleted`, `description`.
    """
    return history.undo_changes(_resolve_store(store, site), version)


def delete_from_store(
    store: str | os.PathLike[str] | None = None,
    *,
    site: SiteSpec | None = None,
    user: Names | None = None,
    account: Names | None = None,
    queue: Names | None = None,
    state: Names | None = None,
    job: Names | None = None,
    where: str | pl.Expr | None = None,
    since: TimeSpec | None = None,
    until: TimeSpec | None = None,
    session: Names | None = None,
    run: Names | None = None,
    timezone: str | None = None,
    purge: bool = False,
) -> pl.DataFrame:
    """Delete jobs with their counters, pilot sessions, or benchmark results from `store`, and return the row counts.

    The parameters from `user` to `until` select jobs as in `Trace.filter`. `session` selects sessions by name, and
    `run` the results of benchmark runs by id. `purge` also deletes all earlier versions, so nothing can be undone.

    Result columns: `table`, `deleted`.
    """
    filters: dict[str, object] = {
        "user": user,
        "account": account,
        "queue": queue,
        "state": state,
        "job": job,
        "where": where,
    }
    filters |= {"since": since, "until": until}
    selection = deletion.RowSelection(
        job_filters={name: value for name, value in filters.items() if value is not None},
        session_patterns=parse_names(session or []),
        run_ids=parse_names(run or []),
    )
    defaults = SiteDefaults.from_argument(site)
    timezone = defaults.resolve_timezone(timezone)
    return deletion.delete_selection(
        defaults.resolve_store(store), selection, timezone, defaults.load_site(timezone), purge
    )


def redact_store(store: str | os.PathLike[str] | None = None, *, site: SiteSpec | None = None) -> pl.DataFrame:
    """Remove all command lines and environments from `store`, and return a row for each removed column.

    This also deletes all earlier versions from the disk, so nothing can be undone.

    Result columns: `removed_column`.
    """
    columns = remove_stored_command_lines(_resolve_store(store, site))
    return pl.DataFrame({"removed_column": columns}, {"removed_column": pl.String})


def compact_store(store: str | os.PathLike[str] | None = None, *, site: SiteSpec | None = None) -> pl.DataFrame:
    """Sort the jobs of `store` into files by cluster and time, and drop superseded rows. No query's result changes.

    This migrates a store of format 1, and removes Delta Lake deletion vectors. The counts are those of data files.

    Result columns: `table`, `added`, `deleted`, `unchanged`.
    """
    return compact_jobs(_resolve_store(store, site))


def _resolve_store(store: str | os.PathLike[str] | None, site: SiteSpec | None) -> Path:
    # A specified store can be repaired even while the site file is invalid.
    return SiteDefaults.from_argument(site if store is None else NO_SITE).resolve_store(store)


def _parse_bound(bound: TimeSpec | None, timezone: str) -> datetime | None:
    return None if bound is None else time_axis.parse_timestamp(bound, timezone)


def _parse_mapping(mapping: MappingSpec | None, sources: Sequence[object]) -> ColumnMapping | None:
    if mapping is not None and not sources:
        raise UsageError("`mapping=` names the columns of a table, so it needs a source")
    return None if mapping is None else parse_mapping(mapping)


def _poll_runs(sources: Iterable[object]) -> Mapping[str, RunState]:
    """Return the current state of each run directory among `sources`, by run id."""
    paths = [Path(source).expanduser() for source in sources if is_path(source)]
    run_directories = [path for path in paths if (path / _JOURNAL_FILE_NAME).is_file()]
    return poll_runs(run_directories) if run_directories else {}
