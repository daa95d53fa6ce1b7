"""Find inconsistent records. Each check returns `entity`, `problem` and `message`."""

from dataclasses import replace
from datetime import timedelta

import polars as pl

from corehours.analysis.listing import map_entities
from corehours.model import intervals
from corehours.model.intervals import END, LENGTH, START
from corehours.model.jobs import identity, time_offsets
from corehours.model.partitions import map_partitions, split_time
from corehours.model.schema import COMMON_JOB_COLUMNS
from corehours.model.selection import Selection
from corehours.model.sessions import definitions
from corehours.model.sessions.lifecycle import load_lifecycle
from corehours.model.spilling import SortedRows
from corehours.model.tables import Tables

# Seconds by which corrected clocks can still differ, and by which the release of a core can be recorded late.
CLOCK_SKEW_TOLERANCE = 0.25

_PROBLEM_SCHEMA = {"entity": pl.Int64, "problem": pl.String, "message": pl.String}
_TIME = pl.col("time")
_IS_OVERLOADED = pl.col("amount") > pl.col("capacity") + 1e-6
_HAS_COMPLETE_ID = pl.col("job_id").is_not_null() & ~pl.col("cut_id").fill_null(False)
_ID_HASH = pl.when(_HAS_COMPLETE_ID).then(pl.coalesce("fingerprint", "job_id").hash())
# Beyond any wait plus duration, so equal ids that are further apart have been reused.
_MAX_DUPLICATE_DISTANCE = timedelta(days=180)


def validate_records(selection: Selection, *, capacity: float | None = None) -> pl.DataFrame:
    """Return the result of `Trace.validate`, which documents the parameters."""
    tables = selection.tables
    entity_problems = map_entities(selection, _list_problems, _check_duplicate_jobs(tables).collect())
    parse_errors = tables.parse_errors.select(
        "source",
        problem=pl.lit("damaged"),
        message=pl.concat_str(pl.format("line {}: ", "line"), "cause", ignore_nulls=True),
    )
    problems = [*entity_problems, parse_errors]
    if capacity is not None:
        problems.append(_check_cluster_capacity(selection, capacity))
    return pl.concat(problems, how="diagonal").select("uid", "type", "problem", "message", "source")


def _list_problems(partition: Selection, duplicates: pl.DataFrame) -> pl.DataFrame:
    tables = partition.tables
    checks = [*_check_job_times(tables), duplicates.lazy()]
    if tables.has_sessions:
        checks += [_check_state_order(tables), _check_start_stop_order(tables), *_check_pilot_capacity(tables)]
    entities = partition.entities.select("entity", "uid", "type", "source", "start", "end")
    return partition.filter_to_window(entities.join(pl.concat(checks), "entity", maintain_order="left_right").collect())


def _format_problems(rows: pl.LazyFrame, problem: str, template: str, *values: pl.Expr | str) -> pl.LazyFrame:
    return rows.select("entity", problem=pl.lit(problem), message=pl.format(template, *values))


def _check_job_times(tables: Tables) -> list[pl.LazyFrame]:
    problems = []
    for earlier, later in (("submit", "start"), ("start", "end")):
        inversion = (pl.col(f"{earlier}_time") - pl.col(f"{later}_time")).dt.total_seconds()
        template = f"its {later} is {{}} s before its {earlier}"
        inverted_jobs = tables.jobs.filter(inversion > 0)
        problems.append(_format_problems(inverted_jobs, f"{later}_before_{earlier}", template, inversion))
    elapsed = (pl.col("end_time") - pl.col("start_time")).dt.total_seconds()
    # The margin allows for timestamps truncated to seconds, and for schedulers that count the cleanup time.
    overlong_jobs = tables.jobs.filter(elapsed >= 0, pl.col("duration") > elapsed * 1.01 + 60)
    template = "its duration is {} s, but its end is only {} s after its start"
    return [*problems, _format_problems(overlong_jobs, "duration_too_long", template, "duration", elapsed)]


def _check_duplicate_jobs(tables: Tables) -> pl.LazyFrame:
    """Find attempts that have two rows, as in a store into which a log was imported in two time zones."""
    everything = Selection(tables)
    if not tables.has_jobs or (id_hashes := _find_repeated_ids(everything)).is_empty():
        return pl.LazyFrame(schema=_PROBLEM_SCHEMA)
    jobs = pl.concat(map_partitions(everything, _select_jobs_by_hash, id_hashes))
    all_rows = pl.repeat(True, jobs.height, eager=True)

    pairs = time_offsets.find_shifted_pairs(jobs, all_rows)
    offset = pl.col("offset").abs()
    pairs = pairs.filter(pl.col("is_ambiguous_hour") | offset.is_in(offset.filter("is_certain").implode()))
    offset_texts = {seconds: time_offsets.format_offset(seconds) for seconds in pairs["offset"].unique()}
    offset_text = pl.col("offset").replace_strict(offset_texts, return_dtype=pl.String)
    shifted = pairs.select(
        row="other_row", message=pl.format("it is {} than another record of it, in another time zone", offset_text)
    )
    assignments = identity.assign_attempts(jobs, all_rows).sort("row")
    repeated = assignments.filter(~pl.col("attempt").is_first_distinct()).select(
        "row", message=pl.lit("another record describes the same attempt")
    )
    duplicates = pl.concat([shifted, repeated]).unique("row", keep="first", maintain_order=True)
    return _format_problems(
        duplicates.with_columns(jobs["entity"][duplicates["row"]]).lazy(), "duplicate", "{}", "message"
    )


def _find_repeated_ids(selection: Selection) -> pl.Series:
    """Return the hash of each complete id that has two records which are close in time, or which lack a time."""
    id_hash, repeated_hashes = pl.col("id_hash"), []
    is_repeated = (id_hash == id_hash.shift()) & (_TIME.diff() <= _MAX_DUPLICATE_DISTANCE).fill_null(True)
    last_rows: list[pl.DataFrame] = []
    for batch in SortedRows(map_partitions(selection, _list_id_hashes), [id_hash, _TIME]):
        rows = pl.concat([*last_rows, batch])
        repeated_hashes.append(rows.filter(is_repeated)["id_hash"].unique())
        last_rows = [rows.tail(1)]
    return pl.concat(repeated_hashes)


def _list_id_hashes(partition: Selection) -> pl.DataFrame:
    time = pl.coalesce("submit_time", "start_time", "end_time")
    return partition.jobs.select(id_hash=_ID_HASH, time=time).drop_nulls("id_hash").collect()


def _select_jobs_by_hash(partition: Selection, id_hashes: pl.Series) -> pl.DataFrame:
    jobs = partition.jobs.select(*COMMON_JOB_COLUMNS, "started", "cut_id", "fingerprint", "entity")
    return jobs.filter(_ID_HASH.is_in(id_hashes.implode())).collect()


def _check_state_order(tables: Tables) -> pl.LazyFrame:
    """Find state transitions that occurred before the preceding state of the state model."""
    state_orders = (definitions.load_definitions(entity_type).states for entity_type in ("pilot", "task"))
    ranks = {f"state:{state}": rank for states in state_orders for rank, state in enumerate(states)}
    # Cancellation has no rank, because an agent keeps running for a while after the client has cancelled.
    ranks |= {f"state:{state}": len(ranks) for state in load_lifecycle().ordered_final_states}
    transitions = (
        tables.compact_events.filter("transition")
        .with_columns(rank=pl.col("milestone").cast(pl.String).replace_strict(ranks, default=None))
        .drop_nulls(["time", "rank"])
        .sort("entity", "rank", "time")
        .with_columns(pl.col("entity", "time", "state", "component").shift().name.prefix("previous_"))
    )
    inversion = pl.col("previous_time") - _TIME
    tolerance = pl.when(pl.col("component") == pl.col("previous_component")).then(0).otherwise(CLOCK_SKEW_TOLERANCE)
    inverted = transitions.filter(pl.col("entity") == pl.col("previous_entity"), inversion > tolerance)
    template = "{} is {} s before {}"
    return _format_problems(inverted, "states_out_of_order", template, "state", inversion.round(6), "previous_state")


def _check_start_stop_order(tables: Tables) -> pl.LazyFrame:
    """Find entities whose first event `NAME_stop` precedes their first `NAME_start`."""
    stems = [name.removesuffix("_start") for name in tables.event_names if name.endswith("_start")]
    suffixes, name = ("_start", "_stop"), pl.col("name")
    first_events = (
        tables.compact_events.filter(name.is_in([stem + suffix for stem in stems for suffix in suffixes]))
        .group_by("entity", "name")
        .agg(_TIME.min())
        .cast({"name": pl.String})
    )
    starts, stops = (
        first_events.filter(name.str.ends_with(suffix)).with_columns(stem=name.str.strip_suffix(suffix))
        for suffix in suffixes
    )
    inversion = _TIME - pl.col("time_of_stop")
    inverted = starts.join(stops, ["entity", "stem"], suffix="_of_stop").filter(inversion > 0).sort("entity", "stem")
    template = "{} is {} s before {}"
    return _format_problems(inverted, "end_before_start", template, "name_of_stop", inversion.round(6), "name")


def _check_pilot_capacity(tables: Tables) -> list[pl.LazyFrame]:
    """Find pilots whose tasks held more than the whole pilot has, or more than one of its nodes has."""
    busy_holds = tables.pilots.holds.filter(role="busy").drop_nulls(["amount", "start"]).collect()
    task_capacity = tables.pilots.capacity.filter(~pl.col("reserved")).drop_nulls("amount")
    scopes = [(["host", "resource"], pl.lit("")), (["host", "resource", "node"], " on " + pl.col("node"))]
    problems = []
    for keys, location in scopes:
        capacities = task_capacity.group_by(keys).agg(capacity=pl.sum("amount"))
        occupancy = intervals.sweep_amounts(busy_holds.drop_nulls(keys), keys).join(capacities, keys)
        overloads = _find_overloads(occupancy, keys).with_columns(entity="host").lazy()
        template = "tasks held up to {} of {} {}{}, for {} s"
        values = ("amount", "capacity", "resource", location, "seconds")
        problems.append(_format_problems(overloads, "over_capacity", template, *values))
    return problems


def _check_cluster_capacity(selection: Selection, capacity: float) -> pl.DataFrame:
    """Return one row, without an entity, if all jobs together held more than `capacity` cores."""
    occupancy = pl.concat(split_time(replace(selection, conditions=())).map_step(_sum_overloads, capacity))
    message = pl.format("jobs held up to {} of {} cores, for {} s", "amount", "capacity", "seconds")
    return _find_overloads(occupancy, []).select(problem=pl.lit("over_capacity"), message=message)


def _sum_overloads(partition: Selection, capacity: float) -> pl.DataFrame:
    """Return at most one interval that has the peak `amount` above `capacity`, and lasts as long as it was exceeded."""
    holds = partition.tables.holds.filter(pl.col("resource") == "cpu", LENGTH > 0)
    mean_amount = pl.col("amount") * pl.col("duration") / LENGTH
    occupancy = intervals.sweep_amounts(holds.select(START, END, mean_amount).drop_nulls().collect())
    occupancy = intervals.clip_intervals(occupancy, partition.window_start, partition.until)
    overloads = occupancy.with_columns(capacity=capacity).filter(_IS_OVERLOADED)
    return overloads.group_by("capacity").agg(pl.max("amount"), start=0.0, end=LENGTH.sum())


def _find_overloads(occupancy: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return, by `keys`, the peak `amount` above `capacity` and the total `seconds` for which it was exceeded."""
    return (
        occupancy.filter(_IS_OVERLOADED)
        .group_by(*keys, "capacity")
        .agg(pl.max("amount").round(3), seconds=LENGTH.sum().round(3))
        .filter(pl.col("seconds") > CLOCK_SKEW_TOLERANCE)
        .sort(*keys, "capacity")
    )
