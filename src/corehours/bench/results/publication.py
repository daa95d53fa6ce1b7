"""Commit the results of a run to a git repository, in the layout of `export.ubench`."""

import os
from itertools import groupby
from pathlib import PurePosixPath

import polars as pl

from corehours.bench.results.comparison import RunSource, load_run
from corehours.bench.results.git_repository import ResultsRepository
from corehours.errors import InputError, UsageError, log_note
from corehours.export import ubench


def publish(
    run: RunSource | None = None,
    *,
    repository: str | os.PathLike[str] | None = None,
    remote: str | None = None,
    folder: str = "",
    message: str | None = None,
    push: bool = False,
) -> pl.DataFrame:
    """Commit the results of a run to a git repository, and return one row per benchmark.

    `run` is a `Run`, a `Trace`, a path or an id; the default is your latest run. `repository` is the working copy, by
    default $UBENCH_RESULTS_DIR. If it does not exist, it is cloned from `remote` or else created. The results replace
    the benchmark's previous ones in `results/FOLDER`, where FOLDER is `folder`; earlier revisions keep those, and
    `compare` accepts a revision. `message` is the commit message. With `push=True`, the commit is also pushed.

    Result columns: `benchmark`, `run`, `path`, `revision`.
    """
    tree_path = PurePosixPath("results", folder)
    git = ResultsRepository(repository, remote)
    if tree_path.is_absolute() or any(part.startswith(".") for part in tree_path.parts):
        raise UsageError(f"`folder=` must be a relative path within results/, without leading dots; got {folder!r}")
    if git.is_bare:
        raise UsageError(
            f"{git.directory} is a bare repository; pass it as `remote=`, and a working copy as `repository=`"
        )
    trace = load_run(run)
    exports = list(ubench.serialize_runs(trace.table("results"), trace.table("jobs"), trace.timezone))
    if push and not (git.remote or (git.exists and git.run_git("remote"))):
        raise UsageError(f"{git.directory} has no remote to push to; pass `remote=`, or set UBENCH_PUBLISH_REPOSITORY")
    if not git.exists:
        git.create_working_copy()
    rows = []
    for run_id, run_exports in groupby(exports, lambda export: export.run):
        by_path = {
            str(tree_path / ubench.encode_path_component(export.name) / ubench.RESULTS_FILE_NAME): export
            for export in run_exports
        }
        names = ", ".join(export.name for export in by_path.values())
        files = {path: export.files[ubench.RESULTS_FILE_NAME] for path, export in by_path.items()}
        revision = _commit_files(git, files, message or f"Add the results of {names}, run {run_id}")
        rows += [(export.name, run_id, path, revision) for path, export in by_path.items()]
    if push:
        _push_head(git, has_explicit_remote=bool(remote))
    return pl.DataFrame(rows, dict.fromkeys(("benchmark", "run", "path", "revision"), pl.String), orient="row")


def _commit_files(git: ResultsRepository, files: dict[str, bytes], message: str) -> str:
    """Write and commit `files`, and return the revision. Other changes, staged or not, stay out of the commit."""

    def has_changes(*paths: str) -> bool:
        return bool(git.run_git("status", "--porcelain", "--ignored", "--untracked-files=all", "--", *paths))

    for name, content in files.items():
        path = git.directory / name
        if path.resolve() != path:
            raise UsageError(f"{path} contains a symbolic link; choose another `folder=`")
        if path.is_file() and path.read_bytes() != content and has_changes(name):
            raise UsageError(f"{path} has uncommitted changes, which would be lost; commit or remove it")
    for name, content in files.items():
        ubench.write_file(git.directory / name, content)
    git.run_git("add", "--force", "--", *files)
    if has_changes(*files):
        git.run_git("commit", "--quiet", f"--message={message}", "--", *files)
    else:
        log_note("these results are already published")
    return git.run_git("rev-parse", "HEAD").decode().strip()


def _push_head(git: ResultsRepository, *, has_explicit_remote: bool) -> None:
    """Push to the remote that the user passed, else to one of the working copy, else to the site's default."""
    configured_remotes = git.run_git("remote").decode().split()
    if has_explicit_remote or not configured_remotes:
        target = str(git.remote)
    else:
        target = "origin" if "origin" in configured_remotes else configured_remotes[0]
    try:
        git.run_git("push", "--quiet", "--", target, "HEAD")
    except InputError as error:
        raise InputError(f"{error}. The commit is kept; if others have pushed, pull there and push again") from error
