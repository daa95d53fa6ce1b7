"""Write a statement for each project, department or other owner of jobs.

Each analysis is grouped by owner. A statement is then built only from that owner's rows, so it cannot contain anything
about another. For that reason it has no source path, no filter value, and none of the analyses' warnings.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from corehours.analysis.accounting.charges import compute_charges
from corehours.analysis.accounting.job_amounts import list_job_amounts
from corehours.analysis.accounting.usage import compute_usage
from corehours.analysis.budgets.budget import RESULT_COLUMNS
from corehours.errors import MissingDataError, UsageError, format_count, warn
from corehours.model.chunks.source import get_partition_rows
from corehours.model.filters import require_entity_columns
from corehours.model.schema import COLUMNS
from corehours.model.selection import Selection
from corehours.model.tables import Tables
from corehours.output.target import OutputTarget
from corehours.report import header
from corehours.report.file_names import choose_file_stems
from corehours.report.notes import Notes, read_notes
from corehours.report.review import describe_partial_coverage, find_job_extent, mute_messages
from corehours.report.sections.budgets import compute_final_burn_down, format_budget_time
from corehours.report.statement import OwnerResults, StatementContext, build_statement
lazy from corehours.model.anonymization import anonymize_selection

_MAX_STATEMENTS = 10_000
_MAX_JOBS = 1_000_000  # of one statement, whose table of jobs is held in memory
_OUTPUT_FORMATS = ("html", "xlsx")
_JOB_COLUMNS = (
    "job_id", "cluster", "name", "user", "account", "queue", "qos", "state", "start_time", "end_time", "cores", "gpus",
    "start", "end",
)  # fmt: skip
_JOB_AMOUNTS = ("core_hours", "gpu_hours", "cost", "energy_kwh", "energy_basis", "emissions_kg")
_NO_ROWS = pl.DataFrame({"owner": []})

# The rows of each owner, without the column that identifies the owner.
type _RowsByOwner = defaultdict[Any, pl.DataFrame]


def write_statements(
    selection: Selection,
    directory: str | os.PathLike[str],
    column: str,
    *,
    notes: str | os.PathLike[str] | None = None,
    anonymize: bool = False,
) -> pl.DataFrame:
    """Write a page and a workbook to `directory` for each value of `column`. Return the result of `Trace.report`."""
    output_directory = validate_output_directory(directory)
    user_notes = read_notes(notes) if notes else Notes()
    sources = selection.tables.sources["source"]
    require_entity_columns(selection.tables, [column])
    if anonymize:
        if column not in COLUMNS and column not in selection.tables.site.attributes:
            raise UsageError(f"`anonymize=True` does not replace the values of {column}; split by another column")
        selection = anonymize_selection(selection)
    totals = compute_usage(selection, [column])
    _validate_owners(totals, column)
    names = totals.to_series().cast(pl.String).to_list()
    stems = choose_file_stems(names, f"no {column}")
    files = {suffix: [str(output_directory / f"{stem}.{suffix}") for stem in stems] for suffix in _OUTPUT_FORMATS}

    extent = find_job_extent(selection)
    burn_down = compute_final_burn_down(selection, extent)
    metadata = _list_metadata(selection, column, user_notes) + describe_partial_coverage(selection, extent)
    budget_time = format_budget_time(burn_down) if burn_down else ""
    context = StatementContext(selection, column, user_notes, metadata, budget_time)
    with mute_messages():  # These analyses would repeat the messages on the totals.
        results = _compute_results(selection, column)
    budgets = _assign_budgets(selection.tables, column, burn_down.budget) if burn_down else _NO_ROWS
    results["budgets"] = _split_by_owner(budgets)
    _create_directory(output_directory)
    targets = [[OutputTarget.from_options(suffix, file, sources) for file in files[suffix]] for suffix in files]
    owner_jobs = _iter_jobs(selection, column, totals)
    for name, owner_totals, jobs, *owner_targets in zip(
        names, totals.iter_slices(1), owner_jobs, *targets, strict=True
    ):
        owner_rows = {key: rows[owner_totals.item(0, 0)] for key, rows in results.items()}
        owner_results = OwnerResults(owner_totals.row(0, named=True), jobs=jobs, **owner_rows)
        statement = build_statement(context, name, owner_results)
        for target in owner_targets:
            statement.write(target)
    _warn_about_other_files(output_directory, [*paths for paths in files.values()])
    columns = {f"{suffix}_file": pl.Series(paths) for suffix, paths in files.items()}
    return totals.select(pl.first(), "jobs", "core_hours", "gpu_hours", "cost", **columns)


def validate_output_directory(directory: str | os.PathLike[str]) -> Path:
    path = Path(directory).expanduser()
    looks_like_file = path.suffix.lower() in (".html", ".htm", ".xlsx") or os.fspath(directory) in ("", "-")
    if not path.is_dir() and (path.exists() or looks_like_file):
        raise UsageError(f"`split_by=` writes a directory of statements, and {os.fspath(directory)!r} is not one")
    return path


def _validate_owners(totals: pl.DataFrame, column: str) -> None:
    owners = totals.to_series()
    if owners.is_empty():
        raise UsageError("there is nothing to report: no job is selected")
    if not owners.count():
        raise UsageError(f"cannot split by {column}: no selected job has a value in that column")
    if len(owners) > _MAX_STATEMENTS:
        raise UsageError(f"`split_by={column}` results in {len(owners):,} statements; the limit is {_MAX_STATEMENTS:,}")
    if (job_count := max(totals["jobs"])) > _MAX_JOBS:
        raise UsageError(
            f"a statement would list {job_count:,} jobs; the limit is {_MAX_JOBS:,}, so select a shorter `period=`"
        )


def _list_metadata(selection: Selection, column: str, notes: Notes) -> list[str]:
    items = [notes.texts["title"]] if notes.texts.get("title") else []
    items += header.list_authorship(notes)
    return items + header.describe_filters(selection, hide_names=True, omitted_filter=column)


def _create_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create {path}: {error.strerror or error}") from error


def _warn_about_other_files(directory: Path, written_files: Iterable[str]) -> None:
    """Warn about pages and workbooks from an earlier run, which could be sent along with these."""
    names = {path.name for path in directory.iterdir() if path.suffix.removeprefix(".") in _OUTPUT_FORMATS}
    if other_names := sorted(names - {Path(file).name for file in written_files}):
        warn(f"{directory} also has {format_count(len(other_names), 'older file')}, such as {other_names[0]}")


def _compute_results(selection: Selection, column: str) -> dict[str, _RowsByOwner]:
    """Return the tables of `OwnerResults` other than the jobs and budgets, for all owners."""
    months = charges = _NO_ROWS
    if not selection.tables.clock.is_relative:
        months = _compute_months(selection, column)
    if not selection.tables.site.prices.is_empty():
        charges = compute_charges(selection, [column])
    return {
        "months": _split_by_owner(months),
        "charges": _split_by_owner(charges),
        "accounts": _split_by_owner(compute_usage(selection, [column, "account"])),
        "users": _split_by_owner(compute_usage(selection, [column, "user"])),
    }


def _split_by_owner(result: pl.DataFrame) -> _RowsByOwner:
    """Partition `result` by its first column."""
    parts = result.partition_by(result.columns[0], include_key=False, as_dict=True)
    return defaultdict(pl.DataFrame, {owner: rows for (owner,), rows in parts.items()})


def _compute_months(selection: Selection, column: str) -> pl.DataFrame:
    try:
        usage = compute_usage(selection, [column], every="month")
    except MissingDataError:  # No selected job has timestamps.
        return _NO_ROWS
    return usage.select(pl.nth(1), "period_name", pl.exclude(*usage.columns[:2], "period_name", "start", "end"))


def _iter_jobs(selection: Selection, column: str, totals: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the jobs of each owner of `totals`. Only those of one batch of owners are in memory at a time."""
    batches = totals.select(owner=pl.first(), batch=pl.col("jobs").cum_sum() // get_partition_rows())
    amounts = [name for name in _JOB_AMOUNTS if name != "energy_basis"]
    for batch in batches.partition_by("batch"):
        is_in_batch = pl.col(column).is_in(batch["owner"].implode(), nulls_equal=True)
        with mute_messages():
            jobs = list_job_amounts(
                selection.add_condition(is_in_batch), column, [*_JOB_COLUMNS, "energy_basis"], amounts
            )
        jobs_by_owner = _split_by_owner(jobs.select("owner", *_JOB_COLUMNS, *_JOB_AMOUNTS))
        del jobs
        yield from map(jobs_by_owner.pop, batch["owner"])


def _assign_budgets(tables: Tables, column: str, budgets: pl.DataFrame) -> pl.DataFrame:
    """Return the allocations that only one owner's jobs can be charged to, with that `owner` as the first column.

    These are the owner's own and, if it is an attribute such as a department, those of the accounts or users that have
    only ever had that value. What a shared allocation has left would reveal the usage of the others.
    """
    if tables.site.allocations.is_empty():  # A scheduler's limit also counts the jobs of sub-accounts.
        parents = tables.get_table("accounts").select(account="parent_account").collect()
        budgets = budgets.join(parents, "account", "anti", maintain_order="left")
    owner: pl.Expr = pl.when(pl.col("attribute") == column).then("account")
    if attribute := tables.site.attributes.get(column):
        is_permanent = pl.col("start_time").is_null() & pl.col("end_time").is_null() & pl.col("owner").is_unique()
        members = attribute.rows.filter(is_permanent)
        value = pl.col("account").replace_strict(members["owner"], members["value"], default=None)
        owner = pl.when(pl.col("attribute") == attribute.key).then(value).otherwise(owner)
    return budgets.select(owner.alias("owner"), *RESULT_COLUMNS).drop_nulls("owner")
