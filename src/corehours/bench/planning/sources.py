"""Fetch a benchmark's sources into its resource directory. Each fetch is atomic, and no URL passes through a shell."""

import base64
import getpass
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote, urlsplit
lazy import http.client
lazy import urllib.error
lazy import urllib.request

from corehours.bench.planning.credentials import find_credentials, redact_credentials
from corehours.common import config_files
from corehours.common.atomic_write import replace_atomically
from corehours.common.config_files import build_input_error
from corehours.common.subprocesses import CommandError, run_command
from corehours.errors import InputError, UsageError, log_note, warn
from corehours.schedulers.backend import SHELL

_PROTOCOLS_BY_KEY = {"url": "https", "path": "local", "git": "git", "svn": "svn"}
_ORIGINS_DIRECTORY = ".origins"  # in the resource directory; it records what each target was fetched from
_SVN_PEG_REVISION = re.compile(r"@([0-9]+|HEAD|\{[^/]*\})?$")
_SVN_MISSING_PATH = re.compile("E170000|E160013")
_SOCKET_TIMEOUT = 60
_COMMAND_TIMEOUT = 24 * 3600  # for a clone, an export or a post-fetch command, which may be a build


@dataclass(frozen=True)
class Source:
    """A file or directory to fetch. `target` and the paths in `links` and `commands` are in the resource directory."""

    protocol: str
    address: str  # a URL or a local path; empty if the source only runs `commands`
    target: str
    defined_at: str  # file and line, for error messages
    revision: str = ""
    branch: str = ""
    sha256: str = ""
    user: str = ""
    links: tuple[tuple[str, str], ...] = ()  # (link, link target), created after the fetch
    commands: tuple[tuple[str, str], ...] = ()  # (working directory, shell command), run after the fetch


class FetchResult(NamedTuple):
    path: str
    state: Literal["fetched", "present"]
    sha256: str | None  # None for a directory


def get_base_name(address: str) -> str:
    """Return the last path component of a URL, an scp-style address or a path."""
    return re.split("[/:]", redact_credentials(address).partition("?")[0].rstrip("/"))[-1]


def parse_source(node: Any, definition_directory: Path) -> Source:
    """Parse one item of `sources` in a native definition."""
    nodes = config_files.require_mapping(node, "a source", (*_PROTOCOLS_BY_KEY, "name", "revision", "sha256"))
    fields = {key: config_files.require_text(value, key).strip() for key, value in nodes.items()}
    address_keys = [key for key in _PROTOCOLS_BY_KEY if fields.get(key)]
    if len(address_keys) != 1:
        raise build_input_error(node, f"a source requires exactly one of {', '.join(_PROTOCOLS_BY_KEY)}")
    assert isinstance(node, config_files.YamlMapping)
    [key] = address_keys
    sha256 = fields.get("sha256", "").lower()
    if sha256 and key not in ("url", "path"):
        raise build_input_error(node, f"a `{key}` source takes a `revision`, not a `sha256`")
    if (sha256 or key == "url") and not re.fullmatch("[0-9a-f]{64}", sha256):
        raise build_input_error(node, "a `url` requires, and a `path` may have, a `sha256` of 64 hexadecimal digits")
    address = fields[key]
    base_name = get_base_name(_SVN_PEG_REVISION.sub("", address) if key == "svn" else address)
    target = fields.get("name") or base_name.removesuffix(".git")
    if key == "path":
        address = str(definition_directory / Path(address).expanduser())
    return Source(_PROTOCOLS_BY_KEY[key], address, target, node.location, fields.get("revision", ""), sha256=sha256)


def require_fetched(sources: Iterable[Source], resource_directory: Path, fetch_arguments: str) -> None:
    """Raise UsageError if a source is missing or modified. `fetch_arguments` complete the suggested command."""
    for source in sources:
        if not _is_fetched(source, resource_directory):
            target = resource_directory / source.target
            raise UsageError(f"{target} is missing or has changed; run: corehours bench fetch {fetch_arguments}")


def fetch_sources(sources: Iterable[Source], resource_directory: Path) -> list[FetchResult]:
    """Fetch `sources`. A download, or a source with a revision or a checksum, is skipped if it is up to date."""
    return [_fetch_source(source, resource_directory) for source in sources]


def _fetch_source(source: Source, resource_directory: Path) -> FetchResult:
    relative_paths = map(Path, [source.target, *(*link for link in source.links)])
    if any(path.is_absolute() or ".." in path.parts for path in relative_paths):
        raise InputError(f"{source.defined_at}: {source.target} is outside the resource directory {resource_directory}")
    target = resource_directory / source.target
    is_immutable = source.revision or source.sha256 or source.protocol == "https"
    if is_immutable and _is_fetched(source, resource_directory):
        return FetchResult(str(target), "present", _compute_sha256(target))
    try:
        resource_directory.mkdir(parents=True, exist_ok=True)
        if source.address:
            _replace_target(source, resource_directory)
        _run_post_fetch_steps(source, resource_directory)
        _record_origin(source, resource_directory, _describe_origin(source))
    except (OSError, http.client.HTTPException, ValueError, CommandError) as error:
        # The cause is dropped, because a traceback would show its unredacted message.
        raise InputError(redact_credentials(f"{source.defined_at}: cannot fetch {source.address}: {error}")) from None
    return FetchResult(str(target), "fetched", _compute_sha256(target))


def _is_fetched(source: Source, resource_directory: Path) -> bool:
    """Return whether the target exists, and has the checksum or else the address and revision of `source`."""
    target = resource_directory / source.target
    if not target.exists():
        return False
    if source.sha256:
        return _matches_checksum(source, target)
    try:
        return _get_origin_path(source, resource_directory).read_text("utf-8") == _describe_origin(source)
    except FileNotFoundError:
        # Another tool or an earlier release fetched it. Only a directory with its name vouches for the revision.
        return not source.revision or f"/{source.revision}/" in source.target


def _describe_origin(source: Source) -> str:
    if source.protocol == "local":
        return ""
    return "\n".join([source.protocol, redact_credentials(source.address), source.branch, source.revision])


def _get_origin_path(source: Source, resource_directory: Path) -> Path:
    return resource_directory / _ORIGINS_DIRECTORY / hashlib.sha256(os.fsencode(source.target)).hexdigest()


def _record_origin(source: Source, resource_directory: Path, origin: str) -> None:
    path = _get_origin_path(source, resource_directory)
    if source.protocol == "local":
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(exist_ok=True)
        path.write_text(origin, "utf-8")


def _replace_target(source: Source, resource_directory: Path) -> None:
    target = resource_directory / source.target
    if target == resource_directory:
        raise ValueError("the source has no file name")
    log_note(f"fetching {redact_credentials(source.address)}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(target) as staging_path:
        _FETCHERS[source.protocol](source, staging_path)
        if not _matches_checksum(source, staging_path):
            raise ValueError(f"its SHA-256 is {_compute_sha256(staging_path)}, expected {source.sha256}")
        _record_origin(source, resource_directory, "incomplete")  # until the post-fetch steps have succeeded
        # A rename cannot replace a non-empty directory. The previous version is deleted with the staging directory.
        if target.exists():
            target.rename(staging_path.with_name("previous"))


def _run_post_fetch_steps(source: Source, resource_directory: Path) -> None:
    """Create the links of `source`, and run its commands."""
    for link_name, link_target in source.links:
        link = resource_directory / link_name
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(resource_directory / link_target, link.parent))
    for subdirectory, command in source.commands:
        _run_tool([SHELL, "-c", command], working_directory=resource_directory / subdirectory)


def _compute_sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _matches_checksum(source: Source, path: Path) -> bool:
    return not source.sha256 or _compute_sha256(path) == source.sha256


def _run_tool(command: list[str | Path], working_directory: Path | None = None, stdin: bytes = b"") -> None:
    """Run `command`. Its stderr is redacted before it is truncated, because a truncated URL is not recognized."""
    process = run_command(
        command, working_directory=working_directory, stdin=stdin, timeout=_COMMAND_TIMEOUT, check=False
    )
    if process.returncode:
        stderr = redact_credentials(" ".join(process.stderr.decode(errors="replace").split()))
        raise CommandError(f"{command[0]} failed (exit status {process.returncode}): {stderr[-500:]}")


def _read_password(source: Source) -> str:
    return getpass.getpass(f"Password of {source.user} for {redact_credentials(source.address)}: ")


def _download_file(source: Source, staging_path: Path) -> None:
    url = redact_credentials(source.address)
    user, _, password = map(unquote, find_credentials(source.address).partition(":"))
    scheme = urlsplit(url).scheme
    if scheme == "ftp" and user:  # urllib logs in with the credentials in an FTP URL, but not in an HTTP URL
        url = url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
        user = ""
    allowed_schemes = ("https",) if source.user or user else ("https", "http", "ftp")
    if scheme not in allowed_schemes:
        raise ValueError("the URL must start with https://")
    if scheme != "https" and not source.sha256:
        warn(f"the download of {redact_credentials(source.address)} is neither encrypted nor verified by a checksum")
    request = urllib.request.Request(url)
    if source.user:
        user = source.user
        password = _read_password(source)
    if user:
        credentials = base64.b64encode(f"{user}:{password}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {credentials}")
    try:
        response = urllib.request.build_opener().open(request, timeout=_SOCKET_TIMEOUT)
    except urllib.error.HTTPError as error:
        error.close()  # it holds the connection
        raise
    with response, staging_path.open("wb") as file:
        shutil.copyfileobj(response, file)
        # `length` is the part of Content-Length that was not received.
        if getattr(response, "length", None):
            raise ValueError("the download is incomplete")


def _copy_path(source: Source, staging_path: Path) -> None:
    Path(source.address).resolve().copy(staging_path, follow_symlinks=False, preserve_metadata=True)


def _clone_git(source: Source, staging_path: Path) -> None:
    if source.revision.startswith("-"):
        raise ValueError(f"{source.revision} is not a valid revision")
    options = [f"--branch={source.branch}"] if source.branch else []
    _run_tool(["git", "clone", "--quiet", *options, "--", source.address, staging_path])
    if source.revision:
        _run_tool(["git", "checkout", "--quiet", source.revision, "--"], working_directory=staging_path)


def _export_svn(source: Source, staging_path: Path) -> None:
    options = [f"--revision={source.revision}"] if source.revision else []
    password = b""
    if source.user:
        options += ["--non-interactive", "--no-auth-cache", "--password-from-stdin", f"--username={source.user}"]
        password = _read_password(source).encode()
    elif os.isatty(0):
        # svn's stdin is a pipe, so by default it would not prompt on the user's terminal.
        options.append("--force-interactive")

    def export_url(url: str) -> None:
        _run_tool(["svn", "export", "--quiet", *options, "--", url, staging_path], stdin=password)

    if _SVN_PEG_REVISION.search(source.address):
        export_url(source.address)
        return
    # The peg revision says when the path had this name: at the revision, or else now.
    try:
        export_url(f"{source.address}@{source.revision}")
    except CommandError as error:
        if not source.revision or not _SVN_MISSING_PATH.search(str(error)):
            raise
        export_url(f"{source.address}@HEAD")


_FETCHERS = {"https": _download_file, "local": _copy_path, "git": _clone_git, "svn": _export_svn}
