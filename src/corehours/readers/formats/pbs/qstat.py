"""Parse the output of `qstat -f`, as text or as JSON."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from corehours.errors import InputError
from corehours.readers import keyed
from corehours.readers.blocks import MAX_RECORD_BYTES
from corehours.readers.formats.pbs.attributes import convert_attributes
from corehours.readers.io.files import File
from corehours.readers.pasted_text import PasteCleaner
lazy from corehours.readers.json_scanner import InvalidJsonError, ValueScanner, iter_text_pieces

_PASTE_CLEANER = PasteCleaner("Job Id:", user_text="(?:Job_Name|_Path) = .*")
# A continuation line starts with a tab, which a terminal or an editor may have expanded to spaces.
_LINE_WRAP_PATTERN = r"(?m)\n(?:\t| {4,8}+(?!\S+ =(?: |$)))"

_VARIABLE_LIST_KEY = '"Variable_List":{\n'
_VARIABLE_LIST_PATTERN = r'\n([ \t]++)"Variable_List":\{(?:\n.*+)*?\n\1\}'
_INVALID_NUMBER_PATTERN = r'(?m)(\n[ \t]*+"[^"\n]++":\s*+)(-?0[0-9][0-9.]*|-?[0-9]+\.|-?\.[0-9]+|-?nan|-?inf)(,?)$'
# qstat prints one attribute per line, and PBS 18 does not escape the quotes in its value.
_STRING_WITH_QUOTES_PATTERN = r'(?m)(\n[ \t]++"[^"\n]++":[ \t]*+")([^"\n]*+".*)(",?)$'
_BACKSLASH_PATTERN = r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?'  # the group matches a valid escape


def is_qstat_text(head: str) -> bool:
    return _PASTE_CLEANER.matches_head(head, r"^ +[\w.]+ = ")


def is_qstat_json(head: str) -> bool:
    return bool(re.search(r'"pbs_version"\s*:', head))


def parse_text(content: str, _file: File) -> Iterator[keyed.Record]:
    text = _PASTE_CLEANER.clean_text(content)
    return keyed.parse_sections(text, f"(?m)^{_PASTE_CLEANER.anchor}", "    job_state = ", _parse_job_section)


def _parse_job_section(section: str) -> dict[str, Any]:
    # A space before a line wrap is part of the value, unless a terminal has padded every line.
    if section.partition("\n")[0].endswith(" "):
        section = "\n".join(line.rstrip(" ") for line in section.split("\n"))
    heading, _, body = re.sub(_LINE_WRAP_PATTERN, "", section).partition("\n")
    # Some versions print each time in two forms: `1704067200 (Mon Jan 01 00:00:00 UTC 2024)`.
    body = re.sub(r"time = ([0-9]+) \(.*", r"time = \1", body)
    attributes = ((name, value.rstrip(" ")) for name, value in re.findall(r"(?m)^    ([\w.]+) = (.*)", body))
    return convert_attributes(heading.removeprefix("Job Id:").strip(), attributes)


def parse_json(file: File) -> Iterator[keyed.Record]:
    scanner = ValueScanner(map(_repair_json, _align_pieces(iter_text_pieces(file))))
    try:
        for index, (job_id, job) in enumerate(_iter_jobs(scanner)):
            yield index, convert_attributes(job_id, _flatten_attributes(job))
    except (ValueError, TypeError, AttributeError) as error:
        cause = InvalidJsonError.from_error(error)
        raise InputError(f"{file.name}: {cause}; the text of `qstat -f` is more reliable") from error


def _align_pieces(pieces: Iterable[str]) -> Iterator[str]:
    """Move the boundaries of `pieces`, so that they divide nothing that `_repair_json` matches."""
    remainder = ""
    for piece in pieces:
        text = remainder + piece
        # Each line starts with its newline. A document that was compacted to one line is divided before a comma.
        boundary = max(text.rfind("\n"), 0) or max(text.rfind(',"'), 0)
        if (key_index := text.rfind(_VARIABLE_LIST_KEY)) >= 0:
            line_start = max(text.rfind("\n", 0, key_index), 0)
            variable_list = re.compile(_VARIABLE_LIST_PATTERN).match(text, line_start, boundary)
            if not variable_list and text[line_start:key_index].isspace():
                boundary = line_start
        if len(text) - boundary > MAX_RECORD_BYTES:
            raise InvalidJsonError(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
        remainder = text[boundary:]
        yield text[:boundary]
    yield remainder


def _repair_json(content: str) -> str:
    """Repair the invalid JSON that qstat often writes, above all in the user's environment, which is removed."""
    # The lines are kept, so that an error has the right line number.
    content = re.sub(
        _VARIABLE_LIST_PATTERN, lambda match: "\n" * match[0].count("\n") + '"Variable_List":null', content
    )
    content = re.sub(_INVALID_NUMBER_PATTERN, r'\1"\2"\3', content)
    content = re.sub(_BACKSLASH_PATTERN, lambda match: match[0] if match[1] else r"\\", content)
    return re.sub(_STRING_WITH_QUOTES_PATTERN, lambda match: match[1] + _escape_quotes(match[2]) + match[3], content)


def _escape_quotes(text: str) -> str:
    """Escape each quote in `text` that is not escaped yet, and a final backslash."""
    return re.sub(r'(\\.)|["\\]', lambda match: match[1] or f"\\{match[0]}", text)


def _iter_jobs(scanner: ValueScanner) -> Iterator[tuple[str, Any]]:
    """Yield each job with its id. There may be several responses, with shell prompts between them."""
    while scanner.skip_to("{"):
        for key in scanner.iter_keys():
            if key == "Jobs":
                yield from ((job_id, scanner.read_value()) for job_id in scanner.iter_keys())
            else:
                scanner.read_value()


def _flatten_attributes(job: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return the attributes of `job`, naming nested ones as the text does: `resources_used.mem`."""
    attributes = [(name, value) for name, value in job.items() if not isinstance(value, dict)]
    for name, resources in job.items():
        if isinstance(resources, dict):
            attributes += ((f"{name}.{resource}", value) for resource, value in resources.items())
    return attributes
