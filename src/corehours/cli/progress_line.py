"""Display the library's progress on one line of a terminal, which is erased when the work ends."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from corehours.common.progress import BYTES, ProgressTask

INITIAL_DELAY = 1.0
REFRESH_INTERVAL = 0.2

_BAR_WIDTH = 20
_DEFAULT_COLUMNS = 80
_ERASE_LINE = "\r\x1b[K"


class ProgressLine:
    """Shows the newest task. A thread redraws it, so the elapsed time advances also during a long call to Polars."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._start_time = time.monotonic()
        self._lock = threading.Lock()
        self._tasks: list[ProgressTask] = []
        self._hide_count = 0
        self._is_drawn = False
        self._is_closed = threading.Event()
        self._thread: threading.Thread | None = None

    @contextmanager
    def show_task(self, task: ProgressTask) -> Iterator[None]:
        with self._lock:
            self._tasks.append(task)
            if not self._thread:
                self._thread = threading.Thread(target=self._redraw_until_closed, daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._tasks.remove(task)
                if not self._tasks:
                    self._erase_line()

    @contextmanager
    def hide_tasks(self) -> Iterator[None]:
        with self._lock:
            self._hide_count += 1
            self._erase_line()
        try:
            yield
        finally:
            with self._lock:
                self._hide_count -= 1

    def close(self) -> None:
        """Erase the line for good. After an error, a suspended generator may still have a task."""
        with self._lock:
            self._is_closed.set()
            self._erase_line()

    def _redraw_until_closed(self) -> None:
        timeout = max(self._start_time + INITIAL_DELAY - time.monotonic(), REFRESH_INTERVAL)
        while not self._is_closed.wait(timeout):
            timeout = REFRESH_INTERVAL
            with self._lock, suppress(OSError, MemoryError):
                if self._tasks and not self._hide_count and not self._is_closed.is_set() and self._is_foreground():
                    text = format_task(self._tasks[-1], time.monotonic() - self._start_time)
                    # A line that wraps cannot be erased.
                    columns = os.get_terminal_size(self._terminal.fileno()).columns or _DEFAULT_COLUMNS
                    self._is_drawn = True
                    print(_ERASE_LINE + text[: columns - 1], end="", file=self._terminal, flush=True)

    def _is_foreground(self) -> bool:
        """Return False for a background job, whose progress would overwrite the shell's prompt."""
        try:
            return os.tcgetpgrp(self._terminal.fileno()) == os.getpgrp()
        except OSError:
            return True  # It is not the controlling terminal, so there is no job control.

    def _erase_line(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            with suppress(OSError):
                print(_ERASE_LINE, end="", file=self._terminal, flush=True)


def format_task(task: ProgressTask, elapsed_seconds: float) -> str:
    """Return a line such as `reading [#####---------------] 25%  100 of 400 MB  0:03`."""
    divisor, unit = (1_000_000, "MB") if task.unit == BYTES else (1, task.unit)
    amount = f"{task.completed // divisor:,}"
    fields = [task.description]
    if task.total:
        share = min(task.completed / task.total, 1)
        fields[0] += f" [{'#' * int(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {int(share * 100)}%"
        amount += f" of {task.total // divisor:,}"
    if unit and (task.total or task.completed) >= divisor:
        fields.append(f"{amount} {unit}")
    minutes, seconds = divmod(int(elapsed_seconds), 60)
    return "  ".join([*fields, f"{minutes}:{seconds:02}"])
