"""Convert the cells of counts, durations and sizes to the units of the job columns."""

import polars as pl

from corehours.model.schema import COLUMNS, Kind
from corehours.readers import values
from corehours.readers.column_mapping import ColumnRule
from corehours.readers.formats.table import numbers
from corehours.readers.formats.table.batch import Batch

_CLOCK_DURATION = r"^(?:([0-9]+)(?:-| days?,? ))?([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)$"
_UNIT_SUFFIXES = {Kind.SECONDS: " s", Kind.BYTES: " B", Kind.JOULES: " J"}  # as our workbooks display them
_MAX_MAGNITUDE = 2**62


def convert_quantities(batch: Batch, name: str, cells: pl.Series, rule: ColumnRule) -> pl.Series:
    """Return `cells` as the job column `name`. A value that is invalid or out of range gives null."""
    kind = COLUMNS[name].kind
    if cells.null_count() == len(cells):
        return pl.Series(dtype=kind.dtype).clear(len(cells))
    if cells.dtype == pl.Duration and kind == Kind.SECONDS:
        amounts = cells.dt.total_microseconds() / 1e6
    elif cells.dtype == pl.String:
        amounts = _parse_quantity_texts(batch, name, cells, rule)
    elif cells.dtype.is_numeric():
        amounts = cells if rule.scale is None else cells.cast(pl.Float64) * rule.scale
    else:
        raise batch.build_type_error(name, cells)
    if amounts.dtype != kind.dtype:
        amounts = amounts.cast(pl.Float64)
    minimum = -_MAX_MAGNITUDE if kind == Kind.CODE else 0
    is_in_range = amounts.is_between(minimum, _MAX_MAGNITUDE)
    if amounts.dtype != kind.dtype and kind != Kind.BYTES:
        is_in_range &= (amounts - amounts.round()).abs() < 1e-6
    if not is_in_range.all():
        amounts = amounts.set(~is_in_range, None)
    return amounts if amounts.dtype == kind.dtype else amounts.round().cast(kind.dtype)


def _parse_quantity_texts(batch: Batch, name: str, cells: pl.Series, rule: ColumnRule) -> pl.Series:
    kind = COLUMNS[name].kind
    if batch.plan.is_export and kind == Kind.BYTES:
        batch.reject_rounded_numbers(name, cells)
    default_mark = rule.decimal or batch.notation.decimal_mark
    amounts = cells.cast(pl.Float64, strict=False)
    is_plain = amounts.null_count() == cells.null_count()
    if is_plain and (default_mark == "." or not cells.str.contains(".", literal=True).any()):
        return amounts * rule.scale if rule.scale else amounts
    texts = cells.str.strip_chars()
    if rule.scale is None and kind in _UNIT_SUFFIXES:
        texts = texts.str.strip_suffix(_UNIT_SUFFIXES[kind])
    decimal_mark = rule.decimal or batch.inferred_decimal_mark
    amounts = numbers.parse_numbers(texts, decimal_mark or ".")
    if decimal_mark is None:
        alternatives = numbers.parse_numbers(texts, ",")
        is_ambiguous = amounts != alternatives
        if default_mark == ".":
            is_ambiguous &= texts.str.contains(",", literal=True)
        remedy = "may have a decimal mark or a thousands separator; set `decimal` in `mapping=`"
        batch.raise_ambiguity(name, texts, is_ambiguous, remedy)
        amounts = amounts.fill_null(alternatives)
    amounts *= rule.scale or 1
    if kind == Kind.SECONDS:
        return amounts.fill_null(_parse_clock_durations(texts))
    if kind == Kind.BYTES:
        return amounts.fill_null(values.parse_size(texts.set(~texts.str.contains("[A-Za-z]$"), None)))
    return amounts


def _parse_clock_durations(texts: pl.Series) -> pl.Series:
    """Parse `[D-]H:MM:SS` or `D days H:MM:SS` as seconds."""
    days, hours, minutes, seconds = texts.str.extract_groups(_CLOCK_DURATION).struct.unnest().cast(pl.Float64)
    return ((days.fill_null(0) * 24 + hours) * 60 + minutes) * 60 + seconds
