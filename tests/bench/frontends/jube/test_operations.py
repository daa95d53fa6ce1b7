"""The commands, file operations and environment of a work package."""

import os
import shutil
import subprocess

import pytest

from corehours import bench
from support.jube_definitions import format_parameterset, write_benchmark
from support.samples import CORPUS


@pytest.fixture
def permissive_umask():
    original_umask = os.umask(0o022)
    yield
    os.umask(original_umask)


@pytest.mark.usefixtures("permissive_umask")
def test_environment_is_inherited_through_private_files(tmp_path):
    run = bench.start(shutil.copytree(CORPUS / "jube", tmp_path / "jube") / "steps.xml")
    assert set(run.wait()["state"]) == {"completed"}
    outputs = run.as_defined()["out"].to_list()
    assert len(outputs) == 8
    assert outputs[2].split("/")[:6] == ["left 2", "", "", "8", "", "000010_both_2x"]
    environment_files = list(run.directory.glob("*/environment"))
    assert {path.stat().st_mode & 0o077 for path in environment_files} == {0}
    assert not any(os.environ["PATH"] in path.read_text() for path in environment_files)


def test_retry_starts_with_a_clean_environment(tmp_path):
    commands = "<do>export SEEN=x$$SEEN</do><do>echo $$SEEN; ls $jube_benchmark_home/later</do>"
    assert bench.run(write_benchmark(tmp_path, f'<step name="a">{commands}</step>'))["state"].to_list() == ["failed"]
    (tmp_path / "later").touch()
    assert bench.find().resume(failed=True)["state"].to_list() == ["completed"]
    assert (tmp_path / "out/000000/000000_a/work/stdout").read_text().split()[0] == "x"


def test_copy_replaces_a_link_and_not_its_target(tmp_path):
    (tmp_path / "original").write_text("old")
    (tmp_path / "other").write_text("new")
    definition = write_benchmark(
        tmp_path,
        '<fileset name="f"><link>original</link><copy name="original">other</copy></fileset>',
        '<step name="a"><use>f</use><do>grep new original</do></step>',
    )
    assert bench.run(definition)["state"].to_list() == ["completed"]
    assert (tmp_path / "original").read_text() == "old"


def test_do_log_is_a_script_that_repeats_the_commands(tmp_path):
    commands = '<do>export Y=$x</do><do work_dir="it\'s">echo $$Y; basename "$$PWD"</do><do active="false">echo no</do>'
    step = f'<step name="a" do_log_file="log-$x"><use>p</use>{commands}</step>'
    bench.run(write_benchmark(tmp_path, format_parameterset("7"), step))
    assert subprocess.check_output(["sh", tmp_path / "out/000000/000000_a/log-7"], text=True) == "7\nit's\n"
