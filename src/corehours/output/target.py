"""Write a result in the requested output format, to standard output or to a file."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import IO

lazy import polars as pl

from corehours.common.atomic_write import replace_atomically
from corehours.common.progress import hide_progress
from corehours.errors import UsageError
lazy from corehours.common import escaping
lazy from corehours.model.batches import RowStream
lazy from corehours.output import serializers, workbook
lazy from corehours.output.display import Display
lazy from corehours.output.markdown import write_markdown
lazy from corehours.output.terminal_table import render_table

OUTPUT_FORMATS = ("table", "csv", "json", "parquet", "markdown", "xlsx")
_PAGE_ROWS = 20_000
_BINARY_FORMATS = ("parquet", "xlsx")
_FORMAT_BY_EXTENSION = {
    ".txt": "table",
    ".csv": "csv",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".md": "markdown",
    ".xlsx": "xlsx",
}


@dataclass(frozen=True)
class OutputTarget:
    """An output format and a destination."""

    output_format: str
    path: Path | None  # None is standard output.

    @classmethod
    def from_options(cls, output_format: str | None, file: str | None, sources: Iterable[str] = ()) -> OutputTarget:
        """Validate `file`, and infer `output_format` from its extension unless it is specified.

        Call this before computing the result, so that a bad destination fails early. A `file` of None or `-` is
        standard output. It must not be one of `sources`.
        """
        if file is None or file == "-":
            if output_format in _BINARY_FORMATS and sys.stdout.isatty():
                raise UsageError(f"cannot write {output_format} to a terminal; specify `file=FILE.{output_format}`")
            return cls(output_format or "table", None)
        path = Path(file).expanduser()
        if path.is_file() and any(Path(source).exists() and path.samefile(source) for source in sources):
            raise UsageError(f"{file} is a source and would be overwritten; choose another output file")
        if path.is_dir():
            raise UsageError(f"cannot write {file}: it is a directory")
        if not path.parent.is_dir():
            raise UsageError(f"cannot write {file}: no such directory")
        output_format = output_format or _FORMAT_BY_EXTENSION.get(path.suffix.lower())
        if output_format is None:
            raise UsageError(
                f"cannot infer the output format from {file}; "
                f"use one of the extensions {', '.join(_FORMAT_BY_EXTENSION)}, or specify `output_format=`"
            )
        return cls(output_format, path)

    @property
    def is_for_people(self) -> bool:
        """Whether the format has units and rounded figures, instead of plain values."""
        return self.output_format in ("table", "markdown")

    def open_stream(self) -> AbstractContextManager[IO[bytes]]:
        return open_output(self.path)

    def write_result(self, result: pl.DataFrame | RowStream, display: Display, *, show_all_rows: bool = False) -> None:
        """Write `result`. Only a table on standard output is cut to fit; `show_all_rows` keeps its rows."""
        rows = result if isinstance(result, RowStream) else RowStream.from_frame(result)
        selected = rows.select_columns(display.requested_columns or rows.columns)
        with self.open_stream() as stream:
            if self.is_for_people:
                self._write_for_people(rows, stream, display, show_all_rows=show_all_rows)
            elif self.output_format == "xlsx":
                sheet = workbook.Sheet("result", selected.collect(), display.user_columns)
                workbook.write_workbook([sheet], stream, display.timezone, display.currency)
            else:
                serializers.SERIALIZERS[self.output_format](selected, stream)

    def _write_for_people(self, rows: RowStream, stream: IO[bytes], display: Display, *, show_all_rows: bool) -> None:
        """The first rows decide the formats. A table continues in further pages, each with its own heading."""
        pages = _iter_pages(rows)
        first_page, second_page = next(pages), next(pages, None)
        later_pages = () if second_page is None else chain([second_page], pages)
        is_cut = self.output_format == "table" and self.path is None and not show_all_rows
        if self.output_format == "markdown":
            if second_page is not None:  # A column that is empty in the first page may have values later.
                display = replace(display, requested_columns=display.requested_columns or rows.columns)
            write_markdown(first_page, stream, display, later_pages)
        elif is_cut:
            later_row_count = 0 if second_page is None else rows.count_rows() - first_page.height
            stream.write(render_table(first_page, display, later_row_count=later_row_count).encode())
        else:
            for page in chain([first_page], later_pages):
                stream.write(render_table(page, display, fit_terminal=self.path is None, show_all_rows=True).encode())

    def write_column(self, column: str, values: list[str] | list[int]) -> None:
        """Write a single column. Only a binary format imports Polars, which takes longer than `nodes` runs."""
        if self.output_format in _BINARY_FORMATS:
            self.write_result(pl.DataFrame({column: values}), Display("UTC"))
            return
        with self.open_stream() as stream:
            stream.write(escaping.serialize_column(self.output_format, column, values).encode())


def _iter_pages(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield at least one frame. Each but the last has at least _PAGE_ROWS rows."""
    pending: list[pl.DataFrame] = []
    for batch in batches:
        if batch.height and sum(map(len, pending)) >= _PAGE_ROWS:
            yield pl.concat(pending)
            pending = []
        pending.append(batch)
    yield pl.concat(pending)


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """Open `path` for writing, or standard output if it is None. Raise an OSError as a UsageError.

    A regular file is replaced atomically, so a failure leaves its previous content intact.
    """
    try:
        if path is None:
            # The reader of a pipe, such as a pager, may write to the terminal too.
            with nullcontext() if sys.stdout.seekable() and not sys.stdout.isatty() else hide_progress():
                yield sys.stdout.buffer
                sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # A device or a named pipe.
            with hide_progress(), path.open("wb") as stream:
                yield stream
        else:
            # Resolving the path replaces the target of a symbolic link, not the link.
            with replace_atomically(path.resolve()) as staging_path, staging_path.open("wb") as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(f"cannot write {path or 'the output'}: {error.strerror or error}") from error
