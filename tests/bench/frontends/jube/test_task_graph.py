"""The dependencies between work packages, and which packages are cases."""

from corehours import bench
from support.jube_definitions import format_parameterset, write_benchmark
from support.samples import select_rows


def test_failed_package_fails_its_children_until_it_is_retried(tmp_path):
    definition = write_benchmark(
        tmp_path,
        format_parameterset("b.xml,later"),
        '<step name="a"><use>p</use><do>echo $x >>output; ls $jube_benchmark_home/$x</do></step>',
        '<step name="b" depend="a"><do>cat a/output</do></step>',
    )
    results = bench.run(definition)
    assert select_rows(results, "x state") == [("b.xml", "completed"), ("later", "failed")]
    assert "No such file" in results["reason"][1]
    (tmp_path / "later").touch()
    assert set(bench.find().resume(failed=True)["state"]) == {"completed"}
    assert (tmp_path / "out/000000/000003_b/work/stdout").read_text() == "later\n"


def test_failure_after_the_analysed_step_has_a_row(tmp_path):
    definition = write_benchmark(
        tmp_path,
        '<step name="a"><do>true</do></step>',
        '<step name="cleanup" depend="a"><do>exit 3</do></step>',
        '<analyser name="n"><analyse step="a"/></analyser>',
    )
    assert select_rows(bench.run(definition), "case reason") == [(1, None), (None, "000001_cleanup/work: exit code 3")]


def test_max_async_limits_concurrent_packages(tmp_path):
    # `mkdir` fails if two jobs overlap.
    job = "( (mkdir ../../lock &amp;&amp; sleep 0.05 &amp;&amp; rmdir ../../lock) &amp;&amp; touch ready &amp; )"
    step = f'<step name="a" max_async="1"><use>p</use><do done_file="ready">{job}</do></step>'
    run = bench.start(write_benchmark(tmp_path, format_parameterset("1,2,3"), step), jobs=3)
    assert set(run.wait()["state"]) == {"completed"}
    assert [len(submission.jobs) for submission in run.engine.state.submissions.values()] == [1, 1, 1]


def test_run_specific_parameters_do_not_identify_a_case(tmp_path):
    definition = write_benchmark(
        tmp_path,
        format_parameterset("1,2"),
        '<parameterset name="q">',
        '<parameter name="log">$jube_wp_abspath/log</parameter>',
        '<parameter name="option">-o $log</parameter>',
        '<parameter name="timestamp" mode="shell">date +%N</parameter>',
        "</parameterset>",
        '<step name="a" iterations="2"><use>p,q</use></step>',
        '<analyser name="n"><analyse step="a"/></analyser>',
        '<result><use>n</use><table name="t">',
        *(f"<column>{name}</column>" for name in ("log", "option", "timestamp", "x")),
        "</table></result>",
    )
    results = bench.run(definition)
    assert results.columns[:4] == ["case", "repeat", "x", "state"]
    assert select_rows(results, "case repeat x") == [(1, 1, 1), (1, 2, 1), (2, 1, 2), (2, 2, 2)]
