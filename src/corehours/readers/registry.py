"""The registry of file formats. A new built-in format is one module and one entry in MODULES."""

import re
from collections.abc import Iterator
from importlib import import_module
lazy from importlib.metadata import entry_points

from corehours.model import schema
from corehours.readers.format import Format
from corehours.readers.io.scopes import DirectoryLayout

MODULES = (
    "corehours.readers.formats.table",
    "corehours.readers.formats.run",
    "corehours.readers.formats.workload",
    "corehours.readers.formats.ubench",
    "corehours.readers.formats.measurement",
    "corehours.readers.formats.kronos",
    "corehours.readers.formats.radical",
    "corehours.readers.formats.slurm.sacct_json",
    "corehours.readers.formats.slurm.scontrol_jobcomp",
    "corehours.readers.formats.sge.accounting",
    "corehours.readers.formats.sge.command_output",
    "corehours.readers.formats.pbs.accounting",
    "corehours.readers.formats.pbs.command_output",
    "corehours.readers.formats.lsf.accounting",
    "corehours.readers.formats.lsf.command_output",
    "corehours.readers.formats.htcondor",
    "corehours.readers.formats.arc.diag",
    "corehours.readers.formats.arc.usage_records",
    "corehours.readers.formats.arc.arcstat",
    "corehours.readers.formats.workflows",
    "corehours.readers.formats.gnutime",
    "corehours.readers.formats.swf",
    "corehours.readers.formats.slurm.sacct_text",
)

STORE_FORMAT = "store"
TABLE_FORMAT = "table"

# The directories that are one source, in which only that format's files are read. They are not attributes of `Format`,
# because they apply before detection, when no format module has been imported. The first match applies.
DIRECTORY_LAYOUTS = (
    DirectoryLayout(STORE_FORMAT, re.compile(r"corehours-store\.json"), re.compile(r"^(?!corehours-store\.json$)")),
    # Except for the measurements, the subdirectories of a run contain job scripts and working directories.
    DirectoryLayout(
        "run",
        re.compile(r"corehours-run\.jsonl"),
        re.compile(r"^(?!(?:benchmark-[0-9]+\.[^/]*/)?(?:measured/.*)?$).*/"),
    ),
    DirectoryLayout("ubench", re.compile(r"ubench\.log"), re.compile(r"(?:^|/)[0-9]{6}_[^/]+/")),
    DirectoryLayout(
        "kronos",
        re.compile(r"statistics\.(?:kresults|krf)"),
        re.compile("(?!)"),
        directory_pattern=re.compile(r"(?:^|/)job-[0-9]+/$"),
    ),
    # A session. Ignored are the task output in a pilot's sandbox, and the archived copies of that sandbox.
    DirectoryLayout(
        "radical",
        re.compile(r"[ptu]mgr\.[0-9]+\.(?:prof|json)|pilot\.[0-9]+\.prof\.t\w+"),
        re.compile(r"(?:^|/)pilot\.[0-9]+(?:/.*(?<!\.prof)(?<!/)|\.(?:prof|log)\.t\w+)$"),
        linked_directories=re.compile(r"pilot\.[0-9]+|r[pe]\.session\..*"),
    ),
    # A pilot's sandbox without its session
    DirectoryLayout("radical", re.compile(r"(?:agent[._]0|bootstrap_[01])\.prof"), re.compile(r"(?<!\.prof)(?<!/)$")),
)
# For the format of such a directory, the other formats that it contains.
NESTED_FORMATS = {"run": ("measure",)}


def iter_formats() -> Iterator[Format]:
    """Yield the built-in formats in detection order, then those of the `corehours.formats` entry points."""
    for module in MODULES:
        yield from import_module(module).FORMATS
    for entry_point in entry_points(group="corehours.formats"):
        yield entry_point.load()


def has_raw_column(text: str) -> bool:
    """Return whether `text` may name a raw column, which has a format's prefix and requires `all_columns`."""
    prefixes = {match[1] for match in re.finditer(r"\b([a-z0-9]+)_\w+", text) if match[0] not in schema.COLUMNS}
    return bool(prefixes) and any(file_format.scheduler in prefixes for file_format in iter_formats())
