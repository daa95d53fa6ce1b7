"""Derive the paths of a job's output files. sacct's StdOut and StdErr are sbatch's patterns, such as `slurm-%j.out`."""

import re

import polars as pl

from corehours.readers.rows import Rows

_NO_TASK_ID = "4294967294"  # Slurm's NO_VAL, which it substitutes for `%a` if a record has no single array index
_MARK = "\r"  # occurs in no value, because all line endings have been converted to LF
_MAX_PADDING = 10
_JOB_ID = pl.col("job_id")


def parse_output_path(rows: Rows, field_name: str) -> pl.Expr:
    """Return the path from the pattern in `field_name`, or from its expanded variant. An unknown path is null."""
    if rows.is_blank(field_name):
        path = rows.text(f"{field_name}_expanded")
    else:
        path = _expand_patterns(rows, field_name)
        work_directory = rows.text("workdir").str.strip_suffix("/")
        is_relative = ~path.str.starts_with("/") & work_directory.is_not_null()
        path = pl.when(is_relative).then(work_directory + "/" + path).otherwise(path)
    return pl.when(~(_JOB_ID.str.ends_with("]") & path.str.contains(_NO_TASK_ID)).fill_null(False)).then(path)


def _expand_patterns(rows: Rows, field_name: str) -> pl.Expr:
    """Substitute the `%` specifiers of `field_name`. The result is null if the record lacks the value of one."""
    patterns = rows.fields[field_name]
    distinct_patterns = patterns.drop_nulls().unique()
    distinct_templates = pl.Series([_build_template(pattern) for pattern in distinct_patterns], dtype=pl.String)
    jobs = rows.fields.with_columns(line=patterns.replace_strict(distinct_patterns, distinct_templates))
    path = pl.col("line")
    substitutions = _build_substitutions(rows)
    for token in distinct_templates.str.extract_all(f"{_MARK}[0-9]*.").explode().drop_nulls().unique():
        value = substitutions.get(token[-1], pl.lit(None, pl.String)).str.zfill(int(token[1:-1] or 0))
        has_token = path.str.contains(token, literal=True)
        expanded_path = pl.when(value.is_not_null()).then(
            path.str.replace_all(token, value.fill_null(""), literal=True)
        )
        jobs = jobs.with_columns(line=pl.when(has_token).then(expanded_path).otherwise(path))
    return pl.lit(jobs["line"])


def _build_template(pattern: str) -> str:
    """Return `pattern` with `_MARK` for the `%` of each specifier, so that a `%` in a substituted value stays text."""
    if "\\" in pattern:  # disables all specifiers
        return pattern.replace("\\", "")

    def mark_specifier(match: re.Match[str]) -> str:
        width, name = match.groups()
        if name is None:
            return "%"
        return f"{_MARK}{min(int(width or 0), _MAX_PADDING) if name in 'AaJjb' else ''}{name}"

    return re.sub("%%|%([0-9]{0,9})([AaJjbNnstuxrS])", mark_specifier, pattern)


def _build_substitutions(rows: Rows) -> dict[str, pl.Expr]:
    """Return the value of each specifier for a job's batch script."""
    # An array task and a component of a heterogeneous job have a number of their own, which only JobIDRaw shows.
    has_plain_id = _JOB_ID.cast(pl.UInt32, strict=False).is_not_null()
    raw_id = pl.when(has_plain_id).then(_JOB_ID).when(~_JOB_ID.str.ends_with("]")).then(rows.text("jobidraw"))
    full_id = rows.text("jobid")
    task_id = (
        pl.when(full_id.str.contains("^[0-9+]+$"))
        .then(pl.lit(_NO_TASK_ID))
        .otherwise(full_id.str.extract("_([0-9]+)$"))
    )
    return {
        "A": pl.when(full_id.is_not_null()).then(full_id.str.extract("^([0-9]+)_").fill_null(raw_id)),
        "a": task_id,
        "b": task_id.str.tail(1),
        "J": raw_id,
        "j": raw_id,
        "N": rows.text("nodelist").str.extract(r"^([\w.-]+)$"),
        "u": rows.text("user"),
        "x": rows.text("jobname"),
    }
