"""Write a result as a Markdown table for people: every row, with the units and the columns of the terminal."""

from collections.abc import Iterable
from itertools import chain
from typing import IO

import polars as pl

from corehours.common.escaping import MARKDOWN_PATTERN, escape_control_characters
from corehours.output.cells import build_column_formats
from corehours.output.display import Display

_BATCH_ROWS = 20_000


def write_markdown(
    result: pl.DataFrame, stream: IO[bytes], display: Display, later_rows: Iterable[pl.DataFrame] = ()
) -> None:
    """Write `result`, and `later_rows` in the same formats.

    A null is an empty cell, and a time has its zone, since the reader may be in another one.
    """
    formats = build_column_formats(result, display, show_zone=True)
    # An underscore inside a word is no markup, and most headings have one.
    headings = _escape_markup([escape_control_characters(column.heading) for column in formats])
    headings = headings.str.replace_all(r"([[:alnum:]])\\_([[:alnum:]])", "${1}_${2}")
    alignments = ("---:" if column.is_numeric else "---" for column in formats)
    stream.write(f"| {' | '.join(headings)} |\n| {' | '.join(alignments)} |\n".encode())
    for batch in (batch for rows in chain([result], later_rows) for batch in rows.iter_slices(_BATCH_ROWS)):
        cells = [_escape_markup(column.format_cells(batch, null_text="")) for column in formats]
        lines = pl.select("| " + pl.concat_str(cells, separator=" | ") + " |\n").to_series()
        stream.write(lines.str.join("").item().encode())


def _escape_markup(texts: list[str]) -> pl.Series:
    return pl.Series(texts, dtype=pl.String).str.replace_all(MARKDOWN_PATTERN, r"\${1}")
