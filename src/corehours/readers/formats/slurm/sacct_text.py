"""Read sacct's text: delimited or fixed-width, with or without a header, and also as saved by a spreadsheet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import polars as pl

from corehours.errors import InputError
from corehours.readers import Format, TableBatch
from corehours.readers.blocks import Block, iter_blocks, map_in_parallel
from corehours.readers.context import ReadContext
from corehours.readers.formats.slurm import delimited, fields, fixed_width, layouts, records
from corehours.readers.formats.slurm.layouts import Layout
from corehours.readers.io.files import File
from corehours.readers.pasted_text import PasteCleaner

# The anchor includes the indentation, because that is part of a fixed-width table's first column.
_PASTE_CLEANER = PasteCleaner(
    r"[ \t]*(?:Job(?:ID|Name)|User|Account|Cluster)[\w+]*[ |]", user_text=r"\|(?:[^|\n]*\|){2}.*"
)
# The fields that a spreadsheet converts to a time of day.
_TIME_LIKE_FIELDS = frozenset({*fields.DURATION_FIELDS, "exitcode"})
_LINE = pl.col("line")


class _ParsedBlock(NamedTuple):
    layout: Layout
    records: records.Records
    unparsed_lines: list[pl.DataFrame]


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    return records.build_job_batches(_iter_records(map(_PASTE_CLEANER.clean_file, files), context), context)


def _iter_records(files: Iterable[File], context: ReadContext) -> Iterator[records.Records]:
    blocks = iter_blocks(files, context, lambda file: layouts.detect_layout(file.name, file.head))
    # A multi-line record may span two blocks, so the unparsed lines of all blocks are examined together.
    unparsed_by_layout: dict[Layout, list[pl.DataFrame]] = defaultdict(list)
    for parsed in map_in_parallel(lambda block: _parse_block(block, context), blocks):
        yield parsed.records
        unparsed_by_layout[parsed.layout] += (lines for lines in parsed.unparsed_lines if not lines.is_empty())
    for layout, frames in unparsed_by_layout.items():
        if frames and not (rows := _recover_records(pl.concat(frames), layout, context)).is_empty():
            yield records.parse_records(rows, context)


def _parse_block(block: Block[Layout], context: ReadContext) -> _ParsedBlock:
    layout = block.layout
    field_names = _select_fields(layout, context)
    unparsed_lines = []
    if layout.widths:
        rows = fixed_width.split_fields(block, field_names, context)
    else:
        rows, irregular_lines = delimited.split_fields(block, field_names)
        unparsed_lines.append(irregular_lines)
    rows, non_records = _split_non_records(rows)
    if not non_records.is_empty():
        unparsed_lines.append(block.split_lines().join(non_records, "position", "semi"))
    parsed = records.parse_records(_restore_cell_formats(rows, layout), context, detect_unmarked_steps=True)
    return _ParsedBlock(layout, parsed, unparsed_lines)


def _select_fields(layout: Layout, context: ReadContext) -> list[str]:
    """Return the fields of `layout` that must be read."""
    if context.options.all_columns:
        return list(layout.field_names)
    needed_fields = fields.select_needed_fields(layout.field_names)
    if layout.widths:
        # If the table truncates JobID, the shorter JobIDRaw still identifies a step.
        needed_fields += fields.ID_FIELDS
    return [name for name in layout.field_names if name in needed_fields]


def _split_non_records(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the records among `rows`, and the rows that look like a header or a rule. Blank rows are dropped."""
    key_field = next(name for name in (*fields.ID_FIELDS, *fields.JOB_ONLY_FIELDS) if name in rows)
    key = pl.col(key_field)
    is_title = key >= "A" if key_field in fields.ID_FIELDS else key.str.to_lowercase() == key_field
    is_non_record, is_blank = rows.select(
        is_non_record=(is_title | key.str.starts_with("-") | key.str.starts_with(":-")).fill_null(False),
        is_blank=pl.all_horizontal(pl.exclude("position").is_null()),
    )
    is_dropped = is_non_record | is_blank
    if not is_dropped.any():
        return rows, rows.clear()
    return rows.filter(~is_dropped), rows.filter(is_non_record)


def _restore_cell_formats(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Remove the padding of cells, and undo a spreadsheet's conversions to decimal numbers and times of day."""
    if layout.is_padded or layout.is_spreadsheet:
        unstripped = {"position"} if layout.is_padded else {"position", *fields.FREE_TEXT_FIELDS}
        names = [name for name in rows.columns if name not in unstripped]
        rows = rows.with_columns(pl.col(names).str.strip_chars(" ").replace("", None))
    if not layout.is_spreadsheet:
        return rows
    rows = rows.with_columns(pl.col(name).str.replace("^([0-9]+),", "$1.") for name in fields.ID_FIELDS if name in rows)
    for name in _TIME_LIKE_FIELDS.intersection(rows.columns):
        rows = rows.with_columns(pl.col(name).str.replace(",", ".", literal=True))
        if rows[name].str.ends_with("M").any():
            time_of_day = pl.col(name).str.to_time("%I:%M:%S %p", strict=False).dt.to_string("%H:%M:%S")
            rows = rows.with_columns(time_of_day.fill_null(pl.col(name)))
    return rows


def _recover_records(lines: pl.DataFrame, layout: Layout, context: ReadContext) -> pl.DataFrame:
    """Return the multi-line records among the unparsed `lines`, and report the other lines, except for headers."""
    delimiter = layout.delimiter or " "
    has_content = _LINE.str.replace_all(delimiter, "", literal=True).str.contains(r'[^-\s,;:"`]')
    if layout.widths:
        _require_same_widths(lines, layout, context)
    if lines.filter(has_content).is_empty():
        return lines.clear()
    rows = pl.DataFrame(schema={"position": pl.Int64})
    if not layout.widths:
        joined_lines, lines = delimited.join_multiline_records(lines, layout)
        rows, unrepaired_lines = delimited.repair_records(joined_lines, layout, _select_fields(layout, context))
        rows = _restore_cell_formats(rows, layout)
        lines = pl.concat([lines, unrepaired_lines])
    invalid_lines = _drop_headers(lines.filter(has_content), layout, context)
    context.diagnostics.add_errors(invalid_lines, _describe_invalid_line(layout, delimiter))
    first_field = layout.field_names[0]
    if layout.widths or first_field not in fields.ID_FIELDS:
        return rows
    # An invalid job keeps a row with only its id, so that its steps are not assigned to another job.
    job_id = _LINE.str.split(delimiter).list.first().alias(first_field)
    invalid_rows = invalid_lines.select("position", job_id, is_valid=False)
    return pl.concat([rows.with_columns(is_valid=True), invalid_rows], how="diagonal")


def _describe_invalid_line(layout: Layout, delimiter: str) -> pl.Expr:
    expected_count = len(layout.field_names)
    cell_count = _LINE.str.count_matches(delimiter, literal=True) + 1
    has_expected_count = cell_count.is_between(expected_count, expected_count + layout.trailing_cell_count)
    mismatch = f"expected {expected_count} fields, found {{}}"
    return (
        pl.when(bool(layout.widths) | (cell_count == 1) | has_expected_count)
        .then(pl.format("not a record: '{}'", _LINE.str.head(60)))
        .when(cell_count < expected_count)
        .then(pl.format(f"truncated record: {mismatch}", cell_count))
        .otherwise(pl.format(f"{mismatch}; a field may contain the delimiter", cell_count))
    )


def _require_same_widths(lines: pl.DataFrame, layout: Layout, context: ReadContext) -> None:
    dash_lines = lines.filter(_LINE.str.contains(r"^\s*-+( -+)+\s*$")).sort("position")
    distinct_dash_lines = dash_lines.unique("line", keep="first", maintain_order=True)
    for dash_line, position in distinct_dash_lines.select("line", "position").rows():
        if layouts.parse_column_widths(dash_line) != layout.widths:
            location = context.source_map.format_location(position)
            raise InputError(f"{location}: a second table with different columns; split the file at this line")


def _drop_headers(lines: pl.DataFrame, layout: Layout, context: ReadContext) -> pl.DataFrame:
    """Return `lines` without repetitions of the header. Raises InputError for a header with different fields."""
    candidates = lines.filter(_LINE.str.contains("(?i)jobid|user|partition")).unique("line", keep="first")
    headers = []
    for line, position in candidates.select("line", "position").rows():
        if header_layout := layouts.parse_header(line):
            if header_layout.field_names != layout.field_names:
                location = context.source_map.format_location(position)
                raise InputError(f"{location}: a second header with different fields; split the file at this line")
            headers.append(line)
    return lines.filter(~_LINE.is_in(headers))


FORMATS = [
    Format(
        "sacct",
        "slurm",
        lambda head: layouts.is_sacct_text(_PASTE_CLEANER.clean_text(head)),
        read_files,
        signature=lambda file: layouts.has_signature(file.head),
        column_hints={
            "start_time": "sacct gives that in the fields Start and End",
            "used_cpu_time": "sacct needs TotalCPU, and no -X",
            "gpus": "sacct gives them in the field AllocTRES",
        },
        timestamp_hint="for sacct, unset SLURM_TIME_FORMAT",
        rejected_inputs={
            r"\s*JOBID +(?:[A-Z_]+ +)*ST(?:AT)? ": (
                "a queue's short table has too few fields; save the output of sacct or `bjobs -l`"
            )
        },
    )
]
