"""Internal names for the columns that a user groups by.

Any column can be a group, including `cores` or `start`. While an analysis runs, each group is therefore held in a
key column (`key0`, `key1`, ...) that cannot collide with the columns of the computation.
"""

from collections.abc import Collection, Iterable

import polars as pl

GroupKeys = dict[str, str]  # key column -> the column name that the user passed in `by`


def create_group_keys(by: Iterable[str]) -> GroupKeys:
    return {f"key{index}": name for index, name in enumerate(by)}


def restore_group_names(result: pl.DataFrame, keys: GroupKeys, reserved_names: Collection[str] = ()) -> pl.DataFrame:
    """Rename the key columns to the user's names. A name in `result` or `reserved_names` gets the prefix `by_`."""
    used_names = {*result.columns, *reserved_names}
    return result.rename({key: f"by_{name}" if name in used_names else name for key, name in keys.items()})
