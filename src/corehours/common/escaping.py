"""Escape users' text for a terminal, a spreadsheet and Markdown."""

import csv
import io
import json
import re

# Both patterns are valid in Python and in Polars.
# Text that a spreadsheet would evaluate. A signed number, or an option such as -O2, cannot call a function.
# Such text matches after apostrophes too, so that removing one apostrophe always reverses the escaping.
FORMULA_PATTERN = r"^('*(?:\s*[=@]|[\t\r]|\s*[-+](?:\+|(?s:.*)(?:[^\w .,:=/+-]|[^eE]\+))))"
MARKDOWN_PATTERN = r"([\\`*_\[\]<>|&~$])"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace control and bidirectional formatting characters, which a terminal would interpret, by escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def serialize_column(output_format: str, name: str, values: list[str] | list[int]) -> str:
    """Serialize one column of `values` without importing Polars."""
    if output_format == "json":
        return json.dumps([{name: value} for value in values]) + "\n"
    if output_format == "csv":
        buffer = io.StringIO()
        cells = ([re.sub(FORMULA_PATTERN, r"'\1", str(value))] for value in (name, *values))
        csv.writer(buffer, lineterminator="\n").writerows(cells)
        return buffer.getvalue()
    texts = [escape_control_characters(str(value)) for value in values]
    if output_format == "markdown":
        return "".join(
            f"| {cell} |\n" for cell in (name, "---", *(re.sub(MARKDOWN_PATTERN, r"\\\1", text) for text in texts))
        )
    return "".join(f"{text}\n" for text in texts)
