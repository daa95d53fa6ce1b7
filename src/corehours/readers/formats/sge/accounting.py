"""Read Grid Engine's accounting file, which has colon-separated fields or one JSON object per line."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import polars as pl

from corehours.readers import Format, TableBatch, cells, keyed, values
from corehours.readers.blocks import Block, LineLayout, parse_blocks
from corehours.readers.context import ReadContext
from corehours.readers.formats.sge import parallel_tasks, records
from corehours.readers.io.files import File
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with

# fmt: off
# Old files end at maxvmem. Only Univa's continue after ar_submission_time.
_FIELD_NAMES = (
    "qname", "hostname", "group", "owner", "job_name", "job_number", "account", "priority", "submission_time",
    "start_time", "end_time", "failed", "exit_status", "ru_wallclock", "ru_utime", "ru_stime", "ru_maxrss", "ru_ixrss",
    "ru_ismrss", "ru_idrss", "ru_isrss", "ru_minflt", "ru_majflt", "ru_nswap", "ru_inblock", "ru_oublock", "ru_msgsnd",
    "ru_msgrcv", "ru_nsignals", "ru_nvcsw", "ru_nivcsw", "project", "department", "granted_pe", "slots", "task_number",
    "cpu", "mem", "io", "category", "iow", "pe_taskid", "maxvmem", "arid", "ar_submission_time", "job_class",
    "deleted_by", "maxrss", "maxpss", "submit_host", "cwd", "submit_cmd", "wallclock", "ioops", "bound_cores",
)
# fmt: on
_RECORD_PATTERN = r"(?m)^(?:[^:\n]*:){5}[0-9]+:(?:[^:\n]*:){2}(?:[0-9]+:){5}(?:[^:\n]*:){29}"
_PE_TASKID_PATTERN = r"NONE|[0-9]+\.[0-9]*[^0-9:\n][^:\n]*"
# Matches the 39 fields before `category`, and then `category`, which ends before iow, pe_taskid and maxvmem.
_CATEGORY_PATTERN = (rf"(?m)^((?:[^:\n]*:){{39}})(-.*?)(?=:[0-9.]+:(?:{_PE_TASKID_PATTERN}|):[0-9.]+(?::|$))").encode()
# A key with a string or a number as its value.
_JSON_MEMBER_PATTERN = r'"(?:[^"\\]|\\.)*"\s*:\s*(?:"(?:[^"\\]|\\.)*"|[-0-9][^,}\s]*)'


def _read_files(
    split_fields: Callable[[Block[LineLayout], ReadContext], pl.DataFrame], files: Iterable[File], context: ReadContext
) -> Iterator[TableBatch]:
    def parse_block(block: Block[LineLayout], context: ReadContext) -> pl.DataFrame:
        rows = Rows(split_fields(block, context), context, records.NULL_VALUES)
        times = (_parse_epochs(rows, name) for name in ("submission_time", "start_time", "end_time"))
        return records.parse_jobs(rows, records.JobTimes(*times))

    return parallel_tasks.build_job_batches(parse_blocks(files, context, parse_block), context)


def _parse_epochs(rows: Rows, name: str) -> pl.Series:
    """Parse the field `name`, which counts seconds, or in later versions milliseconds or microseconds."""
    ticks = pl.first()
    ticks_per_second = pl.when(ticks > 10**14).then(10**6).when(ticks > 10**11).then(1000).otherwise(1)
    epochs = rows.value(values.integer, name, vital=True)
    return values.evaluate_expression(epochs, values.from_epoch(ticks // ticks_per_second))


def _split_colon_fields(block: Block[LineLayout], context: ReadContext) -> pl.DataFrame:
    field_names = [name for name in _FIELD_NAMES if context.options.all_columns or name in records.USED_FIELDS]
    fields = cells.read_leading_cells(block.pieces, ":", _FIELD_NAMES, field_names, block.position)
    # Colons in `category` are not escaped. They shift the later fields, which shows as an invalid pe_taskid.
    task_ids = fields["pe_taskid"].filter(fields["pe_taskid"] != "NONE")
    if not task_ids.str.contains(f"^(?:{_PE_TASKID_PATTERN})$").all():
        pieces = map(_mask_category_colons, block.pieces)
        fields = cells.read_leading_cells(pieces, ":", _FIELD_NAMES, field_names, block.position)
        fields = fields.with_columns(pl.col("category").str.replace_all("\0", ":", literal=True))
    fields = fields.with_columns(pl.col("pe_taskid").fill_null("NONE"))

    is_comment = fields["qname"].str.starts_with("#").fill_null(False)
    is_record = fields["maxvmem"].is_not_null() & ~is_comment
    if is_record.all():
        return fields
    is_blank = fields["qname"].str.strip_chars().fill_null("").eq("") & fields["job_number"].is_null()
    truncated_records = fields.filter(~is_record & ~is_comment & ~is_blank)
    context.diagnostics.add_errors(truncated_records, "truncated record: expected at least 43 fields")
    return fields.filter(is_record)


def _mask_category_colons(piece: bytes) -> bytes:
    return re.sub(_CATEGORY_PATTERN, lambda match: match[1] + match[2].replace(b":", b"\0"), piece)


def _split_json_fields(block: Block[LineLayout], context: ReadContext) -> pl.DataFrame:
    """Return the scalar members of each line's object. Nesting is ignored: it varies, and the keys are unique."""
    line, member = pl.col("line").str.strip_chars(), pl.col("member")
    lines = block.split_lines().filter(line != "", ~line.str.starts_with("#"))
    is_record = lines.select(line.str.json_path_match("$.job_number").is_not_null()).to_series()
    context.diagnostics.add_errors(lines.filter(~is_record), "truncated or invalid JSON, or job_number is missing")
    lines = lines.filter(is_record)
    pairs = (
        lines.select(member=line.str.extract_all(_JSON_MEMBER_PATTERN))
        .with_row_index("record")
        .explode("member")
        .with_columns(key=member.str.split('"').list.get(1))
        .filter(pl.col("key").is_in(records.USED_FIELDS) | context.options.all_columns)
        .with_columns(value=("{" + member + "}").str.json_path_match("$.*"))
    )
    fields = keyed.pivot_pairs(pairs, lines["position"])
    return fields.with_columns(pe_taskid=pl.coalesce(pl.col("^pe_task_?id$"), pl.lit("NONE")))


def _is_colon_separated(head: str) -> bool:
    # A new file has only its header comments.
    return bool(re.search(_RECORD_PATTERN, head) or re.match(r"# Version: .*\n(?:#.*\n)*\s*$", head))


def _is_json_lines(head: str) -> bool:
    return bool(re.search(r'(?m)^\{.*"job_number"\s*:', head))


FORMATS = [
    Format(
        "sge-accounting",
        "sge",
        _is_colon_separated,
        partial(_read_files, _split_colon_fields),
        signature=starts_with(r"(?:#.*\n|\n)*+(?:[^:\s]*:(?:[^:\n]*:){4}[0-9]+:(?:[^:\n]*:){30}|\Z)"),
    ),
    Format(
        "sge-jsonl",
        "sge",
        _is_json_lines,
        partial(_read_files, _split_json_fields),
        signature=starts_with(r'(?:#.*\n)*+\{(?=.*"(?:qname|submission_time)"\s*:)[^{\n]*"job_number"\s*:'),
    ),
]
