"""A program that follows the manual of release 0.1 keeps working."""

import inspect
import io
import json
import re
import subprocess
import tarfile
from annotationlib import Format
from pathlib import Path

import click
import pytest

import corehours
from corehours import radical
from corehours.bench.planning.options import RunOptions
from corehours.charts.plots import Plots
from corehours.cli.main import program
from corehours.model import schema
from corehours.readers.registry import iter_formats
from support import manual
from support.samples import MONTH_END, ROOT

RELEASED_COMMIT = "aac1031"
NAMES = json.loads((Path(__file__).parent / "release-0.1" / "documented-names.json").read_text("utf-8"))
OWNERS = {
    "corehours": corehours,
    "corehours.bench": corehours.bench,
    "corehours.charts": corehours.charts,
    "corehours.nodes": corehours.nodes,
    "trace": corehours.Trace,
    "trace.plot": Plots,
    "chart": corehours.charts.Chart,
    "run": corehours.bench.Run,
    "Session": radical.Session,
    "Entity": radical.Entity,
    "Experiment": radical.Experiment,
}


@pytest.mark.parametrize("call", NAMES["calls"])
def test_a_call_keeps_its_parameters_and_defaults(call):
    owner, _, name = call.rpartition(".")
    member = getattr(OWNERS[owner], name)
    signature = callable(member) and inspect.signature(member, annotation_format=Format.STRING)
    parameters = (
        {each.name: f"{each.kind.name} {each.default!r}" for each in signature.parameters.values()} if signature else {}
    )
    expected = NAMES["calls"][call]
    for name, description in expected.items():
        # A required parameter may gain a default, because every valid call passes it.
        kind, default = description.split(" ", 1)
        actual_kind, actual_default = parameters[name].split(" ", 1)
        assert actual_kind == kind, name
        assert default in (actual_default, repr(inspect.Parameter.empty)), name
    positional = [name for name, description in expected.items() if description.startswith("POSITIONAL")]
    assert list(parameters)[: len(positional)] == positional


def test_every_command_keeps_its_options():
    for path, expected_options in NAMES["commands"].items():
        command = program
        for name in path.split():
            command = command.get_command(click.Context(command), name)
        options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert set(expected_options) <= options, path


def test_columns_keep_their_types_and_tables_their_columns():
    assert {name: str(schema.COLUMNS[name].kind.dtype) for name in NAMES["columns"]} == NAMES["columns"]
    trace = corehours.load(MONTH_END)
    for table, columns in NAMES["tables"].items():
        assert set(columns) <= set(trace.table(table).columns), table


def test_run_options_formats_errors_and_adapter_constants_remain():
    assert set(NAMES["run_options"]) <= RunOptions.__annotations__.keys()
    assert set(NAMES["formats"]) <= {each.name for each in iter_formats()}
    assert set(NAMES["adapter_constants"]) <= vars(radical).keys()
    for error in (corehours.InputError, corehours.UsageError, corehours.SchedulerError):
        assert issubclass(error, corehours.CorehoursError)
    assert issubclass(corehours.CorehoursWarning, UserWarning)


@pytest.fixture
def released_tree(tmp_path):
    """The manual of the released commit, with the inputs that its examples read."""
    command = ["git", "-C", ROOT, "archive", RELEASED_COMMIT, "README.md", "docs", "examples", "tests/corpus"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_examples_of_the_released_manual_run(released_tree, tmp_path_factory, monkeypatch):
    pages = [page for page in sorted(released_tree.rglob("*.md")) if manual.find_blocks(page, "(?:sh|python)")]
    assert len(pages) == 13
    for page in pages:
        with monkeypatch.context() as patch:
            directory = manual.enter_empty_directory(tmp_path_factory.mktemp(page.stem), patch)
            for name in ("examples", "tests"):
                (directory / name).symlink_to(released_tree / name)
            manual.save_named_blocks(page, directory)
            script = "".join(manual.find_blocks(page, "sh"))
            process = subprocess.run(["sh", "-exc", script], capture_output=True, text=True)
            assert process.returncode == 0, process.stderr
            assert not re.search("(?m)^(?:Traceback|warning:)", process.stderr), process.stderr
            for block in manual.find_blocks(page, "python"):
                exec(block, {})


@pytest.mark.slow
def test_the_plug_ins_of_the_released_manual_work(released_tree, monkeypatch):
    directory = manual.enter_empty_directory(released_tree, monkeypatch)
    manual.save_named_blocks(released_tree / "docs" / "architecture.md", directory)
    manual.install_entry_points(
        directory,
        {"corehours.formats": {"toy": "toy:TOY"}, "corehours.schedulers": {"toy": "toy_live:SCHEDULER"}},
        monkeypatch,
    )
    toyacct = directory / "bin" / "toyacct"
    toyacct.write_text("#!/bin/sh\necho TOY id=7 user=ada cores=4 elapsed=00:30:00 exit=0\n")
    toyacct.chmod(0o755)
    jobs = corehours.load(scheduler="toy", job="7").jobs()
    assert jobs.select("job_id", "user", "state", "core_hours").rows() == [("7", "ada", "completed", 2)]
