"""Find the earlier interval that a period is compared with, and whether the source covers it."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import polars as pl

from corehours.analysis.accounting.run_times import HAS_RUN_INTERVAL, list_first_times, list_last_ends
from corehours.common.units import parse_positive_duration
from corehours.errors import MissingDataError, UsageError, format_count, log_note, require_known
from corehours.model import intervals
from corehours.model.filters import select_other_interval
from corehours.model.intervals import END, LENGTH, START
from corehours.model.partitions import split_selection
from corehours.model.periods import UNIT_STEPS, Period, Step, add_months
from corehours.model.selection import Selection
from corehours.model.time_axis import PERIODS, Clock

COMPARISONS = ("previous", "year")

# A log does not state which dates it was exported for. Its first job ends soon after the first of them, so it counts as
# complete for some time before that end: a multiple of the mean gap between job ends, or a share of the period.
_SAMPLED_JOB_COUNT = 10
_TOLERATED_GAPS = 5
_TOLERATED_SHARE = 0.01
_MAX_IDLE_SECONDS = 7 * 86_400  # a period of this length without any job is missing from the source

_SCHEMA = pl.Schema({"bin": pl.Int64, "time": pl.Float64, "start": pl.Float64, "end": pl.Float64})


class EarlierBins(NamedTuple):
    """The earlier counterparts of bins. All offsets are on the clock of `selection`, which may be another query."""

    selection: Selection
    bins: pl.DataFrame  # `bin` (of the later period), `start`, `end`, `name`; disjoint, and all covered by the source


def select_earlier_period(selection: Selection, compare: str = "previous") -> Selection | None:
    """Return `selection` moved to the period that `usage(compare=)` uses, or None if the source does not cover that."""
    earlier = find_earlier_bins(selection, compare)
    return None if earlier is None else earlier.selection


def find_earlier_bins(
    selection: Selection, compare: str, every: str | float | None = None, bins: pl.DataFrame | None = None
) -> EarlierBins | None:
    """Return the counterparts of `bins`, or of the selected time as bin 0. Return None if the source covers none."""
    require_known("comparison", [compare], COMPARISONS)
    clock = selection.tables.clock
    if clock.is_relative and not selection.tables.is_empty:
        raise MissingDataError("`compare=` needs calendar dates, which the source does not record")
    if bins is None and not math.isfinite(selection.window_start):
        raise UsageError("`compare=` needs a period to compare; specify `period=`, `since=` or `every=`")
    records_end, tolerance = _find_records_end(selection)
    if every is None or bins is None:
        start = selection.window_start
        end = selection.until if math.isfinite(selection.until) else max(start, records_end)
        bins = pl.DataFrame([(0, start, start, end)], _SCHEMA, orient="row")
    else:
        bins = _extend_outer_bins(selection, every, bins)
    is_incomplete = END - records_end > pl.max_horizontal(tolerance, _TOLERATED_SHARE * LENGTH)
    bins = bins.with_columns(full_end=END, end=pl.when(is_incomplete).then(records_end).otherwise(END))
    if bins.filter(START < END).is_empty():
        log_note(f"there is nothing to compare: the records end at {clock.format_offset(records_end)}")
        return None
    try:
        earlier_bins = _shift_bins(clock, bins.filter(START < END), compare, every).filter(START < END)
        clock.to_timestamp(min(earlier_bins["start"], default=0))
    except (ValueError, OverflowError) as error:
        raise UsageError(f"the earlier period of `compare=` is outside the calendar: {error}") from error
    earlier = _select_covered_bins(selection, earlier_bins)
    if earlier is None:
        log_note("the source does not cover the earlier period, so the change is unknown")
    elif missing_count := earlier_bins.height - earlier.bins.height:
        log_note(f"the source does not cover {format_count(missing_count, 'earlier period')}, whose change is unknown")
    if earlier is not None and bins.select((END < pl.col("full_end")).any()).item():
        log_note(
            f"the records end at {clock.format_offset(records_end)}, so the earlier period is counted only up to the "
            "corresponding time"
        )
    return earlier


def _extend_outer_bins(selection: Selection, every: str | float, bins: pl.DataFrame) -> pl.DataFrame:
    """Where the selected time is unbounded, `bins` begin or end with the selected jobs. Make those periods whole."""
    clock = selection.tables.clock
    if not math.isfinite(selection.window_start):
        bins = bins.with_columns(start="time")
    if math.isfinite(selection.until):
        return bins
    last_start = bins["time"][-1]
    if every in PERIODS:
        last_end = clock.find_day_start(Period.from_day(str(every), clock.to_local_time(last_start).date()).end_day)
    else:
        last_end = last_start + parse_positive_duration(every)
    return bins.with_columns(end=START.shift(-1, fill_value=last_end))


def _shift_bins(clock: Clock, bins: pl.DataFrame, compare: str, every: str | float | None) -> pl.DataFrame:
    """Return the `bin`, `start`, `end` and `name` of the counterparts of `bins`, on `clock`."""
    if every is not None and every not in PERIODS and not bins.is_empty():
        # One shift for all bins keeps the results disjoint when the clocks change.
        first_start = bins["start"][0]
        if compare == "year":
            shift = first_start - _shift_back(clock, first_start, UNIT_STEPS["year"])
        else:
            shift = parse_positive_duration(every)
        shifted_bins = bins.select("bin", (pl.col("time", "start", "end") - shift).round(6))
        return shifted_bins.with_columns(name=clock.name_bins(every, shifted_bins["time"]))
    rows = []
    for index, start, end, full_end in bins.select("bin", "start", "end", "full_end").rows():
        if every is None:
            period = clock.find_period(start, full_end)
        else:
            period = Period.from_day(str(every), clock.to_local_time(start).date())
        step = _find_period_step(period, compare) if period else _find_interval_step(clock, start, full_end, compare)
        if step is not None:
            bounds = _shift_back(clock, start, step), _shift_back(clock, end, step)
            day = clock.to_local_time(bounds[0]).date()
            rows.append((index, *bounds, Period.from_day(period.unit, day).name if period else None))
        elif period is None:
            rows.append((index, 2 * start - full_end, end + start - full_end, None))
    return pl.DataFrame(
        rows, {"bin": pl.Int64, "start": pl.Float64, "end": pl.Float64, "name": pl.String}, orient="row"
    )


def _find_period_step(period: Period, compare: str) -> Step | None:
    """Return the distance from `period` to its counterpart. February 29 and week 53 have none in the year before."""
    if compare == "previous":
        return UNIT_STEPS[period.unit]
    day = period.first_day
    try:
        if period.unit == "week":
            year, week, _ = day.isocalendar()
            return Step(days=(day - day.fromisocalendar(year - 1, week, 1)).days)
        if period.unit == "day":
            return Step(days=(day - day.replace(year=day.year - 1)).days)
    except ValueError:
        return None
    return UNIT_STEPS["year"]


def _find_interval_step(clock: Clock, start: float, end: float, compare: str) -> Step | None:
    """Return the distance to the counterpart of an interval in months or days, or None if it is not whole days."""
    if compare == "year":
        return UNIT_STEPS["year"]
    first_day, end_day = clock.to_local_time(start).date(), clock.to_local_time(end).date()
    if (clock.find_day_start(first_day), clock.find_day_start(end_day)) != (start, end):
        return None
    if first_day.day == end_day.day == 1:
        return Step(months=(end_day.year - first_day.year) * 12 + end_day.month - first_day.month)
    return Step(days=(end_day - first_day).days)


def _shift_back(clock: Clock, offset: float, step: Step) -> float:
    """Return the same local time `step` earlier. If that month is too short to have the day, return its end."""
    local_time = clock.to_local_time(offset)
    day = add_months(local_time.date(), -step.months)
    if day.day != local_time.day:
        return clock.find_day_start(day + timedelta(days=1))
    day -= timedelta(days=step.days)
    if offset == clock.find_day_start(local_time.date()):
        return clock.find_day_start(day)
    return clock.to_offset(datetime.combine(day, local_time.timetz()))


def _select_covered_bins(selection: Selection, bins: pl.DataFrame) -> EarlierBins | None:
    """Keep the `bins` that the source covers. A live scheduler is queried for them."""
    if bins.is_empty():
        return None
    clock = selection.tables.clock
    first_start, last_end = bins.select(START.min(), END.max()).row(0)
    earlier = select_other_interval(selection, clock.to_timestamp(first_start), clock.to_timestamp(last_end))
    tables = earlier.tables
    bins = bins.with_columns((pl.col("start", "end") + tables.clock.to_offset(clock.origin)).round(6))
    if tables.window:
        bins = bins.filter(START >= round(tables.clock.to_offset(tables.window[0]), 6))
    # The jobs of a few users do not show since when a scheduler has records.
    is_user_query = tables.repeat_query and any("user" in rule.meta.root_names() for rule in selection.conditions)
    if tables.history_start or not is_user_query:
        bins = _filter_recorded_bins(earlier, bins)
    if bins.is_empty():
        return None
    first_start, last_end = bins.select(START.min(), END.max()).row(0)
    return EarlierBins(replace(earlier, since=first_start, until=last_end), bins)


def _filter_recorded_bins(selection: Selection, bins: pl.DataFrame) -> pl.DataFrame:
    """Drop the `bins` that begin before the records of the selected clusters do, and the long ones without a job."""
    first_ends = list_first_times(selection, "end", _SAMPLED_JOB_COUNT, HAS_RUN_INTERVAL)
    if first_ends.is_empty():
        return bins.clear()
    tolerance = pl.max_horizontal(_compute_tolerance(first_ends), _TOLERATED_SHARE * LENGTH)
    first_start = list_first_times(selection, "start", 1, HAS_RUN_INTERVAL).item()
    bins = bins.filter(first_ends[0] - START <= tolerance, END > first_start)
    long_bins = bins.filter(LENGTH >= _MAX_IDLE_SECONDS)
    if long_bins.is_empty():
        return bins
    edges = pl.concat([long_bins["start"], long_bins["end"]]).unique().sort()
    partitions = split_selection(selection, job_filter=selection.machine_filter)
    busy_starts = edges.gather(pl.concat(partitions.map_step(_find_busy_bins, edges)))
    return bins.filter(START.is_in(busy_starts.implode()) | (LENGTH < _MAX_IDLE_SECONDS))


def _find_busy_bins(partition: Selection, edges: pl.Series) -> pl.Series:
    jobs = partition.tables.jobs.filter(HAS_RUN_INTERVAL, *partition.cluster_conditions)
    return intervals.spread_over_bins(jobs.select(START, END, amount=1.0).collect(), edges)["bin"]


def _find_records_end(selection: Selection) -> tuple[float, float]:
    """Return the offset up to which the source has records, and for how many seconds after it they may be complete."""
    tables = selection.tables
    now = tables.clock.to_offset(datetime.now(UTC))
    if tables.window:
        return min(now, tables.clock.to_offset(tables.window[1])), 0.0
    last_ends = list_last_ends(selection, _SAMPLED_JOB_COUNT, HAS_RUN_INTERVAL)
    if last_ends.is_empty():
        return now, 0.0
    return last_ends[-1], min(_compute_tolerance(last_ends), max(now - last_ends[-1], 0.0))


def _compute_tolerance(sorted_ends: pl.Series) -> float:
    return float(_TOLERATED_GAPS * (sorted_ends[-1] - sorted_ends[0]) / max(len(sorted_ends) - 1, 1))
