"""Run the command in a child process, to report a lack of memory that the process itself cannot survive.

Polars aborts if an allocation fails, a thread pool that cannot start may wait forever, and a control group kills. So
under a memory limit, the parent watches the child's exit status, and what native code writes to file descriptor 2.
"""

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn
lazy import shutil

from corehours.cli import out_of_memory
from corehours.cli.memory_limits import MemoryLimit
from corehours.common.atomic_write import STAGING_PREFIX

_POLL_INTERVAL = 0.25
_PR_SET_PDEATHSIG = 1
_FORWARDED_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_AWAITED_SIGNALS = {*_FORWARDED_SIGNALS, signal.SIGCHLD}
_CRASH_SIGNALS = {signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP}


class _Pipe:
    """A pipe from the child, and the `data` that the parent has read from it."""

    def __init__(self) -> None:
        self._read_end, self.write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        self.data = bytearray()

    def read_available(self) -> int:
        """Extend `data` without blocking, and return the number of new bytes."""
        try:
            self.data += (new_data := os.read(self._read_end, 1 << 20))
        except BlockingIOError:
            return 0
        return len(new_data)


def fork_supervised_child(limits: Sequence[MemoryLimit], error_status: int) -> None:
    """Return in a child process. The parent exits as the child does, or with `error_status` if memory ran out."""
    kill_counts = [limit.read_kill_count() for limit in limits]
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    native_stderr, staging_paths = _Pipe(), _Pipe()
    original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED_SIGNALS)
    parent_pid = os.getpid()
    if not (child_pid := os.fork()):
        _prepare_child(parent_pid, native_stderr.write_end, staging_paths.write_end)
        signal.pthread_sigmask(signal.SIG_SETMASK, original_mask)
        return
    exit_code = _wait_for_child(child_pid, native_stderr, staging_paths)
    native_output = bytes(native_stderr.data)
    cause = out_of_memory.find_cause_in_text(native_output.decode(errors="replace")) if exit_code else None
    if exit_code == -signal.SIGKILL and kill_counts != [limit.read_kill_count() for limit in limits]:
        cause = out_of_memory.OUT_OF_MEMORY
    if not cause and -exit_code in _CRASH_SIGNALS and not all(limit.events_path for limit in limits):
        cause = f"crashed with {signal.Signals(-exit_code).name}, probably out of memory"
    if exit_code:
        for path in bytes(staging_paths.data).split(b"\0")[:-1]:
            shutil.rmtree(path, ignore_errors=True)
    erase_progress_line = b"\r\x1b[K" if os.isatty(2) and (cause or exit_code < 0) else b""
    _write_stderr(erase_progress_line + (out_of_memory.format_error(cause, limits) if cause else native_output))
    _exit_as_child(error_status if cause else exit_code)


def _prepare_child(parent_pid: int, native_stderr: int, staging_paths: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent_pid:
        os._exit(128 + signal.SIGKILL)
    # The command's own messages keep their destination, and so their order with standard output.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    os.dup2(native_stderr, 2)
    os.close(native_stderr)

    def record_staging_directory(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "tempfile.mkdtemp" and (path := Path(os.fsdecode(arguments[0]))).name.startswith(STAGING_PREFIX):
            os.write(staging_paths, os.fsencode(path.absolute()) + b"\0")

    sys.addaudithook(record_staging_directory)


def _wait_for_child(child_pid: int, native_stderr: _Pipe, staging_paths: _Pipe) -> int:
    """Forward signals and `native_stderr` until the child exits, and return its exit code."""
    while True:
        received = signal.sigtimedwait(_AWAITED_SIGNALS, _POLL_INTERVAL)
        # A key on the terminal sends a signal with a positive code, which has reached the child too.
        is_hangup = received and received.si_signo == signal.SIGHUP
        if received and received.si_signo in _FORWARDED_SIGNALS and (received.si_code <= 0 or is_hangup):
            os.kill(child_pid, received.si_signo)
        exited_pid, wait_status = os.waitpid(child_pid, os.WNOHANG)
        staging_paths.read_available()
        new_byte_count = native_stderr.read_available()
        if exited_pid:
            return os.waitstatus_to_exitcode(wait_status)
        if out_of_memory.find_cause_in_text(native_stderr.data.decode(errors="replace")):
            os.kill(child_pid, signal.SIGKILL)
        elif not new_byte_count:  # A panic is written in several parts, so only now is the message complete.
            _write_stderr(native_stderr.data.take_bytes())


def _write_stderr(data: bytes) -> None:
    with suppress(OSError):
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()


def _exit_as_child(exit_code: int) -> NoReturn:
    if exit_code < 0:
        with suppress(OSError):  # SIGKILL has no handler.
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-exit_code])
        signal.raise_signal(-exit_code)
    os._exit(exit_code)
