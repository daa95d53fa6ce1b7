"""Write the findings of `corehours explain` as a page of text."""

import shutil
import textwrap

import polars as pl

from corehours.common.escaping import escape_control_characters

_MAX_WIDTH = 120
_MIN_WIDTH = 40
_LABEL_WIDTH = 9
_LABELS = {"cpu": "CPU", "gpu": "GPU"}


def render_explanation(findings: pl.DataFrame) -> str:
    """Return a paragraph for each finding, with its topic in the margin. Directives are left as they are, to paste."""
    width = max(min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH), _MIN_WIDTH)
    lines = []
    for (topic,), rows in findings.group_by("topic", maintain_order=True):
        if topic == "next_time":
            lines += ["", "Next time, in place of the script's lines for these resources:", *rows["message"]]
            continue
        label = _LABELS.get(topic, topic.capitalize())
        for message in rows["message"]:
            lines += textwrap.wrap(
                escape_control_characters(message),
                width,
                initial_indent=label.ljust(_LABEL_WIDTH),
                subsequent_indent=" " * (_LABEL_WIDTH + 2),
                break_on_hyphens=False,
            )
            label = ""
    return "\n".join(lines) + "\n"
