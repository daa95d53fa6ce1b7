"""Parse and fold entire columns of node lists in Polars. ClusterShell handles only one list at a time.

A list consists of comma-separated terms, such as `r[1-2]n[01-04]`. Each number or bracketed set of ranges in a term
is an axis. Axes are processed from last to first: `head` is the unparsed prefix, and `tail` the finished suffix.
The column `list` is the index of the list that a row came from.
"""

import polars as pl

from corehours.model import intervals
from corehours.model.conversion_cache import ConversionCache
from corehours.model.intervals import END, LENGTH, START

_TERM = r"(?:\[[^\]]*\]|[^,\[])+"
_NUMBER = "[0-9]{1,15}"
_RANGE = f"{_NUMBER}(?:-{_NUMBER})?"
_AXIS = rf"(?<prefix>[0-9]{{0,9}})\[(?<ranges>{_RANGE}(?:,{_RANGE})*)\]|(?<number>{_NUMBER})"
_LAST_AXIS = rf"^(?<head>|.*[^0-9])(?:{_AXIS})(?<suffix>[^0-9\]]*)$"
_MAX_INT64_DIGITS = 18
# Subtracting a node count from this gives a fixed-width number, so a string sort puts the larger count first.
_DESCENDING_SORT_BASE = 2 * 10**15


def fold_node_lists(node_lists: pl.Series) -> pl.Series:
    """Sort each of the `node_lists`, remove its duplicates and merge its ranges."""
    return ConversionCache(_fold_distinct_lists).convert_column(node_lists)


def parse_last_axes(node_lists: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split `node_lists` into terms, and return the two tables of `_split_last_axis`."""
    return _split_last_axis(_split_terms(node_lists))


def format_number(number: pl.Expr) -> pl.Expr:
    """Format `number` zero-padded to the width in the column `digits`."""
    return number.cast(pl.String).str.zfill(pl.col("digits"))


def _split_terms(node_lists: pl.Series) -> pl.DataFrame:
    terms = node_lists.str.extract_all(_TERM).to_frame("head").with_row_index("list")
    return terms.drop_nulls().explode("head").with_columns(tail=pl.lit(""))


def _split_last_axis(terms: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the terms whose `head` has no axis, and one row for each range in the last axis of the others.

    A range has `start`, the exclusive `end`, and the `digits` of its first number and whether that `is_padded`.
    """
    groups = (
        ConversionCache(lambda heads: heads.str.extract_groups(_LAST_AXIS))
        .convert_column(terms["head"])
        .struct.unnest()
    )
    has_axis = groups["head"].is_not_null()
    ranges = (
        terms.with_columns(
            groups["head"],
            groups["prefix"],
            tail=groups["suffix"] + terms["tail"],
            range=groups["ranges"].fill_null(groups["number"]).str.split(","),
        )
        .filter(has_axis)
        .explode("range")
    )
    first, last = ranges["range"].str.splitn("-", 2).struct.unnest()
    ranges = _apply_digit_prefixes(ranges.drop("range").with_columns(first=first, last=last.fill_null(first)))
    first = ranges["first"]
    return terms.filter(~has_axis), ranges.drop("prefix", "first", "last").with_columns(
        start=first.cast(pl.Int64),
        end=ranges["last"].cast(pl.Int64) + 1,
        digits=first.str.len_bytes(),
        is_padded=first.str.starts_with("0") & (first != "0"),
    )


def _apply_digit_prefixes(ranges: pl.DataFrame) -> pl.DataFrame:
    """Prepend the digits before a bracket, as in `nid0[2304-2311]` on a Cray, to each number inside it.

    A range whose numbers differ in width becomes one range per width: `n1[8-11]` is `n[18-19,110-111]`.
    """
    prefix, first, last, width = map(pl.col, ("prefix", "first", "last", "width"))
    prefixed = ranges.filter(prefix != "")
    if prefixed.is_empty():
        return ranges
    first_width = first.str.len_bytes()
    last_width = last.str.len_bytes()
    widths = pl.int_ranges(first_width, pl.max_horizontal(first_width, last_width) + 1)
    first_of_width = pl.when(width > first_width).then(pl.lit("1").str.pad_end(width, "0")).otherwise(first)
    last_of_width = pl.when(width < last_width).then(pl.lit("").str.pad_end(width, "9")).otherwise(last)
    prefixed = prefixed.with_columns(width=widths).explode("width")
    prefixed = prefixed.with_columns(
        first=(prefix + first_of_width).str.tail(_MAX_INT64_DIGITS),
        last=(prefix + last_of_width).str.tail(_MAX_INT64_DIGITS),
    )
    return pl.concat([ranges.filter(prefix.fill_null("") == ""), prefixed.drop("width")])


def _fold_distinct_lists(node_lists: pl.Series) -> pl.Series:
    folded_terms = []
    terms = _split_terms(node_lists).with_columns(node_count=pl.lit(1.0), sort_key=pl.lit(""))
    while True:
        finished_terms, ranges = _split_last_axis(terms)
        folded_terms.append(finished_terms)
        if ranges.is_empty():
            break
        terms = _merge_axis_ranges(ranges).select(terms.columns)
    # Sort as ClusterShell does: by the text around the axes, then the larger terms first.
    term = pl.col("head") + pl.col("tail")
    pattern = term.str.replace_all(r"\[[^\]]*\]|[0-9]+", "%s")
    sorted_terms = pl.concat(folded_terms).unique().sort("list", pattern, -pl.col("node_count"), "sort_key")
    folded = sorted_terms.group_by("list").agg(node_list=term.str.join(","))
    return node_lists.clear(len(node_lists)).scatter(folded["list"], folded["node_list"])


def _merge_axis_ranges(ranges: pl.DataFrame) -> pl.DataFrame:
    """Merge the terms that differ only in the current axis, and move the formatted axis into `tail`."""
    ranges = ranges.with_columns(term=pl.struct("list", "head", "tail").hash())
    # `10` continues a range from `09` if the term has padded numbers of that width, and otherwise from `9`.
    width = pl.when(pl.col("is_padded").any().over("term", "digits")).then("digits").otherwise(0)
    merged_ranges = intervals.merge_intervals(ranges.select("term", "start", "end", digits=width), ["term", "digits"])
    first = format_number(START)
    last = format_number(END - 1)
    axes = (
        merged_ranges.with_columns(first=first, axis=pl.when(LENGTH > 1).then(first + "-" + last).otherwise(first))
        .sort(pl.col("first").str.len_bytes(), "start")
        .group_by("term")
        .agg(pl.first("first"), pl.col("axis").str.join(","), axis_size=LENGTH.sum())
    )
    axis = pl.col("axis")
    axis_size = pl.col("axis_size")
    return (
        ranges.unique("term")
        .join(axes, on="term")
        .with_columns(
            tail=pl.when(axis_size > 1).then("[" + axis + "]").otherwise(axis) + pl.col("tail"),
            node_count=pl.col("node_count") * axis_size,
            sort_key=pl.concat_str(_DESCENDING_SORT_BASE - axis_size, "first", pl.lit(" "), "sort_key"),
        )
    )
