"""Run the examples of a manual page in an empty directory."""

import re
import shlex
import shutil
import sys

PROGRAMS = (
    "sh", "cat", "cc", "as", "ld", "date", "uname", "grep", "timeout", "head", "gzip", "awk", "find", "mkdir", "mv",
    "rm",
)  # fmt: skip
# On a noisy machine, `bench compare` may give a negative verdict, which is exit status 1.
WRAPPER_SCRIPT = f"""#!/bin/sh
{shlex.quote(sys.executable)} -m corehours "$@"
status=$?
[ "$status $1 $2" = "1 bench compare" ] || exit $status
"""


def find_blocks(page, language):
    """Return the fenced code blocks of `page` whose language matches the pattern `language`."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def save_named_blocks(page, directory):
    """Save each block that starts with `# NAME.yaml` or `# NAME.py` in `directory`, under that name."""
    for block in find_blocks(page, r"\w+"):
        if match := re.match(r"# (\w+\.(?:yaml|py))\n", block):
            (directory / match[1]).write_text(block)


def enter_empty_directory(directory, monkeypatch):
    """Change to `directory`, with a PATH that has `corehours` and PROGRAMS but no scheduler."""
    bin_directory = directory / "bin"
    bin_directory.mkdir()
    for name in PROGRAMS:
        (bin_directory / name).symlink_to(shutil.which(name))
    (bin_directory / "corehours").write_text(WRAPPER_SCRIPT)
    (bin_directory / "corehours").chmod(0o755)
    monkeypatch.setenv("PATH", str(bin_directory))
    monkeypatch.chdir(directory)
    return directory


def install_entry_points(directory, groups, monkeypatch):
    """Make `directory` an installed distribution with the entry points `groups`: {group: {name: target}}."""
    metadata_directory = directory / "toy-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: toy\nVersion: 1\n")
    lines = []
    for group, entries in groups.items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(directory)
