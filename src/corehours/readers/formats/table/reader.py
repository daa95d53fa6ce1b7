"""Read each table in batches of rows, which are converted in parallel."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from corehours.errors import InputError, log_note
from corehours.readers import TableBatch
from corehours.readers.blocks import Block, map_in_parallel
from corehours.readers.context import ReadContext
from corehours.readers.formats.table import containers, delimited, headers
from corehours.readers.formats.table.batch import Notation
from corehours.readers.formats.table.columns import ColumnPlan, UnmappedTableError, plan_columns
from corehours.readers.formats.table.job_rows import build_jobs
from corehours.readers.io.files import PARQUET_MAGIC, WORKBOOK_MAGIC, File
from corehours.readers.io.spool import open_spool
from corehours.readers.json_scanner import InvalidJsonError
from corehours.site.spreadsheets import normalize_name

_BATCH_ROWS = 150_000


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    """Yield the jobs of `files`. A member of a directory or archive is skipped if it lacks the job columns."""
    source_map = context.source_map
    first_error = None
    for file in files:
        try:
            for jobs in _read_file(file, context):
                yield "jobs", jobs
        except UnmappedTableError as error:
            if not file.is_member:
                raise
            first_error = first_error or error
            del source_map.formats[file.name]
            cause = "it lacks a column of the mapping" if context.options.mapping else "unknown format"
            source_map.skipped_files[file.name] = f"{file.name}: {cause}"
    if first_error and not source_map.formats:
        raise first_error


def _read_file(file: File, context: ReadContext) -> Iterator[pl.DataFrame]:
    mapping = context.options.mapping or {}
    expected_names = ["job_id", *(normalize_name(rule.column) for rule in mapping.values() if rule.column)]
    notation = Notation()
    with open_spool() as spool:
        with _convert_table_errors(file):
            if file.frame is not None:
                parts = [containers.convert_frame(file.frame)]
            elif file.head.startswith(PARQUET_MAGIC):
                parts = [containers.scan_parquet(file)]
            elif file.head.startswith(WORKBOOK_MAGIC):
                parts = [containers.read_workbook(file, expected_names)]
                notation = Notation(is_text=True)
            elif headers.is_json(file.head):
                parts = containers.read_json(file, spool)
            else:
                parts = []
            titles = parts[0].collect_schema().names() if parts else None
        if titles is None:
            yield from _read_delimited_text(file, expected_names, context)
            return
        plan = _plan_columns(file, titles, context)
        batches = _iter_batches(file, parts, plan, context)
        yield from map_in_parallel(lambda batch: build_jobs(batch, plan, notation, context), batches)


def _iter_batches(
    file: File, parts: Sequence[pl.LazyFrame], plan: ColumnPlan, context: ReadContext
) -> Iterator[pl.DataFrame]:
    """Yield the planned columns of `parts`, in the types that all parts have in common, with a `position`."""
    source_map = context.source_map
    source_map.add_file(file.name, unit="row")
    with _convert_table_errors(file):
        parts = [part.select(pl.nth(index).alias(str(index)) for index in plan.column_indices) for part in parts]
        schema = pl.concat(parts, how="vertical_relaxed").collect_schema()
        for part in parts:
            rows = part.cast(schema).collect()
            rows = rows.with_columns(position=pl.int_range(source_map.position, source_map.position + rows.height))
            source_map.position += rows.height
            yield from rows.iter_slices(_BATCH_ROWS)


@contextmanager
def _convert_table_errors(file: File) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, InvalidJsonError) as error:
        raise InputError(f"{file.name}: the table cannot be read: {str(error).partition('\n')[0][:200]}") from error


def _read_delimited_text(file: File, expected_names: Sequence[str], context: ReadContext) -> Iterator[pl.DataFrame]:
    header = headers.find_header(file.head, expected_names)
    if header is None:
        raise UnmappedTableError(
            f"{file.name}: not a table; expected a line of column names, separated by , ; | or tabs"
        )
    plan = _plan_columns(file, header.titles, context)
    notation = Notation(is_text=True, is_csv=True, decimal_mark=None if header.delimiter in ";\t" else ".")

    def parse_block(block: Block[headers.Header]) -> pl.DataFrame:
        return build_jobs(delimited.split_rows(block, plan.column_indices, context), plan, notation, context)

    return map_in_parallel(parse_block, delimited.iter_row_blocks(file, header, context))


def _plan_columns(file: File, titles: Sequence[str], context: ReadContext) -> ColumnPlan:
    if file.is_member and not (context.requested_format or headers.is_export(titles)):
        raise UnmappedTableError(f"{file.name}: unknown format; to read it as a table, name it or specify `format=`")
    plan = plan_columns(file.name, titles, context.options.mapping, all_columns=context.options.all_columns)
    if plan.is_export and "cpu_time_complete" not in plan.rules:
        log_note(f"{file.name} lacks the column cpu_time_complete, so `waste` finds only the jobs that failed")
    return plan
