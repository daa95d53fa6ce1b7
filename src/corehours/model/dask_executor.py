"""Run the steps of an analysis on the workers of a Dask cluster, which read a store from the shared file system."""

import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
lazy import cloudpickle
lazy import dask.config
lazy import distributed

from corehours.errors import SchedulerError, UsageError, log_note

_CONNECT_TIMEOUT = 10  # seconds
_TASKS_PER_THREAD = 2  # submitted ahead. A result stays on its worker until the caller needs it.


class _SchedulerFile(msgspec.Struct):
    address: str


class DaskExecutor:
    """An `Executor`. Dask repeats the steps of a worker that dies."""

    def __init__(self, scheduler: object) -> None:
        """`scheduler` is an address, the path of a scheduler file, or a `Client` or cluster object."""
        try:
            is_client = isinstance(scheduler, distributed.Client)
        except ImportError as error:
            raise UsageError("`dask=` requires Dask; install it with: pip install 'corehours[dask]'") from error
        self._client: Any = scheduler
        if not is_client:
            self._client = _connect_client(scheduler)
            weakref.finalize(self, self._client.close)

    def __call__[T](self, task: Callable[[int], T], indices: range) -> Iterator[T]:
        futures: deque[Any] = deque()
        try:
            if not self._client.nthreads():
                log_note("waiting for the first Dask worker")
            shared_task = self._submit_task(task)
            for index in indices:
                futures.append(self._client.submit(_run_task, shared_task, index, pure=False))
                # The cluster may grow during a query, as its batch jobs start.
                while len(futures) > _TASKS_PER_THREAD * max(sum(self._client.nthreads().values()), 1):
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        except distributed.KilledWorker as error:
            raise SchedulerError(
                "several Dask workers died on the same partition; give each 1 GB of memory for each of its threads"
            ) from error
        except FileNotFoundError as error:
            raise SchedulerError(f"a Dask worker cannot read the store; it needs the same path: {error}") from error
        except (CancelledError, OSError) as error:
            raise SchedulerError(f"the query on the Dask cluster failed: {error}") from error

    def _submit_task(self, task: object) -> Any:
        """Send `task` once. Unlike scattered data, the result of a submission survives the loss of its worker."""
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):  # A log is sent whole.
            return self._client.submit(_load_task, cloudpickle.dumps(task), _list_versions(), pure=False)


def _connect_client(scheduler: object) -> Any:
    try:
        if str(scheduler).endswith(".json"):  # Dask itself would wait forever for a missing scheduler file.
            scheduler = msgspec.json.decode(Path(str(scheduler)).expanduser().read_bytes(), type=_SchedulerFile).address
        connect: Callable[..., Any] = distributed.Client
        return connect(scheduler, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise SchedulerError(f"cannot connect to the Dask scheduler {str(scheduler)!r}: {error}") from error


def _list_versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("corehours", "polars"))


def _load_task(payload: bytes, client_versions: str) -> Any:
    if (worker_versions := _list_versions()) != client_versions:
        raise SchedulerError(f"a Dask worker has {worker_versions}, but the query needs {client_versions}")
    return pickle.loads(payload)


def _run_task[T](task: Callable[[int], T], index: int) -> T:
    return task(index)
