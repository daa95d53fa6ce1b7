"""Convert the cells of a job column to its type. `times` converts timestamps."""

import polars as pl

from corehours.common.escaping import FORMULA_PATTERN
from corehours.model.conversion_cache import ConversionCache
from corehours.model.schema import COLUMNS, JOB_STATES, Kind
from corehours.readers.formats.table.batch import Batch, format_cells
from corehours.readers.formats.table.quantities import convert_quantities

_FREE_TEXT_COLUMNS = ("name", "label", "stdout_path", "stderr_path")  # spaces around these are not padding
_STATE_BY_WORD = {state: state for state in JOB_STATES} | {
    "canceled": "cancelled",
    "revoked": "cancelled",
    "boot_fail": "node_fail",
    "deadline": "timeout",
    "suspended": "running",
    "completing": "running",
}
# A spreadsheet writes these in its own language.
_FLAG_BY_WORD = {
    **dict.fromkeys(["true", "1", "yes", "wahr", "vrai", "verdadero", "vero", "waar"], True),
    **dict.fromkeys(["false", "0", "no", "falsch", "faux", "falso", "onwaar"], False),
}


def convert_column(batch: Batch, name: str) -> pl.Series:
    """Return the job column `name`, which must not be a timestamp."""
    cells, rule = batch.get_cells(name)
    kind = COLUMNS[name].kind
    if name == "state":
        return _convert_states(batch, cells)
    if kind == Kind.TEXT:
        return _convert_text(batch, name, cells)
    if kind == Kind.FLAG:
        return batch.check_values(name, cells, _parse_flags(cells))
    return batch.check_values(name, cells, convert_quantities(batch, name, cells, rule))


def convert_raw_field(batch: Batch, index: int) -> pl.Series:
    return _unescape_formulas(batch, format_cells(batch.rows[str(index)]))


def _convert_text(batch: Batch, name: str, cells: pl.Series) -> pl.Series:
    texts = format_cells(cells)
    if batch.notation.is_csv and name not in _FREE_TEXT_COLUMNS:
        texts = texts.str.strip_chars(" ")
    texts = _unescape_formulas(batch, texts)
    if name == "node_list" and texts.str.starts_with("[").any():
        # pandas writes a list as `['a', 'b']` or `[1 2]`.
        items = texts.str.extract_all(r"""[^\[\]\s,'"]+""").list.join(",")
        texts = items.zip_with(texts.str.contains(r"""^\[(?:['"].*|[0-9\s,]*)\]$""").fill_null(False), texts)
    if name == "job_id" and batch.notation.is_csv:
        batch.reject_rounded_numbers(name, texts)
    is_empty = texts == ""
    return texts.set(is_empty, None) if is_empty.any() else texts


def _unescape_formulas(batch: Batch, texts: pl.Series) -> pl.Series:
    may_be_escaped = batch.notation.is_csv and (batch.plan.is_export or not batch.plan.is_mapped)
    if not (may_be_escaped and texts.str.starts_with("'").any()):
        return texts
    return texts.str.replace(FORMULA_PATTERN.replace("^", "^'", 1), "${1}")


def _convert_states(batch: Batch, cells: pl.Series) -> pl.Series:
    def parse_states(texts: pl.Series) -> pl.Series:
        words = texts.str.to_lowercase().str.strip_chars().str.replace(" by .*", "").str.replace_all("[ -]", "_")
        return words.replace_strict(_STATE_BY_WORD, default=None, return_dtype=pl.String)

    texts = format_cells(cells)
    states = ConversionCache(parse_states).convert_column(texts)
    return batch.check_values("state", texts, states, hint="; `values` in a mapping replaces it")


def _parse_flags(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Boolean:
        return cells
    return ConversionCache(
        lambda texts: (
            texts.str.strip_chars()
            .str.to_lowercase()
            .replace_strict(_FLAG_BY_WORD, default=None, return_dtype=pl.Boolean)
        )
    ).convert_column(format_cells(cells))
