"""Operation totals and rates by job class, kind of operation and run."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from corehours.analysis.counters.partitioning import split_operations
from corehours.analysis.result_types import cast_to_schema
from corehours.errors import MissingDataError, warn
from corehours.model.batches import collect_batches
from corehours.model.expressions import divide_or_null, sum_or_null
from corehours.model.intervals import overlaps_window
from corehours.model.jobs.classes import ALL_CLASSES, GENERIC_CLASS, ClassSpec, match_class, parse_classes
from corehours.model.partitions import fold_frames, map_partitions, split_selection
from corehours.model.selection import Selection

_KIND_ORDER = ("cpu", "read", "write", "file-flush", "mpi-pairwise", "mpi-collective")
_TOTALS = [pl.sum("jobs"), *(sum_or_null(pl.col(name)) for name in ("operations", "bytes", "elapsed"))]


def iter_classes(
    selection: Selection, classes: ClassSpec | None = None, *, jobs: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield the result of `Trace.classes`, which documents the parameters, in batches."""
    if not jobs:
        return iter([cast_to_schema(_sum_operations(selection, classes))])
    parts = map_partitions(selection, _classify_jobs, _build_class_names(selection, classes))
    return (cast_to_schema(rows.drop("entity")) for rows in parts)


compute_classes = collect_batches(iter_classes)


def _classify_jobs(partition: Selection, class_names: pl.Expr) -> pl.DataFrame:
    identity_columns = ("entity", "job_id", "name", "label")
    detail_columns = ("cores", "start_time", "end_time", "duration", "source")
    jobs = partition.jobs.select(*identity_columns, *detail_columns, "start", "end").collect()
    return partition.filter_to_window(jobs).select(*identity_columns, class_names.alias("classes"), *detail_columns)


def _build_class_names(selection: Selection, classes: ClassSpec | None) -> pl.Expr:
    """Return the list of a job's classes. Without class definitions, each label is a class."""
    if patterns := parse_classes(classes or {}):
        labelled_jobs = split_selection(selection, job_filter=replace(selection.job_filter, required_column="label"))
        labels = fold_frames(labelled_jobs.map_step(_list_labels), pl.DataFrame.unique)
        memberships = _match_classes(labels["label"], patterns)
    else:
        memberships = [pl.when(~pl.col("label").is_in([ALL_CLASSES, GENERIC_CLASS])).then("label")]
    class_names = pl.concat_list(memberships).list.drop_nulls()
    return pl.when(class_names.list.len() > 0).then(class_names).otherwise([GENERIC_CLASS])


def _list_labels(partition: Selection) -> pl.DataFrame:
    is_in_window = overlaps_window(partition.window_start, partition.until) if partition.has_time_limits else True
    return partition.jobs.filter(is_in_window).select(pl.col("label").unique()).collect()


def _match_classes(labels: pl.Series, patterns: dict[str, str]) -> list[pl.Expr]:
    """Return an expression for each class: its name for a job whose label matches, and otherwise null."""
    memberships: list[pl.Expr] = []
    for name, pattern in patterns.items():
        is_member = match_class(pattern, labels)
        if pattern and labels.to_frame().filter(is_member).is_empty():
            warn(f"the class {name!r} has no jobs: {pattern!r} does not match the start of any label")
        memberships.append(pl.when(is_member).then(pl.lit(name)))
    return memberships


def _sum_operations(selection: Selection, classes: ClassSpec | None) -> pl.DataFrame:
    sources = selection.tables.operations.select(pl.col("source").unique(maintain_order=True)).collect().to_series()
    if sources.is_empty():
        raise MissingDataError(
            "the source has no operation totals, which come from Kronos results; try `usage` with `by='label'`"
        )
    partial_totals = split_operations(selection).map_step(_sum_partition, _build_class_names(selection, classes))
    totals = fold_frames(partial_totals, _merge_totals).filter(pl.col("elapsed") > 0)
    run_index = pl.col("source").cast(pl.Enum(sources)).to_physical()
    first_run_rate = pl.when(run_index == 0).then("rate").max().over("class", "kind", "unit")
    class_rank = pl.col("class").replace_strict({ALL_CLASSES: 0, GENERIC_CLASS: 2}, default=1)
    kind_rank = pl.col("kind").replace_strict(_KIND_ORDER, range(len(_KIND_ORDER)), default=len(_KIND_ORDER))
    return (
        _add_rates(totals)
        .with_columns(relative=divide_or_null(pl.col("rate"), first_run_rate))
        .sort(class_rank, "class", kind_rank, "kind", run_index)
    )


def _sum_partition(partition: Selection, class_names: pl.Expr) -> pl.DataFrame:
    jobs = _classify_jobs(partition, class_names)
    memberships = jobs.select("entity", pl.col("classes").list.concat(pl.lit(ALL_CLASSES)).alias("class"), jobs=1)
    operations = partition.tables.operations.collect()
    return _merge_totals(operations.join(memberships.explode("class"), "entity", maintain_order="left"))


def _merge_totals(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("class", "kind", "source").agg(_TOTALS)


def _add_rates(totals: pl.DataFrame) -> pl.DataFrame:
    """Add `rate` and its `unit`. `elapsed` is summed over ranks, so the rate is that of one busy rank."""
    has_bytes, is_cpu = pl.col("bytes").is_not_null(), pl.col("kind") == "cpu"
    amount = pl.coalesce(pl.col("bytes") / 2**30, pl.col("operations") / pl.when(is_cpu).then(1e9).otherwise(1))
    unit = pl.when(has_bytes).then(pl.lit("GiB/s")).when(is_cpu).then(pl.lit("Gflop/s")).otherwise(pl.lit("1/s"))
    return totals.with_columns(rate=amount / pl.col("elapsed"), unit=unit)
