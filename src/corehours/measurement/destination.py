"""Choose and create the file of one rank. Only an earlier measurement is ever replaced."""

import os
import re
from contextlib import suppress
from pathlib import Path

from corehours.errors import UsageError
from corehours.measurement.launch import Launch

FORMAT_NAME = "corehours-measurement"

_SIGNATURE = f'{{"format":"{FORMAT_NAME}"'.encode()


def require_replaceable(path: Path, launch: Launch) -> None:
    """Raise UsageError if a measurement at `path` would replace a file that is no measurement."""
    file = _get_rank_file(path, launch)
    for candidate in (file, file.parent, path):
        if _is_foreign_file(candidate):
            raise UsageError(f"{candidate} exists and is not a measurement; remove it, or choose another name")


def create_file(path: Path, launch: Launch) -> int:
    """Open this rank's file and return its descriptor, replacing an earlier measurement of any rank count at `path`."""
    file = _get_rank_file(path, launch)
    if file != path:
        _remove_measurement(path)
        if launch.rank == 0:
            _remove_ranks(file.parent, first_rank=launch.ranks)
            if file.parent != path:
                _remove_ranks(path, first_rank=0)
    file.parent.mkdir(parents=True, exist_ok=True)
    # Unlink the old file rather than truncate it, because an earlier command may still be writing to it.
    _remove_measurement(file)
    return os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK | os.O_NOCTTY, 0o666)


def _get_rank_file(path: Path, launch: Launch) -> Path:
    """Return `path` itself, or a file within it if ranks or array tasks may share it."""
    if path.is_char_device() or path.is_fifo():
        return path
    if launch.array_index is not None:
        return path / f"task-{launch.array_index}" / f"rank-{launch.rank}.jsonl"
    return path / f"rank-{launch.rank}.jsonl" if launch.ranks > 1 or path.is_dir() else path


def _is_foreign_file(path: Path) -> bool:
    """Return whether `path` is a regular file with other content than a measurement, which may be truncated."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as stream:
            return not _SIGNATURE.startswith(stream.read(len(_SIGNATURE)))
    except FileNotFoundError, IsADirectoryError:  # another rank has just replaced it
        return False
    except OSError:
        return True


def _remove_ranks(directory: Path, first_rank: int) -> None:
    for path in directory.glob("rank-*.jsonl"):
        if (match := re.fullmatch("rank-([0-9]+)", path.stem)) and int(match[1]) >= first_rank:
            _remove_measurement(path)


def _remove_measurement(path: Path) -> None:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink() and not _is_foreign_file(path):
            path.unlink()
