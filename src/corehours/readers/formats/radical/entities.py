"""Build a session's entities from its records and events."""

import polars as pl

from corehours.readers.formats.radical.records import ENTITY_SCHEMA, Records

_FINAL_STATES_BY_PRECEDENCE = ("CANCELED", "FAILED", "DONE")  # lowest first
_TIMESTAMP_LIMIT = 2**56  # greater than any timestamp in microseconds
_TASK_TYPES = ["task", "unit", "raptor.master", "raptor.worker"]
# After these milestones a task has its cores.
_ALLOCATED_MILESTONES = ["schedule_ok", "state:AGENT_EXECUTING", "launch_start"]
_SESSION_ENTITY = 0

_UID = pl.col("uid")
_TYPE = pl.col("type")


def build_entities(
    session_name: str, session_ids: list[str], event_uids: pl.Series, documents: list[Records]
) -> pl.DataFrame:
    """Return one numbered row per entity: the session, then pilots, tasks and all others, each sorted by uid.

    An entity without a record (`has_record` is false) takes its type from the prefix of its uid.
    """
    recorded = pl.DataFrame([row for document in documents for row in document.entities], ENTITY_SCHEMA, orient="row")
    recorded = recorded.unique("uid", keep="last")
    uids = pl.concat([event_uids, recorded["uid"]]).unique().drop_nulls().to_frame("uid")
    members = (
        uids.filter(~_UID.is_in([session_name, *session_ids]))
        .join(recorded, "uid", "left")
        .with_columns(_TYPE.fill_null(_UID.str.replace(r"\..*", "")), has_record=_TYPE.is_not_null())
        .sort(_TYPE != "pilot", ~_TYPE.is_in(_TASK_TYPES), "uid")
    )
    session = pl.DataFrame({"uid": [session_name], "type": ["session"]})
    return pl.concat([session, members], how="diagonal").with_columns(
        pl.col("name").fill_null(_UID), entity=pl.int_range(pl.len())
    )


def lookup_entities(uids: pl.Series, entities: pl.DataFrame) -> pl.Series:
    """Return the `entity` of each of the categorical `uids`. An unknown or null uid maps to the session."""
    entity_codes = entities["uid"].cast(pl.Categorical).to_physical()
    uid_codes = uids.to_physical()
    code_count = max(pl.Series([entity_codes.max(), uid_codes.max()]).drop_nulls()) + 1
    entity_by_code = pl.repeat(_SESSION_ENTITY, code_count, dtype=pl.Int64, eager=True)
    return entity_by_code.scatter(entity_codes, entities["entity"]).gather(uid_codes).fill_null(_SESSION_ENTITY)


def add_event_summaries(entities: pl.DataFrame, events: pl.DataFrame, files: pl.DataFrame) -> pl.DataFrame:
    """Add what `events` show about each entity: its lifetime, latest state, pilot, parent, and `is_allocated`."""
    lazy_events = events.lazy()
    lifetimes = lazy_events.group_by("entity").agg(start_time=pl.min("timestamp"), end_time=pl.max("timestamp"))
    for summary in pl.collect_all([lifetimes, _find_latest_states(lazy_events), _find_agents(lazy_events, files)]):
        entities = entities.join(summary, "entity", "left", maintain_order="left")

    # A task with a user-defined uid and no record is recognised by its events on an agent.
    reached_agent = pl.col("is_allocated").is_not_null()
    is_unrecorded_task = ~pl.col("has_record") & reached_agent & ~_TYPE.is_in(["unit", "service", "pilot"])
    is_pilot = _TYPE == "pilot"
    session_uid = _UID.first()
    name_without_number = pl.col("name").str.replace(r"(.)[-_. ]*[0-9]+$", "${1}").str.strip_chars_end("-_. 0123456789")
    return entities.with_columns(
        type=pl.when(is_unrecorded_task).then(pl.lit("task")).otherwise(_TYPE),
        state=pl.coalesce("latest_state", "state"),
        pilot=pl.when(is_pilot).then(_UID).otherwise(pl.coalesce(pl.col("pilot").replace("", None), "sandbox_pilot")),
    ).with_columns(
        parent=pl.when(_TYPE != "session").then(pl.when(~is_pilot).then("pilot").fill_null(session_uid)),
        group=pl.when(_TYPE.is_in([*_TASK_TYPES, "raptor.task"])).then(name_without_number),
    )


def _find_latest_states(events: pl.LazyFrame) -> pl.LazyFrame:
    """Return each entity's `latest_state`. A final state takes precedence over any later transition."""
    state = pl.col("state")
    precedence = pl.sum_horizontal(
        (state == final_state) * rank * _TIMESTAMP_LIMIT
        for rank, final_state in enumerate(_FINAL_STATES_BY_PRECEDENCE, 1)
    )
    latest_state = state.max_by(precedence + pl.col("timestamp").to_physical()).cast(pl.String)
    return events.filter("transition").group_by("entity").agg(latest_state=latest_state)


def _find_agents(events: pl.LazyFrame, files: pl.DataFrame) -> pl.LazyFrame:
    """Return, for each entity that reached an agent's scheduler, the `sandbox_pilot` and whether it `is_allocated`."""
    is_scheduling = pl.col("milestone") == "state:AGENT_SCHEDULING"
    return (
        events.filter(pl.col("milestone").is_in([*_ALLOCATED_MILESTONES, "state:AGENT_SCHEDULING"]))
        .join(files.lazy().select("file", sandbox_pilot="pilot"), "file")
        .group_by("entity")
        .agg(pl.max("sandbox_pilot"), is_allocated=(~is_scheduling).any())
    )
