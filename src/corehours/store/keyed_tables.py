"""Tables whose rows are merged by key, such as `results`. This is the default storage of a registered table."""

import time
from pathlib import Path
from uuid import uuid4

import polars as pl

from corehours.model.table_registry import TABLES, TableSpec
from corehours.store import layout
from corehours.store.snapshots import Snapshot
from corehours.store.transactions import Transaction

COMPLETE_FILE_PREFIX = "complete-"  # of a file that replaced all earlier files of its table

_FILE_INDEX = "file_index"  # null in a new row


def scan_table(snapshot: Snapshot, table: str) -> pl.LazyFrame | None:
    """Return None for a table without rows. Rows keep their original `source`, which tells runs apart."""
    paths = snapshot.list_paths(table)
    return layout.scan_files(paths, TABLES[table].recorded_schema) if paths else None


def read_table(snapshot: Snapshot, table: str) -> pl.DataFrame:
    return layout.scan_files(snapshot.list_paths(table), TABLES[table].recorded_schema).collect()


def replace_table(transaction: Transaction, table: str, rows: pl.DataFrame) -> None:
    """Make `rows` the only rows of `table`."""
    for path in transaction.list_paths(table):
        transaction.remove_file(table, path.name)
    transaction.add_file(table, f"{COMPLETE_FILE_PREFIX}{time.time_ns()}-{uuid4().hex}.parquet", rows)


def upsert_rows(transaction: Transaction, table: str, new_rows: pl.DataFrame) -> int:
    """Merge `new_rows` into `table` by its merge rule. Return the number of rows by which the table grew."""
    spec = TABLES[table]
    stored_paths = transaction.list_paths(table)
    stored_count = _count_rows(transaction, table)
    for prefix, partition in _partition_rows(spec, new_rows.select(spec.columns)).items():
        partition_paths = [path for path in stored_paths if path.name.startswith(prefix)]
        rows, replaced_paths = _merge_partition(spec, partition_paths, partition)
        if rows.height:
            # File names sort in the order of the imports, which keeps the first run first.
            transaction.add_file(table, f"{prefix}{time.time_ns()}-{uuid4().hex}.parquet", rows)
        for path in replaced_paths:
            transaction.remove_file(table, path.name)
    return _count_rows(transaction, table) - stored_count


def _count_rows(snapshot: Snapshot, table: str) -> int:
    return sum(file.row_count for file in snapshot.get_files(table).values())


def _partition_rows(spec: TableSpec, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Group `rows` by the prefix of their file's name."""
    if spec.partition_column is None:
        return {"": rows}
    # Long values may share a prefix, and then share a file.
    prefix = pl.col(spec.partition_column).cast(pl.String).fill_null("None").str.encode("hex").str.head(100) + "-"
    return {str(name): partition for (name,), partition in rows.group_by(prefix.alias("prefix"), maintain_order=True)}


def _merge_partition(spec: TableSpec, paths: list[Path], new_rows: pl.DataFrame) -> tuple[pl.DataFrame, list[Path]]:
    """Return the rows to write, and the files among `paths` that they replace."""
    stored_frames = [
        layout.scan_files([path], spec.recorded_schema).with_columns(pl.lit(index, pl.Int64).alias(_FILE_INDEX))
        for index, path in enumerate(paths)
    ]
    rows = pl.concat(
        [*stored_frames, new_rows.lazy().with_columns(pl.lit(None, pl.Int64).alias(_FILE_INDEX))]
    ).collect()
    # A row that is stored already must not replace itself, whatever its source.
    value_columns = [name for name in spec.columns if name != "source"]
    merged = spec.merge_rows(rows.unique(value_columns, keep="first", maintain_order=True))

    file_index = pl.col(_FILE_INDEX)
    counts_before, counts_after = (frame.group_by(_FILE_INDEX).len().drop_nulls() for frame in (rows, merged))
    replaced_indexes = counts_before.join(counts_after, [_FILE_INDEX, "len"], "anti")[_FILE_INDEX].to_list()
    if spec.partition_column and (replaced_indexes or merged[_FILE_INDEX].has_nulls()):
        replaced_indexes = list(range(len(paths)))
    rows_to_write = merged.filter(file_index.is_null() | file_index.is_in(replaced_indexes)).drop(_FILE_INDEX)
    return rows_to_write, [paths[index] for index in replaced_indexes]
