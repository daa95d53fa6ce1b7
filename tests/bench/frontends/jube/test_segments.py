"""Commands with a done file, and the jobs that they submit."""

import pytest

from corehours import bench
from support.fake_scheduler import install_fake_scheduler
from support.jube_definitions import format_parameterset, write_benchmark
from support.samples import select_rows


@pytest.mark.usefixtures("fake_clock")
def test_every_job_ending_ends_the_wait_for_a_done_file(tmp_path, monkeypatch):
    install_fake_scheduler(tmp_path, monkeypatch)
    submit = "printf '#PBS -N job\\n$x\\n' | setsid -w qsub"
    definition = write_benchmark(
        tmp_path,
        format_parameterset("touch ready,exit 3,touch bad,echo timeout >$$OUTCOME_FILE"),
        f'<step name="a"><use>p</use><do done_file="ready" error_file="bad">{submit}</do></step>',
    )
    assert select_rows(bench.run(definition), "state job_id node_list reason") == [
        ("completed", "100.head", "cn1", None),
        ("failed", "101.head", "cn1", "it ended without its done file, ready"),
        ("failed", "102.head", "cn1", "it left its error file, bad"),
        ("timeout", "103.head", "cn1", "it reached its time limit"),
    ]


def test_packages_in_one_work_dir_track_their_own_jobs(tmp_path, monkeypatch, fake_clock):
    install_fake_scheduler(tmp_path, monkeypatch)
    submit = "printf '#PBS -N job\\ntouch ready-$x\\n' | setsid -w qsub"
    step = f'<step name="a" work_dir="all"><use>p</use><do done_file="ready-$x">{submit}</do></step>'
    run = bench.start(write_benchmark(tmp_path, format_parameterset("1,2"), step))
    # Both packages write to the common stdout before either response is parsed.
    run.engine.advance()
    while run.engine.state.has_open_jobs:
        fake_clock.sleep(0.02)
        run.engine.refresh()
    assert select_rows(run.wait(), "state job_id") == [("completed", "100.head"), ("completed", "101.head")]


def test_number_in_the_output_is_not_a_job_id(tmp_path):
    results = bench.run(write_benchmark(tmp_path, '<step name="a"><do done_file="ready">sh -c "echo 3"</do></step>'))
    assert select_rows(results, "job_id reason") == [("1_1", "it ended without its done file, ready")]


def test_stale_files_in_a_work_dir_are_moved_aside(tmp_path):
    definition = write_benchmark(
        tmp_path,
        '<step name="a" work_dir="fixed"><do done_file="ready" error_file="bad">sh ../job</do></step>',
        '<patternset name="s"><pattern name="n" type="int">n=$jube_pat_int</pattern></patternset>',
        '<analyser name="n"><use>s</use><analyse step="a"><file>stdout</file></analyse></analyser>',
    )
    job_script = tmp_path / "job"
    for script, expected in (
        ("echo n=1; touch ready", (1, None)),
        ("echo n=2", (2, "it ended without its done file, ready")),
        ("echo n=3; touch bad", (3, "it left its error file, bad")),
    ):
        job_script.write_text(script)
        assert select_rows(bench.run(definition), "n reason") == [expected]
    job_script.write_text("echo n=4; touch ready")
    assert select_rows(bench.find().resume(failed=True), "n reason") == [(4, None)]
    assert sorted(path.read_text() for path in tmp_path.glob("fixed/.before-*/stdout")) == ["n=1\n", "n=2\n", "n=3\n"]


def test_awaited_input_and_files_of_this_run_are_not_stale(tmp_path):
    (tmp_path / "fixed").mkdir()
    (tmp_path / "fixed/input").touch()
    definition = write_benchmark(
        tmp_path,
        '<step name="a" work_dir="fixed"><do done_file="input"/><do>echo a; touch output</do></step>',
        '<step name="b" work_dir="fixed" depend="a"><do done_file="output">echo b</do></step>',
    )
    assert bench.run(definition, max_wait="5s")["state"].to_list() == ["completed"]
    assert (tmp_path / "fixed/stdout").read_text() == "a\nb\n"
    assert list(tmp_path.glob("fixed/.before-*")) == []
