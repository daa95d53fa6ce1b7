"""The command that combines several analyses into a report, or into a statement for each owner."""

from pathlib import PurePath
from typing import Any

import click

from corehours.cli.base_command import OUTPUT_PATH, BaseCommand
from corehours.cli.options import capacity_option
from corehours.cli.trace_loader import TRACE_OPTIONS, load_all_jobs
from corehours.errors import UsageError, log_note
from corehours.output.target import OutputTarget
lazy from corehours.output.display import Display
lazy from corehours.report.notes import read_notes
lazy from corehours.report.statements import validate_output_directory


@click.command(cls=BaseCommand, params=[*TRACE_OPTIONS])
@click.option(
    "-o",
    "file",
    required=True,
    type=OUTPUT_PATH,
    metavar="FILE|DIR",
    help="Write the report to this .html or .xlsx file, or the statements into this directory.",
)
@click.option("--split-by", metavar="COLUMN", help="Write a statement for each value of COLUMN, such as account.")
@click.option(
    "--output",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    help="Format in which --split-by lists the statements on standard output. Default: table.",
)
@capacity_option
@click.option("-m", "--notes", metavar="FILE", help="YAML file with a title, introduction, conclusion and comments.")
@click.option("--anonymize", is_flag=True, help="Replace user, account and job names, and attributes, by pseudonyms.")
def report(
    file: str,
    split_by: str | None,
    output_format: str | None,
    capacity: float | None,
    notes: str | None,
    anonymize: bool,
    **options: Any,
) -> None:
    """Write a report as HTML or xlsx, or a statement for each project or department.

    \b
    corehours report sacct.txt --capacity 4096 -o report.html
    corehours report --period 2026Q4 --split-by department -o statements
    """
    if notes and not options["sources"]:
        options["sources"] = _list_session_directories(notes)
    if split_by is not None:
        validate_output_directory(file)
    elif output_format:
        raise UsageError("--output formats the list of statements that --split-by prints; -o sets a report's format")
    else:
        _validate_report_file(file, [*options["sources"], notes] if notes else options["sources"])
    trace = load_all_jobs(options | {"by": split_by})  # A scheduler's own field is read only if an option names it.
    statements = trace.report(file, split_by=split_by, capacity=capacity, notes=notes, anonymize=anonymize)
    if statements is None:
        log_note(f"the report is in {file}")
    else:
        if output_format in (None, "table"):  # The two paths differ only in their extension.
            statements = statements.drop("xlsx_file")
        display = Display(trace.timezone, trace.currency)
        OutputTarget.from_options(output_format, None).write_result(statements, display, show_all_rows=True)


def _validate_report_file(file: str, input_paths: list[str]) -> None:
    has_path = OutputTarget.from_options("html", file, input_paths).path is not None
    if has_path and PurePath(file).suffix.lower() not in (".html", ".htm", ".xlsx"):
        raise UsageError(f"{file} must end in .html or .xlsx; for a PDF, print the HTML report from a browser")


def _list_session_directories(notes_file: str) -> list[str]:
    sessions = read_notes(notes_file).sessions
    return list(dict.fromkeys(str(session.directory) for session in sessions if session.directory))


COMMANDS = [report]
