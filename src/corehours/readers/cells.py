"""Split delimited lines into columns of text."""

from collections.abc import Iterable, Sequence

import polars as pl

_END_MARKER = "\x01"  # appended to each line as an extra cell; the column that it lands in gives the cell count


def read_leading_cells(
    pieces: Iterable[bytes], separator: str, names: Sequence[str], requested_names: list[str], position: int
) -> pl.DataFrame:
    """Return a row for each line of `pieces`, with the `requested_names` and a `position` counted from `position`.

    `names` are all cells of a line, in order. Missing cells are null, and extra cells are ignored.
    """
    return pl.read_csv(
        b"".join([f"{separator.join(names)}\n".encode(), *pieces]),
        separator=separator,
        quote_char=None,
        infer_schema=False,
        truncate_ragged_lines=True,
        columns=requested_names,
        row_index_name="position",
    ).with_columns(pl.col("position").cast(pl.Int64) + position)


def read_exact_cells(
    pieces: Iterable[bytes],
    separator: str,
    names: Sequence[str],
    requested_names: list[str],
    position: int,
    max_empty_cells: int = 0,
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the rows of `read_leading_cells`, and a mask of the lines that have exactly the cells in `names`.

    A line may end with up to `max_empty_cells` additional empty cells.
    """
    tail_names = [f"TAIL{index}" for index in range(max_empty_cells + 1)]
    marked_pieces = (piece.replace(b"\n", f"{separator}{_END_MARKER}\n".encode()) for piece in pieces)
    rows = read_leading_cells(
        marked_pieces, separator, [*names, *tail_names], [*requested_names, *tail_names], position
    )
    return rows.drop(tail_names), rows.select(pl.coalesce(tail_names).eq_missing(_END_MARKER)).to_series()


def split_cells(lines: pl.Series, separator: str, names: Sequence[str]) -> pl.DataFrame:
    """Split `lines` into the columns `names`. The last column takes the rest of a line, and missing cells are null."""
    cells = lines.str.split(separator)
    *columns, last_column = (cells.list.get(index, null_on_oob=True).alias(name) for index, name in enumerate(names))
    overlong_rows = (cells.list.len() > len(names)).arg_true()
    remainders = cells.gather(overlong_rows).list.slice(len(columns)).list.join(separator)
    return pl.DataFrame([*columns, last_column.scatter(overlong_rows, remainders)])
