"""Recent scheduler responses, shared by one user's processes so that polling does not overload the controller."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from corehours.common import directories
from corehours.common.atomic_write import replace_atomically
from corehours.common.clock import Clock

_RETENTION_SECONDS = 600


def fetch_cached[T](key: object, response_type: Any, fetch: Callable[[], T], *, newer_than: float, clock: Clock) -> T:
    """Return the cached response for `key` if it was requested after the timestamp `newer_than`; else call `fetch`.

    `key` must have a stable `repr`. A cache that is unreadable, unwritable or open to other users is bypassed.
    """
    directory = directories.get_user_directory("cache") / "answers"
    path = directory / hashlib.sha256(os.fsencode(repr((key, os.uname().nodename)))).hexdigest()[:32]
    response: T
    with suppress(OSError, ValueError):
        if _is_private(directory):
            request_time, response = msgspec.json.decode(path.read_bytes(), type=tuple[float, response_type])
            if newer_than < request_time <= clock.now():
                return response
    request_time = clock.now()
    response = fetch()
    with suppress(OSError):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(directory):
            with replace_atomically(path) as staging_path:
                staging_path.write_bytes(msgspec.json.encode((request_time, response)))
            _delete_older_entries(directory, path.stat().st_mtime - _RETENTION_SECONDS)
    return response


def _is_private(directory: Path) -> bool:
    status = directory.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o077


def _delete_older_entries(directory: Path, cutoff: float) -> None:
    for entry in directory.iterdir():
        if entry.stat().st_mtime >= cutoff:
            continue
        if entry.is_dir():  # the staging directory of a killed process
            shutil.rmtree(entry)
        else:
            entry.unlink()
