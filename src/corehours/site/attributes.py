"""Read the attribute tables, which add columns such as `department` to the jobs of an account or a user."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from corehours.errors import InputError
from corehours.model import schema, timelines
from corehours.model.scheduler_facts import load_scheduler_facts
from corehours.model.site import ATTRIBUTE_KEYS, ATTRIBUTE_SCHEMA, Attribute
from corehours.site.problems import ProblemList
from corehours.site.spreadsheets import HeaderRule, Sheet, read_sheet
from corehours.site.validity import BOUND_KEYS, find_overlaps, parse_validities

_HEADER_RULE = HeaderRule(
    "the column account or user and at least one other, but not amount",
    lambda names: any(key in names for key in ATTRIBUTE_KEYS) and "amount" not in names,
)
# The columns that analyses add to jobs while they run, and the raw fields of the formats without a scheduler package.
_RESERVED_NAME_PATTERN = r"weight|bin|key[0-9]+|is_selected|is_split|mean_prices|node_share|(?:swf|arc)_.*"
# Declared text columns that occur only in results without job columns.
_RESULT_ONLY_NAMES = ("status", "class", "kind", "host", "unit", "attribute", "owner")


def read_attributes(paths: Iterable[Path], timezone: str, problems: ProblemList) -> dict[str, Attribute]:
    """Return the attributes in the tables `paths`. Several tables may supply rows of one attribute."""
    keys: dict[str, str] = {}
    rows_by_name: dict[str, list[pl.DataFrame]] = defaultdict(list)
    for path in paths:
        with problems.capture_error(str(path)):
            sheet = read_sheet(path, _HEADER_RULE, problems)
            key, rows = _parse_owners(sheet, timezone, problems)
            for name in _list_attribute_names(sheet, key, problems):
                if keys.setdefault(name, key) == key:
                    rows_by_name[name].append(rows.with_columns(value=sheet.rows[name]).filter("is_valid"))
                else:
                    message = f"{name} is keyed by {key} here, but by {keys[name]} in an earlier table; rename one"
                    problems.add_problem(sheet.header_location, message)
    return {name: _build_attribute(name, keys[name], pl.concat(rows), problems) for name, rows in rows_by_name.items()}


def _parse_owners(sheet: Sheet, timezone: str, problems: ProblemList) -> tuple[str, pl.DataFrame]:
    """Return the key of `sheet`, and the result of `parse_validities` with each row's `owner`."""
    key, *other_keys = (key for key in ATTRIBUTE_KEYS if key in sheet.rows)
    if other_keys:
        raise InputError(
            f"{sheet.header_location}: the key of the table is ambiguous, as it has both account and user; "
            "rename the one that is an attribute, as in pi or home_account"
        )
    owners = sheet.rows[key]
    sheet.report_rows(owners.is_null(), lambda _: f"the row has no {key}", problems)
    rows = parse_validities(sheet, timezone, problems)
    return key, rows.with_columns(pl.col("is_valid") & owners.is_not_null(), owner=owners)


def _list_attribute_names(sheet: Sheet, key: str, problems: ProblemList) -> list[str]:
    reserved_pattern = "|".join([_RESERVED_NAME_PATTERN, *(f"{scheduler}_.*" for scheduler in load_scheduler_facts())])
    names = []
    for name in sheet.rows.columns:
        if name in (key, *BOUND_KEYS):
            continue
        if (name in schema.COLUMNS and name not in _RESULT_ONLY_NAMES) or re.fullmatch(reserved_pattern, name):
            replacement = {"start": "since", "end": "until"}.get(name.removesuffix("_time"), f"{key}_{name}")
            message = f"{name} is the name of a built-in column; rename it, as in {replacement}"
            problems.add_problem(sheet.header_location, message)
        else:
            names.append(name)
    return names


def _build_attribute(name: str, key: str, rows: pl.DataFrame, problems: ProblemList) -> Attribute:
    """Merge the rows that agree, and report those that give one owner two values at one time."""
    valued_rows = _merge_equal_rows(rows.drop_nulls("value"))
    conflicts = find_overlaps(valued_rows, ["owner"]).select(
        "owner", "value", "location", "value_other", "location_other"
    )
    for owner, value, location, other_value, other_location in conflicts.rows():
        problems.add_problem(
            location,
            f"{key} {owner!r} has the {name} {value!r} here, and {other_value!r} at the same time in "
            f"{other_location}; remove one row, or separate them with the columns since and until",
        )
    # An owner without any value keeps one undated row, which shows that it is listed.
    blank_rows = rows.join(valued_rows, "owner", "anti", maintain_order="left").unique("owner", keep="first")
    rows = pl.concat([valued_rows, blank_rows.select("owner", "location")], how="diagonal")
    return Attribute(key, rows.select(ATTRIBUTE_SCHEMA.names()))


def _merge_equal_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows with one owner and value that overlap or touch, so that no job is split without need."""
    key = ["owner", "value", "start"]
    timeline = timelines.convert_to_timeline(rows.select(ATTRIBUTE_SCHEMA.names()))
    first_rows = timeline.drop("end").unique(key, keep="first", maintain_order=True)
    merged_rows = first_rows.join(timelines.merge_equal_rows(timeline.drop("location")), key, maintain_order="left")
    return timelines.convert_to_dated_rows(merged_rows)
