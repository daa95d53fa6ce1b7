"""Parse the text fields of records, one field at a time. An invalid value is reported, never guessed."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

import polars as pl

from corehours.errors import InputError
from corehours.model.conversion_cache import ConversionCache
from corehours.model.schema import TIMESTAMP
from corehours.readers import timestamps
from corehours.readers.context import ReadContext
from corehours.readers.timestamps import Candidates
from corehours.readers.values import Parser


@lru_cache(maxsize=256)
def _parse_empty_column(parser: Parser, name: str) -> pl.Series:
    """Return an empty column of the type that `parser` returns. Even for no rows, a parser takes up to milliseconds."""
    return parser(pl.Series(name, [], pl.String))


class Rows:
    """Records whose fields are still text. `fields` has a `position` and one column per field, null where empty.

    `null_values` are the words by which the format states that a field has no value. `is_valid` is false for rejected
    records. An invalid value in a `vital` field rejects its record; in any other field it becomes null.
    """

    def __init__(
        self,
        fields: pl.DataFrame,
        context: ReadContext,
        null_values: Collection[str] = (),
        is_valid: pl.Series | None = None,
    ) -> None:
        self.fields = fields
        self.context = context
        self.null_values = null_values
        self.is_valid = pl.repeat(True, fields.height, eager=True) if is_valid is None else is_valid

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def filter_rows(self, mask: pl.Series, names: Iterable[str] | None = None) -> Rows:
        """Return the rows in `mask`, with only the fields in `names` if it is given."""
        fields = self.fields if names is None else self.fields[[name for name in names if name in self]]
        return Rows(fields.filter(mask), self.context, self.null_values, self.is_valid.filter(mask))

    def find_field(self, *names: str) -> str | None:
        """Return the first of `names` that is a field of these records."""
        return next((name for name in names if name in self), None)

    def is_blank(self, name: str) -> bool:
        """Return whether no record has a value for the field `name`."""
        return name not in self or self.fields[name].null_count() == self.fields.height

    def text(self, *names: str | None) -> pl.Expr:
        """Return an expression for the first non-null value among the fields `names`, which need not exist."""
        present_names = [name for name in names if name and name in self]
        return pl.coalesce(present_names) if present_names else pl.lit(None, pl.String)

    def parse_field(
        self, parser: Parser, *names: str, vital: bool = False, low_cardinality: bool = False
    ) -> pl.Series | None:
        """Parse the first of `names` that is a field. Return None if there is none, or if it is blank.

        With `low_cardinality`, each distinct value is parsed once per load.
        """
        name = self.find_field(*names)
        if name is None or self.is_blank(name):
            return None
        if low_cardinality:
            values = self.context.conversion_caches.setdefault(parser, ConversionCache(parser)).convert_column(
                self.fields[name]
            )
        else:
            values = parser(self.fields[name])
        self._report_invalid_values(name, values, vital)
        return values

    def value(self, parser: Parser, name: str, vital: bool = False, low_cardinality: bool = False) -> pl.Series:
        """Parse the field `name` as `parse_field` does, but return a column of nulls if it is blank."""
        values = self.parse_field(parser, name, vital=vital, low_cardinality=low_cardinality)
        return _parse_empty_column(parser, name).clear(self.fields.height) if values is None else values

    def parse_timestamps(self, name: str, vital: bool = False, day_first: bool | None = None) -> Candidates:
        """Parse the field `name` with `timestamps.parse_timestamps`.

        If `day_first` is None, the order of day and month is inferred from the dates in all fields.
        """
        if self.is_blank(name):
            nulls = pl.Series(name, dtype=TIMESTAMP).clear(self.fields.height)
            return nulls, nulls

        def is_day_first() -> bool | None:
            if day_first is not None:
                return day_first
            return timestamps.is_day_first(pl.concat(self.fields.select(pl.col(pl.String))))

        text = self.fields[name]
        try:
            earlier, later = timestamps.parse_timestamps(text, self.context.options.timezone, is_day_first)
        except timestamps.AmbiguousDateError as error:
            value, row_index = error.args
            location = self.context.source_map.format_location(self.fields["position"][row_index])
            raise InputError(
                f"{location}: cannot tell day, month and year apart in {value!r}; save the dates as YYYY-MM-DD"
            ) from error
        if earlier.null_count() > text.null_count():
            self._report_invalid_values(name, earlier, vital, f"{timestamps.EPOCH_ZERO}|{timestamps.INCOMPLETE}")
            incomplete_positions = self.fields["position"].filter(text.str.contains(timestamps.INCOMPLETE))
            for file_name in self.context.source_map.get_file_names(incomplete_positions).unique():
                self.context.diagnostics.warn_incomplete_timestamps(file_name)
        return earlier, later

    def parse_later_timestamps(
        self, name: str, base_name: str, base_times: pl.Series, day_first: bool | None = None
    ) -> pl.Series:
        """Parse the field `name`, whose times are not before `base_times`, the values of the field `base_name`.

        Most texts of the two fields are equal, so only the others are parsed.
        """
        if self.is_blank(name):
            return base_times.clear(len(base_times))
        differs = self.fields.select(self.text(name).ne_missing(self.text(base_name))).to_series()
        rows = Rows(self.fields.with_columns(pl.when(differs).then(name)), self.context, self.null_values)
        earlier, later = rows.parse_timestamps(name, day_first=day_first)
        return later.zip_with((earlier < base_times).fill_null(False), earlier).zip_with(differs, base_times)

    def is_unset(self, name: str) -> pl.Expr:
        """Return an expression for whether the timestamp field `name` explicitly states that it has no value."""
        text = self.text(name)
        return (text.is_in(list(self.null_values)) | text.str.contains(timestamps.EPOCH_ZERO)).fill_null(False)

    def parse_interval(
        self,
        start_name: str,
        end_name: str,
        elapsed: pl.Series | None,
        day_first: bool | None = None,
        submit_time: pl.Series | None = None,
    ) -> tuple[pl.Series, pl.Series]:
        """Parse each job's start and end as vital fields. `elapsed` and `submit_time` resolve ambiguous local times."""
        start = self.parse_timestamps(start_name, vital=True, day_first=day_first)
        end = self.parse_timestamps(end_name, vital=True, day_first=day_first)
        return timestamps.resolve_interval(start, end, elapsed, submit_time)

    def require(self, name: str, description: str) -> None:
        """Reject the records that lack the field `name`, which the message calls `description`."""
        is_missing = self.fields[name].is_null() & self.is_valid if name in self else self.is_valid
        self.reject_rows(is_missing.arg_true(), f"{description} is missing, so the record is skipped")

    def reject_rows(self, row_indices: pl.Series, cause: str) -> None:
        """Report a parse error for each of `row_indices`, and mark those records as invalid."""
        if not row_indices.is_empty():
            self.context.diagnostics.add_errors(self.fields[row_indices], cause)
            self.is_valid = self.is_valid.clone().scatter(row_indices, False)

    def get_raw_columns(self, prefix: str, without: Collection[str] = ()) -> dict[str, pl.Series]:
        """Return each field not in `without` as a column named `prefix_field`, if the option `all_columns` is set."""
        if not self.context.options.all_columns:
            return {}
        return {
            f"{prefix}_{re.sub('[^a-z0-9]+', '_', field.name.lower()).strip('_')}": field
            for field in self.fields.drop("position")
            if field.name not in without
        }

    def _report_invalid_values(self, name: str, values: pl.Series, vital: bool, null_pattern: str = "^$") -> None:
        """Report each text that was parsed as null, unless it is one of `null_values` or matches `null_pattern`."""
        if values.null_count() <= self.fields[name].null_count():
            return
        text = pl.col(name)
        means_null = text.is_in(list(self.null_values)) | text.str.contains(null_pattern)
        is_invalid = values.is_null() & self.fields.select(~means_null).to_series().fill_null(False)
        if is_invalid.any():
            consequence = "the record is skipped" if vital else "it is read as null"
            cause = pl.format(f"{name} cannot be '{{}}', so {consequence}", text.str.head(60))
            self.context.diagnostics.add_errors(self.fields.filter(is_invalid), cause)
            if vital:
                self.is_valid = self.is_valid & ~is_invalid
