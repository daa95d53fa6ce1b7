"""Any table of jobs: CSV, Parquet, JSON, a workbook or a data frame, with our column names or a column mapping."""

from collections.abc import Iterable, Iterator

from corehours.readers import Format, TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.formats.table import headers
from corehours.readers.io.files import File
lazy from corehours.readers.formats.table import reader


def _read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    """Defer the import of the reader, because this format is the first that every load tries."""
    return reader.read_files(files, context)


FORMATS = [
    Format(
        "table",
        "table",
        headers.is_job_table,
        _read_files,
        signature=lambda file: headers.may_be_export(file.head),
        is_table=headers.is_table,
    )
]
