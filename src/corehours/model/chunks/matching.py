"""Find the records of a `JobSource` that may be the same job, in bounded memory and without reading the others."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import polars as pl

from corehours.common.progress import track_progress
from corehours.model.chunks.source import ROW_INDEX, JobSource
from corehours.model.jobs import attempts, lookup
from corehours.model.jobs.identity import JOB_HASH

KEYS_PER_RANGE = 1_500_000
ROWS_PER_MERGE = 100_000
RANGE_STATISTICS = ("first_job_number", "last_job_number", "fingerprint_count")

_SAMPLES_PER_RANGE = 1000
_MIN_NUMBER, _MAX_NUMBER = -(2**62), 2**62
_HAS_COMPLETE_ID = pl.col("job_id").is_not_null() & pl.col("cut_id").ne_missing(True)
_FIRST, _LAST, _NUMBER = map(pl.col, ("first", "last", "number"))


def derive_job_number() -> pl.Expr:
    """Return the number that a job id starts with. Any other id gets a negative number from its last six bytes."""
    # A measurement's id is its file name, which may change, so the fingerprint takes precedence.
    job_id = pl.coalesce("#" + pl.col("fingerprint"), "job_id")
    number = lookup.extract_job_number(job_id)
    last_bytes = pl.when(number < 0).then(job_id).str.encode("hex").str.tail(12).str.to_integer(base=16)
    return pl.coalesce(-1 - last_bytes, number)


def iter_repeated_records(source: JobSource, chunks: Sequence[int]) -> Iterator[pl.DataFrame]:
    """Yield, with their ROW_INDEX and in order, the records that share an id with another one, which is in `chunks`.

    All records that may be the same job are in the same frame.
    """
    ranges = _get_number_ranges(source)
    is_selected = pl.col("chunk").is_in(pl.Series(chunks, dtype=pl.Int64).implode())
    with track_progress("merging", sum(source.row_counts[chunk] for chunk in chunks), "jobs") as progress:
        for first, end in _split_numbers(source, chunks):
            key_chunks = ranges.filter(is_selected, end > _FIRST, first <= _LAST)["chunk"].unique().sort().to_list()
            keys = source.collect_chunks(key_chunks, partial(_select_keys, first=first, end=end))
            repeated = _find_repeated_keys(source, keys, ranges.remove(is_selected))
            unreported_count = keys.height
            while repeated.height:
                last = repeated["number"][min(ROWS_PER_MERGE, repeated.height) - 1]
                row_count = repeated["number"].search_sorted(last, side="right")
                yield source.gather_rows(repeated[ROW_INDEX][:row_count])
                progress.advance(done_count := unreported_count * row_count // repeated.height)
                repeated, unreported_count = repeated[row_count:], unreported_count - done_count
            progress.advance(unreported_count)


def compare_rows(records: pl.DataFrame, merged: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Return a mask of the `records` that `merged` lacks, and one of its rows that they lack. No row matches twice."""
    hashes, merged_hashes = records.hash_rows(), merged.hash_rows()
    is_kept = hashes.is_in(merged_hashes.implode()) & hashes.is_first_distinct()
    return ~is_kept, ~(merged_hashes.is_in(hashes.implode()) & merged_hashes.is_first_distinct())


def merge_sources(sources: Sequence[JobSource], parsed_jobs: pl.DataFrame | None) -> JobSource:
    """Return one row for each attempt in `sources`, each of which is merged already, and in `parsed_jobs`.

    A record that is equal to its attempt's row stays in its chunk. Only the other rows are held in memory.
    """
    combined, chunks = sources[0], list[int]()
    for source in sources[1:]:
        overlapping_chunks = _find_overlaps(_get_number_ranges(source), _get_number_ranges(combined))
        chunks += (len(combined.row_counts) + chunk for chunk in overlapping_chunks)
        combined = JobSource.concatenate([combined, source])
    if parsed_jobs is not None:
        first_chunk = len(combined.row_counts)
        combined = JobSource.concatenate([combined, JobSource.from_frame(parsed_jobs)])
        chunks += range(first_chunk, len(combined.row_counts))
    removed_rows, new_rows = combined.create_row_mask(), []
    for records in iter_repeated_records(combined, chunks) if chunks else ():
        row_indices = records.drop_in_place(ROW_INDEX)
        merged = attempts.merge_attempts(records)
        is_removed, is_new = compare_rows(records, merged)
        removed_rows.scatter(row_indices.filter(is_removed), True)
        new_rows.append(merged.filter(is_new))
    combined = combined.remove_rows(removed_rows)
    return JobSource.concatenate([combined, JobSource.from_frame(pl.concat(new_rows))]) if new_rows else combined


def _get_number_ranges(source: JobSource) -> pl.DataFrame:
    """Return bounds `first` and `last` of `derive_job_number` for each chunk, cluster and scheduler."""
    first, last, fingerprint_count = map(pl.col, RANGE_STATISTICS)
    has_negative_number = ((first < 0) | (fingerprint_count > 0)).any()
    return (
        source.get_statistics(*RANGE_STATISTICS)
        .group_by("chunk", "cluster", "scheduler")
        .agg(first=pl.when(has_negative_number).then(_MIN_NUMBER).otherwise(first.min()), last=last.max())
        .drop_nulls(["first", "last"])
    )


def _find_overlaps(ranges: pl.DataFrame, other_ranges: pl.DataFrame) -> list[int]:
    """Return the chunks of the `ranges` that overlap one of `other_ranges`. A null cluster matches any."""
    chunks: set[int] = set()
    for (cluster, scheduler), others in other_ranges.group_by("cluster", "scheduler"):
        others = others.select(_FIRST, _LAST).sort(_FIRST)
        greatest_last = pl.concat([pl.Series([_MIN_NUMBER - 1]), others["last"].cum_max()])
        overlapping = ranges.filter(
            (pl.col("cluster") == pl.lit(cluster, pl.String)).fill_null(True),
            pl.col("scheduler").eq_missing(pl.lit(scheduler, pl.String)),
            greatest_last.gather(others["first"].search_sorted(ranges["last"], "right")) >= ranges["first"],
        )
        chunks.update(overlapping["chunk"])
    return sorted(chunks)


def _split_numbers(source: JobSource, chunks: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield half-open ranges of job numbers, each with about KEYS_PER_RANGE records of `chunks`."""
    bounds: list[int] = []
    if sum(source.row_counts[chunk] for chunk in chunks) > KEYS_PER_RANGE:
        step = max(KEYS_PER_RANGE // _SAMPLES_PER_RANGE, 1)
        is_sampled = pl.col(ROW_INDEX) % step == 0
        sample = source.collect_chunks(chunks, lambda jobs: jobs.filter(is_sampled).select(derive_job_number()))
        bounds = sample.to_series().drop_nulls().sort().gather_every(KEYS_PER_RANGE // step)[1:].to_list()
    yield from pairwise(sorted({_MIN_NUMBER, *bounds, _MAX_NUMBER}))


def _select_keys(jobs: pl.LazyFrame, first: int, end: int) -> pl.LazyFrame:
    names = pl.col("cluster", "scheduler").cast(pl.Categorical)
    keys = jobs.filter(_HAS_COMPLETE_ID).select(ROW_INDEX, JOB_HASH, names, number=derive_job_number())
    return keys.filter(_NUMBER.is_between(first, end, closed="left"))


def _find_repeated_keys(source: JobSource, keys: pl.DataFrame, other_ranges: pl.DataFrame) -> pl.DataFrame:
    """Return, sorted by `number`, the `keys` and the rows in the chunks of `other_ranges` that share an id."""
    if other_ranges.height:
        chunks = _find_overlaps(other_ranges, keys.select("cluster", "scheduler", first=_NUMBER, last=_NUMBER))
        has_key = JOB_HASH.is_in(keys["job"].implode()) & _HAS_COMPLETE_ID
        matches = source.collect_chunks(
            chunks, lambda jobs: _select_keys(jobs.filter(has_key), _MIN_NUMBER, _MAX_NUMBER)
        )
        keys = pl.concat([keys, matches])
    return keys.select(ROW_INDEX, _NUMBER).filter(attempts.mark_duplicates(keys["job"])).sort(_NUMBER)
