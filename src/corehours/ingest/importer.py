"""Import files, or the response of a live scheduler, into a store."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from corehours.errors import SchedulerError, UsageError, format_count, warn
from corehours.ingest import machine
from corehours.ingest.loader import create_context
from corehours.ingest.sessions import group_sessions
from corehours.model.jobs.lookup import JobFilter
from corehours.model.schema import UNFINISHED_STATES
from corehours.model.sessions.session import RecordedSession
from corehours.readers import pipeline
from corehours.readers.context import ReadOptions
from corehours.readers.io.files import File, Frame, Source, is_path
from corehours.readers.source_map import SourceMap
from corehours.store import command_lines, layout, transactions
from corehours.store.access import StoreWriter
from corehours.store.commits import Change
from corehours.store.job_files import open_job_source
lazy from corehours.schedulers import Query, Scheduler

BATCH_SIZE = 150_000
ACCOUNTING_LAG = timedelta(days=1)  # a record may reach the accounting this long after newer ones
_MAX_LOGGED_SOURCES = 3


@dataclass(frozen=True)
class ImportSettings:
    options: ReadOptions
    _: KW_ONLY
    format: str | None
    cluster: str | None
    keep_commands: bool


def import_sources(store_directory: Path, sources: Sequence[Source | Frame], settings: ImportSettings) -> pl.DataFrame:
    """Import `sources`, and return the counts of added, updated and unchanged rows."""
    if stores := [source for source in sources if is_path(source) and layout.is_store(Path(source))]:
        raise UsageError(f"{stores[0]} is a store; import its logs instead, or pass both stores as sources of a query")
    names = [os.fsencode(source).decode(errors="replace") if is_path(source) else "a frame" for source in sources]
    description = ", ".join(names[:_MAX_LOGGED_SOURCES])
    if len(sources) > _MAX_LOGGED_SOURCES:
        description += f" and {len(sources) - _MAX_LOGGED_SOURCES:,} more"
    with _open_writer(store_directory) as writer:
        source_map = _add_files(writer, pipeline.open_sources(sources), settings)
        machine.record_logged_machine(writer, source_map.get_machine(source_map.formats).cores, settings.cluster)
        return _commit_import(writer, description)


def import_live(
    store_directory: Path,
    scheduler: Scheduler,
    settings: ImportSettings,
    since: datetime | None,
    until: datetime | None,
) -> pl.DataFrame:
    """Import the jobs and the machine of `scheduler`, from `since` or else from where the last import ended."""
    options = replace(settings.options, get_scheduler_version=scheduler.fetch_version)
    settings = replace(settings, options=options, format=None)
    with _open_writer(store_directory) as writer:
        cursors, cursor_name = writer.transaction.state.cursors, f"corehours/{scheduler.name}/{settings.cluster or ''}"
        imported_until = datetime.fromtimestamp(cursors[cursor_name], UTC) if cursor_name in cursors else None
        if since is None and imported_until:
            since = imported_until - ACCOUNTING_LAG
        query = Query.from_interval(since, until, cluster=settings.cluster, all_columns=True)
        is_up_to_now = query.is_up_to_now
        _add_files(writer, scheduler.run_query(query), settings)
        machine.record_live_machine(writer, scheduler, query, is_up_to_now)
        # The cursor marks the end of the contiguous history, so it does not move across a gap.
        if imported_until is None or query.since <= imported_until < query.until:
            # An accounting that lags behind, as after an outage, is complete only up to its newest record.
            end = _find_newest_record(writer, query.until) if is_up_to_now else query.until
            start = imported_until or query.since
            cursors[cursor_name] = int(max(start, end or start).timestamp())
        if is_up_to_now:
            _refresh_unfinished_jobs(writer, scheduler, query, settings)
        return _commit_import(writer, f"{scheduler.accounting_command} since {query.since:%Y-%m-%d %H:%M} UTC")


@contextmanager
def _open_writer(store_directory: Path) -> Iterator[StoreWriter]:
    transactions.create_store(store_directory)
    with transactions.open_transaction(store_directory) as transaction:
        yield StoreWriter(transaction)


def _find_newest_record(writer: StoreWriter, until: datetime) -> datetime | None:
    """Return the latest time up to `until` at which one of the added jobs was submitted, started or ended."""
    times = (pl.col(name).filter(pl.col(name) <= until).max() for name in ("submit_time", "start_time", "end_time"))
    newest_time: datetime | None = (
        writer.jobs.open_added_jobs().lazy().select(pl.max_horizontal(times)).collect().item()
    )
    return newest_time


def _refresh_unfinished_jobs(writer: StoreWriter, scheduler: Scheduler, query: Query, settings: ImportSettings) -> None:
    """Query by id the jobs that are stored as pending or running, and that the response to `query` lacked."""
    response = writer.jobs.open_added_jobs().lazy().select("cluster", "job_id").collect()
    clusters = [settings.cluster] if settings.cluster else response["cluster"].drop_nulls().unique().to_list()
    conditions = (
        pl.col("scheduler") == scheduler.name,
        pl.col("state").is_in(UNFINISHED_STATES),
        pl.col("cluster").is_in(clusters).fill_null(True) if clusters else pl.lit(True),
    )
    stored_jobs = open_job_source(writer.transaction, all_columns=False)
    unfinished_jobs = stored_jobs.scan_chunks(stored_jobs.find_chunks(JobFilter(conditions))).filter(
        *conditions, ~pl.col("job_id").is_in(response["job_id"].implode())
    )
    if job_ids := unfinished_jobs.select(pl.col("job_id").unique().sort()).collect().to_series().to_list():
        try:
            _add_files(writer, scheduler.fetch_accounting(replace(query, jobs=tuple(job_ids))), settings)
        except (SchedulerError, UsageError) as error:
            warn(f"cannot update {format_count(len(job_ids), 'unfinished job')} in the store: {error}")


def _add_files(writer: StoreWriter, files: Iterable[File], settings: ImportSettings) -> SourceMap:
    context = create_context(replace(settings.options, reads_stores=False))
    has_records = False
    for item in group_sessions(pipeline.iter_batches(files, context, settings.format), context):
        if isinstance(item, RecordedSession):
            writer.sessions.add_session(item)
            has_records = True
            continue
        table, rows = item
        if isinstance(rows, pl.DataFrame) and "position" in rows:
            if rows.is_empty():
                continue
            rows = pipeline.conform_rows(table, rows, context, settings.cluster)
            has_records = True
        if table == "jobs" and not settings.keep_commands:
            rows = command_lines.remove_command_lines(rows if isinstance(rows, pl.DataFrame) else rows.collect())
        writer.add_rows(table, rows)
    for directory in context.source_map.store_directories:
        if directory.resolve() != writer.transaction.directory.resolve():
            warn(f"skipped {directory}: a store cannot be imported; import its logs instead")
    context.diagnostics.report_errors(has_records)
    return context.source_map


def _commit_import(writer: StoreWriter, description: str) -> pl.DataFrame:
    counts = pl.DataFrame(
        {"table": table, "added": count["added"], "updated": count["updated"], "unchanged": count["unchanged"]}
        for table, count in writer.merge_tables().items()
    )
    if writer.transaction.has_changes and writer.transaction.changes_only_coverage:
        writer.transaction.publish_coverage()
    elif writer.transaction.has_changes:
        added_count, updated_count = counts.select("added", "updated").sum().row(0)
        writer.transaction.commit_change(Change("import", description, added=added_count, updated=updated_count))
    return counts
