"""Parse LSF's lists of execution hosts, which name a host once per slot, or as `16*host`."""

import polars as pl

from corehours.readers.values import evaluate_expression, mask_non_positive


def parse_host_list(text: pl.Series) -> pl.Series:
    """Parse `2 "a" "3*b"` or `<a> <3*b>` as a struct of `slots`, `nodes` and `node_list`, which are null if empty."""
    entry_lists = text.str.strip_chars_start("0123456789").str.extract_all('[^ "<>]+')
    entries, entry = pl.first().list, pl.element()
    slot_count = entries.eval(entry.str.extract(r"^([0-9]{1,9})\*").cast(pl.Int64).fill_null(1)).list.sum()
    host_names = entries.eval(entry.str.replace(r"^[0-9]+\*", "")).list.unique()
    allocation = pl.struct(
        slots=mask_non_positive(slot_count),
        nodes=mask_non_positive(host_names.list.len()),
        node_list=pl.when(slot_count > 0).then(host_names.list.join(",")),
    )
    return evaluate_expression(entry_lists, allocation)


def count_gpus(requirement: pl.Expr, host_count: pl.Expr, task_count: pl.Expr) -> pl.Expr:
    """Return the GPUs that a job's effective resource `requirement` reserves. The default unit is per host.

    A compound requirement has a count for each group of tasks, and gives null.
    """
    reservation = requirement.str.extract_groups(r"ngpus_physical=([0-9]+)[.0]*(?:/(job|task))?").struct
    multiplier = pl.when(reservation[1] == "job").then(1).when(reservation[1] == "task").then(task_count)
    is_simple = ~requirement.str.contains(r"[0-9]\*\{|ngpus_physical=.*ngpus_physical=")
    return pl.when(is_simple).then(reservation[0].cast(pl.Int64, strict=False) * multiplier.otherwise(host_count))
