"""The entry point: the top-level command group, the process setup, and the exit status of errors."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import click

from corehours.cli import out_of_memory
from corehours.cli.memory_limits import get_process_limits, read_cgroup_limits
from corehours.cli.messages import MessageWriter
from corehours.cli.resource_limits import limit_address_space_use, limit_thread_pools
from corehours.cli.signals import INTERRUPTED_STATUS, install_signal_handlers
from corehours.errors import CorehoursError
lazy from corehours.cli.supervisor import fork_supervised_child

_ERROR_STATUS = 2
# These need little memory, and their jobs would inherit the supervisor's limit on core files.
_BENCHMARK_RUNNERS = {("bench", name) for name in ("run", "resume", "campaign", "screen")}
_COMMAND_FAMILIES = (
    "accounting",
    "explain",
    "simulate",
    "reports",
    "notify",
    "inspection",
    "events",
    "counters",
    "store",
    "site",
    "export",
    "workload",
    "examples",
    "measure",
    "nodes",
    "bench",
)


class _LazyGroup(click.Group):
    """A group that imports command families on demand, since `measure` starts once for every rank of a job."""

    def _import_commands(self, requested_name: str | None = None) -> None:
        """Import families until one defines `requested_name`, starting with the family of that name."""
        for family in sorted(_COMMAND_FAMILIES, key=lambda name: name != requested_name):
            if requested_name in self.commands:
                return
            for command in import_module(f"corehours.cli.commands.{family}").COMMANDS:
                self.add_command(command)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._import_commands()
        return super().list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self._import_commands(cmd_name)
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # Click would exit with status 1, which means a failed verdict here.
            raise click.exceptions.Exit(INTERRUPTED_STATUS) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="corehours")
def program() -> None:
    """Analyze how a cluster's core hours were used, and run benchmarks.

    A SOURCE is a file, a directory, an archive, a store, or - for standard input. Without a source, a command queries
    this machine's scheduler for the last 30 days.

    \b
    Start with: corehours summary
    Completion: eval "$(_COREHOURS_COMPLETE=bash_source corehours)"
    """


def run(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    writer = MessageWriter(program)
    try:
        with writer.capture_library_messages():
            program(arguments, prog_name="corehours", obj=writer)
    except (CorehoursError, OSError) as error:
        if out_of_memory.find_cause_of_error(error):
            raise
        writer.write_message("error", _describe_error(error))
        sys.exit(_ERROR_STATUS)


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _guard_memory() -> None:
    """Make a lack of memory an error, in any thread and in native code."""
    if limits := get_process_limits():
        limit_address_space_use()
    limits += read_cgroup_limits()
    if limits and sys.platform == "linux" and sys.stderr and tuple(sys.argv[1:3]) not in _BENCHMARK_RUNNERS:
        fork_supervised_child(limits, _ERROR_STATUS)
    # After an allocation has failed, even this could fail.
    causes = (out_of_memory.OUT_OF_MEMORY, out_of_memory.NO_THREAD)
    error_lines = {cause: out_of_memory.format_error(cause, limits) for cause in causes}

    def wrap_hook(hook: Callable[..., object]) -> Callable[..., None]:
        def exit_if_out_of_memory(*arguments: Any) -> None:
            error = arguments[1] if len(arguments) > 1 else arguments[0].exc_value
            if cause := out_of_memory.find_cause_of_error(error):
                os.write(2, error_lines[cause])
                os._exit(_ERROR_STATUS)  # A normal exit waits for threads, which may be waiting for a failed one.
            hook(*arguments)

        return exit_if_out_of_memory

    sys.excepthook = wrap_hook(sys.excepthook)
    sys.unraisablehook = wrap_hook(sys.unraisablehook)
    threading.excepthook = wrap_hook(threading.excepthook)


def main() -> None:
    """Configure the process, then run the command in `sys.argv`."""
    # The process is short-lived and creates few reference cycles, so collection would only slow its start and exit.
    gc.disable()
    install_signal_handlers()
    limit_thread_pools()
    # `measure` must remain the parent of its command, which also inherits its limits and its environment.
    if sys.argv[1:2] != ["measure"]:
        _guard_memory()
    try:
        run()
    finally:
        gc.freeze()
