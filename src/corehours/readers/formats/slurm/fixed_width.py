"""Split the lines of sacct's fixed-width table into fields."""

import polars as pl

from corehours.readers.blocks import Block
from corehours.readers.context import ReadContext
from corehours.readers.formats.slurm import fields
from corehours.readers.formats.slurm.layouts import Layout

_LINE = pl.col("line")
_MAX_OVERFLOW = 64  # bytes by which a value may exceed its column
# The number of UTF-8 continuation bytes by code point. U+FFFD has none: it replaces one byte of a truncated character.
_CONTINUATION_BYTES = {r"\x{80}-\x{7ff}": 1, r"\x{800}-\x{fffc}": 2, r"\x{10000}-\x{10ffff}": 3}


def split_fields(block: Block[Layout], field_names: list[str], context: ReadContext) -> pl.DataFrame:
    """Return `field_names` of each line in `block`."""
    # Widths count bytes, but Polars slices by character. So each character is padded to its length in bytes.
    padded_line = _LINE
    for code_points, byte_count in _CONTINUATION_BYTES.items():
        padded_line = padded_line.str.replace_all(f"[{code_points}]", "${0}" + "\0" * byte_count)
    records = block.split_lines().with_columns(padded_line)

    cell_width = pl.col("cell_width")
    cell = _LINE.str.head(cell_width).str.strip_chars(" \t").str.replace_all("\0", "", literal=True)
    for name, width in zip(block.layout.field_names, block.layout.widths, strict=True):
        # A number that is wider than its column shifts the rest of the line to the right.
        overflow = _LINE.str.slice(width, _MAX_OVERFLOW).str.find(" ", literal=True).fill_null(_MAX_OVERFLOW)
        new_fields = [cell.alias(name)] if name in field_names else []
        records = records.with_columns(cell_width=width + overflow)
        records = records.with_columns(*new_fields, line=_LINE.str.slice(cell_width + 1))
    records = records.select("position", *(pl.when(pl.col(name) != "").then(name) for name in field_names))
    return _mask_truncated_values(records, context)


def _mask_truncated_values(records: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Warn of truncated values. A truncated name is kept, but a number or a list would be wrong, and is removed."""
    for name in fields.USED_FIELDS.intersection(records.columns):
        if name in ("state", "jobname") or not records[name].str.ends_with("+").any():
            continue
        records = records.with_columns(_restore_truncated_value(name))
        is_truncated = records[name].str.ends_with("+")
        if name in fields.ID_FIELDS:
            is_truncated &= ~records[name].str.contains(".", literal=True)  # only the step's name is lost
        for file_name in context.source_map.get_file_names(records["position"].filter(is_truncated)).unique():
            context.diagnostics.add_warning(
                f"{file_name}: the table truncates some values (marked with +); `sacct -P` prints them in full"
            )
        if name in fields.TYPED_FIELDS:
            # These fields stay non-null, because null would mark the row as a step.
            replacement = "Unknown" if name in (*fields.JOB_ONLY_FIELDS, *fields.TIME_LIMIT_FIELDS) else None
            records = records.with_columns(records[name].set(is_truncated, replacement))
    return records


def _restore_truncated_value(field_name: str) -> pl.Expr:
    """Complete the truncated values of `field_name` that have only one possible completion."""
    value = pl.col(field_name)
    if field_name == "nodelist":
        return value.str.replace(r"^None\b.*\+$", "None assigned")
    if field_name == "timelimit":
        # A time limit is a whole number of minutes.
        value = value.str.replace(r"^([0-9]+-[0-9]{2}:[0-9]{2}):?\+$", "${1}:00")
        return value.str.replace(r"^[A-Z].*\+$", "Partition_Limit")
    return value
