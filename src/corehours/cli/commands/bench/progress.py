"""Wait for a run, and show its progress on standard error."""

import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

import corehours
from corehours.cli.commands.bench.output import build_replay_result, build_run_result, build_screening_result
from corehours.cli.table_command import TableResult
from corehours.errors import log_note
lazy from corehours.bench import Run
lazy from corehours.common.escaping import escape_control_characters

_LOG_INTERVAL_SECONDS = 10


def format_case_counts(counts: Counter[str]) -> str:
    """Format the number of cases in each state: `3 completed, 1 running`."""
    return ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items())) or "no cases yet"


def format_benchmark_lines(run: Run) -> list[str]:
    """Return a line of case counts for each benchmark of a campaign, and no lines for a single benchmark."""
    names = run.engine.state.header.plan.benchmarks
    width = max(map(len, names), default=0)
    return [
        f"{escape_control_characters(name):{width}}  {format_case_counts(run.engine.count_cases(name))}"
        for name in names
    ]


@contextmanager
def show_progress(run: Run | None = None) -> Iterator[Callable[[Counter[str]], None]]:
    """Yield a progress callback, which prints the case counts, by benchmark if `run` has several.

    On a terminal, the lines are updated in place and erased at the end. Otherwise, updates are rate-limited.
    """
    is_terminal = sys.stderr.isatty()
    last_update_time = time.monotonic()
    printed_lines: list[str] = []

    def erase_lines() -> None:
        if is_terminal and printed_lines:
            click.echo(f"\x1b[{len(printed_lines)}A\x1b[J", err=True, nl=False)  # Cursor up, then erase below.

    def print_counts(counts: Counter[str]) -> None:
        nonlocal last_update_time, printed_lines
        lines = (run and format_benchmark_lines(run)) or [format_case_counts(counts)]
        is_update_due = is_terminal or time.monotonic() - last_update_time > _LOG_INTERVAL_SECONDS
        if lines != printed_lines and is_update_due:
            erase_lines()
            width = shutil.get_terminal_size().columns - 1 if is_terminal else None
            click.echo("\n".join(line[:width] for line in lines), err=True)
            last_update_time = time.monotonic()
            printed_lines = lines

    try:
        yield print_counts
    finally:
        erase_lines()


def execute_run(run: Run, *, detach: bool) -> TableResult | None:
    """Submit the remaining cases of `run`, and return its result unless `detach` is set."""
    if detach:
        run.detach()
        return None
    return wait_for_result(run, cancel_on_interrupt=True)


def wait_for_result(run: Run, *, cancel_on_interrupt: bool) -> TableResult:
    """Wait for `run` to finish. `cancel_on_interrupt` applies to local cases: batch jobs always survive Ctrl-C."""
    try:
        with show_progress(run) as progress:
            table = run.wait(progress)
    except KeyboardInterrupt:
        directory = shlex.quote(str(run.directory))
        if cancel_on_interrupt and run.engine.is_local_only:
            corehours.bench.find(run.directory).cancel()
            log_note(f"stopped; continue with: corehours bench resume {directory}")
        else:
            log_note(f"the jobs continue; follow or stop them with: corehours bench wait|cancel {directory}")
        raise
    if run.engine.state.header.screening:
        return build_screening_result(table)
    if run.engine.state.header.plan.is_replay:
        return build_replay_result(table, run)
    return build_run_result(table, run)
