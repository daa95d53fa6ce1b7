"""Move aside the files of an earlier run or attempt, so that they are neither taken for a task's output nor lost."""

from collections.abc import Iterator
from pathlib import Path

from corehours.errors import InputError
from corehours.journal.state import RunState, Submission


def move_stale_files(state: RunState, run_directory: Path, submission: Submission) -> None:
    """Move aside the directories and external files of the work packages that `submission` starts."""
    first_tasks = [task_id for job in submission.jobs for task_id in job if len(state.list_work_package(task_id)) == 1]
    for task_id in first_tasks:
        task_directory = run_directory / state.tasks[task_id].directory
        if task_directory.exists() and any(task_directory.iterdir()):
            task_directory.rename(f"{task_directory}.before-{submission.number}")
    for file in _iter_stale_external_files(state, submission, first_tasks):
        backup_directory = file.with_name(f".before-{state.header.id}-{submission.number}")
        try:
            backup_directory.mkdir(exist_ok=True)
            file.move_into(backup_directory)
        except OSError as error:
            raise InputError(f"cannot move aside {file}, which is from an earlier run: {error.strerror}") from error


def _iter_stale_external_files(state: RunState, submission: Submission, first_tasks: list[int]) -> Iterator[Path]:
    """Yield the external files of `first_tasks`, except those that another work package of this run shares."""
    task_id_by_path = {path: task_id for task_id in first_tasks for path in state.tasks[task_id].external_files}
    if not task_id_by_path:
        return
    shared_paths = {*state.tasks[task_id].external_files for task_id in state.assignments.keys() - first_tasks}
    retried_tasks = {*job for other in state.submissions.values() if other is not submission for job in other.jobs}
    for path in task_id_by_path.keys() - shared_paths:
        file = Path(path)
        if not (file.is_file() or file.is_dir()):
            continue
        if task_id_by_path[path] in retried_tasks or file.stat().st_mtime < state.header.creation_time:
            yield file
