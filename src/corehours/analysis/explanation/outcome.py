"""What a job is, how it ended, and what it cost."""

import signal
from collections.abc import Iterator

import polars as pl

from corehours.analysis.explanation.subject import Finding, Row, Subject
from corehours.common.units import format_bytes, format_duration, format_money, format_number
from corehours.errors import format_count
from corehours.model.jobs.derived import USED_CORE_SECONDS

_MAX_LISTED_ITEMS = 3
_MAX_TEXT_LENGTH = 60
_SHELL_SIGNAL_OFFSET = 128
_OUTCOMES = {
    "pending": "has not started",
    "running": "is running",
    "completed": "completed",
    "failed": "failed",
    "cancelled": "was cancelled",
    "timeout": "was killed at its time limit",
    "out_of_memory": "was killed for exceeding its memory",
    "node_fail": "was ended by a node failure",
    "preempted": "was preempted by another job",
    "requeued": "was requeued",
    "unknown": "has no recorded outcome",
}
_EXIT_CODE_CAUSES = {126: "a command was not executable", 127: "a command was not found"}
_SIGNAL_CAUSES = {
    "SIGILL": "an illegal instruction, as from a program built for another processor",
    "SIGABRT": "the program aborted",
    "SIGBUS": "a bus error",
    "SIGFPE": "an arithmetic error",
    "SIGKILL": "a kill, often for lack of memory",
    "SIGSEGV": "a segmentation fault",
    "SIGXCPU": "the limit on CPU time",
}


def describe_job(subject: Subject) -> Iterator[Finding]:
    job, part_count = subject.first_part, subject.parts.height
    labels = {"name": "name", "user": "user", "account": "account", "queue": "queue", "cluster": "cluster"}
    properties = [f"{label} {_truncate_text(job[column])}" for column, label in labels.items() if job[column]]
    if part_count > 1:
        properties.insert(0, format_count(part_count, subject.part_noun))
    yield Finding("job", "identity", ", ".join([subject.job_id, *properties]))
    if part_count == 1 or job["array_id"]:
        amounts = [
            format_count(job[f"{noun.lower()}s"], noun) for noun in ("core", "GPU", "node") if job[f"{noun.lower()}s"]
        ]
        amounts += [f"{format_bytes(job['requested_memory'])} of memory"] if job["requested_memory"] else []
        amounts += (
            [f"a time limit of {format_duration(job['requested_walltime'])}"] if job["requested_walltime"] else []
        )
        if amounts:
            yield Finding("job", "request", ", ".join(amounts) + (" for each task" if part_count > 1 else ""))
    if not subject.earlier_jobs.is_empty():
        earlier = subject.earlier_jobs.row(-1, named=True)
        end = f" that ended at {subject.format_time(earlier['end_time'])}" if earlier["end_time"] else ""
        message = f"this is the newest job with this id; select an earlier one{end} with --until or --user"
        yield Finding("job", "reused_id", message)


def describe_outcome(subject: Subject) -> Iterator[Finding]:
    parts = subject.parts.with_columns(pl.col("state").fill_null("unknown"))
    for (state,), group in parts.group_by("state", maintain_order=True):
        job = group.row(0, named=True)
        message = _describe_attempt(subject, job)
        if parts.height > 1:
            job_ids = _list_items(group["job_id"].to_list())
            message = f"{group.height:,} of {format_count(parts.height, subject.part_noun)} {state}"
            if state not in ("completed", "pending", "running"):
                message += f" ({job_ids}); {job['job_id']} {_describe_attempt(subject, job)}"
        yield Finding("outcome", str(state), message)
    earlier_attempts = subject.attempts.filter(~pl.col("job_id").is_last_distinct())
    if not earlier_attempts.is_empty():
        outcomes = [_describe_attempt(subject, job) for job in earlier_attempts.tail(2).rows(named=True)]
        message = f"an earlier attempt {'; another '.join(outcomes)}"
        if earlier_attempts.height > len(outcomes):
            message += f" ({earlier_attempts.height:,} in all)"
        yield Finding("outcome", "earlier_attempts", message)


def describe_cost(subject: Subject, lost_core_hours: float) -> Iterator[Finding]:
    attempts = subject.attempts.filter(pl.col("started").ne_missing(False))
    core_hours = attempts.select(USED_CORE_SECONDS / 3600).to_series()
    if core_hours.count() == 0:
        return
    message = f"{format_number(float(core_hours.sum()))} core hours"
    if gpu_seconds := attempts.select((pl.col("gpus") * pl.col("duration")).sum()).item():
        message += f" and {format_number(gpu_seconds / 3600)} GPU hours"
    if attempts["cost"].count():
        is_partial = attempts["unpriced_core_hours"].sum() > 1e-9
        money = format_money(float(attempts["cost"].sum()), subject.tables.site.currency)
        message += f", which cost {'at least ' if is_partial else ''}{money}"
    if "running" in attempts["state"]:
        message += " so far"
    if lost_core_hours:
        message += f"; {format_number(lost_core_hours)} core hours were lost"
    if not attempts["cost"].count():
        message += "; no price of a site file applies"
    yield Finding("cost", "cost", message)


def _describe_attempt(subject: Subject, job: Row) -> str:
    state = job["state"] or "unknown"
    text = _OUTCOMES[state]
    if job["started"] is False and state != "pending":
        return f"{text} before it started"
    if job["duration"] is not None:
        text += f" {'for' if state == 'running' else 'after'} {format_duration(job['duration'])}"
        text = text.replace("is running", "has run")
    if job["node_list"]:
        text += f" on {_truncate_text(job['node_list'])}"
    if job["start_time"]:
        text += f", from {subject.format_time(job['start_time'])}"
    return f"{text}: {_describe_failure(job)}" if state == "failed" else text


def _describe_failure(job: Row) -> str:
    exit_code, number = job["exit_code"], job["signal"]
    details = f"see {job['stderr_path'] or job['stdout_path'] or 'its output'} for the error"
    if not exit_code and not number:
        return f"the record has no exit code; {details}"
    status = f"signal {number}" if number else f"exit code {exit_code}"
    # A shell reports a command that a signal ended as 128 plus its number.
    number = number or exit_code - _SHELL_SIGNAL_OFFSET
    cause = _SIGNAL_CAUSES.get(signal.Signals(number).name) if number in signal.Signals else None
    cause = cause or _EXIT_CODE_CAUSES.get(exit_code)
    return f"{status}{f', which usually means {cause}' if cause else ''}; {details}"


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…"


def _list_items(items: list[str]) -> str:
    return ", ".join([*items[:_MAX_LISTED_ITEMS], "…"] if len(items) > _MAX_LISTED_ITEMS else items)
