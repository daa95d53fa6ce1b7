"""Parsers for values that many formats write alike. A parser converts a column of text; invalid text gives null."""

import re
from collections.abc import Callable

import polars as pl

from corehours.model.conversion_cache import ConversionCache

Parser = Callable[[pl.Series], pl.Series]

TEXT = pl.first()  # the input column, in an expression for `evaluate_expression`

_MAX_MAGNITUDE = 2**62  # larger values would overflow Int64 in later arithmetic
_MAX_EPOCH_SECONDS = 2**33
_BYTES_PER_WORD = 8


def evaluate_expression(text: pl.Series, expression: pl.Expr) -> pl.Series:
    """Evaluate `expression`, in which TEXT refers to `text`."""
    return text.to_frame().select(expression).to_series()


def integer(text: pl.Series) -> pl.Series:
    return text.cast(pl.Int64, strict=False)


def parse_number(text: pl.Series) -> pl.Series:
    numbers = text.cast(pl.Float64, strict=False)
    return numbers.set(~(numbers.abs() < _MAX_MAGNITUDE), None)


def seconds(text: pl.Series) -> pl.Series:
    """Parse `[[H:]M:]S`, or seconds with the suffix `s`, as seconds. Minutes and seconds may exceed 59."""
    total = pl.lit(0.0)
    components = text.str.strip_suffix("s").str.splitn(":", 3).struct.unnest()
    for component in components:
        total = (
            pl.when(pl.col(component.name).is_null())
            .then(total)
            .otherwise(total * 60 + pl.lit(component.cast(pl.Float64, strict=False)))
        )
    durations = components.select(total.round(6)).to_series()
    return durations.set(~durations.is_between(0, _MAX_MAGNITUDE) | text.is_null(), None)


def parse_size(text: pl.Series) -> pl.Series:
    """Parse `30b`, `2048kb`, `1.5G`, `41 Mbytes` or `2mw` (8-byte words) as bytes. Prefixes are powers of 1024."""
    unit = TEXT.str.strip_chars_start("0123456789.")
    number = TEXT.str.strip_suffix(unit).cast(pl.Float64, strict=False)
    unit_bytes = pl.lit(_UNIT_CACHE.convert_column(evaluate_expression(text, unit)))
    return evaluate_expression(text, (number * unit_bytes).round().cast(pl.Int64, strict=False))


def _parse_unit(unit: str) -> float | None:
    """Return the number of bytes in `unit`, or None if it is not a unit of size."""
    match = re.fullmatch(" ?(?P<prefix>[kmgtp]?)(?:i?b|bytes|(?P<word>w))?", unit.lower())
    if not match:
        return None
    exponent = ("", "k", "m", "g", "t", "p").index(match["prefix"])
    return 1024.0**exponent * (_BYTES_PER_WORD if match["word"] else 1)


_UNIT_CACHE = ConversionCache(lambda units: pl.Series([_parse_unit(unit) for unit in units], dtype=pl.Float64))


def mask_non_positive(value: pl.Expr) -> pl.Expr:
    """Replace zero and negative values by null, for fields in which they mean "not measured" or "not requested"."""
    return pl.when(value > 0).then(value)


def from_epoch(epoch_seconds: pl.Expr, earliest: int = 1) -> pl.Expr:
    """Convert Unix time to a UTC timestamp, truncated to seconds.

    Values below `earliest` give null; in most formats, 0 means that the time is not set.
    """
    is_in_range = epoch_seconds.is_between(earliest, _MAX_EPOCH_SECONDS)
    return (pl.when(is_in_range).then(epoch_seconds).cast(pl.Int64) * 10**6).cast(pl.Datetime("us", "UTC"))
