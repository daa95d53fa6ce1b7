"""Delete rows or command lines from a store, by rewriting the files that contain them."""

from pathlib import Path
from uuid import uuid4

import msgspec
import polars as pl

from corehours.common.atomic_write import replace_atomically
from corehours.common.progress import track_progress
from corehours.errors import warn
from corehours.model.chunks.source import ROW_INDEX
from corehours.model.jobs.lookup import JobFilter
from corehours.model.table_registry import TABLES, Storage, list_tables
from corehours.store import command_lines, deletion_vectors, job_files, transactions
from corehours.store.commits import Change
from corehours.store.transactions import Transaction


def delete_jobs(transaction: Transaction, is_deleted: pl.Series, fingerprints: pl.Series) -> None:
    """Delete the jobs whose ROW_INDEX is true in `is_deleted`, and the jobs and counters that have `fingerprints`.

    Superseded rows are deleted too, because they may be earlier records of these jobs.
    """
    has_fingerprint = pl.col("fingerprint").is_in(fingerprints.implode())
    source = job_files.open_job_source(transaction, all_columns=False)
    chunks = source.find_chunks(JobFilter(required_column="fingerprint")) if len(fingerprints) else []
    rows = source.collect_chunks(chunks, lambda jobs: jobs.filter(has_fingerprint).select(ROW_INDEX))
    masks = source.split_row_mask(is_deleted.scatter(rows.to_series(), True))
    paths, files = transaction.list_paths("jobs"), transaction.get_files("jobs")
    with track_progress("deleting", len(paths), "files") as progress:
        for chunk, path in enumerate(paths):
            if chunk in masks or files[path.name].deletion_vector:
                _rewrite_job_file(transaction, path, pl.read_parquet(path, glob=False), masks.get(chunk))
            progress.advance()
    for table in list_tables(Storage.KEYED, Storage.TRACKS):
        if "fingerprint" in TABLES[table].key and len(fingerprints):
            delete_rows(transaction, table, has_fingerprint)


def delete_rows(transaction: Transaction, table: str, condition: pl.Expr) -> int:
    """Delete the rows of `table` that satisfy `condition`, and return their number."""
    return sum(_delete_from_file(transaction, table, path, condition) for path in transaction.list_paths(table))


def _delete_from_file(transaction: Transaction, table: str, path: Path, condition: pl.Expr) -> int:
    rows = pl.scan_parquet(path, glob=False)
    deleted_count: int = rows.select(condition.sum()).collect().item()
    if deleted_count:
        _replace_file(transaction, table, path, rows.remove(condition).collect())
    return deleted_count


def _rewrite_job_file(
    transaction: Transaction, path: Path, rows: pl.DataFrame, is_deleted: pl.Series | None = None
) -> None:
    """Replace the file `path` by its `rows`, except the superseded ones and those in the mask `is_deleted`."""
    files = transaction.get_files("jobs")
    file = files[path.name]
    is_superseded = pl.int_range(pl.len()).is_in(deletion_vectors.decode_rows(file.deletion_vector))
    rows = rows.remove(is_superseded if is_deleted is None else is_superseded | is_deleted)
    transaction.remove_file("jobs", path.name)
    if rows.height:
        transaction.add_file("jobs", name := f"{uuid4().hex}.parquet", rows)
        files[name] = msgspec.structs.replace(files[name], positions=file.positions, is_overflow=file.is_overflow)


def _replace_file(transaction: Transaction, table: str, path: Path, rows: pl.DataFrame) -> None:
    transaction.remove_file(table, path.name)
    if rows.height:
        # The start of a name holds the file's partition and its position in the table.
        prefix, separator, _ = path.name.rpartition("-")
        transaction.add_file(table, f"{prefix}{separator}{uuid4().hex}.parquet", rows)


def remove_stored_command_lines(store_directory: Path) -> list[str]:
    """Remove all command lines and environments, also from earlier versions. Return the columns that held them."""
    with transactions.open_transaction(store_directory) as transaction:
        removed_columns = []
        if jobs := transaction.state.tables.get("jobs"):
            for path in transaction.list_paths("jobs"):
                if (rows := _read_redacted_rows(path)) is not None:
                    _rewrite_job_file(transaction, path, rows)
            removed_columns = command_lines.list_sensitive_columns(jobs.columns)
            jobs.columns = {name: jobs.columns[name] for name in jobs.columns if name not in removed_columns}
        transaction.commit_change(Change("redact", "removed command lines and environments"), purge=True)
        # A file that no commit lists may be the only copy of its jobs, so it is rewritten instead of deleted.
        for path in set(store_directory.glob("jobs/*.parquet")) - set(transaction.list_paths("jobs")):
            _redact_unlisted_file(path)
    return removed_columns


def _read_redacted_rows(path: Path) -> pl.DataFrame | None:
    """Return None for a file that has no sensitive column."""
    rows = pl.scan_parquet(path, glob=False)
    if command_lines.list_sensitive_columns(rows.collect_schema()):
        return command_lines.remove_command_lines(rows.collect())
    return None


def _redact_unlisted_file(path: Path) -> None:
    try:
        rows = _read_redacted_rows(path)
    except pl.exceptions.PolarsError:
        warn(f"{path} cannot be read and may contain command lines; the store does not use it, so delete it")
        return
    if rows is not None:
        with replace_atomically(path) as staging_path:
            rows.write_parquet(staging_path)
