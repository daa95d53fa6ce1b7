"""Read the output of `bjobs -l`, `bacct -l` and `bhist -l`: a heading and dated events, wrapped within words."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from corehours.readers import Format, TableBatch, keyed, values
from corehours.readers.blocks import Block, LineLayout, parse_blocks
from corehours.readers.context import ReadContext
from corehours.readers.diagnostics import MERGED_RECORDS
from corehours.readers.formats.lsf import event_times, hosts, termination_reasons
from corehours.readers.io.files import File
from corehours.readers.jobs import build_memory_columns, jobs
from corehours.readers.pasted_text import PasteCleaner
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with

_PASTE_CLEANER = PasteCleaner(r"Job <[0-9]+(?:\[[0-9]+\])?>,", user_text=r"(?:Job Name|File|File \(\w+\)) <[^>\n]*")
_RECORD_START_PATTERN = f"^{_PASTE_CLEANER.anchor}"

# Fragments of the patterns below.
_DATE_AND_TIME = "[A-Z][a-z]{2} [A-Z][a-z]{2} +[0-9]+ [0-9]+:[0-9]{2}(?::[0-9]{2})?"
_YEAR = " [0-9]{4}"
_TIMESTAMP = f"{_DATE_AND_TIME}(?:{_YEAR})?"
_EVENT = f"\n{_TIMESTAMP}: "
_ARRAY_INDEX = r"(?:\[[0-9]+\] )?"
_SUBMITTED = "Submitted from"
_STARTED = f"{_ARRAY_INDEX}(?:[Ss]tarted|[Dd]ispatched)"
_ENDED = f"{_ARRAY_INDEX}(?:[Dd]one successfully|[Ee]xited|[Cc]ompleted <)"
_HOST_LIST = "((?:<[^>\n]*> ?)+)"

# A space is optional wherever a line may wrap, because editors and web pages remove trailing spaces.
_JOB_FIELD_PATTERNS = {
    "submit": f"\n({_TIMESTAMP}): {_SUBMITTED}",
    "submit_queue": f": {_SUBMITTED} host <[^>]*>, ?to ?Queue ?<(.*?)>",
    "runlimit": "\n *RUNLIMIT *\n *([0-9.]+) min",
    "slots": r"[ ,]([0-9]+) ?(?:Processors ?Requested|Task\(s\)[,;])",
    "output_file": r"Output ?File(?: ?\(\w+\))? ?<(.*?)>[,;]",
    "effective_resreq": r"(?:\n *Effective: |Effective ?RES_REQ ?<)([^\n]*)",
    "pending_reason": r"\n *PENDING REASONS: *\n *([^\n]*[^\n; ])",  # the first of them
    "error_file": r"Error ?File(?: ?\(\w+\))? ?<(.*?)>[,;]",
}
_ATTEMPT_FIELD_PATTERNS = {
    "start": f"\n({_TIMESTAMP}): {_STARTED}",
    "hosts": f"{_EVENT}{_STARTED}[^<\n]*{_HOST_LIST}",
    "allocated_hosts": rf"Allocated ?[0-9]+ ?Slot\(s\) ?on ?Host\(s\) ?{_HOST_LIST}",
    "done": f"{_EVENT}{_ARRAY_INDEX}([Dd]one successfully|[Cc]ompleted <done>)",
    "end": f"\n({_TIMESTAMP}): {_ENDED}",
    "exit_code": "[Ee]xit(?:ed)? ?with ?exit ?code ?([0-9]+)",
    "signal": "[Ee]xited by (?:LSF )?signal ([0-9]+)",
    "reason": "(?:<exit>;|LSF signal) ?TERM_([A-Z_]+)",
}
# These are printed repeatedly while a job runs, so the last match is used.
_USAGE_FIELD_PATTERNS = {
    "cpu": "(?:The ?CPU ?time ?used ?is ?|CPU_T .*\n +)([0-9.]+)",
    "memory": "(?:MAX MEM: |CPU_T .*\n(?: +[^ \n]+){5} +)([0-9.]+ ?[A-Za-z]+)",
}
# Only bhist lists suspensions. The groups are the timestamps at which one starts and ends, without their years.
_SUSPENSION_PATTERN = (
    f"\n({_DATE_AND_TIME})(?:{_YEAR})?: {_ARRAY_INDEX}[Ss]uspended(?s:.*?)"
    f"\n({_DATE_AND_TIME})(?:{_YEAR})?: (?:{_ARRAY_INDEX}[Rr]unning|{_ENDED})"
)
# In order of precedence.
_STATUS_BY_EVENT = {"done": "DONE", "end": "EXIT", "start": "RUN", "submit": "PEND"}
_STATE_BY_STATUS = {
    **dict.fromkeys(["PEND", "PSUSP", "WAIT"], "pending"),
    **dict.fromkeys(["RUN", "USUSP", "SSUSP", "PROV"], "running"),
    "DONE": "completed",
}


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    return (("jobs", frame) for frame in parse_blocks(files, context, _parse_block, b"Job <"))


def _parse_block(block: Block[LineLayout], context: ReadContext) -> pl.DataFrame:
    records = _PASTE_CLEANER.clean_block(block).split_records(pl.col("line").str.contains(_RECORD_START_PATTERN))
    has_heading = pl.col("record").str.contains(_RECORD_START_PATTERN)
    submission_count = pl.col("record").str.count_matches(f": {_SUBMITTED} host", literal=True)
    context.diagnostics.add_errors(
        records.filter(~has_heading, submission_count > 0), "a record without its first line"
    )
    context.diagnostics.add_errors(records.filter(has_heading, submission_count > 1), MERGED_RECORDS)
    rows = Rows(_extract_fields(records.filter(has_heading, submission_count <= 1)), context)
    rows.require("status", "the status")
    return _parse_jobs(rows)


def _extract_fields(records: pl.DataFrame) -> pl.DataFrame:
    reports = _join_wrapped_lines(records)
    headings = reports.str.splitn("\n", 2).struct[0]
    events = reports.str.strip_prefix(headings)
    all_events, last_attempt = pl.lit(events), pl.lit(_drop_earlier_attempts(events))
    fields = _parse_headings(headings, records["position"]).with_columns(
        suspended_time=_sum_suspended_time(last_attempt),
        **{name: all_events.str.extract(pattern) for name, pattern in _JOB_FIELD_PATTERNS.items()},
        **{name: last_attempt.str.extract(pattern) for name, pattern in _ATTEMPT_FIELD_PATTERNS.items()},
        **{
            name: last_attempt.str.extract_all(pattern).list.last().str.extract(pattern)
            for name, pattern in _USAGE_FIELD_PATTERNS.items()
        },
    )
    # bhist's heading has no status and no queue. Its submission event names the queue, and its events give the status.
    is_bhist = pl.col("submit_queue").is_not_null()
    event_status = pl.coalesce(
        pl.when(pl.col(event).is_not_null()).then(pl.lit(status)) for event, status in _STATUS_BY_EVENT.items()
    )
    return fields.with_columns(
        status=pl.coalesce(pl.col("^status$"), pl.when(is_bhist).then(event_status)),
        queue=pl.coalesce(pl.col("^queue$"), "submit_queue"),
        hosts=pl.coalesce("allocated_hosts", "hosts"),
    ).drop("done", "submit_queue", "allocated_hosts")


def _sum_suspended_time(events: pl.Expr) -> pl.Expr:
    """Return the seconds for which a job was suspended after its start, from the `events` of one attempt."""
    has_suspension = events.str.contains("uspended", literal=True)
    since_start = pl.when(has_suspension).then(events).str.extract(f"(?s){_EVENT}{_STARTED}.*", 0)
    start, end = (pl.element().str.extract(_SUSPENSION_PATTERN, group) for group in (1, 2))
    durations = since_start.str.extract_all(_SUSPENSION_PATTERN).list.eval(event_times.compute_duration(start, end))
    return durations.list.sum().cast(pl.String)


def _join_wrapped_lines(records: pl.DataFrame) -> pl.Series:
    """Return each record with its wrapped lines joined, and without bacct's closing summary."""
    text = pl.col("record").str.replace("(?s)\nSUMMARY:.*", "")
    # A space before a line wrap is part of the text, but spaces beyond column 79 are a terminal's padding.
    text = text.str.replace_all("(?m)^(.{79}) +$", "$1")
    # Continuation lines are indented by 26 spaces if the timestamps have a year, and otherwise by 21.
    with_year, without_year = (text.str.replace_all("\n" + " " * indent, "", literal=True) for indent in (26, 21))
    has_year = text.str.contains(f"\n{_DATE_AND_TIME}{_YEAR}: ")
    return records.select(pl.when(has_year).then(with_year).otherwise(without_year)).to_series()


def _drop_earlier_attempts(events: pl.Series) -> pl.Series:
    """Remove the events before a job's last restart or requeue."""
    since_restart = events.str.replace(f"(?s)^.*{_EVENT}{_ENDED}.*?({_EVENT}{_STARTED})", "$1")
    return since_restart.str.replace(f"(?s)^.*{_EVENT}{_ARRAY_INDEX}[Pp]ending", "")


def _parse_headings(headings: pl.Series, positions: pl.Series) -> pl.DataFrame:
    """Parse `Job <7>, Job Name <a>`. A repeated label keeps its first value, since a command may contain labels."""
    items = headings.str.strip_chars_end().str.replace_all(">, ?([A-Z])", ">\n$1").str.split("\n")
    pair = pl.col("item").str.strip_suffix(">").str.splitn("<", 2).struct.rename_fields(["key", "value"])
    pairs = items.to_frame("item").with_row_index("record").explode("item").with_columns(pair).unnest("item")
    return keyed.pivot_pairs(pairs.drop_nulls("value").reverse(), positions, _to_field_name)


def _to_field_name(label: str) -> str | None:
    """Return the field name for `label`, ignoring items without a value, as in `Interactive mode, Queue`."""
    match = re.search("(?:^|, ?)([A-Z][A-Za-z ]*?) ?$", label)
    return match[1].lower().replace(" ", "_") if match else None


def _parse_jobs(rows: Rows) -> pl.DataFrame:
    parsed = {
        **{name: rows.value(values.parse_number, name) for name in ("cpu", "runlimit", "exit_code", "signal", "slots")},
        "suspended_time": rows.value(values.parse_number, "suspended_time"),
        "memory": rows.value(values.parse_size, "memory"),
        "hosts": rows.value(hosts.parse_host_list, "hosts", low_cardinality=True),
        "has_start_event": rows.fields["start"].is_not_null(),
        "duration": rows.fields.select(event_times.compute_duration(pl.col("start"), pl.col("end"))).to_series(),
    }
    # Only the output of a live query is known to be recent.
    infer_year = rows.context.options.is_live
    rows.fields = rows.fields.with_columns(
        event_times.to_iso_format(pl.col(name), infer_year) for name in ("submit", "start", "end")
    )
    submit_time = rows.parse_timestamps("submit")[0]
    start_time, end_time = rows.parse_interval("start", "end", None, submit_time=submit_time)
    elapsed = pl.col("duration").fill_null(pl.lit((end_time - start_time).dt.total_seconds()))
    status, exec_hosts = rows.text("status"), pl.col("hosts").struct
    status_state = status.replace_strict(_STATE_BY_STATUS, default="unknown")
    termination_state = pl.col("reason").replace_strict(termination_reasons.STATE_BY_KEYWORD, default="failed")
    return jobs(
        rows,
        "lsf",
        parsed,
        job_id=rows.text("job"),
        array_id=rows.text("job").str.extract(r"^([0-9]+)\["),
        name=rows.text("job_name"),
        user=rows.text("user"),
        account=rows.text("project"),
        queue=rows.text("queue"),
        state=pl.when(status == "EXIT").then(termination_state).otherwise(status_state),
        started=pl.col("has_start_event") & (status_state != "pending"),
        exit_code=pl.when(status == "DONE").then(0).otherwise("exit_code"),
        signal="signal",
        submit_time=submit_time,
        start_time=start_time,
        end_time=end_time,
        duration=elapsed - pl.col("suspended_time").fill_null(0),
        used_cpu_time="cpu",
        **build_memory_columns(pl.col("memory"), pl.lit(0)),
        cores=pl.coalesce(exec_hosts["slots"], "slots"),
        nodes=exec_hosts["nodes"],
        node_list=exec_hosts["node_list"],
        gpus=hosts.count_gpus(
            rows.text("effective_resreq"), exec_hosts["nodes"], pl.coalesce("slots", exec_hosts["slots"])
        ),
        requested_walltime=pl.col("runlimit") * 60,
        pending_reason=pl.when(status_state == "pending").then("pending_reason"),
        stdout_path="output_file",
        stderr_path="error_file",
    )


def _is_long_report(head: str) -> bool:
    return _PASTE_CLEANER.matches_head(head) or head.lstrip().startswith("Accounting information about jobs")


FORMATS = [
    Format(
        "bjobs",
        "lsf",
        _is_long_report,
        read_files,
        signature=starts_with(r"-*\s*Job <[^>]*>,|Accounting information about jobs"),
    )
]
