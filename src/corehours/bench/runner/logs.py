"""Read the output files of a run's tasks incrementally."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from corehours.errors import UsageError
from corehours.journal.state import RunState

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Tail:
    """Read growing files as `tail` does, each under a header with its path relative to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._positions: dict[Path, tuple[int, codecs.IncrementalDecoder]] = {}
        self._current_file: Path | None = None
        self._has_partial_line = False

    def iter_new_text(self, file: Path) -> Iterator[str]:
        """Yield what was appended to `file` since the last call."""
        offset, decoder = self._positions.get(file) or (0, _Utf8Decoder("replace"))
        with suppress(FileNotFoundError, IsADirectoryError), file.open("rb") as stream:
            # A warm-up or a requeue truncates the file.
            stream.seek(offset if offset <= file.stat().st_size else 0)
            while data := stream.read(1 << 20):
                if file != self._current_file:
                    line_break = "\n" if self._has_partial_line else ""
                    yield f"{line_break}==> {file.relative_to(self._directory, walk_up=True)} <==\n"
                self._current_file = file
                self._has_partial_line = not data.endswith(b"\n")
                yield decoder.decode(data)
            self._positions[file] = stream.tell(), decoder


class LogReader:
    """Read the output of `case` and its dependencies, or of all tasks if `case` is None."""

    def __init__(self, state: RunState, run_directory: Path, case: int | None) -> None:
        self._state = state
        self._run_directory = run_directory
        self._case = case
        self._tail = Tail(run_directory)
        self._exhausted_tasks: set[int] = set()
        if case is not None and not self._select_tasks():
            last_case = max((task.case or 0 for task in state.tasks), default=0)
            raise UsageError(f"there is no case {case}; the last case is {last_case}")

    @property
    def is_exhausted(self) -> bool:
        return self._exhausted_tasks >= self._select_tasks()

    def iter_new_text(self, running_tasks: Iterable[int]) -> Iterator[str]:
        """Yield the unread output of the finished tasks and of `running_tasks`."""
        started_tasks = {*self._state.results, *running_tasks}
        for task_id in sorted((self._select_tasks() - self._exhausted_tasks) & started_tasks):
            if task_id in self._state.results:
                self._exhausted_tasks.add(task_id)
            for file in self._list_output_files(task_id):
                yield from self._tail.iter_new_text(file)

    def _select_tasks(self) -> set[int]:
        tasks = self._state.tasks
        task_ids = {task_id for task_id, task in enumerate(tasks) if self._case in (None, task.case)}
        for task_id in reversed(range(len(tasks))):
            if task_id in task_ids:
                task_ids.update(tasks[task_id].needs)
                if tasks[task_id].analysis:
                    task_ids.update(tasks[task_id].after[:1])
        return task_ids

    def _list_output_files(self, task_id: int) -> list[Path]:
        task = self._state.tasks[task_id]
        task_directory = self._run_directory / task.directory
        files = [task_directory / "stdout", task_directory / "stderr", *map(Path, task.log_files)]
        result = self._state.results.get(task_id)
        if result and result.state != "completed" and task_id in self._state.assignments:
            # The job's log holds the scheduler's error messages.
            submission, job_index = self._state.assignments[task_id]
            files.append(self._run_directory / submission.directory / f"{job_index}.log")
        return files
