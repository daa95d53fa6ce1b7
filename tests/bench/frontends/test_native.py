"""Parsing native definitions."""

import pytest

import corehours
from corehours import bench


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["repeats: 3"], r"line 3: .*'repeats'.*repeat"),
        (["resources:", "  nodes: 1", "  tim: 1m"], r"line 5: .*'tim'.*time"),
        (["metrics:", "  a: {patern: x}"], r"line 4: .*'patern'.*pattern"),
        (["parameters: {state: [1]}"], r"line 3: the results already have a column 'state'"),
        (["parameters: {a: 1}", "metrics: {a: x}"], r"line 4: the results already have a column 'a'"),
        (["parameters: {IFS: 1}"], "line 3: the variable IFS is reserved"),
        (["parameters: {a-b: 1}"], "line 3: .*becomes a variable"),
        (["parameters: {a: [1, 1]}"], "line 3: .*duplicate value"),
        (["parameters: {a: []}"], "line 3: .*no value"),
        (["resources: {time: 10}"], "line 3: time must be a duration such as 90s"),
        (["resources: {cores: $n}"], r"line 3: .*uses \$n, which is not a parameter"),
        (["resources: {cores: 5, ranks: 2}"], r"line 3: `cores` \(5\) must be a multiple of `ranks` \(2\)"),
        (["metrics: {a: '(x'}"], "line 3: the pattern of a is not a regular expression"),
        (["metrics: {a: {pattern: x, better: more}}"], "line 3: .*one of higher, lower"),
        (["run: again"], "line 3: run is defined twice"),
        (["build: [a"], r"line \d: not valid YAML"),
        (["repeat: 999999999"], "the limit is 1,000,000"),
    ],
)
def test_error_names_file_and_line(write_file, lines, message):
    definition = write_file("name: x", "run: 'true'", *lines, name="bench.yaml")
    with pytest.raises(corehours.InputError, match=rf"bench\.yaml.*{message}"):
        bench.dry_run(definition, scheduler="local")


def test_values_stay_text_in_a_file_with_bom_and_crlf(write_file):
    text = "\ufeffname: é\r\nrun: echo $v\r\n\r\nparameters:\r\n  v: [1.10, no, 007, 1e3, ~, 1:30]\r\n"
    parameters = bench.params(write_file(text.encode()), scheduler="local").filter(name="v")
    assert parameters["value"].to_list() == ["1.10", "no", "007", "1e3", "~", "1:30"]
