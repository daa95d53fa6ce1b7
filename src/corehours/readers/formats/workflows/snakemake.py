"""Read Snakemake's benchmark files: TSV or JSON Lines, with or without the extended columns."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import polars as pl

from corehours.errors import InputError
from corehours.readers import TableBatch, values
from corehours.readers.context import ReadContext
from corehours.readers.formats.workflows import records
from corehours.readers.formats.workflows.records import Header, Record, parse_amount
from corehours.readers.io.files import File
from corehours.readers.jobs import build_memory_columns
from corehours.readers.rows import Rows

# `params` and `input_size_mb` are not read: they may contain secrets, and describe no usage.
_MEASUREMENTS = ("s", "max_rss", "max_vms", "max_uss", "max_pss", "io_in", "io_out", "mean_load", "cpu_time")
_FIELDS = (*_MEASUREMENTS, "jobid", "rule_name", "wildcards", "threads", "resources")
_PATH_FIELDS = ("directory", "file", "repeat")
# Snakemake samples every 30 seconds, and omits the time after the last sample. That is at most 10% of this duration.
_MIN_SAMPLED_SECONDS = 300
# Tasks shorter than this may have the same measurements by chance.
_MIN_DISTINCT_SECONDS = 10
# A value of the dict `wildcards`, in Python's or JSON's syntax.
_WILDCARD_PATTERN = r"""["']\w+["']: *(?:"[^"]*"|'[^']*')"""


def is_benchmark(head: str) -> bool:
    return "h:m:s" in head.lower() and (_is_json(head) or _find_header(head) is not None)


def has_signature(file: File) -> bool:
    return _is_json(file.head) or records.is_first_line(_find_header(file.head), file.head)


def _is_json(head: str) -> bool:
    first_line = head.lstrip().partition("\n")[0]
    return first_line.startswith("{") and '"h:m:s":' in first_line


def _find_header(text: str) -> Header | None:
    return records.find_header(text, _is_header)


def _is_header(names: Sequence[str]) -> bool:
    return "s" in names and "h:m:s" in names


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    for rows in records.iter_rows(files, context, _parse_text):
        yield "workflow_tasks", _parse_tasks(rows)


def _parse_text(content: str, file: File) -> Iterator[Record]:
    """Yield a record for each repeat. Its path is added to it, because the file need not name its rule."""
    path = PurePath(os.path.abspath(file.name))  # noqa: PTH100 - `Path.absolute` keeps `..`
    parse_lines = _parse_json_lines if _is_json(file.head) else _parse_delimited_lines
    for repeat, record in enumerate(parse_lines(content.split("\n"), file), 1):
        fields = dict(zip(record.names, record.cells, strict=True))
        cells = [*map(fields.get, _FIELDS), path.parent.name, path.name, str(repeat)]
        yield record._replace(names=(*_FIELDS, *_PATH_FIELDS), cells=cells)


def _parse_delimited_lines(lines: list[str], file: File) -> Iterator[Record]:
    header = _find_header(file.head)
    if header is None:
        raise InputError(f"{file.name}, line 1: expected the header of a Snakemake benchmark, with s and h:m:s")
    for index in range(header.line_index + 1, len(lines)):
        if record := records.build_record(index, records.split_line(lines[index], header), header):
            yield record


def _parse_json_lines(lines: list[str], file: File) -> Iterator[Record]:
    for index, line in enumerate(lines):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            yield Record(index, _FIELDS, [_format_value(fields.get(name)) for name in _FIELDS])
        except ValueError, AttributeError, RecursionError:
            yield Record(index, (), (), "expected a JSON object on one line")


def _format_value(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # JSON can contain lone surrogates.


def _parse_tasks(rows: Rows) -> pl.DataFrame:
    rows.require("s", "the duration s")
    parsed = {name: rows.value(parse_amount, name, vital=name == "s") for name in _MEASUREMENTS}
    parsed["threads"] = rows.value(records.parse_count, "threads", vital=True)
    duration, repeat, rule = pl.col("s"), pl.col("repeat"), pl.col("rule_name")
    stem = pl.col("file").str.replace(r"\.(?:tsv|txt|jsonl|csv)(?:\.\w+)?$", "")
    wildcard_values = pl.element().str.replace(r"^[^:]*: *.", "").str.head(-1)
    wildcards = pl.col("wildcards").str.extract_all(_WILDCARD_PATTERN).list.eval(wildcard_values).list.join("_")
    directory = pl.when(duration < _MIN_DISTINCT_SECONDS).then("directory")
    identity = [directory, stem, rule, *(pl.col(name).round(2) for name in _MEASUREMENTS)]
    tasks = records.build_tasks(
        rows,
        "snakemake",
        parsed,
        [part.first().over(records.get_file_names(rows)) for part in identity],
        job_id=pl.format("{}/{}#{}", pl.col("directory").fill_null(""), stem, repeat),
        name=pl.coalesce(rule, stem),
        label="directory",
        workflow_step=rule,
        workflow_wildcards=pl.when(wildcards != "").then(wildcards),
        is_cached=pl.lit(False),
        state=pl.lit("completed"),  # Snakemake writes the file only after the task has succeeded.
        started=pl.lit(True),
        duration=duration,
        # The versions without `cpu_time` give `mean_load` in percent.
        used_cpu_time=pl.coalesce("cpu_time", (pl.col("mean_load") / 100 * duration).round(2)),
        **build_memory_columns((pl.col("max_rss") * 2**20).round(), (pl.col("max_vms") * 2**20).round()),
        cores=values.mask_non_positive(pl.col("threads")),
        requested_memory=_extract_resource("mem_mb") * 10**6,
        requested_walltime=_extract_resource("runtime") * 60,
    )
    return tasks.with_columns(
        cpu_time_complete=pl.col("duration") >= _MIN_SAMPLED_SECONDS,
        # The repeats of one file share the part before the `#`.
        fingerprint=pl.col("fingerprint") + pl.col("job_id").str.extract("(#[0-9]+)$"),
    )


def _extract_resource(name: str) -> pl.Expr:
    number = pl.col("resources").str.extract(rf"""["']{name}["']: *([0-9]{{1,12}}(?:\.[0-9]+)?) *[,}}]""")
    return values.mask_non_positive(number.cast(pl.Float64))
