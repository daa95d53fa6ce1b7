"""Read the allocation tables: the amounts that accounts, users or departments were granted."""

from collections.abc import Collection, Iterable
from pathlib import Path

import polars as pl

from corehours.errors import InputError, format_unknown_name
from corehours.model.site import ALLOCATION_SCHEMA, ALLOCATION_UNITS, ATTRIBUTE_KEYS
from corehours.site import cell_values
from corehours.site.problems import ProblemList
from corehours.site.spreadsheets import HeaderRule, Sheet, normalize_name, read_sheet
from corehours.site.validity import parse_validities

_HEADER_RULE = HeaderRule("the columns account, since, until, amount and unit", lambda names: "amount" in names)


def read_allocations(
    paths: Iterable[Path], attribute_names: Collection[str], currency: str | None, timezone: str, problems: ProblemList
) -> pl.DataFrame:
    """Return the rows of the tables `paths`. The site's `currency` is accepted as the unit `cost`."""
    units = {unit: unit for unit in ALLOCATION_UNITS} | {(currency or "cost").lower(): "cost"}
    parts = [ALLOCATION_SCHEMA.to_frame()]
    for path in paths:
        with problems.capture_error(str(path)):
            sheet = read_sheet(path, _HEADER_RULE, problems)
            owners = _parse_owners(sheet, [*ATTRIBUTE_KEYS, *attribute_names], problems)
            rows = parse_validities(sheet, timezone, problems).hstack(owners)
            sheet.report_rows(sheet.rows["amount"].is_null(), lambda _: "the row has no amount", problems)
            amounts = cell_values.parse_numbers(sheet, "amount", problems)
            rows = rows.with_columns(amount=amounts, unit=_parse_units(sheet, units, problems))
            parts.append(
                rows.filter("is_valid").drop_nulls(["owner", "amount", "unit"]).select(ALLOCATION_SCHEMA.names())
            )
    allocations = pl.concat(parts)
    _report_duplicates(allocations, problems)
    return allocations


def _parse_owners(sheet: Sheet, owner_names: list[str], problems: ProblemList) -> pl.DataFrame:
    """Return the `attribute` and the `owner` of each row."""
    columns = [name for name in owner_names if name in sheet.rows]
    if not columns:
        raise InputError(f"{sheet.header_location}: expected one of the columns {', '.join(owner_names)}")
    owners = []
    for location, row in zip(sheet.locations, sheet.rows.select(columns).iter_rows(named=True), strict=True):
        filled_columns = [name for name in columns if row[name]]
        # Beside an account or a user, an attribute only describes it.
        names = [name for name in filled_columns if name in ATTRIBUTE_KEYS] or filled_columns
        if not names:
            problems.add_problem(location, f"the row has no {' or '.join(columns)}")
        elif len(names) > 1:
            problems.add_problem(location, f"the owner is ambiguous; fill only one of {', '.join(names)}")
        owners.append((names[0], row[names[0]]) if len(names) == 1 else (None, None))
    return pl.DataFrame(owners, {"attribute": pl.String, "owner": pl.String}, orient="row")


def _parse_units(sheet: Sheet, units: dict[str, str], problems: ProblemList) -> pl.Series:
    """Return the unit of each row. `units` maps each accepted name to a column of `usage`."""
    if "unit" not in sheet.rows:
        raise InputError(f"{sheet.header_location}: expected the column unit, with a value such as core_hours")
    texts = sheet.rows["unit"]
    sheet.report_rows(texts.is_null(), lambda _: "the row has no unit; remove it if it is a total or a note", problems)
    row_units = pl.Series(
        [text and (units.get(text.lower()) or units.get(normalize_name(text))) for text in texts], dtype=pl.String
    )
    sheet.report_rows(
        texts.is_not_null() & row_units.is_null(),
        lambda index: f"there is {format_unknown_name('unit', texts[index], units)}",
        problems,
    )
    return row_units


def _report_duplicates(allocations: pl.DataFrame, problems: ProblemList) -> None:
    key = pl.struct("attribute", "owner", "unit", "start_time", "end_time")
    duplicates = allocations.with_columns(first_location=pl.first("location").over(key)).remove(key.is_first_distinct())
    for row in duplicates.iter_rows(named=True):
        problems.add_problem(
            row["location"],
            f"{row['attribute']} {row['owner']!r} has an allocation of {row['unit']} with the same dates in "
            f"{row['first_location']}; keep one row, with the total amount",
        )
