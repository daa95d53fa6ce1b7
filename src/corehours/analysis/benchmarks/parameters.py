"""Convert the parameters of benchmark cases into typed columns."""

import json

import polars as pl


def build_parameter_column(name: str, values: list[str | None]) -> pl.Series:
    """Return `values` as a numeric column if that preserves their spelling (4 and 0.5, but not 1.10 or 007)."""
    strings = pl.Series(name, values, pl.String)
    for dtype in (pl.Int64, pl.Float64):
        numbers = strings.cast(dtype, strict=False)
        formatted = numbers.cast(pl.String)
        round_trips = (formatted == strings) | (formatted == strings + ".0")
        if round_trips.sum() == strings.count() and numbers.is_finite().all():
            return numbers
    return strings


def expand_case_keys(comparison: pl.DataFrame) -> pl.DataFrame:
    """Replace the JSON column `key` by one column per parameter, after `benchmark`.

    A parameter with the name of a result column gets the prefix `parameter_`.
    """
    keys = comparison["key"].unique(maintain_order=True)
    cases = [json.loads(key) for key in keys]
    reserved_names = {*comparison.columns, "later", "history"} - {"key"}
    parameter_columns = [
        build_parameter_column(
            f"parameter_{name}" if name in reserved_names else name, [case.get(name) for case in cases]
        )
        for name in dict.fromkeys(name for case in cases for name in case)
    ]
    case_indexes = comparison["key"].replace_strict(keys, range(len(keys)), return_dtype=pl.UInt32)
    return comparison.select(
        "benchmark", *(column.gather(case_indexes) for column in parameter_columns), pl.exclude("benchmark", "key")
    )
