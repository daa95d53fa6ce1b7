import subprocess
import sys

import click

from corehours.cli.main import program
from corehours.readers import registry
from support.samples import ROOT

# The benchmarks import each other as top-level modules, so a subprocess keeps them out of sys.modules.
LIST_CASES_SCRIPT = """import cases, inputs
for case in cases.list_cases(inputs.InputFactory(None, seed=1)):
    print(case.name)"""


def iter_command_names():
    context = click.Context(program)
    for name in program.list_commands(context):
        command = program.get_command(context, name)
        if isinstance(command, click.Group):
            yield from (f"{name} {subcommand}" for subcommand in command.list_commands(context))
        else:
            yield name


def test_every_command_and_reader_has_a_benchmark_case():
    output = subprocess.check_output([sys.executable, "-c", LIST_CASES_SCRIPT], cwd=ROOT / "benchmarks", text=True)
    case_names = output.splitlines()
    expected_prefixes = [*iter_command_names(), *(f"reading {reader.name}" for reader in registry.iter_formats())]
    missing = [
        prefix for prefix in expected_prefixes if not any(f"{name} ".startswith(f"{prefix} ") for name in case_names)
    ]
    assert missing == []
