"""Reading Kronos results, run directories and workloads."""

import json
import shutil
from datetime import timedelta

import pytest

import corehours
from support.kronos_results import TWO_RANKS, build_results, write_run_directory, write_two_job_run
from support.samples import CORPUS, ORIGIN, select_rows

RECORDED_RUN = CORPUS / "kronos" / "synapp-run"


def test_frames_of_ranks_are_merged_in_time_order():
    trace = corehours.load(build_results(9, *TWO_RANKS))
    assert select_rows(trace.series("flops"), "time value elapsed rate rank") == [
        (1, 222, 1, 222, 1),
        (2, 111, 1, 111, 0),
        (4, 111, 1, 111, 0),
        (9, 222, 6, 37, 1),
    ]
    assert select_rows(trace.jobs(), "cores duration start_time end_time") == [
        (2, 9, ORIGIN, ORIGIN + timedelta(seconds=9))
    ]


def test_serial_job_has_expected_rates():
    series = {
        "durations": [25.75281, 0.007616043],
        "flops": [10**10, 0],
        "bytes_write": [0, 2_560_000],
        "n_write": [0, 10],
    }
    trace = corehours.load(build_results(30, series))
    assert select_rows(trace.jobs(), "cores duration") == [(1, 25.760426043)]
    for metric, expected in {
        "flops": (25.75281, 1e10, 25.75281, 388_307_140.075),
        "kb_write": (25.760426043, 2500, 0.007616043, 328_254.449),
        "n_write": (25.760426043, 10, 0.007616043, 1313.018),
    }.items():
        assert select_rows(trace.series(metric), "time value elapsed rate") == [pytest.approx(expected, rel=1e-6)]


def test_slowest_rank_sets_duration_and_single_file_has_generic_class():
    trace = corehours.load(
        build_results(
            40, {"durations": [0.1, 0.2], "flops": [10, 20]}, {"durations": [9.99, 19.98], "flops": [333, 666]}
        )
    )
    assert select_rows(trace.series("flops"), "time value") == [(0.1, 10), (0.3, 20), (9.99, 333), (29.97, 666)]
    assert trace.series("flops")["rate"].to_list() == pytest.approx([100, 100, 100 / 3, 100 / 3])
    with pytest.warns(corehours.CorehoursWarning, match="has no job"):
        jobs = trace.classes({"dummy_class": "dummy"}, jobs=True)
    assert select_rows(jobs, "name label duration classes") == [(None, None, 29.97, ["generic_class"])]


def test_utc_offset_takes_precedence_over_timezone():
    assert corehours.load(build_results(9, *TWO_RANKS), timezone="Asia/Tokyo").jobs()["start_time"].item() == ORIGIN


def test_run_has_runtime_and_concurrency_of_jobs_cores_and_nodes(tmp_path):
    trace = corehours.load(write_two_job_run(tmp_path))
    assert select_rows(trace.info(), "format jobs runtime") == [("kronos", 2, 11)]
    assert select_rows(trace.concurrency(), "time count")[1:] == [(0, 1), (2, 2), (9, 1), (11, 0)]
    assert trace.utilization(every=1)["busy"].to_list() == [2, 2, 4, 4, 4, 4, 4, 4, 4, 2, 2]
    assert trace.concurrency(count="cores", peak=True)["count"].item() == 4
    assert trace.concurrency(count="nodes", peak=True)["count"].item() == 1
    assert corehours.load(tmp_path, ranks_per_node=1).concurrency(count="nodes", peak=True)["count"].item() == 4


def test_jobs_sort_numerically_and_archived_copy_is_deduplicated(tmp_path):
    run_directory = write_run_directory(
        tmp_path / "run_data", *(("a", build_results(9 + index, *TWO_RANKS)) for index in range(12))
    )
    archive = shutil.make_archive(tmp_path / "run", "gztar", tmp_path, "run_data")
    for source in (run_directory, archive):
        assert corehours.load(source).jobs()["job_id"].to_list() == [f"job-{index}" for index in range(12)]
    combined = corehours.load(run_directory, archive)
    assert (combined.jobs().height, combined.series("flops")["value"].sum()) == (12, 12 * 666)


@pytest.mark.parametrize("content", [None, "", '{"tag": "KRONOS-KRESULTS-MAGIC", "ranks": [{'])
def test_missing_results_are_rejected_unless_permissive(content, tmp_path):
    write_run_directory(tmp_path, ("a", build_results(9, *TWO_RANKS)), ("b", None))
    if content is not None:
        (tmp_path / "job-1" / "statistics.kresults").write_text(content)
    with pytest.raises(corehours.InputError, match=r"1 job: .*job-1.*permissive=True"):
        corehours.load(tmp_path)
    with pytest.warns(corehours.CorehoursWarning, match="job-1.*skipped"):
        assert corehours.load(tmp_path, permissive=True).jobs()["job_id"].to_list() == ["job-0"]


def test_empty_job_directory_and_run_without_results_are_errors(tmp_path):
    (write_two_job_run(tmp_path / "one") / "job-2").mkdir()
    with pytest.raises(corehours.InputError, match="job-2"):
        corehours.load(tmp_path / "one")
    with pytest.raises(corehours.InputError, match="No job has results"):
        corehours.load(write_run_directory(tmp_path / "two", ("a", None)), permissive=True)


def test_backup_directory_is_skipped_and_job_input_is_optional(tmp_path):
    shutil.copytree(write_two_job_run(tmp_path) / "job-1", tmp_path / "job-1.bak")
    (tmp_path / "job-0" / "input.json").unlink()
    (tmp_path / "job-0" / "submit_script").write_text("#!/bin/sh\n")
    with pytest.warns(corehours.CorehoursWarning, match=r"job-1\.bak"):
        assert select_rows(corehours.load(tmp_path).jobs(), "job_id name") == [("job-0", None), ("job-1", "app1")]


def test_global_series_of_reporting_script_are_read(write_file):
    text = """{"tag": "KRONOS-KRESULTS-MAGIC", "version": 2, "created": "2024-01-01T00:00:05+00:00",
        "global": {"time_series": {"duration": [2, 3], "flops": [10, NaN], "n_read": [4]}}}"""
    trace = corehours.load(write_file(text))
    assert select_rows(trace.jobs(), "cores duration") == [(None, 5)]
    assert select_rows(trace.series("flops"), "time value") == [(2, 10)]
    assert select_rows(trace.series("n_read"), "time value") == [(2, 4)]


def test_json_formatting_does_not_affect_result(write_file):
    document = build_results(9, *TWO_RANKS)
    formatted = b"\xef\xbb\xbf" + json.dumps(document, indent=2, sort_keys=True).replace("\n", "\r\n").encode()
    assert select_rows(corehours.load(write_file(formatted)).series("flops"), "time value") == [
        (1, 222),
        (2, 111),
        (4, 111),
        (9, 222),
    ]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"version": 3}, "version 3"),
        ({"created": "noon"}, "`created`"),
        ({"ranks": [{"time_series": {"durations": [1, -1]}}]}, "rank 0, durations"),
        ({"ranks": [{"time_series": {"durations": [1, 1], "flops": [1, "many"]}}]}, "rank 0, flops"),
    ],
)
def test_invalid_results_error_names_file_and_cause(overrides, cause, write_file):
    with pytest.raises(corehours.InputError, match=f"bad.kresults: .*{cause}"):
        corehours.load(write_file(json.dumps(build_results(9, *TWO_RANKS) | overrides), name="bad.kresults"))


def test_series_length_mismatch_is_reported():
    with pytest.warns(corehours.CorehoursWarning, match="3 values of flops for 2 frames"):
        assert corehours.load(build_results(9, {"durations": [1, 1], "flops": [1, 2, 3]})).series("flops").height == 2


def test_workload_round_trip_preserves_jobs_and_totals(tmp_path):
    trace = corehours.load(RECORDED_RUN)
    trace.export(tmp_path / "w.kprofile", to="kprofile")
    reloaded = corehours.load(tmp_path / "w.kprofile")
    assert select_rows(reloaded.jobs(), "name label cores") == select_rows(trace.jobs(), "name label cores")
    for metric in ("flops", "kb_write", "kb_pairwise"):
        assert reloaded.series(metric, by="job")["value"].to_list() == trace.series(metric, by="job")["value"].to_list()


def test_store_preserves_counters_of_each_run(tmp_path):
    sources = (RECORDED_RUN, write_two_job_run(tmp_path / "run"))
    store = tmp_path / "store"
    assert select_rows(corehours.import_into(store, *sources), "added unchanged") == [(5, 0)]
    assert select_rows(corehours.import_into(store, *sources), "added unchanged") == [(0, 5)]
    stored = corehours.load(store)
    expected = corehours.load(*sources)
    columns = "job_id time value elapsed rank"
    assert sorted(select_rows(stored.series("flops"), columns)) == sorted(
        select_rows(expected.series("flops"), columns)
    )
    assert stored.classes().equals(expected.classes())
    assert corehours.load(store, RECORDED_RUN).series("flops")["value"].sum() == expected.series("flops")["value"].sum()
