"""Query Grid Engine's unfinished jobs with qstat, and its finished jobs from the accounting file or qacct."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from corehours.schedulers import commands
from corehours.schedulers.query import Query
lazy from corehours.readers.io.files import File, iter_files

QSTAT = ("qstat", "-xml", "-s", "prs")  # all states, regardless of the defaults in a sge_qstat file
_CURRENT_FILE_PATTERN = r"accounting(?:\.jsonl)?"
# logchecker.sh and logrotate append a number or a date, and may compress the file.
_ROTATED_FILE_PATTERN = rf"{_CURRENT_FILE_PATTERN}[._-][0-9][0-9._-]*(?:\.(?:gz|bz2|xz|zst))?"


def fetch_accounting(query: Query) -> Iterator[File]:
    # qstat runs first, so that a job which ends in between is in the accounting too.
    # -ext adds the project but omits the times, which -pri restores.
    yield from commands.answer([*QSTAT, "-u", "*", "-r", "-ext", "-pri"])
    # qacct reads the same files, but more slowly, and some versions do not mark the records of parallel tasks.
    if paths := _find_accounting_files(query):
        yield from iter_files(path for path in paths if path.stat().st_size)
    else:
        yield from commands.answer(["qacct", "-j"], nothing=".*no jobs running since startup")


def get_common_directory() -> Path | None:
    """Return the directory of the cell's configuration and accounting files, or None if SGE_ROOT is not set."""
    if "SGE_ROOT" not in os.environ:
        return None
    return Path(os.environ["SGE_ROOT"], os.environ.get("SGE_CELL", "default"), "common")


def _find_accounting_files(query: Query) -> list[Path]:
    """Return the current and rotated files that may have jobs of `query`, or none if a current one is unreadable."""
    if (directory := get_common_directory()) is None:
        return []
    paths = [path for path in directory.glob("accounting*") if os.access(path, os.R_OK)]
    current_paths = sorted(path for path in paths if re.fullmatch(_CURRENT_FILE_PATTERN, path.name))
    if not current_paths:
        return []
    mtimes = {path: path.stat().st_mtime for path in paths if re.fullmatch(_ROTATED_FILE_PATTERN, path.name)}
    # A file that was last written before `since` has only jobs that ended before it.
    rotated_paths = [path for path, mtime in mtimes.items() if query.jobs or mtime >= query.since.timestamp()]
    return sorted(rotated_paths, key=mtimes.__getitem__) + current_paths
