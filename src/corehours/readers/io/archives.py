"""Iterate over the members of tar and zip archives, and reject path traversal and decompression bombs."""

import codecs
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from typing import IO, Any, NamedTuple

from corehours.common.units import format_bytes
from corehours.errors import InputError
from corehours.readers.io.scopes import ArchiveScopes
from corehours.readers.io.spool import Spool

ZIP_MAGIC = b"PK\3\4"
COMPRESSION_MODULES = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ\0": "lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd",
}
UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
READ_ERRORS = (
    OSError,
    EOFError,
    NotImplementedError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
)

MAX_COMPRESSION_RATIO = 200
MIN_LIMIT_BYTES = 1 << 30  # any file may expand to this size
PIPE_LIMIT_BYTES = 100 << 30  # for a stream of unknown size

_SPREADSHEET_MEMBERS = {"xl/workbook.xml", "META-INF/manifest.xml"}
_ZIP_ENCRYPTED_FLAG = 1
_HEADER_LAYER = -1  # counts the sizes that member headers declare

_ENCODING_MAGIC = (*COMPRESSION_MODULES, ZIP_MAGIC, *UTF16_BOMS)
_FIRST_CHUNK_BYTES = 1 << 11
_MAX_CHUNK_BYTES = 1 << 17


class Member(NamedTuple):
    path: str  # normalized; ends in a slash for a directory
    open_stream: Callable[[], IO[bytes]] | None  # None for a link
    link_target: str = ""


class DecompressionLimit:
    """Limits the number of bytes that a file expands to. A `compressed_size` of 0 means unknown."""

    def __init__(self, file_name: str, compressed_size: int) -> None:
        self._file_name = file_name
        self._max_bytes = PIPE_LIMIT_BYTES
        if compressed_size:
            self._max_bytes = max(compressed_size * MAX_COMPRESSION_RATIO, MIN_LIMIT_BYTES)
        self._bytes_by_layer: Counter[int] = Counter()

    def add_bytes(self, byte_count: int, layer: int = _HEADER_LAYER) -> None:
        """Count `byte_count` bytes, and raise InputError if the limit is exceeded.

        Each `layer` of nesting has a separate count, because the same bytes pass through all of them.
        """
        self._bytes_by_layer[layer] += byte_count
        if self._bytes_by_layer[layer] > self._max_bytes:
            raise InputError(
                f"{self._file_name}: it expands to over {format_bytes(self._max_bytes)}, which is the limit for its "
                "compressed size; if that is expected, extract it first"
            )


def needs_unpacking(head: bytes) -> bool:
    """Return whether `head` starts a compressed file, an archive or UTF-16 text."""
    return head.startswith(_ENCODING_MAGIC) or head[257:262] == b"ustar"


def iter_tar_members(
    archive_name: str, stream: IO[bytes], scopes: ArchiveScopes, spool: Spool, limit: DecompressionLimit
) -> Iterator[Member]:
    """Yield the members, and copy their content to `spool`. Of a truncated archive, the last member is partial.

    A tar archive has no index, and the marker file that excludes a member may come after that member.
    """
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 14) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would cache every header
            reject_path_traversal(archive_name, member.name, member.name)
            limit.add_bytes(member.size)
            path = posixpath.normpath(member.name) + ("/" if member.isdir() else "")
            scopes.add_path(path)
            if not scopes.get_scope(path).should_read(path):
                continue
            if member.issym():
                yield Member(path, None, posixpath.join(posixpath.dirname(path), member.linkname))
            elif member.islnk():
                yield Member(path, None, member.linkname)
            elif member.isfile() or member.isdir():
                start = spool.size
                try:
                    spool.append_chunks(_iter_chunks(archive.extractfile(member)) if member.isfile() else ())
                except (*READ_ERRORS, InputError):
                    yield Member(path, partial(spool.open_range, start, spool.size))
                    raise
                yield Member(path, partial(spool.open_range, start, spool.size))
    # A decompressor verifies its checksum only at the end of the stream.
    while stream.read(1 << 16):
        pass


def _iter_chunks(member_stream: Any) -> Iterator[bytes]:
    """Yield a member's content, or only the start of binary data. Chunks grow, as a truncated one is lost entirely."""
    chunk = member_stream.raw.read(_FIRST_CHUNK_BYTES)
    yield chunk
    if b"\0" not in chunk[:1024] or needs_unpacking(chunk):
        while chunk := member_stream.raw.read(min(len(chunk) * 4, _MAX_CHUNK_BYTES)):
            yield chunk


def iter_zip_members(
    archive_name: str, stream: IO[bytes], scopes: ArchiveScopes, spool: Spool, limit: DecompressionLimit
) -> Iterator[Member]:
    """Yield the members. The archive is copied to `spool`, as its index is at its end and `stream` is not seekable."""
    spool.append_chunks(iter(partial(stream.read, _MAX_CHUNK_BYTES), b""))
    archive = zipfile.ZipFile(spool.file)
    _validate_zip(archive_name, archive, limit)
    for member in archive.infolist():
        path = posixpath.normpath(member.filename.replace("\\", "/")) + ("/" if member.is_dir() else "")
        scopes.add_path(path)
        yield Member(path, partial(archive.open, member))


def _validate_zip(archive_name: str, archive: zipfile.ZipFile, limit: DecompressionLimit) -> None:
    if _SPREADSHEET_MEMBERS.intersection(archive.namelist()):
        raise InputError(f"{archive_name}: the file is a spreadsheet workbook; save the sheet as CSV")
    for member in archive.infolist():
        reject_path_traversal(archive_name, member.filename, member.filename.replace("\\", "/"))
        limit.add_bytes(member.file_size)
        if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
            raise InputError(f"{archive_name}: the archive is encrypted; extract it first")


def reject_path_traversal(archive_name: str, member_name: str, target_path: str) -> None:
    if re.match(r"/|\.\.(?:/|$)|[A-Za-z]:/", posixpath.normpath(target_path)):
        raise InputError(
            f"{archive_name}: the member {member_name!r} points outside the archive, so the archive is rejected"
        )
