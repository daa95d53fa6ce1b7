"""Write the `jobs` table. The time and the growth of an import follow the number of jobs that it changes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from uuid import uuid4

import msgspec
import polars as pl

from corehours.common.progress import track_progress
from corehours.errors import warn
from corehours.model.chunks import matching
from corehours.model.chunks.source import ROW_INDEX, JobSource
from corehours.model.chunks.statistics import KEY_COLUMNS, summarize_jobs
from corehours.model.jobs import attempts
from corehours.model.nodelists import folding
from corehours.store import clustering, deletion_vectors, job_files, transactions
from corehours.store.clustering import POSITION, UnclusteredJobs
from corehours.store.commits import Change, DataFile
from corehours.store.delta import JOB_NUMBER
from corehours.store.transactions import Transaction

_FILES_PER_BATCH = 2


def compact_jobs(store_directory: Path) -> pl.DataFrame:
    """Cluster the jobs that are not, and drop the superseded rows. Return the counts of the table's files."""
    with transactions.open_transaction(store_directory) as transaction:
        JobWriter(transaction).merge_jobs(clustering.choose_compacted_files(transaction.get_files("jobs")))
        old_names, names = transaction.base.get_files("jobs").keys(), transaction.get_files("jobs").keys()
        if transaction.has_changes:
            transaction.commit_change(Change("compact"))
    counts = {"added": names - old_names, "deleted": old_names - names, "unchanged": names & old_names}
    return pl.DataFrame({"table": "jobs"} | {name: len(files) for name, files in counts.items()})


class JobWriter:
    """Spools jobs to disk, merges those that share an id, and then writes clustered files, in bounded memory."""

    def __init__(self, transaction: Transaction, *, is_rebuild: bool = False) -> None:
        """With `is_rebuild`, the added jobs come from the store itself, so no conflict between them is rejected."""
        self._is_rebuild = is_rebuild
        self._transaction = transaction
        self._schema = job_files.get_stored_schema(transaction)
        self._spool_files: dict[Path, DataFile] = {}
        self._spool_statistics: list[pl.DataFrame] = []
        self.counts: Counter[str] = Counter()

    def add_jobs(self, jobs: pl.DataFrame) -> None:
        self._schema |= {name: dtype for name, dtype in jobs.schema.items() if name not in self._schema}
        job_numbers = jobs.lazy().select(matching.derive_job_number().alias(JOB_NUMBER)).collect().to_series()
        self._spool_jobs(jobs.with_columns(job_numbers, folding.fold_node_lists(jobs["node_list"])))

    def open_added_jobs(self) -> JobSource:
        """Return the records that `add_jobs` has received, before their merge."""
        files = {path.name: file for path, file in self._spool_files.items()}
        source = job_files.open_files(list(self._spool_files), files, self._schema)
        statistics = list(self._spool_statistics)

        def load_statistics(names: Sequence[str]) -> pl.DataFrame | None:
            if statistics and set(names) <= set(matching.RANGE_STATISTICS):
                return pl.concat(statistics).select("chunk", *KEY_COLUMNS, *names)
            return None

        return replace(source, load_statistics=load_statistics)

    def merge_jobs(self, compacted_names: Collection[str] = ()) -> None:
        """Stage the added jobs. The stored files `compacted_names` are clustered anew together with them."""
        if not self._spool_files and not compacted_names:
            return
        stored = job_files.open_stored_rows(self._transaction, self._schema)
        names, files = self._transaction.list_names("jobs"), self._transaction.get_files("jobs")
        removed_rows = self._merge_records(stored)
        source = JobSource.concatenate([stored, self.open_added_jobs()])
        is_removed = pl.concat([removed_rows, source.create_row_mask()[len(removed_rows) :]])
        new_row_count = int((~is_removed[sum(stored.row_counts) :]).sum())
        masks = {names[chunk]: mask for chunk, mask in stored.split_row_mask(is_removed).items()}
        if not (new_row_count or masks or compacted_names):
            return

        def list_chunks(selected_names: set[str]) -> list[int]:
            return [chunk for chunk, name in enumerate(names) if name in selected_names]

        removed_counts = {name: int(mask.sum()) for name, mask in masks.items()}
        changed_names = {*compacted_names, *clustering.choose_changed_files(files, removed_counts, new_row_count)}
        jobs = UnclusteredJobs(source.remove_rows(is_removed), source.list_values("cluster"))
        jobs.add_chunks([*list_chunks(changed_names), *range(len(names), len(source.row_counts))])
        unchanged_files = {name: file for name, file in files.items() if name not in changed_names}
        extended_names = clustering.choose_extended_files(unchanged_files, jobs, is_compaction=bool(compacted_names))
        jobs.add_chunks(list_chunks(extended_names))
        changed_names |= extended_names
        self._stage_files(jobs, {name: file for name, file in files.items() if name not in changed_names})
        for name in changed_names:
            self._transaction.remove_file("jobs", name)
        self._add_deletion_vectors({name: mask for name, mask in masks.items() if name not in changed_names})

    def _spool_jobs(self, jobs: pl.DataFrame) -> None:
        for rows in jobs.iter_slices(clustering.ROWS_PER_FILE):
            chunk = len(self._spool_files)
            path = self._transaction.staging_directory / f"spool-{chunk}"
            rows.select(values.name for values in rows if values.count()).write_parquet(
                path, compression="lz4", statistics=False
            )
            self._spool_files[path] = DataFile(0, rows.height)
            chunk_rows = rows.lazy().with_columns(chunk=pl.lit(chunk, pl.Int64))
            self._spool_statistics.append(summarize_jobs(chunk_rows, matching.RANGE_STATISTICS).collect())

    def _merge_records(self, stored: JobSource) -> pl.Series:
        """Spool the results of all merges, and return a mask of the stored and added rows that they supersede."""
        added, stored_count = self.open_added_jobs(), sum(stored.row_counts)
        source = JobSource.concatenate([stored, added])
        is_removed = source.create_row_mask()
        self.counts["added"] += sum(added.row_counts)
        for records in matching.iter_repeated_records(source, range(len(stored.row_counts), len(source.row_counts))):
            row_indices = records.drop_in_place(ROW_INDEX)
            old_count = row_indices.search_sorted(stored_count, "left")
            old_jobs, new_jobs = records[:old_count], records[old_count:]
            merged = new_jobs = attempts.merge_attempts(new_jobs, new_jobs.height if self._is_rebuild else 0)
            if old_count:
                merged = attempts.merge_attempts(pl.concat([old_jobs, new_jobs]), stored_count=old_count)
            is_superseded, is_new = matching.compare_rows(records.drop("source"), merged.drop("source"))
            is_removed.scatter(row_indices.filter(is_superseded), True)
            self._spool_jobs(merged.filter(is_new))

            added_count = max(merged.height - old_count, 0)
            changed_count = merged.height - int((~is_superseded[:old_count]).sum())
            self.counts.update(
                added=added_count - (records.height - old_count),
                updated=changed_count - added_count,
                unchanged=max(new_jobs.height - changed_count, 0),
            )
        return is_removed

    def _add_deletion_vectors(self, masks: dict[str, pl.Series]) -> None:
        files = self._transaction.get_files("jobs")
        for name, mask in masks.items():
            rows = sorted([*deletion_vectors.decode_rows(files[name].deletion_vector), *mask.arg_true()])
            files[name] = msgspec.structs.replace(files[name], deletion_vector=deletion_vectors.encode_rows(rows))
        if masks:
            warn(
                "scattered updates were stored with Delta Lake deletion vectors; if another tool reads the store's "
                "Parquet files without applying them, run `corehours store compact`"
            )

    def _stage_files(self, unclustered_jobs: UnclusteredJobs, unchanged_files: dict[str, DataFile]) -> None:
        planned_files = clustering.plan_files(unchanged_files, unclustered_jobs)
        with track_progress("writing", unclustered_jobs.row_count, "jobs") as progress:
            for batch in batched(planned_files, _FILES_PER_BATCH, strict=False):
                jobs = unclustered_jobs.collect_jobs(sorted(bounds for file in batch for bounds in file.ranges))
                for ranges, is_overflow in batch:
                    self._stage_file(jobs.filter(clustering.is_in_ranges(POSITION, ranges)), is_overflow)
                progress.advance(jobs.height)

    def _stage_file(self, jobs: pl.DataFrame, is_overflow: bool) -> None:
        if not jobs[JOB_NUMBER].is_sorted():
            jobs = jobs.sort(JOB_NUMBER, maintain_order=True)
        # The jobs exceed the size of a file only if many have one position.
        for rows in jobs.iter_slices(clustering.ROWS_PER_FILE * 3 // 2):
            name = f"{uuid4().hex}.parquet"
            self._transaction.add_file("jobs", name, rows.drop("position"))
            positions = rows.select(first=POSITION.min(), last=POSITION.max()).row(0)
            files = self._transaction.get_files("jobs")
            files[name] = msgspec.structs.replace(files[name], positions=positions, is_overflow=is_overflow)
