"""Collect the mistakes in a site file and its tables, so that one run can report all of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from corehours.errors import CorehoursError, InputError

type Severity = Literal["error", "warning"]


class Problem(NamedTuple):
    severity: Severity
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


@dataclass
class ProblemList:
    """An error prevents loading the site. Only `site check` reports a warning."""

    problems: list[Problem] = field(default_factory=list)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def add_problem(self, location: str, message: str, severity: Severity = "error") -> None:
        """Record `message` at `location`, which is `FILE` or `FILE, line NUMBER`."""
        match = re.fullmatch(r"(?s)(.*), line (\d+)", location)
        file, line = (match[1], int(match[2])) if match else (location, None)
        self.problems.append(Problem(severity, file, line, message))

    def add_exception(self, error: CorehoursError, default_location: str) -> None:
        """Record `error` at the location that starts its message, or else at `default_location`."""
        if match := re.fullmatch(r"(?s)(.*?, line \d+): (.*)", str(error)):
            self.add_problem(match[1], match[2])
        else:
            self.add_problem(default_location, str(error).removeprefix(f"{default_location}: "))

    @contextmanager
    def capture_error(self, default_location: str) -> Iterator[None]:
        """Record the error that ends the block, and continue after the block."""
        try:
            yield
        except CorehoursError as error:
            self.add_exception(error, default_location)

    def raise_first_error(self) -> None:
        if errors := self.errors:
            remainder = f" (first of {len(errors):,} errors; `corehours site check` lists all)"
            raise InputError(f"{errors[0]}{remainder if len(errors) > 1 else ''}")
