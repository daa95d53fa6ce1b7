"""Read HTCondor's job ClassAds: the history file, `-long` and `-json`. One ad covers all attempts of a job."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import polars as pl

from corehours.errors import InputError
from corehours.readers import Format, TableBatch, keyed, values
from corehours.readers.blocks import Block, LineLayout, iter_blocks, map_in_parallel
from corehours.readers.context import ReadContext
from corehours.readers.diagnostics import MERGED_RECORDS
from corehours.readers.io.files import File, open_text
from corehours.readers.jobs import build_memory_columns, infer_state, jobs
from corehours.readers.pasted_text import PasteCleaner
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with
from corehours.readers.values import from_epoch, mask_non_positive
lazy from corehours.readers.json_scanner import InvalidJsonError, ValueScanner, iter_text_pieces

# fmt: off
_TEXT_ATTRIBUTES = (
    "owner", "acctgroup", "jobbatchname", "cmd", "lastremotehost", "remotehost", "allremotehosts", "out", "err",
    "exitbysignal", "holdreason",
)
_NUMERIC_ATTRIBUTES = (
    "clusterid", "procid", "jobstatus", "qdate", "jobstartdate", "completiondate", "enteredcurrentstatus",
    "remotewallclocktime", "cumulativeremoteusercpu", "cumulativeremotesyscpu", "remoteusercpu", "remotesyscpu",
    "residentsetsize_raw", "residentsetsize", "imagesize_raw", "imagesize", "cpusprovisioned", "requestcpus",
    "requestgpus", "requestmemory", "exitcode", "exitsignal", "servertime", "jobcurrentstartdate", "jobuniverse",
    "minhosts", "cumulativesuspensiontime", "lastsuspensiontime",
)
# fmt: on
_USED_ATTRIBUTES = (*_TEXT_ATTRIBUTES, *_NUMERIC_ATTRIBUTES)
# The user's environment and the claim keys are secrets, so they never become columns.
_SECRET_ATTRIBUTE_PATTERN = "^(?:(?:pre|post)?env(?:ironment)?|capability|transferkey|.*claimids?)$"

# Values of JobStatus.
_RUNNING_STATUSES = [2, 6, 7]  # running, transferring output, suspended
_SUSPENDED_STATUS = 7
_COMPLETED_STATUS = 4  # the job has ended, successfully or not
_HELD_STATUS = 5
_STATE_BY_STATUS = {
    1: "pending",
    _HELD_STATUS: "pending",
    3: "cancelled",
    **dict.fromkeys(_RUNNING_STATUSES, "running"),
}
_PARALLEL_UNIVERSE = 11  # a job has several slots, each of the requested size
_ACCESS_POINT_UNIVERSES = [7, 12]  # scheduler and local: a job, such as DAGMan, claims no slot

_PASTE_CLEANER = PasteCleaner("(?i:ClusterId) *=", user_text=' = ".*')


def read_text(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    blocks = iter_blocks(files, context, _detect_layout)
    return (("jobs", frame) for frame in map_in_parallel(lambda block: _parse_block(block, context), blocks))


def _detect_layout(file: File) -> tuple[LineLayout, int]:
    # In a history file, a `***` banner follows each ad, so a block may start with one. `-long` has blank lines.
    return LineLayout(b"***" if "\n***" in file.head else b"\n"), 0


def _parse_block(block: Block[LineLayout], context: ReadContext) -> pl.DataFrame:
    line, is_separator = pl.col("line"), pl.col("is_separator")
    lines = _PASTE_CLEANER.clean_block(block).split_lines()
    lines = lines.with_columns(
        is_separator=(line.str.strip_chars_start() == "") | line.str.starts_with("***") | line.str.starts_with("-- ")
    )
    follows_boundary = is_separator.shift(fill_value=True) | pl.col("position").is_in(block.file_start_positions)
    lines = lines.with_columns(starts_record=follows_boundary & ~is_separator)
    lines = lines.with_columns(record=pl.col("starts_record").cum_sum() - 1)

    name_pattern = r"[\w.]+" if context.options.all_columns else f"(?i-u:{'|'.join(_USED_ATTRIBUTES)})"
    equals_index = line.str.find("=", literal=True)
    pairs = lines.filter(line.str.contains(f"^{name_pattern} *=")).select(
        "record",
        key=line.str.head(equals_index).str.strip_chars_end().str.to_lowercase(),
        value=line.str.slice(equals_index + 1).str.strip_chars(),
    )
    fields = keyed.pivot_pairs(pairs, lines.filter("starts_record")["position"])
    rows = Rows(_unquote_strings(fields), context)
    rows.reject_rows(keyed.find_merged_records(pairs, "clusterid", "procid"), MERGED_RECORDS)
    return _parse_jobs(rows, {name: fields[name].str.starts_with('"') for name in _TEXT_ATTRIBUTES if name in fields})


def _unquote_strings(fields: pl.DataFrame) -> pl.DataFrame:
    texts = pl.col([name for name in fields.columns if name != "position" and name not in _NUMERIC_ATTRIBUTES])
    is_string_literal = texts.str.contains(r'^"(?:[^"\\]|\\.)*\\?"$')
    unquoted = texts.str.slice(1).str.head(-1).str.replace_all('\\"', '"', literal=True)
    return fields.with_columns(pl.when(is_string_literal).then(unquoted).otherwise(texts).name.keep())


def read_json(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    parse_file = partial(_parse_json, all_columns=context.options.all_columns)
    for fields in keyed.from_files(files, context, parse_file, "job"):
        is_string = {
            name: ~fields[name].str.starts_with("/Expr(") & (fields[name] != "null")
            for name in _TEXT_ATTRIBUTES
            if name in fields
        }
        yield "jobs", _parse_jobs(Rows(fields, context), is_string)


def _parse_json(file: File, all_columns: bool) -> Iterator[keyed.Record]:
    used_names = set(_USED_ATTRIBUTES)
    try:
        for index, ad in enumerate(_iter_ads(file)):
            fields = {
                name: value if type(value) in (str, int, float) else json.dumps(value)
                for key, value in ad.items()
                if (name := key.lower()) in used_names or all_columns
            }
            yield index, fields
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{file.name}: {InvalidJsonError.from_error(error)}") from error


def _iter_ads(file: File) -> Iterator[Any]:
    """Decode one JSON array of ads per scheduler, with any shell prompts around them, or else one ad per line."""
    if array_start := re.search(r"(?m)^ *\[(?=\s*\{)", file.head):
        start = array_start.end()
        scanner = ValueScanner(iter_text_pieces(file, start), file.head.count("\n", 0, start) + 1)
        while scanner.skip_to("{"):
            yield from scanner.iter_items(is_open=True)
    else:
        with open_text(file.stream) as lines:
            yield from (json.loads(line) for line in lines if "{" in line or "}" in line)


def _parse_jobs(rows: Rows, is_string: dict[str, pl.Series]) -> pl.DataFrame:
    """Return the jobs of `rows`. `is_string` marks, per text attribute, the values that are not expressions.

    A ClassAd expression is never evaluated, and gives null.
    """
    rows.fields = rows.fields.select(pl.exclude(_SECRET_ATTRIBUTE_PATTERN))
    for name in ("clusterid", "procid", "jobstatus"):
        rows.require(name, name)
        rows.parse_field(values.integer, name, vital=True)
    nulls = pl.Series(dtype=pl.Float64).clear(rows.fields.height)
    parsed = {name: values.parse_number(rows.fields[name]) if name in rows else nulls for name in _NUMERIC_ATTRIBUTES}

    def get_string(name: str) -> pl.Expr:
        return pl.when(pl.lit(is_string.get(name, False)) & (rows.text(name) != "")).then(rows.text(name))

    status, cluster_id, proc_id = (pl.col(name).cast(pl.Int64) for name in ("jobstatus", "clusterid", "procid"))
    signal = pl.when(rows.text("exitbysignal").str.to_lowercase() == "true").then("exitsignal")
    state = (
        pl.when(status == _COMPLETED_STATUS)
        .then(infer_state(pl.col("exitcode"), signal))
        .otherwise(status.replace_strict(_STATE_BY_STATUS, default="unknown"))
    )
    started = pl.col("jobstartdate").fill_null(0) > 0
    is_running = status.is_in(_RUNNING_STATUSES)
    is_parallel = pl.col("jobuniverse").eq_missing(_PARALLEL_UNIVERSE)
    slot_count = pl.when(is_parallel).then(mask_non_positive(pl.col("minhosts"))).otherwise(1)
    has_no_slot = pl.col("jobuniverse").cast(pl.Int64, strict=False).is_in(_ACCESS_POINT_UNIVERSES)

    def sum_over_slots(amount: pl.Expr) -> pl.Expr:
        return pl.when(has_no_slot).then(0).otherwise(amount * slot_count)

    last_slot = pl.coalesce(pl.when(is_running).then(get_string("remotehost")), get_string("lastremotehost"))
    slot_names = pl.when(is_parallel).then(get_string("allremotehosts")).otherwise(last_slot)
    hosts = slot_names.str.replace_all("[^,]*@", "")
    return jobs(
        rows,
        "htcondor",
        parsed,
        job_id=pl.format("{}.{}", cluster_id, proc_id),
        array_id=cluster_id,
        name=get_string("jobbatchname").fill_null(get_string("cmd").str.replace(r"^.*[/\\]", "")),
        user=get_string("owner"),
        account=get_string("acctgroup"),
        state=state,
        started=started,
        exit_code="exitcode",
        signal=signal,
        submit_time=from_epoch(pl.col("qdate")),
        start_time=from_epoch(pl.col("jobstartdate")),
        end_time=from_epoch(mask_non_positive(pl.col("completiondate")).fill_null(pl.col("enteredcurrentstatus"))),
        duration=(_derive_wall_time(is_running) - _derive_suspended_time(status)).clip(lower_bound=0),
        # The attributes without `Cumulative` omit evicted attempts.
        used_cpu_time=_sum_cpu_time("cumulativeremote").fill_null(_sum_cpu_time("remote")),
        **build_memory_columns(_get_memory_bytes("residentsetsize"), _get_memory_bytes("imagesize")),
        cores=sum_over_slots(pl.coalesce("cpusprovisioned", "requestcpus")),
        requested_cores=sum_over_slots(pl.col("requestcpus")),
        nodes=pl.when(started).then(hosts.str.split(",").list.n_unique()),
        node_list=hosts,
        gpus=pl.when(pl.col("requestgpus").is_not_null()).then(sum_over_slots(pl.col("requestgpus"))),
        requested_memory=mask_non_positive(sum_over_slots(pl.col("requestmemory")) * 2**20),
        pending_reason=pl.when(status == _HELD_STATUS).then(
            pl.concat_str(pl.lit("held"), get_string("holdreason"), separator=": ", ignore_nulls=True)
        ),
        stdout_path=get_string("out"),
        stderr_path=get_string("err"),
    )


def _derive_wall_time(is_running: pl.Expr) -> pl.Expr:
    """Return the wall time of all attempts. RemoteWallClockTime is updated only when an attempt ends."""
    recorded_time = pl.col("remotewallclocktime")
    current_attempt_time = pl.col("servertime") - pl.col("jobcurrentstartdate")
    running_total = pl.when(is_running).then(recorded_time.fill_null(0) + current_attempt_time)
    return running_total.fill_null(pl.when(~is_running | (recorded_time > 0)).then(recorded_time))


def _derive_suspended_time(status: pl.Expr) -> pl.Expr:
    """Return the time suspended. CumulativeSuspensionTime is updated only when a suspension ends."""
    current_suspension = pl.col("servertime") - mask_non_positive(pl.col("lastsuspensiontime"))
    return pl.sum_horizontal("cumulativesuspensiontime", pl.when(status == _SUSPENDED_STATUS).then(current_suspension))


def _sum_cpu_time(prefix: str) -> pl.Expr:
    return pl.col(f"{prefix}usercpu") + pl.col(f"{prefix}syscpu").fill_null(0)


def _get_memory_bytes(name: str) -> pl.Expr:
    """Return the attribute `name`, which is in KiB. Its `_RAW` variant is preferred, because it is not rounded up."""
    return pl.coalesce(mask_non_positive(pl.col(f"{name}_raw")), pl.col(name)) * 1024


def _is_json(head: str) -> bool:
    return all(re.search(rf'(?i)"{name}"\s*:', head) for name in ("ClusterId", "JobStatus"))


FORMATS = [
    Format(
        "htcondor",
        "htcondor",
        lambda head: _PASTE_CLEANER.matches_head(head, "^(?i:JobStatus) *="),
        read_text,
        signature=starts_with(r"(?:\*\*\*.*\n)?(?:[\w.]+ *= .*\n){2}"),
    ),
    Format(
        "htcondor-json",
        "htcondor",
        _is_json,
        read_json,
        signature=starts_with(r'[\[\s]*\{(?:"(?:[^"\\]|\\.)*+"|[^{"])*?"(?i:ClusterId)"\s*:'),
    ),
]
