"""Divide a job's wait into the time before it was eligible, the time in which it did not fit, and the rest."""

from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from corehours.analysis.explanation.context import JobContext
from corehours.analysis.explanation.occupancy import measure_occupancy
from corehours.analysis.explanation.subject import Finding, Row, Subject
from corehours.common.units import format_duration
from corehours.errors import format_count
from corehours.model.scheduler_facts import load_scheduler_facts
from corehours.schedulers.pending_reasons import classify_pending_reason

_MIN_SECONDS = 5  # A shorter wait is the scheduler's cycle.
_MIN_UNEXPLAINED_SECONDS = 60
_MIN_UNEXPLAINED_SHARE = 0.1  # of the entire wait
_MAX_REASONS = 3
_CAUSES = {
    "dependency": "another job that it depends on",
    "hold": "the release of a hold",
    "begin_time": "its begin time",
    "dependency_or_hold": "a dependency, a hold or a begin time",
    "limit": "a limit on the user, account, QOS or array",
    "machine_full": "resources that are in use",
    "priority": "jobs with a higher priority",
    "nodes_unavailable": "nodes or a queue that are down or reserved",
    "reservation": "its reservation",
    "license": "a license",
    "cannot_start": "a change of the job or of the cluster, without which it cannot start",
    "unknown_wait": "an unknown reason",
}
_INELIGIBLE_CAUSES = ("dependency", "hold", "begin_time", "dependency_or_hold")


def explain_wait(subject: Subject, context: JobContext) -> Iterator[Finding]:
    """Explain why the pending parts wait, and the longest wait among the others."""
    is_pending = pl.col("state").eq_missing("pending")
    yield from _explain_pending_parts(subject, context, subject.parts.filter(is_pending))
    left_queue = pl.when(pl.col("started").not_()).then("end_time").otherwise("start_time")
    wait = pl.coalesce("wait", (left_queue - pl.col("submit_time")).dt.total_seconds())
    parts = subject.parts.filter(~is_pending).with_columns(left_queue=left_queue, wait=pl.when(wait >= 0).then(wait))
    if parts.is_empty():
        return
    job = parts.sort("wait", descending=True, nulls_last=True, maintain_order=True).row(0, named=True)
    if job["wait"] is None:
        yield Finding("wait", "not_recorded", "the record lacks the submit or start time")
        return
    message = f"waited {format_duration(job['wait'])} in the queue"
    if subject.parts.height > 1:
        median = parts.select(pl.median("wait")).item()
        message = f"{job['job_id']} {message}, the longest; the median was {format_duration(median)}"
    yield Finding("wait", "waited", message)
    if job["submit_time"] and job["left_queue"]:
        yield from _divide_wait(context, job, job["left_queue"])


def _explain_pending_parts(subject: Subject, context: JobContext, parts: pl.DataFrame) -> Iterator[Finding]:
    if parts.is_empty():
        return
    now = datetime.now(UTC)
    if fetch_pending_jobs := subject.tables.fetch_pending_jobs:
        # The accounting's reason may be outdated, so it is used only for the time before the job became eligible.
        current = fetch_pending_jobs().select("job_id", reason="pending_reason", expected_start="start_time")
        parts = parts.join(current, "job_id", "left", maintain_order="left")
    else:
        parts = parts.with_columns(reason="pending_reason", expected_start=None)
    job = parts.row(0, named=True)
    if job["submit_time"]:
        message = f"pending since {subject.format_time(job['submit_time'])}"
        if subject.is_live:
            message += f", for {format_duration(round((now - job['submit_time']).total_seconds()))}"
        if job["expected_start"]:
            message += f"; the scheduler expects it to start at {subject.format_time(job['expected_start'])}"
        yield Finding("wait", "waiting", message)
    groups = parts.group_by("reason", maintain_order=True).agg(pl.len(), pl.first("eligible_time"))
    for reason, count, eligible_time in groups.head(_MAX_REASONS).rows():
        cause = classify_pending_reason(reason) or "unknown_wait"
        message = f"{'waiting' if subject.is_live else 'last recorded as waiting'} for {_CAUSES[cause]}"
        if cause == "begin_time" and eligible_time:
            message += f", {subject.format_time(eligible_time)}"
        if subject.parts.height > 1:
            message = f"{format_count(count, subject.part_noun)} {message}"
        if reason and reason != "None":
            message += f" ({reason})"
        elif not subject.is_live:
            message += "; query the scheduler for the current one"
        yield Finding("wait", cause, message)
    # The scheduler names only the first obstacle, which is a higher priority for all but one job of a full machine.
    if subject.is_live and classify_pending_reason(job["reason"]) in ("priority", None) and job["submit_time"]:
        findings = _divide_wait(context, job, now)
        yield from (finding for finding in findings if finding.finding != "unknown_wait")


def _divide_wait(context: JobContext, job: Row, end: datetime) -> Iterator[Finding]:
    reason = job["pending_reason"]
    cause = classify_pending_reason(reason)
    all_facts = load_scheduler_facts().values()
    blocks_eligibility = cause in _INELIGIBLE_CAUSES or any(
        reason in facts.never_eligible_reasons for facts in all_facts
    )
    was_never_eligible = job["started"] is False and blocks_eligibility  # Such a job has no recorded eligible time.
    eligible_time = min(job["eligible_time"] or (end if was_never_eligible else job["submit_time"]), end)
    eligible_time = max(eligible_time, job["submit_time"])
    if (seconds := (eligible_time - job["submit_time"]).total_seconds()) >= _MIN_SECONDS:
        is_recorded = blocks_eligibility or any(reason in facts.not_yet_eligible_reasons for facts in all_facts)
        first_cause = cause if cause and is_recorded else "dependency_or_hold"
        suffix = f" ({reason})" if is_recorded else "; the record does not say which"
        yield Finding("wait", first_cause, f"{format_duration(seconds)} for {_CAUSES[first_cause]}{suffix}")
        cause = None if is_recorded else cause
    if job["eligible_time"] and cause in _INELIGIBLE_CAUSES:
        cause = None
    if (end - eligible_time).total_seconds() >= _MIN_SECONDS:
        yield from _explain_eligible_wait(context, job, eligible_time, end, cause)


def _explain_eligible_wait(
    context: JobContext, job: Row, start: datetime, end: datetime, cause: str | None
) -> Iterator[Finding]:
    """Explain the wait from `start` to `end`. `cause` is that of `pending_reason`, if it is about this time."""
    seconds = remainder = round((end - start).total_seconds())
    occupancy = measure_occupancy(context, job, start, end)
    if occupancy and (outage_seconds := round(occupancy.outage_seconds)) >= _MIN_SECONDS:
        remainder -= outage_seconds
        message = f"{format_duration(outage_seconds)} in which too many nodes of {occupancy.pool} were down"
        yield Finding("wait", "nodes_unavailable", message)
    if occupancy and (full_seconds := round(occupancy.full_seconds)) >= _MIN_SECONDS:
        remainder -= full_seconds
        cause = None if cause == "machine_full" else cause
        message = (
            f"{format_duration(full_seconds)} in which {occupancy.pool} was too full for {occupancy.scarce_request}"
        )
        if job["eligible_time"] is None:
            message += "; the record has no eligible time, so a dependency or hold may have applied as well"
        yield Finding("wait", "machine_full", message)
    total_seconds = (end - job["submit_time"]).total_seconds()
    if cause:
        message = f"up to {format_duration(seconds)} for {_CAUSES[cause]} ({job['pending_reason']})"
        yield Finding("wait", cause, f"{message}; the record has only the last reason")
    elif remainder >= max(_MIN_UNEXPLAINED_SECONDS, _MIN_UNEXPLAINED_SHARE * total_seconds):
        causes = ["priority", "a limit", "a reservation", "memory", "partly used nodes"]
        causes += [] if job["eligible_time"] else ["a dependency"]
        evidence = (
            f"the recorded jobs left enough cores free, so it may be {', '.join(causes[:-1])} or {causes[-1]}"
            if occupancy
            else "the capacity is unknown; `node_groups` in a site file would show whether the machine was full"
        )
        yield Finding("wait", "unknown_wait", f"{format_duration(remainder)} for no recorded reason: {evidence}")
