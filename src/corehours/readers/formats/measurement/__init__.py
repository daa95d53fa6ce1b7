"""The files that `corehours measure` writes. Each rank has one file, and the ranks are assembled at the end."""

import re
from collections.abc import Iterable

from corehours.readers import Format, TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
lazy from corehours.readers.formats.measurement.commands import CommandCollector
lazy from corehours.readers.formats.measurement.rank_files import parse_rank_files

_HEADER_PATTERN = r' *\{ *"format" *: *"corehours-measurement"'


def _matches_head(head: str) -> bool:
    return bool(re.match(_HEADER_PATTERN, head.lstrip()))


def _read_files(files: Iterable[File], context: ReadContext) -> Iterable[TableBatch]:
    collector = context.get_collector(CommandCollector)
    for file in files:
        for rank_file in parse_rank_files(file, _HEADER_PATTERN):
            collector.add_rank(rank_file)
    return ()


FORMATS = [Format("measure", "measure", _matches_head, _read_files)]
