"""Write benchmark results as UncleBench's `bench_results.yaml` and `ubench.log`.

Values without an UncleBench field are under the key `corehours`. The files contain no paths, command lines or job
output, so they can be published.
"""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from zoneinfo import ZoneInfo

import polars as pl
import yaml

from corehours.errors import UsageError
from corehours.model import schema
from corehours.model.jobs.lookup import JobFilter
from corehours.model.nodelists import node_ranges
from corehours.model.selection import Selection
from corehours.model.table_registry import TABLES
from corehours.output.target import open_output
from corehours.readers.formats.ubench.jobs import SCHEDULER

RESULTS_FILE_NAME = "bench_results.yaml"
_LOG_FILE_NAME = "ubench.log"
_RESERVED_KEYS = {"context_fields", "results_bench", "corehours"}

# UncleBench's `job_*` fields, by source and job id.
type _JobFields = dict[tuple[str, str], dict[str, Any]]


class SerializedRun(NamedTuple):
    """The files for one run of one benchmark."""

    run: str
    name: str  # Of the benchmark.
    files: dict[str, bytes]  # Contents by file name.


def write_directory(selection: Selection, output_directory: str) -> None:
    """Write the files of each run into `output_directory/BENCHMARK/RUN/`."""
    if output_directory == "-":
        raise UsageError("`to=ubench` writes several files; specify a directory with `file=DIR`")
    if selection.conditions or selection.has_time_limits:
        raise UsageError("`to=ubench` exports complete runs, so it accepts no selection")
    tables = selection.tables
    results = tables.results.select(TABLES["results"].columns).collect()
    job_filter = JobFilter(job_ids=results["job_id"].drop_nulls().unique().to_list())
    jobs = tables.select_jobs(job_filter).jobs.select(TABLES["jobs"].columns).collect()
    # Serialize all runs first, so that an error in a later run leaves no files behind.
    for run in list(serialize_runs(results, jobs, tables.timezone)):
        run_directory = (
            Path(output_directory).expanduser() / encode_path_component(run.name) / encode_path_component(run.run)
        )
        for file_name, content in run.files.items():
            write_file(run_directory / file_name, content)


def encode_path_component(text: str) -> str:
    """Encode `text` as one path component that is not hidden and is distinct for distinct texts."""
    component = quote(text, safe="+")
    if component.startswith("."):
        return f"%2E{component[1:]}"
    return component or "%"


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, creating its parent directories."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    with open_output(path) as stream:
        stream.write(content)


def serialize_runs(results: pl.DataFrame, jobs: pl.DataFrame, timezone: str) -> Iterator[SerializedRun]:
    """Yield the files for each benchmark of each run in `results`, oldest run first."""
    results = results.drop_nulls("case").sort(pl.min("submit_time").over("run"), maintain_order=True)
    if results.is_empty():
        raise UsageError("the source has no benchmark results to export; specify a benchmark run")
    job_fields = _build_job_fields(jobs.filter(pl.col("job_id").is_in(results["job_id"].implode())), timezone)
    for (run_id, benchmark), rows in results.partition_by("run", "name", as_dict=True).items():
        yield SerializedRun(str(run_id), str(benchmark), _serialize_run(rows, job_fields, timezone))


def _serialize_run(rows: pl.DataFrame, job_fields: _JobFields, timezone: str) -> dict[str, bytes]:
    run_id, benchmark = rows.select("run", "name").row(0)
    submit_time = rows.select(pl.min("submit_time")).item()
    run_fields = {
        "Benchmark_name": benchmark,
        "Platform": "",
        "ID": run_id,
        "Date": submit_time.astimezone(ZoneInfo(timezone)).ctime() if submit_time else "",
        "Run_directory": "",
        "cmdline": "corehours",
    }
    rows = rows.with_columns(header=pl.concat_str("metric", "[" + pl.col("unit") + "]", ignore_nulls=True))
    metrics = {
        row["header"]: _format_fields(row, ["metric", "unit", "better"])
        for row in rows.drop_nulls("metric").unique("header", maintain_order=True).to_dicts()
    }
    document = run_fields | {
        "corehours": {"run": run_id, "metrics": metrics},
        "runs": dict(_build_work_packages(rows, job_fields)),
    }
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    results_text = yaml.dump(document, Dumper=dumper, sort_keys=False, allow_unicode=True)
    log_text = "".join(f"{key:15} : {' '.join(str(value).split())} \n" for key, value in run_fields.items())
    return {RESULTS_FILE_NAME: results_text.encode(), _LOG_FILE_NAME: log_text.encode()}


def _format_fields(row: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
    """Return the non-null fields of `row` among `names`, as strings."""
    return {
        name: value.isoformat() if isinstance(value, datetime) else str(value)
        for name in names
        if (value := row[name]) is not None
    }


def _build_work_packages(rows: pl.DataFrame, job_fields: _JobFields) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the id and the work package of each repeat of each case.

    As in UncleBench, each package contains the values of all packages with the same parameters.
    """
    repeats = rows.group_by("parameters", "case", "repeat", maintain_order=True).agg(
        pl.col("source", *(name for name in schema.CASE_COLUMNS if name not in ("case", "repeat"))).first(),
        pl.col("header", "value").filter(pl.col("metric").is_not_null()),
    )
    repeats = repeats.with_row_index("id").sort(pl.min("id").over("parameters"), "id")
    for parameters_json, group in groupby(repeats.iter_rows(named=True), lambda row: row["parameters"]):
        parameters = json.loads(parameters_json or "{}")
        if reserved_names := _RESERVED_KEYS & parameters.keys():
            raise UsageError(f"cannot export a parameter named {min(reserved_names)}: UncleBench's format reserves it")
        group_repeats = list(group)
        metric_values = _collect_metric_values(group_repeats)
        shared_fields = {"context_fields": list(parameters), "results_bench": metric_values or "failed"}
        for repeat in group_repeats:
            package = {
                "id": str(repeat["id"]),
                **job_fields.get((repeat["source"], repeat["job_id"]), {}),
                **parameters,
                **shared_fields,
                "corehours": _format_fields(repeat, schema.CASE_COLUMNS),
            }
            yield str(repeat["id"]), package


def _collect_metric_values(repeats: list[dict[str, Any]]) -> dict[str, str | list[str]]:
    """Map each metric's header to its value in each of `repeats`, or to the bare value of a single repeat."""
    repeat_values = [dict(zip(repeat["header"], repeat["value"], strict=True)) for repeat in repeats]
    metric_values: dict[str, str | list[str]] = {}
    for header in dict.fromkeys(header for values in repeat_values for header in values):
        cells = ["" if values.get(header) is None else repr(values[header]) for values in repeat_values]
        metric_values[header] = cells if len(cells) > 1 else cells[0]
    return metric_values


def _build_job_fields(jobs: pl.DataFrame, timezone: str) -> _JobFields:
    """Return the `job_*` fields, which UncleBench defines only for the jobs of its SCHEDULER."""
    jobs = jobs.filter(scheduler=SCHEDULER).drop_nulls(["duration", "start_time"])
    seconds = pl.col("duration").round().cast(pl.Int64)
    elapsed_parts = (part.cast(pl.String).str.zfill(2) for part in (seconds // 3600, seconds // 60 % 60, seconds % 60))
    timestamps = pl.col("submit_time", "start_time").dt.convert_time_zone(timezone).dt.to_string("%Y-%m-%dT%H:%M:%S")
    fields = jobs.select(
        timestamps.name.prefix("job_"),
        job_id_ubench="job_id",
        job_name="name",
        job_elasped=pl.concat_str(elapsed_parts, separator=":"),  # UncleBench's spelling.
        job_nodelist=node_ranges.expand_node_lists(jobs["node_list"]).list.sort(),
    )
    non_null_fields = ({name: value for name, value in row.items() if value is not None} for row in fields.to_dicts())
    return dict(zip(jobs.select("source", "job_id").rows(), non_null_fields, strict=True))
