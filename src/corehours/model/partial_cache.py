"""Keep the results of a step on a large store, so that repeating a query only merges them.

A step can depend on any job of the trace, through its clock, its statistics and the jobs that shared its nodes. An
entry is therefore valid for one version of the store only. Only the store's owner has a cache, because a deletion from
the store could not clear the caches of other users.
"""

import hashlib
import os
import pickle
import shutil
import time
from collections.abc import Callable, Mapping
from compression import zstd
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from datetime import date, timedelta
from enum import Enum
from functools import partial
from pathlib import Path
from types import FunctionType, NoneType
from typing import Any

import polars as pl

from corehours.common.directories import get_user_directory
from corehours.model.tables import StoreVersion, Tables

MAX_BYTES = 1 << 30
_MAX_EARLIER_BYTES = MAX_BYTES // 4  # of the entries of other queries; the rest is for the current one
_MAX_AGE_SECONDS = 7 * 86_400
_SWITCH_VARIABLE = "COREHOURS_CACHE"
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class _UnidentifiableError(Exception):
    """A part of a query, such as a user's function, may behave differently next time."""


@dataclass
class CachedTask[T]:
    """Runs `task` for the indices that have no entry in `directory`. A cache that fails is only slower."""

    task: Callable[[int], T]
    directory: Path
    free_bytes: int

    def __call__(self, index: int) -> T:
        path = self.directory / str(index)
        result: T
        with suppress(OSError, zstd.ZstdError):
            if data := path.read_bytes():
                result = pickle.loads(zstd.decompress(data))
                return result
        result = self.task(index)
        if self.free_bytes > 0:
            data = zstd.compress(pickle.dumps(result), options=_ZSTD_OPTIONS)
            self.free_bytes -= len(data)
            if self.free_bytes >= 0:
                with suppress(OSError):  # An incomplete file fails to decompress, and is then written again.
                    path.write_bytes(data)
        return result


def cache_task[T](task: Callable[[int], T], tables: Tables) -> Callable[[int], T]:
    """Return `task`, a dataclass that holds the whole query on `tables`, with a cache if it can have one."""
    store = tables.store_version
    if store is None or os.environ.get(_SWITCH_VARIABLE, "").lower() == "none":
        return task
    try:
        if store.directory.stat().st_uid != os.geteuid():
            return task
        key = _compute_digest([_describe_program(), _describe_value(task)])
        directory = _get_store_cache(store.directory) / f"{_compute_digest(store.identity)}-{key}"
        root = directory.parent.parent
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Loading an entry runs code, so nobody else may be able to write one.
        if root.lstat().st_uid != os.geteuid() or root.lstat().st_mode & 0o077:
            return task
        free_bytes = MAX_BYTES - _evict_entries(directory, store)
        directory.mkdir(parents=True, exist_ok=True)
    except OSError, RuntimeError, _UnidentifiableError:  # A user without a home directory causes a RuntimeError.
        return task
    return CachedTask(task, directory, free_bytes)


def clear_cache(store_directory: Path) -> None:
    """Remove this user's entries for a store."""
    with suppress(RuntimeError):
        shutil.rmtree(_get_store_cache(store_directory), ignore_errors=True)


def _get_store_cache(store_directory: Path) -> Path:
    # Unlike its path, the inode of a store stays the same when it is renamed.
    return get_user_directory("cache") / "partials" / str(store_directory.stat().st_ino)


def _evict_entries(directory: Path, store: StoreVersion) -> int:
    """Make room for the query that has `directory`, and return the size of the entries that remain."""
    version_prefix = _compute_digest(store.identity)
    own_bytes = earlier_bytes = 0
    for query in sorted(directory.parent.parent.glob("*/*"), key=lambda path: -path.stat().st_mtime):
        size = sum(path.stat().st_size for path in query.iterdir())
        is_outdated = query.parent == directory.parent and not query.name.startswith(version_prefix)
        is_expired = time.time() - query.stat().st_mtime > _MAX_AGE_SECONDS
        if is_outdated or is_expired or (query != directory and earlier_bytes + size > _MAX_EARLIER_BYTES):
            shutil.rmtree(query, ignore_errors=True)
        elif query == directory:
            own_bytes = size
        else:
            earlier_bytes += size
    return own_bytes + earlier_bytes


def _compute_digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()[:32]


def _describe_program() -> object:
    """Return what changes with any edit or upgrade of this package or of Polars."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return pl.__version__, [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]


def _describe_value(value: Any) -> object:
    """Return nested built-in values whose `repr` is the same in any process, and differs if `value` differs."""
    match value:
        case NoneType() | int() | float() | str() | date() | timedelta() | Enum() | range() | Path():
            return value
        case pl.Series():
            return _describe_value(value.to_frame())
        case pl.DataFrame():
            return str(value.schema), value.hash_rows().to_list() if value.width else None
        case pl.Expr() if "python_udf" not in str(value):
            return value.meta.serialize()
        case FunctionType() if value.__module__.startswith("corehours.") and "<" not in value.__qualname__:
            return value.__module__, value.__qualname__
        case partial():
            return _describe_value((value.func, value.args, value.keywords))
        case set() | frozenset():
            return sorted(map(repr, map(_describe_value, value)))
        case Mapping():
            return _describe_value(list(value.items()))
        case list() | tuple():
            return type(value).__name__, list(map(_describe_value, value))
        case Tables() if value.store_version and value.store_version.recorded is value.recorded:
            settings = (field.name for field in fields(value) if field.name not in ("recorded", "store_version"))
            return value.store_version.identity, [_describe_value(getattr(value, name)) for name in settings]
        case _ if is_dataclass(value) and not isinstance(value, Tables):
            return type(value).__name__, [_describe_value(getattr(value, field.name)) for field in fields(value)]
    raise _UnidentifiableError
