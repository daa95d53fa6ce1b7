"""Fit the process to a shared login node. By default, the libraries start four threads for each of its cores."""

import os
import resource
import threading
import warnings
lazy import ctypes

from corehours.cli.memory_limits import get_process_limits

MAX_THREADS = 8

_POLARS_VARIABLE = "POLARS_MAX_THREADS"
_THREAD_POOL_VARIABLES = (_POLARS_VARIABLE, "TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS")
# There are several pools, and the user's other programs also count towards RLIMIT_NPROC.
_PROCESS_LIMIT_PER_THREAD = 32
_ADDRESS_SPACE_PER_THREAD = 1 << 30
_THREAD_STACK_BYTES = 8 << 20
_M_ARENA_MAX = -8  # From glibc's malloc.h.
# Polars' allocator would keep the addresses of freed memory, in each of four arenas per core.
_JEMALLOC_OPTIONS = "narenas:1,retain:false,background_thread:false"


def limit_thread_pools() -> None:
    """Size the libraries' thread pools to fit `ulimit -u`, `-v` and `-d`, unless the user has set their sizes.

    `os.putenv` does not update `os.environ`, so a subprocess that is passed `os.environ` does not inherit the sizes.
    """
    process_limit, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    thread_count = min(os.process_cpu_count() or 1, MAX_THREADS)
    if process_limit != resource.RLIM_INFINITY:
        thread_count = min(thread_count, process_limit // _PROCESS_LIMIT_PER_THREAD)
    for limit in get_process_limits():
        thread_count = min(thread_count, limit.byte_count // _ADDRESS_SPACE_PER_THREAD)
    default_size = os.environ.get(_POLARS_VARIABLE) or str(max(thread_count, 1))
    for variable in _THREAD_POOL_VARIABLES:
        os.putenv(variable, os.environ.get(variable) or default_size)
    # Importing NumPy would start a thread with a large buffer for each core, and nothing here multiplies matrices.
    os.putenv("OPENBLAS_NUM_THREADS", "1")


def limit_address_space_use() -> None:
    """Keep the allocators and the threads from reserving virtual address space that they do not use."""
    # glibc would reserve 64 MiB for each thread.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    os.environ.setdefault("_RJEM_MALLOC_CONF", _JEMALLOC_OPTIONS)
    # The default is `ulimit -s`, which clusters often raise to gigabytes.
    threading.stack_size(_THREAD_STACK_BYTES)
    # Polars blames its installation if there is no room for its library. The error that follows has the cause.
    warnings.filterwarnings("ignore", "Polars binary is missing")
