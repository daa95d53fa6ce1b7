"""Turn files into tables: detect their formats, run the readers, and collect the batches that they yield."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from itertools import groupby
from operator import itemgetter

import polars as pl

from corehours.model.jobs import attempts
from corehours.model.nodelists import folding
from corehours.model.table_registry import conform_to_table
from corehours.readers.blocks import FrameBuffer
from corehours.readers.context import ReadContext, ReadOptions, TableBatch
from corehours.readers.detection import detect_formats
from corehours.readers.io import files as file_io
from corehours.readers.io.files import File, Frame, Source
from corehours.readers.registry import DIRECTORY_LAYOUTS


def open_sources(sources: Iterable[Source | Frame]) -> Iterator[File]:
    """Yield the files in `sources`, except for the paths that a format declares irrelevant."""
    return file_io.iter_files(sources, DIRECTORY_LAYOUTS)


def iter_batches(
    files: Iterable[File], context: ReadContext, requested_format: str | None = None
) -> Iterator[TableBatch]:
    """Pass consecutive files of one format to its reader, and yield the batches of all readers and collectors."""
    try:
        detected_files = detect_formats(files, context, requested_format)
        for file_format, group in groupby(detected_files, key=itemgetter(0)):
            context.diagnostics.column_hints |= file_format.column_hints
            context.diagnostics.timestamp_hint = file_format.timestamp_hint
            yield from file_format.read((file for _, file in group), context)
        for collector in context.collectors.values():
            yield from collector.iter_batches()
    finally:
        # After an error, the generator still holds the current file open.
        if isinstance(files, Generator):
            files.close()


def conform_rows(table: str, rows: pl.DataFrame, context: ReadContext, cluster: str | None = None) -> pl.DataFrame:
    """Replace the `position` of `rows` by a `source`, and apply the schema of `table`.

    `cluster` is the default for jobs whose record names no cluster.
    """
    rows = rows.with_columns(source=context.source_map.get_file_names(rows["position"])).drop("position")
    conformed = conform_to_table(rows.lazy(), table)
    if table in ("jobs", "workflow_tasks") and cluster:
        conformed = conformed.with_columns(pl.col("cluster").fill_null(pl.lit(cluster)))
    return conformed.collect(engine="in-memory")


def collect_tables(
    batches: Iterable[TableBatch], context: ReadContext, cluster: str | None = None
) -> dict[str, pl.DataFrame | pl.LazyFrame]:
    """Concatenate `batches` into one frame for each table. The result always has a `jobs` table, not yet merged.

    Batches with a `position` give a conformed DataFrame in file order, and other batches a LazyFrame.
    """
    buffers: dict[str, FrameBuffer] = defaultdict(FrameBuffer)
    buffers["jobs"].append_frame(pl.DataFrame(schema={"position": pl.Int64}))
    lazy_frames: dict[str, list[pl.LazyFrame]] = defaultdict(list)
    for table, rows in batches:
        if isinstance(rows, pl.DataFrame) and "position" in rows:
            buffers[table].append_frame(rows)
        else:
            lazy_frames[table].append(rows.lazy())
    return {
        **{table: conform_rows(table, buffer.pop_rows(), context, cluster) for table, buffer in buffers.items()},
        **{table: pl.concat(frames) for table, frames in lazy_frames.items()},
    }


def read_live_jobs(files: Iterable[File]) -> pl.DataFrame:
    """Return the merged jobs in a live scheduler's response, whose timestamps are in UTC."""
    context = ReadContext(ReadOptions(timezone="UTC", is_live=True))
    batches = iter_batches(files, context)
    jobs = collect_tables(batches, context)["jobs"]
    assert isinstance(jobs, pl.DataFrame)
    context.diagnostics.report_errors(has_records=not jobs.is_empty())
    merged = attempts.merge_attempts(jobs)
    return merged.with_columns(node_list=folding.fold_node_lists(merged["node_list"]))
