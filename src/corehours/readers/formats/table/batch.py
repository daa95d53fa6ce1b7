"""A batch of a table's rows: it supplies the cells of each job column, and reports invalid values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from corehours.errors import InputError
from corehours.model.schema import COLUMNS, Kind
from corehours.readers.column_mapping import ColumnRule
from corehours.readers.context import ReadContext
from corehours.readers.formats.table import numbers
from corehours.readers.formats.table.columns import ColumnPlan

_REQUIRED_COLUMNS = ("start_time", "end_time", "duration", "cores")  # an invalid value rejects the row
# In a column that is not text, these mean null. They are compared in lower case.
_NULL_WORDS = ("", "-", "-1", "-1.0", "na", "n/a", "nan", "nat", "<na>", "none", "null", r"\n", "unknown", "unlimited")


@dataclass(frozen=True)
class Notation:
    """What a table's file format implies about its text."""

    is_text: bool = False  # every cell is text
    is_csv: bool = False  # it may have escaped formulas, or values as a spreadsheet displays them
    decimal_mark: str | None = "."  # of a number such as 1.234, if no other value decides it


class Batch:
    """`rows` has a `position`, and the columns of `plan` named by their indices. `is_valid` marks those to keep."""

    def __init__(self, rows: pl.DataFrame, plan: ColumnPlan, notation: Notation, context: ReadContext) -> None:
        self.is_valid = pl.repeat(True, rows.height, eager=True)
        self.rows = rows
        self.plan = plan
        self.notation = notation
        self.context = context

    def get_cells(self, name: str) -> tuple[pl.Series, ColumnRule]:
        """Return the cells for the job column `name`, after the replacements of its rule, and that rule."""
        index, rule = self.plan.rules[name]
        row_count = self.rows.height
        cells = pl.repeat(str(rule.constant), row_count, eager=True) if index is None else self.rows[str(index)]
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        if cells.dtype in (pl.Categorical, pl.Enum) or rule.null_values or rule.pattern or rule.values:
            cells = format_cells(cells)
        if rule.null_values:
            cells = cells.set(cells.is_in(list(map(str, rule.null_values))), None)
        if rule.pattern:
            cells = cells.str.extract(rule.pattern)
        if rule.values:
            cells = cells.replace({str(old): str(new) or None for old, new in rule.values.items()})
        return cells, rule

    def list_text_cells(self, has_kind: Callable[[Kind], bool]) -> list[pl.Series]:
        columns = (self.get_cells(name)[0] for name in self.plan.rules if has_kind(COLUMNS[name].kind))
        return [cells for cells in columns if cells.dtype == pl.String]

    @cached_property
    def inferred_decimal_mark(self) -> str | None:
        return numbers.infer_decimal_mark(self.list_text_cells(lambda kind: kind.dtype.is_numeric()))

    def check_values(
        self, name: str, cells: pl.Series, converted: pl.Series, null_pattern: str = "^$", hint: str = ""
    ) -> pl.Series:
        """Report the `cells` that have a value but were `converted` to null, and return `converted`."""
        if converted.null_count() == cells.null_count():
            return converted
        row_indices = (converted.is_null() & cells.is_not_null()).arg_true()
        invalid_rows = pl.DataFrame({"row": row_indices, "text": format_cells(cells[row_indices])})
        text = pl.col("text").str.strip_chars()
        invalid_rows = invalid_rows.filter(
            ~text.str.to_lowercase().is_in(_NULL_WORDS), ~text.str.contains(null_pattern)
        )
        is_required = name in _REQUIRED_COLUMNS
        consequence = (
            "the record is skipped" if is_required else f"it is read as {'unknown' if name == 'state' else 'null'}"
        )
        self.context.diagnostics.add_errors(
            invalid_rows.with_columns(self.rows["position"][invalid_rows["row"]]),
            pl.lit(f"{self._get_title(name)} cannot be '") + text.str.head(60) + pl.lit(f"', so {consequence}{hint}"),
        )
        if is_required:
            self.is_valid = self.is_valid.scatter(invalid_rows["row"], False)
        return converted

    def reject_rounded_numbers(self, name: str, texts: pl.Series) -> None:
        if texts.str.contains("E+", literal=True).any():
            mantissas, exponents = texts.str.extract_groups(r"^[0-9][.,]?([0-9]*)E\+([0-9]{1,3})$").struct.unnest()
            is_rounded = mantissas.str.len_bytes() < exponents.cast(pl.UInt32)
            remedy = "has lost digits; in the spreadsheet, format the column as a number or as text"
            self.raise_ambiguity(name, texts, is_rounded, remedy)

    def raise_ambiguity(self, name: str, texts: pl.Series, is_ambiguous: pl.Series, cause: str) -> None:
        """Raise InputError with `cause` for the first of `texts` that `is_ambiguous`, if there is one."""
        if is_ambiguous.any():
            row_index = is_ambiguous.arg_true()[0]
            location = self.context.source_map.format_location(self.rows["position"][row_index])
            raise InputError(f"{location}: {self._get_title(name)} {texts[row_index]!r} {cause}")

    def build_type_error(self, name: str, cells: pl.Series) -> InputError:
        table_name = self.context.source_map.get_file_names(self.rows["position"].head(1)).item()
        return InputError(
            f"{table_name}: the column {self._get_title(name)} has the type {cells.dtype}, so it cannot be {name}; "
            f"name another column for {name} in `mapping=`"
        )

    def _get_title(self, name: str) -> str:
        index, _ = self.plan.rules[name]
        return f"the constant {name}" if index is None else self.plan.titles[index]


def format_cells(cells: pl.Series) -> pl.Series:
    """Return `cells` as text. A whole number has no decimals, because pandas stores integers with nulls as floats."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if isinstance(cells.dtype, pl.List | pl.Array) and not cells.dtype.inner.is_nested():
        return cells.cast(pl.List(pl.String), strict=False).list.join(",")
    if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Object, pl.Binary):
        return pl.Series([None if cell is None else str(cell) for cell in cells.to_list()], dtype=pl.String)
    return cells.cast(pl.String)
