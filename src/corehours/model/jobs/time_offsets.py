"""Find attempts that are recorded twice because their local times were converted with different UTC offsets."""

from bisect import bisect_left
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
lazy import zoneinfo

import polars as pl

from corehours.model.jobs.identity import JOB_HASH, RERUN_STATES
from corehours.model.schema import UNFINISHED_STATES

_TIME_COLUMNS = ("submit_time", "start_time", "end_time")
# In seconds. UTC offsets, and the times at which they change, are multiples of _OFFSET_STEP.
_OFFSET_STEP = 900
_DAY = 86_400
_DAYLIGHT_SAVING_SHIFTS = (1800, 3600)
# The longest delay between the end of an attempt and the submit time of the next one.
_MAX_REQUEUE_DELAY = 2
# Limits the join of a job's attempts with each other.
_MAX_ATTEMPTS = 8

_IS_RERUN = pl.col("state").is_in(RERUN_STATES).fill_null(False)


def find_shifted_pairs(jobs: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """Return the indices `row` and `other_row` of the merged `jobs` in `mask` that differ only by a time zone offset.

    - `offset`: the seconds by which `other_row` is later.
    - `is_ambiguous_hour`: they differ only in which occurrence of an ambiguous local time they have.
    - `is_certain`: both have finished, and agree in length. Other pairs occur by chance between unrelated attempts.
    """
    times = pl.col(_TIME_COLUMNS).dt.epoch("s")
    records = jobs.select(JOB_HASH, "cluster", "user", "state", "cores", "duration", times).with_row_index("row")
    records = _flag_recurring_jobs(_drop_distant_records(records.filter(mask & jobs["fingerprint"].is_null())))

    shifts = [_other(column) - pl.col(column) for column in _TIME_COLUMNS]
    smallest_shift, largest_shift = pl.min_horizontal(shifts), pl.max_horizontal(shifts)
    are_finished = ~pl.col("state").is_in(UNFINISHED_STATES) & ~_other("state").is_in(UNFINISHED_STATES)
    has_shifted_interval = shifts[1].is_not_null() & shifts[2].is_not_null()
    has_same_duration = (pl.col("duration") - _other("duration")).abs() < 1
    has_unknown_state = (pl.col("state") == "unknown") | (_other("state") == "unknown")
    contradictions = [
        *(pl.col(column) != _other(column) for column in ("cluster", "user")),
        *(shift % _OFFSET_STEP != 0 for shift in shifts),
        are_finished & (pl.col("cores") != _other("cores")),
        are_finished & (pl.col("state") != _other("state")) & ~has_unknown_state,
        are_finished & ~has_shifted_interval & ~has_same_duration,
        _IS_RERUN & ((_other("submit_time") - pl.col("end_time")).abs() <= _MAX_REQUEUE_DELAY),
        _other("state").is_in(RERUN_STATES)
        & ((pl.col("submit_time") - _other("end_time")).abs() <= _MAX_REQUEUE_DELAY),
    ]
    common_time_count = pl.sum_horizontal(shift.is_not_null() for shift in shifts)
    pairs = (
        records.lazy()
        .join(records.lazy().select(pl.all().name.prefix("other_")), left_on="job", right_on="other_job")
        .with_columns(
            offset=pl.when(largest_shift > 0).then(largest_shift).otherwise(smallest_shift),
            offset_change=largest_shift - smallest_shift,
        )
        .filter(pl.col("row") < _other("row"), pl.col("offset").abs().is_between(0, _DAY, closed="none"))
        .filter(~pl.any_horizontal(contradictions).fill_null(False))
        .with_columns(is_certain=(are_finished & ((common_time_count > 1) | has_same_duration)).fill_null(False))
        .sort("row", "other_row")
        .collect()
    )
    all_times = [*_TIME_COLUMNS, *(f"other_{column}" for column in _TIME_COLUMNS)]
    first_times, last_times = pairs.select(first=pl.min_horizontal(all_times), last=pl.max_horizontal(all_times))
    changes = pairs["offset_change"]
    pairs = pairs.filter((changes == 0) | mark_daylight_saving_shifts(first_times, last_times, changes))
    is_ambiguous_hour = pl.all_horizontal(
        (pairs[column] == pairs[f"other_{column}"]).fill_null(True)
        | mark_ambiguous_times(pairs[column], pairs[f"other_{column}"])
        for column in _TIME_COLUMNS
    )
    pairs = pairs.with_columns(is_ambiguous_hour=is_ambiguous_hour)
    pairs = pairs.filter(pl.col("is_ambiguous_hour") | ~(pl.col("is_recurring") | _other("is_recurring")))
    return pairs.select("row", "other_row", "offset", "is_certain", "is_ambiguous_hour")


def resolve_ambiguous_times(jobs: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Give both `jobs` of each of `pairs` the later times, because a reader without evidence chooses the earlier."""
    rows = pl.concat([pairs["row"], pairs["other_row"]])
    time_columns = [*_TIME_COLUMNS, "eligible_time"]
    records = jobs.select(*time_columns, "duration")[rows]
    counterparts = jobs.select(time_columns)[pl.concat([pairs["other_row"], pairs["row"]])]
    elapsed = (pl.col("end_time") - pl.col("start_time")).dt.total_seconds()
    resolved = (
        records.with_columns(is_duration_derived=pl.col("duration") == elapsed)
        .with_columns(
            pl.when(pl.col(column) < counterparts[column]).then(counterparts[column]).otherwise(column).alias(column)
            for column in time_columns
        )
        # A job that was eligible at once remains so, even if only one of the records has its eligible time.
        .with_columns(pl.col("eligible_time").clip(lower_bound="submit_time"))
        .with_columns(duration=pl.when("is_duration_derived").then(elapsed).otherwise("duration"))
    )
    return jobs.with_columns(jobs[column].scatter(rows, resolved[column]) for column in records.columns)


def mark_ambiguous_times(times: pl.Series, other_times: pl.Series) -> pl.Series:
    """Mark where `times` and `other_times`, in Unix seconds, are the two occurrences of one local time in some zone.

    All zones are tried, because a store does not record the zone in which a job was read.
    """
    later_times = times.zip_with(times > other_times, other_times)
    shifts = (times - other_times).abs()
    is_ambiguous = pl.repeat(False, len(times), eager=True)
    for change_time, offset_change in _list_offset_changes(later_times.filter(shifts.is_in(_DAYLIGHT_SAVING_SHIFTS))):
        if offset_change < 0:
            is_repeated = later_times.is_between(change_time, change_time - offset_change, closed="left")
            is_ambiguous |= (is_repeated & (shifts == -offset_change)).fill_null(False)
    return is_ambiguous


def mark_daylight_saving_shifts(first_times: pl.Series, last_times: pl.Series, shifts: pl.Series) -> pl.Series:
    """Mark the `shifts` that a change of some zone's UTC offset from `first_times` to `last_times` can explain."""
    is_candidate = shifts.is_in(_DAYLIGHT_SAVING_SHIFTS).fill_null(False)
    # The margin is needed because the times themselves may be wrong.
    first_times, last_times = first_times - _DAY, last_times + _DAY
    candidate_times = pl.concat([first_times.filter(is_candidate), last_times.filter(is_candidate)])
    has_change = pl.repeat(False, len(shifts), eager=True)
    for change_time, _ in _list_offset_changes(candidate_times):
        has_change |= (first_times <= change_time) & (last_times >= change_time)
    return is_candidate & has_change


def format_offset(seconds: int) -> str:
    """Return an offset as `2 h later` or `5 h 30 min earlier`."""
    hours, minutes = divmod(abs(seconds) // 60, 60)
    parts = [f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count]
    return " ".join([*parts, "later" if seconds > 0 else "earlier"])


def _other(column: str) -> pl.Expr:
    return pl.col(f"other_{column}")


def _drop_distant_records(records: pl.DataFrame) -> pl.DataFrame:
    """Keep the jobs of which two records are less than a day apart in some time. This removes most reused ids."""
    nearby_jobs = []
    for column in _TIME_COLUMNS:
        times = records.select("job", column).drop_nulls().sort("job", column)
        is_nearby = (pl.col("job") == pl.col("job").shift()) & (pl.col(column).diff() < _DAY)
        nearby_jobs.append(times.filter(is_nearby)["job"])
    return records.filter(pl.col("job").is_in(pl.concat(nearby_jobs).implode()))


def _flag_recurring_jobs(records: pl.DataFrame) -> pl.DataFrame:
    """Add `is_recurring`, and drop the jobs with over _MAX_ATTEMPTS. A recurring job runs periodically under one id.

    Its attempts are whole hours apart too. With scrontab, each is submitted when the previous one ends.
    """
    key = ["job", _IS_RERUN]
    has_many_rows = records.select(pl.len().over("job") > 2).to_series()
    attempt_count = pl.len().over(key)
    is_resubmitted = ((pl.max("submit_time") - pl.col("end_time")).abs() <= _MAX_REQUEUE_DELAY).any().over(key)
    is_recurring = (attempt_count > 3) | ((attempt_count == 3) & is_resubmitted)
    repeated = records.filter(has_many_rows).with_columns(is_recurring=is_recurring)
    return pl.concat(
        [
            records.filter(~has_many_rows).with_columns(is_recurring=False),
            repeated.filter(attempt_count <= _MAX_ATTEMPTS),
        ]
    )


def _list_offset_changes(times: pl.Series) -> set[tuple[int, int]]:
    """Return the changes of UTC offset in all zones, in the years of `times`, which are Unix seconds."""
    return {*_find_offset_changes(year) for year in pl.from_epoch(times).dt.year().unique()}


@cache
def _find_offset_changes(year: int) -> set[tuple[int, int]]:
    """Return the Unix time and the size in seconds of each change of any zone's UTC offset in `year`."""

    def get_offset(zone: zoneinfo.ZoneInfo, time: int) -> int:
        offset = datetime.fromtimestamp(time, zone).utcoffset()
        assert offset is not None
        return int(offset.total_seconds())

    year_start = int(datetime(year, 1, 1, tzinfo=UTC).timestamp())
    changes = set()
    for zone in map(zoneinfo.ZoneInfo, zoneinfo.available_timezones()):
        samples = [(time, get_offset(zone, time)) for time in range(year_start, year_start + 380 * _DAY, 14 * _DAY)]
        for (before, old_offset), (after, new_offset) in pairwise(samples):
            if old_offset != new_offset:
                times = range(before, after + 1, _OFFSET_STEP)
                index = bisect_left(times, True, key=lambda time: get_offset(zone, time) != old_offset)
                changes.add((times[index], new_offset - old_offset))
    return changes
