"""Read GNU time's reports, in the `-v` or the default format, from within the timed program's own output."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

import polars as pl

from corehours.readers import Format, TableBatch, keyed, values
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
from corehours.readers.jobs import build_memory_columns, infer_state, jobs
from corehours.readers.pasted_text import PasteCleaner
from corehours.readers.rows import Rows

_VERBOSE_PREFIX = 'Command being timed: "'
_VERBOSE_PATTERN = rf'(?s){_VERBOSE_PREFIX}(?P<command>.*?)"\s*\n(?P<body>[ \t]*User time \(.*?Exit status: [0-9]+)'
# The groups are named after the labels of the verbose format.
_DEFAULT_PATTERN = (
    r"(?P<user_time>[0-9]+[.,][0-9]{2})user (?P<system_time>[0-9.,]+)system (?P<elapsed_time>[0-9:.,]+)elapsed "
    r"(?P<percent_of_cpu_this_job_got>\S+)CPU \((?P<average_shared_text_size>[0-9]+)avgtext\+"
    r"(?P<average_unshared_data_size>[0-9]+)avgdata (?P<maximum_resident_set_size>[0-9]+)maxresident\)k"
    r"(?:\s+(?P<file_system_inputs>[0-9]+)inputs\+(?P<file_system_outputs>[0-9]+)outputs "
    r"\((?P<major_page_faults>[0-9]+)major\+(?P<minor_page_faults>[0-9]+)minor\)pagefaults (?P<swaps>[0-9]+)swaps)?"
)
# This line precedes the report of a command that failed.
_FAILURE_PATTERN = (
    r"Command (?:terminated by signal (?P<signal>[0-9]+)|exited with non-zero status (?P<exit_status>[0-9]+))\s*"
)
_REPORT_START_PATTERN = rf"{_VERBOSE_PREFIX}|(?<![0-9])[0-9]+[.,][0-9]{{2}}user [0-9.,]+system "
_ONCE_PER_REPORT_PATTERN = r"[\t ]Elapsed \(wall clock\) time|avgtext\+"
_PASTE_CLEANER = PasteCleaner(rf"[\t ]{_VERBOSE_PREFIX}", user_text=f"{_VERBOSE_PREFIX}.*")


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    for fields in keyed.from_texts(files, context, _parse_text):
        yield "jobs", _parse_jobs(Rows(fields, context))


def _parse_text(content: str, file: File) -> Iterator[keyed.Record]:
    start_pattern = f"(?:{_FAILURE_PATTERN})?(?:{_REPORT_START_PATTERN})"
    text = _PASTE_CLEANER.clean_text(content)
    reports = keyed.parse_sections(text, start_pattern, _ONCE_PER_REPORT_PATTERN, _parse_report)
    for report_number, (line_index, fields) in enumerate(reports, 1):
        yield line_index, {**fields, "id": f"{PurePath(file.name).name}#{report_number}"}


def _parse_report(section: str) -> dict[str, str]:
    failure = re.match(_FAILURE_PATTERN, section)
    report = section[failure.end() :] if failure else section
    fields = {}
    if default_report := re.match(_DEFAULT_PATTERN, report):
        fields = {"exit_status": "0", **default_report.groupdict()}
    elif verbose_report := re.match(_VERBOSE_PATTERN, report):
        for line in verbose_report["body"].split("\n"):
            label, _, value = line.strip().rpartition(": ")
            fields[re.sub(r" \(.*?\)", "", label).lower().replace(" ", "_")] = value
        fields["command"] = verbose_report["command"]
    if failure:
        fields |= {name: value for name, value in failure.groupdict().items() if value}
    return fields if "elapsed_time" in fields else {keyed.ERROR_KEY: "truncated report"}


def _parse_jobs(rows: Rows) -> pl.DataFrame:
    parsed = {
        **{name: rows.value(_parse_seconds, name, vital=True) for name in ("user_time", "system_time", "elapsed_time")},
        **{name: rows.value(values.integer, name) for name in ("maximum_resident_set_size", "exit_status", "signal")},
    }
    return jobs(
        rows,
        "gnutime",
        parsed,
        job_id=rows.text("id"),
        name=rows.text("command"),
        state=infer_state(pl.col("exit_status"), pl.col("signal")),
        started=pl.lit(True),
        exit_code="exit_status",
        signal="signal",
        duration="elapsed_time",
        used_cpu_time=(pl.col("user_time") + pl.col("system_time")).round(6),
        **build_memory_columns(pl.col("maximum_resident_set_size") * 1024, pl.lit(0)),
    )


def _parse_seconds(text: pl.Series) -> pl.Series:
    """Parse a duration, which has a decimal comma in some locales."""
    return values.seconds(text.str.replace(",", ".", literal=True))


def _has_report(head: str) -> bool:
    return bool(re.search(_REPORT_START_PATTERN, _PASTE_CLEANER.clean_text(head)))


FORMATS = [Format("gnutime", "gnutime", _has_report, read_files, is_embedded=True)]
