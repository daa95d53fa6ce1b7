"""The files of an UncleBench run: `bench_results.yaml`, `ubench.log`, and the table `ubench_results.dat`."""

import re
from collections.abc import Iterable

from corehours.readers import Format, TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
lazy from corehours.readers.formats.ubench.runs import RunCollector

_MEMBER_PATTERN = re.compile(r"(?:^|/)(?:bench_results\.yaml|ubench\.log|ubench_results\.dat)$")


def _matches_head(head: str) -> bool:
    return bool(re.search(r"""(?m)^["']?Benchmark_name["']?[ \t]*:""", head))


def _has_signature(file: File) -> bool:
    has_run_fields = file.head.startswith("Benchmark_name") and "\nRun_directory" in file.head
    return has_run_fields or bool(_MEMBER_PATTERN.search(file.name))


def _read_files(files: Iterable[File], context: ReadContext) -> Iterable[TableBatch]:
    collector = context.get_collector(RunCollector)
    for file in files:
        collector.add_file(file)
    return ()


def _get_benchmark_directory(file_name: str) -> str:
    """Return the directory of the benchmark's input files, two levels above that of a run, or else `file_name`."""
    return re.sub(r"/[^/]+/[0-9]{6}(?:/result)?/[^/]+$", "", file_name)


FORMATS = [
    Format(
        "ubench",
        "ubench",
        _matches_head,
        _read_files,
        member_pattern=_MEMBER_PATTERN,
        get_directory=_get_benchmark_directory,
        signature=_has_signature,
    )
]
