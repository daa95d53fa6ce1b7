"""Read a time series of the carbon intensity."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from corehours.errors import InputError
from corehours.site import cell_values
from corehours.site.problems import ProblemList
from corehours.site.spreadsheets import HeaderRule, Sheet, read_sheet
from corehours.site.validity import find_overlaps, parse_validities

_TIME_COLUMN_PATTERN = r"(?:since|from|start|start_time|time|timestamp|date|datetime|date_time)(?:_utc)?"


def _list_time_columns(names: Sequence[str]) -> list[str]:
    return [name for name in names if re.fullmatch(_TIME_COLUMN_PATTERN, name)]


_HEADER_RULE = HeaderRule("the columns since and carbon_intensity", lambda names: bool(_list_time_columns(names)))


def read_carbon_series(path: Path, timezone: str, problems: ProblemList) -> pl.DataFrame:
    """Return the `carbon_intensity`, in g CO2e/kWh, of disjoint intervals from `start_time` to `end_time`."""
    sheet = read_sheet(path, _HEADER_RULE, problems)
    time_column = _choose_column(sheet, "since", _list_time_columns(sheet.rows.columns))
    other_columns = [name for name in sheet.rows.columns if name not in (time_column, "until")]
    intensity_columns = [name for name in other_columns if "intensity" in name] or other_columns
    intensities = cell_values.parse_numbers(
        sheet, _choose_column(sheet, "carbon_intensity", intensity_columns), problems
    )
    if "until" not in sheet.rows:
        rows = _infer_validities(sheet, time_column, "UTC" if time_column.endswith("_utc") else timezone, problems)
    elif time_column == "since":
        rows = parse_validities(sheet, timezone, problems)
    else:
        raise InputError(f"{sheet.header_location}: the column until requires the column since, not {time_column}")
    rows = rows.with_columns(carbon_intensity=intensities).filter("is_valid")
    # Tables that were appended to each other may both have a row.
    rows = rows.unique(["start_time", "end_time", "carbon_intensity"], keep="first", maintain_order=True)
    for location, other_location in find_overlaps(rows, []).select("location", "location_other").rows():
        problems.add_problem(location, f"{other_location} has another intensity for the same time; keep one row")
    return rows.select("start_time", "end_time", "carbon_intensity")


def _choose_column(sheet: Sheet, standard_name: str, candidates: list[str]) -> str:
    if standard_name in sheet.rows:
        return standard_name
    if len(candidates) != 1:
        alternatives = f"; rename one of {', '.join(candidates)}" if candidates else ""
        raise InputError(f"{sheet.header_location}: expected the column {standard_name}{alternatives}")
    return candidates[0]


def _infer_validities(sheet: Sheet, time_column: str, timezone: str, problems: ProblemList) -> pl.DataFrame:
    """Each row applies until the next. The last `since` has no end, whereas the last sample lasts for one step."""
    [start_times] = cell_values.parse_times(sheet, [time_column], timezone, problems, is_series=True)
    sheet.report_rows(sheet.rows[time_column].is_null(), lambda _: f"the row has no {time_column}", problems)
    bounds = start_times.drop_nulls().unique().sort()
    last_end = (
        None if time_column == "since" or len(bounds) < 2 else _extrapolate_time(bounds[-2], bounds[-1], timezone)
    )
    next_bounds = pl.concat([bounds, pl.Series([last_end], dtype=bounds.dtype)])
    return pl.DataFrame(
        {
            "start_time": start_times,
            "end_time": next_bounds.gather(bounds.search_sorted(start_times, "right")),
            "location": sheet.locations,
            "is_valid": start_times.is_not_null(),
        }
    )


def _extrapolate_time(previous_time: datetime, last_time: datetime, timezone: str) -> datetime:
    """Return the time that follows if the last step is repeated. Days and months are those of the calendar."""
    previous, last = (timestamp.astimezone(ZoneInfo(timezone)) for timestamp in (previous_time, last_time))
    if not previous.time() == last.time() == time():
        return last_time + (last_time - previous_time)
    if previous.day == last.day == 1:
        year, month_index = divmod(2 * (12 * last.year + last.month) - (12 * previous.year + previous.month) - 1, 12)
        return last.replace(year=year, month=month_index + 1).astimezone(UTC)
    return (last + (last - previous)).astimezone(UTC)
