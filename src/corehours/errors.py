"""How the library reports: an exception stops a call, a warning qualifies its result, and a note explains it.

A message names a Python parameter in backticks, with an equals sign. The command line shows the option instead.
"""

import logging
import warnings
from collections.abc import Iterable
lazy import difflib

_MAX_LISTED_NAMES = 20

log_note = logging.getLogger("corehours").info


class CorehoursError(Exception):
    """An error that the user can correct. The message gives the location, the cause and a remedy."""


class InputError(CorehoursError):
    """A source cannot be read."""


class UsageError(CorehoursError):
    """An option or argument is invalid."""


class MissingDataError(UsageError):
    """The arguments are valid, but the selected records lack the data that an analysis or chart requires."""


class SchedulerError(CorehoursError):
    """A scheduler command is missing or has failed."""


class MissingCommandError(SchedulerError):
    """A scheduler command cannot be started, so a retry would fail too."""


class CorehoursWarning(UserWarning):
    """The result is incomplete, for example because a record could not be parsed."""


def warn(message: str) -> None:
    warnings.warn(message, CorehoursWarning, stacklevel=3)


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or the plural of `noun`: `1 job`, `1,200 jobs`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the message that there is no `kind` called `name`, with the closest of `valid_names` or a list of them."""
    names_by_lowercase = {valid_name.lower(): valid_name for valid_name in sorted(valid_names)}
    if matches := difflib.get_close_matches(name.lower(), names_by_lowercase, n=3):
        return f"no {kind} {name!r}; did you mean {' or '.join(names_by_lowercase[match] for match in matches)}?"
    names = list(names_by_lowercase.values())
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[:_MAX_LISTED_NAMES], "..."]
    return f"no {kind} {name!r}; there are {', '.join(names) or 'none'}"


def require_known(kind: str, names: Iterable[str], valid_names: Iterable[str]) -> None:
    """Raise UsageError for the first of `names` that is not among `valid_names`."""
    valid_names = set(valid_names)
    for name in names:
        if name not in valid_names:
            raise UsageError(format_unknown_name(kind, name, valid_names))
