"""Analysis tasks, which extract metrics from the output of a work package and need no job."""

from corehours.bench import frontends
from corehours.bench.planning import quantities
from corehours.journal.records import TaskResult
from corehours.journal.state import RunState


def run_analysis_task(state: RunState, task_id: int, package_result: TaskResult) -> TaskResult:
    """Return the result of an analysis task whose work package ended with `package_result`.

    This evaluates scripts from the definition, so a command that only inspects a run must not call it.
    """
    task = state.tasks[task_id]
    report = state.get_step(task).report
    assert report and task.analysis
    result = TaskResult(
        task_id,
        package_result.state,
        package_result.reason,
        is_unfinished=package_result.is_unfinished,
        exit_code=package_result.exit_code,
    )
    if state.list_work_package(task_id)[0] not in state.assignments:
        return result
    values, result.rows = frontends.extract_results(report, task.analysis)
    for column, text in values.items():
        if (number := quantities.parse_number(text)) is None:
            result.text_metrics[column] = text
        else:
            result.metrics[column] = number
    missing_columns = [column for column in report.columns.values() if column not in values]
    if result.state == "completed" and missing_columns:
        if values:
            # A column often applies to only some cases, so a missing one is not a failure.
            result.reason = f"no value for {', '.join(missing_columns)}"
        else:
            result.state = "failed"
            result.reason = "no pattern matched"
    return result
