"""Signal handling of the command's process."""

import signal
from importlib import import_module

INTERRUPTED_STATUS = 128 + signal.SIGINT


def install_signal_handlers() -> None:
    """Exit quietly on a closed pipe, as after `| head`, and raise KeyboardInterrupt on SIGINT and SIGTERM."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)


def make_reads_interruptible() -> None:
    """Let Ctrl-C stop a blocking read, such as one from a pipe. Importing Polars makes system calls restart."""
    import_module("polars")
    signal.siginterrupt(signal.SIGINT, True)
