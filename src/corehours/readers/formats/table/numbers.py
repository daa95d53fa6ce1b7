"""Parse columns of numbers that may have a decimal comma or thousands separators."""

from collections.abc import Iterable

import polars as pl

_OTHER_MARK = {".": ",", ",": "."}


def parse_numbers(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """Return `texts` as numbers with `decimal_mark`. Text that is no number in this notation gives null."""
    separator = rf"[{_OTHER_MARK[decimal_mark]}\s'\x{{2019}}]"
    is_grouped = texts.str.contains(rf"^-?[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+(?:[{decimal_mark}][0-9]*)?$")
    digits = texts.str.replace_all(separator, "").zip_with(is_grouped.fill_null(False), texts)
    digits = digits.set(digits.str.contains(_OTHER_MARK[decimal_mark], literal=True), None)
    return digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def infer_decimal_mark(columns: Iterable[pl.Series]) -> str | None:
    """Return the decimal mark that some value of the text `columns` requires, unless another requires the other."""
    required_marks = set()
    for texts in columns:
        marked_texts = texts.filter(texts.str.contains("[.,]")).str.strip_chars()
        is_number = {mark: parse_numbers(marked_texts, mark).is_not_null() for mark in _OTHER_MARK}
        required_marks |= {mark for mark, other in _OTHER_MARK.items() if (is_number[mark] & ~is_number[other]).any()}
    return required_marks.pop() if len(required_marks) == 1 else None
