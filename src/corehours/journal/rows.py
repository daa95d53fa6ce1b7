"""Derive rows from the state of a run: its cases, and the model's `jobs` and `results`. Imports no Polars."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from msgspec.structs import asdict

from corehours.jobspec import Attempt
from corehours.journal.plan import Task
from corehours.journal.records import TaskResult
from corehours.journal.replay_totals import sum_replay
from corehours.journal.state import JobKey, RunState, Submission

type Row = dict[str, Any]  # timestamps are seconds since the epoch
type JobIdFormatter = Callable[[Submission, int], str]  # takes an accepted submission and a job index

JOB_COLUMNS = (*Attempt.__struct_fields__, "scheduler", "job_id", "user", "name", "label", "array_id", "started")
_WORK_TASK_COLUMNS = ("command_time", "host", "cpu_model", "kernel_version", "loaded_modules")
_REPLAY_COLUMNS = (
    "name", "definition_hash", "repeat", "state", "reason", "submit_time", "start_time", "cpu_model", "kernel_version",
    "loaded_modules",
)  # fmt: skip
_COMPARED_TOTALS = ("makespan", "mean_wait", "core_hours", "io_time")


class QueueEntry(Protocol):
    """What a scheduler reports about a job in its queue."""

    @property
    def state(self) -> str: ...

    @property
    def reason(self) -> str: ...


class CaseRow(NamedTuple):
    task: Task
    result: TaskResult | None
    columns: Row


def iter_case_rows(
    state: RunState, format_job_id: JobIdFormatter, queued_jobs: Mapping[JobKey, QueueEntry] = frozendict()
) -> Iterator[CaseRow]:
    """Yield a row for each repeat of each case, and for each other task whose failure no case would report."""
    plan = state.header.plan
    dependencies = {*task.needs for task in state.tasks} | {task.after[0] for task in state.tasks if task.analysis}
    current_tasks: dict[JobKey, int] = {}  # of each queued job, the first task without a result
    for task_id, task in enumerate(state.tasks):
        result = state.results.get(task_id)
        if task.case is None and (task_id in dependencies or not result or result.state == "completed"):
            continue
        step = state.get_step(task)
        row: Row = {
            "name": step.benchmark or plan.name,
            "definition_hash": step.definition_hash or plan.definition_hash,
            "case": task.case,
            "repeat": task.repeat,
            "state": "pending",
        }
        work_task_id = state.find_work_task(task_id)
        work_result = state.results.get(work_task_id)
        if work_task_id in state.assignments:
            submission, job_index = state.assignments[work_task_id]
            job_key = submission.number, job_index
            row["job_id"] = format_job_id(submission, job_index) if submission.id else None
            if work_result:
                row |= _compute_usage(state.tasks[work_task_id], work_result, submission, job_index)
            elif job_index in submission.dequeue_times:
                row |= {"state": "running", "reason": "its job has ended; waiting for the accounting record"}
            elif job_key in queued_jobs and current_tasks.setdefault(job_key, work_task_id) == work_task_id:
                entry = queued_jobs[job_key]
                row |= {"state": "running"} if entry.state == "running" else {"reason": entry.reason or None}
        if result:
            row |= {name: getattr(work_result or result, name) for name in _WORK_TASK_COLUMNS}
            reason = result.reason if task.case else f"{task.directory}: {result.reason}"
            row |= {"state": result.state, "reason": reason, "exit_code": result.exit_code}
        yield CaseRow(task, result, row)


def list_result_rows(state: RunState, format_job_id: JobIdFormatter) -> list[Row]:
    """Return a row for each numeric metric of each finished case, or for its `command_time` if it has none."""
    if state.header.plan.is_replay:
        return _list_replay_result_rows(state, format_job_id)
    rows = []
    text_metrics = {*result.text_metrics for result in state.results.values()}
    for task, result, case_row in iter_case_rows(state, format_job_id):
        if not (result and task.case):
            continue
        case_row |= {"run": state.header.id, "parameters": json.dumps(task.parameters, ensure_ascii=False)}
        metric_rows: list[Row] = [
            {"metric": name, "value": result.metrics.get(name), "unit": metric.unit, "better": metric.better}
            for name, metric in state.get_step(task).metrics.items()
            if name not in text_metrics
        ]
        if not metric_rows:
            metric_rows = [
                {"metric": "command_time", "value": case_row["command_time"], "unit": "s", "better": "lower"}
            ]
        rows += [case_row | metric_row for metric_row in metric_rows]
    return rows


def compute_core_hours(state: RunState, format_job_id: JobIdFormatter) -> dict[int, float | None]:
    """Return the core hours of each case of a replay, by its number, which is also its task id."""
    return {task.case: row.get("core_hours") for task, _, row in iter_case_rows(state, format_job_id) if task.case}


def _list_replay_result_rows(state: RunState, format_job_id: JobIdFormatter) -> list[Row]:
    """Return the totals that depend on the machine, for all jobs and for each label. Single jobs vary too much."""
    if not state.is_finished:
        return []
    cases = [case for case in iter_case_rows(state, format_job_id) if case.task.arrival]
    labels = sorted({label for case in cases if case.task.arrival and (label := case.task.arrival.label)})
    core_hours = compute_core_hours(state, format_job_id)
    # The totals of an incomplete replay are not comparable, so they get the state and reason of a failed case.
    example = next((case.columns for case in cases if case.columns["state"] != "completed"), cases[0].columns)
    run_columns = {name: example.get(name) for name in _REPLAY_COLUMNS} | {"run": state.header.id, "better": "lower"}
    return [
        run_columns
        | {"case": number, "parameters": json.dumps({"class": label or "all_classes"}, ensure_ascii=False)}
        | {"metric": total.metric, "value": total.replayed, "unit": total.unit}
        for number, label in enumerate([None, *labels], 1)
        for total in sum_replay(state, core_hours, label)
        if total.metric in _COMPARED_TOTALS
    ]


def list_job_rows(state: RunState, format_job_id: JobIdFormatter) -> list[Row]:
    """Return a row with JOB_COLUMNS for each attempt of each job that ran cases or was adopted."""
    work_task_ids = {state.find_work_task(task_id) for task_id, task in enumerate(state.tasks) if task.case}
    return [
        *_list_attempt_rows(state, submission, job_index, format_job_id(submission, job_index))
        for submission in state.submissions.values()
        if submission.id
        for job_index, task_ids in enumerate(submission.jobs, 1)
        if task_ids[0] in work_task_ids or submission.is_adopted
    ]


def _list_attempt_rows(state: RunState, submission: Submission, job_index: int, job_id: str) -> list[Row]:
    task_id = submission.get_task_ids(job_index)[0]
    task = state.tasks[task_id]
    job_columns = {
        "scheduler": submission.scheduler,
        "job_id": job_id,
        "user": state.header.user,
        "name": submission.name,
        "label": (task.arrival and task.arrival.label) or state.get_step(task).benchmark or state.header.plan.name,
        "array_id": submission.id if len(submission.jobs) > 1 else None,
    }
    rows = [asdict(attempt) | job_columns for attempt in submission.attempts.get(job_index, [Attempt("unknown")])]
    last_row = rows[-1]
    result = state.results.get(task_id)
    if result and not submission.is_packed(job_index) and state.assignments.get(task_id) == (submission, job_index):
        last_row |= _compute_usage(task, result, submission, job_index)
        last_row["state"] = last_row["state"] or result.state
        if submission.is_local:
            if task.arrival:  # it waited for free cores before it was submitted
                last_row["submit_time"] = min(submission.submit_time, state.get_due_time(task_id))
            last_row |= {
                "nodes": 1,
                "requested_walltime": task.resources.time,
                "started": last_row["start_time"] is not None,
                "cpu_time_complete": last_row["state"] == "completed",
            }
    last_row["state"] = last_row["state"] or "unknown"
    return rows


def _compute_usage(task: Task, result: TaskResult, submission: Submission, job_index: int) -> Row:
    """Return the usage columns of `task`: the scheduler's values if the job ran only this task, else the task's."""
    attempt = (submission.attempts.get(job_index) or [Attempt()])[-1]
    task_attempt = Attempt() if submission.is_packed(job_index) else attempt
    request = task.resources
    is_single_node = request.nodes == 1
    start_time = _coalesce_values(task_attempt.start_time, result.start_time)
    duration = _coalesce_values(task_attempt.duration, result.duration)
    submit_time = submission.submit_time if start_time is None else min(submission.submit_time, start_time)
    # Only the accounting record has the core count of a whole node.
    requested_cores = None if request.exclusive and not submission.is_local else request.nodes * request.cores
    cores = _coalesce_values(attempt.cores, requested_cores)
    node_list = attempt.node_list
    if is_single_node:
        node_list = _coalesce_values(node_list, result.host)
    elif request.node_list and start_time is not None:
        node_list = request.node_list
    return {
        "submit_time": _coalesce_values(attempt.submit_time, submit_time),
        "start_time": start_time,
        "duration": duration,
        "cores": cores,
        "core_hours": None if cores is None or duration is None else cores * duration / 3600,
        "node_list": node_list,
        "used_cpu_time": _coalesce_values(task_attempt.used_cpu_time, result.used_cpu_time if is_single_node else None),
        **_choose_peak_memory(task_attempt, result),
    }


def _choose_peak_memory(attempt: Attempt, result: TaskResult) -> Row:
    """Return the larger resident peak. Both are lower bounds: a scheduler samples, and a task sees one process."""
    task_peak = result.max_used_memory
    if task_peak and (task_peak > (attempt.max_used_memory or 0) or attempt.memory_basis == "virtual"):
        return {"max_used_memory": task_peak, "memory_basis": "task"}
    return {"max_used_memory": attempt.max_used_memory, "memory_basis": attempt.memory_basis}


def _coalesce_values[T](value: T | None, fallback: T | None) -> T | None:
    return fallback if value is None else value
