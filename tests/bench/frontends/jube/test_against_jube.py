"""A definition must produce the same tables and output as with Debian's `jube`."""

import csv
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import corehours
from corehours import InputError, bench
from support.samples import CORPUS

pytestmark = pytest.mark.cluster

EXAMPLE_DIRECTORY = Path("/usr/share/doc/jube/examples")
# The examples whose tables and stdout files are compared with no special treatment.
PLAIN_EXAMPLES = (
    "cycle", "dependencies", "duplicate", "environment", "files_and_sub", "hello_world", "parameter_dependencies",
    "parameter_update", "parameterspace", "result_creation", "scripting_parameter", "scripting_pattern", "statistic",
    "tagging",
)  # fmt: skip
TAGS = {"tagging": ["eng"], "duplicate": ["few", "many"]}

in_both_syntaxes = pytest.mark.parametrize("suffix", ["xml", "yaml"])


def run_jube(*arguments, directory):
    # JUBE orders the sets of a step by hash. With this seed, that is the written order in these definitions.
    environment = os.environ | {"PYTHONHASHSEED": "3"}
    return subprocess.check_output(
        ["jube", *arguments], cwd=directory, env=environment, text=True, stderr=subprocess.DEVNULL
    )


def run_with_jube(definition, tags=()):
    """Run and analyse `definition` with JUBE, and return its run directory."""
    directory = definition.parent
    tag_options = ["--tag", *tags] if tags else []
    run_jube("run", definition.name, "--hide-animation", "--outpath=reference", *tag_options, directory=directory)
    while "RUNNING" in run_jube("status", "reference", directory=directory):
        run_jube("continue", "reference", directory=directory)
    if "result" in definition.read_text():
        run_jube("result", "--analyse", "--style=csv", "reference", directory=directory)
    return directory / "reference" / "000000"


def run_with_corehours(definition, tags=()):
    run = bench.start(definition, tags=tags)
    assert set(run.wait()["state"]) == {"completed"}
    return run


def copy_example(relative_path, tmp_path):
    path = EXAMPLE_DIRECTORY / relative_path
    return shutil.copytree(path.parent, tmp_path / path.parent.name) / path.name


def read_files(directory, pattern):
    """Return the content of each file that matches `pattern`, by relative path."""
    return {path.relative_to(directory): path.read_text() for path in directory.glob(pattern)}


def read_tables(run, jube_directory):
    """Return the rows of each table by name: those of `run`, and those that JUBE wrote."""
    actual = {}
    expected = {}
    for name in {table.name for step in run.engine.state.header.plan.steps.values() for table in step.report.tables}:
        table = run.as_defined(name)
        actual[name] = [table.columns, *([cell or "" for cell in row] for row in table.rows())]
        lines = (jube_directory / "result" / f"{name}.dat").read_text().strip().splitlines()
        expected[name] = [[cell.strip() for cell in row] for row in csv.reader(lines, quoting=csv.QUOTE_NONE)]
    return actual, expected


def assert_same_stdout(run, jube_directory):
    actual, expected = (
        {path: text for path, text in read_files(directory, "0*/work/stdout").items() if text}
        for directory in (run.directory, jube_directory)
    )
    assert expected
    assert actual == expected


def assert_same_tables(run, jube_directory):
    actual, expected = read_tables(run, jube_directory)
    assert actual == expected


@pytest.mark.parametrize(
    "relative_path",
    [
        *(f"{name}/{name}.{suffix}" for name in PLAIN_EXAMPLES for suffix in ("xml", "yaml")),
        "include/main.xml",
        "include/main.yaml",
        "yaml/hello_world.yaml",
    ],
)
def test_example_matches_jube(tmp_path, relative_path):
    definition = copy_example(relative_path, tmp_path)
    tags = TAGS.get(definition.parent.name, [])
    run = run_with_corehours(definition, tags)
    jube_directory = run_with_jube(definition, tags)
    assert_same_stdout(run, jube_directory)
    assert_same_tables(run, jube_directory)


@in_both_syntaxes
def test_parallel_workpackages_example_matches_jube(tmp_path, monkeypatch, suffix):
    definition = copy_example(f"parallel_workpackages/parallel_workpackages.{suffix}", tmp_path)
    definition.write_text(definition.read_text().replace("N=1000000", "N=10"))
    monkeypatch.setenv("JUBE_EXEC_SHELL", "/bin/bash")
    run = run_with_corehours(definition)
    jube_directory = run_with_jube(definition)
    assert_same_stdout(run, jube_directory)
    assert_same_tables(run, jube_directory)


@in_both_syntaxes
def test_iterations_example_matches_jube(tmp_path, suffix):
    def normalize_rows(rows):
        # JUBE takes the columns 2 and 4 of a reduced row from any one iteration, and orders the analysers arbitrarily.
        return sorted([*row[:2], row[3], row[5]] if row[0] == "analyse" else row for row in rows)

    definition = copy_example(f"iterations/iterations.{suffix}", tmp_path)
    run = run_with_corehours(definition)
    jube_directory = run_with_jube(definition)
    assert_same_stdout(run, jube_directory)
    actual, expected = read_tables(run, jube_directory)
    assert expected
    for name, rows in expected.items():
        assert normalize_rows(actual[name]) == normalize_rows(rows)


@in_both_syntaxes
def test_jobsystem_example_matches_jube(tmp_path, monkeypatch, suffix):
    definition = copy_example(f"jobsystem/jobsystem.{suffix}", tmp_path)
    # The example submits to Moab. The delay makes the job outlive its submit command.
    (tmp_path / "msub").write_text('#!/bin/sh\n(sleep 0.2; sh "$1") >/dev/null 2>&1 &\n')
    (tmp_path / "msub").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    work_dir_variable = "SCRATCH" if suffix == "xml" else "WORK"
    monkeypatch.setenv(work_dir_variable, str(tmp_path / "actual"))
    run = run_with_corehours(definition)
    monkeypatch.setenv(work_dir_variable, str(tmp_path / "expected"))
    assert_same_tables(run, run_with_jube(definition))
    expected_files = read_files(tmp_path / "expected", "*/[jr]*")
    assert expected_files
    assert read_files(tmp_path / "actual", "*/[jr]*") == expected_files


@in_both_syntaxes
@pytest.mark.parametrize(("name", "shared_directory"), [("shared", "a_step_shared"), ("do_log", "execute_shared")])
def test_shared_command_output_matches_jube(tmp_path, name, shared_directory, suffix):
    definition = copy_example(f"{name}/{name}.{suffix}", tmp_path)
    run = run_with_corehours(definition)
    jube_directory = run_with_jube(definition)
    stdout = Path(shared_directory, "stdout")
    assert (run.directory / stdout).read_text() == (jube_directory / stdout).read_text()
    assert_same_tables(run, jube_directory)
    if name == "do_log":
        # Only the last lines are comparable, because JUBE's log starts with the whole environment.
        for directory in (run.directory, jube_directory):
            assert (directory / "000001_execute/do_log").read_text().splitlines()[
                -1
            ] == "cp ../../../../loreipsum2 shared"


@pytest.mark.parametrize("file_name", ["result_database.xml", "result_database.yaml", "result_database_filter.xml"])
def test_database_example_is_rejected(tmp_path, file_name):
    with pytest.raises(InputError, match=r"<database>.* is not supported"):
        bench.start(copy_example(f"result_database/{file_name}", tmp_path))


@pytest.mark.parametrize("name", ["parameters", "patterns", "steps", "habits"])
def test_corpus_definition_matches_jube(tmp_path, name):
    definition = shutil.copytree(CORPUS / "jube", tmp_path / "jube") / f"{name}.xml"
    run = bench.start(definition)
    run.wait()
    actual, expected = read_tables(run, run_with_jube(definition))
    assert expected
    assert actual == expected


def test_run_created_by_jube_is_readable(run_cli, write_file):
    styles = ("csv", "pretty", "aligned")
    definition = write_file(
        '<jube><benchmark name="b" outpath="out"><parameterset name="p"><parameter name="x">1,2</parameter>',
        '<parameter name="outlogfile">job-$x.stdout</parameter></parameterset>',
        '<step name="a" suffix="$x"><use>p</use><do>echo built $x</do></step>',
        '<step name="b" depend="a" work_dir="fixed/$x"><do>echo job $x >$outlogfile; echo n=${x}0 >n.txt</do></step>',
        '<patternset name="s"><pattern name="n" type="int">n=$jube_pat_int</pattern></patternset>',
        '<analyser name="a"><use>s</use><analyse step="b"><file>*.txt</file></analyse></analyser><result><use>a</use>',
        *(f'<table name="{style}" style="{style}"><column>x</column><column>n</column></table>' for style in styles),
        "</result></benchmark></jube>",
        name="b.xml",
    )
    run_jube("run", "b.xml", "--hide-animation", "-r", directory=definition.parent)
    run_directory = definition.parent / "out/000000"
    for style in styles:
        assert (
            run_cli("bench", "results", run_directory, "--table", style, "--output=csv").stdout == "x,n\n1,10\n2,20\n"
        )
    assert "try --as-defined" in run_cli("bench", "results", run_directory).stderr

    shutil.copytree(CORPUS / "unclebench/recorded/sumsq", run_directory, dirs_exist_ok=True)
    assert len(run_cli("bench", "results", run_directory, "--output=json").rows) == 12
    assert corehours.load(definition.parent / "out").table("results").height == 12
    log_lines = run_cli("bench", "log", run_directory).stdout.splitlines()
    output_lines = [line for line in log_lines if not line.startswith("==>")]
    assert output_lines == ["built 1", "built 2", "job 1", "n=10", "job 2", "n=20"]
