"""Parse the attribute listings of `qstat -f` and pbsnodes, without Polars."""

import re
from collections.abc import Iterator

from corehours.schedulers import commands

type Attributes = dict[str, str]


def query_nodes(option: str) -> dict[str, Attributes]:
    """Return the attributes of each host if `option` is `-a`, or of each vnode if it is `-av`."""
    with commands.capture_output(["pbsnodes", option]) as stdout:
        return dict(parse_blocks(stdout.read().decode(errors="replace"), heading_prefix=r"(?=\S)"))


def parse_blocks(listing: str, heading_prefix: str) -> Iterator[tuple[str, Attributes]]:
    """Yield the heading and attributes of each block: indented `key = value` lines, which continue after a tab."""
    for block in re.split(f"(?m)^{heading_prefix}", listing.replace("\n\t", ""))[1:]:
        yield block.partition("\n")[0].strip(), dict(re.findall(r"(?m)^ +([\w.]+) = (.*?) *$", block))
