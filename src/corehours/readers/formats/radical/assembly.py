"""Assemble one session's events and records into the model's tables."""

import re
from pathlib import Path

import polars as pl

from corehours.model import schema
from corehours.model.schema import EVENT_COLUMNS
from corehours.model.sessions.session import SessionIdentity
from corehours.model.table_registry import TABLES, conform_to_table
from corehours.readers.context import ReadContext, TableBatch
from corehours.readers.formats.radical import clocks
from corehours.readers.formats.radical.entities import add_event_summaries, build_entities, lookup_entities
from corehours.readers.formats.radical.milestones import derive_milestones
from corehours.readers.formats.radical.placements import add_resource_totals, build_placements
from corehours.readers.formats.radical.profiles import STRING_FIELDS
from corehours.readers.formats.radical.records import Records

ARCHIVE_SUFFIX = r"(?:\.tar)?\.(?:tar|t[bgx]z2?|gz|bz2|xz|zip)$"

_RAW_EVENT_SCHEMA = {"time": pl.Int64, "file": pl.UInt32} | dict.fromkeys(STRING_FIELDS, pl.Categorical)


def assemble_session(
    source: str,
    root: str,
    files: pl.DataFrame,
    event_blocks: list[pl.DataFrame],
    documents: list[Records],
    context: ReadContext,
) -> list[TableBatch]:
    """Return the tables of the session in the directory or archive `root`, ending with its row of `sessions`.

    Empties `event_blocks`, to free their memory early.
    """
    name = re.sub(ARCHIVE_SUFFIX, "", Path(root).resolve().name) or source
    events = pl.concat([pl.DataFrame(schema=_RAW_EVENT_SCHEMA), *event_blocks], how="diagonal")
    events = _drop_copied_events(events, files)
    event_blocks.clear()
    event_uids = events["uid"].unique(maintain_order=True).cast(pl.String)
    session_ids = _find_session_ids(documents, event_uids)
    identity = SessionIdentity(name, session_ids[0] if session_ids else name, *_find_raw_start_times(events))

    entities = build_entities(name, session_ids, event_uids, documents)
    events = events.with_columns(entity=lookup_entities(events["uid"], entities))
    times = events["time"] if events.is_empty() else clocks.correct_times(events, files, context.diagnostics)
    events = events.drop("time", "uid").with_columns(timestamp=times.cast(schema.TIMESTAMP))
    events = events.with_columns(transition=_mark_transitions(events))
    events = events.with_columns(milestone=derive_milestones(events, has_units="unit" in entities["type"]))

    entities = add_event_summaries(entities, events, files)
    placements = build_placements(documents, entities)
    entities = add_resource_totals(entities, placements).with_columns(source=pl.lit(source), session=pl.lit(name))
    return [
        (
            "entities",
            conform_to_table(entities.lazy(), "entities").select(*TABLES["entities"].columns, "record").collect(),
        ),
        ("events", events.select(*EVENT_COLUMNS)),
        (
            "placements",
            conform_to_table(placements.lazy(), "placements").select(TABLES["placements"].columns).collect(),
        ),
        ("sessions", pl.DataFrame([{"source": source, **identity._asdict()}])),
    ]


def _drop_copied_events(events: pl.DataFrame, files: pl.DataFrame) -> pl.DataFrame:
    """Drop each event that the agent's output stager copied from a task's profile, if the original is present too.

    Versions up to 2024 made these copies, and rounded their times again, so a copy may differ by 1 microsecond.
    """
    stager_files = files.filter(pl.col("path").str.contains("agent[^/]*staging[._]output[^/]*$"))["file"]
    stager_components = [component for component in events["component"].unique() if "staging" in (component or "")]
    is_in_stager_file = events["file"].is_in(stager_files.implode())
    is_copy = is_in_stager_file & ~events["component"].is_in(stager_components).fill_null(False)
    if not is_copy.any():
        return events
    keyed_events = events.select("time", key=pl.struct("uid", "name", "message").hash()).with_row_index("row")
    copies = keyed_events.filter(is_copy).sort("time")
    originals = keyed_events.filter(~is_in_stager_file).join(copies, "key", "semi").sort("time")
    pairs = copies.join_asof(originals, on="time", by="key", strategy="nearest", tolerance=1, check_sortedness=False)
    duplicate_rows = pairs.drop_nulls("row_right")["row"]
    return events.filter(~keyed_events["row"].is_in(duplicate_rows.implode()))


def _find_session_ids(documents: list[Records], event_uids: pl.Series) -> list[str]:
    """Return the ids that the runtime gave the session, from its records or else from its events."""
    recorded_ids = [document.session_id for document in documents if document.session_id]
    return recorded_ids or event_uids.filter(event_uids.str.contains(r"^r[pe]\.session\.")).to_list()


def _find_raw_start_times(events: pl.DataFrame) -> tuple[int | None, int | None]:
    """Return the uncorrected times of the first event and of the first pilot's start, which identify a session."""
    is_pilot_start = pl.col("name").is_in(["bootstrap_0_start", "bootstrap_1_start"])
    times = events.select(first_event=pl.min("time"), pilot_start=pl.col("time").filter(is_pilot_start).min())
    return times["first_event"].item(), times["pilot_start"].item()


def _mark_transitions(events: pl.DataFrame) -> pl.Series:
    """Return a mask of the earliest `advance` event of each entity and state. Several components may record one."""
    advances = events.lazy().with_row_index("row").filter(pl.col("name") == "advance", pl.col("state").is_not_null())
    earliest_rows = advances.group_by("entity", "state").agg(pl.col("row").min_by("timestamp")).collect()["row"]
    return pl.zeros(events.height, pl.Boolean, eager=True).scatter(earliest_rows.drop_nulls().sort(), True)
