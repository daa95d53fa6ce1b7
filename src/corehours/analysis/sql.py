"""Direct access to the model's tables, by name or through SQL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from corehours.analysis.listing import map_entities
from corehours.errors import UsageError, format_unknown_name, require_known
from corehours.model import sql_dialect
from corehours.model.batches import RowStream, scan_batches
from corehours.model.jobs.lookup import JobFilter
from corehours.model.partitions import split_selection
from corehours.model.selection import Selection
from corehours.model.table_registry import TABLES

_PARTITIONED_TABLES = ("jobs", "entities", "events", "holds")


def get_table(selection: Selection, name: str, *, all_columns: bool = False) -> pl.DataFrame:
    """Return the result of `Trace.table`: the whole table, regardless of the selection."""
    require_known("table", [name], _list_public_tables())
    table = selection.tables.get_table(name)
    return (table if all_columns else table.select(TABLES[name].columns)).collect()


def stream_query(selection: Selection, query: str) -> RowStream:
    """Return the result of `Trace.sql`."""
    # Some tables are costly to build, so register only those that the query mentions.
    mentioned_names = [name for name in _list_public_tables() if re.search(rf"(?i)\b{name}\b", query)]
    tables = {name: _scan_table(selection, name) for name in mentioned_names}

    @contextmanager
    def explain_errors() -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError as error:
            raise UsageError(f"cannot run the query: {_explain_error(error, tables)}") from error

    with explain_errors():
        result = pl.SQLContext(tables).execute(sql_dialect.translate_sql(query, selection.tables.timezone))
        result = _convert_timestamps(result, "UTC")
        schema = result.collect_schema()

    def iter_batches() -> Iterator[pl.DataFrame]:
        with explain_errors():
            batches = iter(result.collect_batches())
            yield next(batches, schema.to_frame())
            yield from batches

    return RowStream.from_batches(schema.names(), iter_batches)


def _scan_table(selection: Selection, name: str) -> pl.LazyFrame:
    if name not in _PARTITIONED_TABLES or not selection.tables.has_jobs:
        return _select_rows(selection, name)

    def iter_batches(columns: list[str] | None, predicate: pl.Expr | None) -> Iterator[pl.DataFrame]:
        if name == "jobs":
            return split_selection(selection, relative_size=0.25).map_step(_collect_rows, name, columns, predicate)
        return map_entities(selection, _collect_rows, name, columns, predicate)

    no_jobs = replace(selection, tables=selection.tables.select_jobs(JobFilter(), []))
    return scan_batches(_select_rows(no_jobs, name).collect_schema(), iter_batches)


def _collect_rows(
    partition: Selection, name: str, columns: list[str] | None, predicate: pl.Expr | None
) -> pl.DataFrame:
    rows = _select_rows(partition, name).filter(True if predicate is None else predicate)
    return rows.select(pl.all() if columns is None else columns).collect()


def _convert_timestamps(table: pl.LazyFrame, timezone: str) -> pl.LazyFrame:
    return table.with_columns(pl.selectors.datetime(time_zone="*").dt.convert_time_zone(timezone))


def _list_public_tables() -> list[str]:
    return [name for name, spec in TABLES.items() if spec.is_public]


def _select_rows(selection: Selection, name: str) -> pl.LazyFrame:
    """Return the table `name` as queries see it: without the rows of entities that are not selected."""
    table = selection.tables.get_table(name)
    # The capacity is not filtered: its `entity` is the pilot that provides it, and null for a cluster.
    if name != "capacity" and "entity" in table.collect_schema():
        table = table.filter(selection.is_selected)
        if selection.has_time_limits:
            entities = selection.filter_to_window(selection.entities.select("entity", "start", "end").collect())
            table = table.filter(pl.col("entity").is_in(entities["entity"].implode()))
    if name == "jobs":
        table = _add_selected_amounts(selection, table).drop("uid", "type", "parent", "start", "end")
    else:
        table = table.select(*TABLES[name].columns, pl.col("^(?:time|start|end)$"))
    return _convert_timestamps(table, selection.tables.timezone)


def _add_selected_amounts(selection: Selection, jobs: pl.LazyFrame) -> pl.LazyFrame:
    """Add the amounts that `usage` sums: those of each job's part in the selected time and on the selected nodes."""
    amounts = {"core_hours": "cores", "gpu_hours": "gpus", "billing_hours": "billing"}
    hours = {name: pl.col(amount) * pl.col("duration") * selection.weight / 3600 for name, amount in amounts.items()}
    jobs = jobs.with_columns(**hours, weight=selection.weight)
    if selection.has_time_limits:
        selected_parts = jobs.with_columns(pl.col("start", "end").clip(selection.window_start, selection.until))
        jobs = selection.tables.pricing.add_cost(selected_parts)
    return jobs.with_columns(pl.col("cost", "unpriced_core_hours", "energy_kwh") * pl.col("weight")).drop("weight")


def _explain_error(error: Exception, tables: dict[str, pl.LazyFrame]) -> str:
    """Return the first line of a Polars error, or the closest names if it is about an unknown column or table."""
    message = str(error).splitlines()[0]
    if match := re.search('unable to find column "(.*?)"', message):
        return format_unknown_name(
            "column", match[1], (column for table in tables.values() for column in table.collect_schema())
        )
    if match := re.search("relation '(.*?)' was not found", message):
        return format_unknown_name("table", match[1], _list_public_tables())
    return message
