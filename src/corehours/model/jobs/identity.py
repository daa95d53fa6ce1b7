"""Decide which job records describe the same attempt: those of one job id that do not contradict each other."""

from datetime import timedelta
from itertools import compress

import polars as pl

from corehours.model.schema import UNFINISHED_STATES

# After one of these states, the same job may be pending again as a new attempt.
RERUN_STATES = ["requeued", "preempted", "node_fail"]

# A 64-bit hash of the scheduler and the job id, which is much faster to group and join by than the strings.
JOB_HASH = (pl.coalesce("fingerprint", "job_id").hash() ^ pl.col("scheduler").hash(1)).alias("job")

_JOB_KEY = ["job"]
_TIME_KEY = ["submit_time", "start_time"]
# With _JOB_KEY, these identify an attempt. A record may lack any of them.
_ATTEMPT_KEY = ["cluster", *_TIME_KEY]
# Between records that have no column of _TIME_KEY in common, a difference in one of these means a reused job id.
_FALLBACK_KEY = ["end_time", "user", "cores"]

# The most by which the timestamp of a log line differs from the time of its event.
_MAX_LOG_DELAY = timedelta(seconds=5)
# Limits the join when many attempts of a job are candidates for a record that has no time in common with them.
_MAX_CANDIDATES = 16
_IS_FINISHED = ~pl.col("state").is_in(UNFINISHED_STATES)


def assign_attempts(jobs: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """Return the index `row` of each of the `jobs` in `mask`, and a number `attempt` that its duplicates share."""
    # Only allocated cores are compared, because a request may be rounded up. A `+` marks a truncated name.
    has_allocation = pl.col("state").ne_missing("pending") & pl.col("started").fill_null(True)
    records = jobs.select(
        JOB_HASH, *_ATTEMPT_KEY, "end_time", "state", "duration", "fingerprint",
        user=pl.when(~pl.col("user").str.ends_with("+")).then("user"),
        cores=pl.when(has_allocation).then("cores"),
    )  # fmt: skip
    records = _apply_fingerprints(records.with_row_index("row").filter(mask))
    return _match_by_available_keys(_align_start_times(_align_submit_times(_align_overlapping_runs(records))))


def _apply_fingerprints(records: pl.DataFrame) -> pl.DataFrame:
    """Make the fingerprint the only key of each record that has one, by setting its _ATTEMPT_KEY to a constant."""
    lacks_fingerprint = pl.col("fingerprint").is_null()
    attempt_key = (
        pl.when(lacks_fingerprint).then(column).otherwise(pl.lit(0).cast(records[column].dtype))
        for column in _ATTEMPT_KEY
    )
    return records.with_columns(*attempt_key).drop("fingerprint")


def _align_overlapping_runs(records: pl.DataFrame) -> pl.DataFrame:
    """Give equal times to the finished records of a job that started at almost the same time and ran concurrently.

    Two attempts never overlap, so one of the records has the timestamps of log lines.
    """
    submit, start, end, state = pl.col("submit_time"), pl.col("start_time"), pl.col("end_time"), pl.col("state")
    runs = records.select("row", "job", submit, start, end).drop_nulls(["start_time", "end_time"])
    is_close = (pl.col("job") == pl.col("job").shift()) & (start.diff() <= _MAX_LOG_DELAY)
    has_other_times = (start != start.shift()) | (submit != submit.shift())
    runs = runs.sort("job", "start_time", "submit_time")
    runs = runs.filter(pl.col("job").is_in(pl.col("job").filter(is_close & has_other_times).implode()))
    if runs.is_empty():
        return records
    has_same_end = (end == end.shift()) & ~state.shift().is_in(RERUN_STATES)
    is_same_run = pl.all_horizontal(
        is_close,
        (start < end.shift()) | has_same_end | ((start == start.shift()) & (end == end.shift())),
        (pl.col("cluster") == pl.col("cluster").shift()).fill_null(True),
        (submit.diff().abs() <= _MAX_LOG_DELAY).fill_null(True),
    )
    runs = runs.join(records.select("row", "cluster", "state"), "row", maintain_order="left")
    runs = runs.with_columns(run=(~is_same_run.fill_null(False)).cum_sum())
    return records.update(runs.select("row", pl.min(*_TIME_KEY).over("run")), on="row")


def _align_submit_times(records: pl.DataFrame) -> pl.DataFrame:
    """Replace the submit time of each pending record with that of a later record of the job, if they are close.

    For a pending job, a log may have only the timestamp of its line, which is slightly after the submit time.
    """
    is_pending = pl.col("state").eq_missing("pending")
    if not records.select(is_pending.any()).item():
        return records
    pending = records.filter(is_pending).drop_nulls("submit_time").sort("submit_time")
    later = records.filter(~is_pending, ~pl.col("state").is_in(RERUN_STATES)).drop_nulls("submit_time")
    later = later.select(*_JOB_KEY, "submit_time", exact_submit_time="submit_time").sort("submit_time")
    pairs = pending.join_asof(
        later, on="submit_time", by=_JOB_KEY, strategy="backward", tolerance=_MAX_LOG_DELAY, check_sortedness=False
    )
    return records.update(pairs.select("row", submit_time="exact_submit_time"), on="row")


def _align_start_times(records: pl.DataFrame) -> pl.DataFrame:
    """Replace the start time of each running record with that of the finished record of the same attempt.

    A queue listing may show when the job was dispatched, and the accounting when it began, after the prolog. The
    attempt is the first that ended after the running record's start, provided that it was submitted by then.
    """
    running = records.filter(state="running").drop_nulls("start_time").sort("start_time")
    if running.is_empty():
        return records
    finished = records.filter(_IS_FINISHED).drop_nulls([*_TIME_KEY, "end_time"]).sort("end_time")
    pairs = running.join_asof(
        finished.select(*_JOB_KEY, pl.col(*_ATTEMPT_KEY, "end_time").name.prefix("finished_")),
        left_on="start_time",
        right_on="finished_end_time",
        by=_JOB_KEY,
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    is_same_cluster = (pl.col("cluster") == pl.col("finished_cluster")).fill_null(True)
    pairs = pairs.filter(is_same_cluster, pl.col("finished_submit_time") <= pl.col("start_time"))
    return records.update(pairs.select("row", start_time="finished_start_time"), on="row")


def _match_by_available_keys(records: pl.DataFrame) -> pl.DataFrame:
    """Return the `row` and `attempt` of each record.

    A null in _ATTEMPT_KEY matches any value: a pending job has no start time, and many files have no cluster. So
    the records are partitioned by the key columns that they have. Each partition, the most complete first, is matched
    against the earlier ones on their common columns, and its unmatched records become new attempts.
    """
    flags = {f"has_{column}": pl.col(column).is_not_null() for column in _ATTEMPT_KEY}
    # An unfinished record without times is matched last, because only the outcome distinguishes such attempts.
    flags["is_identifiable"] = pl.any_horizontal(pl.col(_TIME_KEY).is_not_null(), _IS_FINISHED.fill_null(False))
    partitions = records.with_columns(**flags).partition_by(list(flags), as_dict=True, include_key=False)
    records_by_key = {
        (is_identifiable, tuple(compress(_ATTEMPT_KEY, presence))): partition
        for (*presence, is_identifiable), partition in partitions.items()
    }
    assigned: list[tuple[tuple[str, ...], pl.DataFrame]] = []
    for is_identifiable, key in sorted(records_by_key, key=lambda item: (item[0], _rank_key_columns(item[1])))[::-1]:
        unmatched = records_by_key[is_identifiable, key]
        matched = []
        for other_key, candidates in assigned:
            matches = _match_records(unmatched, candidates, [column for column in key if column in other_key])
            matched.append(unmatched.join(matches, on="row"))
            unmatched = unmatched.join(matches, on="row", how="anti")
        assigned.append((key, pl.concat([*matched, _assign_new_attempts(unmatched, key)])))
    records = pl.concat(partition for _, partition in assigned)
    if len(assigned) == 1:
        return records.select("row", "attempt")
    is_contradictory = _mark_contradictions(records)
    attempts = records.select("row", "attempt").filter(~is_contradictory)
    if not is_contradictory.any():
        return attempts
    return pl.concat([attempts, _match_by_available_keys(records.filter(is_contradictory).drop("attempt"))])


def _mark_contradictions(records: pl.DataFrame) -> pl.Series:
    """Mark the `records` that contradict an earlier one of their attempt, after both matched a third one's null."""
    lacks_times = pl.all_horizontal(pl.col(_TIME_KEY).is_null())
    is_own_attempt = pl.col("row") == pl.col("attempt")

    def differs_from_first(column: str) -> pl.Expr:
        return pl.col(column) != pl.col(column).first(ignore_nulls=True).over("attempt")

    # A column without nulls was compared in every match.
    conditions = [differs_from_first(column) for column in _ATTEMPT_KEY if records[column].has_nulls()]
    if records.select(lacks_times.any()).item():
        conditions += [lacks_times & differs_from_first(column) for column in _FALLBACK_KEY]
    return records.select(pl.any_horizontal(conditions).fill_null(False) & ~is_own_attempt).to_series()


def _rank_key_columns(key: tuple[str, ...]) -> tuple[int, list[bool]]:
    """Return the completeness of `key`: its number of time columns, then which columns of _ATTEMPT_KEY it has."""
    return sum(column in key for column in _TIME_KEY), [column in key for column in _ATTEMPT_KEY]


def _match_records(records: pl.DataFrame, candidates: pl.DataFrame, common_key: list[str]) -> pl.DataFrame:
    """Return each record's `row` with the `attempt` of the latest of the `candidates` that has its `common_key`."""
    candidates = candidates.sort(*_TIME_KEY, "row")
    is_unfinished = ~_IS_FINISHED | pl.col("state").is_null()
    is_unknown = pl.col("state") == "unknown"
    is_last_attempt = ~pl.col("state").is_in(RERUN_STATES)
    # Without a start time to compare, a finished record matches only an attempt with the same outcome, or none yet.
    is_key_sufficient = pl.lit("start_time" in common_key) | is_unfinished
    finished = ~is_key_sufficient
    # Conditions on the records and their candidates, and other columns that must be equal. The first rule counts.
    rules: list[tuple[pl.Expr, pl.Expr, list[str]]] = [
        (is_key_sufficient, pl.lit(True), []),
        (finished, pl.lit(True), ["state", "end_time"]),
        (finished, pl.lit(True), ["state", "duration"]),
        (finished, pl.lit(True), ["state"]),
        (finished & is_unknown, is_last_attempt, []),
        (finished & is_last_attempt, is_unknown, []),
        (finished, is_unfinished, []),
    ]
    has_common_time = any(column in common_key for column in _TIME_KEY)
    matches = [candidates.select("row", "attempt").clear()]
    for record_condition, candidate_condition, extra_key in rules:
        rule_records = records.filter(record_condition)
        if rule_records.is_empty():
            continue
        key = [*_JOB_KEY, *common_key, *extra_key]
        rule_candidates = candidates.filter(candidate_condition)
        if has_common_time:
            pairs = rule_records.join(rule_candidates.select(*key, "attempt").unique(key, keep="last"), key)
        else:
            pairs = _join_consistent_candidates(rule_records, rule_candidates, key)
        matches.append(pairs.select("row", "attempt"))
        records = records.join(pairs, "row", "anti")
    return pl.concat(matches)


def _join_consistent_candidates(records: pl.DataFrame, candidates: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Join each of `records` with the last of the `candidates` that has its `key` and does not contradict it."""
    outcome = pl.col(*_FALLBACK_KEY).name.prefix("candidate_")
    final_duration = pl.when(_IS_FINISHED).then("duration")
    candidates = candidates.select(*key, "attempt", outcome, candidate_duration=final_duration).reverse()
    candidates = candidates.with_row_index("rank").filter(pl.col("rank").cum_count().over(key) <= _MAX_CANDIDATES)
    # Formats differ in whether a duration includes suspensions, so an equal end time overrules it.
    has_common_end = pl.col("end_time").is_not_null() & pl.col("candidate_end_time").is_not_null()
    is_contradictory = pl.any_horizontal(
        *(pl.col(column) != pl.col(f"candidate_{column}") for column in _FALLBACK_KEY),
        ~has_common_end & ((final_duration - pl.col("candidate_duration")).abs() >= 1),
    )
    pairs = records.join(candidates, key).filter(~is_contradictory.fill_null(False))
    return pairs.select("row", "attempt", "rank").sort("rank").unique("row", keep="first")


def _assign_new_attempts(records: pl.DataFrame, available_key: tuple[str, ...]) -> pl.DataFrame:
    """Add `attempt`, the first `row` of its group, to `records`, which all have the columns `available_key`."""
    key = [*_JOB_KEY, *available_key]
    first_row = pl.col("row").min()
    if any(column in available_key for column in _TIME_KEY):
        return records.with_columns(attempt=first_row.over(key))
    # Without times, only the outcome distinguishes a job's attempts. A null takes a value from a consistent record.
    key += ["state", "duration"]
    completed = records.with_columns(pl.when(_IS_FINISHED).then(column) for column in ("state", "duration"))
    for column in _FALLBACK_KEY:
        if 0 < completed[column].null_count() < completed.height:
            others = [other for other in _FALLBACK_KEY if other != column]
            is_unique = pl.min(column) == pl.max(column)
            value = pl.coalesce(
                column, pl.max(column).over(*key, *others), pl.when(is_unique).then(pl.max(column)).over(key)
            )
            completed = completed.with_columns(value)
    return records.with_columns(completed.select(attempt=first_row.over(*key, *_FALLBACK_KEY)))
