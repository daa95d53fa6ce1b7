"""Record in a store what an import shows about the machine: its capacity, its settings, and the time covered."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl

from corehours.model.chunks.source import JobSource
from corehours.model.intervals import END, START
from corehours.model.job_extent import JobExtent
from corehours.model.table_registry import conform_to_table
from corehours.model.tables import Tables
from corehours.store import coverage, machine_history
from corehours.store.access import StoreWriter
from corehours.store.job_files import open_job_source
from corehours.store.transactions import Transaction
lazy from corehours.schedulers import Query, Scheduler
lazy from corehours.schedulers.history import find_history_start

_MIN_RETENTION = timedelta(days=7).total_seconds()  # a scheduler that keeps finished jobs is taken to keep them as long
_MAX_LOG_GAP = timedelta(days=1).total_seconds()  # a log's dates are inferred, so a shorter gap beside it is closed
_CLUSTER = pl.col("cluster")


def record_live_machine(writer: StoreWriter, scheduler: Scheduler, query: Query, is_up_to_now: bool) -> None:
    """Record the machine of `scheduler`. `writer` must have received the response to `query`, and no other jobs."""
    transaction, response = writer.transaction, writer.jobs.open_added_jobs()
    stored_jobs = open_job_source(transaction, all_columns=False).select_groups(pl.col("scheduler") == scheduler.name)
    start, end = query.since.timestamp(), query.until.timestamp()
    # The first import also asks for the capacity during the logs that are already stored.
    first_starts = stored_jobs.get_statistics("first_start_time")
    first_start = None if transaction.state.coverage else first_starts.select(pl.min("first_start_time")).item()
    capacity = scheduler.fetch_capacity(replace(query, since=min(query.since, first_start or query.since)))
    named_clusters = {*capacity["cluster"].drop_nulls(), *response.list_values("cluster").drop_nulls()}
    clusters: list[str | None] = [*named_clusters] or [query.cluster]
    if len(clusters) == 1:
        capacity = capacity.with_columns(_CLUSTER.fill_null(pl.lit(clusters[0], pl.String)))
    machine_history.record_capacity(transaction, capacity, start, math.inf if is_up_to_now else end)
    for table, rows in scheduler.fetch_settings(query).items():
        machine_history.record_settings(transaction, table, rows, clusters, datetime.now(UTC).replace(microsecond=0))

    for cluster in clusters:
        earlier_ends = coverage.get_coverage(transaction.state).filter(_CLUSTER.eq_missing(cluster))["end"]
        cluster_jobs = stored_jobs.select_groups(_CLUSTER.eq_missing(cluster) | _CLUSTER.is_null())
        covered_start = start
        if scheduler.drops_history:
            # On a quiet cluster, the oldest job of the response may have ended long after the last import.
            recent_ends = earlier_ends.filter(earlier_ends > end - _MIN_RETENTION)
            recent_ends = recent_ends if cluster_jobs.count_values("end_time") else recent_ends.clear()
            history_start = find_history_start(response.lazy(), query, is_up_to_now).timestamp()
            covered_start = max(start, min([history_start, *recent_ends]))
        coverage.add_coverage(transaction.state, coverage.build_timeline([(cluster, covered_start, end)]))
        if earlier_ends.is_empty():
            _add_log_coverage(transaction, cluster, cluster_jobs)


def record_logged_machine(writer: StoreWriter, header_cores: int | None, cluster: str | None) -> None:
    """Record what the logs that `writer` received show: the size in a header, and more time of a covered cluster."""
    transaction, jobs = writer.transaction, writer.jobs.open_added_jobs()
    covered_clusters = coverage.get_coverage(transaction.state)["cluster"].unique()
    # The name of a cursor is `corehours/SCHEDULER/CLUSTER`.
    is_live_scheduler = pl.col("scheduler").is_in([name.split("/")[1] for name in transaction.state.cursors])
    for covered_cluster in covered_clusters:
        is_unnamed = _CLUSTER.is_null() & is_live_scheduler & (len(covered_clusters) == 1 or covered_cluster is None)
        is_named = pl.lit(False) if covered_cluster is None else _CLUSTER == covered_cluster
        _add_log_coverage(transaction, covered_cluster, jobs.select_groups(is_named | is_unnamed))
    if header_cores:
        size = jobs.lazy().select(
            pl.min_horizontal("submit_time", "start_time").min().alias("start_time"),
            pl.max_horizontal("submit_time", "end_time").max().alias("end_time"),
            cluster=pl.lit(cluster, pl.String),
            resource=pl.lit("cpu"),
            role=pl.lit("total"),
            amount=header_cores,
        )
        writer.add_rows("capacity", conform_to_table(size.drop_nulls(["start_time", "end_time"]), "capacity"))


def _add_log_coverage(transaction: Transaction, cluster: str | None, recorded_jobs: JobSource) -> None:
    """Add to the coverage of `cluster` the window that `utilization` would infer for `recorded_jobs`."""
    no_rows = pl.DataFrame()
    tables = Tables({"jobs": recorded_jobs}, "UTC", no_rows, no_rows, {})
    extent = JobExtent(tables)
    first_start, last_end = extent.find_run_bounds()
    if first_start is None or last_end is None or tables.clock.is_relative:
        return
    origin = tables.clock.origin.timestamp()
    start, end = (origin + offset for offset in extent.infer_export_interval() or (first_start, last_end))
    covered = coverage.get_coverage(transaction.state).filter(_CLUSTER.eq_missing(cluster))
    start = min([start, *covered.filter(END.is_between(origin + first_start - _MAX_LOG_GAP, start))["end"]])
    end = max([end, *covered.filter(START.is_between(end, origin + last_end + _MAX_LOG_GAP))["start"]])
    coverage.add_coverage(transaction.state, coverage.build_timeline([(cluster, start, end)]))
