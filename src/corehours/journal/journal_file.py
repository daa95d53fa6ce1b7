"""The journal file in a run directory. Any number of processes may read it; one at a time appends to it."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from corehours.common.atomic_write import STAGING_PREFIX, replace_atomically
from corehours.errors import InputError, UsageError
from corehours.journal.plan import Task
from corehours.journal.records import Event, Header, TasksPlanned
from corehours.journal.state import RunState

JOURNAL_FILE_NAME = "corehours-run.jsonl"


@contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or directory}: {error.strerror or error}") from error


def create_journal(directory: Path, header: Header, tasks: list[Task], files: dict[str, str]) -> None:
    """Create a run directory with `files`, given as text by relative path. The journal appears last, atomically."""
    if (directory / JOURNAL_FILE_NAME).exists():
        raise UsageError(
            f"{directory} already contains a run; use `corehours bench resume`, or choose another directory"
        )
    with _translate_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        stale_directories = _check_empty(directory, files)
        with replace_atomically(directory / JOURNAL_FILE_NAME) as staging_path, staging_path.open("wb") as stream:
            for stale_directory in stale_directories:
                shutil.rmtree(stale_directory)
            stream.write(msgspec.json.Encoder().encode_lines([header, TasksPlanned(tasks)]))
            for name, text in files.items():
                (directory / name).parent.mkdir(exist_ok=True)
                (directory / name).write_text(text, "utf-8", "surrogateescape")
            stream.flush()
            os.fsync(stream.fileno())


def _check_empty(directory: Path, file_names: Iterable[str]) -> set[Path]:
    """Refuse a directory that holds more than a killed `create_journal` left. Return its staging directories."""
    staging_directories = set(directory.glob(f"{STAGING_PREFIX}*/"))
    unexpected_paths = set(directory.iterdir()) - staging_directories
    if staging_directories:
        unexpected_paths -= {directory / name.partition("/")[0] for name in file_names}
    if unexpected_paths:
        raise UsageError(f"{directory} is not empty; a run requires a new or empty directory")
    return staging_directories


class Journal:
    """An open journal. `state` reflects the events that have been read so far."""

    is_persistent = True

    def __init__(self, directory: Path) -> None:
        with _translate_os_errors(directory), (directory / JOURNAL_FILE_NAME).open("rb") as stream:
            header_line = stream.readline()
        self.directory = directory.resolve()
        self.state = RunState(str(directory / JOURNAL_FILE_NAME), header_line)
        self.lock_descriptor = -1
        self._path = self.directory / JOURNAL_FILE_NAME
        self._offset = len(header_line)
        self.read_new_events()

    @property
    def is_writable(self) -> bool:
        return os.access(self._path, os.W_OK)

    def read_new_events(self) -> None:
        with _translate_os_errors(self.directory), self._path.open("rb") as stream:
            stream.seek(self._offset)
            self._offset += self.state.apply_lines(stream.read())

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the run's exclusive lock, with `state` up to date."""
        # The lock is a separate file because on NFS, closing any descriptor of a file may unlock it.
        with _translate_os_errors(self.directory), (self.directory / ".lock").open("ab") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            self.lock_descriptor = lock_file.fileno()
            try:
                self.read_new_events()
                yield
            finally:
                fcntl.flock(lock_file, fcntl.LOCK_UN)

    def append_events(self, *events: Event, fsync: bool = False) -> None:
        """Append `events` and read them back into `state`, as any other process would. Requires the lock."""
        if not events:
            return
        with self._path.open("r+b") as stream:
            stream.seek(self._offset)
            stream.truncate()  # drops a partial line that a killed process left
            stream.write(msgspec.json.Encoder().encode_lines(events))
            stream.flush()
            if fsync:
                os.fsync(stream.fileno())
        self.read_new_events()


class JournalSnapshot(Journal):
    """A journal as it was when it was opened. Appended events change only `state`, and need no lock."""

    is_persistent = False

    def append_events(self, *events: Event, fsync: bool = False) -> None:
        for event in events:
            self.state.apply_event(event)
