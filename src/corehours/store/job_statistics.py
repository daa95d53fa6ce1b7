"""Keep the statistics of the jobs' files current. They are stored in segments, so that a commit rewrites few."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import polars as pl

from corehours.common.progress import track_progress
from corehours.model.chunks.source import ROW_INDEX, get_partition_rows
from corehours.model.chunks.statistics import KEY_COLUMNS, LISTED_COLUMNS, STATISTICS, summarize_jobs
from corehours.store import deletion_vectors, job_files
from corehours.store.layout import STATISTICS_TABLE
from corehours.store.snapshots import Snapshot

FILES_PER_SEGMENT = 128

_GROUP_KEY = ["file", *KEY_COLUMNS]
_UNSEEN_COLUMNS = [job_files.UNSEEN_PREFIX + column for column in LISTED_COLUMNS]
_OPEN_BOUNDS = ("since", "until")  # null if any job's is


def update_statistics(snapshot: Snapshot, base: Snapshot, add_segment: Callable[[pl.DataFrame], None]) -> list[Path]:
    """Add the segments that `snapshot`, a change of `base`, needs. Return the segments that they replace.

    The statistics of a file are current while it has their `superseded_count`. Only the other files are read.
    """
    counts = {name: file.superseded_count for name, file in snapshot.get_files("jobs").items()}
    missing_keys, foreign_paths, stale_paths, small_paths = set(counts.items()), [], [], []
    for path in snapshot.list_paths(STATISTICS_TABLE):
        segment = pl.scan_parquet(path, glob=False)
        if segment.collect_schema().names() != [
            "superseded_count",
            *_GROUP_KEY,
            *STATISTICS,
            *_UNSEEN_COLUMNS,
        ]:  # Another release wrote it.
            foreign_paths.append(path)
            continue
        keys = set(segment.select("file", "superseded_count").collect().iter_rows())
        if not keys <= missing_keys:
            stale_paths.append(path)
        elif len(keys) < FILES_PER_SEGMENT // 2:
            small_paths.append(path)
        missing_keys -= keys
    if not (missing_keys or stale_paths):
        return foreign_paths
    parts: list[pl.DataFrame] = []
    for part in _iter_statistics(snapshot, base, stale_paths + small_paths, {name for name, _ in missing_keys}):
        parts.append(part.select(*_GROUP_KEY, *STATISTICS))
        if sum(rows["file"].n_unique() for rows in parts) >= FILES_PER_SEGMENT:
            add_segment(_build_segment(pl.concat(parts), counts))
            parts.clear()
    if any(map(len, parts)):
        add_segment(_build_segment(pl.concat(parts), counts))
    return foreign_paths + stale_paths + small_paths


def _iter_statistics(
    snapshot: Snapshot, base: Snapshot, paths: list[Path], missing_names: set[str]
) -> Iterator[pl.DataFrame]:
    """Yield the current statistics of the files in the segments `paths`, and of the files `missing_names`."""
    for path in paths:
        stored = pl.read_parquet(path, glob=False).filter(pl.col("file").is_in(snapshot.list_names("jobs")))
        is_stale = pl.col("file").is_in(missing_names)
        yield stored.remove(is_stale)
        yield (updated := _subtract_superseded_rows(snapshot, base, stored.filter(is_stale)))
        missing_names = missing_names - set(updated["file"])
    yield from _iter_summaries(snapshot, missing_names, list(STATISTICS))


def _build_segment(statistics: pl.DataFrame, superseded_counts: dict[str, int]) -> pl.DataFrame:
    statistics = statistics.with_columns(pl.col(LISTED_COLUMNS).list.sort())  # This halves their compressed size.
    return statistics.select(
        pl.col("file").replace_strict(superseded_counts, return_dtype=pl.Int64).alias("superseded_count"),
        pl.all(),
        *(_list_unseen_values(statistics[column]) for column in LISTED_COLUMNS),
    )


def _list_unseen_values(lists: pl.Series) -> pl.Series:
    """Return `lists` with each value only at its first occurrence."""
    values = lists.to_frame("value").with_row_index().explode("value")
    values = values.with_columns(is_unseen=pl.col("value").is_first_distinct())
    unseen = values.group_by("index", maintain_order=True).agg(pl.col("value").filter(pl.col("is_unseen")))
    return unseen["value"].alias(job_files.UNSEEN_PREFIX + lists.name)


def _subtract_superseded_rows(snapshot: Snapshot, base: Snapshot, statistics: pl.DataFrame) -> pl.DataFrame:
    """Update the `statistics` of `base`, without a scan of all columns.

    A file is omitted if a row that `snapshot` supersedes has one of its bounds.
    """
    if statistics.is_empty():
        return statistics
    count_names = [name for name in STATISTICS if name.endswith("_count")]
    bound_names = [name for name in STATISTICS if name.startswith(("first_", "last_")) and name not in count_names]
    removed = _summarize_superseded_rows(
        snapshot, base, set(statistics["file"]), [*count_names, *bound_names, *_OPEN_BOUNDS]
    )
    has_bound = pl.any_horizontal(
        *(pl.col(name) == pl.col(f"{name}_right") for name in (*bound_names, *_OPEN_BOUNDS)),
        *(pl.col(f"{name}_right").is_null() & pl.col("job_count_right").is_not_null() for name in _OPEN_BOUNDS),
    )
    updated = (
        statistics.join(removed, _GROUP_KEY, "left", nulls_equal=True)
        .remove(has_bound.any().over("file"))
        .with_columns(pl.col(name) - pl.col(f"{name}_right").fill_null(0) for name in count_names)
        .select(removed.columns)
    )
    other_names = [name for name in STATISTICS if name not in removed.columns]
    recomputed = pl.concat(_iter_summaries(snapshot, set(updated["file"]), other_names))
    return updated.join(recomputed, _GROUP_KEY, nulls_equal=True)


def _summarize_superseded_rows(
    snapshot: Snapshot, base: Snapshot, file_names: set[str], names: Sequence[str]
) -> pl.DataFrame:
    source, base_names = (
        job_files.open_job_source(base, all_columns=False),
        base.list_names("jobs"),
    )
    files, row_indices = snapshot.get_files("jobs"), list[int]()
    for name, first_row in zip(base_names, accumulate(source.row_counts, initial=0), strict=False):
        if name in file_names:
            row_indices += (first_row + row for row in deletion_vectors.decode_rows(files[name].deletion_vector))
    # The base version omits the rows that were already superseded.
    rows = source.gather_rows(pl.Series(row_indices, dtype=pl.get_index_type())).lazy()
    statistics = summarize_jobs(rows.with_columns(chunk=source.find_chunk_indices(pl.col(ROW_INDEX))), names)
    return _name_files(statistics.collect(), base_names)


def _iter_summaries(snapshot: Snapshot, file_names: set[str], names: Sequence[str]) -> Iterator[pl.DataFrame]:
    source, all_names = job_files.open_job_source(snapshot, all_columns=False), snapshot.list_names("jobs")
    chunks = [chunk for chunk, name in enumerate(all_names) if name in file_names]
    with track_progress("indexing", len(chunks), "files") as progress:
        for group in source.group_chunks(chunks, get_partition_rows()):
            yield _name_files(source.summarize_chunks(group, names), all_names)
            progress.advance(len(group))


def _name_files(statistics: pl.DataFrame, file_names: list[str]) -> pl.DataFrame:
    return statistics.with_columns(file=pl.lit(pl.Series(file_names, dtype=pl.String)).gather("chunk")).drop("chunk")
