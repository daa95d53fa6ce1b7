"""The command tree: help, documentation, shell completion and start-up imports."""

import subprocess
import sys

import click
import pytest

from corehours.cli import base_command
from corehours.cli.main import program
from support.samples import MONTH_END, ROOT

# Runs the command in its arguments, then prints the imported modules. The real `wrap_command` would skip `atexit`.
MODULE_LISTING_SCRIPT = """
import atexit, sys
from corehours.cli.main import main
from corehours.measurement import wrapper
wrapper.wrap_command = lambda *_: None
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def iter_commands(group, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield f"{prefix}{name}", command
        if isinstance(command, click.Group):
            yield from iter_commands(command, f"{prefix}{name} ")


COMMANDS = dict(iter_commands(program))


def list_imported_modules(*arguments):
    command = [sys.executable, "-c", MODULE_LISTING_SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()


def test_every_command_has_an_example_in_its_help():
    assert [name for name, command in COMMANDS.items() if f"corehours {name}" not in command.help] == []


def test_every_command_is_in_the_manual():
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert [name for name in COMMANDS if f"`{name}`" not in manual] == []


def test_every_command_uses_the_base_class():
    assert all(isinstance(command, click.Group | base_command.BaseCommand) for command in COMMANDS.values())


@pytest.mark.parametrize("arguments", [["--help"], ["jobs", "--help"], ["nodes", "expand", "cn[1-2]", "--output=csv"]])
def test_command_does_not_import_polars(arguments):
    modules = list_imported_modules(*arguments)
    assert "click" in modules
    assert "polars" not in modules


def test_measure_imports_neither_polars_nor_other_commands(tmp_path):
    modules = list_imported_modules("measure", "-o", tmp_path / "true.measured", "true")
    assert "polars" not in modules
    assert [name for name in modules if name.startswith("corehours.cli.commands.")] == [
        "corehours.cli.commands.measure"
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_call_count"),
    [
        (["jobs", MONTH_END], 1),
        (["summary", "missing"], 1),
        (["report", "missing", "-o", "report.html"], 1),
        (["export", "missing", "--to=swf"], 1),
        (["import", "missing", "--store=store"], 1),
        (["bench", "compare", MONTH_END, MONTH_END], 1),
        (["bench", "results", "missing"], 1),
        (["bench", "publish", "missing"], 1),
        (["bench", "run", "missing.yaml"], 0),
        (["nodes", "count", "cn1"], 0),
    ],
)
def test_reads_are_made_interruptible_only_for_sources(arguments, expected_call_count, run_cli, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(base_command, "make_reads_interruptible", lambda: calls.append(arguments))
    monkeypatch.chdir(tmp_path)
    run_cli(*arguments)
    assert len(calls) == expected_call_count


@pytest.mark.parametrize(
    ("partial_command", "expected_completion"),
    [
        ("util", "plain,utilization"),
        ("bench comp", "plain,compare"),
        ("usage --ev", "plain,--every"),
        ("usage sa", "file,sa"),
    ],
)
def test_shell_completion(partial_command, expected_completion, run_cli, monkeypatch):
    monkeypatch.setenv("_COREHOURS_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"corehours {partial_command}")
    monkeypatch.setenv("COMP_CWORD", str(len(partial_command.split())))
    assert expected_completion in run_cli().stdout.split()


def test_a_plain_log_imports_no_journal_site_file_or_energy_estimate():
    script = "import sys, corehours; corehours.load(sys.argv[1]).usage(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, MONTH_END], text=True).split()
    unused_modules = ("journal.state", "site.site_file", "model.energy.cluster_energy")
    assert [name for name in unused_modules if f"corehours.{name}" in modules] == []
