"""Delete from a store what a user's filters select."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from corehours.errors import UsageError
from corehours.ingest import loader
from corehours.model.filters import filter_selection
from corehours.model.partitions import map_partitions
from corehours.model.selection import Selection
from corehours.model.site import Site
from corehours.model.table_registry import TABLES, Storage, list_tables
from corehours.readers.context import ReadOptions
from corehours.store import coverage, deletion, sessions, transactions
from corehours.store.commits import Change
from corehours.store.transactions import Transaction


class RowSelection(NamedTuple):
    job_filters: Mapping[str, Any]  # arguments of `filter_selection`
    session_patterns: Sequence[str]
    run_ids: Sequence[str]


def delete_selection(
    store_directory: Path, selection: RowSelection, timezone: str, site: Site, purge: bool
) -> pl.DataFrame:
    """Delete the selected rows in one transaction, and return their number for each table."""
    if sum(map(bool, selection)) != 1:
        raise UsageError(
            "select one kind of row to delete: jobs with filters such as `user=` or `where=`, sessions with "
            "`session=`, or benchmark results with `run=`"
        )
    with transactions.open_transaction(store_directory) as transaction:
        if selection.job_filters:
            table, count = "jobs", _delete_jobs(transaction, selection.job_filters, timezone, site, purge)
            # The log omits the values, which may be the personal data that is being deleted.
            description = f"jobs by {', '.join(selection.job_filters)}"
        elif patterns := selection.session_patterns:
            table = description = "sessions"
            count = sessions.delete_sessions(transaction, lambda name: any(fnmatchcase(name, p) for p in patterns))
        else:
            table = description = "results"
            count = deletion.delete_rows(transaction, table, pl.col("run").is_in(selection.run_ids))
        if transaction.has_changes or purge:
            transaction.commit_change(Change("delete", description, deleted=count), purge=purge)
    return pl.DataFrame({"table": [table], "deleted": [count]})


def _delete_jobs(transaction: Transaction, filters: Mapping[str, Any], timezone: str, site: Site, purge: bool) -> int:
    # If this loads a newer version than that of `transaction`, the commit fails.
    tables = loader.load_sources([transaction.directory], ReadOptions(timezone=timezone, all_columns=True))
    selection = filter_selection(Selection(replace(tables, site=site)), **filters)
    is_deleted, fingerprint_parts = tables.job_source.create_row_mask(), []
    for jobs in map_partitions(selection, _select_rows):
        is_deleted.scatter(jobs["row_index"].sort(), True)
        fingerprint_parts.append(jobs["fingerprint"].drop_nulls())
    count = int(is_deleted.sum())
    # A measured command that ran within a selected job is a part of that job, and so is a workflow task.
    parts = [tables.tracks.select("fingerprint", row_index=tables.job_index)] if "tracks" in tables.recorded else []
    if "workflow_tasks" in tables.recorded:
        parts.append(tables.get_table("workflow_tasks").select("fingerprint", row_index="job_row").drop_nulls())
    for rows in pl.collect_all(parts):
        fingerprint_parts.append(rows["fingerprint"].filter(is_deleted.gather(rows["row_index"])))
    if count or purge:
        deletion.delete_jobs(transaction, is_deleted, pl.concat(fingerprint_parts).unique())
    _delete_machine_records(transaction, selection)
    return count


def _select_rows(partition: Selection) -> pl.DataFrame:
    end = pl.when(pl.col("state") == "pending").then(float("inf")).otherwise("end")
    jobs = partition.jobs.select("fingerprint", "start", end=end, row_index=partition.tables.job_index).collect()
    return partition.filter_to_window(jobs).select("fingerprint", "row_index")


def _delete_machine_records(transaction: Transaction, selection: Selection) -> None:
    """Remove the deleted time from the coverage, and delete the rows of entirely deleted clusters or accounts."""
    if len(selection.cluster_conditions) == len(selection.conditions):
        origin = selection.tables.clock.origin.timestamp()
        clusters = coverage.get_coverage(transaction.state).filter(True, *selection.conditions)
        coverage.remove_coverage(
            transaction.state, clusters.with_columns(start=origin + selection.since, end=origin + selection.until)
        )
    columns = {*condition.meta.root_names() for condition in selection.conditions}
    if columns and columns <= {"cluster", "account"} and not selection.has_time_limits:
        for table in list_tables(Storage.KEYED):
            if columns.issubset(TABLES[table].key):
                deletion.delete_rows(transaction, table, pl.all_horizontal(selection.conditions))
