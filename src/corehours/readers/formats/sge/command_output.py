"""Read the output of Grid Engine's commands: `qacct -j` for finished jobs, and `qstat -xml` for the others."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from corehours.readers import Format, TableBatch, array_ranges, keyed, xml
from corehours.readers.blocks import Block, LineLayout, parse_blocks
from corehours.readers.context import ReadContext
from corehours.readers.diagnostics import MERGED_RECORDS
from corehours.readers.formats.sge import parallel_tasks, records
from corehours.readers.io.files import File
from corehours.readers.pasted_text import PasteCleaner
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with

_FIELD_BY_QACCT_KEY = {
    "jobname": "job_name",
    "jobnumber": "job_number",
    "taskid": "task_number",
    "qsub_time": "submission_time",
}
_QACCT_SEPARATOR = b"=" * 20
_QACCT_CLEANER = PasteCleaner("qname ", user_text="\njobname .*")


def read_qacct(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    return parallel_tasks.build_job_batches(parse_blocks(files, context, _parse_qacct_block, _QACCT_SEPARATOR), context)


def _parse_qacct_block(block: Block[LineLayout], context: ReadContext) -> pl.DataFrame:
    line, key, key_length = pl.col("line"), pl.col("key"), pl.col("key_length")
    lines = _QACCT_CLEANER.clean_block(block).split_lines().with_columns(starts_record=line.str.starts_with("qname "))
    record_count = pl.col("starts_record").cum_sum()
    pairs = (
        lines.with_columns(record=record_count.cast(pl.Int64) - 1, key_length=line.str.find(" ", literal=True))
        .with_columns(key=line.str.head(key_length).replace(_FIELD_BY_QACCT_KEY))
        .filter(pl.col("record") >= 0, key.str.contains("^[a-z][a-z_]*$"))
        .filter(key.is_in(records.USED_FIELDS) | context.options.all_columns)
        .select("record", "key", value=line.str.slice(key_length).str.strip_chars())
    )
    rows = Rows(keyed.pivot_pairs(pairs, lines.filter("starts_record")["position"]), context, records.NULL_VALUES)
    rows.reject_rows(keyed.find_merged_records(pairs, "job_number", "task_number", "cpu"), MERGED_RECORDS)
    # Every version prints maxvmem near the end of a record.
    headless_records = lines.filter(record_count == 0, line.str.starts_with("maxvmem "))
    context.diagnostics.add_errors(headless_records, "a record without its first line")
    rows.require("maxvmem", "the end of the record")
    return records.parse_jobs(rows, _parse_times(rows))


def read_qstat(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    state = pl.when(pl.col("start_time").is_null()).then(pl.lit("pending")).otherwise(pl.lit("running"))
    for fields in keyed.from_texts(files, context, _parse_qstat_xml, "job"):
        if fields.is_empty():
            continue
        tasks = array_ranges.expand_ranges(fields, context).rename({"tasks": "task_number"})
        rows = Rows(tasks.cast({"task_number": pl.String}), context, records.NULL_VALUES)
        # `h` is a hold or a dependency, and `E` an error. Why a plain `qw` waits is not listed.
        reason = rows.text("state").str.extract("^[Eh].*qw$", 0)
        yield "jobs", records.parse_jobs(rows, _parse_times(rows), state, pending_reason=reason).drop("is_task")


def _parse_qstat_xml(content: str, file: File) -> Iterator[keyed.Record]:
    for index, job in enumerate(xml.iter_elements(content, file.name, "job_list")):
        children = {child.tag: child.text for child in job}
        task_list = children.get("tasks") or "0"
        if not re.fullmatch(array_ranges.RANGE_LIST_PATTERN, task_list):
            yield index, {keyed.ERROR_KEY: "invalid list of array tasks"}
            continue
        queue, _, host = (children.get("queue_name") or "").partition("@")
        requests = ",".join(f"{request.get('name')}={request.text}" for request in job.iter("hard_request"))
        fields = {
            "job_number": children.get("JB_job_number"),
            "job_name": children.get("full_job_name") or children.get("JB_name"),
            "owner": children.get("JB_owner"),
            "project": children.get("JB_project"),
            "qname": queue,
            "hostname": host,
            "slots": children.get("slots"),
            "submission_time": children.get("JB_submission_time"),
            "start_time": children.get("JAT_start_time"),
            "category": f"-l {requests}" if requests else None,
            "state": children.get("state"),
            "tasks": task_list,
        }
        yield index, fields


def _parse_times(rows: Rows) -> records.JobTimes:
    submit_time = rows.parse_timestamps("submission_time", day_first=False)[0]
    start_time, end_time = rows.parse_interval(
        "start_time", "end_time", records.parse_wallclock(rows), day_first=False, submit_time=submit_time
    )
    return records.JobTimes(submit_time, start_time, end_time)


FORMATS = [
    Format(
        "qacct",
        "sge",
        lambda head: _QACCT_CLEANER.matches_head(head, "^jobnumber +[0-9]"),
        read_qacct,
        signature=starts_with(r"(?:=+\s+)?qname "),
    ),
    Format(
        "sge-qstat",
        "sge",
        lambda head: bool(re.search(r"<job_info[^>]*>\s*<queue_info", head)),
        read_qstat,
        signature=starts_with(r"(?:<\?xml[^>]*>\s*)?<job_info"),
    ),
]
