"""Parse profiles, which have one line per event: `time,event,component,thread,uid,state,message`."""

import re
from dataclasses import dataclass

import polars as pl

from corehours.readers.blocks import Block
from corehours.readers.context import ReadContext
from corehours.readers.diagnostics import MERGED_RECORDS
from corehours.readers.io.files import File

STRING_FIELDS = ("name", "component", "thread", "uid", "state", "message")
_FIELDS = ("time", *STRING_FIELDS)
_OLD_FIELDS = ("time", "component", "uid", "state", "name", "message")  # `component` is `COMPONENT:THREAD`
_EVENT_LINE = re.compile(r"(?m)^[0-9].*\n")
_SECOND_EVENT_IN_LINE = r",.*[0-9]{10}\.[0-9]{3,}(?:,[^,]*){5}"
_MAX_TIME_SECONDS = 2**33


@dataclass(frozen=True)
class ProfileLayout:
    has_old_fields: bool
    record_prefix = b""
    has_byte_offsets = False


_CURRENT_LAYOUT = ProfileLayout(has_old_fields=False)
_OLD_LAYOUT = ProfileLayout(has_old_fields=True)


def detect_layout(file: File) -> tuple[ProfileLayout, int]:
    """Detect the layout from the first event's field count, because headers are unreliable. There is no preamble."""
    first_event = _EVENT_LINE.search(file.head)
    has_old_fields = first_event is not None and first_event[0].count(",") == len(_OLD_FIELDS) - 1
    return _OLD_LAYOUT if has_old_fields else _CURRENT_LAYOUT, 0


def parse_events(block: Block[ProfileLayout], context: ReadContext) -> pl.DataFrame:
    """Return the block's events, with the uncorrected `time` in microseconds. Strings repeat, so are categorical."""
    lines = block.split_lines()
    fields = _OLD_FIELDS if block.layout.has_old_fields else _FIELDS
    events = lines["line"].str.splitn(",", len(fields)).struct.rename_fields(fields).struct.unnest()
    seconds = events["time"].cast(pl.Float64, strict=False)
    has_all_fields = events["message"].is_not_null() & (events["name"] != "")
    is_event = (seconds.is_between(0, _MAX_TIME_SECONDS) & has_all_fields).fill_null(False)

    line = pl.col("line")
    invalid_lines = lines.filter(~is_event).filter(line.str.contains(r"^\s*[^#\s]"))  # neither blank nor a comment
    context.diagnostics.add_errors(invalid_lines, pl.format("truncated or invalid event: '{}'", line.str.head(60)))
    has_extra_commas = is_event & events["message"].str.contains(",", literal=True)
    merged_lines = lines.filter(has_extra_commas).filter(line.str.contains(_SECOND_EVENT_IN_LINE))
    context.diagnostics.add_errors(merged_lines, MERGED_RECORDS)
    is_valid = is_event.scatter(merged_lines["position"] - block.position, False)

    events = events.with_columns(lines["position"], time=seconds)
    if block.layout.has_old_fields:
        component_and_thread = pl.col("component").str.splitn(":", 2).struct
        events = events.with_columns(component=component_and_thread[0], thread=component_and_thread[1])
    strings = pl.col(STRING_FIELDS)
    events = events.with_columns(pl.col("message").str.strip_chars_end()).select(
        "position",
        (pl.col("time") * 1e6).round().cast(pl.Int64, strict=False),
        pl.when(strings != "").then(strings).name.keep().cast(pl.Categorical),
    )
    return events.filter(is_valid)  # Categories are faster to filter than strings.
