"""Walk a directory tree. Requests to a parallel file system have high latency, so they are made concurrently."""

import errno
import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from corehours.readers.io.scopes import Scope

THREAD_COUNT = 16
_BATCH_SIZE = 16  # directory entries per task
_MAX_INLINE_ENTRIES = 16  # a subdirectory of at most this size is fetched in the task of its parent's batch
# Threads start when the time spent waiting, less this multiple of the CPU time, has added up to the threshold.
_CPU_TIME_WEIGHT = 3
_WAIT_THRESHOLD_SECONDS = 0.05
_MIN_WAIT_SECONDS = -0.5  # so that a long series of fast requests cannot mask later slow ones

# These make one entry unreadable. Any other error, such as EIO, stops the walk.
_ENTRY_ERRNOS = {errno.EACCES, errno.EPERM, errno.ENOENT, errno.ELOOP, errno.ENOTDIR}

type Entries = list[os.DirEntry[str]]

_get_name = attrgetter("name")


class FetchedFile(NamedTuple):
    path: str
    scope: Scope
    content: bytes | None  # None if the file is too large to be prefetched
    error: str | None = None  # the cause, if the entry cannot be read


class _Subdirectory(NamedTuple):
    """A directory that is yet to be fetched."""

    entries: Entries
    scope: Scope


class _Link(NamedTuple):
    """A symbolic link to a directory. Links are resolved in sorted order, so that the result is deterministic."""

    path: str
    scope: Scope


type FetchedBatch = list[FetchedFile | _Subdirectory | _Link]


def walk_directory(root: str, scope: Scope, prefetch_bytes: int) -> Iterator[FetchedFile]:
    """Yield the files that `scope` selects in sorted order, with the content of those under `prefetch_bytes`.

    An empty directory is yielded as an empty file whose path ends in a slash.
    """
    entries = _list_entries(root)
    root_scope = scope.enter_directory("", map(_get_name, entries))
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        yield from _DirectoryWalker(root, prefetch_bytes, pool).iter_files([_Subdirectory(entries, root_scope)])


class _DirectoryWalker:
    def __init__(self, root: str, prefetch_bytes: int, pool: ThreadPoolExecutor) -> None:
        self._prefix_length = len(os.path.join(root, ""))  # noqa: PTH118
        self._prefetch_bytes = prefetch_bytes
        self._pool = pool
        self._wait_seconds = 0.0
        self._walked_trees = [Path(root).resolve()]  # the root, and the targets of the links that were followed

    def iter_files(self, batch: FetchedBatch) -> Iterator[FetchedFile]:
        for item in batch:
            if isinstance(item, FetchedFile):
                yield item
            elif isinstance(item, _Link):
                yield from self.iter_files(self._follow_link(item))
            else:
                for child_batch in self._iter_batches(*item):
                    yield from self.iter_files(child_batch)

    def _follow_link(self, link: _Link) -> FetchedBatch:
        """Fetch the target of `link`, unless the walk reaches it anyway or it contains the root."""
        target = Path(link.path).resolve()
        for tree in self._walked_trees:
            if target.is_relative_to(tree) and Scope().should_read(f"{target.relative_to(tree)}/"):
                return []
        if self._walked_trees[0].is_relative_to(target):
            return [FetchedFile(link.path, link.scope, b"", "a symbolic link to a directory above the source")]
        self._walked_trees.append(target)
        try:
            return self._fetch_directory(link.path, link.scope, can_inline=False)
        except OSError as error:
            return [_describe_error(link.path, link.scope, error)]

    def _iter_batches(self, entries: Entries, scope: Scope) -> Iterator[FetchedBatch]:
        """Fetch `entries` in order. Use threads only once latency dominates: on cached files they double the time."""
        pending: deque[Future[FetchedBatch]] = deque()
        for start in range(0, len(entries), _BATCH_SIZE):
            batch = entries[start : start + _BATCH_SIZE]
            if self._wait_seconds > _WAIT_THRESHOLD_SECONDS:
                pending.append(self._pool.submit(self._fetch_entries, batch, scope))
                if len(pending) > THREAD_COUNT:
                    yield pending.popleft().result()
            else:
                yield self._fetch_and_measure(batch, scope)
        for future in pending:
            yield future.result()

    def _fetch_and_measure(self, entries: Entries, scope: Scope) -> FetchedBatch:
        wall_start, cpu_start = time.perf_counter(), time.thread_time()
        batch = self._fetch_entries(entries, scope)
        wait_seconds = time.perf_counter() - wall_start - _CPU_TIME_WEIGHT * (time.thread_time() - cpu_start)
        self._wait_seconds = max(self._wait_seconds + wait_seconds, _MIN_WAIT_SECONDS)
        return batch

    def _fetch_entries(self, entries: Entries, scope: Scope, can_inline: bool = True) -> FetchedBatch:
        batch: FetchedBatch = []
        for entry in entries:
            relative_path = entry.path[self._prefix_length :]
            try:
                if entry.is_dir(follow_symlinks=False):
                    if scope.should_read(f"{relative_path}/"):
                        batch += self._fetch_directory(entry.path, scope, can_inline)
                elif not scope.should_read(relative_path):
                    continue
                elif entry.is_dir():
                    if scope.should_follow_link(entry.name):
                        batch.append(_Link(entry.path, scope))
                elif entry.is_file():
                    batch.append(FetchedFile(entry.path, scope, _read_small_file(entry.path, self._prefetch_bytes)))
                else:
                    entry.stat()  # raises for a dangling link; a FIFO, a socket or a device is ignored
            except OSError as error:
                batch.append(_describe_error(entry.path, scope, error))
        return batch

    def _fetch_directory(self, path: str, parent_scope: Scope, can_inline: bool) -> FetchedBatch:
        children = _list_entries(path)
        scope = parent_scope.enter_directory(f"{path[self._prefix_length :]}/", map(_get_name, children))
        if not children:
            return [FetchedFile(f"{path}/", scope, b"")]
        if can_inline and len(children) <= _MAX_INLINE_ENTRIES:
            return self._fetch_entries(children, scope, can_inline=False)
        return [_Subdirectory(children, scope)]


def _read_small_file(path: str, max_bytes: int) -> bytes | None:
    """Return None for a file of `max_bytes` or more. A file object would double the number of system calls."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = b""
        while len(content) < max_bytes and (chunk := os.read(descriptor, max_bytes)):
            content += chunk
        return content if len(content) < max_bytes else None
    finally:
        os.close(descriptor)


def _describe_error(path: str, scope: Scope, error: OSError) -> FetchedFile:
    """Return the unreadable entry `path`, or raise `error` if it does not concern that entry alone."""
    if error.errno not in _ENTRY_ERRNOS:
        raise error
    return FetchedFile(path, scope, b"", error.strerror)


def _list_entries(directory: str) -> Entries:
    with os.scandir(directory) as entries:
        return sorted(entries, key=_get_name)
