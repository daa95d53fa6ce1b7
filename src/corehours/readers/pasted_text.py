"""Remove what email, ticket systems and web pages add to a command's output when it is pasted."""

import io
import re
from dataclasses import dataclass, replace

from corehours.readers.blocks import Block, Layout
from corehours.readers.io.files import File, open_text


@dataclass(frozen=True)
class PasteCleaner:
    """Removes indentation, `>` quoting, ANSI colour codes and non-breaking spaces from one kind of report.

    `anchor` matches a line of the report from its first column, so whatever precedes a match is the added margin.
    `user_text` matches a user-supplied value, such as a job name, together with its label. If the label is intact,
    the paste did not alter the value either, so the value is left unchanged.
    """

    anchor: str
    user_text: str

    def clean_text(self, content: str) -> str:
        if "\xa0" in content or "\x1b" in content:
            content = re.sub(rf"({self.user_text})|(\xa0)|\x1b\[[0-9;]*[mK]", _replace_artifact, content)
        anchor_match = re.search(rf"(?m)^([ \t>]{{0,40}}?)(?!(?<=>) ){self.anchor}", content)
        if anchor_match and (margin := anchor_match[1]):
            content = re.sub(f"(?m)^(?:{margin}|{margin.rstrip()}$)", "", content)
        return content

    def clean_block[L: Layout](self, block: Block[L]) -> Block[L]:
        return replace(block, pieces=[self.clean_text(piece.decode()).encode() for piece in block.pieces])

    def clean_file(self, file: File) -> File:
        """Clean `file` only if its anchor line was altered, because decoding can shift columns at byte offsets."""
        clean_head = self.clean_text(file.head)
        anchor_line = re.search(rf"(?m)^{self.anchor}.*", clean_head)
        if not anchor_line or f"\n{anchor_line[0]}" in f"\n{file.head}":
            return file
        content = self.clean_text(open_text(file.stream).read())
        return replace(file, head=clean_head, stream=io.BytesIO(content.encode()))

    def matches_head(self, head: str, *patterns: str) -> bool:
        """Return whether the cleaned `head` of a file contains the anchor and all `patterns`."""
        clean_head = self.clean_text(head)
        return all(re.search(pattern, clean_head, re.MULTILINE) for pattern in (f"^{self.anchor}", *patterns))


def _replace_artifact(match: re.Match[str]) -> str:
    """Keep user text (group 1), replace a non-breaking space (group 2) by a space, and drop a colour code."""
    if match[1]:
        return match[1]
    return " " if match[2] else ""
