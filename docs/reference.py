"""Generate the reference pages from the schema, the command line and the library."""

import inspect
import re
import textwrap
from annotationlib import Format
from pathlib import Path

import click

import corehours
from corehours.bench.planning.options import RunOptions, SiteOptions
from corehours.charts.plots import Plots
from corehours.cli import options
from corehours.cli.main import program
from corehours.model.schema import COLUMNS
from corehours.model.table_registry import TABLES

SHARED_OPTIONS = {
    "selection": options.SELECTION_OPTIONS,
    "source": options.SOURCE_OPTIONS,
    "site": options.SITE_OPTIONS,
    "output": options.OUTPUT_OPTIONS,
    "table": options.TABLE_OPTIONS,
}
TYPE_ALIASES = {
    "Source": 'The path of a file, directory, archive or store, as `str` or `Path`; or `"-"` for standard input',
    "SiteSpec": 'The path of a [site file](site.md), as `str` or `Path`; or `"none"`',
    "Frame": "A Polars frame, eager or lazy, or a pandas frame, with [a row for each job](tables.md#data-frames)",
    "Document": "A dict with Kronos results",
    "MappingSpec": "A [column mapping](tables.md#other-tables): a YAML file, a dict, or `NAME=COLUMN` pairs",
    "Names": "A name, a string of names separated by commas, or a list of names. An id may be an `int`",
    "TimeSpec": 'A `date`, a `datetime`, or text as for `--since`: `"2024-03-01T14:30"`, `"today"`, `"7d"`',
    "PointSpec": "A [point](sessions.md#points) as text or as a dict of its fields, or a list of alternatives",
    "DefinitionsSpec": "A [set](sessions.md#sets-of-durations): a built-in name, a YAML file, or its content as a dict",
    "ClassSpec": '`"NAME=REGEX"`, a list of those, or a dict from names to regular expressions',
    "PathOrName": "A path as `str` or `Path`, or the name of a platform or of an UncleBench benchmark",
    "Definitions": "A `PathOrName`, or a list of them",
    "NodeSpec": 'A value of [`-w`](clusters.md#choosing-nodes), such as `"all4"`, or a list of them',
    "Assignments": 'A dict from names to values, or a list of `"NAME=VALUE,VALUE"`',
    "RunSource": "A source with benchmark results, a run id, a `Run` or a `Trace`",
    "ProgressCallback": "A function that receives a `Counter` of the cases by state, after each poll",
}


def format_table(headings, rows):
    escaped_rows = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    header, *lines = (f"| {' | '.join(row)} |" for row in (headings, *escaped_rows))
    return "\n".join([header, "|---" * len(headings) + "|", *lines])


def generate_columns_page():
    yield "# Columns"
    yield (
        "A column name has the same meaning in every table and result. An unknown value is null, never 0. Files have\n"
        "timestamps in ISO 8601 and UTC, and the terminal shows them in `--timezone`. The origin is the first job\n"
        "start or recorded event. `make docs` generates this page from the schema."
    )
    rows = ((f"`{name}`", kind.unit, description) for name, (kind, description) in sorted(COLUMNS.items()))
    yield format_table(["Column", "Unit", "Meaning"], rows)
    yield "## The tables of a trace"
    rows = (
        (f"`{table}`", " ".join(f"`{column}`" for column in spec.columns))
        for table, spec in TABLES.items()
        if spec.is_public
    )
    yield format_table(["Table", "Columns"], rows)


def iter_command_contexts(parent):
    """Yield the Click context of each visible command below `parent`, recursively."""
    for name in parent.command.list_commands(parent):
        command = parent.command.get_command(parent, name)
        if not command.hidden:
            context = click.Context(command, parent, name)
            yield context
            if isinstance(command, click.Group):
                yield from iter_command_contexts(context)


def describe_options(parameters, context):
    """Return the table row of each visible option. The key is equal for options that commands share."""
    records = ((option, option.get_help_record(context)) for option in parameters if isinstance(option, click.Option))
    return {(option.name, option.help): (f"`{record[0]}`", record[1]) for option, record in records if record}


def get_command_name(context):
    return context.command_path.removeprefix("corehours ")


def generate_command_section(context):
    option_rows = describe_options(context.command.params, context)
    group_links = []
    for group, parameters in SHARED_OPTIONS.items():
        shared_keys = describe_options(parameters, context).keys()
        if shared_keys <= option_rows.keys():
            group_links.append(f"[{group}](#{group}-options)")
            option_rows = {key: row for key, row in option_rows.items() if key not in shared_keys}
    yield f"## {get_command_name(context)}"
    yield f"`{' '.join([context.command_path, *context.command.collect_usage_pieces(context)])}`"
    for text in filter(None, (context.command.help, context.command.epilog)):
        for paragraph in inspect.cleandoc(text).split("\n\n"):
            # Click marks a preformatted paragraph with \b.
            yield textwrap.indent(paragraph[2:], "    ") if paragraph.startswith("\b") else paragraph
    if option_rows:
        yield format_table(["Option", "Meaning"], option_rows.values())
    if group_links:
        yield f"Shared options: {', '.join(group_links)}."


def generate_commands_page():
    root = click.Context(program, info_name="corehours")
    contexts = {get_command_name(context): context for context in iter_command_contexts(root)}
    yield "# Commands"
    yield (
        "[Using the command](using.md) explains sources, selections and output, and [columns](columns.md) explains\n"
        "the results. `make docs` generates this page from the commands' `--help`."
    )
    rows = (
        (f"[`{name}`](#{name.replace(' ', '-')})", context.command.get_short_help_str(999))
        for name, context in contexts.items()
    )
    yield format_table(["Command", "Purpose"], rows)
    for context in contexts.values():
        yield from generate_command_section(context)
    for group, parameters in SHARED_OPTIONS.items():
        yield f"## {group.capitalize()} options"
        yield format_table(["Option", "Meaning"], describe_options(parameters, root).values())


def format_signature(name, member):
    if isinstance(member, property):
        return f"{name}: {inspect.get_annotations(member.fget, format=Format.STRING)['return']}"
    signature = inspect.signature(member, annotation_format=Format.STRING)
    signature = signature.replace(parameters=[each for each in signature.parameters.values() if each.name != "self"])
    return name + signature.format(max_width=116 - len(name), quote_annotation_strings=False)


def generate_api_section(title, prefix, owner, names=None):
    """Document the functions and properties `names` of `owner`; by default, all its public ones."""
    yield f"## {title}"
    if inspect.isclass(owner):
        yield inspect.getdoc(owner)
    for name in names or vars(owner):
        member = getattr(owner, name)
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
            yield f"### `{prefix}.{name}`"
            yield f"```py\n{format_signature(f'{prefix}.{name}', member)}\n```"
            yield inspect.getdoc(member)


def format_keyword_table(typed_dict):
    """Document each key that `typed_dict` itself declares, by its trailing comment."""
    keys = re.findall(r"(?m)^    (\w+): (.*?)  # (.*)", inspect.getsource(typed_dict))
    return format_table(["Keyword", "Type", "Meaning"], ((f"`{key}`", f"`{type}`", text) for key, type, text in keys))


def generate_python_page():
    bench, charts = corehours.bench, corehours.charts
    yield "# Python"
    yield (
        "Each [command](commands.md) is one function or method, with its options as keyword arguments. It returns a\n"
        "Polars data frame with the [same columns](columns.md). `--from` and `--to` are `start` and `end`,\n"
        "`--class` is `filter(label=...)`, and a percentage is a fraction. Notes go to the logger `corehours` at the\n"
        "level INFO. The researcher's guide has an [example](researchers.md#in-a-notebook). `make docs` generates\n"
        "this page from the source."
    )
    yield "## Types"
    yield "`pl` is Polars. The signatures use these aliases:"
    yield format_table(["Alias", "Accepts"], ((f"`{name}`", text) for name, text in TYPE_ALIASES.items()))
    yield from generate_api_section("Loading and measuring", "corehours", corehours, ["load", "import_into", "measure"])
    yield from generate_api_section("Example data", "corehours", corehours, ["write_examples"])
    store_functions = [name for name in corehours.__all__ if "store" in name.split("_")]
    yield from generate_api_section("Store maintenance", "corehours", corehours, store_functions)
    yield from generate_api_section("The site file", "corehours", corehours, ["init_site", "check_site"])
    yield from generate_api_section("Trace", "trace", corehours.Trace)
    yield from generate_api_section("Charts of a trace", "trace.plot", Plots)
    yield from generate_api_section("Charts of a result", "corehours.charts", charts, charts.__all__)
    yield from generate_api_section("Chart", "chart", charts.Chart, ["save", "spec"])
    yield from generate_api_section("Benchmarks", "corehours.bench", bench, bench.__all__)
    yield "### SiteOptions"
    yield format_keyword_table(SiteOptions)
    yield "### RunOptions"
    yield "These include `SiteOptions`."
    yield format_keyword_table(RunOptions)
    yield from generate_api_section("Run", "run", bench.Run)
    yield from generate_api_section("Node lists", "corehours.nodes", corehours.nodes, ["expand", "fold", "count"])
    yield "## Errors"
    yield "`CorehoursError` is the base class of the other errors."
    names = ("CorehoursError", "InputError", "UsageError", "SchedulerError", "CorehoursWarning")
    yield format_table(["Class", "Meaning"], ((f"`{name}`", getattr(corehours, name).__doc__) for name in names))


PAGES = {
    Path(__file__).with_name("columns.md"): generate_columns_page,
    Path(__file__).with_name("commands.md"): generate_commands_page,
    Path(__file__).with_name("python.md"): generate_python_page,
}


def render_page(path):
    return "\n\n".join(PAGES[path]()) + "\n"


if __name__ == "__main__":
    for page_path in PAGES:
        page_path.write_text(render_page(page_path), "utf-8")
