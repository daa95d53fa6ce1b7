"""Kronos results, run directories and workloads. Files are collected as they arrive, and assembled at the end."""

import re
from collections.abc import Iterable

from corehours.readers import Format, TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.formats.kronos.paths import get_run_directory
from corehours.readers.io.files import File
from corehours.readers.signatures import starts_with
lazy from corehours.readers.formats.kronos.runs import RunCollector

# The tag may follow the data of all ranks, and so lie beyond the head of the file.
_KEY_PATTERN = r'"KRONOS-K(?i:RESULTS|RF|PROFILE)-MAGIC"|"profiled_jobs"\s*:|"time_series"\s*:\s*\{'
_SIGNATURE_PATTERN = r'"tag"\s*:\s*"KRONOS-K|"profiled_jobs"\s*:\s*\[|"ranks"\s*:\s*\[\s*\{'
_EXPORT_HEADER = r'\{"tag": "KRONOS-KPROFILE-MAGIC", "version": 1, "created": .*, "profiled_jobs": \[\n'
_MEMBER_PATTERN = re.compile(r"\.(?:kresults|krf|kprofile)(?:\.(?:gz|bz2|xz))?$|(?:(?:^|/)job-[0-9]+|^\.)/input\.json$")


def _matches_head(head: str) -> bool:
    return head.lstrip().startswith("{") and bool(re.search(_KEY_PATTERN, head))


def _has_signature(file: File) -> bool:
    return bool(_MEMBER_PATTERN.search(file.name) or re.search(_SIGNATURE_PATTERN, file.head))


def _read_files(files: Iterable[File], context: ReadContext) -> Iterable[TableBatch]:
    collector = context.get_collector(RunCollector)
    for file in files:
        collector.add_file(file)
    return ()


FORMATS = [
    Format(
        "kronos",
        "kronos",
        _matches_head,
        _read_files,
        member_pattern=_MEMBER_PATTERN,
        get_directory=get_run_directory,
        signature=_has_signature,
        export_signature=starts_with(_EXPORT_HEADER),
    )
]
