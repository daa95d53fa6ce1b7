"""Distinguish JUBE definitions from native ones. A native run imports this, so it does not import the compiler."""

import re
from pathlib import Path

from corehours.bench.planning.options import RunOptions
from corehours.common import config_files
from corehours.errors import UsageError

# XML, a top-level key that only JUBE has, or a list of JUBE benchmarks.
_SYNTAX = re.compile(
    r"(?m)\A[\ufeff \t\r\n]*<|^(?:benchmark|step|parameterset|outpath) *:|^- .*\n +(?:outpath|step) *:"
)
_OPTIONS = ("tags", "include_path", "execute_only")


def is_definition(path: Path) -> bool:
    return path.suffix.lower() == ".xml" or bool(_SYNTAX.search(config_files.read_text(path)))


def reject_options(path: Path, options: RunOptions) -> None:
    """Raise UsageError if `options` has a JUBE-only option for `path`, which is another kind of definition."""
    for key in _OPTIONS:
        if options.get(key):
            raise UsageError(f"`{key}=` applies only to JUBE definitions, and {path} is not one")
