"""Usage totals by group and period."""

import polars as pl
import pytest

import corehours
from corehours import CorehoursWarning, UsageError
from support.job_records import JOB_HEADER, format_job
from support.samples import MONTH_END, select_rows


def test_job_without_start_counts_back_from_its_end(load_lines):
    trace = load_lines("JobID|End|Elapsed|NCPUS", "1|2024-02-01T01:00:00|03:00:00|1")
    assert trace.usage(total=True, every="month")["core_hours"].to_list() == pytest.approx([2, 1])


def test_job_that_never_started_counts_in_the_period_of_its_submission(load_lines):
    cancelled_job = "2|ada|cpu|CANCELLED|2024-03-01T00:00:00|None|2024-04-02T00:00:00|0|4|None assigned"
    usage = load_lines(JOB_HEADER, format_job(1, 0, 3600), cancelled_job).usage(every="month")
    assert usage.select(pl.col("period").dt.month(), "jobs", "core_hours").rows() == [(1, 1, 1), (3, 1, 0)]


def test_days_follow_daylight_saving_time(load_lines):
    trace = load_lines("JobID|Start|End|NCPUS", "1|2024-10-26T00:00:00|2024-10-29T00:00:00|1", timezone="Europe/Paris")
    assert trace.usage(total=True, every="day")["core_hours"].to_list() == pytest.approx([24, 25, 24])
    assert trace.utilization(capacity=2, every="day")["utilization"].to_list() == [0.5] * 3


def test_unknown_totals_are_null_with_a_warning(load_lines):
    trace = load_lines("JobID|User|Elapsed", "1|ada|01:00:00")
    with pytest.warns(CorehoursWarning, match="exclude 1 job"):
        assert select_rows(trace.usage(), "jobs core_hours gpu_hours cpu_hours") == [(1, None, None, None)]


@pytest.mark.parametrize("options", [{}, {"total": True}, {"every": 10}])
def test_job_without_cores_is_counted_once_in_the_warning(load_lines, options):
    trace = load_lines(JOB_HEADER, format_job(1, 0, 50, cores=""), format_job(2, 0, 50))
    with pytest.warns(CorehoursWarning, match="exclude 1 job whose"):
        trace.usage(**options)


def test_periods_and_time_filters_require_timestamps(load_lines):
    trace = load_lines("JobID|State|Elapsed|NCPUS", "1|FAILED|00:01:00|2")
    with pytest.raises(UsageError, match="Start and End"):
        trace.usage(every="day")
    with pytest.raises(UsageError, match="Start and End"):
        trace.filter(since="2024").usage()


def test_any_column_can_be_a_group():
    trace = corehours.load(MONTH_END)
    usage = trace.filter(where="user = 'ada' AND cores > 2").usage(by="cores")
    assert select_rows(usage, "cores core_hours") == [(8, 64), (4, 8)]
    assert trace.filter(where=pl.col("gpus") > 0).usage(by="core_hours")["by_core_hours"].to_list() == [8]


def test_by_and_total_are_mutually_exclusive():
    with pytest.raises(UsageError, match="`by=` and `total=`"):
        corehours.load(MONTH_END).usage("user", total=True)


def test_size_classes_are_in_order_of_size(load_lines):
    trace = load_lines(JOB_HEADER, *(format_job(cores, 0, 60, cores=cores) for cores in (1025, 1, 4, 3, 16, 17)))
    assert select_rows(trace.usage("size_class"), "size_class jobs") == [
        ("1 core", 1),
        ("3-4 cores", 2),
        ("9-16 cores", 1),
        ("17-32 cores", 1),
        ("1025-2048 cores", 1),
    ]


def test_sort_option_orders_size_classes_by_size(run_cli, write_file):
    log = write_file(JOB_HEADER, *(format_job(cores, 0, 60, cores=cores) for cores in (4, 16, 32)))
    rows = run_cli("usage", log, "--by=size_class", "--sort=-size_class", "--output=json").rows
    assert [row["size_class"] for row in rows] == ["17-32 cores", "9-16 cores", "3-4 cores"]


def test_nodes_share_the_hours_and_each_counts_the_job(load_lines):
    jobs = [format_job(1, 0, 3600, cores=6, nodes="n[9-11]"), format_job(2, 0, 3600, nodes="n11", state="FAILED")]
    usage = load_lines(JOB_HEADER, *jobs, format_job(3, 0, 3600, nodes="")).usage("node")
    assert select_rows(usage, "node jobs core_hours failed_core_hours failure_rate gpu_hours") == [
        ("n11", 2, 3, 1, 0.5, None),
        ("n9", 1, 2, 0, 0, None),
        ("n10", 1, 2, 0, 0, None),
        (None, 1, 1, 0, 0, None),
    ]


def test_no_row_without_a_node_if_every_job_has_one(load_lines):
    trace = load_lines(JOB_HEADER, format_job(1, 0, 3600))
    assert select_rows(trace.usage("node"), "node jobs") == [("n1", 1)]
    assert trace.filter(where="cores > 1").usage("node").is_empty()


def test_failure_rate_counts_only_ended_jobs(load_lines):
    jobs = [format_job(index, 0, 60, state=state) for index, state in enumerate(["TIMEOUT", "CANCELLED"])]
    trace = load_lines(JOB_HEADER, *jobs, format_job(3, 0, None, elapsed=60, state="RUNNING"))
    assert select_rows(trace.usage(), "jobs failure_rate") == [(3, 0.5)]
