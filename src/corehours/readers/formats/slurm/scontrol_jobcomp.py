"""Read `scontrol show job` and the job completion log, by converting their `Key=value` pairs to sacct's fields."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from corehours.readers import Format, TableBatch
from corehours.readers.blocks import Block, iter_blocks, map_in_parallel
from corehours.readers.context import ReadContext
from corehours.readers.diagnostics import MERGED_RECORDS
from corehours.readers.formats.slurm import records, values
from corehours.readers.io.files import File
from corehours.readers.pasted_text import PasteCleaner
from corehours.readers.signatures import starts_with, starts_with_indented_report

_PASTE_CLEANER = PasteCleaner("JobId=[0-9]", user_text=" (?:Job)?Name=.*")
_KEY_PATTERN = r"[A-Za-z][\w:/]*"
# A job name may contain `Key=value`, so it extends to the last occurrence of the keys that really follow it.
_JOB_NAME_PATTERN = r"(?s) (?:Job)?Name=(.*)\s(UserId=\S+ GroupId=|JobState=\w+ Partition=)"
_SECOND_RECORD_PATTERN = (
    r"(?s).JobId=[0-9]+ (?:UserId|JobName)=|(?: GroupId| ProcCnt|\n +NumNodes)=.*UserId=\S+ GroupId="
)
# The keys between the name and UserId. Those on a line of their own are recognised even if they are unknown.
_NAME_TRAILER_PATTERN = rf"(?:\s+(?:(?:Het|Pack)JobIdSet|SLUID)=\S+|\n[ \t]+{_KEY_PATTERN}=.*)*\s*$"
_MAX_RAW_COLUMNS = 500
_RECORD = pl.col("record")


@dataclass(frozen=True)
class _Layout:
    is_jobcomp: bool
    record_prefix = b"JobId="
    has_byte_offsets = False


def _is_jobcomp(head: str) -> bool:
    return _PASTE_CLEANER.matches_head(head, "^JobId=[0-9]+ UserId=")


def _detect_layout(file: File) -> tuple[_Layout, int]:
    """Return the layout of `file`, and the number of lines before its first record."""
    first_record = re.search(r"(?m)^[ \t>]*JobId=[0-9]|GroupId=", file.head)
    preamble_length = file.head.count("\n", 0, first_record.start()) if first_record else 0
    return _Layout(_is_jobcomp(file.head)), preamble_length


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    blocks = iter_blocks(files, context, _detect_layout)
    return records.build_job_batches(map_in_parallel(lambda block: _parse_block(block, context), blocks), context)


def _parse_block(block: Block[_Layout], context: ReadContext) -> records.Records:
    texts = _split_records(_PASTE_CLEANER.clean_block(block), context)
    specific_fields = _extract_jobcomp_fields() if block.layout.is_jobcomp else _extract_scontrol_fields()
    fields = texts.select("position", "jobname", **_extract_common_fields(), **specific_fields)
    parsed = records.parse_records(fields.with_columns(pl.col(pl.String).replace("", None)), context)
    # The raw columns are this format's keys, not the sacct fields that they were converted to.
    jobs = parsed.jobs.select(pl.exclude("^slurm_.*$"))
    if block.layout.is_jobcomp:
        jobs = jobs.with_columns(allocated_memory=pl.lit(None, pl.Int64))  # the log has only the request
    if context.options.all_columns:
        jobs = jobs.join(_extract_raw_columns(texts), "position", "left")
    return parsed._replace(jobs=jobs)


def _split_records(block: Block[_Layout], context: ReadContext) -> pl.DataFrame:
    """Return the `jobname` of each complete record, and as `record` its other pairs, each preceded by a space."""
    is_jobcomp = block.layout.is_jobcomp
    texts = block.split_records(pl.col("line").str.strip_chars_start(" \t").str.starts_with("JobId="))
    # Pasting may add indentation, or remove the indentation that precedes the first key of a line.
    texts = texts.with_columns(_RECORD.str.strip_chars_start(" \t"))
    if not is_jobcomp:
        texts = texts.with_columns(_RECORD.str.replace_all(rf"\n\t*({_KEY_PATTERN}=)", "\n ${1}"))
    is_merged = texts["record"].str.contains(_SECOND_RECORD_PATTERN)
    context.diagnostics.add_errors(texts.filter(is_merged), MERGED_RECORDS)
    texts = texts.filter(~is_merged).select(
        "position",
        name_with_trailer=_RECORD.str.extract(_JOB_NAME_PATTERN),
        record=" " + _RECORD.str.replace(_JOB_NAME_PATTERN, " ${2}"),
    )
    texts = texts.with_columns(jobname=pl.col("name_with_trailer").str.replace(_NAME_TRAILER_PATTERN, ""))
    # Every record has its CPU count near its end.
    has_cpu_count = texts["record"].str.contains(" ProcCnt=[0-9]" if is_jobcomp else r"\sNumCPUs=[0-9]")
    is_complete = has_cpu_count & texts["record"].str.starts_with(" JobId=") & texts["jobname"].is_not_null()
    context.diagnostics.add_errors(texts.filter(~is_complete), "truncated record, or not a record")
    texts = texts.filter(is_complete)
    if is_jobcomp:
        context.diagnostics.add_errors(
            texts.filter(_RECORD.str.contains("\n")), "the record is followed by a line that is not a record"
        )
    return texts


def _extract_word(key_pattern: str) -> pl.Expr:
    """Extract a value that contains no spaces."""
    return _RECORD.str.extract(rf" {key_pattern}=(\S*)").replace("(null)", None)


def _extract_text(key_pattern: str) -> pl.Expr:
    """Extract a value that may contain spaces, and so extends to the next key or to the end of the line."""
    return _RECORD.str.extract(rf"(?m) {key_pattern}=(.*?)(?: +{_KEY_PATTERN}=| *$)").replace("(null)", None)


def _extract_common_fields() -> dict[str, pl.Expr]:
    task_id = _extract_word("ArrayTaskId")
    task_suffix = pl.when(task_id.str.contains("[^0-9]")).then("[" + task_id + "]").otherwise(task_id)
    node_list = _extract_word("NodeList").replace("", None).fill_null("None assigned")
    numeric_id_suffix = r"\([0-9]+\)$"
    return {
        "jobid": pl.coalesce(
            _extract_word("ArrayJobId") + "_" + task_suffix,
            _extract_word("(?:Het|Pack)JobId") + "+" + _extract_word("(?:Het|Pack)JobOffset"),
            _extract_word("JobId"),
        ),
        "user": _extract_word("UserId").str.replace(numeric_id_suffix, ""),
        "group": _extract_text("GroupId").str.replace(numeric_id_suffix, ""),
        "account": _extract_text("Account"),
        "partition": _extract_word("Partition"),
        "qos": _extract_word("QOS"),
        "exitcode": _extract_word("ExitCode"),
        "submit": _extract_word("SubmitTime"),
        "eligible": _extract_word("EligibleTime"),
        "end": _extract_word("EndTime"),
        # A completing job lists only the nodes that have not finished yet.
        "nodelist": pl.when(_extract_word("JobState").ne_missing("COMPLETING")).then(node_list),
    }


def _extract_jobcomp_fields() -> dict[str, pl.Expr]:
    # Some versions write the TRES list under the older key, Gres.
    requested_tres = _RECORD.str.extract(r" [GT]res=(\S+=\S*)")
    return {
        "cluster": _extract_word("Cluster").replace("unknown", None),
        # The log has only attempts that ended, so PENDING means that the job was requeued.
        "state": _extract_word("JobState").replace("PENDING", "REQUEUED"),
        # The StartTime of a RESIZING record is the time of the resize.
        "start": pl.when(_extract_word("JobState") != "RESIZING").then(_extract_word("StartTime")),
        "timelimitraw": _extract_word("TimeLimit"),
        "ncpus": _extract_word("ProcCnt"),
        "nnodes": _extract_word("NodeCnt"),
        "reqtres": requested_tres,
        "alloctres": requested_tres,
        "allocgres": _extract_word("Gres"),
    }


def _extract_scontrol_fields() -> dict[str, pl.Expr]:
    requested_tres = _extract_word("(?:Req)?TRES")
    # A pending job may request a range of counts, such as `2-4`. The minimum is used.
    node_count = _extract_word("NumNodes").str.replace("-.*", "")
    cpu_count = _extract_word("NumCPUs").str.replace("-.*", "")
    # The TRES lists include GPUs only if the site accounts for them.
    gpus_from_nodes = _extract_gpu_count("(?:TresPerNode|Gres)") * node_count.cast(pl.Int32, strict=False)
    gpu_count = _extract_gpu_count("TresPerJob").fill_null(gpus_from_nodes)
    return {
        "state": _extract_word("JobState"),
        "start": _extract_word("StartTime"),
        "elapsed": _extract_word("RunTime"),
        "timelimit": _extract_word("TimeLimit"),
        "ncpus": cpu_count,
        "nnodes": node_count,
        "reqtres": requested_tres,
        "alloctres": _extract_word("AllocTRES").fill_null(requested_tres),
        "allocgres": pl.format("gpu:{}", gpu_count.replace(0, None)),
        "comment": _extract_text("Comment"),
        "reason": pl.when(_extract_word("JobState") == "PENDING").then(_extract_text("Reason")),
        "stdout_expanded": _extract_text("StdOut"),
        "stderr_expanded": _extract_text("StdErr"),
    }


def _extract_gpu_count(key_pattern: str) -> pl.Expr:
    return _extract_word(key_pattern).map_batches(values.count_gres_gpus, pl.Int64)


def _extract_raw_columns(texts: pl.DataFrame) -> pl.DataFrame:
    """Return a `slurm_` column for each key that occurs in `texts`."""
    texts = texts.with_columns(_RECORD + pl.col("name_with_trailer").str.strip_prefix(pl.col("jobname")))
    key_matches = texts["record"].str.extract_all(f" {_KEY_PATTERN}=").explode().unique(maintain_order=True)
    keys = key_matches.str.strip_chars(" =").drop_nulls().head(_MAX_RAW_COLUMNS)
    columns = {f"slurm_{key.lower()}": _extract_text(key).replace("", None) for key in keys}
    return texts.select("position", slurm_jobname="jobname", **columns)


FORMATS = [
    Format("jobcomp", "slurm", _is_jobcomp, read_files, signature=starts_with("JobId=[0-9]+ UserId=")),
    Format(
        "scontrol",
        "slurm",
        _PASTE_CLEANER.matches_head,
        read_files,
        signature=starts_with_indented_report("JobId=[0-9]+ (?!UserId=)"),
        timestamp_hint="for scontrol, unset SLURM_TIME_FORMAT",
    ),
]
