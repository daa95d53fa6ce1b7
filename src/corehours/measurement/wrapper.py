"""The process that wraps a measured command. Once its output path is accepted, no failure affects the command.

This module takes over the process: it changes signal handlers and file descriptors, and never returns.
"""

import ctypes
import errno
import os
import resource
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from corehours.measurement import destination, signals
from corehours.measurement.launch import detect_launch
from corehours.measurement.record import Recorder
from corehours.measurement.tree import ProcessTree

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_FIRST_SAMPLE_DELAY = 0.01
_IDLE_TIMEOUT = 3600.0  # of each wait for a signal once sampling has failed


def wrap_command(command: Sequence[str], path: Path, frame_duration: float | None) -> NoReturn:
    """Run `command` as a child process, write its measurement to `path`, and exit with its status."""
    destination.require_replaceable(path, detect_launch())
    original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals.CATCHABLE_SIGNALS)
    original_sigchld_handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    environment = dict(os.environb)
    child_pid = 0
    with _warn_on_error(path):
        environment = _read_initial_environment()
        tree = ProcessTree()
        start_time, child_pid = _fork_child()
    # This is the child, or else the setup has failed and the command replaces the wrapper.
    if not child_pid:
        signal.signal(signal.SIGCHLD, original_sigchld_handler)
        _exec_command(command, environment, original_mask)
    recorder = None
    with _warn_on_error(path):
        recorder = Recorder(path, command, tree, start_time, frame_duration)
    _exit_with_status(_monitor_child(child_pid, tree, recorder, path))


def _read_initial_environment() -> dict[bytes, bytes]:
    """Return the environment that this process started with. Python may have added a locale to `os.environ`."""
    entries = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, _, value in entries if name}


def _fork_child() -> tuple[float, int]:
    """Fork a child that dies with this process. Return the monotonic time of the fork, and the result of `os.fork`."""
    prctl = ctypes.CDLL(None).prctl
    # Orphans are reparented to this process, and so stay in its tree.
    prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    wrapper_pid = os.getpid()
    start_time = time.monotonic()
    child_pid = os.fork()
    if not child_pid:
        # This is the only way to forward SIGKILL.
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != wrapper_pid:
            os._exit(128 + signal.SIGKILL)
    return start_time, child_pid


def _exec_command(command: Sequence[str], environment: dict[bytes, bytes], signal_mask: Iterable[int]) -> NoReturn:
    """Execute `command` as a shell would, without the signal dispositions that Python has set."""
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    program = command[0] or " "  # Python rejects an empty name before it reaches the PATH search
    try:
        os.execvpe(program, [program, *command[1:]], environment)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script without a shebang line
            os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)
        _write_stderr(f"error: cannot run {command[0]!r}: {error.strerror}")
        os._exit(127 if error.errno == errno.ENOENT else 126)


def _monitor_child(child_pid: int, tree: ProcessTree, recorder: Recorder | None, path: Path) -> int:
    """Take samples and forward signals until `child_pid` exits, and return its wait status."""
    with _warn_on_error(path):
        _release_inherited_descriptors()
        if recorder:
            recorder.start_gpu_sampling()
    forwarder = signals.SignalForwarder(child_pid, tree)
    next_sample_time = time.monotonic() + _FIRST_SAMPLE_DELAY
    while (wait_status := _reap_children(child_pid, tree)) is None:
        if time.monotonic() >= next_sample_time:
            delay = None
            if recorder:
                with _warn_on_error(path):
                    delay = recorder.take_sample()
            if delay is None:  # stop recording after the first failure
                recorder = None
                delay = _IDLE_TIMEOUT
            next_sample_time = time.monotonic() + delay
        forwarder.propagate_stop()
        received = signal.sigtimedwait(signals.CATCHABLE_SIGNALS, max(next_sample_time - time.monotonic(), 0))
        if received and received.si_signo != signal.SIGCHLD:
            forwarder.forward_signals(received)
    if recorder:
        with _warn_on_error(path):
            recorder.finish_file(wait_status)
    return wait_status


def _reap_children(child_pid: int, tree: ProcessTree) -> int | None:
    """Reap all children that have exited. Return the wait status of `child_pid` if it is among them."""
    child_status = None
    with suppress(ChildProcessError):
        while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            wait_status = tree.reap_child(exited.si_pid)
            if exited.si_pid == child_pid:
                child_status = wait_status
    return child_status


def _release_inherited_descriptors() -> None:
    """Redirect all inherited descriptors but stderr to /dev/null, so that a pipe closes when the command closes it."""
    descriptors = [descriptor for descriptor in map(int, os.listdir("/proc/self/fd")) if descriptor != 2]  # noqa: PTH208
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        with suppress(OSError):
            if descriptor != null_descriptor and os.get_inheritable(descriptor):
                os.dup2(null_descriptor, descriptor, inheritable=False)


def _exit_with_status(wait_status: int) -> NoReturn:
    """Exit with the exit code in `wait_status`, or die of the same signal without a core dump."""
    return_code = os.waitstatus_to_exitcode(wait_status)
    if return_code >= 0:
        os._exit(return_code)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signals.raise_with_default_action(-return_code)
    # PID 1 of a container survives a signal that it sends to itself.
    os._exit(128 - return_code)


@contextmanager
def _warn_on_error(path: Path) -> Iterator[None]:
    """Replace any exception with a warning about the measurement file `path`."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or repr(error)
        _write_stderr(f"warning: cannot measure into {str(path)!r}: {cause}; the command is not affected")


def _write_stderr(message: str) -> None:
    with suppress(OSError):
        if sys.stderr:
            os.write(2, os.fsencode(f"{message}\n"))
