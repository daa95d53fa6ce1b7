"""The options and the argument parsing that the `bench` commands share."""

from pathlib import Path

import click

from corehours.cli.base_command import BaseCommand
from corehours.cli.options import SITE_OPTIONS
from corehours.errors import UsageError

_DEFINITION_EXTENSIONS = (".yaml", ".yml", ".xml")

CREATION_OPTIONS = (
    *SITE_OPTIONS,
    click.Option(["--account"], metavar="NAME", help="Account to charge."),
    click.Option(["--run-dir"], metavar="DIR", help="Run directory to create. Default: a new one in runs/."),
)
MAX_WAIT_OPTION = click.Option(
    ["--max-wait"], metavar="DURATION", help="Cancel the pending jobs when none has run for this long."
)
detach_option = click.option("--detach", is_flag=True, help="Return without waiting for the run to finish.")


class VariadicOption(click.Option):
    """A repeatable option that also takes several values at once, as in `-w 2 4`. It needs a `VariadicCommand`."""


class VariadicCommand(BaseCommand):
    """A command in which a `VariadicOption` consumes all arguments up to the next option or definition file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Rewrite `-w 2 4` as `-w 2 -w 4`, which Click can parse."""
        variadic_spellings = {*option.opts for option in self.params if isinstance(option, VariadicOption)}
        expanded_arguments: list[str] = []
        current_option = None
        for argument in args:
            if argument in variadic_spellings:
                current_option = argument
            elif argument.startswith("-") or _is_definition_file(argument):
                current_option = None
            elif current_option and expanded_arguments[-1] != current_option:
                expanded_arguments.append(current_option)
            expanded_arguments.append(argument)
        return super().parse_args(ctx, expanded_arguments)


def _is_definition_file(argument: str) -> bool:
    return argument.endswith(_DEFINITION_EXTENSIONS) and Path(argument).is_file()


def parse_percentage(_context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """Return `text` as a fraction: 5%, 5 and 0.05 all mean 0.05."""
    if text is None:
        return None
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        raise UsageError(f"--{option.name} is a percentage, such as 5%, not {text!r}") from None
    return number / 100 if "%" in text or number >= 1 else number
