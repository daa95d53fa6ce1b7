"""The manual agrees with the program. development.md explains how examples are marked."""

import doctest
import fcntl
import os
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib

import click
import pytest

import corehours
from corehours.cli.main import program
from corehours.simulation import native
from support import manual
from support.samples import ROOT, select_rows

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
REFERENCE = runpy.run_path(str(DOCS / "reference.py"))
EXAMPLE_BLOCK = re.compile(r"(?ms)^```(sh|console|python|pycon)\n(.*?)^```")


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory, worker_id):
    """The synthetic year, which is generated once for all workers."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory if worker_id == "master" else base_directory.parent) / "demo"
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            corehours.write_examples(directory)
    return directory


@pytest.fixture
def working_directory(compiler, tmp_path, monkeypatch):
    """An empty directory apart from `examples/`, in UTC, with no scheduler on the PATH."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setenv("COLUMNS", "120")
    return manual.enter_empty_directory(tmp_path, monkeypatch)


def run_shell(script):
    """Return the output of `script`, which must succeed without a warning."""
    process = subprocess.run(["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.returncode == 0, process.stdout
    assert not re.search("(?m)^(?:Traceback|warning:)", process.stdout), process.stdout
    return process.stdout


def run_command(command, directory, monkeypatch):
    """Return the output of one line of a `console` block. An `export` applies to the rest of the page."""
    if assignment := re.fullmatch(r"export (\w+)=(\S+)", command):
        monkeypatch.setenv(*assignment.groups())
        return ""
    return run_shell(command).replace(str(directory), "$PWD")


def run_example(language, block, directory, monkeypatch):
    """Run one code block, and return it with the actual output of its commands."""
    if language == "console":
        commands = re.findall(r"(?m)^\$ (.*)", block)
        return "".join(f"$ {command}\n{run_command(command, directory, monkeypatch)}" for command in commands)
    if language == "sh":
        run_shell(block)
    elif language == "python":
        exec(block, {})
    else:
        report = []
        doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(block, {}, "", "", 0), out=report.append)
        assert not report, "".join(report)
    return block


@pytest.mark.slow
@parametrize_pages(page for page in PAGES if EXAMPLE_BLOCK.search(page.read_text("utf-8")))
def test_examples_run_and_print_the_output_shown(page, working_directory, monkeypatch, request):
    manual.save_named_blocks(page, working_directory)
    text = page.read_text("utf-8")
    if "demo/" in text:
        shutil.copytree(request.getfixturevalue("demo_directory"), working_directory / "demo")
    if "corehours simulate" in text:
        native._load_loop()  # Otherwise the first run on a machine would note that it compiles.
    actual = EXAMPLE_BLOCK.sub(
        lambda match: f"```{match[1]}\n{run_example(*match.groups(), working_directory, monkeypatch)}```", text
    )
    if os.environ.get("COREHOURS_UPDATE_DOCS"):
        page.write_text(actual, "utf-8")
    else:
        assert text == actual, "run: make docs"


@parametrize_pages(REFERENCE["PAGES"])
def test_reference_is_up_to_date(page):
    assert page.read_text("utf-8") == REFERENCE["render_page"](page), "run: make docs"


@parametrize_pages(PAGES)
def test_links_have_a_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_readme_links_to_every_page():
    linked_pages = set(re.findall(r"\(docs/(\w+\.md)", (ROOT / "README.md").read_text("utf-8")))
    assert linked_pages == {page.name for page in DOCS.glob("*.md")}


def test_indented_examples_use_existing_commands_and_options():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    lines = re.findall(r"(?m)^    (?:srun |[0-9* ]+)?corehours ([a-z].*)", text)
    assert lines
    for line in lines:
        command, arguments = program, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), arguments.pop(0))
            assert command, line
        options = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        if "--" in arguments:
            arguments = arguments[: arguments.index("--")]
        assert {argument.partition("=")[0] for argument in arguments if re.match("--?[a-z]", argument)} <= options, line


def test_format_and_scheduler_plug_ins_work_as_documented(working_directory, monkeypatch):
    page = DOCS / "architecture.md"
    manual.save_named_blocks(page, working_directory)
    groups = {**tomllib.loads(block)["project"]["entry-points"] for block in manual.find_blocks(page, "toml")}
    manual.install_entry_points(working_directory, groups, monkeypatch)
    [record] = re.findall(r"`(TOY .*?)`", page.read_text("utf-8"))
    toyacct = working_directory / "bin" / "toyacct"
    toyacct.write_text(f"#!/bin/sh\necho {record}; echo TOY id=8 cores=many\n")
    toyacct.chmod(0o755)
    with pytest.warns(corehours.CorehoursWarning, match="toyacct, line 2: .*cores.*'many'"):
        jobs = corehours.load(scheduler="toy", job="7").jobs()
    assert select_rows(jobs, "job_id user state core_hours") == [("7", "ada", "completed", 2)]
