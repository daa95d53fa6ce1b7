"""The git repository of published results."""

import io
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from corehours.bench import frontends
from corehours.bench.planning.credentials import redact_credentials
from corehours.common.subprocesses import CommandError, run_command
from corehours.errors import InputError, UsageError, log_note
from corehours.export.ubench import RESULTS_FILE_NAME
from corehours.readers.io.files import File, unpack_stream

# A comparison may run inside a git hook, where these point to the hook's repository.
_UNSET_VARIABLES = dict.fromkeys(
    ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_PREFIX")
)


class ResultsRepository:
    """`directory` is the working copy, and `remote` is where it is cloned from and pushed to."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, remote: str | None = None) -> None:
        if not directory:
            # The site's default remote belongs to the site's default directory only.
            directory, default_remote = frontends.get_repository_defaults()
            remote = remote or default_remote
        if remote and Path(remote).expanduser().exists():
            remote = str(Path(remote).expanduser().resolve())
        self.directory = Path(directory).expanduser().resolve()
        self.remote = remote
        self._is_verified = False

    @property
    def is_bare(self) -> bool:
        return (self.directory / "HEAD").is_file() and (self.directory / "objects").is_dir()

    @property
    def exists(self) -> bool:
        return (self.directory / ".git").exists() or self.is_bare

    def create_working_copy(self) -> None:
        """Clone `remote`, or initialize an empty repository if there is none."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot create the repository {self.directory}: {error.strerror}") from error
        if self.remote:
            self._execute_git("clone", "--quiet", "--", self.remote, ".")
            log_note(f"cloned the results repository into {self.directory}")
        else:
            self._execute_git("init", "--quiet")
            log_note(f"created the results repository in {self.directory}")

    def run_git(self, *arguments: str, check: bool = True) -> bytes:
        """Run git in the repository and return its output. With `check=False`, a failure returns no output."""
        if not self._is_verified:
            self._require_repository_root()
            self._is_verified = True
        return self._execute_git(*arguments, check=check)

    def _require_repository_root(self) -> None:
        """Raise InputError if git would use an enclosing repository, as it does when `.git` is incomplete."""
        output = self._execute_git("rev-parse", "--absolute-git-dir" if self.is_bare else "--show-toplevel")
        root = Path(os.fsdecode(output.removesuffix(b"\n")))
        if root.resolve() != self.directory:
            raise InputError(
                f"{self.directory} is not a valid git repository, so git would use {root}; "
                "remove its incomplete .git, or pass another `repository=`"
            )

    def _execute_git(self, *arguments: str, check: bool = True) -> bytes:
        command = ["git", "--literal-pathspecs", "-C", str(self.directory), *arguments]
        try:
            process = run_command(command, environment=_UNSET_VARIABLES, check=False)
        except CommandError as error:
            raise UsageError(f"the results repository requires git: {error}") from error
        if process.returncode == 0:
            return process.stdout
        if not check:
            return b""
        lines = (process.stderr or process.stdout).decode(errors="replace").splitlines()
        message = " ".join(*line.split() for line in lines if not line.startswith("hint:"))
        raise InputError(f"{self.directory}: git {arguments[0]} failed: {redact_credentials(message)}")

    def list_commits(self, revision: str) -> list[str]:
        """Return the commit that `revision` names, or those of a range such as `v1..HEAD`; none if it is unknown."""
        if not self.exists and self.remote:
            self.create_working_copy()
        if not self.exists or not revision:
            return []
        limit = [] if ".." in revision else ["--max-count=1"]
        return self.run_git("rev-list", *limit, "--end-of-options", revision, "--", check=False).decode().split()

    def iter_result_files(self, commits: list[str], subdirectory: str) -> Iterator[File]:
        """Yield each distinct version of each results file below results/`subdirectory` in `commits`, oldest first."""
        seen_blobs = set()
        tree_path = str(PurePosixPath("results", subdirectory))
        for commit in reversed(commits):
            for entry in self.run_git("ls-tree", "-r", "-z", commit, "--", tree_path).split(b"\0")[:-1]:
                metadata, path = entry.decode(errors="replace").split("\t", 1)
                _mode, _type, blob = metadata.split()
                if PurePosixPath(path).name == RESULTS_FILE_NAME and blob not in seen_blobs:
                    seen_blobs.add(blob)
                    yield from unpack_stream(
                        f"{commit[:12]}:{path}", io.BytesIO(self.run_git("cat-file", "blob", blob))
                    )
