"""Derive the result of a task from its record file and the outcome of its job."""

import signal
from pathlib import Path
from typing import NamedTuple

from corehours.bench.planning import metrics
from corehours.bench.runner.task_records import TaskRecord, get_number
from corehours.journal.plan import Step, Task
from corehours.journal.records import TaskResult

# The states in which the scheduler, not the script, ended a job.
SCHEDULER_END_REASONS = {
    "timeout": "it reached its time limit",
    "out_of_memory": "it ran out of memory",
    "node_fail": "a node failed",
    "preempted": "it was preempted",
    "cancelled": "it was cancelled",
}
_TIMEOUT_EXIT_STATUSES = (124, 137)  # of timeout(1)
_TAIL_SIZE = 2000


class JobOutcome(NamedTuple):
    """How a job ended. `state` is None if the scheduler has no record of it."""

    state: str | None
    reason: str | None = None
    log_file: Path | None = None
    is_worker_lost: bool = False  # the local worker died with the job, as in a reboot


def build_result(
    task_id: int, task: Task, step: Step, task_directory: Path, record: TaskRecord | None, outcome: JobOutcome | None
) -> TaskResult:
    """Return the result of a script task.

    `record` is None if the task never started. `outcome` is None if a packed job continued after the task.
    """
    result = _convert_record(task_id, record or {})
    exit_status = get_number(record or {}, "status")
    time_limit = task.resources.time
    if outcome and outcome.state in SCHEDULER_END_REASONS and (exit_status != 0 or outcome.state == "out_of_memory"):
        result.state = outcome.state
        result.reason = outcome.reason or SCHEDULER_END_REASONS[outcome.state]
        result.is_unfinished = outcome.state == "cancelled" or record is None
    elif record and record.get("disk") == "full":
        # Even after exit status 0, because many programs ignore write errors.
        result.reason = "the disk was full, so its output may be incomplete"
        result.is_unfinished = True
    elif exit_status is None:
        assert outcome
        result.reason = outcome.reason or _explain_missing_status(outcome, has_started=record is not None)
        result.is_unfinished = True
    elif exit_status in _TIMEOUT_EXIT_STATUSES and time_limit and (result.duration or 0) >= time_limit:
        result.state = "timeout"
        result.reason = SCHEDULER_END_REASONS["timeout"]
    elif exit_status:
        result.exit_code = int(exit_status)
        result.reason = append_last_line(_describe_exit_code(result.exit_code), task_directory / "stderr")
    else:
        metric_errors: list[str] = []
        if not task.script:
            result.metrics, metric_errors = metrics.extract_metrics(task_directory, step.metrics)
        result.exit_code = 0
        result.state = "failed" if metric_errors else "completed"
        result.reason = "; ".join(metric_errors) or None
    return result


def _convert_record(task_id: int, record: TaskRecord) -> TaskResult:
    """Return a failed result with the measurements in `record`."""
    start_time = get_number(record, "began")
    command_start_time = get_number(record, "started")  # after the warm-ups
    end_time = get_number(record, "ended")
    peak_kibibytes = get_number(record, "peak")
    has_succeeded = record.get("status") == "0"
    return TaskResult(
        task_id,
        "failed",
        start_time=start_time,
        duration=_compute_duration(start_time, end_time),
        command_time=_compute_duration(command_start_time, end_time) if has_succeeded else None,
        used_cpu_time=get_number(record, "cpu_time"),
        max_used_memory=int(peak_kibibytes * 1024) if peak_kibibytes else None,
        host=record.get("host"),
        cpu_model=record.get("cpu"),
        kernel_version=record.get("kernel"),
        loaded_modules=record.get("modules"),
    )


def _compute_duration(start_time: float | None, end_time: float | None) -> float | None:
    return round(end_time - start_time, 6) if start_time and end_time else None


def _explain_missing_status(outcome: JobOutcome, *, has_started: bool) -> str:
    if outcome.is_worker_lost:
        return "it was interrupted"
    job_status = "the scheduler has no record of the job" if outcome.state is None else "the job has ended"
    case_status = "did not finish" if has_started else "did not start"
    return append_last_line(f"{job_status}, and the case {case_status}", outcome.log_file)


def _describe_exit_code(exit_code: int) -> str:
    """Name the signal too, which a shell reports as 128 plus its number."""
    if exit_code - 128 in signal.Signals:
        return f"exit code {exit_code} ({signal.Signals(exit_code - 128).name})"
    return f"exit code {exit_code}"


def append_last_line(message: str, path: Path | None) -> str:
    """Return `message` followed by the last line of the file `path`, if it is readable and not blank."""
    if path is None:
        return message
    try:
        with path.open("rb") as stream:
            stream.seek(max(path.stat().st_size - _TAIL_SIZE, 0))
            tail = stream.read(_TAIL_SIZE).decode(errors="replace").strip()
    except OSError:
        return message
    return f"{message}: {tail.splitlines()[-1][:300]}" if tail else message
