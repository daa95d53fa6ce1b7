"""Read PBS's accounting log, in which a job has several records.

The record types are Q (queued), S (started), R (rerun), E (ended), D (deleted) and A (aborted). An E record describes
most jobs completely. The others are needed for reruns, for deletions, for jobs that have no E record, and for the
cases in `allocations`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import polars as pl

from corehours.readers import Format, TableBatch, cells, keyed
from corehours.readers.blocks import Block, FrameBuffer, LineLayout, copy_strings, parse_blocks
from corehours.readers.context import ReadContext
from corehours.readers.diagnostics import MERGED_RECORDS
from corehours.readers.formats.pbs import allocations, records
from corehours.readers.io.files import File
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with

_RECORD_START_PATTERN = r"[0-9]{2}/[0-9]{2}/[0-9]{4} [0-9]{2}:[0-9]{2}:[0-9]{2};[A-Za-z];"
_TIMESTAMP_LENGTH = len("MM/DD/YYYY HH:MM:SS")
_JOB_RECORD_TYPES = ["Q", "S", "R", "E", "D", "A", *allocations.PHASE_RECORD_TYPES]
_TIMESTAMP, _TYPE, _ID, _MESSAGE = pl.col("timestamp"), pl.col("type"), pl.col("id"), pl.col("message")
_IS_DELETION_OR_ABORT = _TYPE.is_in(["D", "A"])
_IS_PHASE_RECORD = _TYPE.is_in(allocations.PHASE_RECORD_TYPES)
_IS_ARRAY_PARENT = _ID.str.contains(records.ARRAY_PARENT_PATTERN)


class _ParsedBlock(NamedTuple):
    ended_jobs: pl.DataFrame  # from the E records
    history: pl.DataFrame  # the other records that may still be needed, and the E records without their messages


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    job_buffer, history_buffer = FrameBuffer(), FrameBuffer()

    def flush_buffers(is_last: bool) -> Iterator[TableBatch]:
        history = _sort_history(history_buffer.pop_rows())
        # A job's D record may be in another block or file than its E record.
        deleted_ids = history.filter(_TYPE == "D")["id"].implode()
        ended_jobs = records.mark_deleted_jobs(job_buffer.pop_rows(), pl.col("job_id").is_in(deleted_ids))
        allocation_records = _parse_allocation_records(history, context)
        for attempts in (ended_jobs, _build_requeued_attempts(history, context)):
            yield "jobs", allocations.correct_allocations(attempts, allocation_records)
        open_history = history.filter(~_is_closed())
        if is_last:
            open_jobs = _build_jobs_without_end_record(open_history.filter(~_IS_PHASE_RECORD), context)
            yield "jobs", allocations.correct_allocations(open_jobs, allocation_records)
        history_buffer.append_frame(open_history)

    for parsed in parse_blocks(files, context, _parse_block):
        if job_buffer.row_count >= context.options.batch_size:
            yield from flush_buffers(is_last=False)
        job_buffer.append_frame(parsed.ended_jobs)
        history_buffer.append_frame(parsed.history)
    if job_buffer.schema:
        yield from flush_buffers(is_last=True)


def _parse_block(block: Block[LineLayout], context: ReadContext) -> _ParsedBlock:
    job_records = _split_job_records(block, context).with_columns(exceeds_request=_exceeds_request())
    end_records = job_records.filter(_TYPE == "E")
    rows = _split_messages(end_records, context)
    rows.require("exit_status", "the exit status")
    ended_jobs = records.parse_jobs(rows, recorded_state=pl.lit(None, pl.String))

    # Most jobs start and end in one block. Unless the allocation changed, their Q and S records are not needed.
    end_positions = end_records.select("id", end_position="position").unique("id", keep="last")
    needed_ids = job_records.filter((_TYPE == "R") | _IS_PHASE_RECORD | "exceeds_request")["id"].implode()
    is_superseded = _TYPE.is_in(["Q", "S"]) & (pl.col("position") < pl.col("end_position")) & ~_ID.is_in(needed_ids)
    history = (
        job_records.join(end_positions, "id", "left", maintain_order="left")
        .filter(~is_superseded.fill_null(False))
        .drop("end_position")
        .with_columns(pl.when(_TYPE != "E").then(_MESSAGE))
    )
    return _ParsedBlock(ended_jobs, copy_strings(history))


def _split_job_records(block: Block[LineLayout], context: ReadContext) -> pl.DataFrame:
    """Return the `timestamp`, `type`, `id` and `message` of each record about a job, and report invalid lines."""
    line = pl.col("line")
    lines = block.split_lines()
    parts = cells.split_cells(lines["line"], ";", ("timestamp", "type", "id", "message"))
    is_valid = (parts["timestamp"].str.len_bytes() == _TIMESTAMP_LENGTH) & (parts["type"].str.len_bytes() == 1)
    is_valid &= parts["message"].is_not_null()
    invalid_lines = lines.filter(~is_valid).filter(line.str.contains(r"\S"))
    context.diagnostics.add_errors(invalid_lines, "truncated record, or not a record")
    # The literal search excludes nearly all lines before the slower pattern is matched.
    has_extra_semicolon = parts["message"].str.contains(";", literal=True)
    merged_lines = lines.filter(has_extra_semicolon).filter(line.str.contains(f".{_RECORD_START_PATTERN}"))
    context.diagnostics.add_errors(merged_lines, MERGED_RECORDS)
    is_valid.scatter(merged_lines["position"] - block.position, False)
    # A subjob that was deleted while queued takes its attributes from a Q or S record of its array.
    is_needed = _TYPE.is_in(_JOB_RECORD_TYPES) & (~_IS_ARRAY_PARENT | _TYPE.is_in(["Q", "S"]))
    return parts.with_columns(lines["position"]).filter(is_valid, is_needed)


def _exceeds_request() -> pl.Expr:
    """Test whether a record is an S record that assigns other cores or GPUs than the job requested."""
    start_message = pl.when(_TYPE == "S").then(_MESSAGE)
    message = pl.when(start_message.str.contains(" resource_assigned.", literal=True)).then(_MESSAGE)
    assigned_cores = message.str.extract(r"resource_assigned\.ncpus=[0-9]+", 0).str.strip_prefix("resource_assigned")
    requested_cores = message.str.extract(r"Resource_List\.ncpus=[0-9]+", 0).str.strip_prefix("Resource_List")
    has_gpus = message.str.contains("resource_assigned.ngpus=", literal=True)
    return ((assigned_cores != requested_cores) | has_gpus).fill_null(False)


def _parse_allocation_records(history: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Return the records that `allocations.correct_allocations` needs. Their `end_time` is the record's timestamp."""
    has_phases = _ID.is_in(history.filter(_IS_PHASE_RECORD)["id"].implode())
    log_records = history.filter(_IS_PHASE_RECORD | "exceeds_request" | ((_TYPE == "S") & has_phases))
    if log_records.is_empty():
        return pl.DataFrame()
    rows = _split_messages(log_records, context)
    return records.parse_jobs(rows, pl.lit("unknown"), record_type=pl.lit(log_records["type"]))


def _split_messages(log_records: pl.DataFrame, context: ReadContext) -> Rows:
    """Split each `message` into its attributes. The record's timestamp replaces a missing `end`."""
    words = _mask_quoted_spaces(log_records["message"]).str.split(" ").to_frame("word")
    words = words.with_row_index("record").explode("word")
    pairs = words["word"].str.splitn("=", 2).struct.rename_fields(["key", "value"]).struct.unnest()
    if pairs["value"].has_nulls():
        # A word without `=` is not a key.
        pairs = pairs.with_columns(pl.when(pl.col("value").is_not_null()).then("key"))
    fields = keyed.pivot_pairs(
        pairs.with_columns(words["record"]),
        log_records["position"],
        lambda key: key.lower() if context.options.all_columns or key in records.USED_KEYS else None,
    )
    rows = Rows(_unquote_fields(fields).with_columns(log_records["id"]), context)
    rows.fields = rows.fields.with_columns(end=rows.text("end").fill_null(log_records["timestamp"]))
    return rows


def _mask_quoted_spaces(messages: pl.Series) -> pl.Series:
    """Replace the spaces in quoted values with NUL, because such a value may contain `key=value`."""
    indices = messages.str.contains(r'="[^"]* ').arg_true()
    if indices.is_empty():
        return messages
    masked = [re.sub(r'="[^"]*"', lambda match: match[0].replace(" ", "\0"), text) for text in messages.gather(indices)]
    return messages.scatter(indices, masked)


def _unquote_fields(fields: pl.DataFrame) -> pl.DataFrame:
    has_quotes = fields.select(pl.col(pl.String).str.starts_with('"').any())
    quoted_names = [column.name for column in has_quotes if column.item()]
    unquoted = pl.col(quoted_names).str.strip_chars('"').str.replace_all("\0", " ", literal=True)
    return fields.with_columns(pl.when(unquoted != "").then(unquoted))


def _sort_history(history: pl.DataFrame) -> pl.DataFrame:
    """Deduplicate the records and sort them by job and time, because daily files may overlap or be in any order.

    Jobs that have only E records are dropped.
    """
    needed_records = history.filter(_ID.is_in(history.filter(_TYPE != "E")["id"].implode()))
    year, month_and_day, time_of_day = _TIMESTAMP.str.slice(6, 4), _TIMESTAMP.str.head(5), _TIMESTAMP.str.tail(8)
    distinct_records = needed_records.unique(["id", "type", "timestamp", "message"], keep="first")
    return distinct_records.sort("id", year, month_and_day, time_of_day, "position")


def _is_closed() -> pl.Expr:
    """Test whether a record is or precedes an E record of its job. A second qdel just after the E counts too."""
    is_end = _TYPE == "E"
    follows_end = pl.when(_TYPE.is_in(["E", "Q", "S"])).then(is_end).forward_fill()
    is_late_deletion = (_IS_DELETION_OR_ABORT & follows_end).fill_null(False)
    return (is_end.cum_max(reverse=True) | is_late_deletion).over("id")


def _build_requeued_attempts(history: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Return the attempt that each R record ends."""
    # Torque's R record is empty, so the preceding S record replaces it.
    last_start_message = pl.when(_TYPE == "S").then(_MESSAGE).forward_fill().over("id")
    message = pl.when(_MESSAGE.str.contains("(?:^| )start=")).then(_MESSAGE).otherwise(last_start_message)
    reruns = history.with_columns(message=message, state=pl.lit("requeued")).filter(_TYPE == "R").drop_nulls("message")
    # Old versions of PBS Pro write the R record twice.
    return _parse_with_state(reruns, context).unique(["job_id", "start_time"], keep="first", maintain_order=True)


def _build_jobs_without_end_record(history: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Return the jobs that were deleted or aborted, or that are still running or pending."""
    last_type, final_state = pl.col("last_type"), pl.col("final_state")
    stop_messages = _MESSAGE.filter(_IS_DELETION_OR_ABORT)
    # An A record that starts with "Job deleted" is that of a job whose dependency failed.
    was_deleted = (_TYPE == "D").any() | stop_messages.str.starts_with("Job deleted").any()
    summaries = history.group_by("id").agg(
        pl.last("position"),
        last_type=_TYPE.filter(~_IS_DELETION_OR_ABORT).last(),
        final_state=pl.coalesce(
            pl.when(stop_messages.str.contains(records.NODE_FAILURE_PATTERN).any()).then(pl.lit("node_fail")),
            pl.when(was_deleted).then(pl.lit("cancelled")),
            pl.when(_IS_DELETION_OR_ABORT.any()).then(pl.lit("failed")),
        ),
        timestamp=_TIMESTAMP.filter(_IS_DELETION_OR_ABORT).first(),
        queue_timestamp=_TIMESTAMP.filter(_TYPE == "Q").first(),
        message=_MESSAGE.filter(_TYPE.is_in(["Q", "S"])).last(),
    )
    array_messages = summaries.filter(_IS_ARRAY_PARENT).select(parent_id="id", array_message="message")
    summaries = (
        summaries.filter(~_IS_ARRAY_PARENT)
        .with_columns(parent_id=_ID.str.replace(r"\[[0-9]+\]", "[]"))
        .join(array_messages, "parent_id", "left")
        .with_columns(_MESSAGE.fill_null(pl.col("array_message")))
    )
    is_waiting = last_type.ne_missing("S")
    # After a rerun, the start time and the hosts in the last S record no longer apply.
    message_without_start = _MESSAGE.str.replace_all(" (?:start|exec_host)=[^ ]*", "")
    summaries = summaries.filter(final_state.is_not_null() | (last_type != "R")).with_columns(
        message=pl.when(is_waiting).then(message_without_start).otherwise(_MESSAGE).fill_null(""),
        state=final_state.fill_null(pl.when(is_waiting).then(pl.lit("pending")).otherwise(pl.lit("running"))),
    )
    return _parse_with_state(summaries.sort("position"), context)


def _parse_with_state(log_records: pl.DataFrame, context: ReadContext) -> pl.DataFrame:
    """Return the jobs of `log_records`, whose `state` column is final."""
    rows = _split_messages(log_records, context)
    if "queue_timestamp" in log_records:
        rows.fields = rows.fields.with_columns(ctime=rows.text("ctime").fill_null(log_records["queue_timestamp"]))
    return records.mark_deleted_jobs(records.parse_jobs(rows, pl.lit(log_records["state"])), is_deleted=pl.lit(False))


FORMATS = [
    Format(
        "pbs-accounting",
        "pbs",
        lambda head: bool(re.search(f"(?m)^{_RECORD_START_PATTERN}", head)),
        read_files,
        signature=starts_with(_RECORD_START_PATTERN),
    )
]
