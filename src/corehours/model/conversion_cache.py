"""Convert each distinct string once, because logs repeat the same few states, requests and node lists."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

_MAX_ENTRIES = 50_000


class _Entries(NamedTuple):
    inputs: pl.Enum  # Casting a string to this type gives its index in `outputs`.
    outputs: pl.Series


class ConversionCache:
    """Caches the results of an element-wise `conversion`. Thread-safe: at worst, a value is converted twice."""

    def __init__(self, conversion: Callable[[pl.Series], pl.Series]) -> None:
        self._conversion = conversion
        self._entries: _Entries | None = None

    def convert_column(self, strings: pl.Series) -> pl.Series:
        entries = self._entries  # Read once, because another thread may replace it.
        if entries is None:
            entries = self._entries = self._build_entries(strings)
        indices = strings.cast(entries.inputs, strict=False)
        if indices.null_count() > strings.null_count():
            if len(entries.outputs) > _MAX_ENTRIES:
                entries = self._build_entries(strings)
            else:
                entries = self._extend_entries(entries, strings.filter(indices.is_null()))
            self._entries = entries
            indices = strings.cast(entries.inputs)
        return entries.outputs.gather(indices.to_physical()).alias(strings.name)

    def _build_entries(self, strings: pl.Series) -> _Entries:
        inputs = strings.unique().drop_nulls()
        return _Entries(pl.Enum(inputs), self._conversion(inputs))

    def _extend_entries(self, entries: _Entries, missing_strings: pl.Series) -> _Entries:
        new_inputs = missing_strings.unique().drop_nulls()
        return _Entries(
            pl.Enum(pl.concat([entries.inputs.categories, new_inputs])),
            pl.concat([entries.outputs, self._conversion(new_inputs)], rechunk=True),
        )
