"""Remove command lines and environments from jobs, because they often contain passwords and tokens."""

import re
from collections.abc import Iterable

import polars as pl

from corehours.model.table_registry import TABLES

# Matches a raw field of any format or version, whatever its scheduler's prefix.
_SENSITIVE_FIELD = re.compile(r"submit_?line|command|cmd|args|argv|argument|env|variable_list|executable|(?<!de)script")
# Skips variable assignments, and captures the file name of the program.
_PROGRAM_PATTERN = r"""^\s*(?:\w+=(?:"[^"]*"|'[^']*'|[^\s"'])*\s+)*(?:[\w.+~/-]*/)?([\w.+-]+)(?:\s|$)"""


def list_sensitive_columns(columns: Iterable[str]) -> list[str]:
    """Return the raw fields among `columns` that hold a command line, a script or an environment."""
    return [name for name in columns if name not in TABLES["jobs"].columns and _SENSITIVE_FIELD.search(name)]


def remove_command_lines(jobs: pl.DataFrame) -> pl.DataFrame:
    """Drop the sensitive columns. A name that is the command line, as in LSF and GNU time, becomes the program's."""
    sensitive_columns = list_sensitive_columns(jobs.columns)
    commands = [name for name in sensitive_columns if name.endswith("command") and jobs.schema[name] == pl.String]
    if commands:
        jobs = jobs.with_columns(
            pl.when(pl.any_horizontal(pl.col(name) == pl.col(command) for command in commands))
            .then(pl.col(name).str.extract(_PROGRAM_PATTERN))
            .otherwise(name)
            .alias(name)
            for name in jobs.columns
            if re.fullmatch(r"name|\w+_job_?name", name)
        )
    return jobs.drop(sensitive_columns)
