"""The base class of all commands, and the parameter types that it recognizes."""

from contextlib import nullcontext
from pathlib import Path

import click

from corehours.cli.messages import MessageWriter
from corehours.cli.signals import make_reads_interruptible
from corehours.common.progress import track_progress
from corehours.errors import UsageError
lazy from corehours.site.discovery import find_site_file
lazy from corehours.site.site_file import SiteFile

# These types enable shell completion of paths. They validate nothing, because the library has better error messages.
SOURCE_PATH = click.Path(readable=False)  # Data to load, which may be a pipe or - for standard input.
INPUT_PATH = click.Path(readable=False)  # Any other input, such as a benchmark definition.
OUTPUT_PATH = click.Path(readable=False)


class BaseCommand(click.Command):
    """A command that prepares message translation and signal handling before it runs."""

    def invoke(self, ctx: click.Context) -> object:
        if writer := ctx.find_object(MessageWriter):
            writer.running_command = self
        # This imports Polars, so it is limited to commands that load a source. An empty tuple means a live query.
        if any(value is not None for value in _get_values(ctx, SOURCE_PATH)):
            make_reads_interruptible()
        if "site" in ctx.params and "force" not in ctx.params:  # Only `site init` may replace the site file.
            _protect_site_files(ctx)
        # This shows the elapsed time whenever the library has no task of its own.
        with track_progress("working") if "sources" in ctx.params else nullcontext():
            return super().invoke(ctx)


def get_input_paths() -> list[str]:
    """Return the paths that the running command reads, which its output must not overwrite."""
    values = _get_values(click.get_current_context(), SOURCE_PATH, INPUT_PATH)
    return [*(value if isinstance(value, tuple) else [value]) for value in values if value]


def _protect_site_files(context: click.Context) -> None:
    """Raise UsageError if an output would overwrite the site file or one of its tables."""
    for value in _get_values(context, OUTPUT_PATH):
        if isinstance(value, str) and (path := Path(value).expanduser()).is_file():
            site_path = find_site_file(context.params["site"])
            if site_path and any(map(path.samefile, SiteFile.from_path(site_path).list_files())):
                raise UsageError(f"{value} is part of the site and would be overwritten; choose another output file")


def _get_values(context: click.Context, *path_types: click.Path) -> list[str | tuple[str, ...] | None]:
    parameters = context.command.params
    return [context.params[str(parameter.name)] for parameter in parameters if parameter.type in path_types]
