"""Convert records of key-value pairs to a frame with one row per record and one column per key."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import polars as pl

from corehours.errors import InputError
from corehours.readers.context import ReadContext
from corehours.readers.diagnostics import MERGED_RECORDS
from corehours.readers.io.files import File, open_text

ERROR_KEY = "damage"  # the field of a record that holds the cause of its parse error
MAX_FIELDS = 2000
_RECORDS_PER_FRAME = 10_000
_PAIR_SCHEMA = {"record": pl.UInt32(), "key": pl.String(), "value": pl.String()}

type Record = tuple[int, Mapping[str, Any]]  # the 0-based line of a record in its file, and its fields


def pivot_pairs(
    pairs: pl.DataFrame, positions: pl.Series, get_column_name: Callable[[str], str | None] = str
) -> pl.DataFrame:
    """Pivot rows of `record`, `key` and `value` to one row per record. `record` is an index into `positions`.

    `get_column_name` maps a key to its column, or to None to drop it. If a key repeats in a record, its last value
    wins. Empty values become null.
    """
    categories = pl.Categories.random()
    keys = pairs["key"].cast(pl.Categorical(categories))
    column_of_key = [get_column_name(key or "") for key in categories.to_series()]
    columns = dict.fromkeys(name for name in column_of_key if name and name != "position")
    if len(columns) > MAX_FIELDS:
        raise InputError(f"the records have over {MAX_FIELDS:,} different fields, which is the limit")
    column_indices = {name: index for index, name in enumerate(columns)}
    # `pair_indices` is the result in column-major order. Each cell holds the row of `pairs` that has its value.
    record_count = len(positions)
    column_index_of_key = pl.Series([column_indices.get(name or "") for name in column_of_key], dtype=pl.UInt32)
    cell_indices = column_index_of_key.gather(keys.to_physical()) * record_count + pairs["record"].cast(pl.UInt32)
    pair_indices = pl.repeat(None, record_count * len(columns), dtype=pl.UInt32, eager=True)
    pair_indices.scatter(cell_indices.drop_nulls(), cell_indices.is_not_null().arg_true())
    values = pairs["value"].rechunk().gather(pair_indices)
    values = values.set((values == "").fill_null(False), None)
    value_columns = (
        values.slice(index * record_count, record_count).alias(name) for name, index in column_indices.items()
    )
    return pl.DataFrame([positions.alias("position"), *value_columns])


def from_texts(
    files: Iterable[File], context: ReadContext, parse: Callable[[str, File], Iterable[Record]], unit: str = "line"
) -> Iterator[pl.DataFrame]:
    """Yield frames of the records that `parse` finds in the text of each file.

    This loops in Python, so it suits human-readable reports, not logs of millions of lines. A record with the field
    ERROR_KEY is reported as a parse error with that cause. `unit` is what the record numbers of `parse` count.
    """

    def parse_file(file: File) -> Iterator[Record]:
        with open_text(file.stream) as stream:
            content = stream.read()
        yield from parse(content, file)
        newline_count = content.count("\n")
        if unit == "line" and content.rpartition("\n")[2].strip():
            context.diagnostics.warn_truncated(context.source_map.position + newline_count)
        context.source_map.position += newline_count

    return from_files(files, context, parse_file, unit)


def from_files(
    files: Iterable[File], context: ReadContext, parse: Callable[[File], Iterable[Record]], unit: str
) -> Iterator[pl.DataFrame]:
    """Like `from_texts`, but `parse` reads each file itself, so it need not hold the whole text."""
    source_map = context.source_map
    records: list[Record] = []
    for file in files:
        source_map.add_file(file.name, unit)
        first_position = position = source_map.position
        for offset, fields in parse(file):
            position = first_position + offset
            if ERROR_KEY in fields:
                context.diagnostics.add_errors(pl.DataFrame({"position": [position]}), fields[ERROR_KEY])
            else:
                records.append((position, fields))
            if len(records) >= _RECORDS_PER_FRAME:
                yield _build_frame(records)
                records = []
        source_map.position = max(position, source_map.position) + 1
    yield _build_frame(records)


def _build_frame(records: list[Record]) -> pl.DataFrame:
    pairs = [
        (index, key, str(value))
        for index, (_, fields) in enumerate(records)
        for key, value in fields.items()
        if value is not None
    ]
    positions = pl.Series([position for position, _ in records], dtype=pl.Int64)
    return pivot_pairs(pl.DataFrame(pairs, _PAIR_SCHEMA, orient="row"), positions)


def parse_sections(
    content: str, start_pattern: str, unique_pattern: str, parse: Callable[[str], Mapping[str, Any]]
) -> Iterator[Record]:
    """Split `content` at each match of `start_pattern`, and yield what `parse` returns for each section.

    `unique_pattern` matches once per record, so an extra match reveals a record that has lost its first line.
    """
    boundaries = [*(match.start() for match in re.finditer(start_pattern, content)), len(content)]
    if re.search(unique_pattern, content[: boundaries[0]]):
        yield 0, {ERROR_KEY: "a record without its first line"}
    line = content.count("\n", 0, boundaries[0])
    for start, end in pairwise(boundaries):
        section = content[start:end]
        is_merged = len(re.findall(unique_pattern, section)) > 1
        yield line, {ERROR_KEY: MERGED_RECORDS} if is_merged else parse(section)
        line += section.count("\n")


def find_merged_records(pairs: pl.DataFrame, *id_keys: str) -> pl.Series:
    """Return the `record` indices in `pairs` for which one of `id_keys` has two different values."""
    key, record, value = pl.col("key"), pl.col("record"), pl.col("value")
    id_pairs = pairs.filter(key.is_in(id_keys))
    has_other_value = (record == record.shift()) & (value != value.shift())
    return pl.concat(id_pairs.filter(key == id_key).filter(has_other_value)["record"] for id_key in id_keys)
