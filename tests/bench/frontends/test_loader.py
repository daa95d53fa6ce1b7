"""Choosing the front end for a definition."""

import subprocess
import sys

import pytest

import corehours
from corehours import bench
from support.definitions import write_definition
from support.jube_definitions import write_benchmark


def test_native_run_imports_no_other_compiler(tmp_path):
    code = "import sys, corehours; corehours.bench.start(sys.argv[1], scheduler='local'); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, write_definition(tmp_path, "true")], text=True
    ).split()
    assert "corehours.bench.frontends.native" in modules
    detection_modules = {"corehours.bench.frontends.jube", "corehours.bench.frontends.jube.detection"}
    assert {name for name in modules if ".jube" in name or ".ubench" in name} == detection_modules


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff<jube><benchmark name="b"><step name="a"><do>true</do></step></benchmark></jube>',
        "name: b\nstep: {name: a, do: 'true'}",
        "- name: b\n  step: {name: a, do: 'true'}",
    ],
)
def test_jube_syntax_is_detected_without_a_file_suffix(write_file, text):
    assert "JUBE_EXEC_SHELL" in bench.params(write_file(text, name="definition"))["name"]


def test_options_of_another_front_end_are_rejected(tmp_path):
    with pytest.raises(corehours.UsageError, match="`tags=` applies only to JUBE"):
        bench.start(write_definition(tmp_path, "true"), tags=["a"])
    with pytest.raises(corehours.UsageError, match="submits its own jobs"):
        bench.start(write_benchmark(tmp_path, '<step name="a"/>'), pack=True)
