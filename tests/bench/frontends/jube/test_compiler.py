"""The errors and warnings of the JUBE compiler."""

import os
from pathlib import Path

import pytest

import corehours
from corehours import bench
from support.jube_definitions import format_parameterset, write_benchmark

STEP_USING_P = '<step name="a"><use>p</use></step>'


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['<result><syslog name="s"/></result>'], "line 3: <syslog> is not supported in <result>"),
        (['<result result_dir="f"/>'], "line 3: the attribute result_dir of <result> is not supported"),
        (['<step name="a" do_log_file="f/"><do>true</do></step>'], "line 3: do_log_file is f/, which is a directory"),
        (['<step name="a">', "<use>nothing</use></step>"], "line 4: the definition has no set 'nothing'"),
        (['<step name="a" depend="b"/><step name="b" depend="a"/>'], "dependency cycle"),
        (['<step name="a"><do work_dir="$UNSET">true</do></step>'], "line 3: work_dir is .UNSET, .* unset variable"),
        (['<step name="a"/><result><table name="t"/>', '<table name="t"/></result>'], "line 4: .* t is defined twice"),
        (['<step name="a"/><result><table name="t" filter="$x +"/></result>'], "line 3: cannot parse the filter"),
        (['<step name="a"/><result><table name="t"><column format="zz"/></table></result>'], "the format 'zz'"),
        (
            [
                format_parameterset("a,("),
                '<patternset name="s"><pattern name="q">$x</pattern></patternset>',
                STEP_USING_P,
                '<analyser name="n"><use>s</use><analyse step="a"/></analyser>',
            ],
            "line 4: the pattern q is not a regular expression",
        ),
        (['<include from="b.xml"/>'], "includes itself"),
        (['<include from="~no_such_user/a.xml"/>'], "line 3: ~no_such_user/a.xml was not found in"),
        (['<include from="missing.xml"/>'], "line 3: missing.xml was not found in"),
        (["<step>", "</stop>"], "line 4: not valid XML: mismatched tag"),
        ([format_parameterset('$y</parameter><parameter name="y">$x$x'), STEP_USING_P], "in terms of itself"),
        ([format_parameterset("exit(3)", 'mode="python"'), STEP_USING_P], "SystemExit"),
        ([format_parameterset("1/0", 'mode="python"'), STEP_USING_P], "ZeroDivisionError"),
        ([format_parameterset("echo oops >&amp;2; exit 3", 'mode="shell"'), STEP_USING_P], "exit status 3.*oops"),
        ([format_parameterset("a", 'type="int"'), STEP_USING_P], "x is 'a', not int"),
        (
            [
                format_parameterset("cat $jube_wp_abspath/a/f", 'mode="shell"'),
                '<step name="a"/><step name="b" depend="a"><use>p</use></step>',
            ],
            "reads an earlier step's files, as x does, is not supported",
        ),
    ],
)
def test_invalid_definition_is_rejected_without_side_effects(tmp_path, lines, message):
    working_directory = Path.cwd()
    environment = dict(os.environ)
    with pytest.raises(corehours.InputError, match=rf"b\.xml.*{message}"):
        bench.start(write_benchmark(tmp_path, *lines))
    assert not (tmp_path / "out").exists()
    assert Path.cwd() == working_directory
    assert os.environ == environment


def test_unknown_attribute_warns(tmp_path):
    with pytest.warns(corehours.CorehoursWarning, match="'iteration'; did you mean iterations"):
        bench.start(write_benchmark(tmp_path, '<step name="a" iteration="2"/>'))


def test_step_with_conflicting_parents_warns(tmp_path):
    definition = write_benchmark(
        tmp_path,
        format_parameterset("$jube_wp_id"),
        STEP_USING_P,
        '<step name="b"><use>p</use></step>',
        '<step name="c" depend="a,b"/>',
    )
    with pytest.warns(corehours.CorehoursWarning, match="line 6: c is skipped"):
        bench.start(definition)
