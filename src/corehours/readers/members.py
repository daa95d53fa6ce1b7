"""Select the members of a directory or archive that are read. The result does not depend on their order."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from functools import cache, partial
from itertools import chain, islice, tee
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from corehours.errors import InputError, format_count, log_note, warn
from corehours.readers.context import ReadContext
from corehours.readers.format import Format
from corehours.readers.io.archives import READ_ERRORS
from corehours.readers.io.files import HEAD_BYTES, PARQUET_MAGIC, WORKBOOK_MAGIC, File, decode_head
from corehours.readers.io.spool import Spool, open_spool
from corehours.readers.registry import NESTED_FORMATS, STORE_FORMAT, TABLE_FORMAT, iter_formats

_MAX_PREAMBLE_LINES = 10
_MAX_LISTED_SERIES = 50
_NUMBER = re.compile("[0-9][0-9]*")  # `re` searches faster for a pattern that does not start with a repetition


class _Evidence(IntEnum):
    """Why a member may be read, strongest first. Of a directory or archive, only the strongest kind is read."""

    SIGNATURE = 0
    EXPORT = 1  # corehours wrote it, so it repeats the jobs of its source
    EMBEDDED = 2  # a report within a job's output
    PREAMBLE = 3  # a signature below a title or a prompt; all other files must be of the same kind
    TABLE = 4  # an export of `jobs`; or any Parquet file, because its head does not show its columns


_SKIP_CAUSES = {
    _Evidence.EXPORT: "exported by corehours, so it may repeat jobs",
    _Evidence.EMBEDDED: "a job's output, so it may repeat jobs",
    _Evidence.PREAMBLE: "unknown format",
    _Evidence.TABLE: "a table, so it may repeat jobs",
}


class _Match(NamedTuple):
    evidence: _Evidence
    format: Format

    @property
    def rank(self) -> tuple[_Evidence, str]:
        return self.evidence, self.format.name


class _SpooledFile:
    """A member whose content is kept until all other members have been examined."""

    def __init__(self, file: File, spool: Spool, keep_content: bool) -> None:
        self.name = file.name
        self._file = replace(file, head="", stream=io.BytesIO())
        start = spool.size
        chunks: Iterable[bytes] = iter(partial(file.stream.read, HEAD_BYTES), b"") if keep_content else ()
        if file.path and file.head.startswith(PARQUET_MAGIC):
            chunks = islice(chunks, 1)  # the reader opens the path
        try:
            spool.append_chunks(chunks)
        except (InputError, *READ_ERRORS) as error:
            message = str(error) if isinstance(error, InputError) else f"{file.name}: {error}"
            self._file = replace(self._file, error=file.error or message)
        self._open_stream = partial(spool.open_range, start, spool.size)

    def reopen_file(self) -> File:
        head = decode_head(self._open_stream().read(HEAD_BYTES))
        return replace(self._file, head=head, stream=self._open_stream())


def get_series(file_name: str) -> str:
    """Return the key of the files whose names differ only in digits, such as daily logs.

    Trying every format takes longer than parsing a daily log, so the previous format of a series is tried first.
    """
    return _NUMBER.sub("0", file_name)


def order_formats(formats: Iterator[Format], likely_format: Format | None) -> Iterator[Format]:
    """Move `likely_format` ahead in `formats`, but not before the tables, whose cells may quote any other format."""
    return chain([next(formats), likely_format], formats) if likely_format else formats


def check_text(file: File, requested_format: str | None = None) -> str | None:
    """Return an error message if `file` is empty, or if it is binary and cannot be read as a table."""
    if requested_format in (None, TABLE_FORMAT) and file.head.startswith((PARQUET_MAGIC, WORKBOOK_MAGIC)):
        return None
    if not file.head.strip():
        return f"{file.name}: the file is empty"
    if "\0" in file.head[:1024]:
        return f"{file.name}: binary data, not text; if it is text in UTF-16 without a BOM, save it as UTF-8"
    return None


class MemberSelector:
    """Selects members by their signatures, or by resemblance to `requested_format`, and reports the other members."""

    def __init__(self, context: ReadContext, requested_format: str | None) -> None:
        self.has_read_files = False  # from any source of the load
        self._source_map = context.source_map
        self._reads_stores = context.options.reads_stores
        self._requested_format = requested_format
        formats = (item for item in iter_formats() if requested_format in (None, item.name, item.scheduler))
        [self._formats] = tee(formats, 1)  # imports each module on first use
        self._format_by_series: dict[str, Format] = {}
        self._find_format = cache(lambda name: next((item for item in self._iter_formats() if item.name == name), None))
        self._auxiliary_files: set[str] = set()  # unknown files in a session or run, which are not reported
        self._source_directories: set[str] = set()  # those of `Format.get_directory`

    def select_members(self, root: str, files: Iterable[File]) -> Iterator[tuple[Format, File]]:
        """Yield the members of `root` that have a signature or, if there are none, those with the next best match."""
        format_names: set[str] = set()
        best_rank = (max(_Evidence), "~")
        preamble_formats: set[str | None] = set()
        deferred: list[tuple[_Match, _SpooledFile]] = []
        with open_spool() as spool:
            for file in files:
                if file.owner == STORE_FORMAT:
                    self._add_store(file)
                    if self._reads_stores:
                        format_names.add(STORE_FORMAT)
                    continue
                match = self._match_member(file)
                if not (match or format_names or None in preamble_formats) and file.head.strip():
                    match = self._match_below_preamble(file)
                    preamble_formats.add(match.format.name if match else None)
                if not match:
                    self._skip_unknown_file(file)
                elif match.evidence == _Evidence.SIGNATURE:
                    format_names.add(match.format.name if self._requested_format else file.owner or match.format.name)
                    yield self._accept_member(match.format, file)
                else:
                    best_rank = min(best_rank, match.rank)
                    may_be_read = not format_names and match.rank == best_rank
                    deferred.append((match, _SpooledFile(file, spool, keep_content=may_be_read)))
            for match, spooled in deferred:
                is_ambiguous = match.evidence == _Evidence.PREAMBLE and len(preamble_formats) > 1
                if format_names or match.rank != best_rank or is_ambiguous:
                    self._source_map.skipped_files[spooled.name] = f"{spooled.name}: {_SKIP_CAUSES[match.evidence]}"
                else:
                    yield self._accept_member(match.format, spooled.reopen_file())
        if len(format_names) > 1:
            log_note(
                f"{root} has {len(format_names)} formats, and totals include all: {', '.join(sorted(format_names))}"
            )

    def report_skipped_files(self) -> None:
        """List the skipped members in one warning, or raise InputError if no file was read."""
        messages_by_series = defaultdict(list)
        source_directories = set(map(PurePosixPath, self._source_directories))
        for name, message in self._source_map.skipped_files.items():
            if self._is_reported(name, source_directories):
                messages_by_series[get_series(message)].append(message)
        if not messages_by_series:
            return
        items = [
            f"{first} (and {len(others):,} similar)" if others else first
            for first, *others in messages_by_series.values()
        ]
        if len(items) > _MAX_LISTED_SERIES:
            items[_MAX_LISTED_SERIES:] = ["and others"]
        file_count = format_count(sum(map(len, messages_by_series.values())), "file")
        listing = f"{'; '.join(items)}. To read such a file, name it as a source or specify `format=`"
        if not self.has_read_files:
            raise InputError(f"nothing to read among {file_count}: {listing}")
        warn(f"skipped {file_count}: {listing}")

    def _is_reported(self, file_name: str, source_directories: set[PurePosixPath]) -> bool:
        if file_name.endswith("/") or file_name in self._auxiliary_files:
            return False
        is_unknown = self._source_map.skipped_files[file_name].endswith((": unknown format", ": the file is empty"))
        return not (is_unknown and source_directories and source_directories & set(PurePosixPath(file_name).parents))

    def _iter_formats(self) -> Iterator[Format]:
        return tee(self._formats, 1)[0]

    def _match_member(self, file: File) -> _Match | None:
        if file.error and not file.head:
            # Only the path can show that this is one of a source's files.
            owners = (item for item in self._iter_formats() if item.member_pattern and item.has_signature(file))
            return next((_Match(_Evidence.SIGNATURE, item) for item in owners), None)
        if check_text(file, self._requested_format):
            return None
        if self._requested_format:
            matches = (
                item
                for item in self._iter_formats()
                if item.is_embedded or item.matches_member(file) or (item.is_table and item.is_table(file.head))
            )
            return next((_Match(_Evidence.SIGNATURE, item) for item in matches), None)
        if file_format := self._find_signature(file):
            if file_format.is_table:
                return None if file.owner else _Match(_Evidence.TABLE, file_format)
            if file.owner and file_format.name not in (file.owner, *NESTED_FORMATS.get(file.owner, ())):
                message = f"{file.name}: {file_format.name} file in a directory of the format {file.owner}"
                self._source_map.skipped_files[file.name] = message
                return None
            is_export = file_format.export_signature and file_format.export_signature(file)
            return _Match(_Evidence.EXPORT if is_export else _Evidence.SIGNATURE, file_format)
        embedded = (item for item in self._iter_formats() if item.is_embedded and item.recognise(file.head))
        return None if file.owner else next((_Match(_Evidence.EMBEDDED, item) for item in embedded), None)

    def _find_signature(self, file: File) -> Format | None:
        # In a session or run, the path identifies the files of its format, of which there may be 100,000.
        owner = self._find_format(file.owner) if file.owner else None
        if owner and owner.member_pattern and owner.member_pattern.search(file.name):
            return owner
        series = get_series(file.name)
        likely_format = self._format_by_series.get(series)
        for candidate in order_formats(self._iter_formats(), likely_format):
            if candidate.has_signature(file):
                self._format_by_series[series] = candidate
                return candidate
        return None

    def _match_below_preamble(self, file: File) -> _Match | None:
        if file.owner or self._requested_format or check_text(file):
            return None
        lines = re.sub(r"(?m)^(?:> ?)+", "", file.head).split("\n", _MAX_PREAMBLE_LINES)
        for candidate in self._iter_formats():
            if candidate.recognise(file.head) and not candidate.is_table:
                heads = ("\n".join(lines[index:]) for index in range(len(lines)))
                has_signature = any(candidate.has_signature(replace(file, head=head)) for head in heads)
                return _Match(_Evidence.PREAMBLE, candidate) if has_signature else None
        return None

    def _accept_member(self, file_format: Format, file: File) -> tuple[Format, File]:
        if file.error:
            raise InputError(file.error)
        if file_format.get_directory:
            self._source_directories.add(file_format.get_directory(file.name))
        return file_format, file

    def _skip_unknown_file(self, file: File) -> None:
        if file.name in self._source_map.skipped_files:
            return
        self._source_map.skipped_files[file.name] = file.error or check_text(file) or f"{file.name}: unknown format"
        if file.owner and not file.error:
            self._auxiliary_files.add(file.name)

    def _add_store(self, marker_file: File) -> None:
        marker_path = Path(marker_file.name)
        if not marker_path.is_file():
            raise InputError(f"{marker_path.parent}: a store cannot be read inside an archive; extract it first")
        self._source_map.store_directories.append(marker_path.parent)
        self.has_read_files |= self._reads_stores
