"""Open sources as byte streams: files, directories, archives, standard input and in-memory documents."""

import codecs
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import IO, Any, Protocol, TypeIs

lazy import msgspec

from corehours.common.progress import BYTES, ProgressTask, hide_progress, track_progress
from corehours.errors import InputError, UsageError
from corehours.readers.io import archives, directories
from corehours.readers.io.archives import DecompressionLimit
from corehours.readers.io.scopes import ArchiveScopes, DirectoryLayout, Scope
from corehours.readers.io.spool import open_spool

Source = str | os.PathLike[str]
Document = Mapping[str, Any]  # a decoded JSON object

HEAD_BYTES = 1 << 16
PARQUET_MAGIC = "PAR1"
WORKBOOK_MAGIC = archives.ZIP_MAGIC.decode()  # all other zip files are unpacked
MAX_NESTING_DEPTH = 8

_STANDARD_INPUT = "standard input"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".ods")


class Frame(Protocol):
    """A data frame of Polars, eager or lazy, or of pandas."""

    @property
    def columns(self) -> Any: ...


@dataclass(slots=True)  # A frozen class is slow to create, and a directory may have 100,000 files.
class File:
    """An uncompressed file. Its `stream` can be read once, and only until the next file is requested."""

    name: str  # ends in a slash for a directory
    head: str  # the first HEAD_BYTES, decoded
    stream: IO[bytes]  # text in UTF-16 is converted to UTF-8
    root: str | None = None  # the directory or archive, as named by the user, that contains the file
    owner: str | None = None  # the format of the session, run or store that contains the file
    error: str | None = None  # the message for a member that cannot be read; its `head` may be partial
    path: Path | None = None  # set for a regular file that has the content of `stream`, and may be read instead
    frame: Frame | None = None  # set for a data frame, which has no `head` and no `stream`

    @property
    def is_member(self) -> bool:
        return self.root is not None


def open_text(stream: IO[bytes], errors: str = "replace") -> io.TextIOWrapper:
    """Decode `stream` as UTF-8 with an optional BOM and any line endings. All readers decode text through this."""
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors=errors)


def decode_head(head: bytes) -> str:
    """Return what `open_text` reads from `head`, without the cost of a stream."""
    text = head.removeprefix(codecs.BOM_UTF8).decode(errors="replace")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def is_path(source: object) -> TypeIs[Source]:
    return isinstance(source, str | os.PathLike)


def iter_files(sources: Iterable[Source | Frame], layouts: Iterable[DirectoryLayout] = ()) -> Iterator[File]:
    """Yield the uncompressed files of each distinct source. The source "-" is standard input.

    In directories and archives, hidden files are skipped, and so are the ignored paths of a directory that has one of
    `layouts`.
    """
    scope = Scope(tuple(layouts))
    frame_numbers = count(1)
    visited_names = set()
    sources = list(sources)
    with track_progress("reading", _sum_file_sizes(sources), BYTES) as progress:
        for source in sources:
            if not is_path(source):
                yield _create_frame_file(source, next(frame_numbers))
            elif (name := os.fspath(source)) not in visited_names:
                visited_names.add(name)
                yield from _iter_source(_Origin(name, scope, progress=progress))


def _sum_file_sizes(sources: Iterable[Source | Frame]) -> int | None:
    """Return the size of the paths among `sources`, or None if one of them is not a regular file."""
    try:
        statuses = [Path(name).expanduser().stat() for name in set(filter(is_path, sources))]
    except OSError, ValueError:
        return None
    return sum(status.st_size for status in statuses) if all(stat.S_ISREG(s.st_mode) for s in statuses) else None


def _create_frame_file(frame: Frame, number: int) -> File:
    if not any(hasattr(frame, name) for name in ("collect_schema", "__arrow_c_stream__")):
        raise UsageError(f"a source must be a path or a data frame, not {type(frame).__name__}")
    return File(f"frame {number}", "", io.BytesIO(), frame=frame)


def _iter_source(origin: _Origin) -> Iterator[File]:
    path = Path(origin.name).expanduser()
    with _convert_read_errors(origin.name):
        if origin.name == "-":
            with hide_progress() if sys.stdin.isatty() else nullcontext():
                yield from _unpack_file(replace(origin, name=_STANDARD_INPUT), sys.stdin.buffer)
        elif path.is_dir():
            yield from _iter_directory(str(path), origin.scope, origin.progress)
        else:
            yield from _iter_path(origin, path)


def unpack_stream(name: str, stream: IO[bytes]) -> Iterator[File]:
    """Yield the uncompressed files in `stream`, which may be plain, compressed or an archive."""
    return _unpack_file(_Origin(name, Scope()), stream)


def iter_documents(documents: Iterable[Document]) -> Iterator[File]:
    """Yield each document as a JSON file, so that the readers need no separate code path for dicts."""
    for number, document in enumerate(documents, 1):
        name = f"dict {number}"
        try:
            # NumPy's arrays and scalars have `tolist`.
            content = msgspec.json.encode(dict(document), enc_hook=lambda value: value.tolist())
        except (AttributeError, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{name}: it contains a value that is not JSON serializable ({error})") from error
        yield _Origin(name, Scope()).create_file(content[:HEAD_BYTES], io.BytesIO(content))


@dataclass(slots=True)
class _Origin:
    """Where a stream comes from. The fields other than `scope` and `progress` become those of its File."""

    name: str
    scope: Scope
    root: str | None = None
    error: str | None = None
    path: Path | None = None
    progress: ProgressTask | None = None  # counts the bytes of the stream, before any decompression

    def advance_progress(self, byte_count: int) -> None:
        if self.progress:
            self.progress.advance(byte_count)

    def create_file(self, head: bytes, stream: IO[bytes]) -> File:
        printable_name = os.fsencode(self.name).decode(errors="replace")
        return File(printable_name, decode_head(head), stream, self.root, self.scope.owner, self.error, self.path)

    def record_error(self, error: InputError) -> _Origin:
        """Return this origin with its first error. For a file that the user named, raise `error` instead."""
        if self.root is None:
            raise error
        return replace(self, error=self.error or str(error))


def _iter_path(origin: _Origin, path: Path) -> Iterator[File]:
    with _convert_read_errors(origin.name), path.open("rb") as stream:
        status = os.fstat(stream.fileno())
        is_rereadable = stat.S_ISREG(status.st_mode) and not path.is_relative_to("/dev")
        yield from _unpack_file(replace(origin, path=path if is_rereadable else None), stream, status.st_size)


def _iter_directory(directory: str, scope: Scope, progress: ProgressTask | None) -> Iterator[File]:
    has_files = False
    for name, member_scope, content, cause in directories.walk_directory(directory, scope, HEAD_BYTES):
        has_files |= not name.endswith("/")
        origin = _Origin(name, member_scope, directory, cause and f"{name}: {cause}", progress=progress)
        if content is None or archives.needs_unpacking(content):
            yield from _iter_path(origin, Path(name))
        else:
            origin.advance_progress(len(content))
            yield origin.create_file(content, io.BytesIO(content))
    if not has_files:
        raise InputError(f"{directory}: the directory has no files")


def _unpack_file(origin: _Origin, stream: IO[bytes], compressed_size: int = 0) -> Iterator[File]:
    return _Unpacker(DecompressionLimit(origin.name, compressed_size)).iter_files(origin, stream)


class _Unpacker:
    """Unpacks one stream recursively, under one decompression limit. No member is written to disk by its name.

    A member that cannot be unpacked is yielded with its `error`, because that matters only if the member is a log.
    """

    def __init__(self, limit: DecompressionLimit) -> None:
        self._limit = limit

    def iter_files(self, origin: _Origin, stream: Any, depth: int = 0, is_required: bool = False) -> Iterator[File]:
        """With `is_required`, an error in `stream` is raised, because it is an error in the user's archive."""
        name = origin.name
        head = b""
        try:
            if depth > MAX_NESTING_DEPTH:
                raise InputError(f"{name}: archives are nested more than {MAX_NESTING_DEPTH} deep, which is the limit")
            with _convert_read_errors(name):
                while len(head) < HEAD_BYTES and (chunk := stream.read1(HEAD_BYTES - len(head))):
                    head += chunk
        except InputError as error:
            if is_required:
                raise
            origin = origin.record_error(error)
        rewound: IO[bytes]
        if len(head) < HEAD_BYTES:
            self._limit.add_bytes(len(head), depth)
            origin.advance_progress(0 if depth else len(head))
            rewound = io.BytesIO(head)
        else:
            rewound = io.BufferedReader(_RewoundStream(origin, head, stream, self._limit, depth))
        is_workbook = head.startswith(archives.ZIP_MAGIC) and name.lower().endswith(_WORKBOOK_SUFFIXES)
        if is_workbook or not archives.needs_unpacking(head):
            yield (replace(origin, path=None) if depth else origin).create_file(head, rewound)
        elif head.startswith(archives.UTF16_BOMS):
            yield from self.iter_files(origin, io.BufferedReader(_Utf16Stream(rewound)), depth + 1)
        elif modules := [module for magic, module in archives.COMPRESSION_MODULES.items() if head.startswith(magic)]:
            with import_module(modules[0]).open(rewound) as decompressed:
                yield from self.iter_files(origin, decompressed, depth + 1)
        else:
            yield from self._iter_members(origin, rewound, head.startswith(archives.ZIP_MAGIC), depth)

    def _iter_members(self, origin: _Origin, stream: IO[bytes], is_zip: bool, depth: int) -> Iterator[File]:
        """List all members first, so that their scopes do not depend on their order."""
        scopes = ArchiveScopes(origin.scope.enter_archive())
        iter_members = archives.iter_zip_members if is_zip else archives.iter_tar_members
        members: list[archives.Member] = []
        with open_spool() as spool:
            try:
                with _convert_read_errors(origin.name):
                    members += iter_members(origin.name, stream, scopes, spool, self._limit)
                for path, _, link_target in members:
                    if link_target and scopes.get_scope(path).should_read(path):
                        archives.reject_path_traversal(origin.name, path, link_target)
            except InputError as error:
                origin = origin.record_error(error)
            for path, open_stream, _ in members:
                scope = scopes.get_scope(path)
                if not (open_stream and scope.should_read(path)):
                    continue
                member_origin = _Origin(f"{origin.name}/{path}", scope, origin.root or origin.name, origin.error)
                try:
                    with _convert_read_errors(member_origin.name), open_stream() as member_stream:
                        yield from self.iter_files(member_origin, member_stream, depth + 1, origin.root is None)
                except InputError as error:
                    origin = origin.record_error(error)
        if origin.error:
            yield origin.create_file(b"", io.BytesIO())


class _Utf16Stream(io.RawIOBase):
    """Converts UTF-16 with a BOM to UTF-8."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._text = io.TextIOWrapper(stream, encoding="utf-16", errors="replace", newline="")
        self._pending = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if byte_count := self._pending.readinto(buffer):
            return byte_count
        self._pending = io.BytesIO(self._text.read(HEAD_BYTES).encode())
        return self._pending.readinto(buffer)


class _RewoundStream(io.RawIOBase):
    """Replays `head`, which was already read from `stream`, and then continues with `stream`.

    At a `depth` above 0 the bytes come out of a container, and count against `limit`.
    """

    def __init__(self, origin: _Origin, head: bytes, stream: Any, limit: DecompressionLimit, depth: int) -> None:
        self._origin = origin
        self._head = io.BytesIO(head)
        self._stream = stream
        self._limit = limit
        self._depth = depth

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _convert_read_errors(self._origin.name):
            byte_count = self._head.readinto(buffer) or int(self._stream.readinto(buffer))
        if self._depth:
            self._limit.add_bytes(byte_count, self._depth)
        else:
            self._origin.advance_progress(byte_count)
        return byte_count


@contextmanager
def _convert_read_errors(name: str) -> Iterator[None]:
    """Convert I/O and decompression errors to an InputError that names the file."""
    try:
        yield
    except archives.READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or f"truncated or corrupt archive ({error})"
        raise InputError(f"{getattr(error, 'filename', None) or name}: {cause}") from error
