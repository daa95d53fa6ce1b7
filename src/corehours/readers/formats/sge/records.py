"""Derive the job columns from Grid Engine's fields."""

from typing import NamedTuple

import polars as pl

from corehours.readers import values
from corehours.readers.jobs import build_memory_columns, jobs
from corehours.readers.rows import Rows
from corehours.readers.values import TEXT, evaluate_expression, mask_non_positive

# fmt: off
USED_FIELDS = frozenset({
    "qname", "hostname", "group", "owner", "job_name", "job_number", "account", "submission_time", "start_time",
    "end_time", "failed", "exit_status", "ru_wallclock", "granted_pe", "slots", "task_number", "cpu", "category",
    "pe_taskid", "maxvmem", "deleted_by", "maxrss", "project",
})
# fmt: on
NULL_VALUES = ("-/-", "undefined", "NONE")
_DEFAULT_ACCOUNT = "sge"  # of a job that was submitted without -A

# Values of the field `failed`.
_REQUEUE_CODES = [24, 25, 30]
_KILL_CODES = [17, 37, 100]  # killed by the master for exceeding a limit, or by a signal after the start
# Univa's execution daemon records the limit that it enforced: h_rt, or h_vmem, h_rss or that of a control group.
_STATE_BY_LIMIT_CODE = {44: "timeout", 46: "out_of_memory", 47: "out_of_memory", 52: "out_of_memory"}

_DECIMAL_MULTIPLIERS = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_FAILURE_CODE, _EXIT_STATUS, _WALLCLOCK = pl.col("failed"), pl.col("exit_status"), pl.col("ru_wallclock")
_REQUESTS = pl.col("requests").struct


class JobTimes(NamedTuple):
    """The parsed timestamps, which each format writes differently."""

    submit_time: pl.Series
    start_time: pl.Series
    end_time: pl.Series


def parse_jobs(rows: Rows, times: JobTimes, state: pl.Expr | None = None, **extra_columns: pl.Expr) -> pl.DataFrame:
    """Return a row for each job or parallel task. Without `state`, the records are of jobs that have ended.

    The extra column `is_task` is null for a record that may be a task, if the format does not mark tasks.
    """
    rows.require("job_number", "the job number")
    rows.parse_field(values.integer, "job_number", vital=True)
    parsed = {
        **times._asdict(),
        "failed": rows.value(_parse_code, "failed", vital=True),
        "exit_status": rows.value(_parse_code, "exit_status"),
        "ru_wallclock": parse_wallclock(rows),
        "slots": rows.value(values.integer, "slots", vital=True),
        "cpu": rows.value(_parse_seconds, "cpu"),
        "maxvmem": rows.value(_parse_bytes, "maxvmem").round(),
        "maxrss": rows.value(_parse_bytes, "maxrss").round(),
        "requests": rows.value(_parse_requests, "category", low_cardinality=True),
    }
    job_number, task_number = rows.text("job_number"), _get_optional_text(rows, "task_number")
    array_index = pl.when(task_number != "0").then(task_number)
    started, slots, gpu_request = pl.col("start_time").is_not_null(), pl.col("slots"), _REQUESTS["gpu"]
    # A failure, such as a node crash, may leave zeros instead of measurements.
    is_measured = (_FAILURE_CODE.fill_null(0) == 0) | (_WALLCLOCK != 0)
    account = rows.text("account")
    is_task_status_known = rows.text("pe_taskid").is_not_null() | _get_optional_text(rows, "granted_pe").is_null()
    return jobs(
        rows,
        "sge",
        parsed,
        job_id=pl.concat_str(job_number, array_index, separator=".", ignore_nulls=True),
        array_id=pl.when(array_index.is_not_null()).then(job_number),
        name=rows.text("job_name"),
        user=rows.text("owner"),
        group=rows.text("group"),
        account=pl.coalesce(
            pl.when(account != _DEFAULT_ACCOUNT).then(account), _get_optional_text(rows, "project"), account
        ),
        queue=rows.text("qname"),
        state=_derive_final_state(rows) if state is None else state,
        started=started,
        exit_code=_EXIT_STATUS,
        signal=pl.when((_FAILURE_CODE != 0) & (_EXIT_STATUS > 128)).then(_EXIT_STATUS - 128),
        submit_time="submit_time",
        start_time="start_time",
        end_time="end_time",
        duration=pl.when(is_measured).then(_WALLCLOCK),
        used_cpu_time=pl.when(is_measured | (pl.col("cpu") > 0)).then("cpu"),
        **build_memory_columns(pl.col("maxrss"), pl.col("maxvmem")),
        cores=slots,
        nodes=pl.when(started).then(1),
        node_list=rows.text("hostname"),
        # A fractional GPU request can only be per slot.
        gpus=pl.when(gpu_request % 1 > 0).then((gpu_request * slots).round()).otherwise(gpu_request),
        requested_walltime=_REQUESTS["h_rt"],
        requested_memory=mask_non_positive((_REQUESTS["memory"] * slots).round()),
        is_task=pl.when(is_task_status_known).then(_get_optional_text(rows, "pe_taskid").is_not_null()),
        **extra_columns,
    )


def parse_wallclock(rows: Rows) -> pl.Series:
    return rows.value(_parse_seconds, "ru_wallclock", vital=True)


def _get_optional_text(rows: Rows, name: str) -> pl.Expr:
    return pl.when(~rows.text(name).is_in(NULL_VALUES)).then(rows.text(name))


def _derive_final_state(rows: Rows) -> pl.Expr:
    was_killed = _FAILURE_CODE.is_in(_KILL_CODES)
    return (
        pl.when(_FAILURE_CODE.is_in(_REQUEUE_CODES))
        .then(pl.lit("requeued"))
        .when(_FAILURE_CODE.is_in(list(_STATE_BY_LIMIT_CODE)))
        .then(_FAILURE_CODE.replace_strict(_STATE_BY_LIMIT_CODE, default=None))
        .when(was_killed & (_WALLCLOCK >= pl.min_horizontal(_REQUESTS["h_rt"], _REQUESTS["s_rt"])))
        .then(pl.lit("timeout"))
        .when(was_killed & _get_optional_text(rows, "deleted_by").is_not_null())
        .then(pl.lit("cancelled"))
        .when((_FAILURE_CODE == 0) & (_EXIT_STATUS == 0))
        .then(pl.lit("completed"))
        .otherwise(pl.lit("failed"))
    )


def _combine_parsers(parse_plain: values.Parser, parse_with_suffix: values.Parser) -> values.Parser:
    """Return a parser for a plain number, to which qacct may append a unit or an explanation."""

    def parse_column(text: pl.Series) -> pl.Series:
        numbers = parse_plain(text)
        return numbers if numbers.null_count() == text.null_count() else numbers.fill_null(parse_with_suffix(text))

    return parse_column


_parse_code = _combine_parsers(values.integer, lambda text: values.integer(text.str.extract(r"^(-?[0-9]+)\s")))
_parse_seconds = _combine_parsers(values.parse_number, values.seconds)
_parse_bytes = _combine_parsers(values.parse_number, values.parse_size)


def _parse_requests(category: pl.Series) -> pl.Series:
    """Parse the hard `-l` requests in `category` as a struct of `h_rt`, `s_rt`, `gpu` and `memory`."""
    hard_requests = category.str.replace(r"-soft -l \S*", "")

    def extract_request(name: str) -> pl.Series:
        return hard_requests.str.extract(rf"(?:^|\s)-l (?:\S*,)?{name}=([^,\s]+)")

    def parse_time_limit(name: str) -> pl.Series:
        # An empty part, as in `1::`, means zero.
        return values.seconds(extract_request(name).str.replace_all("(^|:):", "${1}0:").str.replace(":$", ":0"))

    memory = extract_request("h_vmem").fill_null(extract_request("m_mem_free")).fill_null(extract_request("mem_free"))
    # Lower-case suffixes are powers of 1000, and upper-case ones powers of 1024.
    decimal_multiplier = TEXT.str.tail(1).replace_strict(_DECIMAL_MULTIPLIERS, default=None)
    decimal_memory = evaluate_expression(memory, TEXT.str.head(-1).cast(pl.Float64, strict=False) * decimal_multiplier)
    requests = {
        "h_rt": parse_time_limit("h_rt"),
        "s_rt": parse_time_limit("s_rt"),
        "gpu": values.parse_number(extract_request("gpu")),
        "memory": decimal_memory.fill_null(values.parse_size(memory)),
    }
    return pl.DataFrame(requests).to_struct()
