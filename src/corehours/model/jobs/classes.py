"""Job classes. A class is a regular expression that must match at the start of a job's label."""

import re
from collections.abc import Iterable, Mapping

import polars as pl

from corehours.errors import UsageError

ALL_CLASSES = "all_classes"  # the built-in class of every job
GENERIC_CLASS = "generic_class"  # the built-in class of the jobs that match no pattern

ClassSpec = str | Iterable[str] | Mapping[str, str]


def match_class(pattern: str, labels: pl.Series) -> pl.Expr:
    """Return whether a job is in the class `pattern`. `labels` must hold every label that occurs.

    A job without a label matches only the empty pattern.
    """
    try:
        regex = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"the class pattern {pattern!r} is not a regular expression: {error}") from error
    matching_labels = [label for label in labels.drop_nulls() if regex.match(label)]
    return pl.col("label").is_in(matching_labels).fill_null(pattern == "")


def parse_classes(classes: ClassSpec) -> dict[str, str]:
    """Return the pattern of each class by name. `classes` is a mapping, or one or more `NAME=REGEX` strings."""
    if isinstance(classes, Mapping):
        definitions = list(classes.items())
    else:
        specs = [classes] if isinstance(classes, str) else classes
        definitions = [_split_class_spec(spec) for spec in specs]
    patterns: dict[str, str] = {}
    for name, pattern in definitions:
        if name in (ALL_CLASSES, GENERIC_CLASS) or patterns.get(name, pattern) != pattern:
            raise UsageError(f"the class {name!r} is already defined; to combine two patterns, write A|B")
        patterns[name] = pattern
    return patterns


def _split_class_spec(spec: str) -> tuple[str, str]:
    """Split `NAME=REGEX`. A pattern without a name, including one such as `(?=x)`, is its own name."""
    if match := re.fullmatch(r"(?s)([^=(]+)=(.*)", spec):
        return match[1], match[2]
    return spec, spec
