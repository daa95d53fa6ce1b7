from datetime import UTC, datetime

import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours import CorehoursWarning
from support.samples import LAB, MONTH_END, select_rows

UNKNOWN_FIELDS = " -1" * 7  # the fields after the status


@pytest.mark.parametrize(("preemption", "summary_lines"), [("Yes", []), ("Double", ["1 0 5 60 2 40 -1 2 -1 -1 1"])])
def test_preempted_job_counts_once(preemption, summary_lines, load_lines):
    header = ["; UnixStartTime: 1704067200", f"; Preemption: {preemption}"]
    lines = [*summary_lines, "1 0 5 20 2 10 -1 2 -1 -1 2", "1 -1 9 40 2 30 -1 2 -1 -1 3", "2 9 0 7 1 -1 -1 1 -1 -1 0"]
    jobs = load_lines(*header, *(line + UNKNOWN_FIELDS for line in lines)).jobs()
    assert select_rows(jobs.sort("job_id"), "state wait duration used_cpu_time") == [
        ("completed", 5, 60, 80),
        ("failed", 0, 7, None),
    ]
    assert (jobs["end_time"] - jobs["start_time"]).dt.total_seconds().to_list() == jobs["duration"].to_list()


def test_epoch_zero_is_a_valid_start_time(load_lines):
    jobs = load_lines("; UnixStartTime: 0", "1 0 0 60 2 -1 -1 2 -1 -1 1" + UNKNOWN_FIELDS).jobs()
    assert select_rows(jobs, "wait start_time") == [(0, datetime.fromtimestamp(0, UTC))]


def test_exported_file_reads_back(tmp_path):
    trace = corehours.load(LAB / "sacct-wide.txt", timezone="UTC")
    with pytest.warns(CorehoursWarning, match="jobs that have ended"):
        trace.export(tmp_path / "out.swf", to="swf")
    finished_jobs = trace.filter(where="state NOT IN ('pending', 'running')").jobs()
    expected = finished_jobs.sort("submit_time", maintain_order=True)
    columns = ["submit_time", "start_time", "duration", "cores", "used_cpu_time", "requested_walltime"]
    assert_frame_equal(corehours.load(tmp_path / "out.swf").jobs()[columns], expected[columns], abs_tol=1e-3)


def test_segments_without_summary_line_are_counted_whatever_the_header(load_lines):
    lines = ["1 0 5 20 2 -1 -1 2 -1 -1 2", "2 0 5 7 2 -1 -1 2 -1 -1 2", "2 0 5 9 2 -1 -1 2 -1 -1 1"]
    jobs = load_lines("; UnixStartTime: 1704067200", *(line + UNKNOWN_FIELDS for line in lines)).jobs()
    assert select_rows(jobs.sort("job_id"), "state duration") == [("preempted", 20), ("completed", 9)]


def test_wait_is_read_without_start_time(load_lines):
    jobs = load_lines("; Version: 2.2", "1 0 5 60 2 -1 -1 2 -1 -1 1" + UNKNOWN_FIELDS).jobs()
    assert select_rows(jobs, "wait submit_time start_time") == [(5, None, None)]


def test_header_gives_default_capacity_and_time_zone(write_file):
    header = ["; UnixStartTime: 1704067200", "; MaxProcs: 8", "; TimeZoneString: Asia/Tokyo"]
    path = write_file(*header, "1 0 0 60 2 -1 -1 2 -1 -1 1" + UNKNOWN_FIELDS)
    trace = corehours.load(path)
    assert select_rows(trace.utilization(summary=True), "provided busy down") == [(480, 120, None)]
    assert trace.utilization(summary=True, capacity=4)["provided"].item() == 240
    assert (trace.timezone, corehours.load(path, timezone="UTC").timezone) == ("Asia/Tokyo", "UTC")
    assert corehours.load(path, MONTH_END).utilization(summary=True)["provided"].item() is None
