"""Assemble Kronos files into runs, and check that every job of a run has results."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from posixpath import basename, dirname
from typing import Any

import polars as pl

from corehours.errors import InputError, format_count, warn
from corehours.model import schema
from corehours.model.table_registry import create_empty_table
from corehours.readers import TableBatch, json_documents
from corehours.readers.context import ReadContext
from corehours.readers.formats.kronos.documents import Document, JobInput, Metadata
from corehours.readers.formats.kronos.paths import get_run_directory, get_sort_key, parse_job_path
from corehours.readers.formats.kronos.results import parse_results
from corehours.readers.formats.kronos.tracks import ArrayStore, ParsedFile, build_tracks
from corehours.readers.formats.kronos.workloads import parse_workload
from corehours.readers.io.files import File

_MAX_VERSIONS = {"KRONOS-KRESULTS-MAGIC": 2, "KRONOS-KRF-MAGIC": 2, "KRONOS-KPROFILE-MAGIC": 1}
_BACKUP_DIRECTORY = re.compile(r"job-(?<![^/]job-)(?:[0-9]++/job-)*[0-9]++[^/]++/")  # such as job-1.bak/
_RESULTS_SUFFIX = re.compile(r"\.(?:kresults|krf|kprofile)$")
_RAW_COLUMNS = "^kronos_.*$"
_MAX_LISTED_JOBS = 20


class RunCollector:
    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._parsed_files: dict[str, ParsedFile] = {}
        self._array_store = ArrayStore()
        self._inputs_by_directory: dict[str, JobInput] = {}
        self._unreadable_files: dict[str, str] = {}  # with their error messages
        self._member_files: set[str] = set()

    def add_file(self, file: File) -> None:
        if file.is_member:
            self._member_files.add(file.name)
        if basename(file.name) == "input.json":
            self._add_job_input(file)
        else:
            self._add_document(file)

    def iter_batches(self) -> Iterator[TableBatch]:
        self._drop_backup_directories()
        self._check_missing_results()
        job_rows: list[dict[str, Any]] = []
        operation_rows = []
        track_files = []
        for source, file_name, parsed in self._iter_distinct_files():
            for cause in parsed.errors:
                self._context.diagnostics.add_file_error(file_name, None, cause)
            track_files.append((len(job_rows), parsed))
            job_input = self._inputs_by_directory.get(dirname(file_name))
            job_rows += [self._build_job_row(job, source, job_input) for job in parsed.jobs]
            operation_rows += [(source, parsed.jobs[0]["fingerprint"], *row) for row in parsed.operations]
        if not job_rows:
            return
        jobs = pl.DataFrame(job_rows, infer_schema_length=None).with_columns(pl.col(_RAW_COLUMNS).cast(pl.String))
        job_keys = jobs.select("source", "fingerprint", pl.col("start_time").cast(schema.TIMESTAMP))
        yield "operations", pl.DataFrame(operation_rows, create_empty_table("operations").schema, orient="row")
        yield "tracks", build_tracks(track_files, self._array_store, job_keys)
        yield "jobs", jobs if self._context.options.all_columns else jobs.select(pl.exclude(_RAW_COLUMNS))

    def _add_job_input(self, file: File) -> None:
        try:
            self._inputs_by_directory[dirname(file.name)] = json_documents.decode_file(file, JobInput)
        except ValueError as error:
            self._context.diagnostics.add_file_error(file.name, None, f"{error}, so the job has no name or label")

    def _add_document(self, file: File) -> None:
        try:
            parsed = _parse_document(file, self._context.options.timezone)
        except ValueError as error:
            if not (file.is_member or (self._context.options.permissive and parse_job_path(file.name))):
                raise InputError(f"{file.name}: {error}") from error
            self._unreadable_files[file.name] = f"{file.name}: {error}"
        else:
            self._array_store.take_arrays(parsed)
            self._parsed_files[file.name] = parsed

    def _iter_distinct_files(self) -> Iterator[tuple[str, str, ParsedFile]]:
        """Yield the source, name and content of each file with jobs, run by run, and skip copies within a run.

        Each run is added to the source map just before its first file is yielded.
        """
        files_by_run: dict[str, list[str]] = defaultdict(list)
        for file_name in self._parsed_files:
            files_by_run[get_run_directory(file_name)].append(file_name)
        for run_directory, file_names in files_by_run.items():
            source = run_directory if len(file_names) > 1 or file_names[0] in self._member_files else file_names[0]
            input_files = (f"{dirname(file_name)}/input.json" for file_name in file_names)
            self._context.source_map.group_files(source, "kronos", [*file_names, *input_files])
            self._context.source_map.add_file(source, "job")
            fingerprints = set()
            for file_name in sorted(file_names, key=get_sort_key):
                parsed = self._parsed_files.pop(file_name)
                if parsed.jobs and parsed.jobs[0]["fingerprint"] not in fingerprints:
                    fingerprints.add(parsed.jobs[0]["fingerprint"])
                    yield source, file_name, parsed

    def _build_job_row(self, job: dict[str, Any], source: str, job_input: JobInput | None) -> dict[str, Any]:
        """Return `job` with the next position, and with what `job_input` and the options add to it."""
        source_map = self._context.source_map
        row: dict[str, Any] = job | {
            "source": source,
            "position": source_map.position,
            "scheduler": "kronos",
            "state": "unknown",
        }
        source_map.position += 1
        if job_input and "name" not in row:
            metadata = job_input.metadata or Metadata()
            input_columns = {
                "name": metadata.job_name,
                "label": metadata.workload_name,
                "kronos_job_class": job_input.job_class,
                "kronos_job_num": job_input.job_num,
            }
            row |= {column: str(value) for column, value in input_columns.items() if value is not None}
            row["cores"] = row["cores"] or job_input.num_procs
        if (ranks_per_node := self._context.options.ranks_per_node) and row["cores"]:
            row |= {"nodes": math.ceil(row["cores"] / ranks_per_node), "node_list": None}
        return row

    def _drop_backup_directories(self) -> None:
        run_directories = _find_run_directories(self._parsed_files)
        for file_name in sorted(self._member_files):
            backup = _BACKUP_DIRECTORY.search(file_name)
            if backup and (file_name[: backup.start()].rstrip("/") or ".") in run_directories:
                self._inputs_by_directory.pop(dirname(file_name), None)
                self._member_files.remove(file_name)
                if self._parsed_files.pop(file_name, None) or self._unreadable_files.pop(file_name, None):
                    self._context.diagnostics.add_warning(
                        f"skipped {file_name[: backup.end() - 1]}: the name of a job directory must be job-NUMBER"
                    )

    def _check_missing_results(self) -> None:
        """Raise InputError if a job has no results, because the totals would be wrong. With `permissive`, warn."""
        missing = self._list_missing_results()
        if not missing:
            return
        message = (
            f"results are missing for {format_count(len(missing), 'job')}: {'; '.join(missing[:_MAX_LISTED_JOBS])}"
        )
        if len(missing) > _MAX_LISTED_JOBS:
            message += f"; and {len(missing) - _MAX_LISTED_JOBS:,} more"
        if not self._parsed_files:
            raise InputError(f"{message}. No job has results")
        if not self._context.options.permissive:
            raise InputError(f"{message}. The totals would be wrong; `permissive=True` skips those jobs")
        warn(f"{message}. Those jobs are skipped")

    def _list_missing_results(self) -> list[str]:
        """Return the error of each unreadable results file, and each innermost job directory that has none."""
        skipped_files = self._context.source_map.skipped_files
        job_inputs = (f"{directory}/" for directory, value in self._inputs_by_directory.items() if value != JobInput())
        run_directories = _find_run_directories([*self._parsed_files, *self._unreadable_files, *job_inputs])
        job_directories = {
            dirname(file_name)
            for file_name in (*self._member_files, *skipped_files)
            if (job_path := parse_job_path(file_name)) and job_path.run_directory in run_directories
        }
        parents = {f"{dirname(path)}/" for path in job_directories}
        ancestors = {path[: slash.start()] for path in parents for slash in re.finditer("/", path)}
        errors = self._unreadable_files | {
            file_name: message
            for file_name, message in skipped_files.items()
            if _RESULTS_SUFFIX.search(file_name) and not _BACKUP_DIRECTORY.search(file_name)
        }
        without_results = job_directories - ancestors - set(map(dirname, (*self._parsed_files, *errors)))
        return [errors.get(path, path) for path in sorted([*without_results, *errors], key=get_sort_key)]


def _find_run_directories(file_names: Iterable[str]) -> set[str]:
    return {job_path.run_directory for file_name in file_names if (job_path := parse_job_path(file_name))}


def _parse_document(file: File, timezone: str) -> ParsedFile:
    """Parse a results file or a workload, or raise ValueError with the cause."""
    content = json_documents.read_content(file)
    document = json_documents.decode_bytes(content, Document)
    tag = (document.tag or "").upper()
    if document.version > _MAX_VERSIONS.get(tag, math.inf):
        raise ValueError(f"version {document.version:g} of the format is not supported; upgrade corehours")
    # Every run has a job-0, so only the content distinguishes a copy of a job from the job of another run.
    digest = hashlib.sha256(content)
    if document.profiled_jobs is not None:
        return parse_workload(document, digest.hexdigest()[:32])
    if tag not in _MAX_VERSIONS and document.ranks is None and document.global_section is None:
        raise ValueError("not a Kronos results file: expected the tag KRONOS-KRESULTS-MAGIC")
    job_path = parse_job_path(file.name)
    job_id = job_path.job_id if job_path else basename(file.name)
    digest.update(job_id.encode())
    return parse_results(document, job_id, digest.hexdigest()[:32], timezone)
