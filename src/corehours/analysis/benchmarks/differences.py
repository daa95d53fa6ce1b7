"""Describe what else differs between runs: kernel, modules, processor, nodes, definition and parameters."""

from collections.abc import Iterator

import polars as pl

from corehours.analysis.benchmarks.matching import IS_LAST_REFERENCE, IS_LATER
from corehours.model.nodelists import folding

# The modules are recorded together with the kernel version. If that is known, null means that none were loaded.
_MODULES = pl.coalesce("loaded_modules", pl.when(pl.col("kernel_version").is_not_null()).then(pl.lit("")))
_ATTRIBUTES = {
    "kernel": pl.col("kernel_version"),
    "modules": _MODULES.str.split(":").explode(),
    "processor": pl.col("cpu_model"),
    "nodes": pl.col("node_list"),
    "definition": pl.col("definition_hash"),
}


def describe_differences(rows: pl.DataFrame) -> dict[str, str | None]:
    """Return, by benchmark, how the later run differs from the last reference run in what both recorded."""
    descriptions = {}
    for (benchmark,), benchmark_rows in rows.partition_by("name", as_dict=True).items():
        differences = _iter_differences(benchmark_rows.filter(IS_LAST_REFERENCE), benchmark_rows.filter(IS_LATER))
        texts = [f"{attribute} {before} → {after}" for attribute, before, after in differences if before != after]
        descriptions[str(benchmark)] = "; ".join(texts) or None
    return descriptions


def find_mixed_references(rows: pl.DataFrame) -> Iterator[tuple[str, str]]:
    """Yield each benchmark whose reference runs differ in processor or definition, with that attribute."""
    for attribute in ("processor", "definition"):
        distinct_values = _ATTRIBUTES[attribute].drop_nulls().unique().sort()
        runs = rows.filter(~IS_LATER).group_by("name", "run").agg(values=distinct_values)
        benchmarks = runs.filter(pl.col("values").list.len() > 0).group_by("name").agg(variants=pl.n_unique("values"))
        for benchmark in benchmarks.filter(pl.col("variants") > 1)["name"].sort():
            yield benchmark, attribute


def _iter_differences(reference: pl.DataFrame, later: pl.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Yield each attribute with its text on both sides. Modules and parameters that both sides have are omitted."""
    for attribute, values in _ATTRIBUTES.items():
        before, after = (set(side.select(values.unique()).to_series().drop_nulls()) for side in (reference, later))
        if not (before and after):
            continue
        if attribute == "nodes":
            before, after = _fold_node_lists(before), _fold_node_lists(after)
        elif attribute == "modules":
            before, after = before - after, after - before
        yield attribute, _format_values(before), _format_values(after)
    before, after = (set(side["unmatched_parameters"].explode().drop_nulls()) for side in (reference, later))
    yield "parameters", _format_values(before - after), _format_values(after - before)


def _fold_node_lists(node_lists: set[str]) -> set[str]:
    return set(folding.fold_node_lists(pl.Series([",".join(node_lists)])))


def _format_values(values: set[str]) -> str:
    return ", ".join(sorted(filter(None, values))) or "none"
