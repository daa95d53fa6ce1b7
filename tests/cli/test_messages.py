"""The translation of Python parameters in the library's messages to options."""

import ast
import re

import click
import pytest

from corehours.cli.main import program
from corehours.cli.messages import translate_parameters
from support.samples import MONTH_END, ROOT

SOURCE_DIRECTORY = ROOT / "src" / "corehours"
PLACEHOLDER = "placeholder"
# The parameters that a message inserts at run time, as in f"`{key}=`", by file.
DYNAMIC_PARAMETERS = {
    "analysis/benchmarks/comparison.py": ["threshold", "noise"],
    "analysis/options.py": [],  # The keywords of the calls to `require_at_most_one`, which the scan finds.
    "bench/frontends/jube/detection.py": ["tags", "include_path", "execute_only"],
    "bench/planning/platforms.py": ["partition", "account"],
    "model/filters.py": ["user", "account", "queue", "uid", "name"],
    "simulation/scenarios.py": ["capacity_scale", "load_scale"],
    "site/mail_settings.py": ["threshold", "gpu_threshold", "interval", "sender", "domain", "smtp_server", "starttls"],
}


def find_command(command_path):
    command = program
    for name in command_path.split():
        command = command.get_command(click.Context(command), name)
    return command


def list_option_spellings(command):
    if isinstance(command, click.Group):
        return [*list_option_spellings(command.get_command(None, name)) for name in command.list_commands(None)]
    return [*parameter.opts for parameter in command.params if isinstance(parameter, click.Option)]


def iter_message_parameters(path):
    """Yield the parameters that the strings in `path` name, apart from those in docstrings."""
    source = path.read_text("utf-8")
    if "`" not in source and "require_at_most_one" not in source:
        return
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    f_string_parts = {*node.values for node in nodes if isinstance(node, ast.JoinedStr)}
    for node in nodes:
        text = ""
        if isinstance(node, ast.JoinedStr):
            text = "".join(part.value if isinstance(part, ast.Constant) else PLACEHOLDER for part in node.values)
        elif isinstance(node, ast.Constant) and node not in docstrings and node not in f_string_parts:
            text = str(node.value)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("require_at_most_one"):
            yield from (keyword.arg for keyword in node.keywords)
        for name in re.findall(r"`([a-z_]+)=[^`]*`", text):
            if name == PLACEHOLDER:
                yield from DYNAMIC_PARAMETERS[path.relative_to(SOURCE_DIRECTORY).as_posix()]
            else:
                yield name
                # The punctuation around the parameter must not prevent its translation.
                assert f"`{name}=" not in translate_parameters(text, program, None), f"{path}:{node.lineno}"


def test_every_parameter_in_a_message_translates_to_an_existing_option():
    names = {*iter_message_parameters(path) for path in SOURCE_DIRECTORY.rglob("*.py")}
    assert {"since", "every", "total", "nodes", "tags"} <= names
    spellings = list_option_spellings(program)
    assert [name for name in names if translate_parameters(f"`{name}=`", program, None) not in spellings] == []


@pytest.mark.parametrize(
    ("command_path", "message", "expected"),
    [
        ("usage", "`every=1s` is too short", "--every 1s is too short"),
        ("utilization", "pass `summary=True`, or `resource='gpu'`.", "pass --summary, or --resource gpu."),
        ("durations", "both `start=` and `end=`", "both --from and --to"),
        ("jobs", "specify `file=FILE.parquet` or `output_format=`", "specify -o FILE.parquet or --output"),
        ("bench run", "`nodes=`", "-w"),
        ("bench screen", "`nodes=`", "--nodes"),
        ("nodes plan", "`nodes=all0`: invalid", "-w all0: invalid"),
        ("jobs", "`label=`", "--class"),
        ("classes", "`label=` and `classes=`", "--label and --class"),
        ("jobs", "`name=`", "--name"),
        ("events", "`name=`", "--named"),
        ("bench compare", "`before=`", "--reference"),
        ("bench publish", "`folder=`", "--dir"),
        ("bench wait", "`max_wait=`", "--max-wait"),
        ("jobs", "the job's `since=` and the user's `until=`", "the job's --since and the user's --until"),
        ("jobs", "no name '`since=1`'; try `since=`", "no name '`since=1`'; try --since"),
    ],
)
def test_parameter_becomes_the_option_of_the_running_command(command_path, message, expected):
    assert translate_parameters(message, program, find_command(command_path)) == expected


@pytest.mark.parametrize(
    "message",
    [
        "the job `alpha=1` failed",
        "no name 'run `since=1` again'",
        'no name "ada\'s `user=x` job"',
        "logs/`since=1`: no such file",
        "`since=1`.txt: no such file",
    ],
)
def test_user_text_that_resembles_a_parameter_is_unchanged(message):
    assert translate_parameters(message, program, find_command("jobs")) == message


def test_warning_quotes_a_job_name_unchanged(run_cli, write_file):
    source = write_file("JobID|JobName", "1|solver")
    assert "'`since=7d`'" in run_cli("jobs", source, "--name", "`since=7d`").stderr


@pytest.mark.parametrize(("command", "option"), [("jobs", "--name"), ("events", "--named")])
def test_error_names_the_option_of_the_running_command(command, option, run_cli):
    assert f"cannot filter by {option}:" in run_cli(command, MONTH_END, option, "solver").stderr
