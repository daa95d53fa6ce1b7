"""Collect the parse errors and warnings of one load, and report them at its end."""

import polars as pl

from corehours.errors import InputError, format_count, warn
from corehours.readers.source_map import SourceMap

MERGED_RECORDS = "two records have run together"
MAX_MESSAGES = 5  # of each kind; further ones are only counted

_ERROR_SCHEMA = {"position": pl.Int64(), "cause": pl.String()}


class ParseDiagnostics:
    """The parse errors and warnings of one load. Parser threads may add to it concurrently."""

    def __init__(self, source_map: SourceMap, strict: bool) -> None:
        self.column_hints: dict[str, str] = {}  # of all formats read so far
        self.timestamp_hint: str | None = None  # of the format being read
        self._source_map = source_map
        self._strict = strict
        self._record_errors: list[pl.DataFrame] = []
        self._file_errors: list[tuple[str, str, int | None, str]] = []
        self._warnings: dict[str, None] = {}  # an ordered set

    def add_errors(self, records: pl.DataFrame, cause: str | pl.Expr) -> None:
        """Add a parse error for each row of `records`, which must have a `position` column."""
        if not records.is_empty():
            causes = pl.lit(cause) if isinstance(cause, str) else cause
            self._record_errors.append(records.select("position", cause=causes).cast(pl.Schema(_ERROR_SCHEMA)))

    def add_file_error(self, file_name: str, record_number: int | None, cause: str, unit: str = "record") -> None:
        """Add a parse error for a file whose records have no positions in the source map."""
        self._file_errors.append((file_name, unit, record_number, cause))

    def add_warning(self, message: str) -> None:
        """Add a caveat about the result that is not a parse error of a specific record."""
        self._warnings[message] = None

    def warn_truncated(self, position: int) -> None:
        location = self._source_map.format_location(position)
        self.add_warning(f"{location}: the file stops without a line end, so it may be truncated")

    def warn_incomplete_timestamps(self, file_name: str) -> None:
        hint = f"; {self.timestamp_hint}" if self.timestamp_hint else ""
        self.add_warning(f"{file_name}: timestamps without a year or a time of day are read as null{hint}")

    def report_errors(self, has_records: bool) -> pl.DataFrame:
        """Emit the parse errors and warnings, and return a table of the errors.

        Its columns are the file name (`source`), `line`, `cause`, and the source that the file belongs to (`whole`).
        Raises InputError for a parse error in strict mode, or if the load has no valid record (`has_records`).
        """
        errors = self._locate_errors()
        messages = [
            f"{file_name}, {unit} {line}: {cause}" if line else f"{file_name}: {cause}"
            for file_name, unit, line, cause in errors.head(MAX_MESSAGES).rows()
        ]
        total = format_count(errors.height, "damaged record")
        if messages and not has_records:
            raise InputError(f"{messages[0]} ({total}, and no valid one)")
        if messages and self._strict:
            raise InputError(f"{messages[0]} ({total})")
        if errors.height > MAX_MESSAGES:
            messages.append(f"{total} in all; `corehours info --damaged` lists them")
        messages += list(self._warnings)[:MAX_MESSAGES]
        if len(self._warnings) > MAX_MESSAGES:
            messages.append(f"and {len(self._warnings) - MAX_MESSAGES:,} more warnings")
        for message in messages:
            warn(message)
        sources = pl.Series([self._source_map.get_source(name) for name in errors["source"]], dtype=pl.String)
        return errors.select("source", "line", "cause", whole=sources)

    def _locate_errors(self) -> pl.DataFrame:
        """Return the `source`, `unit`, `line` and `cause` of each error. Of a record's errors, the first is kept."""
        errors = pl.concat([pl.DataFrame(schema=_ERROR_SCHEMA), *self._record_errors])
        errors = errors.unique("position", keep="first").sort("position")
        located = self._source_map.locate_positions(errors["position"]).with_columns(errors["cause"])
        return pl.concat([located, pl.DataFrame(self._file_errors, located.schema, orient="row")])
