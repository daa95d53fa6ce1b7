"""Tag expressions, and the syntax of JUBE 2.7 and later."""

import pytest

import corehours
from corehours import bench
from support.jube_definitions import write_benchmark


@pytest.mark.parametrize(
    ("expression", "tags", "is_enabled"),
    [("a^b", "", False), ("a^b", "b", True), ("a^b", "ab", False), ("a^b+c", "a", False), ("a|b^c", "ac", True)],
)
def test_xor_selects_elements(tmp_path, expression, tags, is_enabled):
    definition = write_benchmark(tmp_path, f'<step name="a"><do>true</do><do tag="{expression}">selected</do></step>')
    assert ("selected" in bench.dry_run(definition, tags=list(tags))["tasks"][0].split()) == is_enabled


@pytest.mark.parametrize("check", ["check_tags: a^b", "tags: {check_tags: a^b, tag: [{name: a, _: The first}]}"])
def test_check_tags_is_enforced(tmp_path, check):
    definition = tmp_path / "b.yaml"
    definition.write_text(f"name: b\noutpath: out\n{check}\nstep: {{name: s, do: 'true'}}\n")
    assert bench.dry_run(definition, tags=["a"]).height == 1
    with pytest.raises(corehours.InputError, match=r"line 3: the tags must satisfy 'a\^b'"):
        bench.dry_run(definition, tags=["a", "b"])


def test_yaml_comments_file_patternsets_and_other_type_names(tmp_path):
    definition = tmp_path / "b.yaml"
    definition.write_text("""name: b
outpath: out
comment: A benchmark
parameterset: {name: p, comment: A set, parameter: {name: x, type: str, comment: A parameter, _: seven}}
patternset: {name: s, pattern: {name: n, type: double, _: 'seven=(\\d+)'}}
step: {name: a, comment: A step, use: p, do: echo $x=7}
analyser: {name: scan, analyse: {step: a, file: {use: s, _: stdout}}}
""")
    assert bench.run(definition)["n"].to_list() == [7]
