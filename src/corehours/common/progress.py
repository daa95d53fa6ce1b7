"""Report the progress of long operations. The library only counts; the command line installs a display."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

BYTES = "bytes"


class ProgressTask:
    """An operation that has done `completed` of `total` units. `total` is None if it is unknown."""

    def __init__(self, description: str, total: int | None, unit: str) -> None:
        self.description = description
        self.total = total
        self.unit = unit
        self.completed = 0

    def advance(self, count: int = 1) -> None:
        self.completed += count


class ProgressDisplay(Protocol):
    def show_task(self, task: ProgressTask) -> AbstractContextManager[None]: ...

    def hide_tasks(self) -> AbstractContextManager[None]: ...


_displays: list[ProgressDisplay] = []


@contextmanager
def track_progress(description: str, total: int | None = None, unit: str = "") -> Iterator[ProgressTask]:
    """Yield a task, such as `querying`, for the duration of the block. `unit` is a plural noun, or BYTES."""
    task = ProgressTask(description, total, unit)
    with _displays[-1].show_task(task) if _displays else nullcontext():
        yield task


def hide_progress() -> AbstractContextManager[None]:
    """Return a context in which nothing is displayed, for output that may reach the same terminal."""
    return _displays[-1].hide_tasks() if _displays else nullcontext()


@contextmanager
def install_display(display: ProgressDisplay) -> Iterator[None]:
    """Pass the tasks of all threads to `display` for the duration of the block."""
    _displays.append(display)
    try:
        yield
    finally:
        _displays.remove(display)
