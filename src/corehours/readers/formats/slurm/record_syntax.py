"""Match delimited records whose free-text fields may contain the delimiter or newlines.

A record is matched like a glob pattern: its wildcards are free-text fields, and each segment of fields between them is
searched from left to right. No search needs a capture group, so Polars uses a DFA, which is fast and never backtracks.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import polars as pl

from corehours.readers.formats.slurm import fields

# With fewer extra delimiters than this, a line is never suspected of holding two records.
_MIN_EXTRA_DELIMITERS_IF_MERGED = 3
# Where no typed field separates several free-text fields, the first of these takes the extra delimiters; else the last.
_PREFERRED_WILDCARDS = ("jobname", "submitline")


@dataclass(frozen=True)
class RecordSyntax:
    field_names: tuple[str, ...]
    delimiter: str
    trailing_cell_count: int
    is_padded: bool

    @cached_property
    def wildcards(self) -> list[str]:
        """The free-text fields that take extra delimiters, in order. There is a typed field between any two."""
        wildcards = []
        for _, names in groupby(self.field_names, fields.has_value_pattern):
            if candidates := [name for name in names if name in fields.FREE_TEXT_FIELDS]:
                wildcards.append(next((name for name in _PREFERRED_WILDCARDS if name in candidates), candidates[-1]))
        return wildcards

    @property
    def record_pattern(self) -> str:
        """The pattern of one record, without anchors."""
        return self._build_pattern(self.field_names, is_end=True)

    def match_records(self, lines: pl.Series, requested_names: Collection[str]) -> pl.DataFrame:
        """Return the wildcards and `requested_names` of each of `lines`, with `is_valid` false for a non-record."""
        rest, segment = pl.col("rest"), pl.col("segment")
        state = lines.to_frame("rest")
        columns: list[pl.Series] = []
        start = 0
        # Each segment ends with the delimiter before a wildcard, which an empty name stands for. It starts with the
        # previous wildcard, so that the search is anchored and scans the text only once.
        for wildcard in self.wildcards:
            end = self.field_names.index(wildcard)
            names = [*self.field_names[start:end], ""]
            state = state.with_columns(segment=rest.str.extract(f"^{self._build_pattern(names)}", 0))
            state = state.with_columns(rest.str.strip_prefix(segment))
            columns += self._split_segment(state["segment"], names, requested_names)
            start = end
        # The last segment may have trailing cells. It is anchored at the end, and the last wildcard is what remains.
        names = ["", *self.field_names[start + 1 :]] if self.wildcards else list(self.field_names)
        pattern = f"{'' if self.wildcards else '^'}{self._build_pattern(names, is_end=True)}$"
        state = state.with_columns(segment=rest.str.extract(pattern, 0))
        columns += [
            state.select(rest.str.strip_suffix(segment).alias(name)).to_series() for name in self.wildcards[-1:]
        ]
        columns += self._split_segment(state["segment"], names, requested_names)
        return pl.DataFrame([*columns, state["segment"].is_not_null().alias("is_valid")])

    def has_second_record(self, lines: pl.Series, matches: pl.DataFrame) -> pl.Series:
        """Mark the `lines` whose last cells are a complete record, which means that a newline was lost."""
        if not self.wildcards:
            return pl.repeat(False, len(lines), eager=True)
        extra_count = pl.sum_horizontal(pl.col(self.wildcards).str.count_matches(self.delimiter, literal=True))
        cell_patterns = [
            fields.build_cell_pattern(name, self.delimiter, allow_empty=index > 0)
            for index, name in enumerate(self.field_names)
        ]
        # There is no start anchor, because the first cell starts with the end of the previous record.
        pattern = self._join_patterns(cell_patterns, is_end=True)
        suspects = pl.when(extra_count >= _MIN_EXTRA_DELIMITERS_IF_MERGED).then(lines)
        return matches.select(suspects.str.contains(f"{pattern}$").fill_null(False)).to_series()

    def _build_pattern(self, names: Sequence[str], is_end: bool = False) -> str:
        return self._join_patterns([self._build_value_pattern(name) for name in names], is_end)

    def _build_value_pattern(self, name: str) -> str:
        if not name:
            return ""
        if name in self.wildcards or (name in fields.FREE_TEXT_FIELDS and len(self.delimiter) > 1):
            return "(?s:.*?)"
        return fields.build_cell_pattern(name, self.delimiter)

    def _join_patterns(self, value_patterns: Sequence[str], is_end: bool) -> str:
        delimiter = fields.escape_pattern(self.delimiter)
        padding = " *" if self.is_padded else ""
        line_end = f" *(?:{delimiter}){{0,{self.trailing_cell_count}}}" if is_end else ""
        return padding + f"{padding}{delimiter}{padding}".join(value_patterns) + line_end

    def _split_segment(
        self, segments: pl.Series, names: list[str], requested_names: Collection[str]
    ) -> list[pl.Series]:
        """Return the wildcard and `requested_names` among the fields of `segments`, which are `names`."""
        has_wildcard = names[0] in self.wildcards
        indices = {name: index for index, name in enumerate(names) if name and name in requested_names}
        if has_wildcard:
            indices[names[0]] = 0
        if not indices:
            return []
        if re.fullmatch(r"[-,.:/+@% ]", self.delimiter):
            # A typed value may contain this delimiter, as a TRES list contains commas.
            groups = [f"({self._build_value_pattern(name)})" for name in names]
            cells = segments.str.extract_groups(f"^{self._join_patterns(groups, is_end=bool(names[-1]))}$")
            values = {name: cells.struct[index] for name, index in indices.items()}
        else:
            cells = segments.str.split(self.delimiter)
            # After a wildcard, the cells are counted from the end.
            offset = -len(names) if has_wildcard else 0
            values = {name: cells.list.get(index + offset) for name, index in indices.items()}
            if has_wildcard and len(overlong_rows := (cells.list.len() > len(names)).arg_true()):
                wildcard_cells = pl.first().list.head(pl.first().list.len() - len(names) + 1)
                joined = cells.gather(overlong_rows).to_frame().select(wildcard_cells.list.join(self.delimiter))
                values[names[0]].scatter(overlong_rows, joined.to_series())
        if names[-1] in values:
            values[names[-1]] = values[names[-1]].str.strip_chars_end(" ")
        return [column.alias(name) for name, column in values.items()]
