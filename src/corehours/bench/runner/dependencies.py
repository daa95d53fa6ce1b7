"""Find the unsubmitted tasks whose dependencies have ended, and finish those that need no job."""

from collections import ChainMap

from corehours.bench.runner import analysis_tasks, done_files
from corehours.bench.runner.clusters import ClusterGuard
from corehours.bench.runner.task_results import JobOutcome
from corehours.common import units
from corehours.errors import log_note
from corehours.journal import records
from corehours.journal.journal_file import Journal
from corehours.journal.records import TaskResult
from corehours.journal.state import RunState


def resolve_dependencies(journal: Journal, cluster_guard: ClusterGuard, now: float) -> list[int]:
    """Return the tasks that are ready to submit. Record the results of blocked, analysis and done-file tasks."""
    state = journal.state
    ready_task_ids = []
    new_results: dict[int, TaskResult] = {}
    results = ChainMap(state.results, new_results)
    for task_id in sorted(state.unsubmitted_tasks):
        task = state.tasks[task_id]
        required_results = [results.get(dependency) for dependency in task.needs]
        if failure := next((result for result in required_results if result and result.state != "completed"), None):
            new_results[task_id] = _propagate_failure(state, task_id, failure)
        elif not all(required_results) or not all(dependency in results for dependency in task.after):
            continue
        elif task.analysis:
            new_results[task_id] = analysis_tasks.run_analysis_task(state, task_id, results[task.after[0]])
        elif not task.completion_files:
            ready_task_ids.append(task_id)
        elif result := _poll_done_file_task(journal, cluster_guard, task_id, now):
            new_results[task_id] = result
    if new_results:
        journal.append_events(records.TasksFinished(list(new_results.values())))
    return ready_task_ids


def _propagate_failure(state: RunState, task_id: int, failure: TaskResult) -> TaskResult:
    """Return the result of a task that cannot run because its dependency ended with `failure`."""
    dependency = state.tasks[failure.task_id]
    if dependency.directory == state.tasks[task_id].directory:
        return TaskResult(
            task_id, failure.state, failure.reason, is_unfinished=failure.is_unfinished, exit_code=failure.exit_code
        )
    reason = f"its {dependency.step.rpartition('/')[2]} in {dependency.directory} did not complete: {failure.reason}"
    return TaskResult(task_id, "cancelled" if failure.state == "cancelled" else "failed", reason, is_unfinished=True)


def _poll_done_file_task(journal: Journal, cluster_guard: ClusterGuard, task_id: int, now: float) -> TaskResult | None:
    """Adopt the job that the task's command submitted. Without one, return a result once the files decide it."""
    state = journal.state
    task = state.tasks[task_id]
    assert task.completion_files
    max_wait = state.header.max_wait
    command_start_time = state.results[task.needs[0]].start_time or now
    if job := done_files.find_job(task.completion_files):
        scheduler, job_id = job
        number = len(state.submissions) + 1
        cluster = cluster_guard.require_run_cluster(scheduler)
        journal.append_events(
            records.SubmissionStarted(
                number, command_start_time, scheduler, [[task_id]], is_adopted=True, cluster=cluster
            ),
            records.SubmissionAccepted(number, now, job_id),
        )
    elif task.completion_files.is_synchronous or done_files.has_completion_file(task.completion_files):
        return done_files.build_result(task_id, task, JobOutcome(state=None))
    elif max_wait and now - command_start_time > max_wait:
        reason = f"its done file did not appear within {units.format_duration(max_wait)}"
        return done_files.build_result(task_id, task, JobOutcome(state=None, reason=reason))
    else:
        log_note("a command printed no job id of a known scheduler, so only its done file or `max_wait=` ends the wait")
    return None
