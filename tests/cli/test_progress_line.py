"""Progress appears only on a terminal, after a delay, and never shares a line with a message."""

import os
import select
import sys

import pytest

from corehours.cli import progress_line
from corehours.cli.main import program
from corehours.cli.messages import MessageWriter
from corehours.common.progress import BYTES, ProgressTask, track_progress
from corehours.errors import warn


@pytest.fixture
def terminal(monkeypatch):
    """Yield a pseudo-terminal, and a function that reads its output up to a text."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress_line, "REFRESH_INTERVAL", 0.005)
    controller, device = os.openpty()

    def read_until(text):
        output = ""
        while text not in output:
            assert select.select([controller], [], [], 10)[0], output
            output += os.read(controller, 4096).decode()
        return output

    with os.fdopen(device, "w") as stream:
        yield stream, read_until
    os.close(controller)


def test_line_is_erased_before_a_warning_and_at_the_end(terminal, monkeypatch):
    stream, read_until = terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress_line, "INITIAL_DELAY", 0)
    with MessageWriter(program).capture_library_messages(), track_progress("querying", 4, "jobs") as task:
        task.advance(1)
        read_until("1 of 4 jobs")
        warn("a problem")
        task.advance(1)
        assert "\r\x1b[Kwarning: a problem\r\n" in read_until("2 of 4 jobs")
    print("END", file=stream, flush=True)
    assert read_until("END\r\n").endswith("\r\x1b[KEND\r\n")


def test_short_task_shows_nothing(terminal, monkeypatch):
    stream, read_until = terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with MessageWriter(program).capture_library_messages(), track_progress("querying"):
        select.select([], [], [], 0.03)
    print("END", file=stream, flush=True)
    assert read_until("END\r\n") == "END\r\n"


def test_nothing_is_shown_without_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(progress_line, "INITIAL_DELAY", 0)
    monkeypatch.setattr(progress_line, "REFRESH_INTERVAL", 0.005)
    with MessageWriter(program).capture_library_messages(), track_progress("querying"):
        select.select([], [], [], 0.03)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("total", "unit", "completed", "expected"),
    [
        (400_000_000, BYTES, 100_000_000, "task [#####---------------] 25%  100 of 400 MB  1:03"),
        (None, "jobs", 12_000, "task  12,000 jobs  1:03"),
        (0, "jobs", 0, "task  1:03"),
    ],
)
def test_task_is_formatted_with_what_is_known(total, unit, completed, expected):
    task = ProgressTask("task", total, unit)
    task.advance(completed)
    assert progress_line.format_task(task, 63.5) == expected
