"""A dry run and `params` run no script that may have side effects."""

import pytest

from corehours import bench
from support.jube_definitions import format_parameterset, write_benchmark

STEP = '<step name="a"><use>p</use><do>echo value=$x</do></step>'


@pytest.mark.parametrize(
    ("mode", "script"),
    [
        ("shell", "touch created; echo 0"),
        ("perl", "system('touch created')"),
        ("python", "os.system('touch created')"),
        ("python", "open('created', 'w').close() or 0"),
        ("python", "__import__('os').system('touch created')"),
    ],
)
def test_script_runs_only_on_request(tmp_path, mode, script):
    definition = write_benchmark(tmp_path, format_parameterset(script, f'mode="{mode}" type="int"'), STEP)
    assert "value=__unevaluated_x__" in bench.dry_run(definition)["tasks"][0]
    assert bench.params(definition).row(0) == ("x", f"unevaluated {mode}: {script}", "parameter")
    assert not (tmp_path / "created").exists()
    assert "value=0" in bench.dry_run(definition, evaluate=True)["tasks"][0]
    assert (tmp_path / "created").exists()


def test_pure_expression_is_evaluated(tmp_path):
    script = "','.join(str(2**i) for i in range(int(math.sqrt(4))))"
    tasks = bench.dry_run(write_benchmark(tmp_path, format_parameterset(script, 'mode="python"'), STEP))["tasks"][0]
    assert (tasks.count("value=1"), tasks.count("value=2")) == (1, 1)


def test_what_depends_on_an_unevaluated_value_is_unevaluated(tmp_path, run_cli):
    definition = write_benchmark(
        tmp_path,
        format_parameterset('echo 2</parameter><parameter name="y" mode="python">len("$x")', 'mode="shell"'),
        """<step name="a" max_async="$x" active="$x > 1"><use>p</use><use>set_$x</use>""",
        """<do active="os.system('touch created')">echo value=$y</do></step>""",
    )
    exit_status, stdout, stderr = run_cli("bench", "run", definition, "--dry-run")
    assert exit_status == 0
    assert "value=__unevaluated_y__" in stdout
    assert stderr.count("--evaluate runs them") == 1
    assert not (tmp_path / "created").exists()
