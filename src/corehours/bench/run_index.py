"""The index of a user's runs: a file with one run directory per line. The line number is the run's id."""

import json
import os
from contextlib import suppress
from pathlib import Path

from corehours.bench import frontends
from corehours.common import directories
from corehours.errors import UsageError, warn
from corehours.journal.journal_file import JOURNAL_FILE_NAME


def _get_index_path() -> Path:
    return directories.get_user_directory("state") / "runs.jsonl"


def add_run(directory: Path) -> None:
    index_path = _get_index_path()
    try:
        index_path.parent.mkdir(parents=True, exist_ok=True)
        with index_path.open("a", encoding="utf-8") as stream:
            stream.write(f"{json.dumps(str(directory))}\n")
    except OSError as error:
        warn(f"`bench list` will not show this run: {error.filename}: {error.strerror}")


def list_runs() -> dict[int, Path]:
    """Return the run directories that are still readable, by id. A reused directory has its latest id."""
    ids_by_directory = {}
    with suppress(FileNotFoundError):
        for run_id, line in enumerate(_get_index_path().read_text("utf-8", "replace").splitlines(), 1):
            with suppress(ValueError, TypeError):
                ids_by_directory[Path(json.loads(line))] = run_id
    runs = sorted((run_id, directory) for directory, run_id in ids_by_directory.items())
    return {run_id: directory for run_id, directory in runs if os.access(directory / JOURNAL_FILE_NAME, os.R_OK)}


def find_run_directory(run: str | int | os.PathLike[str] | None) -> Path:
    """Return the directory of `run`, which is a directory, an id, or None for the latest run."""
    if isinstance(run, str | os.PathLike):
        path = Path(run).expanduser()
        if (path / JOURNAL_FILE_NAME).is_file():
            return path
        if foreign_run := frontends.find_foreign_run(path):
            raise UsageError(
                f"{run} was created by {foreign_run.creator}; only `corehours bench results` and `log` can read it"
            )
    directories_by_id = {str(run_id): directory for run_id, directory in list_runs().items()}
    if run is None:
        if not directories_by_id:
            raise UsageError("there are no runs yet; start one with `corehours bench run`")
        return next(reversed(directories_by_id.values()))
    if str(run) not in directories_by_id:
        raise UsageError(
            f"{run} is neither a run directory, which contains {JOURNAL_FILE_NAME}, nor an id; "
            "`corehours bench list` shows the runs"
        )
    return directories_by_id[str(run)]


def select_run_directory(run: str | None, platform: str | None, benchmark: str | None, id: int | None) -> Path:
    """Return the directory of `run`, or of the run that `benchmark`, `platform` and `id` name.

    Unlike `find_run_directory`, this accepts a run that another tool created.
    """
    if (run and benchmark) or (not benchmark and (platform or id is not None)):
        raise UsageError("select a run either by its directory or id, or by `benchmark=` with `platform=` and `id=`")
    if benchmark:
        return frontends.find_named_run(platform, benchmark, id)
    if run and frontends.find_foreign_run(path := Path(run).expanduser()):
        return path
    return find_run_directory(run)
