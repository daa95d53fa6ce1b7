"""Release the jobs of a replay at their offsets, and remove the scratch files of those that have ended."""

import fcntl
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from corehours.common.clock import Clock
from corehours.journal import records
from corehours.journal.journal_file import Journal
from corehours.journal.records import LOCAL

_DRIVER_LOCK_FILE = ".drivers"
_SCRATCH_DIRECTORY = "scratch"  # in the directory of a task


class ArrivalQueue:
    def __init__(self, journal: Journal, clock: Clock) -> None:
        self._journal = journal
        self._state = journal.state
        self._clock = clock
        self.next_due_time: float | None = None  # of the ready tasks that the last call held back
        self._was_paused = False  # no process was submitting jobs when this one began to

    @contextmanager
    def register_driver(self) -> Iterator[None]:
        """Show other processes that this one submits the jobs, so that they do not take a backlog for a pause."""
        if not self._state.header.plan.is_replay:
            yield
            return
        self._was_paused = not has_driver(self._journal.directory)
        with (self._journal.directory / _DRIVER_LOCK_FILE).open("a+b") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_SH)
            yield

    def select_due_tasks(self, ready_task_ids: list[int]) -> list[int]:
        """Return those of `ready_task_ids` that may be submitted now, the earliest first. Requires the lock."""
        state = self._state
        offsets = {task_id: arrival.offset for task_id in ready_task_ids if (arrival := state.tasks[task_id].arrival)}
        if offsets:
            self._align_origin(min(offsets.values()))
        self._was_paused = False
        now = self._clock.now()
        due_times = {task_id: state.get_due_time(task_id) for task_id in offsets}
        self.next_due_time = min((time for time in due_times.values() if time > now), default=None)
        due_task_ids = sorted((task_id for task_id in offsets if due_times[task_id] <= now), key=due_times.__getitem__)
        if state.header.scheduler == LOCAL:
            due_task_ids = self._select_fitting_tasks(due_task_ids)
        return [task_id for task_id in ready_task_ids if task_id not in offsets] + due_task_ids

    def _align_origin(self, first_offset: float) -> None:
        """Start the replay's clock. After a pause, set it back to `first_offset`, so that the gaps are kept."""
        now, origin = self._clock.now(), self._state.replay_origin
        if origin is None:
            self._journal.append_events(records.OriginSet(now))
        elif self._was_paused and now - first_offset > origin:
            self._journal.append_events(records.OriginSet(now - first_offset))

    def _select_fitting_tasks(self, task_ids: list[int]) -> list[int]:
        """Return the first of `task_ids` that fit beside the running ones, since the local scheduler has no queue."""
        state, plan = self._state, self._state.header.plan
        running_task_ids = [submission.jobs[0][0] for submission in state.iter_open_submissions()]
        cores = memory = 0.0
        for index, task_id in enumerate([*running_task_ids, *task_ids]):
            task = state.tasks[task_id]
            cores += task.resources.cores
            memory += task.arrival.planned.get("memory", 0) if task.arrival else 0
            if cores > (plan.replay_cores or cores) or memory > (plan.replay_memory or memory):
                return task_ids[: max(index - len(running_task_ids), 0)]
        return task_ids


def has_driver(run_directory: Path) -> bool:
    """Return whether a process is submitting the jobs of the replay in `run_directory`."""
    try:
        with (run_directory / _DRIVER_LOCK_FILE).open("r+b") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def remove_scratch_files(journal: Journal, task_ids: Iterable[int]) -> None:
    """Remove what the jobs of `task_ids` could not, because they were killed."""
    for task_id in task_ids:
        task = journal.state.tasks[task_id]
        if task.arrival and journal.is_persistent:
            shutil.rmtree(journal.directory / task.directory / _SCRATCH_DIRECTORY, ignore_errors=True)
