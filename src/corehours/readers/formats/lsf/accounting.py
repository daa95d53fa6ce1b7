"""Read lsb.acct, whose space-separated fields include quoted strings and lists of variable length."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from corehours.readers import Format, TableBatch, values
from corehours.readers.blocks import Block, LineLayout, parse_blocks
from corehours.readers.context import ReadContext
from corehours.readers.diagnostics import MERGED_RECORDS
from corehours.readers.formats.lsf import hosts, termination_reasons
from corehours.readers.io.files import File
from corehours.readers.jobs import build_memory_columns, jobs
from corehours.readers.rows import Rows
from corehours.readers.signatures import starts_with
from corehours.readers.values import from_epoch, mask_non_positive

# fmt: off
# The fields in order, in segments that are each matched in one pass, which Polars can do for up to 16 groups.
# A field is a number, unless `$` marks it as a string or `@` as a count followed by that many strings.
# OpenLava omits the field marked `?`.
_FIELD_SEGMENTS = (
    ("$type", "$version", "eventtime", "jobid", "userid", "options", "numprocessors", "submittime", "begintime",
     "termtime", "starttime", "$username", "$queue"),
    ("$resreq", "$dependcond", "$preexeccmd", "$fromhost", "$cwd", "$infile", "$outfile", "$errfile", "$jobfile",
     "@askedhosts", "@exechosts", "jstatus"),
    ("hostfactor", "$jobname", "$command", "ru_utime", "ru_stime", "ru_maxrss", "ru_ixrss", "ru_ismrss", "ru_idrss",
     "ru_isrss", "ru_minflt", "ru_majflt"),
    ("ru_nswap", "ru_inblock", "ru_oublock", "ru_ioch", "ru_msgsnd", "ru_msgrcv", "ru_nsignals", "ru_nvcsw",
     "ru_nivcsw", "ru_exutime", "$mailuser"),
    ("$projectname", "exitstatus", "maxnumprocessors", "$loginshell", "$timeevent?", "idx", "maxrmem", "maxrswap"),
    # A record of an older version may end here, or after any later segment.
    ("$infilespool", "$commandspool", "$rsvid"),
    ("$sla", "exceptmask", "$additionalinfo", "exitinfo"),
    ("$warningaction", "warningtimeperiod", "$chargedsaap"),
    ("$licenseproject", "$app", "$postexeccmd", "runtimeestimation", "$jobgroupname", "$requeueevalues", "options2",
     "$resizenotifycmd"),
    ("lastresizetime", "$rsvid2", "$jobdescription"),
)
_USED_FIELDS = frozenset({
    "eventtime", "jobid", "numprocessors", "submittime", "starttime", "username", "queue", "outfile", "errfile",
    "exechosts", "jstatus", "jobname", "ru_utime", "ru_stime", "projectname", "exitstatus", "idx", "maxrmem",
    "exitinfo",
})
# fmt: on
_REQUIRED_INTEGER_FIELDS = ("eventtime", "submittime", "starttime", "numprocessors", "idx", "jstatus", "exitstatus")
_DONE_FLAG = 64  # in jstatus
_EXIT_FLAG = 32

_RECORD_START_PATTERN = r'^"[A-Z_]+" +"[0-9]'
_NUMBER_PATTERN = r"-?[0-9][0-9.]*"
_STRING_PATTERN = r'(?:"[^"]*")+'
_SINGLE_RECORD_PATTERN = r'^(?:[^"\n]|"[^"]*")*$'  # every newline is inside a string
# After the last segment come a counted list of keys and values, a counted list of usage per host, and the run limit.
_HOST_USAGE_PATTERN = rf"(?:0|[1-9][0-9]*(?: +(?:{_STRING_PATTERN}|[A-Za-z][^ ]*)(?: +{_NUMBER_PATTERN}){{5}})+)"
_RUN_LIMIT_PATTERN = rf"^ +[0-9]+(?: +[0-9]+ +{_STRING_PATTERN})*? +{_HOST_USAGE_PATTERN} +({_NUMBER_PATTERN})(?: |$)"
# LSF 10 lists the allocated slots after five energy values. With affinity, one task has several slots.
_ALLOCATED_SLOTS_PATTERN = r' [0-9]+\.[0-9]{6}(?: [0-9.]+){4} ([1-9][0-9]*(?: "[^"]*")+)'
# The effective resource requirement is followed by nine fields, and then by the run time, which excludes suspensions.
_GPU_REQUIREMENT_PATTERN = r'"[^"]*ngpus_physical=[^"]*"'
_RUN_TIME_PATTERN = r'" "[^"]*" -?[0-9]+ "[^"]*" -?[0-9]+ -?[0-9]+ "[^"]*" -?[0-9]+ -?[0-9]+ "[^"]*" [0-9]+ "'


def read_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    return (("jobs", frame) for frame in parse_blocks(files, context, _parse_block, b'"JOB_'))


def _parse_block(block: Block[LineLayout], context: ReadContext) -> pl.DataFrame:
    record, diagnostics = pl.col("record"), context.diagnostics
    records = block.split_records(pl.col("line").str.contains(_RECORD_START_PATTERN))
    non_records = records.filter(~record.str.contains(_RECORD_START_PATTERN) & record.str.contains(r"\S"))
    diagnostics.add_errors(non_records, "not a record")
    # This text cannot occur inside a string, where the quote would be doubled.
    is_merged = records["record"].str.slice(2).str.contains('JOB_FINISH" ', literal=True)
    diagnostics.add_errors(records.filter(is_merged), MERGED_RECORDS)
    multiline_records = records.filter(record.str.contains("\n", literal=True))
    diagnostics.add_errors(
        multiline_records.filter(~record.str.contains(_SINGLE_RECORD_PATTERN)),
        "the record is followed by a line that is not a record",
    )
    job_records = records.filter(~is_merged, record.str.starts_with('"JOB_FINISH"'))
    fields = _split_fields(job_records, context.options.all_columns)
    diagnostics.add_errors(fields.filter(pl.col("maxrmem").is_null()), "truncated or invalid record")
    return _parse_jobs(Rows(fields.drop_nulls("maxrmem"), context))


def _split_fields(records: pl.DataFrame, all_columns: bool) -> pl.DataFrame:
    remainder = " " + records["record"]
    columns = [records["position"]]
    for segment in _FIELD_SEGMENTS:
        pattern, string_names = _build_segment_pattern(segment, all_columns)
        groups = remainder.str.extract_groups(pattern).struct.unnest()
        unquoted = pl.col(string_names).str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)
        columns += groups.with_columns(pl.when(unquoted != "").then(unquoted)).drop("segment").get_columns()
        remainder = remainder.str.strip_prefix(groups["segment"])
    has_gpus = remainder.str.contains("ngpus_physical=", literal=True)
    return pl.DataFrame(columns).with_columns(
        runlimit=remainder.str.extract(_RUN_LIMIT_PATTERN),
        allocslots=remainder.str.extract(_ALLOCATED_SLOTS_PATTERN),
        runtime=remainder.str.extract(_RUN_TIME_PATTERN, 0).str.head(-2).str.split(" ").list.last(),
        gpuresreq=pl.when(has_gpus).then(remainder).str.extract(_GPU_REQUIREMENT_PATTERN, 0),
    )


def _build_segment_pattern(segment: tuple[str, ...], all_columns: bool) -> tuple[str, list[str]]:
    """Return a pattern with a group for `segment` and for each needed field, and the names of the string groups."""
    patterns = []
    string_names = []
    for field in segment:
        name = field.strip("$@?")
        pattern = {"$": _STRING_PATTERN, "@": f"[0-9]+ +(?:{_STRING_PATTERN} +)*"}.get(field[0], _NUMBER_PATTERN)
        if all_columns or name in _USED_FIELDS:
            pattern = f"(?<{name}>{pattern})"
            if field.startswith("$"):
                string_names.append(name)
        # The pattern of a list already includes the space after it.
        if not field.startswith("@"):
            pattern += " +"
        patterns.append(f"(?:{pattern})?" if field.endswith("?") else pattern)
    return f"^(?<segment> +{''.join(patterns).removesuffix(' +')})", string_names


def _parse_jobs(rows: Rows) -> pl.DataFrame:
    parsed = {
        **{name: rows.value(values.integer, name, vital=True) for name in _REQUIRED_INTEGER_FIELDS},
        **{
            name: rows.value(values.parse_number, name)
            for name in ("ru_utime", "ru_stime", "maxrmem", "runlimit", "runtime")
        },
        **{name: rows.value(hosts.parse_host_list, name, low_cardinality=True) for name in ("exechosts", "allocslots")},
    }
    exec_hosts, wait_status, array_index = pl.col("exechosts").struct, pl.col("exitstatus"), pl.col("idx")
    user_time, system_time = pl.col("ru_utime"), pl.col("ru_stime")
    state = (
        pl.when((pl.col("jstatus") & _DONE_FLAG) > 0)
        .then(pl.lit("completed"))
        .when((pl.col("jstatus") & _EXIT_FLAG) > 0)
        .then(pl.col("exitinfo").replace_strict(termination_reasons.STATE_BY_CODE, default="failed"))
        .otherwise(pl.lit("unknown"))
    )
    return jobs(
        rows,
        "lsf",
        parsed,
        # An index of -1 stands for all of an array's tasks that never started.
        job_id=pl.when(array_index > 0).then(pl.format("{}[{}]", "jobid", array_index)).otherwise("jobid"),
        array_id=pl.when(array_index != 0).then("jobid"),
        name="jobname",
        user="username",
        account="projectname",
        queue="queue",
        state=state,
        started=pl.col("starttime") > 0,
        exit_code=wait_status // 256 % 256,
        signal=mask_non_positive(wait_status % 128),
        submit_time=from_epoch(pl.col("submittime")),
        start_time=from_epoch(pl.col("starttime")),
        end_time=from_epoch(pl.col("eventtime")),
        duration=pl.when(pl.col("runtime").is_between(1, pl.col("eventtime") - pl.col("starttime"))).then("runtime"),
        used_cpu_time=pl.when((user_time >= 0) & (system_time >= 0)).then((user_time + system_time).round(6)),
        **build_memory_columns(pl.col("maxrmem") * 1024, pl.lit(0)),
        cores=pl.coalesce(pl.col("allocslots").struct["slots"], exec_hosts["slots"], "numprocessors"),
        requested_cores="numprocessors",
        nodes=exec_hosts["nodes"],
        node_list=exec_hosts["node_list"],
        gpus=hosts.count_gpus(pl.col("gpuresreq"), exec_hosts["nodes"], pl.col("numprocessors")),
        requested_walltime=mask_non_positive(pl.col("runlimit")),
        stdout_path="outfile",
        stderr_path="errfile",
    )


FORMATS = [
    Format(
        "lsb.acct",
        "lsf",
        lambda head: bool(re.search(f"(?m){_RECORD_START_PATTERN}", head)),
        read_files,
        signature=starts_with(r'(?:#.*\n)*+"[A-Z_]+" +"[0-9][^"]*" +[0-9]{9}'),
    )
]
