"""`execute_only`, and node specs on a JUBE definition."""

import pytest

from corehours import bench
from support.jube_definitions import write_benchmark
from support.samples import select_rows


@pytest.mark.usefixtures("run_bench")
def test_execute_only_skips_the_compile_step(write_file):
    program = write_file("echo Terms: $1")
    custom = {"executable": f"sh {program}", "args_exec": "$count"}
    results = bench.run("sumsq", platform="desk", execute_only=True, custom=custom)
    assert results["terms"].to_list() == [100, 200, 100, 200]
    assert list(bench.find().directory.glob("*compile")) == []


def test_execute_only_keeps_external_parameters_of_all_ancestors(tmp_path):
    (tmp_path / "site.xml").write_text(
        '<jube><parameterset name="site"><parameter name="mpi">a</parameter></parameterset></jube>'
    )
    definition = write_benchmark(
        tmp_path,
        '<parameterset name="site" init_with="site.xml"/>',
        '<step name="unpack"><use>site</use></step>',
        '<step name="compile" depend="unpack"><do>false</do></step>',
        '<step name="execute" depend="compile"><do>test "$mpi" = a</do></step>',
    )
    assert bench.run(definition, execute_only=True)["state"].to_list() == ["completed"]


def test_node_spec_applies_to_a_plain_jube_file(tmp_path):
    definition = write_benchmark(
        tmp_path,
        '<parameterset name="p"><parameter name="nodes">1</parameter>',
        '<parameter name="submit">echo</parameter></parameterset>',
        '<step name="a"><use>p</use><do>$submit $nodes</do></step>',
    )
    run = bench.start(definition, nodes="3 cn[1-2]")
    assert select_rows(run.wait(), "nodes requested_nodes") == [(3, None), (2, "cn[1-2]")]
    assert [path.read_text() for path in sorted(run.directory.glob("*/work/stdout"))] == ["3\n", "-w cn[1-2] 2\n"]
