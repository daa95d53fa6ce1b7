"""Build signatures: the tests that distinguish a format's files from files that only resemble or quote them."""

import re
from collections.abc import Callable
from functools import cache

from corehours.readers.io.files import File

type Signature = Callable[[File], bool]


def starts_with(pattern: str) -> Signature:
    """Return a signature that matches `pattern` at the start of a file, after any whitespace."""
    get_regex = cache(lambda: re.compile(rf"\s*+(?:{pattern})"))  # compiled on first use, to shorten the start-up
    return lambda file: bool(get_regex().match(file.head))


def starts_with_indented_report(first_line_pattern: str) -> Signature:
    """Return a signature for reports whose first line matches `first_line_pattern` and whose other lines are indented.

    A single report must fill the file, because a job script may print its own report before the program's output.
    """
    second_report = rf"(?s:.*)\n{first_line_pattern}"
    indented_lines_only = r".*+(?:\n(?:[ \t].*+)?)*+\Z"
    return starts_with(f"{first_line_pattern}(?:{indented_lines_only}|{second_report})")
