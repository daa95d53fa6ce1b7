"""Load files, stores or a live scheduler into the model's tables."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import cast

import polars as pl

from corehours.ingest.sessions import group_sessions
from corehours.model import time_axis
from corehours.model.chunks.source import JobSource
from corehours.model.sessions.session import RecordedSession, Session, concatenate_sessions, deduplicate_sessions
from corehours.model.table_registry import TABLES, create_empty_table
from corehours.model.tables import RecordedTable, StoreVersion, Tables
from corehours.readers import TableBatch, pipeline
from corehours.readers.context import ReadContext, ReadOptions
from corehours.readers.io import files as file_io
from corehours.readers.io.files import Document, File, Source, is_path, iter_documents
from corehours.store import layout
lazy from corehours.journal.state import Submission
lazy from corehours.model.chunks import matching
lazy from corehours.model.chunks.workflow_tasks import add_workflow_tasks
lazy from corehours.schedulers import Query, Scheduler, registry
lazy from corehours.schedulers.history import find_history_start
lazy from corehours.schedulers.scheduler import SETTING_TABLES
lazy from corehours.store import access, coverage, snapshots
lazy from corehours.store.sessions import scan_sessions

type Frame = pl.DataFrame | pl.LazyFrame | JobSource


def create_context(options: ReadOptions) -> ReadContext:
    """Return a context whose readers can format the job ids of a run, which only the schedulers know how to do."""

    # The wrapper defers the import of the registry until a run is read.
    def format_job_id(submission: Submission, job_index: int) -> str:
        return registry.format_job_id(submission, job_index)

    return ReadContext(replace(options, format_job_id=format_job_id))


def load_sources(
    sources: Sequence[Source | file_io.Frame | Document],
    options: ReadOptions | None = None,
    *,
    format: str | None = None,
    cluster: str | None = None,
    session_patterns: Sequence[str] = (),
) -> Tables:
    """Load files, directories, archives, stores, frames and dicts. `session_patterns` select stored sessions."""
    store_directories, file_sources, documents = [], [], []
    for source in sources:
        if isinstance(source, Mapping):
            documents.append(source)
        elif is_path(source) and layout.is_store(path := Path(source).expanduser()):
            store_directories.append(path)
        else:
            file_sources.append(source)

    def iter_files() -> Iterator[File]:
        yield from pipeline.open_sources(file_sources)
        yield from iter_documents(documents)

    return load_files(
        iter_files(),
        options,
        format=format,
        cluster=cluster,
        store_directories=list(dict.fromkeys(store_directories)),
        session_patterns=session_patterns,
    )


def load_live(scheduler: Scheduler, query: Query, strict: bool) -> Tables:
    """Load the response of `scheduler` to `query`. Its capacity and settings are queried only if needed."""
    is_up_to_now, until = query.is_up_to_now, query.until
    options = ReadOptions(timezone="UTC", strict=strict, all_columns=query.all_columns, is_live=True)
    options = replace(options, get_scheduler_version=scheduler.fetch_version)
    tables = load_files(scheduler.run_query(query), options, cluster=query.cluster)
    if is_up_to_now:
        # The window ends at the time of the last response, up to which that counted the running jobs.
        last_end = tables.jobs.select(pl.max("end")).collect().item()
        until = max(until, min(tables.clock.to_timestamp(last_end or 0), datetime.now(UTC)))
    fetch_settings = cache(lambda: scheduler.fetch_settings(query))

    def fetch_setting_table(table: str) -> pl.DataFrame:
        return fetch_settings().get(table, create_empty_table(table))

    @cache
    def fetch_capacity() -> pl.DataFrame:
        capacity = scheduler.fetch_capacity(query)
        clusters = tables.jobs.select(pl.col("cluster").unique()).collect().to_series()
        is_single_cluster = len(clusters) == 1 and capacity["cluster"].n_unique() == 1
        return capacity.with_columns(cluster=pl.lit(clusters[0], pl.String)) if is_single_cluster else capacity

    recorded = {**tables.recorded, "capacity": fetch_capacity}
    recorded |= {table: partial(fetch_setting_table, table) for table in SETTING_TABLES}
    window = None if query.jobs else (query.since, until)
    history_start = find_history_start(tables.jobs, query, is_up_to_now) if scheduler.drops_history else None

    def repeat_query(since: datetime, until: datetime, *, all_jobs: bool = False, users: Sequence[str] = ()) -> Tables:
        scope = replace(query, users=tuple(users), jobs=()) if all_jobs else query
        # Schedulers take whole seconds.
        whole_until = datetime.fromtimestamp(math.ceil(until.timestamp()), UTC)
        return load_live(scheduler, replace(scope, since=since.replace(microsecond=0), until=whole_until), strict)

    return replace(
        tables,
        recorded=recorded,
        window=window,
        history_start=history_start,
        repeat_query=repeat_query,
        fetch_pending_jobs=scheduler.fetch_pending_jobs and partial(scheduler.fetch_pending_jobs, query),
    )


def load_files(
    files: Iterable[File],
    options: ReadOptions | None = None,
    *,
    format: str | None = None,
    cluster: str | None = None,
    store_directories: Sequence[Path] = (),
    session_patterns: Sequence[str] = (),
) -> Tables:
    """Parse `files`, and merge their rows with those of `store_directories`. The default time zone is the local one."""
    options = options or ReadOptions(timezone=time_axis.resolve_timezone(None))
    context = create_context(options)
    parsed_tables, sessions = _parse_files(files, context, format, cluster)
    store_directories = list(dict.fromkeys([*store_directories, *context.source_map.store_directories]))
    has_records = any(isinstance(rows, pl.DataFrame) and rows.height for rows in parsed_tables.values())
    parse_errors = context.diagnostics.report_errors(has_records or bool(sessions))

    formats = dict.fromkeys(map(str, store_directories), "store") | context.source_map.formats
    frames_by_table: dict[str, list[Frame]] = defaultdict(list)
    store_snapshots = [snapshots.open_snapshot(store_directory) for store_directory in store_directories]
    for snapshot in store_snapshots:
        for table, stored_rows in access.scan_tables(snapshot, options.all_columns).items():
            frames_by_table[table].append(stored_rows)
        stored_sessions = scan_sessions(snapshot, session_patterns)
        sessions += stored_sessions
        formats |= {session.source: "store" for session in stored_sessions}

    recorded: dict[str, RecordedTable] = {}
    store_version = None
    if len(store_directories) == 1 and not context.source_map.formats:
        [snapshot] = store_snapshots
        identity = repr((snapshot.compute_digest(), options.all_columns, list(session_patterns)))
        store_version = StoreVersion(snapshot.directory, identity, recorded)
        # A store's rows are merged already, so they stay lazy.
        recorded |= {table: stored_rows for table, [stored_rows] in frames_by_table.items()}
    else:
        for table, rows in parsed_tables.items():
            frames_by_table[table].append(rows)
        recorded |= {table: _merge_frames(table, frames) for table, frames in frames_by_table.items()}
    if "workflow_tasks" in recorded:
        jobs, tasks = (cast(Frame, recorded[table]) for table in ("jobs", "workflow_tasks"))
        source = jobs if isinstance(jobs, JobSource) else JobSource.from_frame(jobs)
        recorded["jobs"], recorded["workflow_tasks"] = add_workflow_tasks(source, tasks.lazy().collect())
    session_tables, session_extent = concatenate_sessions(deduplicate_sessions(sessions))
    recorded |= session_tables
    sources = pl.DataFrame(list(formats.items()), {"source": pl.String, "format": pl.String}, orient="row")
    machine = context.source_map.get_machine(formats)
    tables = Tables(
        recorded,
        options.timezone,
        sources,
        parse_errors,
        context.diagnostics.column_hints,
        machine=machine,
        session_extent=session_extent,
        store_version=store_version,
    )
    if not store_snapshots:
        return tables
    covered = coverage.list_covered_intervals(snapshot.state for snapshot in store_snapshots)
    # A log beside a store may have jobs of any time, so the store's dates no longer limit the window.
    return replace(tables, coverage=covered.clear() if "jobs" in parsed_tables and has_records else covered)


def _parse_files(
    files: Iterable[File], context: ReadContext, format: str | None, cluster: str | None
) -> tuple[dict[str, Frame], list[Session]]:
    sessions: list[Session] = []

    def iter_table_batches() -> Iterator[TableBatch]:
        for item in group_sessions(pipeline.iter_batches(files, context, format), context):
            if isinstance(item, RecordedSession):
                sessions.append(item)
            else:
                yield item

    return {**pipeline.collect_tables(iter_table_batches(), context, cluster)}, sessions


def _merge_frames(table: str, frames: list[Frame]) -> Frame:
    spec = TABLES[table]
    if stores := [rows for rows in frames if isinstance(rows, JobSource)]:
        return matching.merge_sources(stores, None if frames[-1] is stores[-1] else frames[-1].lazy().collect())
    if not spec.merges_on_load:
        return pl.concat([rows.lazy() for rows in frames], how="diagonal")
    collected = [rows if isinstance(rows, pl.DataFrame) else rows.lazy().collect() for rows in frames]
    return spec.merge_rows(pl.concat(collected, how="diagonal"))
