"""Describe the period, the sources and the selection of a document."""

import math
from datetime import datetime, time, timedelta
from pathlib import PurePath

import polars as pl

from corehours.common.escaping import escape_control_characters
from corehours.errors import format_count
from corehours.model.selection import Selection
from corehours.model.time_axis import Clock
from corehours.report.notes import Notes

_MAX_SOURCE_NAMES = 3
_MAX_FILTER_LENGTH = 120
# The filters whose values describe the machine, and so identify no person or project.
_IMPERSONAL_FILTERS = ("queue", "state", "node", "type")


def format_period(selection: Selection, first_start: float | None, last_end: float | None) -> str | None:
    """Describe the selected time, or return None without calendar dates. The arguments replace its open bounds."""
    clock = selection.tables.clock
    if window := selection.tables.window:
        last_end = clock.to_offset(window[1])
    start = selection.window_start if math.isfinite(selection.window_start) else first_start
    end = selection.until if math.isfinite(selection.until) else last_end
    if start is None or end is None or clock.is_relative:
        return None
    dates = _format_dates(clock.to_local_time(start), clock.to_local_time(end))
    period = clock.find_period(start, end)
    return f"{period.name}: {dates}" if period and period.unit != "day" else dates


def _format_dates(start: datetime, end: datetime) -> str:
    if start < end and start.time() == end.time() == time():
        return f"{start:%F} to {end.date() - timedelta(days=1)}"
    return f"{start:%F %R} to {end:%F %R}"


def name_period(clock: Clock, start: float, end: float, default: str) -> str:
    """Return the name of the calendar period from `start` to `end`, or `default` if the interval is none."""
    period = clock.find_period(start, end)
    return period.name if period else default


def list_authorship(notes: Notes) -> list[str]:
    version = notes.texts.get("version")
    return [item for item in (notes.texts.get("author"), version and f"version {version}") if item]


def format_sources(sources: pl.Series) -> str:
    names = ", ".join(PurePath(source).name or source for source in sources.head(_MAX_SOURCE_NAMES))
    omitted_count = len(sources) - _MAX_SOURCE_NAMES
    return f"{names} and {format_count(omitted_count, 'other source')}" if omitted_count > 0 else names


def describe_filters(selection: Selection, *, hide_names: bool, omitted_filter: str | None = None) -> list[str]:
    """Return a phrase for each filter of `selection`. With `hide_names`, none contains the name of an owner."""
    phrases = []
    for name, text in selection.arguments:
        if name == omitted_filter:
            continue
        if len(text) > _MAX_FILTER_LENGTH or (hide_names and name not in _IMPERSONAL_FILTERS):
            phrases.append(f"filtered by {'a condition' if name == 'where' else name}")
        else:
            phrases.append(f"{name} {escape_control_characters(text)}")
    return phrases
