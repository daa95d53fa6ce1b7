"""Preview the job arrays that a run would submit, with their maximum cost."""

from contextlib import suppress

import polars as pl

from corehours.bench.runner import job_arrays, job_scripts
from corehours.bench.runner.job_arrays import JobArray
from corehours.common.units import format_number
from corehours.errors import SchedulerError, format_count, log_note
from corehours.journal.plan import Task
from corehours.journal.records import Header
from corehours.journal.state import format_job_name, format_submission_directory
from corehours.schedulers.backend import Backend, JobRequest

_DTYPES = {"jobs": pl.Int64, "cases": pl.Int64, "max_core_hours": pl.Float64, "script": pl.String, "tasks": pl.String}


def preview_run(header: Header, tasks: list[Task], backend: Backend) -> pl.DataFrame:
    """Return one row per job array, and report the total cost in a note."""
    node_cores = _fetch_node_cores(backend)
    task_ids = [task_id for task_id, task in enumerate(tasks) if task.script or (task.case and task.has_script)]
    rows = []
    for number, array in enumerate(job_arrays.group_tasks(header, tasks, task_ids), 1):
        request = job_arrays.build_request(header, tasks, array, format_job_name(header, number))
        if backend.is_local:
            core_hours = _compute_local_core_hours(tasks, array, request)
        else:
            core_hours = _compute_batch_core_hours(header, tasks, array, node_cores)
        script = job_scripts.build_job_script(header, backend, request, format_submission_directory(number))
        task_files = "".join(job_arrays.iter_task_files(header, tasks, array, backend.run_directory))
        rows.append((request.job_count, len(array.task_ids), core_hours, script, task_files))
    steps = "".join(f"# {name}:\n{text}\n" for name, text in job_scripts.build_step_scripts(header).items())
    arrays = pl.DataFrame(rows, _DTYPES, orient="row").with_columns(steps=pl.lit(steps))
    has_exclusive_jobs = not backend.is_local and any(tasks[task_id].resources.exclusive for task_id in task_ids)
    log_note(_describe_cost(arrays, tasks, lacks_node_size=has_exclusive_jobs and not node_cores))
    return arrays


def _fetch_node_cores(backend: Backend) -> int:
    """Return the core count of the largest node of a batch partition, or 0 if it is unknown."""
    if not backend.is_local:
        with suppress(SchedulerError):
            return max((node.cores or 0 for node in backend.list_nodes()), default=0)
    return 0


def _compute_local_core_hours(tasks: list[Task], array: JobArray, request: JobRequest) -> float | None:
    resources = [tasks[job[0]].resources for job in array.jobs]
    return _sum_core_hours([job.nodes * job.cores for job in resources], request.time_limits)


def _compute_batch_core_hours(header: Header, tasks: list[Task], array: JobArray, node_cores: int) -> float | None:
    resources = array.resources
    time_limits = [resources.time] * len(array.jobs)
    if array.is_packed:
        # The tasks that do not fit into a packed job run in further jobs.
        execution_count = 1 + max(step.warmup for step in header.plan.steps.values())
        task_limits = ([tasks[task_id].resources.time or 0 for task_id in job] for job in array.jobs)
        time_limits = [
            max(sum(limits) * execution_count, resources.time or 0) if all(limits) else None for limits in task_limits
        ]
    cores_per_node = max(resources.cores, node_cores) if resources.exclusive else resources.cores
    return _sum_core_hours([resources.nodes * cores_per_node] * len(array.jobs), time_limits)


def _sum_core_hours(core_counts: list[int], time_limits: list[float | None]) -> float | None:
    """Return the core hours of jobs that run until their time limits, or None if a job has no limit."""
    if not all(time_limits):
        return None
    return sum(cores * (limit or 0) for cores, limit in zip(core_counts, time_limits, strict=True)) / 3600


def _describe_cost(arrays: pl.DataFrame, tasks: list[Task], *, lacks_node_size: bool) -> str:
    if any(task.script for task in tasks):
        case_runs = format_count(sum(bool(task.case) for task in tasks), "case run")
        return f"{case_runs}; the definition submits its own jobs, so their cost is not known in advance"
    size = f"{format_count(sum(arrays['cases']), 'case run')} in {format_count(sum(arrays['jobs']), 'job')}"
    if arrays["max_core_hours"].has_nulls():
        return f"{size}; without a `time` in `resources`, only the site's limits bound the core hours"
    cost = f"{size} can cost at most {format_number(sum(arrays['max_core_hours']))} core hours"
    if lacks_node_size:
        return f"{cost}, plus the remaining cores of their nodes, whose size the scheduler did not report"
    return cost
