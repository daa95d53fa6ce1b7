"""Detect the format of each file."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from corehours.errors import InputError, UsageError, require_known
from corehours.readers.context import ReadContext
from corehours.readers.format import Format
from corehours.readers.io.files import File
from corehours.readers.members import MemberSelector, check_text, get_series, order_formats
from corehours.readers.registry import TABLE_FORMAT, iter_formats


def detect_formats(
    files: Iterable[File], context: ReadContext, requested_format: str | None
) -> Iterator[tuple[Format, File]]:
    """Yield each file that is to be read, with its format. `requested_format` is a format's name or `scheduler`.

    A file that the user named only has to resemble a format, and raises InputError if it does not. For the members of
    a directory or archive, see MemberSelector.
    """
    if context.options.mapping is not None:
        if requested_format not in (None, TABLE_FORMAT):
            raise UsageError(f"`mapping=` is for the format {TABLE_FORMAT}, not for {requested_format}")
        requested_format = TABLE_FORMAT
    if requested_format:
        known_names = (name for candidate in iter_formats() for name in (candidate.name, candidate.scheduler))
        require_known("format", [requested_format], known_names)
    context.requested_format = requested_format
    selector = MemberSelector(context, requested_format)
    for root, group in groupby(files, attrgetter("root")):
        if root is None:
            detected = _detect_named_files(group, requested_format)
        else:
            detected = selector.select_members(root, group)
        for file_format, file in detected:
            if not file_format.member_pattern:
                context.source_map.formats[file.name] = file_format.name
            yield file_format, file
            selector.has_read_files = True
    selector.report_skipped_files()


def _detect_named_files(files: Iterable[File], requested_format: str | None) -> Iterator[tuple[Format, File]]:
    format_by_series: dict[str, Format] = {}
    for file in files:
        series = get_series(file.name)
        format_by_series[series] = _detect_format(file, requested_format, format_by_series.get(series))
        yield format_by_series[series], file


def _detect_format(file: File, requested_format: str | None, likely_format: Format | None) -> Format:
    if file.frame is not None:
        return next(candidate for candidate in iter_formats() if candidate.is_table)
    if error := check_text(file, requested_format):
        raise InputError(error)
    if likely_format and likely_format.signature and not likely_format.signature(file):
        likely_format = None  # A mere resemblance must not take precedence over the formats before it.
    for candidate in order_formats(iter_formats(), likely_format):
        if requested_format == candidate.name:
            return candidate
        if not requested_format:
            _check_rejected_inputs(file, candidate)
        elif requested_format != candidate.scheduler:
            continue
        if candidate.recognise(file.head):
            return candidate
    for candidate in iter_formats():
        if not requested_format and candidate.is_table and candidate.is_table(file.head):
            return candidate  # its reader explains how to map the columns
    names = ", ".join(candidate.name for candidate in iter_formats())
    first_line = file.head.lstrip().partition("\n")[0][:60]
    raise InputError(f"{file.name}: unknown format, beginning {first_line!r}; the known formats are {names}")


def _check_rejected_inputs(file: File, file_format: Format) -> None:
    for pattern, cause in file_format.rejected_inputs.items():
        if re.match(pattern, file.head):
            raise InputError(f"{file.name}: {cause}")
