"""Wasted hours, money and energy: by job group and cause with a better request, or as totals."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from corehours.analysis.accounting import advice
from corehours.analysis.accounting.job_losses import fits_fewer_nodes
from corehours.analysis.accounting.job_needs import compute_group_needs, compute_shorter_time_limit
from corehours.analysis.accounting.waste_parts import (
    LABELS,
    LOSSES,
    MAY_BE_NODE_FAULT,
    ROW_MAXIMA,
    WasteOptions,
    compute_waste_part,
)
from corehours.analysis.groups import GroupKeys, create_group_keys, restore_group_names
from corehours.analysis.result_types import cast_to_schema
from corehours.errors import UsageError, format_count, log_note, require_known, warn
from corehours.model.batches import RowStream
from corehours.model.expressions import round_total, sum_or_null
from corehours.model.names import Names, parse_names
from corehours.model.partitions import fold_frames, split_selection
from corehours.model.selection import Selection
from corehours.model.spilling import SortedRows, regroup_frames
lazy from corehours.analysis.health.suspects import find_suspect_nodes

_RESULT_COLUMNS = (
    "user", "name", "jobs", "cause", "lost_core_hours", "suggestion", "lost_gpu_hours", "array_id", "suggested_cores",
    "suggested_gpus", "suggested_memory", "suggested_walltime", "suggested_nodes", "lost_cost", "lost_energy_kwh",
    "excess_requested_core_hours", "cluster", "requested_cores", "gpus", "requested_memory", "requested_walltime",
)  # fmt: skip
_LARGEST_LOSS_FIRST = [-pl.col(name).fill_null(0) for name in ("lost_core_hours", "lost_gpu_hours", LOSSES[-1])]
_TIE_BREAKERS = (
    "user", "name", "array_id", "cause", "cluster", "requested_cores", "gpus", "requested_walltime", "suggestion",
)  # fmt: skip
_RELATIVE_SIZE = 0.25  # of a partition, whose jobs have many columns here
_IS_TIME_CAUSE = pl.col("cause").eq_missing("oversized_time_limit")


def stream_waste(
    selection: Selection,
    by: Names | None = None,
    *,
    threads_per_core: int | None = None,
    assessed: pl.Expr | None = None,
    suspect_nodes: pl.DataFrame | None = None,
    extra_columns: Sequence[str] = (),
) -> RowStream:
    """Return the result of `Trace.waste`, which documents `by` and `threads_per_core`.

    Only the jobs that satisfy `assessed` have losses; the other selected jobs are evidence for the advice.
    `suspect_nodes` is a result of `find_suspect_nodes`, if the caller has one. Without `by`, the result also has
    `extra_columns`, such as the key `job_group`.
    """
    if threads_per_core is not None and threads_per_core < 1:
        raise UsageError(f"`threads_per_core=` must be 1 or more, not {threads_per_core}")
    names = parse_names(by or [])
    require_known("column", names, ["cause", *selection.tables.jobs.collect_schema()])
    selection.report_missing_jobs()
    if suspect_nodes is None:
        failures = selection.add_condition(MAY_BE_NODE_FAULT & (True if assessed is None else assessed))
        suspect_nodes = find_suspect_nodes(selection, slowness=False, for_jobs=failures)
    keys, counts = create_group_keys(names), Counter[str]()
    cells = _iter_cells(selection, WasteOptions(keys, threads_per_core, assessed, suspect_nodes), counts)
    if keys:
        return RowStream.from_frame(_sum_by_keys(cells, keys, counts))
    rows = (_build_suggestions(part, extra_columns, counts) for part in cells)
    ranking = SortedRows(rows, [*_LARGEST_LOSS_FIRST, *map(pl.col, _TIE_BREAKERS)])
    if counts["with_ambiguous_cores"]:
        log_note("some jobs were allocated more CPUs than they requested; pass `threads_per_core=` to count their loss")
    return RowStream.from_sorted(ranking)


def _iter_cells(selection: Selection, options: WasteOptions, counts: Counter[str]) -> Iterator[pl.DataFrame]:
    """Yield the cells of whole job groups, with their `group_` columns, and update `counts`."""

    def iter_parts() -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        for part in split_selection(selection, relative_size=_RELATIVE_SIZE).map_step(compute_waste_part, options):
            counts.update(part.counts)
            yield part.groups, part.cells

    for groups, cells in regroup_frames(iter_parts(), "job_group"):
        cells = cells.join(compute_group_needs(groups.lazy()).collect(), "job_group", "left").with_columns(
            shorter_time_limit=compute_shorter_time_limit(pl.col("time_limit")),
            is_spread=fits_fewer_nodes(pl.col("spread_nodes"), pl.col("group_filled_nodes")),
        )
        time_saving = pl.col("time_limit") - pl.col("shorter_time_limit")
        yield cells.filter(
            ~_IS_TIME_CAUSE | time_saving.is_not_null(),
            pl.col("cause").ne_missing("too_many_nodes") | pl.col("is_spread"),
        ).with_columns(pl.col("excess_requested_core_hours") * time_saving)
    tables = selection.tables
    if counts["without_cores"]:
        message = f"{format_count(counts['without_cores'], 'job')} left out: the source does not record their cores"
        warn(tables.append_column_hint("cores", message))
    if counts["jobs"] and not counts["with_cpu_time"]:
        message = "the source records no CPU time, so idle cores cannot be detected"
        log_note(tables.append_column_hint("used_cpu_time", message))


def _sum_by_keys(cells: Iterator[pl.DataFrame], keys: GroupKeys, counts: Counter[str]) -> pl.DataFrame:
    """Return the totals for `keys`. A job with several causes counts once in each row."""
    is_counted = pl.col("is_counted")
    if "cause" not in keys.values():
        is_counted &= ~(_IS_TIME_CAUSE & pl.col("is_spread"))
    merge = partial(_merge_totals, keys=keys)
    totals = fold_frames((merge(part.with_columns(pl.col("jobs") * is_counted)) for part in cells), merge)
    totals = totals.with_columns(
        round_total(pl.col(LOSSES)), pl.when(counts["with_cost"] > 0).then(round_total(pl.col("unpriced_core_hours")))
    )
    return cast_to_schema(restore_group_names(totals.sort(*_LARGEST_LOSS_FIRST, *keys, nulls_last=True), keys))


def _merge_totals(cells: pl.DataFrame, keys: GroupKeys) -> pl.DataFrame:
    losses = (sum_or_null(pl.col(name)) for name in LOSSES)
    return cells.group_by(*keys).agg(pl.sum("jobs"), *losses, pl.sum("unassessed_jobs", "unpriced_core_hours"))


def _build_suggestions(cells: pl.DataFrame, extra_columns: Sequence[str], counts: Counter[str]) -> pl.DataFrame:
    """Return a row with a suggestion for each job group and cause, and for each suspect node."""
    cells = cells.sort("entity").with_row_index("row")
    rows = cells.group_by("job_group", "cause", "suspect_node").agg(
        pl.sum("jobs"),
        *(round_total(sum_or_null(pl.col(name))) for name in LOSSES),
        pl.min("row"),
        pl.max(*ROW_MAXIMA, "shorter_time_limit"),
        **{
            f"has_one_{name}": pl.min(f"min_{name}_hash") == pl.max(f"max_{name}_hash")
            for name in ("name", "node_list")
        },
    )
    rows = advice.add_suggestions(
        rows.with_columns(cells.select(pl.selectors.by_name(LABELS) | pl.selectors.starts_with("group_"))[rows["row"]])
    )
    counts["with_ambiguous_cores"] += rows.filter(pl.col("lost_core_hours").is_null(), cause="idle_cores").height
    ranking = rows.with_columns(
        name=pl.when("has_one_name", ~pl.col("is_step")).then("name").otherwise("group_name"),
        array_id="group_array_id",
        requested_cores="request_cores",
    )
    return cast_to_schema(ranking.select(*_RESULT_COLUMNS, *extra_columns))
