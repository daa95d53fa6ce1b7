"""Split delimited lines into fields. sacct escapes nothing, so free text may contain the delimiter or a newline."""

import polars as pl

from corehours.readers import cells
from corehours.readers.blocks import Block
from corehours.readers.formats.slurm.layouts import Layout

_RECORD_MARK = "\r"  # occurs in no line, because all line endings have been converted to LF


def split_fields(block: Block[Layout], field_names: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `field_names` of the lines in `block` that are records, and the lines that are not."""
    layout = block.layout
    # Polars' CSV reader needs a one-byte separator that occurs in no cell.
    is_plain = len(layout.delimiter.encode()) == 1 and not (layout.is_spreadsheet or layout.is_quoted)
    separator = layout.delimiter if is_plain else "\0"
    pieces = (_replace_delimiter(piece, layout, separator) for piece in block.pieces)
    records, has_exact_cells = cells.read_exact_cells(
        pieces, separator, layout.field_names, field_names, block.position, layout.trailing_cell_count
    )
    if has_exact_cells.all():
        return records, pl.DataFrame(schema={"line": pl.String, "position": pl.Int64})
    lines = block.split_lines()
    repaired, unrepaired_lines = repair_records(lines.filter(~has_exact_cells), layout, field_names)
    if not unrepaired_lines.is_empty():
        fragments = _find_record_fragments(lines.filter(has_exact_cells), unrepaired_lines, layout)
        has_exact_cells.scatter(fragments["position"] - block.position, False)
        unrepaired_lines = pl.concat([unrepaired_lines, fragments])
    # Each repaired record replaces the row of its line. Selecting by index copies the columns only once.
    row_indices = pl.select(pl.when(has_exact_cells).then(pl.int_range(records.height, dtype=pl.UInt32))).to_series()
    repaired_indices = pl.int_range(records.height, records.height + repaired.height, dtype=pl.UInt32, eager=True)
    row_indices.scatter(repaired["position"] - block.position, repaired_indices)
    return pl.concat([records, repaired], how="diagonal", rechunk=True)[row_indices.drop_nulls()], unrepaired_lines


def _find_record_fragments(exact_lines: pl.DataFrame, unrepaired_lines: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Return the `exact_lines` that are part of a multi-line record, and have a record's cell count by coincidence."""
    positions = unrepaired_lines["position"]
    neighbours = exact_lines.filter(pl.col("position").is_in(pl.concat([positions - 1, positions + 1]).implode()))
    _, suspects = repair_records(neighbours, layout, [layout.field_names[0]])
    if suspects.is_empty():
        return suspects
    _, remaining_lines = join_multiline_records(pl.concat([unrepaired_lines, suspects]), layout)
    return suspects.join(remaining_lines, "position", "anti", maintain_order="left")


def _replace_delimiter(piece: bytes, layout: Layout, separator: str) -> bytes:
    """Return `piece` with `separator` between its cells, and without a spreadsheet's quotes."""
    quote = b'"' if layout.is_spreadsheet or layout.is_quoted else b'\n"'
    if layout.is_single_cell or (b'"' in piece and quote in b"\n" + piece):
        return "\n".join(separator.join(layout.split_line(line)) for line in piece.decode().split("\n")).encode()
    if separator == layout.delimiter:
        return piece
    return piece.replace(layout.delimiter.encode(), separator.encode())


def repair_records(lines: pl.DataFrame, layout: Layout, field_names: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Assign the extra cells of `lines` to free-text fields, so that every other field is valid.

    Return `field_names` of the records that result, and the lines for which that is impossible.
    """
    matches = layout.syntax.match_records(_unquote_lines(lines["line"], layout), field_names)
    is_record = matches["is_valid"]
    if not layout.is_spreadsheet:
        is_record &= ~layout.syntax.has_second_record(lines["line"], matches)
    records = matches.select(pl.when(pl.col(name) != "").then(name) for name in field_names)
    return records.with_columns(lines["position"]).filter(is_record), lines.filter(~is_record)


def _unquote_lines(lines: pl.Series, layout: Layout) -> pl.Series:
    # Otherwise a spreadsheet quotes only entire lines, and any other quote belongs to a value.
    quote_pattern = '"' if layout.is_spreadsheet or layout.is_quoted else '^"'
    if layout.is_single_cell or lines.str.contains(quote_pattern).any():
        return pl.Series([layout.delimiter.join(layout.split_line(line)) for line in lines], dtype=pl.String)
    return lines


def join_multiline_records(lines: pl.DataFrame, layout: Layout) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Join the consecutive `lines` that together form a record. Return those records, and the remaining lines."""
    line, position, mark_count = pl.col("line"), pl.col("position"), pl.col("mark_count")
    lines = lines.sort("position")
    unquoted_line = line.str.replace_all('"', "", literal=True)
    if layout.is_single_cell:
        unquoted_line = unquoted_line.str.strip_chars_end(",;\t")
    # One search through each run of consecutive lines puts a mark at the start and the end of each record.
    runs = lines.group_by(position - pl.int_range(pl.len()), maintain_order=True).agg(unquoted_line.str.join("\n"))
    marked_runs = runs["line"].str.replace_all(
        f"(?m)^{layout.syntax.record_pattern}$", f"{_RECORD_MARK}${{0}}{_RECORD_MARK}"
    )
    mark_counts = marked_runs.str.split("\n").explode().str.count_matches(_RECORD_MARK, literal=True)
    previous_mark_count = mark_count.cum_sum() - mark_count
    lines = lines.with_columns(mark_count=mark_counts).select(
        line,
        position,
        record_index=pl.when((mark_count == 1) | (previous_mark_count % 2 == 1)).then(previous_mark_count // 2),
    )
    records = lines.drop_nulls("record_index").group_by("record_index", maintain_order=True)
    return (
        records.agg(line.str.join("\n"), position.first()).drop("record_index"),
        lines.filter(pl.col("record_index").is_null()).drop("record_index"),
    )
