"""The `tracks` table. A large import has one file for each metric, and the files of small imports are merged."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from uuid import uuid4

import polars as pl

from corehours.model import counters
from corehours.model.table_registry import TABLES
from corehours.store import deletion, layout
from corehours.store.transactions import Transaction

_STORED_SOURCE = ""  # distinguishes stored tracks from new ones during an import
_MAX_FRAMES_IN_ONE_FILE = 1_000_000  # An import with more frames is split by metric.
# A file of tier N has at least _MERGE_FACTOR**N bytes. A tier is merged when it has _MERGE_FACTOR files.
_MERGE_FACTOR = 8
_FIRST_UNMERGED_TIER = 7  # 2 MiB


def upsert_tracks(transaction: Transaction, new_tracks: pl.LazyFrame) -> None:
    """Store a job's tracks unless an equally complete copy is stored. A finished measurement replaces a partial one."""
    new_lengths = new_tracks.select("source", "fingerprint", "length", "metric").collect()
    stored_lengths = (
        _scan_tracks(transaction.list_paths("tracks"))
        .filter(pl.col("fingerprint").is_in(new_lengths["fingerprint"].unique().implode()))
        .select(pl.lit(_STORED_SOURCE).alias("source"), "fingerprint", "length")
    )
    superseded_copies = counters.find_superseded_copies(pl.concat([stored_lengths, new_lengths.lazy().drop("metric")]))
    replaced_fingerprints = superseded_copies.filter(source=_STORED_SOURCE)["fingerprint"]
    if len(replaced_fingerprints):
        deletion.delete_rows(transaction, "tracks", pl.col("fingerprint").is_in(replaced_fingerprints.implode()))
    file_contents = [counters.drop_copies(new_tracks, superseded_copies)]
    if new_lengths["length"].sum() > _MAX_FRAMES_IN_ONE_FILE:
        # This bounds the memory, and lets a query skip the other metrics.
        file_contents = [file_contents[0].filter(metric=metric) for metric in new_lengths["metric"].unique()]
    for rows in map(pl.LazyFrame.collect, file_contents):
        if rows.height:
            _add_file(transaction, rows)
    if transaction.get_files("tracks") != transaction.base.get_files("tracks"):
        _merge_small_files(transaction)


def _merge_small_files(transaction: Transaction) -> None:
    """Merge files of similar size. This bounds the number of small files, and rewrites a row once for each tier."""
    paths_by_tier = defaultdict(list)
    for path in transaction.list_paths("tracks"):
        paths_by_tier[int(math.log(transaction.get_files("tracks")[path.name].size, _MERGE_FACTOR))].append(path)
    for tier, paths in paths_by_tier.items():
        if tier < _FIRST_UNMERGED_TIER and len(paths) >= _MERGE_FACTOR:
            # A store of an earlier version may have thousands of files in a tier. A batch has at most 16 MiB.
            for batch in batched(paths, _MERGE_FACTOR ** (_FIRST_UNMERGED_TIER - tier), strict=False):
                _add_file(transaction, _scan_tracks(batch).collect())
                for path in batch:
                    transaction.remove_file("tracks", path.name)


def _scan_tracks(paths: Iterable[Path]) -> pl.LazyFrame:
    return layout.scan_files(paths, TABLES["tracks"].recorded_schema)


def _add_file(transaction: Transaction, rows: pl.DataFrame) -> None:
    transaction.add_file("tracks", f"{time.time_ns()}-{uuid4().hex}.parquet", rows)


def merge_track_files(paths: list[Path]) -> pl.LazyFrame:
    """Return each job's metrics from the file that has the most frames of them. `paths` may include replaced files."""
    tracks = pl.concat(_scan_tracks([path]).with_columns(source=pl.lit(path.name)) for path in paths)
    copies = tracks.group_by("source", "fingerprint", "metric").agg(pl.sum("length")).collect()
    longest_first = copies.sort("length", "source", descending=True)
    superseded_copies = longest_first.filter(~pl.struct("fingerprint", "metric").is_first_distinct()).drop("length")
    # A common source makes the metrics of a job one copy.
    return counters.drop_copies(tracks, superseded_copies).with_columns(source=pl.lit("repair"))
