"""Merge job records into one row per attempt, however many files recorded it and whichever columns each had."""

import polars as pl

from corehours.errors import InputError, format_count
from corehours.model.jobs import time_offsets
from corehours.model.jobs.identity import RERUN_STATES, assign_attempts
from corehours.model.scheduler_facts import load_scheduler_facts
from corehours.model.schema import COMMON_JOB_COLUMNS

# These change while a job runs, so a record from an earlier stage must not fill them in for a later one.
_PROGRESS_COLUMNS = (
    "exit_code", "signal", "end_time", "duration", "used_cpu_time", "max_used_memory", "peak_gpus", "consumed_energy",
    "gpu_efficiency", "max_used_gpu_memory", "unused_gpus", "unused_nodes", "node_usage",
)  # fmt: skip
# Each key qualifies the column that is its value, so both are taken from the same record.
_QUALIFIER_COLUMNS = {"cpu_time_complete": "used_cpu_time", "memory_basis": "max_used_memory"}
# A fixed-width table ends a truncated value of these with `+`.
_NAME_COLUMNS = ("name", "user", "group", "account", "queue", "qos")
_ALLOCATION_COLUMNS = ("cores", "gpus")
_STORE_ORIGIN = "the store"


def mark_duplicates(numbers: pl.Series) -> pl.Series:
    """Return a mask of the `numbers` that occur more than once. Sorting takes a third of `is_duplicated`'s time."""
    sorted_numbers = numbers.sort()
    return numbers.is_in(sorted_numbers.filter(sorted_numbers == sorted_numbers.shift()).implode())


def mark_repeated_ids(jobs: pl.DataFrame) -> pl.Series:
    """Return a mask of the `jobs` whose id is complete and occurs more than once."""
    job_ids = jobs["job_id"]
    has_complete_id = job_ids.is_not_null() & ~jobs["cut_id"].fill_null(False)
    return mark_duplicates(jobs["fingerprint"].fill_null(job_ids).hash()) & has_complete_id


def merge_attempts(jobs: pl.DataFrame, stored_count: int = 0) -> pl.DataFrame:
    """Merge the records of each attempt into one row, at the position of its first record.

    The first `stored_count` rows are from the store that the others are imported into. Raise InputError if two
    sources have the same attempt at times that differ by a time zone offset.
    """
    has_repeated_id = mark_repeated_ids(jobs)
    if not has_repeated_id.any():
        return jobs
    merged, assignments = _merge_records(jobs, has_repeated_id)
    origins = pl.concat([pl.repeat(_STORE_ORIGIN, stored_count, eager=True), jobs["source"][stored_count:]])
    if (origins == origins[0]).all():
        return merged
    has_repeated_id = mark_repeated_ids(merged)
    if not has_repeated_id.any():
        return merged
    pairs = time_offsets.find_shifted_pairs(merged, has_repeated_id)
    _reject_shifted_sources(pairs.filter(~pl.col("is_ambiguous_hour")), merged, assignments, origins)
    ambiguous_pairs = pairs.filter("is_ambiguous_hour")
    if ambiguous_pairs.is_empty():
        return merged
    return _merge_records(time_offsets.resolve_ambiguous_times(merged, ambiguous_pairs), has_repeated_id)[0]


def _merge_records(jobs: pl.DataFrame, has_repeated_id: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the merged `jobs`, and the `row` and `attempt` of the records that were merged with another."""
    jobs = extend_truncated_attempts(jobs, has_repeated_id)
    assignments = assign_attempts(jobs, has_repeated_id)
    duplicates = assignments.filter(mark_duplicates(assignments["attempt"]))
    if duplicates.is_empty():
        return jobs, duplicates
    unique_rows = pl.repeat(True, jobs.height, eager=True).scatter(duplicates["row"], False).arg_true()
    return _combine_records(jobs, _rank_records(jobs, duplicates), unique_rows), duplicates


def _reject_shifted_sources(
    pairs: pl.DataFrame, merged: pl.DataFrame, duplicates: pl.DataFrame, origins: pl.Series
) -> None:
    """Raise InputError if the shifted `pairs` of `merged` show that a source was read in the wrong time zone.

    `origins` has the source of each record before merging, and `duplicates` the records that were merged.
    """
    if pairs.is_empty():
        return
    first_rows = duplicates.select(pl.min("row").over("attempt")).to_series()
    all_first_rows = pl.int_range(len(origins), dtype=pl.UInt32, eager=True).scatter(duplicates["row"], first_rows)
    members = pl.DataFrame({"row": all_first_rows.rank("dense") - 1, "origin": origins}).unique(maintain_order=True)
    other_members = members.select(pl.all().name.prefix("other_"))
    origin_key = ["origin", "other_origin"]
    # A source that has both attempts shows that they are distinct, or is a store that already has the duplicate.
    conflicts = (
        pairs.join(members, "row", maintain_order="left_right")
        .join(other_members, "other_row", maintain_order="left_right")
        .filter((pl.col("origin") != pl.col("other_origin")).all().over("row", "other_row"))
    )
    # Uncertain pairs count only if they outnumber the attempts on whose times the two sources agree.
    shared = members.filter(pl.col("origin").is_in(pl.concat(conflicts[origin_key]).implode()))
    agreements = shared.join(shared, "row", suffix="_2").group_by("origin", other_origin="origin_2").len("match_count")
    conflicts = conflicts.join(agreements, origin_key, "left", maintain_order="left").filter(
        (pl.col("is_certain").any() | (pl.len() > pl.col("match_count").fill_null(0))).over(origin_key)
    )
    if conflicts.is_empty():
        return
    example = conflicts.sort("is_certain", descending=True, maintain_order=True).row(0, named=True)
    job_count = conflicts.filter(origin=example["origin"], other_origin=example["other_origin"])["other_row"].n_unique()
    remedy = "set `timezone=` to the zone of the local times, or export them as Unix time"
    if example["origin"] == _STORE_ORIGIN:
        remedy += "; if the stored times are the wrong ones, first undo their import with `corehours store undo`"
    raise InputError(
        f"{example['other_origin']}: job {merged['job_id'][example['row']]} is "
        f"{time_offsets.format_offset(example['offset'])} than in {example['origin']}, so one of them was read in the "
        f"wrong time zone, and {format_count(job_count, 'job')} would count twice; {remedy}"
    )


def extend_truncated_attempts(jobs: pl.DataFrame, has_repeated_id: pl.Series) -> pl.DataFrame:
    """Extend each piece of an attempt that exports truncated at their dates back to the start of the first piece.

    Two attempts of a job never run concurrently, so records that overlap or touch are pieces of one attempt. Only
    the rows in the mask `has_repeated_id` are examined.
    """
    start = pl.col("start_time")
    duration = pl.col("duration")
    key = ["cluster", "job_id", "submit_time"]
    records = jobs.select(*key, "scheduler", "state", start, "end_time", duration).with_row_index("row")
    truncating_schedulers = [name for name, facts in load_scheduler_facts().items() if facts.truncates_jobs]
    records = records.filter(has_repeated_id).filter(pl.col("scheduler").is_in(truncating_schedulers))
    records = records.drop_nulls(["submit_time", "start_time"])
    # Hashes find the few keys that have several start times much faster than grouping does.
    key_hashes = records.select(pl.col("job_id").hash() ^ pl.col("submit_time").hash()).to_series()
    hashes = records.select(key=key_hashes, start=start).sort("key")
    has_other_start = (pl.col("key") == pl.col("key").shift()) & (pl.col("start") != pl.col("start").shift())
    pieces = records.filter(key_hashes.is_in(hashes.filter(has_other_start)["key"].implode()))
    if pieces.is_empty():
        return jobs
    end = pl.col("end_time").fill_null(start + pl.duration(seconds=duration))
    # An export often ends at 23:59:59 and the next begins at midnight. A rerun is a new attempt even without a gap.
    max_gap_seconds = pl.when(pl.col("state").is_in(RERUN_STATES)).then(-1).otherwise(1)
    latest_continuation = end + pl.duration(seconds=max_gap_seconds)
    is_first_piece = (start > latest_continuation.cum_max().shift()).fill_null(True)
    first_piece = pl.when(is_first_piece).then(pl.struct(attempt_start=start, first_end="end_time"))
    pieces = pieces.with_columns(first_piece.forward_fill().over(key, order_by="start_time").struct.unnest())
    # Two readings of one record with different UTC offsets are not pieces.
    submit_times, starts, first_starts, ends, first_ends = pieces.select(
        pl.col("submit_time", "start_time", "attempt_start", "end_time", "first_end").dt.epoch("s")
    )
    is_copy = time_offsets.mark_ambiguous_times(starts, first_starts)
    is_copy |= time_offsets.mark_daylight_saving_shifts(
        submit_times, starts, (starts - first_starts).set((starts - first_starts).ne_missing(ends - first_ends), None)
    )
    extended = pieces.filter(~is_copy).with_columns(
        start_time="attempt_start", duration=duration + (start - pl.col("attempt_start")).dt.total_seconds()
    )
    return jobs.with_columns(
        jobs[column].scatter(extended["row"], extended[column]) for column in ("start_time", "duration")
    )


def _rank_records(jobs: pl.DataFrame, duplicates: pl.DataFrame) -> pl.DataFrame:
    """Sort `duplicates` (`row`, `attempt`) by attempt, and within each attempt by precedence. Adds `stage`."""
    end = pl.col("end_time")
    elapsed = (end - pl.col("start_time")).dt.total_seconds()
    # In order of importance. The greater value takes precedence.
    criteria = jobs.select(
        pl.col("state").replace_strict({"pending": 0, "running": 1}, default=2).alias("stage"),
        pl.col("state").ne_missing("unknown").alias("has_known_state"),
        end,
        # A duration that equals end minus start may have been computed that way, and then includes suspensions.
        (elapsed != pl.col("duration")).fill_null(False).alias("has_recorded_duration"),
        "duration",
        "used_cpu_time",
        pl.sum_horizontal(pl.col(COMMON_JOB_COLUMNS).is_not_null()).alias("value_count"),
        "max_used_memory",
    )
    records = duplicates.hstack(criteria[duplicates["row"]]).with_columns(end.fill_null(end.max().over("attempt")))
    records = records.with_columns(
        _discard_truncated_durations(jobs, records), is_whole=~_mark_truncated(jobs, records)
    )
    # Ties go to the last row, so that a later export corrects an earlier one.
    precedence = [*criteria.columns, "is_whole", "row"]
    return records.sort("attempt", *precedence, descending=[False, *(True for _ in precedence)], nulls_last=True)


def _discard_truncated_durations(jobs: pl.DataFrame, records: pl.DataFrame) -> pl.Series:
    """Return `has_recorded_duration`, but false if another record with the same columns lasted from start to end.

    Such records are exports of one kind, so the shorter duration is a truncated value and not a suspension.
    """
    is_recorded = records["has_recorded_duration"]
    if is_recorded.all() or not is_recorded.any():
        return is_recorded
    indices = records["attempt"].is_in(records["attempt"].filter(is_recorded).implode()).arg_true()
    candidates = records.select("row", "attempt", "end_time")[indices]
    null_masks = [values.is_null()[candidates["row"]] for values in jobs if 0 < values.null_count() < jobs.height]
    export_kinds = candidates.drop("row").hstack([mask.alias(str(index)) for index, mask in enumerate(null_masks)])
    flags = is_recorded[indices]
    is_truncated = _mark_superseded(flags, ~flags, export_kinds.hash_rows())
    return is_recorded.clone().scatter(indices.filter(is_truncated), False)


def _mark_truncated(jobs: pl.DataFrame, records: pl.DataFrame) -> pl.Series:
    """Mark the `records` that are the last of their source and have a prefix of a duplicate's value, as 12 of 128."""
    is_last = jobs["source"].ne_missing(jobs["source"].shift(-1)).gather(records["row"])
    indices = records["attempt"].is_in(records["attempt"].filter(is_last).implode()).arg_true()
    texts = jobs[records["row"].gather(indices)].drop("source").select(pl.col(pl.String, pl.Int64).cast(pl.String))
    longest = texts.select(pl.all().max().over(pl.lit(records["attempt"].gather(indices))))
    has_prefix = pl.any_horizontal(
        (text != longest[text.name]) & pl.lit(longest[text.name]).str.starts_with(pl.lit(text)) for text in texts
    )
    is_truncated = pl.select(has_prefix.fill_null(False)).to_series() & is_last.gather(indices)
    return pl.repeat(False, records.height, eager=True).scatter(indices, is_truncated)


def _combine_records(jobs: pl.DataFrame, ranked: pl.DataFrame, unique_rows: pl.Series) -> pl.DataFrame:
    """Return the `unique_rows` of `jobs` unchanged, and one row for each attempt in `ranked`.

    Each value comes from the highest-ranked record that has it. Processing one column at a time bounds the memory.
    """
    is_top_ranked = ranked["attempt"].is_first_distinct()
    is_latest_stage = ranked.select(pl.col("stage") == pl.col("stage").first().over("attempt")).to_series()
    first_rows = ranked.group_by("attempt", maintain_order=True).agg(pl.col("row").min())["row"]
    output_order = pl.concat([unique_rows, first_rows]).arg_sort()

    top_rows = pl.concat([unique_rows, ranked["row"].filter(is_top_ranked)]).gather(output_order)
    has_only_request = _mark_unexpanded_requests(jobs, ranked)

    def choose_source_rows(column: str) -> pl.Series:
        values = jobs[column]
        is_usable = values.is_not_null().gather(ranked["row"])
        if column in _NAME_COLUMNS:
            has_marker = values.str.ends_with("+").gather(ranked["row"])
            is_usable &= ~_mark_superseded(has_marker, ~has_marker, ranked["attempt"])
        elif column in _PROGRESS_COLUMNS:
            is_usable &= is_latest_stage
        elif column in _ALLOCATION_COLUMNS:
            is_usable &= ~has_only_request
        if not is_usable.any() or is_usable.filter(is_top_ranked).all():
            return top_rows
        next_usable = ranked.select(
            pl.when(is_usable).then(pl.struct("attempt", "row")).backward_fill().struct.unnest()
        )
        is_same_attempt = next_usable["attempt"].eq_missing(ranked["attempt"])
        chosen_rows = next_usable["row"].zip_with(is_same_attempt, ranked["row"]).filter(is_top_ranked)
        return pl.concat([unique_rows, chosen_rows]).gather(output_order)

    merged = {
        column: jobs[column].gather(choose_source_rows(_QUALIFIER_COLUMNS.get(column, column)))
        for column in jobs.columns
    }
    # One record may show exit code 0 for a job that, according to another, a signal terminated.
    merged["exit_code"] = merged["exit_code"].set(merged["signal"].is_not_null(), None)
    return pl.DataFrame(merged)


def _mark_unexpanded_requests(jobs: pl.DataFrame, records: pl.DataFrame) -> pl.Series:
    """Mark the `records` whose resources are only the request, if a duplicate shows that more were allocated.

    For a job with exclusive nodes, one record may have the whole nodes, and a later one only the request.
    """
    resources = jobs.select("requested_cores", *_ALLOCATION_COLUMNS)[records["row"]]
    resources = records.select("attempt", "stage").hstack(resources).with_row_index()
    allocations = resources.filter(pl.col("stage") > 0).drop_nulls("requested_cores")
    requests = resources.filter(pl.col("requested_cores").is_null()).join(
        allocations, left_on=["attempt", "cores"], right_on=["attempt", "requested_cores"], suffix="_allocated"
    )
    is_exceeded = pl.any_horizontal(pl.col(name) < pl.col(f"{name}_allocated") for name in _ALLOCATION_COLUMNS)
    return resources["index"].is_in(requests.filter(is_exceeded)["index"].implode())


def _mark_superseded(is_inferior: pl.Series, is_superior: pl.Series, groups: pl.Series) -> pl.Series:
    """Return the mask `is_inferior`, limited to the `groups` that have a record in the mask `is_superior`."""
    if is_inferior.any():
        is_inferior &= groups.is_in(groups.filter(is_superior).implode())
    return is_inferior.fill_null(False)
