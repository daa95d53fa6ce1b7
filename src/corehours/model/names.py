"""Lists of names as users pass them, such as `user="ada,bob"` or `by=["user", "queue"]`."""

from collections.abc import Iterable

import polars as pl

Names = str | int | Iterable[str | int]


def parse_names(names: Names) -> list[str]:
    """Return the distinct names in a name, a comma-separated string, or an iterable of either."""
    items = [names] if isinstance(names, str | int) else names
    stripped_names = (name.strip() for item in items for name in str(item).split(","))
    return list(dict.fromkeys(name for name in stripped_names if name))


def expand_wildcards(patterns: Iterable[str], known_names: pl.Series) -> list[str]:
    """Replace each pattern that contains `*` with the `known_names` that it matches.

    A pattern without a match is returned unchanged, so that the caller can report it.
    """
    names = []
    for pattern in patterns:
        matches = []
        if "*" in pattern:
            regex = ".*".join(map(pl.escape_regex, pattern.split("*")))
            matches = known_names.filter(known_names.str.contains(f"(?s)^{regex}$")).to_list()
        names += matches or [pattern]
    return names
