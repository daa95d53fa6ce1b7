"""Read and write a whole store, choosing each table's storage from the table registry."""

from collections import Counter, defaultdict

import polars as pl

from corehours.errors import InputError
from corehours.model.chunks.source import JobSource
from corehours.model.table_registry import TABLES, Storage, list_tables
from corehours.store import keyed_tables, tracks
from corehours.store.job_files import open_job_source
from corehours.store.jobs import JobWriter
from corehours.store.sessions import SessionWriter
from corehours.store.snapshots import Snapshot
from corehours.store.transactions import Transaction


def scan_tables(snapshot: Snapshot, all_columns: bool) -> dict[str, pl.LazyFrame | JobSource]:
    """Scan the tables that do not belong to sessions. `all_columns` includes the raw fields of the jobs."""
    tables: dict[str, pl.LazyFrame | JobSource] = {"jobs": open_job_source(snapshot, all_columns)}
    for table in list_tables(Storage.KEYED, Storage.TRACKS):
        if (rows := keyed_tables.scan_table(snapshot, table)) is not None:
            tables[table] = rows
    for table in tables.keys() & {"tracks", "workflow_tasks"}:
        tables[table] = tables[table].lazy().with_columns(source=pl.lit(str(snapshot.directory)))
    return tables


class StoreWriter:
    """Collects the rows of one import, and merges them into `transaction`."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self._pending_rows: dict[str, list[pl.LazyFrame]] = defaultdict(list)
        self.jobs = JobWriter(transaction)
        self.sessions = SessionWriter(transaction)

    def add_rows(self, table: str, rows: pl.DataFrame | pl.LazyFrame) -> None:
        storage = TABLES[table].storage
        if storage is Storage.JOB_RANGES:
            self.jobs.add_jobs(_require_job_ids(rows if isinstance(rows, pl.DataFrame) else rows.collect()))
        elif storage is not Storage.DERIVED:
            self._pending_rows[table].append(rows.lazy())

    def merge_tables(self) -> dict[str, Counter[str]]:
        """Stage the merged files, and return the counts of added, updated and unchanged jobs, sessions and tasks."""
        task_counts: Counter[str] = Counter()
        for table, frames in self._pending_rows.items():
            rows = pl.concat(frames, how="diagonal")
            if TABLES[table].storage is Storage.TRACKS:
                tracks.upsert_tracks(self.transaction, rows)
            else:
                new_rows = rows.collect()
                added_count = keyed_tables.upsert_rows(self.transaction, table, new_rows)
                if table == "workflow_tasks":
                    task_counts.update(added=added_count, unchanged=new_rows["fingerprint"].n_unique() - added_count)
        self.jobs.merge_jobs()
        self.sessions.write_index()
        counts = {"jobs": self.jobs.counts, "sessions": self.sessions.counts, "workflow_tasks": task_counts}
        return {table: count for table, count in counts.items() if count} or {"jobs": Counter()}


def _require_job_ids(jobs: pl.DataFrame) -> pl.DataFrame:
    unidentified_jobs = jobs.filter(pl.col("cut_id") | pl.col("job_id").is_null())
    if not unidentified_jobs.is_empty():
        raise InputError(
            f"{unidentified_jobs['source'][0]}: job ids are missing or truncated, so a store could not distinguish "
            "these jobs; export complete ids, as `sacct -P` does for the field JobID"
        )
    return jobs
