"""Forward signals so that the command receives each once, whether it was sent to the wrapper or to the entire job."""

import os
import signal
import time
from contextlib import suppress

from corehours.measurement import procfs
from corehours.measurement.tree import ProcessTree

CATCHABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOP_SIGNALS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_GRACE_PERIOD = 0.03  # a scheduler signals the processes of a job one at a time


class SignalForwarder:
    """A signal does not identify its other recipients. So an idle sentinel process blocks all signals.

    A signal that is pending in the sentinel was sent to the entire job, and the command has received it already.
    """

    def __init__(self, command_pid: int, tree: ProcessTree) -> None:
        self._command_pid = command_pid
        self._tree = tree
        self._sentinel_pid: int | None = None
        self._stop_signal: int | None = None
        with suppress(OSError):
            # The sentinel reads this pipe, so it exits when this process does, even after a SIGKILL.
            self._keep_alive_pipe, _ = os.pipe()
            self._restart_sentinel()

    def _restart_sentinel(self) -> None:
        old_pid = self._sentinel_pid
        self._sentinel_pid = None
        with suppress(OSError):
            if old_pid and (process := procfs.read_process(old_pid)) and process.parent_pid == os.getpid():
                os.kill(old_pid, signal.SIGKILL)
            streams = [(os.POSIX_SPAWN_DUP2, self._keep_alive_pipe, descriptor) for descriptor in range(3)]
            self._sentinel_pid = os.posix_spawn(
                "/bin/cat", ["cat"], {}, file_actions=streams, setsigmask=CATCHABLE_SIGNALS
            )
            self._tree.exclude_process(self._sentinel_pid)

    def forward_signals(self, first_signal: signal.struct_siginfo) -> None:
        """Handle `first_signal` together with those in the grace period after it, since a sentinel is used once."""
        time.sleep(_GRACE_PERIOD)
        received = [first_signal]
        while info := signal.sigtimedwait(CATCHABLE_SIGNALS - {signal.SIGCHLD}, 0):
            received.append(info)
        broadcast_signals = {info.si_signo for info in received if self._is_pending_in_sentinel(info.si_signo)}
        if broadcast_signals:
            self._restart_sentinel()
        with suppress(OSError):
            shares_process_group = os.getpgid(self._command_pid) == os.getpgrp()
            # Drop duplicates: `timeout` signals this process and then its process group.
            for signal_number, sender_pid in dict.fromkeys((info.si_signo, info.si_pid) for info in received):
                if signal_number in _STOP_SIGNALS:
                    self._stop_signal = signal_number
                elif signal_number == signal.SIGCONT:
                    self._stop_signal = None
                is_delivered = signal_number in broadcast_signals and shares_process_group
                if not is_delivered and sender_pid not in (os.getpid(), self._command_pid):
                    os.kill(self._command_pid, signal_number)

    def _is_pending_in_sentinel(self, signal_number: int) -> bool:
        return self._sentinel_pid is not None and procfs.is_signal_pending(self._sentinel_pid, signal_number)

    def propagate_stop(self) -> None:
        """Stop this process if the command has stopped, as after Ctrl-Z: only then does a shell regain the terminal."""
        flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        if self._stop_signal and os.waitid(os.P_PID, self._command_pid, flags):
            signal_number = self._stop_signal
            self._stop_signal = None
            raise_with_default_action(signal_number)


def raise_with_default_action(signal_number: int) -> None:
    """Send a signal to this process, and unblock it briefly so that its default action occurs."""
    if signal_number in CATCHABLE_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
    os.kill(os.getpid(), signal_number)
    previous_mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal_number})
    signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
