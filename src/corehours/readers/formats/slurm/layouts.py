"""The layout of sacct's text, detected from its header or from a known field order."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from corehours.errors import InputError
from corehours.readers.formats.slurm import fields
from corehours.readers.formats.slurm.record_syntax import RecordSyntax

_MAX_PREAMBLE_LINES = 200  # that may precede the header
_MAX_INSPECTED_LENGTH = 20_000  # of a line, during detection
# Column names that are not sacct's: such a file is a table that needs a mapping.
_FOREIGN_HEADER_PATTERN = r'(?:[,;\t|]?+ ?"?[A-Za-z][\w ()/.-]*+"?){3,}'

_DEFAULT_ORDER = ("jobid", "jobname", "partition", "account", "alloccpus", "state", "exitcode")
_DEFAULT_WIDTHS = (12, 10, 10, 10, 10, 10, 8)
_DEFAULT_RECORD_PATTERN = (
    rf"(?=.{{12}} )\s*{fields.ID_PATTERN}\s.{{25,}}\s[0-9]+K? +{fields.STATE_PATTERN} +(?:[0-9]+:[0-9]+)?\s*"
)
# fmt: off
_XDMOD_HEAD = ("jobid", "jobidraw", "cluster", "partition")
_XDMOD_MIDDLE = (
    "account", "group", "gid", "user", "uid", "submit", "eligible", "start", "end", "elapsed", "exitcode", "state",
    "nnodes", "ncpus", "reqcpus", "reqmem",
)
# fmt: on
_XDMOD_TAIL = ("timelimit", "nodelist", "jobname")
_APEL_HEAD = ("jobid", "jobname", "user", "group", "start", "end", "elapsed")
_APEL_TAIL = ("partition", "ncpus", "nnodes", "nodelist", "maxrss", "maxvmsize", "state")
# The field orders that are read without a header. Those of XDMoD and APEL differ between their versions.
_HEADERLESS_ORDERS = (
    (*_XDMOD_HEAD, "qos", *_XDMOD_MIDDLE, "reqtres", "alloctres", *_XDMOD_TAIL),
    (*_XDMOD_HEAD, *_XDMOD_MIDDLE, "reqtres", "alloctres", *_XDMOD_TAIL),
    (*_XDMOD_HEAD, *_XDMOD_MIDDLE, "reqgres", "reqtres", *_XDMOD_TAIL),
    (*_APEL_HEAD, "totalcpu", *_APEL_TAIL),
    (*_APEL_HEAD, "cputimeraw", *_APEL_TAIL),
    _DEFAULT_ORDER,
)


@dataclass(frozen=True)
class Layout:
    """The fields of a file, and how they are separated: by `delimiter`, or by the `widths` of a fixed-width table."""

    field_names: tuple[str, ...]
    delimiter: str = ""
    trailing_cell_count: int = 0  # empty cells after the last field, from `sacct -p` or from a spreadsheet
    widths: tuple[int, ...] = ()
    is_quoted: bool = False
    is_single_cell: bool = False  # a spreadsheet stored each line in one cell, and appended its own delimiters
    is_padded: bool = False  # the cells are surrounded by spaces
    record_prefix = b""

    @property
    def has_byte_offsets(self) -> bool:
        return bool(self.widths)

    @property
    def is_spreadsheet(self) -> bool:
        return self.delimiter in (",", ";", "\t")

    @property
    def syntax(self) -> RecordSyntax:
        return RecordSyntax(self.field_names, self.delimiter, self.trailing_cell_count, self.is_padded)

    def split_line(self, line: str) -> list[str]:
        """Split `line` into cells, and remove a spreadsheet's quotes. A line with invalid quoting has no cells."""
        if not (self.is_spreadsheet or self.is_quoted):
            if self.is_single_cell:
                line = line.rstrip(",;\t")
            return _unquote_cell(line).split(self.delimiter)
        if '"' not in line or len(self.delimiter) > 1:
            return line.split(self.delimiter)
        try:
            return next(csv.reader([line], delimiter=self.delimiter, strict=True, skipinitialspace=True))
        except csv.Error:
            return []


def _unquote_cell(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') and cell.endswith('"') else cell


def is_sacct_text(head: str) -> bool:
    """Return whether `head` looks like sacct's text, even if its layout is unknown."""
    lines = _split_head(head)
    if any(map(parse_header, lines)):
        return True
    return any(map(_is_plausible_record, lines[:5])) and not re.fullmatch(_FOREIGN_HEADER_PATTERN, lines[0])


def has_signature(head: str) -> bool:
    """Return whether `head` starts with a header in sacct's own spelling, or with a record in a known field order."""
    first_line = head.lstrip("\n").partition("\n")[0]
    layout = parse_header(first_line)
    if layout is None:
        return _is_plausible_record(first_line) and _detect_headerless_layout(first_line, [first_line]) is not None
    if first_line.lstrip().startswith(("|", "#")):  # a Markdown table or a comment
        return False
    has_id = bool(re.search(r"\bJobID(?:Raw)?\b", first_line))
    has_state = bool(re.search(r"\bState\b", first_line))
    if layout.delimiter == " ":
        return has_id and bool(re.match(r"\s*.*\n\s*-[- ]*\n", head))
    if layout.delimiter == "|":
        return has_id or (has_state and {"elapsed", "end", "user"} <= set(layout.field_names))
    return has_id and has_state


def _is_plausible_record(line: str) -> bool:
    duration_or_state = f"(?:{fields.DURATION_PATTERN}|COMPLETED|FAILED|CANCELLED|TIMEOUT|RUNNING|PENDING)"
    if not re.search(rf"(?:^|[|,;\t ]){duration_or_state}(?:[|,;\t]| +\d+:\d)", line):
        return False
    return "|" in line or bool(re.match(rf'\s*"?{fields.ID_PATTERN}"?[,;\t ]', line))


def _split_head(head: str) -> list[str]:
    return head.split("\n", _MAX_PREAMBLE_LINES)[:_MAX_PREAMBLE_LINES]


def detect_layout(file_name: str, head: str) -> tuple[Layout, int]:
    """Return the layout of the file that starts with `head`, and the number of lines before its first record."""
    lines = _split_head(head)
    for index, line in enumerate(lines):
        if layout := parse_header(line):
            if not layout.delimiter.strip(" "):
                layout = _detect_fixed_width_layout(file_name, layout, line, lines[index + 1 :])
            _require_job_marker(f"{file_name}, line {index + 1}", layout)
            return layout, _find_first_record(lines[:index], layout)
    for index, line in enumerate(lines[:10]):
        if layout := _detect_headerless_layout(line, lines[index:-1] or [line]):
            # Skip a title, but not an invalid record, which must be reported.
            record_indices = (i for i, text in enumerate(lines[:index]) if text.count(layout.delimiter) > 4)
            return layout, next(record_indices, index)
    raise InputError(
        f"{file_name}: sacct's fields without a header, in no known order; run sacct without --noheader, or add a "
        "first line such as JobID|State|Elapsed|NCPUS"
    )


def _find_first_record(lines_above_header: list[str], layout: Layout) -> int:
    """Return the line index of the first record, which is above the header if a spreadsheet has been sorted."""
    min_value_count = max(len(layout.field_names) // 3, 2) + 1
    for index, record in enumerate(_match_sample_lines(lines_above_header, layout)):
        if sum(map(bool, record.values())) >= min_value_count:
            return index
    return len(lines_above_header) + 1


def parse_header(line: str) -> Layout | None:
    """Return the layout that `line` declares, or None if it is not a header."""
    delimiter = _detect_header_delimiter(line)
    if delimiter is None:
        return None
    is_padded = f"{delimiter} " in line.strip(" ") or line.startswith(" ")
    line = line.strip(" \ufeff")
    layout = Layout(
        (),
        delimiter,
        is_quoted=line.count('"') > 2,
        is_single_cell=delimiter == "|" and line.endswith((",", ";", "\t")),
        is_padded=is_padded,
    )
    titles = line.split() if delimiter == " " else layout.split_line(line)
    names = [fields.resolve_field_name(title) for title in titles]
    while names and not names[-1]:
        names.pop()
    if not _is_plausible_header(names, delimiter):
        return None
    return replace(layout, field_names=_make_column_names(names), trailing_cell_count=len(titles) - len(names))


def _detect_header_delimiter(line: str) -> str | None:
    """Return the most frequent separator next to the field names in `line`, or None if it cannot be a header."""
    words = list(re.finditer("[A-Za-z]+", line[:_MAX_INSPECTED_LENGTH]))
    field_words = [word for word in words if word[0].lower() in fields.ALL_FIELDS or word[0].lower() == "job"]
    # A pasted sacct command contains field names too.
    if not field_words or re.search(r"\bsacct\b|=|%[0-9]|\\\s*$|^\s*[->]|-o ", line):
        return None
    separators = Counter(
        separator
        for left, right in pairwise(words)
        if (left in field_words or right in field_words)
        and (separator := line[left.end() : right.start()].strip('" _'))
    )
    if separators:
        return separators.most_common(1)[0][0]
    return " " if len(words) > 1 else "|"


def _is_plausible_header(names: list[str], delimiter: str) -> bool:
    field_count = sum(name in fields.ALL_FIELDS for name in names)
    if field_count * 2 < len(names) or (field_count < 2 and names not in (["jobid"], ["jobidraw"])):
        return False
    # Words separated by spaces could be a sentence, so they need stronger evidence.
    return delimiter != " " or field_count == len(names) or any(name in fields.ID_FIELDS for name in names)


def _make_column_names(names: list[str]) -> tuple[str, ...]:
    """Return `names` as identifiers that are unique, not empty and not reserved."""
    identifiers = [re.sub(r"\W+", "_", name) for name in names]
    unique_names = (
        name if name and name not in identifiers[:index] else f"column{index + 1}"
        for index, name in enumerate(identifiers)
    )
    return tuple(f"{name}_" if name in fields.RESERVED_COLUMNS else name for name in unique_names)


def _detect_fixed_width_layout(file_name: str, layout: Layout, header: str, lines_below: list[str]) -> Layout:
    """Return a fixed-width layout if a line of dashes follows `header`, and otherwise the space-delimited `layout`."""
    next_line = next((line for line in lines_below if line.strip()), "")
    if re.fullmatch(r"\s*-[- ]*", next_line) and len(next_line.split()) == len(layout.field_names):
        return Layout(layout.field_names, widths=parse_column_widths(next_line))
    if "  " in header.strip():
        raise InputError(
            f"{file_name}: the line of dashes under the header, which gives the column widths, is missing or truncated"
        )
    return layout


def parse_column_widths(dash_line: str) -> tuple[int, ...]:
    """Return the column widths that the line under a table's header gives. Any indentation widens the first."""
    column_ends = [-1, *(dashes.end() for dashes in re.finditer("-+", dash_line))]
    return tuple(end - previous_end - 1 for previous_end, end in pairwise(column_ends))


def _require_job_marker(location: str, layout: Layout) -> None:
    if not set(layout.field_names) & {*fields.ID_FIELDS, *fields.JOB_ONLY_FIELDS}:
        raise InputError(
            f"{location}: without JobID, jobs cannot be distinguished from their steps; add it to sacct's --format"
        )


def _match_sample_lines(lines: list[str], layout: Layout) -> list[dict[str, str | None]]:
    if layout.widths or not lines:
        return []
    matches = layout.syntax.match_records(_prepare_samples(lines), layout.field_names)
    return [
        {name: record[name].strip(" ") if record["is_valid"] else None for name in layout.field_names}
        for record in matches.to_dicts()
    ]


def _prepare_samples(lines: list[str]) -> pl.Series:
    return pl.Series([line.replace('"', "")[:_MAX_INSPECTED_LENGTH] for line in lines])


def _detect_headerless_layout(first_line: str, lines: list[str]) -> Layout | None:
    """Return the known layout that matches `first_line` and fits `lines` best, or None if there is none."""
    if re.fullmatch(_DEFAULT_RECORD_PATTERN, first_line):
        has_default_length = 66 <= len(first_line.rstrip()) <= 76
        return Layout(_DEFAULT_ORDER, widths=_DEFAULT_WIDTHS) if has_default_length else None
    candidates = [
        Layout(field_names, delimiter, trailing_cell_count=1)
        for delimiter in "|,;\t"
        for field_names in _HEADERLESS_ORDERS
        if first_line.count(delimiter) >= len(field_names) - 1
    ]
    first_sample = _prepare_samples([first_line])
    best_layout = None
    best_score = 0
    for layout in candidates:
        # Splitting lines into fields is slow, so skip the layouts that cannot win or do not match the first line.
        max_score = (len(layout.field_names) + 1) * len(lines[:50])
        if max_score <= best_score or not first_sample.str.contains(f"^{layout.syntax.record_pattern}$").item():
            continue
        scores = [_compute_match_score(record, layout) for record in _match_sample_lines(lines[:50], layout)]
        if scores[0] and sum(scores) > best_score:
            best_layout, best_score = layout, sum(scores)
    return best_layout


def _compute_match_score(matched_fields: dict[str, str | None], layout: Layout) -> int:
    """Return how well a line's values fit `layout`, or 0 if they do not. The field count alone proves nothing."""
    record = {name: value or "" for name, value in matched_fields.items()}
    if any(record.get(name) == "" for name in ("jobid", "state", "end", "elapsed")):
        return 0
    # The default order can match a longer record if JobName takes all the additional fields.
    is_longer_record = "end" not in record and layout.delimiter in record["jobname"] and len(record["jobname"]) > 150
    if is_longer_record or "=" in record.get("reqgres", ""):
        return 0
    # XDMoD has two orders with 25 fields. Only the later has a TRES list in the first of the two that differ.
    if "qos" not in record and "=" in record.get("reqtres", ""):
        return len(layout.field_names) + 1
    return len(layout.field_names)
