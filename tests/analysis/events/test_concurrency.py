"""Counts of concurrent jobs and nodes."""

import corehours
from support.job_records import JOB_HEADER, format_job
from support.samples import MONTH_END, format_timestamp


def test_count_is_listed_at_each_change_or_sampled():
    trace = corehours.load(MONTH_END, timezone="UTC")
    changes = [(time / 3600, count) for time, count in trace.concurrency("start", "end").rows()]
    assert changes == [(0, 0), (0, 1), (2, 2), (4, 2), (8, 2), (9, 1), (10, 0)]
    assert trace.concurrency("start", "end", every="3h")["count"].to_list() == [0, 2, 2, 2, 0]


def test_running_job_is_counted_but_has_no_duration(load_lines):
    trace = load_lines(
        JOB_HEADER, format_job(1, 0, None, elapsed=60, state="RUNNING"), format_job(2, 5, 9, state="FAILED")
    )
    assert trace.concurrency("start", "end", peak=True)["count"].item() == 2
    assert trace.durations("start", "end")["uid"].to_list() == ["2"]


def test_nodes_are_shared_only_within_a_cluster_and_by_running_jobs(load_lines):
    timestamps = "|".join(map(format_timestamp, (0, 10, 20)))
    lines = (f"{job_id}|{cluster}|{timestamps}|2|n[1-2]" for job_id, cluster in enumerate(["a", "a", "b"]))
    trace = load_lines("JobID|Cluster|Submit|Start|End|NNodes|NodeList", *lines)
    assert trace.concurrency(count="nodes")["count"].max() == 4
    assert trace.concurrency("submit", "start", count="nodes")["count"].max() == 6
