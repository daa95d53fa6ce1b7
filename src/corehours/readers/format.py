"""The interface that a file format implements."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

from corehours.readers.context import ReadContext, TableBatch
from corehours.readers.io.files import File
from corehours.readers.signatures import Signature

__all__ = ["Format", "TableBatch"]


@dataclass(frozen=True)
class Format:
    """A file format: `recognise` tests the head of a file, and `read` parses consecutive files of this format.

    `scheduler` is the prefix of the format's raw columns, and `format=` accepts it for all formats that share it.
    """

    name: str
    scheduler: str
    recognise: Callable[[str], bool]
    read: Callable[[Iterable[File], ReadContext], Iterable[TableBatch]]
    # For a source of several files: the paths in a directory or archive that have this format, whatever their content.
    member_pattern: re.Pattern[str] | None = None
    # Maps such a path to the directory of its source, where unrecognised files are skipped without a warning.
    get_directory: Callable[[str], str] | None = None
    # Maps a column to advice on how to export it, for the error that is raised when a source lacks it.
    column_hints: Mapping[str, str] = frozendict()
    _: KW_ONLY
    # What a member of a directory or archive must satisfy besides `recognise`. By default, `recognise` suffices.
    signature: Signature | None = None
    # Matches a file that corehours exported. Such a member is read only if no other member has a signature.
    export_signature: Signature | None = None
    # The reports are part of a job's output, so they have no signature: beside a log, they would repeat its jobs.
    is_embedded: bool = False
    # Advice on how to export complete timestamps, for the warning about incomplete ones.
    timestamp_hint: str | None = None
    # Maps the head pattern of an input that resembles this format, but is unusable, to the cause of the error.
    rejected_inputs: Mapping[str, str] = frozendict()
    # Only for the format of generic tables, which may be binary: tests whether a head is a table with any columns.
    is_table: Callable[[str], bool] | None = None

    def matches_member(self, file: File) -> bool:
        """Return whether the path or the head of `file` suggests this format."""
        return bool(self.member_pattern and self.member_pattern.search(file.name)) or self.recognise(file.head)

    def has_signature(self, file: File) -> bool:
        """Return whether `file` unambiguously has this format."""
        if self.is_embedded or (self.signature and not self.signature(file)):
            return False
        return self.matches_member(file)
