"""Tasks that wait for a job which a user's command submitted, and which signals its end by creating a file."""

from pathlib import Path

from corehours.bench.runner.task_results import SCHEDULER_END_REASONS, JobOutcome, append_last_line
from corehours.journal.plan import CompletionFiles, Task
from corehours.journal.records import TaskResult
from corehours.schedulers import registry


def find_job(files: CompletionFiles) -> tuple[str, str] | None:
    """Return the scheduler and the id of the job that the command submitted, if its output names one."""
    try:
        output = Path(files.output_file).read_text("utf-8", "replace")
    except OSError:
        return None
    return registry.find_submitted_job(output, files.command)


def has_completion_file(files: CompletionFiles) -> bool:
    return any(path and Path(path).exists() for path in (files.done_file, files.error_file))


def build_result(task_id: int, task: Task, outcome: JobOutcome) -> TaskResult:
    """Return the result of a done-file task. The error file takes precedence, then the done file, then `outcome`."""
    assert task.completion_files
    done_file = Path(task.completion_files.done_file)
    error_file = task.completion_files.error_file
    log_file = Path(task.log_files[-1]) if task.log_files else None
    if error_file and Path(error_file).exists():
        reason = append_last_line(f"it left its error file, {Path(error_file).name}", log_file)
        return TaskResult(task_id, "failed", reason)
    if done_file.exists():
        return TaskResult(task_id, "completed")
    if outcome.state in SCHEDULER_END_REASONS:
        reason = outcome.reason or SCHEDULER_END_REASONS[outcome.state]
        return TaskResult(task_id, outcome.state, reason, is_unfinished=outcome.state == "cancelled")
    reason = outcome.reason or append_last_line(f"it ended without its done file, {done_file.name}", log_file)
    return TaskResult(task_id, "failed", reason, is_unfinished=bool(outcome.reason))
