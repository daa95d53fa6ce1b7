"""Assemble the files of UncleBench runs into the `results` and `jobs` tables."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename, dirname
from typing import Any

import polars as pl

from corehours.common import config_files
from corehours.errors import InputError
from corehours.model.nodelists import folding
from corehours.model.table_registry import TABLES
from corehours.readers import TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.formats.ubench import jobs, results, work_packages
from corehours.readers.io.files import File, open_text

_RESULTS_FILE = "bench_results.yaml"
_LOG_FILE = "ubench.log"
_TABLE_FILE = "ubench_results.dat"
_LOG_FIELD = r"(?m)^[ \t]*(Benchmark_name|Platform|ID|Date|Run_directory|cmdline)[ \t]*:(.*)$"
_IDENTITY_KEYS = ("Benchmark_name", "Platform", "Date", "Run_directory")
_TEXT_SCHEMA = dict.fromkeys(TABLES["results"].columns, pl.String) | {"value": pl.Float64, "position": pl.Int64}
_LOG_ONLY_REASON = "only its ubench.log was read; `ubench result` writes the results"


@dataclass(frozen=True)
class _Document:
    """A parsed results file or log."""

    file_name: str
    position: int
    fields: dict[str, Any]

    @property
    def has_results(self) -> bool:
        return "runs" in self.fields

    def get_run_columns(self) -> dict[str, Any]:
        """Return the columns that all results of this run share. Exported runs keep their ID; others get a hash."""
        identity = "\n".join(self.fields[key] for key in _IDENTITY_KEYS)
        run_id = self.fields.get("corehours", {}).get("run") or hashlib.sha256(identity.encode()).hexdigest()[:12]
        if not self.has_results and self.fields.get("cmdline") == "corehours":
            run_id = self.fields.get("ID")
        name, date = self.fields["Benchmark_name"], self.fields["Date"]
        return {"position": self.position, "run": run_id, "name": name, "date": date}


class RunCollector:
    """Holds the documents until all files are read, because the result table of a run comes after its results file."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._documents: list[_Document] = []
        self._tables_by_directory: dict[str, str] = {}

    def add_file(self, file: File) -> None:
        with open_text(file.stream) as stream:
            content = stream.read()
        if basename(file.name) == _TABLE_FILE:
            self._tables_by_directory[dirname(file.name).removesuffix("/result")] = content
            return
        source_map = self._context.source_map
        source_map.group_files(file.name, "ubench", [file.name])
        try:
            self._documents.append(_Document(file.name, source_map.position, _parse_document(content, file.name)))
        except InputError as error:
            match = re.match(rf"(?s){re.escape(file.name)}(?:, line ([0-9]+))?: (.*)", str(error))
            line, cause = match.groups() if match else (None, str(error))
            self._context.diagnostics.add_file_error(file.name, int(line) if line else None, cause, "line")
        source_map.add_file(file.name)
        source_map.position += 1

    def iter_batches(self) -> Iterator[TableBatch]:
        # A results file that detection skipped is a parse error; otherwise its log would silently replace it.
        for file_name, message in self._context.source_map.skipped_files.items():
            if basename(file_name) == _RESULTS_FILE:
                self._context.diagnostics.add_file_error(file_name, None, message.removeprefix(f"{file_name}: "))
        result_directories = {dirname(document.file_name) for document in self._documents if document.has_results}
        result_rows: list[dict[str, Any]] = []
        job_rows: list[dict[str, Any]] = []
        for document in self._documents:
            if document.has_results:
                run_results, run_jobs = self._build_rows(document)
                result_rows += run_results
                job_rows += run_jobs
            elif basename(document.file_name) != _LOG_FILE or dirname(document.file_name) not in result_directories:
                result_rows.append(document.get_run_columns() | {"state": "unknown", "reason": _LOG_ONLY_REASON})
        yield "results", _build_results_frame(result_rows, self._context)
        yield "jobs", jobs.build_jobs_frame(job_rows, self._context)

    def _build_rows(self, document: _Document) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Return the result rows and the job rows of a results file."""
        diagnostics = self._context.diagnostics
        packages = work_packages.validate_packages(document.file_name, document.fields["runs"], diagnostics)
        package_jobs = {id: job for id, package in packages.items() if (job := jobs.extract_job(package))}
        run_columns = document.get_run_columns()
        # Unlike `Date`, a package's start time does not depend on the locale.
        start_times = filter(None, (package.get("jube_benchmark_start") for package in packages.values()))
        run_columns["date"] = next(start_times, run_columns["date"])
        table_text = self._tables_by_directory.get(dirname(document.file_name))
        trials = list(work_packages.iter_trials(document.file_name, packages, table_text, diagnostics))
        metrics = results.find_metrics(document.file_name, trials, document.fields["corehours"], diagnostics)
        result_rows = [run_columns | row for row in results.iter_result_rows(trials, metrics, packages, package_jobs)]
        job_columns = {"position": document.position, "label": run_columns["name"]}
        return result_rows, [job | job_columns for job in package_jobs.values()]


def _parse_document(content: str, file_name: str) -> dict[str, Any]:
    if basename(file_name) == _RESULTS_FILE or re.search(r"""(?m)^["']?runs["']?\s*:""", content):
        fields = _parse_results_file(content, file_name)
    else:
        # The log looks like YAML, but its values are not quoted.
        fields = {key: value.strip() for key, value in re.findall(_LOG_FIELD, content)}
    for key in _IDENTITY_KEYS:
        config_files.require_text(fields.setdefault(key, ""), key)
    if not fields["Benchmark_name"]:
        raise InputError(f"{file_name}: it has no Benchmark_name")
    return fields


def _parse_results_file(content: str, file_name: str) -> dict[str, Any]:
    """Parse the YAML, and validate `runs` and the `corehours` section that an export adds."""
    fields = config_files.require_mapping(config_files.parse_yaml(content, file_name), "the file")
    if "runs" not in fields:
        raise InputError(f"{file_name}: truncated, or not an UncleBench results file: it has no `runs`")
    fields["runs"] = config_files.require_mapping(fields["runs"], "runs")
    export_section = fields["corehours"] = config_files.require_mapping(fields.get("corehours"), "corehours")
    config_files.require_text(export_section.get("run", ""), "run")
    for metric in config_files.require_mapping(export_section.get("metrics"), "metrics").values():
        work_packages.validate_text_mapping(metric, "a metric")
    return fields


def _build_results_frame(rows: list[dict[str, Any]], context: ReadContext) -> pl.DataFrame:
    frame = pl.DataFrame(rows, _TEXT_SCHEMA | {"date": pl.String}).drop("source")
    run_dates = jobs.parse_timestamp_column(frame, "date", context)
    frame = frame.drop("date").with_columns(
        pl.col("submit_time", "start_time").str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False),
        pl.col("case", "repeat").cast(pl.Int64, strict=False),
    )
    return frame.with_columns(
        pl.col("submit_time").fill_null(run_dates), node_list=folding.fold_node_lists(frame["node_list"])
    )
